"""Renders an orthophoto of a scene: living and dead crowns, coloured by form, in sun and shade."""

from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

from pc3d.simulation.scene import Scene
from pc3d.simulation.sensors import view_from_above
from pc3d.simulation.stands import SNAG
from pc3d.vision.alignment import hillshade

PIXEL = 0.1  # metres

_DEAD_COLOUR = 168, 160, 156  # red, green and blue
_FORM_COLOURS = np.array([(84, 116, 80), (128, 156, 78), _DEAD_COLOUR, (136, 144, 84)])  # as FORMS
_SOIL_COLOUR = 166, 150, 118
_SHADE = np.array([0.36, 0.4, 0.52])  # the bluish light of the sky, as a factor on a colour
_SUNLIGHT = 1.15  # the same factor in full sun
_SUN_GAIN = 1.35  # times the hillshade, so that a surface near the sun's direction is in full sun
_DEAD_SHARE = 0.08  # of the plants, beside the snags
_PULSES_PER_PIXEL = 1.5  # that probe the scene


def photograph(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a (3, rows, columns) uint8 image with north at the top, and which plants are dead."""
    side, forms = round(scene.size / PIXEL), scene.plants["form"]
    dead = (rng.random(len(forms)) < _DEAD_SHARE) | (forms == SNAG)
    colours = np.where(dead[:, None], _DEAD_COLOUR, _FORM_COLOURS[forms])
    brightness = rng.lognormal(0, 0.08, (len(forms), 1))
    colours = colours * brightness * rng.lognormal(0, 0.03, colours.shape)

    y, x = (np.mgrid[:side, :side] + 0.5) * PIXEL
    hits = scene.hits(_PULSES_PER_PIXEL / PIXEL**2, np.zeros(2), rng)
    surface, target = view_from_above(hits, scene.terrain.z(x, y), PIXEL, side * PIXEL)
    rgb = np.vstack([colours, _SOIL_COLOUR])[np.maximum(target, -1)]

    smoothed = ndimage.gaussian_filter(ndimage.grey_closing(surface, 3), 1)
    sun = hillshade(smoothed[2::5, 2::5], rng.uniform(0, 2 * np.pi))  # on cells of half a metre
    sun = (_SUN_GAIN * ndimage.zoom(sun, side / len(sun), order=1)).clip(0, 1)
    light = sun * np.exp(-(smoothed - surface).clip(0, 2) / 3)  # deep between twigs it is dark
    rgb *= _SHADE + (_SUNLIGHT - _SHADE) * light[..., None]
    grain = rng.lognormal(0, 0.14, (side, side, 1))
    rgb = ndimage.gaussian_filter(rgb * grain, (0.7, 0.7, 0))  # the blur of the lens
    return rgb.clip(1, 254).astype(np.uint8)[::-1].transpose(2, 0, 1), dead


def write_photo(path: Path, rgb: np.ndarray, corner: np.ndarray, crs: str) -> None:
    """Write the image as a GeoTIFF, whose south-west corner is at `corner` on the map."""
    side = rgb.shape[1]
    transform = rasterio.Affine(PIXEL, 0, corner[0], 0, -PIXEL, corner[1] + side * PIXEL)
    profile = {"crs": crs, "transform": transform, "tiled": True, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **profile) as raster:
        raster.write(rgb)
