"""Where there is data, and where it ends."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import NUDGE, Extent, Raster, cell_indices, dilate, power_of_two, raster_shape

_BRIDGED = 3  # cells; gaps up to twice as wide are shadows and puddles, not the end of the data


@dataclass(frozen=True)
class Coverage:
    scanned: Raster  # of booleans
    edge: Raster

    def mask(self, raster: Raster, where: Raster | None = None) -> Raster:
        """`raster` with NaN where nothing was scanned, and where `where` is NaN."""
        kept = _resampled(self.scanned.values, raster.values.shape)
        if where:
            kept = kept & _resampled(~np.isnan(where.values), raster.values.shape)
        return Raster(np.where(kept, raster.values, np.float32("nan")), raster.cell)


def find_coverage(points: np.ndarray, extent: Extent, spacing: float) -> Coverage:
    cell = power_of_two(1.5 * spacing, 1, 32)
    occupied = np.zeros(raster_shape(extent, cell), np.bool_)
    # Where they truly are, or a plot that ends on a whole metre would seem a cell wider.
    occupied.put(cell_indices(points - np.float32(NUDGE), occupied.shape, cell), True)
    margin = _BRIDGED + 1
    outside = dilate(~dilate(np.pad(occupied, margin), _BRIDGED), _BRIDGED)
    inner = np.s_[margin:-margin, margin:-margin]
    return Coverage(Raster(~outside[inner], cell), Raster(dilate(outside)[inner].copy(), cell))


def _resampled(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if shape[0] < len(values):
        return values[:: len(values) // shape[0], :: len(values) // shape[0]]
    return values.repeat(shape[0] // len(values), 0).repeat(shape[0] // len(values), 1)
