"""The search for points in planes four metres across, which roofs have and few crowns have.

A plane is fitted around the highest point of each cell. Where neighbouring planes agree, they grow
outwards over the cells that they also fit.
"""

from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, locate_tops, power_of_two

_CELL_SPACINGS = 1.5  # the size of a cell, in point spacings
_MAX_CURVATURE = 1  # metres of second difference along a row; above it, no plane is even fitted
_MAX_RESIDUAL = 12 * 0.15**2  # m2 over 3 x 3 cells, for a roof whose points scatter by 0.15 m
_MAX_SLOPE_CHANGE = 0.1  # rise over run, from one cell of a roof to the next
_MAX_DISTANCE = 0.3  # metres above or below a plane within which a point lies in the plane
_GROWTH_STEPS = 5  # cells from a sure part of a roof to its ridge and eaves


class _Planes(NamedTuple):
    """The plane of each cell, which passes through the cell's highest point."""

    tops: np.ndarray  # (rows, columns): the index of that point, or -1
    slopes: np.ndarray  # (rows, columns, 2): eastwards and northwards; NaN if no plane fits
    sources: np.ndarray  # (rows, columns): the flat index of the cell whose plane is here, or -1


def find_planar(points: np.ndarray, extent: Extent, spacing: float) -> np.ndarray:
    """Return whether each point lies in a wide plane. The points are (n, 3): x, y, elevation."""
    cells, tops = locate_tops(points, extent, power_of_two(_CELL_SPACINGS * spacing, 1, 4))
    planes = _Planes(tops, np.full((*tops.shape, 2), np.nan, np.float32), np.full_like(tops, -1))
    _fit_planes(points, tops, planes.slopes)
    planar = np.zeros(len(points), np.bool_)
    if _confirm_planes(planes.slopes, planes.sources):
        for _ in range(_GROWTH_STEPS):
            _grow_planes(points, planes, planes.sources.copy())
        _mark_planar(points, cells, planes, planar)
    return planar


@serial
def _fit_planes(points: np.ndarray, tops: np.ndarray, slopes: np.ndarray) -> None:
    """Fit each cell's plane by least squares to the highest points of the 3 x 3 cells there."""
    rows, columns = tops.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            i, west, east = tops[row, column], tops[row, column - 1], tops[row, column + 1]
            if min(i, west, east) < 0:
                continue
            if abs(points[west, 2] + points[east, 2] - 2 * points[i, 2]) > _MAX_CURVATURE:
                continue
            xx = xy = yy = xz = yz = zz = 0.0
            for step in range(9):
                j = tops[row + step // 3 - 1, column + step % 3 - 1]
                x, y = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
                z = points[j, 2] - points[i, 2] if j >= 0 else np.nan
                xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
                xz, yz, zz = xz + x * z, yz + y * z, zz + z * z
            slope_x = (yy * xz - xy * yz) / (xx * yy - xy * xy)
            slope_y = (xx * yz - xy * xz) / (xx * yy - xy * xy)
            if zz - slope_x * xz - slope_y * yz < _MAX_RESIDUAL:
                slopes[row, column, 0], slopes[row, column, 1] = slope_x, slope_y


@serial
def _confirm_planes(slopes: np.ndarray, sources: np.ndarray) -> bool:
    """Accept the planes that agree in a square of four cells, and return whether any do.

    The planes on a smooth dome or cone do not agree.
    """
    rows, columns = sources.shape
    any_agree = False
    for row in range(rows - 1):
        for column in range(columns - 1):
            if np.isnan(slopes[row, column, 0]):
                continue
            agree = True
            for corner in range(1, 4):
                r, c = row + corner // 2, column + corner % 2
                agree &= abs(slopes[r, c, 0] - slopes[row, column, 0]) < _MAX_SLOPE_CHANGE
                agree &= abs(slopes[r, c, 1] - slopes[row, column, 1]) < _MAX_SLOPE_CHANGE
            if agree:
                any_agree = True
                for corner in range(4):
                    r, c = row + corner // 2, column + corner % 2
                    sources[r, c] = r * columns + c
    return any_agree


@serial
def _is_in_plane(points: np.ndarray, i: int, planes: _Planes, source: int) -> bool:
    """Return whether point `i` lies in the plane of the cell at the flat index `source`."""
    row, column = source // planes.tops.shape[1], source % planes.tops.shape[1]
    j = planes.tops[row, column]
    rise = planes.slopes[row, column, 0] * (points[i, 0] - points[j, 0])
    rise += planes.slopes[row, column, 1] * (points[i, 1] - points[j, 1])
    return abs(points[i, 2] - points[j, 2] - rise) < _MAX_DISTANCE


@serial
def _grow_planes(points: np.ndarray, planes: _Planes, old_sources: np.ndarray) -> None:
    """Extend each plane to the neighbouring cells whose highest points lie in it."""
    tops, _, sources = planes
    for row in range(1, tops.shape[0] - 1):
        for column in range(1, tops.shape[1] - 1):
            source = old_sources[row, column]
            if source < 0:
                continue
            for step in range(9):
                r, c = row + step // 3 - 1, column + step % 3 - 1
                is_free = tops[r, c] >= 0 and sources[r, c] < 0
                if is_free and _is_in_plane(points, tops[r, c], planes, source):
                    sources[r, c] = source


@serial
def _mark_planar(points: np.ndarray, cells: np.ndarray, planes: _Planes, out: np.ndarray) -> None:
    """Mark the points that lie in the plane of their own cell or of a neighbouring cell."""
    rows, columns = planes.tops.shape
    for i in range(len(points)):
        row, column = cells[i] // columns, cells[i] % columns
        for r in range(max(row - 1, 0), min(row + 2, rows)):
            for c in range(max(column - 1, 0), min(column + 2, columns)):
                if planes.sources[r, c] >= 0:
                    out[i] |= _is_in_plane(points, i, planes, planes.sources[r, c])
