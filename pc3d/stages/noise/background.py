"""Measures a cloud's background: the stray points per m3 in the air over the canopy.

The points are counted in 1 m slices of columns. Bins with many points are solid, and what lies
well over all solid bins nearby is background. A clean cloud has none.
"""

import math

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, Raster, cell_indices, dilate, power_of_two, raster_shape

_SLICES = 128  # in a column; elevations wrap around, so that relief costs no memory
_COLUMN_SPACINGS = 12  # the width of a column, in point spacings
_MIN_CLUSTER = 4  # points that make a surface rather than a false echo
_MIN_SOLID = 6  # points in a solid bin and the bins over and under it
_SOLID_SHARE = 1 / 12  # of its column's points, that these three bins hold too
_CANOPY_REACH = 8  # metres around a solid bin, within which the air starts over that bin
_TIP_LENGTH = 6  # metres that a thin tip may stand over the solid part of the canopy
_AIR_DEPTHS = 24, 80  # metres of air that the background is taken to fill, at least and at most
_RATE_CELL = 8  # metres
_RATE_REACH = 16  # metres around a cell, over which its rate is measured
_MAX_CROWDING = 5  # strays in three bins; with more, hardly any is alone
_MIN_REAL_SHARE = 0.1  # of the points, that are taken to be no strays
_CHANCE = 2  # standard deviations by which a count may be too high by chance


class Histogram:
    """The number of points in each 1 m slice of each column."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float):
        self.points, self.extent = points, extent
        self.cell = power_of_two(_COLUMN_SPACINGS * spacing, 1, 32)
        self.shape = raster_shape(extent, self.cell)
        self.columns = cell_indices(points, self.shape, self.cell)
        self.counts = np.zeros((*self.shape, _SLICES), np.uint16)
        self.totals = np.zeros(self.shape, np.float32)
        _count(points, self.columns, weights, self.counts.reshape(-1, _SLICES), self.totals.ravel())

    def find_isolated(self) -> np.ndarray:
        """Return a mask of the points that have almost no other points near them."""
        isolated = np.empty(len(self.points), np.bool_)
        _mark_isolated(self.counts, self.points, self.columns, isolated)
        return isolated

    def measure_background(self) -> Raster:
        """Return the points per m3 in the air around each place."""
        least = np.maximum(_SOLID_SHARE * self.totals.ravel(), _MIN_SOLID)
        canopy = np.full(self.shape, -np.inf, np.float32)
        bins = self.counts.reshape(-1, _SLICES)
        _find_canopy(bins, self.points, self.columns, least, canopy.ravel())
        air = dilate(canopy, math.ceil(_CANOPY_REACH / self.cell)).ravel() + np.float32(_TIP_LENGTH)
        sums = np.zeros((3, len(air)), np.float32)
        _sum_air(bins, self.points, self.columns, air, sums)
        count, lone, heights = map(self._sum_around, sums)
        area = self._area()
        volume = area * np.maximum(2 * heights / count.clip(1), _AIR_DEPTHS[0])
        # Strays fall at random, which says how many there are for each one that is alone in its
        # bins. Any more points in the air are the crowded points of a thin crown or of a flock.
        per_lone = np.exp((3 * self.cell**2 * count / volume).clip(max=_MAX_CROWDING))
        certain = (lone - _CHANCE * np.sqrt(lone)).clip(0)
        return Raster(np.minimum(count, certain * per_lone) / volume, max(self.cell, _RATE_CELL))

    def measure_spacing(self, background: Raster) -> Raster:
        """Return the metres between the points around each place, without the `background`."""
        low, high = np.full((2, self.totals.size), [[np.inf], [-np.inf]], np.float32)
        np.minimum.at(low, self.columns, self.points[:, 2])
        np.maximum.at(high, self.columns, self.points[:, 2])
        strays = background.values * self._sum_around((high - low).clip(0)) * self.cell**2
        count = self._sum_around(self.totals).clip(1)
        real = np.maximum(count - strays, _MIN_REAL_SHARE * count)
        return Raster(np.sqrt(self._area() / real), background.cell)

    def _area(self) -> np.ndarray:
        return self._sum_around((self.totals > 0) * np.float32(self.cell**2)).clip(1)

    def _sum_around(self, values: np.ndarray) -> np.ndarray:
        """Return, for each cell of the background, the sum of the columns' values around it."""
        cell = max(self.cell, _RATE_CELL)
        (rows, columns), reach = raster_shape(self.extent, cell), int(_RATE_REACH // cell)
        sums = values.reshape(rows, -1, columns, self.shape[1] // columns).sum((1, 3))
        padded, steps = np.pad(sums, reach), range(2 * reach + 1)
        strips = np.sum([padded[step : step + rows] for step in steps], 0)
        return np.sum([strips[:, step : step + columns] for step in steps], 0)


@serial
def slice_of(z: float) -> int:
    """Return the slice of a column that holds an elevation."""
    return int(np.floor(z)) & (_SLICES - 1)


@serial
def _count(
    points: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each point's weight to its column, and to its bin up to the most that 16 bits hold."""
    for i in range(len(points)):
        column, level = columns[i], slice_of(points[i, 2])
        counts[column, level] = min(counts[column, level] + int(weights[i]), 0xFFFF)
        totals[column] += weights[i]


@serial
def _mark_isolated(
    counts: np.ndarray, points: np.ndarray, cells: np.ndarray, isolated: np.ndarray
) -> None:
    """Mark the points whose bin and its 26 neighbours hold less than a cluster."""
    rows, columns, _ = counts.shape
    for i in range(len(cells)):
        row, column, own = cells[i] // columns, cells[i] % columns, slice_of(points[i, 2])
        neighbours = int(counts[row, column, own])
        if neighbours < _MIN_CLUSTER:
            neighbours = 0
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    for level in range(own - 1, own + 2):
                        neighbours += counts[r, c, level & (_SLICES - 1)]
        isolated[i] = neighbours < _MIN_CLUSTER


@serial
def _count_beside(counts: np.ndarray, column: int, z: float) -> int:
    """Return the count of the bin at `z` and of the bins over and under it."""
    below, above = counts[column, slice_of(z - 1)], counts[column, slice_of(z + 1)]
    return int(below) + counts[column, slice_of(z)] + above


@serial
def _find_canopy(
    counts: np.ndarray, points: np.ndarray, columns: np.ndarray, least: np.ndarray, tops: np.ndarray
) -> None:
    """Find the elevation of each column's highest point in a solid bin."""
    for i in range(len(points)):
        column, z = columns[i], points[i, 2]
        if z > tops[column] and _count_beside(counts, column, z) >= least[column]:
            tops[column] = z


@serial
def _sum_air(
    counts: np.ndarray, points: np.ndarray, columns: np.ndarray, air: np.ndarray, sums: np.ndarray
) -> None:
    """Sum the points over each column's `air`: all of them, the lone ones, and their heights."""
    for i in range(len(points)):
        column, z = columns[i], points[i, 2]
        if 0 < z - air[column] < _AIR_DEPTHS[1]:
            sums[0, column] += 1
            sums[1, column] += _count_beside(counts, column, z) == 1
            sums[2, column] += z - air[column]
