"""Returns from nothing solid: birds and haze above the canopy, echoes below the ground.

Both tests count points in 1 m slices of columns, whose width follows the point spacing.
"""

import math

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Extent, cell_indices, power_of_two, raster_shape
from pc3d.tree_table import MAX_TREE_HEIGHT

_SLICES = 128
_COMPANY = 4  # points, a point's own included, that make a surface rather than an echo
_SMALLEST_GAP, _WIDEST_GAP = 4, 40  # metres under a lone point, and under anything at all
_BARE_STEM = 15  # a crown may start this high with nothing seen under it


def find_isolated(
    points: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float
) -> np.ndarray:
    """Points with almost no others at their elevation nearby. They must not stop the cloth."""
    cell = power_of_two(12 * spacing, 1, 32)
    # Elevations wrap around, so that relief costs no memory.
    slices = np.floor(points[:, 2]).astype(np.int32) & (_SLICES - 1)
    counts, cells = _histogram(points, slices, weights, extent, cell)
    isolated = np.empty(len(points), np.bool_)
    _mark_isolated(counts, cells, slices, isolated)
    return isolated


def find_floating(
    points: np.ndarray, heights: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float
) -> np.ndarray:
    """Points that hang farther above everything else than a crown of their size could."""
    slices = heights.clip(0, _SLICES - 1).astype(np.int32)
    cell = power_of_two(8 * spacing, 2, 32)
    counts, cells = _histogram(points, slices, weights, extent, cell)
    floating = np.zeros(counts.shape, np.bool_)
    _mark_floating(counts, spacing, np.empty(_SLICES + _SMALLEST_GAP, np.int32), floating)
    places = cells * _SLICES + slices
    found = floating.take(places)
    # The rim of a high crown looks slight from beside it, but is held by the rest.
    north, east, up = np.mgrid[-1:2, -1:2, -3:4].reshape(3, -1)
    beside = places[found, None] + (north * counts.shape[1] + east) * _SLICES + up
    held = (counts.take(beside, mode="clip") >= _COMPANY) & ~floating.take(beside, mode="clip")
    found[found] = ~held.any(1)
    return found | (heights > MAX_TREE_HEIGHT)


def _histogram(
    points: np.ndarray, slices: np.ndarray, weights: np.ndarray, extent: Extent, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    shape = raster_shape(extent, cell)
    counts, cells = np.zeros((*shape, _SLICES), np.uint16), cell_indices(points, shape, cell)
    _add_up(cells, slices, weights, counts.reshape(-1, _SLICES))
    return counts, cells


@serial
def _add_up(cells: np.ndarray, slices: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(cells)):
        counts[cells[i], slices[i]] = min(counts[cells[i], slices[i]] + int(weights[i]), 65535)


@serial
def _mark_isolated(
    counts: np.ndarray, cells: np.ndarray, slices: np.ndarray, isolated: np.ndarray
) -> None:
    rows, columns, _ = counts.shape
    for i in range(len(cells)):
        row, column = cells[i] // columns, cells[i] % columns
        company = 0 + counts[row, column, slices[i]]
        if company < _COMPANY:
            company = 0
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    for level in range(slices[i] - 1, slices[i] + 2):
                        company += counts[r, c, level & (_SLICES - 1)]
        isolated[i] = company < _COMPANY


@serial
def _mark_floating(
    counts: np.ndarray, spacing: float, around: np.ndarray, floating: np.ndarray
) -> None:
    rows, columns, _ = counts.shape
    for row in range(rows):
        for column in range(columns):
            for level in range(len(around)):
                around[level] = 0
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    for level in range(_SLICES):
                        around[level] += counts[r, c, level]
            # Walk up through the clusters. `support` is the top of the last one that was real.
            support = bottom = top = count = total = 0
            for level in range(len(around)):
                total += around[level]
            for level in range(len(around)):
                if around[level]:
                    bottom, top, count = bottom if count else level, level, count + around[level]
                elif count and level - top >= _SMALLEST_GAP:
                    area = count * spacing * spacing
                    gap = bottom - (support if count < _COMPANY else max(support, _BARE_STEM))
                    # What stops much of the light is a crown, unless a whole forest is far below.
                    solid = area > 3 and count > 0.25 * total
                    solid &= support < _BARE_STEM or gap <= _WIDEST_GAP
                    if gap > min(_SMALLEST_GAP * (1 + math.sqrt(area)), _WIDEST_GAP) and not solid:
                        for floats in range(bottom, top + 1):
                            floating[row, column, floats] = True
                    else:
                        support = top
                    count = 0
