"""How far a cloud's bare ground lies above a terrain model."""

from dataclasses import dataclass

import numpy as np

_FEWEST = 25  # cells of bare ground
_FLAT = 0.35  # metres between a bare cell's points
_BELOW = 0.05  # the share of cells that may reach well under the ground


@dataclass(frozen=True)
class Datum:
    offset: float = 0.0
    support: float = 0.0  # grows with the bare ground and its sharpness; 0 where none shows
    scatter: float = 0.0  # within which an offset may be no more than noise and grass


def estimate_datum(heights: np.ndarray, cells: np.ndarray, sees_through: bool) -> Datum:
    """From points' `heights` over the terrain, and the small cells that they are in.

    Bare ground is a narrow peak at the very bottom of the heights. The bottom of a closed canopy
    is no peak, and gives no offset.
    """
    known = np.isfinite(heights)
    heights, cells = heights[known], cells[known]
    counts = np.bincount(cells)
    low, high = np.full(len(counts), np.inf, np.float32), np.full(len(counts), -np.inf, np.float32)
    np.minimum.at(low, cells, heights)
    np.maximum.at(high, cells, heights)
    lowest = np.sort(low[counts > 0])
    bare = lowest if sees_through else np.sort(low[(counts > 1) & (high - low < _FLAT)])
    if len(bare) < _FEWEST:
        return Datum()
    # A laser surely reaches the ground, so it can be matched to a rough terrain model too.
    for width in (0.4, 1.0, 2.5) if sees_through else (0.4,):
        before, start, stop, after = (
            np.searchsorted(bare, bare + k * width) for k in (-1, 0, 1, 2)
        )
        at_bottom = np.searchsorted(lowest, bare - 2.5 * width) <= _BELOW * len(lowest)
        inside = (stop - start) * at_bottom
        best = inside.argmax()
        if inside[best] >= max(_FEWEST, 2 * (start - before)[best], 2 * (after - stop)[best]):
            middle = np.median(bare[start[best] : stop[best]])
            offset = float(np.median(heights[abs(heights - middle) <= width / 2]))
            return Datum(round(offset, 2), float(inside[best] / width), width / 2)
    return Datum()
