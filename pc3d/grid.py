"""Rasters in a tile's own frame: metres from its south-west corner, with row 0 in the south.

Cell sizes are powers of two, and a tile's corner and size are multiples of the largest cell. Every
grid is therefore anchored to the map, and a place gets the same values in whichever tile holds it.
"""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial

LARGEST_CELL = 32  # metres
# Points are moved this many metres east and north. Most are stored in whole centimetres, so many
# would lie on a cell's side, where the rounding of a conversion would decide their cell.
NUDGE = 5 / 1024

Extent = tuple[int, int]  # a tile's size in metres, northwards and eastwards
Box = tuple[int, int, int, int]  # west, south, east, north; the last two sides are not in the box


def is_within(points: np.ndarray, box: Box) -> np.ndarray:
    """Return whether each point lies in a box."""
    x, y = points[:, 0], points[:, 1]
    return (x >= box[0]) & (y >= box[1]) & (x < box[2]) & (y < box[3])


def buffer_box(box: Box, distance: int) -> Box:
    """Return a box that is larger by `distance` metres on every side."""
    return box[0] - distance, box[1] - distance, box[2] + distance, box[3] + distance


def raster_shape(extent: Extent, cell: float) -> tuple[int, int]:
    """Return the rows and columns of a raster that covers an extent with cells of `cell` metres."""
    return round(extent[0] / cell), round(extent[1] / cell)


def power_of_two(size: float, smallest: float, largest: float) -> float:
    """Return the power of two that is nearest to `size`, from `smallest` to `largest`."""
    return float(np.clip(2.0 ** np.round(np.log2(size)), smallest, largest))


@dataclass(frozen=True)
class Raster:
    """A grid of values over a tile, with the size of its cells."""

    values: np.ndarray  # (rows, columns) float32
    cell: float  # metres

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """Return the value of the cell that holds each of the (n, 3) points."""
        return self.values.take(cell_indices(points, self.values.shape, self.cell))

    def bilinear(self, points: np.ndarray) -> np.ndarray:
        """Return the value at each of the (n, 3) points, interpolated between cell centres."""
        values = np.empty(len(points), np.float32)
        _interpolate(self.values, 1 / self.cell, points, values)
        return values

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """Return the (n, 3) x, y and value of the cells at n flat indices."""
        rows, columns = np.divmod(cells, self.values.shape[1])
        centres = np.empty((len(cells), 3), np.float32)
        centres[:, 0], centres[:, 1] = (columns + 0.5) * self.cell, (rows + 0.5) * self.cell
        centres[:, 2] = self.values.take(cells)
        return centres

    def slope(self) -> "Raster":
        """Return the slope of each cell, as rise over run."""
        padded = _repeat_edges(self.values)
        east, north = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
        return Raster(np.sqrt(east * east + north * north) / (2 * self.cell), self.cell)


def cell_indices(points: np.ndarray, shape: tuple[int, ...], cell: float) -> np.ndarray:
    """Return the flat index of the cell that holds each point."""
    cells = np.empty(len(points), np.int32)
    _locate(points, 1 / cell, shape[1], cells)
    return cells


def group_argmax(groups: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """Return the index of the highest value in each of `count` groups, or -1 for an empty group.

    A value whose group is -1 is ignored.
    """
    best = np.full(count + 1, -1, np.int32)  # the spare last place takes the group -1
    highest = np.full(count + 1, -np.inf, np.float32)
    _keep_highest(groups, np.ascontiguousarray(values), best, highest)
    return best[:-1]


def label_counts(labels: np.ndarray, count: int) -> np.ndarray:
    """Return how often each label below `count` occurs. The label -1 is not counted."""
    return np.bincount(labels + 1, minlength=count + 1)[1:]


def take_or(values: np.ndarray, indices: np.ndarray, missing: float) -> np.ndarray:
    """Return `values[indices]`, with `missing` where an index is -1."""
    return np.append(values, values.dtype.type(missing)).take(indices)


def take_around(values: np.ndarray, cells: np.ndarray, distance: int) -> np.ndarray:
    """Return a row for each flat index: the values within `distance` cells of it, row by row."""
    steps = np.arange(-distance, distance + 1)
    offsets = (steps[:, None] * values.shape[1] + steps).ravel()
    return values.take(cells[:, None] + offsets, mode="clip")


def locate_tops(points: np.ndarray, extent: Extent, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's flat cell index, and a grid of each cell's highest point, or -1."""
    shape = raster_shape(extent, cell)
    cells = cell_indices(points, shape, cell)
    return cells, group_argmax(cells, shape[0] * shape[1], points[:, 2]).reshape(shape)


def lowest_in_cells(points: np.ndarray, z: np.ndarray, extent: Extent, cell: float) -> np.ndarray:
    """Return a grid with the index of the point that has the lowest `z` in each cell, or -1."""
    shape = raster_shape(extent, cell)
    return group_argmax(cell_indices(points, shape, cell), shape[0] * shape[1], -z).reshape(shape)


def smooth(values: np.ndarray, passes: int = 1) -> np.ndarray:
    """Blur a grid with a 1-2-1 filter. Each pass adds half a square cell of variance."""
    for _ in range(passes):
        padded = _repeat_edges(values)
        rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
        values = (rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]) / 16
    return values


def dilate(values: np.ndarray, passes: int = 1) -> np.ndarray:
    """Return a grid with the highest value within `passes` cells of each cell, in a square."""
    for _ in range(passes):
        padded = _repeat_edges(values)
        rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
        values = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])
    return values


def _repeat_edges(values: np.ndarray) -> np.ndarray:
    """Pad a grid by one cell. On a tile's small grids, `np.pad` takes several times as long."""
    padded = np.empty((len(values) + 2, values.shape[1] + 2), values.dtype)
    padded[1:-1, 1:-1] = values
    padded[0], padded[-1] = padded[1], padded[-2]
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    return padded


@serial
def _locate(points: np.ndarray, per_metre: float, columns: int, cells: np.ndarray) -> None:
    for i in range(len(points)):
        cells[i] = int(points[i, 1] * per_metre) * columns + int(points[i, 0] * per_metre)


@serial
def _interpolate(grid: np.ndarray, per_metre: float, points: np.ndarray, out: np.ndarray) -> None:
    rows, columns = grid.shape
    for i in range(len(points)):
        x, y = points[i, 0] * per_metre - 0.5, points[i, 1] * per_metre - 0.5
        column, row = min(int(x), columns - 2), min(int(y), rows - 2)
        x, y = x - column, y - row
        south = grid[row, column] * (1 - x) + grid[row, column + 1] * x
        north = grid[row + 1, column] * (1 - x) + grid[row + 1, column + 1] * x
        out[i] = south * (1 - y) + north * y


@serial
def _keep_highest(
    groups: np.ndarray, values: np.ndarray, best: np.ndarray, highest: np.ndarray
) -> None:
    for i in range(len(groups)):
        group = groups[i]
        higher = values[i] > highest[group]
        best[group] = i if higher else best[group]
        highest[group] = values[i] if higher else highest[group]
