"""Tests whether a point has more support from its neighbours than the background would give it.

The neighbourhood is sized so that the background puts a fixed, small number of points in it. The
stronger the background is, the closer the neighbours of a real point must therefore be.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, raster_shape

_CELL = 1  # metres; the points are sorted into columns of this width
_MAX_NEIGHBOURS = 1000  # that are gathered around a point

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
_GROUND_SPACINGS = 12  # the disc needs no larger radius, in point spacings
_GROUND_RADII = 1.5, 5  # metres: the limits of that largest radius
_MAX_SLOPE = 1.0  # rise over run, eastwards and northwards
_SLOPES = np.linspace(-_MAX_SLOPE, _MAX_SLOPE, 13)
# The search ends at the first tilt that fits, and gentle tilts fit most often.
_TILTS = np.array(sorted(product(_SLOPES, _SLOPES), key=lambda tilt: math.hypot(*tilt)))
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
    stray_spacings = np.cbrt(1 / rates.clip(1e-9), dtype=float)
    radii = _FOLIAGE_RADIUS * np.sqrt(stray_spacings * spacings.clip(_MIN_SPACING))
    unsupported = rates > 0
    scratch = np.empty((_MAX_NEIGHBOURS, 3), np.float32)
    _test_foliage(columns, radii, scratch, unsupported)
    return unsupported


def find_false_echoes(
    columns: Columns, rates: np.ndarray, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the points under the lowest surface, and of the points in that surface."""
    areas = _GROUND_CHANCE / (2 * _HALF_THICKNESS * rates.clip(1e-9).astype(float))
    widest = np.clip(_GROUND_SPACINGS * spacing, *_GROUND_RADII)
    radii = np.sqrt(areas / np.pi).clip(max=widest)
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
        for column in range(row * width + west, row * width + east):
            for j in range(starts[column + 1] - 1, starts[column] - 1, -1):
                dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
                if dz <= -down:
                    break
                if dz < up and dx * dx + dy * dy < radius * radius and j != i:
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
        overhead = offsets[:_SHELTER_NEIGHBOURS]
        if _gather(columns, i, radius, 0.0, 2 * _SHELTER * height, overhead) == len(overhead):
            unsupported[index] = False
            continue
        around = 0
        for j in range(_gather(columns, i, radius, height, height, offsets)):
            dx, dy, dz = offsets[j, 0], offsets[j, 1], offsets[j, 2] / _ELONGATION
            around += dx * dx + dy * dy + dz * dz < radius * radius
        unsupported[index] = around < _FOLIAGE_NEIGHBOURS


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
    for tilt in range(len(_TILTS)):
        east, north = _TILTS[tilt, 0], _TILTS[tilt, 1]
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
