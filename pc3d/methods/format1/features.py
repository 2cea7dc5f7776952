"""What the learned segmenter sees: a raster of the canopy's structure, and a row for each point.

Both are made from voxels, not from returns, so that they change little above 20 points/m2.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, dilate, group_argmax, raster_shape, take_or

VOXEL = 0.5, 1.0  # metres across and up
RASTER_CHANNELS = 32  # eight for each quarter of a 1 m cell
POINT_CHANNELS = 13

# What the network says of each point.
EAST, NORTH, LOG_RISE, LOG_RADIUS, LOG_ERROR, IS_TREE = range(6)
OUTPUTS = 6

_HIGHEST_LAYER = 62
_BITS = np.array([pattern.bit_count() for pattern in range(128)], np.uint8)


@dataclass(frozen=True)
class Tops:
    """The highest point at three scales, and what lies under it."""

    own: np.ndarray  # in each 0.5 m cell
    near: np.ndarray  # within a cell of it
    wide: np.ndarray  # within 2 m of each 1 m cell
    layers: np.ndarray  # a bit for each metre of each 0.5 m cell that has a point


def find_tops(points: np.ndarray, extent: Extent) -> Tops:
    shape = raster_shape(extent, 0.5)
    highest = group_argmax(cell_indices(points, shape, 0.5), shape[0] * shape[1], points[:, 2])
    own = take_or(points[:, 2], highest, 0).reshape(shape)
    rows = np.maximum(own[::2], own[1::2])
    layers = np.zeros((shape[0] + 2, shape[1] + 2), np.int64)  # with a rim of empty cells
    _fill_layers(points, layers)
    return Tops(own, dilate(own), dilate(np.maximum(rows[:, ::2], rows[:, 1::2]), 2), layers)


def describe_cells(points: np.ndarray, tops: Tops) -> np.ndarray:
    """(rows, columns, RASTER_CHANNELS), in 1 m cells."""
    raster = np.zeros((*tops.wide.shape, RASTER_CHANNELS), np.float32)
    _fill_cells(points, tops.own, tops.near, tops.wide, raster)
    return raster


def describe_points(points: np.ndarray, tops: Tops) -> np.ndarray:
    """(n, POINT_CHANNELS)."""
    rows = np.empty((len(points), POINT_CHANNELS), np.float32)
    _fill_points(points, tops.own, tops.near, tops.wide, tops.layers, rows)
    return rows


@serial
def _fill_layers(points: np.ndarray, layers: np.ndarray) -> None:
    for i in range(len(points)):
        layer = min(int(points[i, 2]), _HIGHEST_LAYER)
        layers[int(2 * points[i, 1]) + 1, int(2 * points[i, 0]) + 1] |= 1 << layer


@serial
def _fill_cells(
    points: np.ndarray, own: np.ndarray, near: np.ndarray, wide: np.ndarray, raster: np.ndarray
) -> None:
    for i in range(len(points)):
        row, column, height = int(2 * points[i, 1]), int(2 * points[i, 0]), points[i, 2]
        top, widest = own[row, column], wide[row >> 1, column >> 1]
        cell, first = raster[row >> 1, column >> 1], 16 * (row & 1) + 8 * (column & 1)
        below_near, below_wide = near[row, column] - top, widest - top
        cell[first] = math.sqrt(top) / 3
        cell[first + 1] = 1.5 / (1 + below_near)
        cell[first + 2] = 6 / (3 + below_wide)
        cell[first + 3] = max(cell[first + 3], (top - height) / top)
        # Voxels in four bands of the local canopy's height; each one more adds less.
        share = height / widest
        band = first + 4 + (share < 0.85) + (share < 0.65) + (share < 0.4)
        cell[band] += 0.4 * (2 - cell[band])


@serial
def _fill_points(
    points: np.ndarray,
    own: np.ndarray,
    near: np.ndarray,
    wide: np.ndarray,
    layers: np.ndarray,
    rows: np.ndarray,
) -> None:
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        row, column = int(2 * y), int(2 * x)
        widest = wide[row >> 1, column >> 1]
        rows[i, 0], rows[i, 1] = 3 * (x - int(x) - 0.5), 3 * (y - int(y) - 0.5)
        rows[i, 2] = math.sqrt(height) / 1.5 - 2
        rows[i, 3] = 4 / (2 + own[row, column] - height) - 1
        rows[i, 4] = 4 / (2 + near[row, column] - height) - 1
        rows[i, 5] = 9 / (3 + widest - height) - 1.5
        rows[i, 6] = 4 * height / widest - 2.5
        rows[i, 7] = 3 * height / near[row, column] - 2
        # Voxels in the nine cells around, by layer: a top has none above it, and a stem few beside.
        layer = min(int(height), _HIGHEST_LAYER)
        above = higher = below = level = 0
        for step in range(9):
            bits = layers[row + step // 3, column + step % 3]
            upward, downward = (
                bits >> layer,
                bits << (_HIGHEST_LAYER - layer) >> (_HIGHEST_LAYER - 3),
            )
            level += upward & 1
            above += _BITS[upward >> 1 & 3]
            higher += _BITS[upward >> 3 & 31]
            below += _BITS[downward & 7]
        own_column = layers[row + 1, column + 1] >> max(layer - 3, 0)
        rows[i, 8], rows[i, 9] = 4 / (2 + above) - 1, 4 / (2 + higher) - 1
        rows[i, 10], rows[i, 11] = 6 / (3 + below) - 1, level / 3 - 1
        rows[i, 12] = _BITS[own_column & 127] / 2 - 1.5
