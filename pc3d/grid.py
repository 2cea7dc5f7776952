"""Rasters in a tile's own frame: metres from its south-west corner, row 0 in the south.

Cell sizes are powers of two and a tile's corner and size are multiples of the largest, so every
grid is anchored to the map, and arithmetic on it is the same in whichever tile holds a place.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial

LARGEST_CELL = 32
# Points are moved this far east and north of where they are. Most are stored in whole centimetres,
# so many would lie on a cell's side, where the rounding of a conversion would decide their cell.
NUDGE = 5 / 1024

Extent = tuple[int, int]  # a tile's metres north and east
Box = tuple[int, int, int, int]  # west, south, east, north; the last two are not part of it


def is_within(points: np.ndarray, box: Box) -> np.ndarray:
    x, y = points[:, 0], points[:, 1]
    return (x >= box[0]) & (y >= box[1]) & (x < box[2]) & (y < box[3])


def buffer_box(box: Box, reach: int) -> Box:
    return box[0] - reach, box[1] - reach, box[2] + reach, box[3] + reach


def raster_shape(extent: Extent, cell: float) -> tuple[int, int]:
    return round(extent[0] / cell), round(extent[1] / cell)


def power_of_two(size: float, smallest: float, largest: float) -> float:
    """The allowed cell size nearest to `size`."""
    return float(np.clip(2.0 ** np.round(np.log2(size)), smallest, largest))


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # (rows, columns) float32
    cell: float

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The value of the cell that holds each of the (n, 3) points."""
        return self.values.take(cell_indices(points, self.values.shape, self.cell))

    def bilinear(self, points: np.ndarray) -> np.ndarray:
        """The surface through the cells' centres, at each of the (n, 3) points."""
        found = np.empty(len(points), np.float32)
        _interpolate(self.values, 1 / self.cell, points, found)
        return found

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """(n, 3) x, y and value of the cells at flat indices."""
        rows, columns = np.divmod(cells, self.values.shape[1])
        found = np.empty((len(cells), 3), np.float32)
        found[:, 0], found[:, 1] = (columns + 0.5) * self.cell, (rows + 0.5) * self.cell
        found[:, 2] = self.values.take(cells)
        return found

    def slope(self) -> "Raster":
        """Rise over run."""
        padded = np.pad(self.values, 1, mode="edge")
        east, north = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
        return Raster(np.sqrt(east * east + north * north) / (2 * self.cell), self.cell)


def cell_indices(points: np.ndarray, shape: tuple[int, ...], cell: float) -> np.ndarray:
    """The flat index of the cell that holds each point."""
    cells = np.empty(len(points), np.int32)
    _locate(points, 1 / cell, shape[1], cells)
    return cells


def group_argmax(groups: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The index of each group's highest value, or -1 for an empty group."""
    best = np.full(count, -1, np.int32)
    _keep_highest(groups, np.ascontiguousarray(values), best, np.full(count, -np.inf, np.float32))
    return best


def take_or(values: np.ndarray, indices: np.ndarray, missing: float) -> np.ndarray:
    """`values[indices]`, with `missing` where an index is -1."""
    return np.append(values, values.dtype.type(missing)).take(indices)


def lowest_in_cells(points: np.ndarray, z: np.ndarray, extent: Extent, cell: float) -> np.ndarray:
    """(rows, columns): the index of the point with the lowest `z` in each cell, or -1."""
    shape = raster_shape(extent, cell)
    return group_argmax(cell_indices(points, shape, cell), shape[0] * shape[1], -z).reshape(shape)


def smooth(values: np.ndarray, passes: int = 1) -> np.ndarray:
    """Blur with a 1-2-1 filter; each pass adds half a square cell of variance."""
    for _ in range(passes):
        padded = np.pad(values, 1, mode="edge")
        rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
        values = (rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]) / 16
    return values


def dilate(values: np.ndarray, passes: int = 1) -> np.ndarray:
    """The highest value within `passes` cells."""
    for _ in range(passes):
        padded = np.pad(values, 1, mode="edge")
        rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
        values = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])
    return values


@serial
def _locate(points: np.ndarray, per_metre: float, columns: int, cells: np.ndarray) -> None:
    for i in range(len(points)):
        cells[i] = int(points[i, 1] * per_metre) * columns + int(points[i, 0] * per_metre)


@serial
def _interpolate(grid: np.ndarray, per_metre: float, points: np.ndarray, found: np.ndarray) -> None:
    rows, columns = grid.shape
    for i in range(len(points)):
        x, y = points[i, 0] * per_metre - 0.5, points[i, 1] * per_metre - 0.5
        west, south = min(int(x), columns - 2), min(int(y), rows - 2)
        x, y = x - west, y - south
        near = grid[south, west] * (1 - x) + grid[south, west + 1] * x
        far = grid[south + 1, west] * (1 - x) + grid[south + 1, west + 1] * x
        found[i] = near * (1 - y) + far * y


@serial
def _keep_highest(
    groups: np.ndarray, values: np.ndarray, best: np.ndarray, highest: np.ndarray
) -> None:
    for i in range(len(groups)):
        group = groups[i]
        higher = values[i] > highest[group]
        best[group] = i if higher else best[group]
        highest[group] = values[i] if higher else highest[group]
