"""Flooding a raster from its peaks.

Every cell climbs to a peak, and basins then join over their saddles, highest first. That gives
the basins of a marker-controlled watershed without a queue of cells, and lets the choice of
markers use the depth of the valley between two peaks as well as their distance.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.mean_shift import shorten_chains
from cuda_ops.strips import sort_by
from pc3d.grid import Raster, take_or

LEVELS = 64  # saddles are ordered to 1/64 of the raster's unit


@dataclass(frozen=True)
class Basins:
    labels: np.ndarray  # (rows, columns), -1 where the raster is low
    peaks: np.ndarray  # (m,) the flat index of each basin's highest cell


def find_basins(surface: Raster, lowest: float) -> Basins:
    """One basin for each local maximum of the cells above `lowest`."""
    labels = np.full(surface.values.shape, -1, np.int32)
    uphill, peaks = np.full(labels.size, -1, np.int32), np.empty(labels.size, np.int32)
    count = _climb(surface.values, float(lowest), uphill, labels.ravel(), peaks)
    return Basins(labels, peaks[:count])


def join_basins(
    basins: Basins, surface: Raster, windows: np.ndarray, depths: np.ndarray, least: np.ndarray
) -> Basins:
    """Join each basin to a higher neighbour whose peak has it within its window.

    `windows` (m,) are radii in metres. A valley between two peaks narrows the window: to half way
    towards `least` (m,) when the lower peak stands `depths` (m,) above the saddle.
    """
    edges = find_saddles(basins, surface)
    parents = np.arange(len(basins.peaks), dtype=np.int32)
    widest, least = ((one / surface.cell).astype(np.float32) for one in (windows, least))
    _join(edges, basins.peaks, surface.values, widest, depths.astype(np.float32), least, parents)
    return joined(basins, parents)


def find_saddles(basins: Basins, surface: Raster) -> np.ndarray:
    """Where basins touch, highest first, as rows of basin, basin, and height times `LEVELS`."""
    edges = np.empty((2 * basins.labels.size, 3), np.int32)
    edges = edges[: _find_saddles(basins.labels, surface.values, edges)]
    return edges.take(highest_first(edges[:, 2]), axis=0)


def highest_first(levels: np.ndarray) -> np.ndarray:
    highest = int(levels.max(initial=0))
    return sort_by(highest - levels, highest + 1)[0]


def joined(basins: Basins, parents: np.ndarray) -> Basins:
    """`parents` has the basin that each has joined, or itself."""
    shorten_chains(parents)
    kept = parents == np.arange(len(parents))
    numbers = (np.cumsum(kept, dtype=np.int32) - 1)[parents]
    return Basins(take_or(numbers, basins.labels, -1), basins.peaks[kept])


@serial
def _climb(
    values: np.ndarray, lowest: float, uphill: np.ndarray, labels: np.ndarray, peaks: np.ndarray
) -> int:
    rows, columns = values.shape
    count = 0
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            here, level = row * columns + column, values[row, column]
            if level <= lowest:
                continue
            target, steepest = here, np.float32(0)
            for step in range(9):
                down, across = step // 3 - 1, step % 3 - 1
                rise = values[row + down, column + across] - level
                rise *= np.float32(0.7071 if down and across else 1)
                # On a level, the later cell counts as higher, so that a flat top is one peak.
                better = rise >= steepest if step > 4 else rise > steepest
                target = here + down * columns + across if better else target
                steepest = rise if better else steepest
            uphill[here] = target
            if target == here:
                labels[here], peaks[count] = count, here
                count += 1
    for start in range(len(uphill)):
        cell = start
        while labels[cell] < 0 and uphill[cell] >= 0:
            cell = uphill[cell]
        labels[start] = labels[cell]
    return count


@serial
def _find_saddles(labels: np.ndarray, values: np.ndarray, edges: np.ndarray) -> int:
    """Lists neighbouring cells of different basins, as rows of basin, basin, level."""
    count = 0
    for row in range(len(labels) - 1):
        for column in range(labels.shape[1] - 1):
            for r, c in ((row, column + 1), (row + 1, column)):
                one, other = labels[row, column], labels[r, c]
                edges[count, 0], edges[count, 1] = one, other
                edges[count, 2] = int(min(values[row, column], values[r, c]) * LEVELS)
                count += (one != other) & (one >= 0) & (other >= 0)
    return count


@serial
def root_of(parents: np.ndarray, basin: int) -> int:
    while parents[basin] != basin:
        basin = parents[basin]
    return basin


@serial
def _join(
    edges: np.ndarray,
    peaks: np.ndarray,
    values: np.ndarray,
    windows: np.ndarray,
    depths: np.ndarray,
    least: np.ndarray,
    parents: np.ndarray,
) -> None:
    columns = values.shape[1]
    for edge in range(len(edges)):
        high, low = root_of(parents, edges[edge, 0]), root_of(parents, edges[edge, 1])
        if high == low:
            continue
        r0, c0 = peaks[high] // columns, peaks[high] % columns
        r1, c1 = peaks[low] // columns, peaks[low] % columns
        if values[r0, c0] < values[r1, c1]:
            high, low = low, high
        valley = min(values[r0, c0], values[r1, c1]) - edges[edge, 2] / LEVELS
        window = least[high] + (windows[high] - least[high]) / (1 + valley / depths[low])
        if math.sqrt((r0 - r1) ** 2 + (c0 - c1) ** 2) < window:
            parents[low] = high
