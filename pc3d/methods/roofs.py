"""Points that lie in planes four metres across, as those of a roof do and few of a crown."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, group_argmax, power_of_two, raster_shape

_ROUGH = 0.15  # metres that a roof's points scatter about its plane
_BENT = 0.1  # the most that its slope changes from one cell to the next
_ON_PLANE = 0.3  # metres
_GROWTH = 5  # cells from a sure part of a roof to its ridge and eaves


def find_planar(points: np.ndarray, extent: Extent, spacing: float) -> np.ndarray:
    """Which of the (n, 3) points, with their elevations, lie in such a plane."""
    cell = power_of_two(1.5 * spacing, 1, 4)
    shape = raster_shape(extent, cell)
    cells = cell_indices(points, shape, cell)
    tops = group_argmax(cells, shape[0] * shape[1], points[:, 2]).reshape(shape)
    # A plane is its slopes east and north, through the top of the cell that it was fitted around.
    slopes, sources = np.full((*shape, 2), np.nan, np.float32), np.full(shape, -1, np.int32)
    _fit(points, tops, slopes)
    found = np.zeros(len(points), np.bool_)
    if not _confirm(slopes, sources):
        return found
    for _ in range(_GROWTH):
        _grow(points, tops, slopes, sources.copy(), sources)
    _mark(points, cells, tops, slopes, sources, found)
    return found


@serial
def _fit(points: np.ndarray, tops: np.ndarray, slopes: np.ndarray) -> None:
    rows, columns = tops.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            i, west, east = tops[row, column], tops[row, column - 1], tops[row, column + 1]
            if (
                min(i, west, east) < 0
                or abs(points[west, 2] + points[east, 2] - 2 * points[i, 2]) > 1
            ):
                continue
            xx = xy = yy = xz = yz = zz = 0.0
            for step in range(9):
                j = tops[row + step // 3 - 1, column + step % 3 - 1]
                x, y = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
                z = points[j, 2] - points[i, 2] if j >= 0 else np.nan
                xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
                xz, yz, zz = xz + x * z, yz + y * z, zz + z * z
            a, b = (
                (yy * xz - xy * yz) / (xx * yy - xy * xy),
                (xx * yz - xy * xz) / (xx * yy - xy * xy),
            )
            if zz - a * xz - b * yz < 12 * _ROUGH**2:
                slopes[row, column, 0], slopes[row, column, 1] = a, b


@serial
def _confirm(slopes: np.ndarray, sources: np.ndarray) -> int:
    """Four planes in a square must agree, as those on a smooth dome or cone do not."""
    rows, columns, count = slopes.shape[0], slopes.shape[1], 0
    for row in range(rows - 1):
        for column in range(columns - 1):
            agreed = slopes[row, column, 0] == slopes[row, column, 0]
            for step in range(2, 8 if agreed else 0):
                other = slopes[row + step // 4, column + step // 2 % 2, step % 2]
                agreed &= abs(other - slopes[row, column, step % 2]) < _BENT
            for step in range(4 if agreed else 0):
                r, c = row + step // 2, column + step % 2
                sources[r, c], count = r * columns + c, count + 1
    return count


@serial
def _above(points: np.ndarray, i: int, tops: np.ndarray, slopes: np.ndarray, source: int) -> float:
    row, column = source // tops.shape[1], source % tops.shape[1]
    j = tops[row, column]
    rise = slopes[row, column, 0] * (points[i, 0] - points[j, 0])
    rise += slopes[row, column, 1] * (points[i, 1] - points[j, 1])
    return points[i, 2] - points[j, 2] - rise


@serial
def _grow(
    points: np.ndarray,
    tops: np.ndarray,
    slopes: np.ndarray,
    before: np.ndarray,
    sources: np.ndarray,
) -> None:
    rows, columns = tops.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            for step in range(9 if before[row, column] >= 0 else 0):
                r, c = row + step // 3 - 1, column + step % 3 - 1
                if tops[r, c] < 0 or sources[r, c] >= 0:
                    continue
                if abs(_above(points, tops[r, c], tops, slopes, before[row, column])) < _ON_PLANE:
                    sources[r, c] = before[row, column]


@serial
def _mark(
    points: np.ndarray,
    cells: np.ndarray,
    tops: np.ndarray,
    slopes: np.ndarray,
    sources: np.ndarray,
    found: np.ndarray,
) -> None:
    rows, columns = tops.shape
    for i in range(len(points)):
        row, column = cells[i] // columns, cells[i] % columns
        for r in range(max(row - 1, 0), min(row + 2, rows)):
            for c in range(max(column - 1, 0), min(column + 2, columns)):
                if sources[r, c] >= 0:
                    found[i] |= abs(_above(points, i, tops, slopes, sources[r, c])) < _ON_PLANE
