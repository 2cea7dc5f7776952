"""A surface through scattered ground points, from local planes.

Each cell takes the plane through the points around it, weighted steeply towards the nearest. It
looks no farther than it must, so a place has the same terrain in every tile that holds it, and a
slope runs on to the very edge of the data.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import LARGEST_CELL, Extent, Raster, shape_of

_ALL_SIDES = 0b1111


@dataclass(frozen=True)
class Surface:
    z: Raster  # NaN where no point is in reach (about 50 m)
    distance: Raster  # to the nearest point, infinite where none is in reach


def fit_surface(points: np.ndarray, extent: Extent, cell: float) -> Surface:
    """Fit a raster with cells of `cell` metres to (n, 3) points."""
    rows, columns = shape = shape_of(extent, cell)
    levels = round(math.log2(LARGEST_CELL / cell)) + 1
    starts = np.cumsum([0] + [(rows >> level) * (columns >> level) for level in range(levels)])
    pyramid = np.zeros((starts[-1], 4))
    _average(points, cell, rows, columns, starts, pyramid)
    z, distance = np.empty(shape, np.float32), np.empty(shape, np.float32)
    _fit_planes(pyramid, starts, cell, z, distance)
    return Surface(Raster(z, cell), Raster(distance, cell))


@serial
def _average(
    points: np.ndarray,
    cell: float,
    rows: int,
    columns: int,
    starts: np.ndarray,
    pyramid: np.ndarray,
) -> None:
    """The points' mean x, y, z and their count in each cell, at each doubling of the cell."""
    for i in range(len(points)):
        at = int(points[i, 1] / cell) * columns + int(points[i, 0] / cell)
        for axis in range(3):
            pyramid[at, axis] += points[i, axis]
        pyramid[at, 3] += 1
    for level in range(len(starts) - 1):
        width = columns >> level
        for row in range(rows >> level):
            for column in range(width):
                at = starts[level] + row * width + column
                if pyramid[at, 3] == 0:
                    continue
                parent = starts[level + 1] + (row >> 1) * (width >> 1) + (column >> 1)
                for axis in range(4):
                    if level + 2 < len(starts):
                        pyramid[parent, axis] += pyramid[at, axis]
                    if axis < 3:
                        pyramid[at, axis] /= pyramid[at, 3]


@serial
def _fit_planes(
    pyramid: np.ndarray, starts: np.ndarray, cell: float, z: np.ndarray, distance: np.ndarray
) -> None:
    rows, columns = z.shape
    for row in range(rows):
        for column in range(columns):
            x, y = (column + 0.5) * cell, (row + 0.5) * cell
            total = sx = sy = sz = sxx = sxy = syy = sxz = syz = 0.0
            nearest, sides, count, levels_with_points = np.inf, 0, 0, 0
            for level in range(len(starts) - 1):
                # 3 x 3 cells at first, then the 4 x 4 most nearly centred on this one.
                half, span = (1 << level) >> 1, 4 if level else 3
                south, west = ((row - half) >> level) - 1, ((column - half) >> level) - 1
                width = columns >> level
                for r in range(max(south, 0), min(south + span, rows >> level)):
                    for c in range(max(west, 0), min(west + span, width)):
                        at = np.uint64(starts[level] + r * width + c)
                        if pyramid[at, 3] == 0:
                            continue
                        dx, dy, height = pyramid[at, 0] - x, pyramid[at, 1] - y, pyramid[at, 2]
                        square = dx * dx + dy * dy
                        nearest = min(nearest, square)
                        sides |= 1 << (2 * (dx > 0) + (dy > 0))
                        count += 1
                        soft = square + 0.25 * cell * cell
                        weight = 1 / (soft * soft)
                        wx, wy = weight * dx, weight * dy
                        total, sx, sy, sz = total + weight, sx + wx, sy + wy, sz + weight * height
                        sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
                        sxz, syz = sxz + wx * height, syz + wy * height
                levels_with_points += count > 0
                if sides == _ALL_SIDES or (levels_with_points >= 3 and count >= 12):
                    break
            mx, my, mz = sx / total, sy / total, sz / total
            # Points in a row say nothing about the slope across it: damp it towards level.
            damping = 0.002 * (nearest + cell * cell)
            xx, yy = sxx / total - mx * mx + damping, syy / total - my * my + damping
            xy, xz, yz = sxy / total - mx * my, sxz / total - mx * mz, syz / total - my * mz
            lift = mx * (yy * xz - xy * yz) + my * (xx * yz - xy * xz)
            z[row, column] = mz - lift / (xx * yy - xy * xy)
            distance[row, column] = math.sqrt(nearest)
