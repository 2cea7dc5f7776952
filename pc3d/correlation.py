"""Matching two rasters by cross-correlation."""

import numpy as np

from pc3d.grid import smooth

_BACKGROUND = 21  # cells along the side of the window whose mean `high_pass` removes


def high_pass(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return a raster less its local mean, with a deviation of 1, and 0 where it is not known."""
    from scipy.ndimage import uniform_filter

    centred = np.where(known, values - values[known].mean(), 0).astype(np.float32)
    known_share = uniform_filter(known.astype(np.float32), _BACKGROUND)
    local_mean = uniform_filter(centred, _BACKGROUND) / (known_share + 1e-3)
    detail = smooth((centred - local_mean) * known) * known
    return detail / (detail[known].std() + 1e-6)


def correlate(fixed: np.ndarray, moved: np.ndarray, steps: int) -> np.ndarray:
    """Return the sum of products of two rasters, for each shift of `moved` up to `steps` cells."""
    shape = len(moved) + 2 * steps, moved.shape[1] + 2 * steps
    sums = np.fft.irfft2(np.fft.rfft2(fixed, shape) * np.fft.rfft2(moved, shape).conj(), shape)
    return np.roll(sums, (steps, steps), (-2, -1))[..., : 2 * steps + 1, : 2 * steps + 1]


def subpixel_peak(scores: np.ndarray) -> np.ndarray | None:
    """Return the best shift east and north in fractional cells, or None if it is at the limit."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    if {row, column} & {0, len(scores) - 1}:
        return None
    east = column + _parabola_vertex(scores[row, column - 1 : column + 2])
    north = row + _parabola_vertex(scores[row - 1 : row + 2, column])
    return np.array([east, north]) - len(scores) // 2


def _parabola_vertex(scores: np.ndarray) -> float:
    before, peak, after = scores
    return float((after - before) / (2 * (2 * peak - before - after) + 1e-9))
