"""Estimates how far a cloud's bare ground lies above a terrain model."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import cell_indices, power_of_two, raster_shape
from pc3d.profile import Profile

_MIN_BARE_CELLS = 25  # fewer cells of bare ground give no offset
_MAX_BARE_RANGE = 0.35  # metres between the lowest and the highest point of a bare cell
_PEAK_WIDTHS = 0.4, 1.0, 2.5  # metres, tried in turn; the wider ones suit rough terrain models
_MIN_PEAK_CONTRAST = 2  # a peak holds this many times the cells of the bin on either side
_FAR_BELOW = 2.5  # peak widths under the peak, from which a cell counts as far below the ground
_MAX_SHARE_BELOW = 0.05  # of all cells, that may reach far below the ground


@dataclass(frozen=True)
class Datum:
    """The vertical offset of a cloud from a terrain model, and how well it is known."""

    offset: float = 0.0  # metres
    support: float = 0.0  # grows with the bare ground and its sharpness; 0 where none shows
    scatter: float = 0.0  # metres; a smaller offset may be no more than noise and grass


def estimate_datum(squares: list[np.ndarray], side: int, profile: Profile) -> Datum:
    """Estimate the offset from squares of (n, 3) points, whose z is the height over the model.

    Bare ground is a narrow peak at the very bottom of the heights. The bottom of a closed canopy
    is no peak, and gives no offset. A laser surely reaches the ground, so its cloud can be matched
    to a rough terrain model too.
    """
    sees_through = profile.multiple_returns or profile.ground_class
    cell = power_of_two(2 * profile.spacing, 1, 8)
    shape = raster_shape((side, side), cell)
    indices = [cell_indices(xyz, shape, cell) + n * shape[0] ** 2 for n, xyz in enumerate(squares)]
    heights = np.concatenate(squares)[:, 2]
    is_finite = np.isfinite(heights)
    heights, cells = heights[is_finite], np.concatenate(indices)[is_finite]
    counts = np.bincount(cells)
    low, high = np.full(len(counts), np.inf, np.float32), np.full(len(counts), -np.inf, np.float32)
    np.minimum.at(low, cells, heights)
    np.maximum.at(high, cells, heights)
    lowest = np.sort(low[counts > 0])
    bare = lowest if sees_through else np.sort(low[(counts > 1) & (high - low < _MAX_BARE_RANGE)])
    if len(bare) < _MIN_BARE_CELLS:
        return Datum()
    for width in _PEAK_WIDTHS if sees_through else _PEAK_WIDTHS[:1]:
        # Each bare cell starts a bin of this width, which has a bin below it and a bin above it.
        below, start, stop, above = (bare.searchsorted(bare + k * width) for k in (-1, 0, 1, 2))
        at_bottom = lowest.searchsorted(bare - _FAR_BELOW * width) <= _MAX_SHARE_BELOW * len(lowest)
        in_bin = np.where(at_bottom, stop - start, 0)
        peak = in_bin.argmax()
        beside_peak = max(start[peak] - below[peak], above[peak] - stop[peak])
        if in_bin[peak] >= max(_MIN_BARE_CELLS, _MIN_PEAK_CONTRAST * beside_peak):
            middle = np.median(bare[start[peak] : stop[peak]])
            offset = float(np.median(heights[abs(heights - middle) <= width / 2]))
            return Datum(round(offset, 2), float(in_bin[peak] / width), width / 2)
    return Datum()
