"""Tests whether a point has more support from its neighbours than the background would give it.

The neighbourhood is sized so that the background puts a fixed, small number of points in it. The
stronger the background is, the closer the neighbours of a real point must therefore be.
"""

import math
from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, raster_shape

_CELL = 1  # metres; the points are sorted into columns of this width
_MAX_NEIGHBOURS = 400  # a point with more than these needs no test

# Foliage is tested in an upright ellipsoid, since the tips of trees are upright.
_FOLIAGE_RADIUS = 0.52  # times the geometric mean of the spacings of the points and of the strays
_MIN_SPACING = 0.25  # metres; twigs are no closer together in a denser cloud
_FOLIAGE_NEIGHBOURS = 2
_ELONGATION = 2  # the ellipsoid's height over its width
_SHELTER = 3  # times the ellipsoid's height, up to which neighbours overhead count as well
_SHELTER_NEIGHBOURS = 5

# Ground is tested in a thin disc, at every tilt.
_GROUND_CHANCE = 0.5  # background points that the disc holds on average
_GROUND_NEIGHBOURS = 5
_HALF_THICKNESS = 0.25  # metres
_UNDERSIDE = 1.25  # metres under the disc, within which points count against it
_MAX_GROUND_RADIUS = 5  # metres
_MAX_SLOPE = 1.0  # rise over run, eastwards and northwards
_TILTS = 6  # steps from level to that slope
_MAX_OFF_CENTRE = 0.55  # radii from the point to its neighbours' centre; a half disc has 0.42


class Columns(NamedTuple):
    """Points sorted by column, and from the bottom up in each column."""

    points: np.ndarray
    order: np.ndarray  # each sorted point's index before sorting
    starts: np.ndarray  # the index of each column's first point, and then the number of points
    width: int  # columns in a row


def sort_into_columns(points: np.ndarray, extent: Extent) -> Columns:
    """Return the (n, 3) points in a form in which their neighbours are quickly found."""
    rows, width = raster_shape(extent, _CELL)
    cells = cell_indices(points, (rows, width), _CELL)
    order = np.lexsort((points[:, 2], cells))
    starts = np.r_[0, np.cumsum(np.bincount(cells, minlength=rows * width))]
    return Columns(points.take(order, axis=0), order, starts, width)


def find_unsupported(columns: Columns, rates: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Return a mask of the points that a background of `rates` points per m3 explains."""
    stray_spacings = np.cbrt(1 / rates.clip(1e-9))
    radii = _FOLIAGE_RADIUS * np.sqrt(stray_spacings * spacings.clip(_MIN_SPACING))
    unsupported = rates > 0
    scratch = np.empty((_MAX_NEIGHBOURS, 3), np.float32)
    _test_foliage(columns, radii, scratch, unsupported)
    return unsupported


def find_false_echoes(columns: Columns, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the points under the lowest surface, and of the points in that surface."""
    areas = _GROUND_CHANCE / (2 * _HALF_THICKNESS * rates.clip(1e-9))
    radii = np.sqrt(areas / np.pi).clip(max=_MAX_GROUND_RADIUS)
    echoes, surface = np.zeros((2, len(rates)), np.bool_)
    scratch = np.empty((_MAX_NEIGHBOURS, 3), np.float32)
    _test_ground(columns, rates > 0, radii, scratch, echoes, surface)
    return echoes, surface


@serial
def _gather(
    columns: Columns, i: int, radius: float, down: float, up: float, offsets: np.ndarray
) -> int:
    """Fill `offsets` with the neighbours of point `i` in an upright cylinder, and count them."""
    points, _, starts, width = columns
    x, y, z, count = points[i, 0], points[i, 1], points[i, 2], 0
    west, east = max(int((x - radius) / _CELL), 0), min(int((x + radius) / _CELL) + 1, width)
    north = min(int((y + radius) / _CELL) + 1, len(starts) // width)
    for row in range(max(int((y - radius) / _CELL), 0), north):
        for j in range(starts[row * width + west], starts[row * width + east]):
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            if -down < dz < up and dx * dx + dy * dy < radius * radius and j != i:
                offsets[count, 0], offsets[count, 1], offsets[count, 2] = dx, dy, dz
                count += 1
                if count == len(offsets):
                    return count
    return count


@serial
def _test_foliage(
    columns: Columns, radii: np.ndarray, offsets: np.ndarray, unsupported: np.ndarray
) -> None:
    """Clear `unsupported` for the points that have enough neighbours around or over them."""
    for i, index in enumerate(columns.order):
        if not unsupported[index]:
            continue
        radius, height = radii[index], _ELONGATION * radii[index]
        around = overhead = 0
        for j in range(_gather(columns, i, radius, height, 2 * _SHELTER * height, offsets)):
            dx, dy, dz = offsets[j, 0], offsets[j, 1], offsets[j, 2] / _ELONGATION
            around += dx * dx + dy * dy + dz * dz < radius * radius
            overhead += dz > 0
        unsupported[index] = around < _FOLIAGE_NEIGHBOURS and overhead < _SHELTER_NEIGHBOURS


@serial
def _test_ground(
    columns: Columns,
    is_doubtful: np.ndarray,
    radii: np.ndarray,
    offsets: np.ndarray,
    echoes: np.ndarray,
    surface: np.ndarray,
) -> None:
    """Walk up each column, and mark its points as echoes until one lies in a surface."""
    for column in range(len(columns.starts) - 1):
        for i in range(columns.starts[column], columns.starts[column + 1]):
            index = columns.order[i]
            radius, reach = radii[index], _MAX_SLOPE * radii[index]
            if not is_doubtful[index]:
                break
            count = _gather(columns, i, radius, reach, reach, offsets)
            if _lies_in_surface(offsets[:count], radius):
                surface[index] = True
                break
            echoes[index] = True


@serial
def _lies_in_surface(offsets: np.ndarray, radius: float) -> bool:
    """Return whether some plane through a point holds enough neighbours, with few under it.

    A plane from a false echo can cut the real ground, but much of that ground is then under it.
    """
    if len(offsets) < _GROUND_NEIGHBOURS:
        return False
    for tilt in range((2 * _TILTS + 1) ** 2):
        east = _MAX_SLOPE * (tilt % (2 * _TILTS + 1) / _TILTS - 1)
        north = _MAX_SLOPE * (tilt // (2 * _TILTS + 1) / _TILTS - 1)
        within = under = 0
        sum_x = sum_y = 0.0
        for j in range(len(offsets)):
            rise = offsets[j, 2] - east * offsets[j, 0] - north * offsets[j, 1]
            is_within = abs(rise) < _HALF_THICKNESS
            within += is_within
            under += -_UNDERSIDE < rise <= -_HALF_THICKNESS
            sum_x, sum_y = sum_x + is_within * offsets[j, 0], sum_y + is_within * offsets[j, 1]
        is_around = math.sqrt(sum_x**2 + sum_y**2) < _MAX_OFF_CENTRE * radius * within
        if within - under >= _GROUND_NEIGHBOURS and is_around:
            return True
    return False
