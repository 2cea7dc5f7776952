"""Drawing outlines and captions on an image, so that a person can check a result."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PREVIEW_SIZE = 1600  # pixels along the longer side of a preview, at most

_TINT = 0.15  # the opacity of the colour inside an outline
_PALETTE = np.array(
    [(255, 0, 160), (0, 220, 255), (255, 230, 0), (255, 110, 0), (130, 90, 255), (255, 255, 255)],
    np.uint8,
)


def class_colour(class_number: int) -> tuple[int, ...]:
    """Return the RGB colour of a class, which is counted from 1."""
    return tuple(_PALETTE[(class_number - 1) % len(_PALETTE)].tolist())


def draw_instances(image: np.ndarray, instances: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a copy of an image with each instance outlined and tinted in its class's colour."""
    padded = np.pad(instances, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    on_outline = np.any([neighbour != instances for neighbour in neighbours], 0)
    inside, rgb = instances > 0, image[..., :3].copy()
    opacity = np.where(on_outline[inside], 1, _TINT)[:, None]
    colours = _PALETTE[(classes[inside] - 1) % len(_PALETTE)]
    rgb[inside] = (1 - opacity) * rgb[inside] + opacity * colours
    return rgb


def draw_captions(image: np.ndarray, marks: list[tuple[np.ndarray, int, str]]) -> np.ndarray:
    """Return a preview of an image with marks. A mark is an outline, its class and its caption."""
    preview = Image.fromarray(image[..., :3])
    preview.thumbnail((PREVIEW_SIZE, PREVIEW_SIZE))
    draw, font_size = ImageDraw.Draw(preview), max(max(preview.size) // 60, 12)
    font, line_height = ImageFont.load_default(font_size), 1.4 * font_size
    for outline, class_number, caption in marks:
        ring = outline * preview.width / image.shape[1]
        draw.line([*ring.ravel(), *ring[0]], class_colour(class_number), font_size // 10)
        (left, top), bottom = ring.min(0), ring[:, 1].max()
        x = max(min(left, preview.width - draw.textlength(caption, font) - 2), 2)
        above, below = top - line_height, min(bottom + 2, preview.height - line_height)
        y = above if above > 0 else below
        draw.text((x, y), caption, "white", font, stroke_width=2, stroke_fill="black")
    return np.asarray(preview)


def save_image(rgb: np.ndarray, path: Path, name: str) -> None:
    """Write an image to `path`, in the format that the suffix of `name` stands for."""
    file_format = Image.registered_extensions()[Path(name).suffix]
    Image.fromarray(rgb).save(path, file_format, quality=90, compress_level=1)
