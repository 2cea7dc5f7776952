"""Finding the shift between an orthophoto and a cloud, by matching shadows and green canopy."""

from dataclasses import dataclass

import numpy as np

from pc3d.correlation import correlate, high_pass, subpixel_peak
from pc3d.grid import smooth
from pc3d.vision.picture import DARK_OFFSET, MIN_SAMPLE_CELLS, Picture

CELL = 0.5  # metres; the grid on which surfaces and pictures are compared
REACH = 4  # metres; the largest shift that is searched

_SUN_DIRECTIONS = 12  # the direction of the sun is not known, so this many are tried
_SUN_SLOPE = 1.3  # the sun stands about 52 degrees high
_SHADOW_CELLS = 40  # the length of the longest shadow
_FACING_GAIN = 0.8  # how much brighter a surface is when it faces the sun
_GREEN_WEIGHT = 0.5  # of the match of height with greenness, beside that of shade with brightness
_MIN_CORRELATION = 0.25  # below this, the picture does not look like the cloud
_MIN_GAIN = 0.08  # the share by which a shift must improve the correlation
_MIN_SHIFT = 0.7  # metres; trees lean by this much in any orthophoto


@dataclass(frozen=True)
class Alignment:
    """The shift that lays an orthophoto on a cloud."""

    shift: tuple[float, float]  # metres east and north to move the picture by
    is_sure: bool  # whether the picture looks like the cloud at all


def align_orthophoto(samples: list[tuple[np.ndarray, Picture]]) -> Alignment:
    """Return the shift that best matches pictures to surfaces.

    Each sample holds the elevations of a surface, with NaN for gaps, and a picture on its grid.
    """
    steps = round(REACH / CELL)
    suns = [2 * np.pi * index / _SUN_DIRECTIONS for index in range(_SUN_DIRECTIONS)]
    scores, total_cells = np.zeros((len(suns), 2 * steps + 1, 2 * steps + 1)), 0
    for surface, picture in samples:
        known, valid = np.isfinite(surface), picture.valid
        cells = int((known & valid).sum())
        if cells < MIN_SAMPLE_CELLS:
            continue
        red, green, blue = picture.rgba[..., :3].transpose(2, 0, 1) + DARK_OFFSET
        brightness = high_pass(np.sqrt(red + green + blue), valid)
        greenness = high_pass(green / (red + green + blue), valid)
        light = np.array([high_pass(_illumination(surface, sun), known) for sun in suns])
        light_match = correlate(light, brightness, steps)
        green_match = correlate(high_pass(np.nan_to_num(surface), known), greenness, steps)
        overlap = correlate(known, valid, steps).clip(cells / 2)
        scores += cells * (light_match + _GREEN_WEIGHT * green_match) / overlap
        total_cells += cells
    correlation = scores.max(0) / max(total_cells, 1)
    peak = subpixel_peak(correlation)
    if correlation.max() < _MIN_CORRELATION or peak is None:
        return Alignment((0.0, 0.0), False)
    east, north = (peak * CELL).tolist()
    gain = 1 - correlation[steps, steps] / correlation.max()
    if np.hypot(east, north) < _MIN_SHIFT or gain < _MIN_GAIN:
        return Alignment((0.0, 0.0), True)
    return Alignment((round(east, 2), round(north, 2)), True)


def hillshade(surface: np.ndarray, sun: float) -> np.ndarray:
    """Return the light on a surface with cast shadows, from 0 in deep shade to about 0.7.

    `sun` is the direction of the sun, in radians from the east.
    """
    east, north = np.cos(sun), np.sin(sun)
    filled = np.nan_to_num(surface, nan=-1e6)
    padded, depth = np.pad(filled, _SHADOW_CELLS, constant_values=-1e6), np.full_like(filled, -1)
    for step in (*range(1, 12), *range(12, _SHADOW_CELLS + 1, 2)):
        row, column = _SHADOW_CELLS + round(step * north), _SHADOW_CELLS + round(step * east)
        blocker = padded[row : row + len(filled), column : column + filled.shape[1]]
        np.maximum(depth, blocker - filled - step * CELL * _SUN_SLOPE, out=depth)
    return 1 / (1 + np.exp(depth.clip(max=9)))


def _illumination(surface: np.ndarray, sun: float) -> np.ndarray:
    """Add the shade on each crown's far side. Cast shadows alone would pull the match their way."""
    smoothed = smooth(np.nan_to_num(surface, nan=np.nanmin(surface)))
    north, east = np.gradient(smoothed, CELL)
    facing = (_SUN_SLOPE - east * np.cos(sun) - north * np.sin(sun)) / np.hypot(1, _SUN_SLOPE)
    direct_light = _FACING_GAIN * facing.clip(0) / np.sqrt(1 + east * east + north * north)
    return hillshade(smoothed, sun) * (1 + direct_light)
