"""Finds the area that a cloud covers, and the edge of that area."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import NUDGE, Extent, Raster, cell_indices, dilate, power_of_two, raster_shape

_CELL_SIZE = 1.5  # point spacings, so that most scanned cells hold a point
_CLOSING_RADIUS = 3  # cells; gaps up to twice as wide are shadows and puddles, not the data's end


@dataclass(frozen=True)
class Coverage:
    """Two boolean rasters: the cells that were scanned, and the cells at or beyond their edge."""

    scanned: Raster
    edge: Raster

    def mask(self, raster: Raster, where: Raster | None = None) -> Raster:
        """Return `raster` with NaN where nothing was scanned, and where `where` is NaN."""
        valid = _resample(self.scanned.values, raster.values.shape)
        if where:
            valid = valid & _resample(~np.isnan(where.values), raster.values.shape)
        return Raster(np.where(valid, raster.values, np.float32("nan")), raster.cell)


def find_coverage(points: np.ndarray, extent: Extent, spacing: float) -> Coverage:
    """Return the area that the (n, 3) points cover, with narrow gaps closed."""
    cell = power_of_two(_CELL_SIZE * spacing, 1, 32)
    occupied = np.zeros(raster_shape(extent, cell), np.bool_)
    # The nudge is undone, or a plot that ends on a whole metre would seem a cell wider.
    occupied.put(cell_indices(points - np.float32(NUDGE), occupied.shape, cell), True)
    margin = _CLOSING_RADIUS + 1
    outside = dilate(~dilate(np.pad(occupied, margin), _CLOSING_RADIUS), _CLOSING_RADIUS)
    inner = np.s_[margin:-margin, margin:-margin]
    return Coverage(Raster(~outside[inner], cell), Raster(dilate(outside)[inner].copy(), cell))


def _resample(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample to `shape` by nearest neighbour. One size must be a multiple of the other."""
    if shape[0] < len(values):
        return values[:: len(values) // shape[0], :: len(values) // shape[0]]
    return values.repeat(shape[0] // len(values), 0).repeat(shape[0] // len(values), 1)
