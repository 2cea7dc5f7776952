"""An orthophoto of a scene: crowns coloured by their form, some of them dead, in sun and shade."""

from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

from pc3d.simulation.scene import Scene
from pc3d.simulation.stands import BROADLEAF, SHRUB, SNAG
from pc3d.vision.alignment import hillshade

PIXEL = 0.1  # metres

_NEEDLES, _LEAVES, _SHRUBS = (84, 116, 80), (128, 156, 78), (136, 144, 84)
_DEAD, _SOIL, _SKY = (168, 160, 156), (166, 150, 118), (0.36, 0.4, 0.52)
_DEAD_SHARE = 0.08


def photograph(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(3, rows, columns) uint8 with north at the top, and which plants are dead."""
    side, forms = round(scene.size / PIXEL), scene.plants["form"][:, None]
    dead = (rng.random(len(forms)) < _DEAD_SHARE) | (forms[:, 0] == SNAG)
    colours = np.select(
        [dead[:, None], forms == BROADLEAF, forms == SHRUB], [_DEAD, _LEAVES, _SHRUBS], _NEEDLES
    )
    colours = colours * rng.lognormal(0, 0.08, forms.shape) * rng.lognormal(0, 0.03, colours.shape)

    y, x = (np.mgrid[:side, :side] + 0.5) * PIXEL
    surface, plant = scene.terrain.z(x, y), np.full((side, side), -1)
    hits = scene.hits(1.5 / PIXEL**2, np.zeros(2), rng)
    cells = np.floor(hits.xyz[:, 1::-1] / PIXEL).astype(int)
    order = np.flatnonzero(((cells >= 0) & (cells < side)).all(1))
    order = order[np.argsort(hits.xyz[order, 2])]  # the highest stays
    at = tuple(cells[order].T)
    surface[at], plant[at] = hits.xyz[order, 2], np.maximum(hits.what[order], -1)

    smoothed = ndimage.gaussian_filter(ndimage.grey_closing(surface, 3), 1)
    sun = ndimage.zoom(
        hillshade(smoothed[2::5, 2::5], rng.uniform(0, 2 * np.pi)),
        side / len(smoothed[2::5]),
        order=1,
    )
    # Deep between twigs it is dark, even in the sun.
    light = (1.35 * sun).clip(0, 1) * np.exp(-(smoothed - surface).clip(0, 2) / 3)
    rgb = np.vstack([colours, _SOIL])[plant] * (_SKY + (1.15 - np.array(_SKY)) * light[..., None])
    rgb = ndimage.gaussian_filter(rgb * rng.lognormal(0, 0.14, (side, side, 1)), (0.7, 0.7, 0))
    return rgb.clip(1, 254).astype(np.uint8)[::-1].transpose(2, 0, 1), dead


def write_photo(path: Path, rgb: np.ndarray, corner: np.ndarray, crs: str) -> None:
    side = rgb.shape[1]
    placing = rasterio.Affine(PIXEL, 0, corner[0], 0, -PIXEL, corner[1] + side * PIXEL)
    about = {"crs": crs, "transform": placing, "tiled": True, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **about) as raster:
        raster.write(rgb)
