"""Cuts each column of a normalised cloud into layers, and joins the layers into bodies.

A cut lies where the points around a column thin out to almost nothing. The gap need not be empty,
so fog stays a body of its own although its fringe touches the highest trees.
"""

from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.union_find import find_root, label_sets
from pc3d.grid import Extent, cell_indices, power_of_two, raster_shape

_COLUMN_SPACINGS = 8  # the width of a column, in point spacings
_MAX_SLICES = 160  # of 1 m; higher points share the last slice
_GAP = 3  # slices over which the points are counted in the search for a gap
_GAP_SHARE = 0.04  # of the densest such count in the layer above; a gap has no more points
_LAYER_RISE = 3  # times a gap's count, at which the next layer has begun
_LINK = 2  # metres beyond a layer, within which a neighbouring layer's mean height may lie

COLUMN, CUT, LOW, HIGH, WEIGHT, MEAN = range(6)  # the columns of the table of layers


class Layers(NamedTuple):
    """The layers that hold points, from the top down in each column."""

    table: np.ndarray  # (m, 6) float32. CUT, LOW and HIGH are slices, and MEAN is in metres.
    bodies: np.ndarray  # (m,) numbered from 0
    starts: np.ndarray  # the first layer of each column, and then the number of layers
    columns: np.ndarray  # of the points
    shape: tuple[int, int]  # of the grid of columns

    def of_points(self, heights: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return the layer of each chosen point."""
        layers = self.starts.take(self.columns.take(chosen))
        _descend(self.table, heights.take(chosen).clip(0), layers)
        return layers


def find_layers(points: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float) -> Layers:
    """Return the layers of the (n, 3) points. A point of weight 0 is in no layer."""
    cell = power_of_two(_COLUMN_SPACINGS * spacing, 2, 32)
    shape = raster_shape(extent, cell)
    columns = cell_indices(points, shape, cell)
    slices = int(min(points[:, 2].max(initial=0) + 1, _MAX_SLICES))
    counts = np.zeros((shape[0] * shape[1], slices), np.float32)
    _count(points, columns, weights, counts)
    table, starts = np.empty((len(points), 6), np.float32), np.zeros(len(counts) + 1, np.int32)
    _cut_columns(counts.reshape(*shape, slices), np.empty(slices + _GAP, np.float32), table, starts)
    parents = np.arange(starts[-1], dtype=np.int32)
    _link(table, starts, shape[1], parents)
    return Layers(table[: starts[-1]], label_sets(parents)[0], starts, columns, shape)


@serial
def _count(
    points: np.ndarray, columns: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> None:
    for i in range(len(points)):
        counts[columns[i], int(min(max(points[i, 2], 0), counts.shape[1] - 1))] += weights[i]


@serial
def _cut_columns(
    counts: np.ndarray, profile: np.ndarray, table: np.ndarray, starts: np.ndarray
) -> None:
    """Fill in the layers. `profile` is space for the counts of a column and its neighbours."""
    rows, columns, slices = counts.shape
    count = 0
    for column in range(rows * columns):
        north, east = column // columns, column % columns
        for level in range(len(profile)):
            profile[level] = 0
        for r in range(max(north - 1, 0), min(north + 2, rows)):
            for c in range(max(east - 1, 0), min(east + 2, columns)):
                nearby = counts[r, c]
                for level in range(slices):
                    profile[level] += nearby[level]
        ceiling, cut, peak, least, running = slices, 0, 0.0, np.inf, 0.0
        for level in range(slices - 1, -1, -1):
            running += profile[level] - profile[level + _GAP]
            if running > _LAYER_RISE * least:
                count += _describe(counts[north, east], column, cut, ceiling, table, count)
                ceiling, peak, least = cut, 0.0, np.inf
            peak = max(peak, running)
            if peak > 0 and running <= _GAP_SHARE * peak and running < least:
                cut, least = level + 1, running
        count += _describe(counts[north, east], column, 0, ceiling, table, count)
        starts[column + 1] = count


@serial
def _describe(
    counts: np.ndarray, column: int, cut: int, ceiling: int, table: np.ndarray, layer: int
) -> bool:
    """Write a layer's row, and return True, if a column has points between two slices."""
    low, high, weight, total = ceiling, cut, 0.0, 0.0
    for level in range(cut, ceiling):
        if counts[level]:
            low, high = min(low, level), level
            weight, total = weight + counts[level], total + counts[level] * (level + 0.5)
    if weight:
        row = table[layer]
        row[COLUMN], row[CUT], row[LOW], row[HIGH] = column, cut, low, high
        row[WEIGHT], row[MEAN] = weight, total / weight
    return weight > 0


@serial
def _link(table: np.ndarray, starts: np.ndarray, width: int, parents: np.ndarray) -> None:
    """Join the layers of neighbouring columns if the mean height of each lies in the other."""
    for layer in range(len(parents)):
        own, column = table[layer], int(table[layer, COLUMN])
        for step in 1, width - 1, width, width + 1:
            other = column + step
            if other >= len(starts) - 1 or abs(other % width - column % width) > 1:
                continue
            for neighbour in range(starts[other], starts[other + 1]):
                near = table[neighbour]
                is_level = near[LOW] - _LINK < own[MEAN] < near[HIGH] + 1 + _LINK
                if is_level and own[LOW] - _LINK < near[MEAN] < own[HIGH] + 1 + _LINK:
                    first, second = find_root(parents, layer), find_root(parents, neighbour)
                    root = min(first, second)
                    parents[first] = parents[second] = parents[layer] = parents[neighbour] = root


@serial
def _descend(table: np.ndarray, heights: np.ndarray, layers: np.ndarray) -> None:
    """Move each point from the top layer of its column down to the layer that holds it."""
    for i in range(len(layers)):
        while heights[i] < table[layers[i], CUT]:
            layers[i] += 1
