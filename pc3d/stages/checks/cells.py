"""Grids over a sample of points, and the plane of the ground in each cell."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import group_argmax

Shape = tuple[int, int]

_COVER_CELL = 2  # metres
_POINTS_PER_CELL = 4
_FIT_TOLERANCES = 4.0, 1.0, 0.3  # metres; each round trusts fewer of the neighbours
_ON_PLANE = 0.4  # metres
_MAX_SLOPE = 1.5  # rise over run; a steeper plane is a wall
_NEIGHBOURS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]


def locate(xyz: np.ndarray, cell: float) -> tuple[np.ndarray, Shape]:
    """Return each point's flat index in a grid that starts at zero, and the grid's shape."""
    columns, rows = (xyz[:, 0] / cell).astype(np.int32), (xyz[:, 1] / cell).astype(np.int32)
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    return rows * shape[1] + columns, shape


def covered_area(xyz: np.ndarray, cell: float = _COVER_CELL) -> float:
    """Return the square metres that hold points."""
    return float(np.count_nonzero(np.bincount(locate(xyz, cell)[0])) * cell**2)


def point_spacing(xyz: np.ndarray) -> float:
    """Return the mean distance between points, from cells that are seldom empty by chance."""
    cell = _COVER_CELL
    while (area := covered_area(xyz, cell)) / cell**2 > max(len(xyz) / _POINTS_PER_CELL, 1):
        cell *= 2
    return (area / len(xyz)) ** 0.5


def around(grid: np.ndarray) -> np.ndarray:
    """Return (8, rows, columns) values of each cell's neighbours, with NaN beyond the edge."""
    padded, (rows, columns) = np.pad(grid, 1, constant_values=np.nan), grid.shape
    return np.array([padded[1 + i :, 1 + j :][:rows, :columns] for i, j in _NEIGHBOURS])


@dataclass(frozen=True)
class Floor:
    """In each cell, the plane through the lowest point that best fits the neighbours' lowest."""

    cells: np.ndarray  # of each point
    heights: np.ndarray  # of each point above its cell's plane
    support: np.ndarray  # (rows, columns): how many of the 8 neighbours lie on the cell's plane
    steps: np.ndarray  # (8, rows, columns): how far each neighbour's lowest lies over that plane


def fit_floor(xyz: np.ndarray, cell: float) -> Floor:
    """Return the floor of (n, 3) float32 points whose x and y are not negative."""
    cells, shape = locate(xyz, cell)
    lowest = group_argmax(cells, shape[0] * shape[1], -xyz[:, 2]).reshape(shape)
    x, y, z = (np.where(lowest >= 0, values[lowest], np.nan) for values in xyz.T)
    steps = np.array([around(values) - values for values in (x, y, z)])
    is_known = np.isfinite(steps[2])
    dx, dy, dz = np.where(is_known, steps, 0)
    # A neighbour whose lowest point is foliage lies above the plane, and is weighted down.
    misfit = dz
    for tolerance in _FIT_TOLERANCES:
        weights = 1 / (1 + (misfit / tolerance) ** 2) ** 2
        wx, wy = weights * dx, weights * dy
        xx, xy, yy = (wx * dx).sum(0) + 1e-3, (wx * dy).sum(0), (wy * dy).sum(0) + 1e-3
        xz, yz, determinant = (wx * dz).sum(0), (wy * dz).sum(0), xx * yy - xy * xy
        east, north = (yy * xz - xy * yz) / determinant, (xx * yz - xy * xz) / determinant
        misfit = dz - east * dx - north * dy
    base = z - east * x - north * y
    heights = xyz[:, 2] - base.take(cells)
    heights -= east.take(cells) * xyz[:, 0] + north.take(cells) * xyz[:, 1]
    is_on_plane = is_known & (abs(misfit) < _ON_PLANE) & (np.hypot(east, north) < _MAX_SLOPE)
    return Floor(cells, heights, is_on_plane.sum(0), np.where(is_known, misfit, np.nan))
