"""Matching two rasters by sliding one over the other."""

import numpy as np

from pc3d.grid import smooth


def high_pass(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Less the mean of the surroundings, at a deviation of one, and zero where unknown."""
    from scipy.ndimage import uniform_filter

    level = np.where(known, values - values[known].mean(), 0).astype(np.float32)
    around = uniform_filter(level, 21) / (uniform_filter(known.astype(np.float32), 21) + 1e-3)
    high_pass = smooth((level - around) * known) * known
    return high_pass / (high_pass[known].std() + 1e-6)


def correlate(fixed: np.ndarray, moved: np.ndarray, steps: int) -> np.ndarray:
    """The sums of products, for each shift of `moved` by up to `steps` cells."""
    shape = len(moved) + 2 * steps, moved.shape[1] + 2 * steps
    sums = np.fft.irfft2(np.fft.rfft2(fixed, shape) * np.fft.rfft2(moved, shape).conj(), shape)
    return np.roll(sums, (steps, steps), (-2, -1))[..., : 2 * steps + 1, : 2 * steps + 1]


def subpixel_peak(scores: np.ndarray) -> np.ndarray | None:
    """The best shift east and north, in cells and their fractions. None if it is at the limit."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    if {row, column} & {0, len(scores) - 1}:
        return None
    east = column + _vertex(*scores[row, column - 1 : column + 2])
    north = row + _vertex(*scores[row - 1 : row + 2, column])
    return np.array([east, north]) - len(scores) // 2


def _vertex(before: float, subpixel_peak: float, after: float) -> float:
    return float((after - before) / (2 * (2 * subpixel_peak - before - after) + 1e-9))
