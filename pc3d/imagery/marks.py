"""Marking what was found on a picture, for a person to check."""

from pathlib import Path

import numpy as np
from PIL import Image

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
    rgb[inside] = (1 - share) * rgb[inside] + share * _COLOURS[(classes[inside] - 1) % len(_COLOURS)]
    return rgb


def save_picture(rgb: np.ndarray, path: Path, name: str) -> None:
    """In the format that `name` ends in."""
    form = Image.registered_extensions()[Path(name).suffix]
    Image.fromarray(rgb).save(path, form, quality=90, compress_level=1)
