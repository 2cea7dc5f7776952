"""Synthetic photos and videos of bark, with holes and cracks of known size."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from rasterio.features import rasterize
from rasterio.transform import Affine
from shapely import affinity

HOLE, CRACK = 1, 2

_SAMPLES = 4  # along a pixel's side, for smooth edges


@dataclass(frozen=True)
class Bark:
    """A synthetic photo of bark, with its true defects."""

    rgb: np.ndarray
    mask: np.ndarray
    holes: list[shapely.Geometry]  # in pixels
    cracks: list[shapely.Geometry]  # their centre lines


def bark(seed: int, shape: tuple[int, int] = (480, 640), cell: int = 160) -> Bark:
    """Return furrowed bark with at most one hole or crack in each square of `cell` pixels."""
    rng = np.random.default_rng(seed)

    def noise(down: float, across: float) -> np.ndarray:
        coarse = rng.normal(0, 1, (int(shape[0] / down) + 2, int(shape[1] / across) + 2))
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)[..., None]

    furrows = np.tanh(3 * abs(noise(rng.uniform(40, 90), rng.uniform(8, 18)) + 0.3 * noise(9, 5)))
    colour = rng.uniform(110, 170) * np.array([1, rng.uniform(0.8, 0.95), rng.uniform(0.6, 0.8)])
    rgb = colour * (0.5 + 0.5 * furrows) * (1 + 0.1 * noise(80, 80) + 0.08 * noise(3, 2))
    rgb += (noise(30, 30) - 1.3).clip(0, 1) * [30, 50, 30]  # lichen
    mask, holes, cracks = np.zeros(shape, np.uint8), [], []
    for corner in product(*(range(0, side - cell + 1, cell) for side in shape[::-1])):
        centre = np.add(corner, cell * rng.uniform(0.4, 0.6, 2))
        kind = rng.choice([0, HOLE, CRACK], p=[0.45, 0.35, 0.2])
        if kind == HOLE:
            circle = shapely.Point(centre).buffer(cell * rng.uniform(0.06, 0.3))
            oval = affinity.scale(circle, rng.uniform(0.6, 1))
            outline = affinity.rotate(oval, rng.uniform(0, 180))
            holes.append(outline)
        elif kind == CRACK:
            along = np.linspace(-1, 1, 6) * cell * rng.uniform(0.22, 0.35)
            cracks.append(shapely.LineString(centre + np.c_[rng.normal(0, 0.025 * cell, 6), along]))
            outline = cracks[-1].buffer(rng.uniform(2.5, 4.5), cap_style="flat")
        else:
            continue
        left, top = corner
        to_pixels = Affine(1 / _SAMPLES, 0, left, 0, 1 / _SAMPLES, top)
        samples = rasterize([outline], (cell * _SAMPLES, cell * _SAMPLES), transform=to_pixels)
        cover = samples.reshape(cell, _SAMPLES, cell, _SAMPLES).mean((1, 3))
        square = np.s_[top : top + cell, left : left + cell]
        rgb[square] *= 1 - cover[..., None] * rng.uniform(0.7, 0.9)
        mask[square] = kind * (cover > 0.5)
    rgb = cv2.GaussianBlur(rgb, (0, 0), 0.7) + rng.normal(0, 3, rgb.shape)
    return Bark(rgb.clip(0, 255).astype(np.uint8), mask, holes, cracks)


def write_labelled(folder: Path, scenes: list[Bark]) -> Path:
    """Write photos, their masks and a labels.csv, and return the path of that table."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, scene in enumerate(scenes):
        Image.fromarray(scene.rgb).save(folder / f"{number}.jpg", quality=92)
        Image.fromarray(scene.mask).save(folder / f"{number}.png")
    rows = (f"{number}.jpg,{number}.png,trunk {number}\n" for number in range(len(scenes)))
    (folder / "labels.csv").write_text("".join(["file,mask,site\n", *rows]))
    return folder / "labels.csv"


def write_video(path: Path, rgb: np.ndarray, height: int, step: int, codec: str = "mp4v") -> Path:
    """Write a video in which the camera moves down the trunk by `step` pixels a frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, (rgb.shape[1], height))
    for top in range(0, len(rgb) - height + 1, step):
        writer.write(cv2.cvtColor(rgb[top : top + height], cv2.COLOR_RGB2BGR))
    writer.release()
    return path
