"""The inputs of a format 1 network: a raster of the canopy's structure, and a row for each point.

Both are made from voxels, not from returns, so that they change little above 20 points/m2.
"""

import math
from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, dilate, locate_tops, take_or

VOXEL = 0.5, 1.0  # metres of width and height

_HIGHEST_LAYER = 62  # the last bit of a positive int64
_BIT_COUNTS = np.array([pattern.bit_count() for pattern in range(128)], np.uint8)


class CanopyGrids(NamedTuple):
    """The height of the highest point at three scales, and the layers that hold points."""

    surface: np.ndarray  # in each 0.5 m cell
    near: np.ndarray  # within one cell of each 0.5 m cell
    wide: np.ndarray  # within 2 m of each 1 m cell
    layers: np.ndarray  # for each 0.5 m cell, a bit for each metre of height that has a point


def rasterise(points: np.ndarray, extent: Extent) -> CanopyGrids:
    """Return the grids of (n, 3) points, whose third column is the height above ground."""
    surface = take_or(points[:, 2], locate_tops(points, extent, 0.5)[1], 0)
    rows = np.maximum(surface[::2], surface[1::2])
    wide = dilate(np.maximum(rows[:, ::2], rows[:, 1::2]), 2)
    layers = np.zeros(np.add(surface.shape, 2), np.int64)  # with a rim of empty cells
    _fill_layers(points, layers)
    return CanopyGrids(surface, dilate(surface), wide, layers)


def describe_cells(points: np.ndarray, grids: CanopyGrids) -> np.ndarray:
    """Return the encoder's input, which is (rows, columns, channels) in 1 m cells."""
    raster = np.zeros((*grids.wide.shape, 4 * 8), np.float32)  # eight channels for each quarter
    _fill_cells(points, grids, raster)
    return raster


def describe_points(points: np.ndarray, grids: CanopyGrids) -> np.ndarray:
    """Return the head's input, which has a row of 13 channels for each point."""
    rows = np.empty((len(points), 13), np.float32)
    _fill_rows(points, grids, rows)
    return rows


@serial
def _fill_layers(points: np.ndarray, layers: np.ndarray) -> None:
    for i in range(len(points)):
        layer = min(int(points[i, 2]), _HIGHEST_LAYER)
        layers[int(2 * points[i, 1]) + 1, int(2 * points[i, 0]) + 1] |= 1 << layer


@serial
def _fill_cells(points: np.ndarray, grids: CanopyGrids, raster: np.ndarray) -> None:
    for i in range(len(points)):
        row, column, height = int(2 * points[i, 1]), int(2 * points[i, 0]), points[i, 2]
        top, wide = grids.surface[row, column], grids.wide[row >> 1, column >> 1]
        cell, first = raster[row >> 1, column >> 1], 16 * (row & 1) + 8 * (column & 1)
        cell[first] = math.sqrt(top) / 3
        cell[first + 1] = 1.5 / (1 + (grids.near[row, column] - top))
        cell[first + 2] = 6 / (3 + (wide - top))
        cell[first + 3] = max(cell[first + 3], (top - height) / top)
        # Voxels are counted in four bands of the local canopy's height. Each further one adds less.
        share = height / wide
        band = first + 4 + (share < 0.85) + (share < 0.65) + (share < 0.4)
        cell[band] += 0.4 * (2 - cell[band])


@serial
def _fill_rows(points: np.ndarray, grids: CanopyGrids, rows: np.ndarray) -> None:
    for i in range(len(points)):
        x, y, height = points[i, 0], points[i, 1], points[i, 2]
        row, column = int(2 * y), int(2 * x)
        near, wide = grids.near[row, column], grids.wide[row >> 1, column >> 1]
        rows[i, 0], rows[i, 1] = 3 * (x - int(x) - 0.5), 3 * (y - int(y) - 0.5)
        rows[i, 2] = math.sqrt(height) / 1.5 - 2
        rows[i, 3] = 4 / (2 + grids.surface[row, column] - height) - 1
        rows[i, 4] = 4 / (2 + near - height) - 1
        rows[i, 5] = 9 / (3 + wide - height) - 1.5
        rows[i, 6] = 4 * height / wide - 2.5
        rows[i, 7] = 3 * height / near - 2
        # Count the voxels in 3 x 3 cells by layer. A top has none above it, and a stem few beside.
        layer = min(int(height), _HIGHEST_LAYER)
        just_above = far_above = below = beside = 0
        for step in range(9):
            bits = grids.layers[row + step // 3, column + step % 3]
            upward = bits >> layer
            downward = bits << (_HIGHEST_LAYER - layer) >> (_HIGHEST_LAYER - 3)
            beside += upward & 1
            just_above += _BIT_COUNTS[upward >> 1 & 3]
            far_above += _BIT_COUNTS[upward >> 3 & 31]
            below += _BIT_COUNTS[downward & 7]
        same_cell = grids.layers[row + 1, column + 1] >> max(layer - 3, 0)
        rows[i, 8], rows[i, 9] = 4 / (2 + just_above) - 1, 4 / (2 + far_above) - 1
        rows[i, 10], rows[i, 11] = 6 / (3 + below) - 1, beside / 3 - 1
        rows[i, 12] = _BIT_COUNTS[same_cell & 127] / 2 - 1.5
