"""Interpolates a surface through scattered ground points, with local planes from coarse to fine.

Each cell takes the plane through the points around it, weighted steeply towards the nearest. Only
a cell that the points do not surround also uses the coarser surface. So a place has the same
terrain in every tile that holds it, and a slope runs on to the very edge of the data.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import LARGEST_CELL, Extent, Raster, raster_shape

_ALL_SIDES = 0b1111  # one bit for each quadrant around a cell's centre
_COARSE_WEIGHT = 0.006  # of a coarser cell, against a point at the same distance
_SOFTENING = 0.25  # square cells added to a squared distance, so that no weight is infinite
_DAMPING = 0.0005  # square cells added to the points' variance, which pulls a plane towards level


@dataclass(frozen=True)
class Surface:
    """A surface through points, and how far each of its cells is from them."""

    z: Raster  # NaN where no point is in reach (50 m or more)
    distance: Raster  # metres to the nearest point, infinite where none is in reach


def fit_surface(points: np.ndarray, extent: Extent, cell: float) -> Surface:
    """Fit a raster with cells of `cell` metres to (n, 3) points."""
    levels, weighted = [], np.ones((len(points), 4))
    weighted[:, :3] = points
    for size in cell * 2.0 ** np.arange(round(math.log2(LARGEST_CELL / cell)) + 1):
        shape = raster_shape(extent, size)
        slots, means = np.full(shape, -1, np.int32), np.zeros((len(weighted), 4))
        means = means[: _average_by_cell(weighted, size, slots, means)]
        levels.append((size, slots, means))
        weighted = means
    fitted = np.empty((3, 0, 0), np.float32)
    for size, slots, means in reversed(levels):
        coarse, fitted = fitted, np.empty((3, *slots.shape), np.float32)
        _fit_planes(slots, means, size, coarse, fitted)
    distance = np.sqrt(fitted[1] ** 2 + fitted[2] ** 2)
    return Surface(Raster(fitted[0].copy(), cell), Raster(distance, cell))


def fill_gaps(z: Raster, extent: Extent) -> Surface:
    """Return the surface through a raster's values, which fills the cells that are NaN."""
    has_data = np.isfinite(z.values)
    filled = fit_surface(z.centres(np.flatnonzero(has_data)), extent, z.cell)
    return Surface(Raster(np.where(has_data, z.values, filled.z.values), z.cell), filled.distance)


@serial
def _average_by_cell(points: np.ndarray, cell: float, slots: np.ndarray, means: np.ndarray) -> int:
    """Average (n, 4) weighted points by cell, and return the number of cells that have points.

    Each such cell gets a row of `means` (x, y, z and total weight), and `slots` says which row.
    """
    occupied = 0
    for i in range(len(points)):
        row, column = int(points[i, 1] / cell), int(points[i, 0] / cell)
        if slots[row, column] < 0:
            slots[row, column] = occupied
            occupied += 1
        slot = slots[row, column]
        for axis in range(3):
            means[slot, axis] += points[i, axis] * points[i, 3]
        means[slot, 3] += points[i, 3]
    for slot in range(occupied):
        for axis in range(3):
            means[slot, axis] /= means[slot, 3]
    return occupied


@serial
def _fit_planes(
    slots: np.ndarray, means: np.ndarray, cell: float, coarse: np.ndarray, fitted: np.ndarray
) -> None:
    """Fit a plane around each cell by weighted least squares.

    `fitted` receives three layers: each cell's z, and its x and y offsets to the nearest point.
    `coarse` has the same layers for cells that are twice as wide.
    """
    rows, columns = slots.shape
    # At the edge of the data no cell is ever surrounded. Cells of 4 m and 8 m or more stand alone
    # on 5 and 3 points of the nine; narrower cells never do.
    enough = 3 if cell >= 8 else 5 if cell >= 4 else 10
    for row in range(rows):
        south = max(min((row - 1) // 2, coarse.shape[1] - 2), 0)
        for column in range(columns):
            west = max(min((column - 1) // 2, coarse.shape[2] - 2), 0)
            x, y = (column + 0.5) * cell, (row + 0.5) * cell
            total = sx = sy = sz = sxx = sxy = syy = sxz = syz = 0.0
            near_x = near_y = np.inf
            sides = count = 0
            # Take the points of nine cells, then four coarser cells unless the points are enough.
            for step in range(13):
                if step < 9:
                    r, c = row + step // 3 - 1, column + step % 3 - 1
                    if not (0 <= r < rows and 0 <= c < columns and slots[r, c] >= 0):
                        continue
                    slot, weight = slots[r, c], 1.0
                    dx, dy, z = means[slot, 0] - x, means[slot, 1] - y, means[slot, 2]
                    to_x, to_y = dx, dy
                    sides |= 1 << (2 * (dx > 0) + (dy > 0))
                    count += 1
                elif sides == _ALL_SIDES or count >= enough:
                    break
                else:
                    r, c = south + (step - 9) // 2, west + (step - 9) % 2
                    if r >= coarse.shape[1] or c >= coarse.shape[2] or np.isnan(coarse[0, r, c]):
                        continue
                    dx, dy, z = (2 * c + 1) * cell - x, (2 * r + 1) * cell - y, coarse[0, r, c]
                    to_x, to_y, weight = dx + coarse[1, r, c], dy + coarse[2, r, c], _COARSE_WEIGHT
                nearer = to_x * to_x + to_y * to_y < near_x * near_x + near_y * near_y
                near_x, near_y = to_x if nearer else near_x, to_y if nearer else near_y
                squared = dx * dx + dy * dy + _SOFTENING * cell * cell
                weight /= squared * squared
                wx, wy = weight * dx, weight * dy
                total, sx, sy, sz = total + weight, sx + wx, sy + wy, sz + weight * z
                sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
                sxz, syz = sxz + wx * z, syz + wy * z
            scale = 1 / total
            mx, my, mz = sx * scale, sy * scale, sz * scale
            # Points in a row say nothing about the slope across the row, so that slope is damped.
            damping = _DAMPING * cell * cell
            xx, yy = sxx * scale - mx * mx + damping, syy * scale - my * my + damping
            xy, xz, yz = sxy * scale - mx * my, sxz * scale - mx * mz, syz * scale - my * mz
            lift = mx * (yy * xz - xy * yz) + my * (xx * yz - xy * xz)
            fitted[0, row, column] = mz - lift / (xx * yy - xy * xy)
            fitted[1, row, column], fitted[2, row, column] = near_x, near_y
