"""How far an orthophoto lies off a cloud, from where its shadows and its green are."""

from dataclasses import dataclass

import numpy as np

from pc3d.correlation import correlate, high_pass, subpixel_peak
from pc3d.grid import smooth
from pc3d.vision.picture import Picture

CELL, REACH = 0.5, 4  # metres

_SUNS = 12  # directions that are tried
_SUN_SLOPE = 1.3  # about 52 degrees high
_LEAST_MATCH, _LEAST_GAIN = 0.25, 0.08  # of correlation
_LEAST_SHIFT = 0.7  # metres; trees lean by as much in any orthophoto


@dataclass(frozen=True)
class Alignment:
    shift: tuple[float, float]  # metres east and north to move the picture by
    is_sure: bool  # whether the picture looks like the cloud at all


def align_orthophoto(samples: list[tuple[np.ndarray, Picture]]) -> Alignment:
    """Each sample is a surface's elevations, NaN where it has none, and a picture on its grid."""
    steps = round(REACH / CELL)
    scores, weight = np.zeros((_SUNS, 2 * steps + 1, 2 * steps + 1)), 0
    for surface, picture in samples:
        known, valid = np.isfinite(surface), picture.valid
        if (count := int((known & valid).sum())) < 200:
            continue
        red, green, blue = picture.rgba[..., :3].transpose(2, 0, 1) + np.float32(8)
        brightness = high_pass(np.sqrt(red + green + blue), valid)
        greenness = high_pass(green / (red + green + blue), valid)
        lit = np.array(
            [high_pass(_shaded(surface, 2 * np.pi * at / _SUNS), known) for at in range(_SUNS)]
        )
        both = correlate(known, valid, steps).clip(count / 2)
        raised = correlate(high_pass(np.nan_to_num(surface), known), greenness, steps)
        scores += count * (correlate(lit, brightness, steps) + 0.5 * raised) / both
        weight += count
    best = scores.max(0) / max(weight, 1)
    if best.max() < _LEAST_MATCH or (found := subpixel_peak(best)) is None:
        return Alignment((0.0, 0.0), False)
    east, north = found
    gain = 1 - best[steps, steps] / best.max()
    if np.hypot(east, north) * CELL < _LEAST_SHIFT or gain < _LEAST_GAIN:
        return Alignment((0.0, 0.0), True)
    return Alignment((round(float(east) * CELL, 2), round(float(north) * CELL, 2)), True)


def hillshade(surface: np.ndarray, sun: float) -> np.ndarray:
    """From 0 in deep shade to about 0.7, with the sun at this angle from the east."""
    east, north = np.cos(sun), np.sin(sun)
    low = np.nan_to_num(surface, nan=-1e6)
    padded, shade = np.pad(low, 40, constant_values=-1e6), np.full_like(low, -1)
    for step in (*range(1, 12), *range(12, 41, 2)):
        row, column = 40 + round(step * north), 40 + round(step * east)
        blocker = padded[row : row + len(low), column : column + low.shape[1]]
        np.maximum(shade, blocker - low - step * CELL * _SUN_SLOPE, out=shade)
    return 1 / (1 + np.exp(shade.clip(max=9)))


def _shaded(surface: np.ndarray, sun: float) -> np.ndarray:
    """Without the shade on a crown's own far side, cast shadows would pull the match their way."""
    soft = smooth(np.nan_to_num(surface, nan=np.nanmin(surface)))
    north, east = np.gradient(soft, CELL)
    facing = (_SUN_SLOPE - east * np.cos(sun) - north * np.sin(sun)) / np.hypot(1, _SUN_SLOPE)
    return hillshade(soft, sun) * (
        1 + 0.8 * facing.clip(0) / np.sqrt(1 + east * east + north * north)
    )
