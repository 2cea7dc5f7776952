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
        self._bins = self.counts.reshape(-1, _SLICES)
        stats = np.full((3, len(self._bins)), [[0], [np.inf], [-np.inf]], np.float32)
        _count(points, self.columns, weights, self._bins, stats)
        self._totals, self._lowest, self._highest = stats

    def find_isolated(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the points with almost none near them, and the floor of each column.

        The floor is the elevation of the lowest point that is not isolated, or NaN.
        """
        isolated, floors = np.empty(len(self.points), np.bool_), np.full_like(self._totals, np.inf)
        _mark_isolated(self._bins, self.shape[1], self.points, self.columns, isolated, floors)
        return isolated, np.where(floors < np.inf, floors, np.nan).reshape(self.shape)

    def measure_background(self) -> Raster:
        """Return the points per m3 in the air around each place."""
        least, canopy = np.maximum(_SOLID_SHARE * self._totals, _MIN_SOLID), self._highest.copy()
        _lower_to_solid(self._bins, least, self._lowest, canopy)
        reach = math.ceil(_CANOPY_REACH / self.cell)
        air = dilate(canopy.reshape(self.shape), reach).ravel() + np.float32(_TIP_LENGTH)
        sums = np.zeros((3, len(air)), np.float32)
        if (self._highest > air).any():
            _sum_air(self._bins, self.points, self.columns, air, sums)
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
        spans = (self._highest - self._lowest).clip(0)
        strays = background.values * self._sum_around(spans) * self.cell**2
        count = self._sum_around(self._totals).clip(1)
        real = np.maximum(count - strays, _MIN_REAL_SHARE * count)
        return Raster(np.sqrt(self._area() / real), background.cell)

    def _area(self) -> np.ndarray:
        return self._sum_around((self._totals > 0) * np.float32(self.cell**2)).clip(1)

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
    bins: np.ndarray,
    stats: np.ndarray,
) -> None:
    """Fill the 16-bit bins, and find each column's total weight, lowest z and highest z."""
    totals, lowest, highest = stats[0], stats[1], stats[2]
    for i in range(len(points)):
        column, z = columns[i], points[i, 2]
        bins[column, slice_of(z)] = min(bins[column, slice_of(z)] + int(weights[i]), 0xFFFF)
        totals[column] += weights[i]
        lowest[column], highest[column] = min(lowest[column], z), max(highest[column], z)


@serial
def _mark_isolated(
    bins: np.ndarray,
    width: int,
    points: np.ndarray,
    columns: np.ndarray,
    isolated: np.ndarray,
    floors: np.ndarray,
) -> None:
    """Mark the points whose bin and its 26 neighbours hold less than a cluster."""
    for i in range(len(points)):
        column, z = columns[i], points[i, 2]
        neighbours = int(bins[column, slice_of(z)])
        if neighbours < _MIN_CLUSTER:
            neighbours = _count_beside(bins, column, z)
        if neighbours < _MIN_CLUSTER:
            neighbours, north, east = 0, column // width, column % width
            for r in range(max(north - 1, 0), min(north + 2, len(bins) // width)):
                for c in range(max(east - 1, 0), min(east + 2, width)):
                    neighbours += _count_beside(bins, r * width + c, z)
        isolated[i] = neighbours < _MIN_CLUSTER
        if neighbours >= _MIN_CLUSTER:
            floors[column] = min(floors[column], z)


@serial
def _count_beside(counts: np.ndarray, column: int, z: float) -> int:
    """Return the count of the bin at `z` and of the bins over and under it."""
    below, above = counts[column, slice_of(z - 1)], counts[column, slice_of(z + 1)]
    return int(below) + counts[column, slice_of(z)] + above


@serial
def _lower_to_solid(
    bins: np.ndarray, least: np.ndarray, lowest: np.ndarray, tops: np.ndarray
) -> None:
    """Lower each column's top to its highest solid bin, or to minus infinity if it has none."""
    for column in range(len(bins)):
        z, tops[column] = tops[column], -np.inf
        for drop in range(int(min(z - lowest[column], _SLICES)) + 1 if z > -np.inf else 0):
            is_solid = _count_beside(bins, column, z - drop) >= least[column]
            if is_solid and bins[column, slice_of(z - drop)]:
                tops[column] = z - drop
                break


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
