"""What the learned segmenter sees: a raster of the canopy's structure, and a row for each point.

Both are made from voxels, not from returns, so that they change little above 20 points/m2.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cells_of, dilate, highest_in, pick, shape_of

VOXEL = 0.5, 1.0  # metres across and up
RASTER_CHANNELS = 32  # eight for each quarter of a 1 m cell
POINT_CHANNELS = 8

# What the network says of each point.
EAST, NORTH, LOG_RISE, LOG_RADIUS, LOG_ERROR, IS_TREE = range(6)
OUTPUTS = 6


@dataclass(frozen=True)
class Tops:
    """The highest point at three scales."""

    own: np.ndarray  # in each 0.5 m cell
    near: np.ndarray  # within a cell of it
    wide: np.ndarray  # within 2 m of each 1 m cell


def find_tops(points: np.ndarray, extent: Extent) -> Tops:
    shape = shape_of(extent, 0.5)
    highest = highest_in(cells_of(points, shape, 0.5), shape[0] * shape[1], points[:, 2])
    own = pick(points[:, 2], highest, 0).reshape(shape)
    rows = np.maximum(own[::2], own[1::2])
    return Tops(own, dilate(own), dilate(np.maximum(rows[:, ::2], rows[:, 1::2]), 2))


def describe_cells(points: np.ndarray, tops: Tops) -> np.ndarray:
    """(rows, columns, RASTER_CHANNELS), in 1 m cells."""
    raster = np.zeros((*tops.wide.shape, RASTER_CHANNELS), np.float32)
    _fill_cells(points, tops.own, tops.near, tops.wide, raster)
    return raster


def describe_points(points: np.ndarray, tops: Tops) -> tuple[np.ndarray, np.ndarray]:
    """(n, POINT_CHANNELS), and the flat index of each point's 1 m cell."""
    rows = np.empty((len(points), POINT_CHANNELS), np.float32)
    _fill_points(points, tops.own, tops.near, tops.wide, rows)
    return rows, cells_of(points, tops.wide.shape, 1)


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
    points: np.ndarray, own: np.ndarray, near: np.ndarray, wide: np.ndarray, rows: np.ndarray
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
