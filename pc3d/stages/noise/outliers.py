"""Finds noise: birds and haze above the canopy, and false echoes below the ground.

Both tests count the points in 1 m slices of columns, whose width follows the point spacing.
"""

import math

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, power_of_two, raster_shape
from pc3d.tree_table import MAX_TREE_HEIGHT

_SLICES = 128  # in a column; a power of two, and more than the tallest tree has metres
_ISOLATED_COLUMN = 12  # point spacings: the width of a column in the test for isolated points
_FLOATING_COLUMN = 8  # point spacings: the width of a column in the test for floating points
_MIN_CLUSTER = 4  # points that make a surface rather than a false echo
_MIN_GAP = 4  # metres of air that part two clusters, and that a lone point may have under it
_MAX_GAP = 40  # metres of air that a cluster of any size may have under it
_BARE_STEM = 15  # metres; a crown may start this high with nothing seen under it
_MIN_CROWN_AREA = 3  # m2 that a cluster must cover to count as a crown
_MIN_CROWN_SHARE = 0.25  # of the points around, that a cluster must hold to count as a crown
_RIM_REACH = 3  # slices up and down in which a crown holds the points at its rim


def find_isolated(
    points: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float
) -> np.ndarray:
    """Return a mask of the points that have almost no other points near them."""
    cell = power_of_two(_ISOLATED_COLUMN * spacing, 1, 32)
    # Elevations wrap around, so that relief costs no memory.
    slices = np.floor(points[:, 2]).astype(np.int32) & (_SLICES - 1)
    counts, cells = _histogram(points, slices, weights, extent, cell)
    isolated = np.empty(len(points), np.bool_)
    _mark_isolated(counts, cells, slices, isolated)
    return isolated


def find_floating(
    points: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float
) -> np.ndarray:
    """Return a mask of the normalised points that hang higher than a crown of that size could."""
    slices = points[:, 2].clip(0, _SLICES - 1).astype(np.int32)
    cell = power_of_two(_FLOATING_COLUMN * spacing, 2, 32)
    counts, cells = _histogram(points, slices, weights, extent, cell)
    floats = np.zeros(counts.shape, np.bool_)
    _mark_floating(counts, spacing, np.empty(_SLICES + _MIN_GAP, np.int32), floats)
    bins = cells * _SLICES + slices
    floating = floats.take(bins)
    # The rim of a high crown looks slight from the next column, but the rest of the crown holds it.
    north, east, up = np.mgrid[-1:2, -1:2, -_RIM_REACH : _RIM_REACH + 1].reshape(3, -1)
    nearby = bins[floating, None] + (north * counts.shape[1] + east) * _SLICES + up
    holds = (counts.take(nearby, mode="clip") >= _MIN_CLUSTER) & ~floats.take(nearby, mode="clip")
    floating[floating] = ~holds.any(1)
    return floating | (points[:, 2] > MAX_TREE_HEIGHT)


def _histogram(
    points: np.ndarray, slices: np.ndarray, weights: np.ndarray, extent: Extent, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, columns, slices) counts of points, and each point's cell."""
    shape = raster_shape(extent, cell)
    counts, cells = np.zeros((*shape, _SLICES), np.uint16), cell_indices(points, shape, cell)
    _count(cells, slices, weights, counts.reshape(-1, _SLICES))
    return counts, cells


@serial
def _count(cells: np.ndarray, slices: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Add each point's weight to its bin, up to the most that 16 bits hold."""
    for i in range(len(cells)):
        counts[cells[i], slices[i]] = min(counts[cells[i], slices[i]] + int(weights[i]), 0xFFFF)


@serial
def _mark_isolated(
    counts: np.ndarray, cells: np.ndarray, slices: np.ndarray, isolated: np.ndarray
) -> None:
    """Mark the points whose bin and its 26 neighbours hold less than a cluster."""
    rows, columns, _ = counts.shape
    for i in range(len(cells)):
        row, column = cells[i] // columns, cells[i] % columns
        neighbours = int(counts[row, column, slices[i]])
        if neighbours < _MIN_CLUSTER:
            neighbours = 0
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    for level in range(slices[i] - 1, slices[i] + 2):
                        neighbours += counts[r, c, level & (_SLICES - 1)]
        isolated[i] = neighbours < _MIN_CLUSTER


@serial
def _mark_floating(
    counts: np.ndarray, spacing: float, profile: np.ndarray, floats: np.ndarray
) -> None:
    """Walk up through the clusters of each column, and mark those with too much air under them.

    `profile` is scratch space for the summed counts of a column and its eight neighbours.
    """
    rows, columns, _ = counts.shape
    for row in range(rows):
        for column in range(columns):
            for level in range(len(profile)):
                profile[level] = 0
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    for level in range(_SLICES):
                        profile[level] += counts[r, c, level]
            support = bottom = top = count = total = 0  # `support` tops the last real cluster
            for level in range(len(profile)):
                total += profile[level]
            for level in range(len(profile)):
                if profile[level]:
                    bottom, top, count = bottom if count else level, level, count + profile[level]
                elif count and level - top >= _MIN_GAP:
                    area = count * spacing * spacing
                    gap = bottom - (support if count < _MIN_CLUSTER else max(support, _BARE_STEM))
                    # What stops much of the light is a crown, unless a whole forest is far below.
                    is_crown = area > _MIN_CROWN_AREA and count > _MIN_CROWN_SHARE * total
                    is_crown &= support < _BARE_STEM or gap <= _MAX_GAP
                    if gap > min(_MIN_GAP * (1 + math.sqrt(area)), _MAX_GAP) and not is_crown:
                        for cluster_level in range(bottom, top + 1):
                            floats[row, column, cluster_level] = True
                    else:
                        support = top
                    count = 0
