"""Marking what was found on a picture, for a person to check."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PREVIEW = 1600  # pixels along the longer side, at most

_COLOURS = np.array(
    [(255, 0, 160), (0, 220, 255), (255, 230, 0), (255, 110, 0), (130, 90, 255), (255, 255, 255)],
    np.uint8,
)


def colour_of(kind: int) -> tuple[int, ...]:
    """For a class, from 1."""
    return tuple(_COLOURS[(kind - 1) % len(_COLOURS)].tolist())


def marked(rgb: np.ndarray, shapes: np.ndarray, classes: np.ndarray, tint: float) -> np.ndarray:
    """With each numbered shape outlined and tinted in the colour of its class."""
    padded = np.pad(shapes, 1, mode="edge")
    sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    inside, rgb = shapes > 0, rgb[..., :3].copy()
    share = np.where(np.any([one != shapes for one in sides], 0)[inside], 1, tint)[:, None]
    rgb[inside] = (1 - share) * rgb[inside] + share * _COLOURS[
        (classes[inside] - 1) % len(_COLOURS)
    ]
    return rgb


def captioned(picture: np.ndarray, marks: list[tuple[np.ndarray, int, str]]) -> np.ndarray:
    """At the size of a preview, or less. Each mark is an outline, its class and its caption."""
    image = Image.fromarray(picture[..., :3])
    image.thumbnail((PREVIEW, PREVIEW))
    draw, size = ImageDraw.Draw(image), max(max(image.size) // 60, 12)
    font = ImageFont.load_default(size)
    for outline, kind, caption in marks:
        ring, colour = outline * image.width / picture.shape[1], colour_of(kind)
        draw.line([*ring.ravel(), *ring[0]], colour, size // 10)
        (left, top), bottom = ring.min(0), ring[:, 1].max()
        left = max(min(left, image.width - draw.textlength(caption, font) - 2), 2)
        top = top - 1.4 * size if top > 1.4 * size else min(bottom + 2, image.height - 1.4 * size)
        draw.text((left, top), caption, "white", font, stroke_width=2, stroke_fill="black")
    return np.asarray(image)


def save_picture(rgb: np.ndarray, path: Path, name: str) -> None:
    """In the format that `name` ends in."""
    form = Image.registered_extensions()[Path(name).suffix]
    Image.fromarray(rgb).save(path, form, quality=90, compress_level=1)
