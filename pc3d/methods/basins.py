"""The watershed of a raster, whose basins surround its peaks.

Every cell climbs to a peak, and basins then join over their saddles, highest saddle first. That
gives the basins of a marker-controlled watershed without a queue of cells. It also lets the choice
of markers use the depth of the valley between two peaks, as well as their distance.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.strips import sort_by
from cuda_ops.union_find import find_root, label_sets
from pc3d.grid import Raster, take_or

LEVELS = 64  # in each unit of the raster. Heights are rounded down to levels for a counting sort.


@dataclass(frozen=True)
class Basins:
    """The basins of a raster, each with one peak."""

    labels: np.ndarray  # (rows, columns): each cell's basin, or -1 where the raster is low
    peaks: np.ndarray  # (m,) the flat index of each basin's highest cell

    def merged(self, parents: np.ndarray) -> "Basins":
        """Return the basins after each has joined its parent, which may be the basin itself."""
        labels, roots = label_sets(parents)
        return Basins(take_or(labels, self.labels, -1), self.peaks[roots])


def find_basins(surface: Raster, threshold: float) -> Basins:
    """Return one basin for each local maximum of the cells that are above `threshold`."""
    labels = np.full(surface.values.shape, -1, np.int32)
    uphill, peaks = np.full(labels.size, -1, np.int32), np.empty(labels.size, np.int32)
    count = _climb(surface.values, float(threshold), uphill, labels.ravel(), peaks)
    return Basins(labels, peaks[:count])


def join_basins(
    basins: Basins, surface: Raster, radii: np.ndarray, depths: np.ndarray, min_radii: np.ndarray
) -> Basins:
    """Join each basin to a higher neighbour, if its peak is within the neighbour's window.

    `radii` (m,) are the windows' radii in metres. A valley between two peaks narrows the window
    towards `min_radii` (m,), by half when the lower peak stands `depths` (m,) above the saddle.
    """
    saddles, parents = find_saddles(basins, surface), np.arange(len(radii), dtype=np.int32)
    peaks = surface.centres(basins.peaks).astype(float)
    _join(saddles, peaks, np.array([radii, depths, min_radii], np.float32), parents)
    return basins.merged(parents)


def find_saddles(basins: Basins, surface: Raster) -> np.ndarray:
    """Return the places where basins touch, highest first, as rows of two basins and a level."""
    saddles = np.empty((2 * basins.labels.size, 3), np.int32)
    saddles = saddles[: _list_saddles(basins.labels, surface.values, saddles)]
    return saddles.take(highest_first(saddles[:, 2]), axis=0)


def highest_first(levels: np.ndarray) -> np.ndarray:
    """Return the stable order that sorts levels from the highest down to 0."""
    highest = int(levels.max(initial=0))
    return sort_by(highest - levels, highest + 1)[0]


@serial
def _climb(
    values: np.ndarray, threshold: float, uphill: np.ndarray, labels: np.ndarray, peaks: np.ndarray
) -> int:
    """Label each cell by the peak that steepest ascent leads to, and return the count of peaks."""
    rows, columns = values.shape
    count = 0
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            cell, height = row * columns + column, values[row, column]
            if height <= threshold:
                continue
            target, steepest = cell, np.float32(0)
            for step in range(9):
                dy, dx = step // 3 - 1, step % 3 - 1
                slope = values[row + dy, column + dx] - height
                slope *= np.float32(0.7071 if dy and dx else 1)  # a diagonal step is longer
                # Of two equal cells, the later counts as higher, so that a flat top is one peak.
                steeper = slope >= steepest if step > 4 else slope > steepest
                target = cell + dy * columns + dx if steeper else target
                steepest = slope if steeper else steepest
            uphill[cell] = target
            if target == cell:
                labels[cell], peaks[count] = count, cell
                count += 1
    for start in range(len(uphill)):
        cell = start
        while labels[cell] < 0 and uphill[cell] >= 0:
            cell = uphill[cell]
        labels[start] = labels[cell]
    return count


@serial
def _list_saddles(labels: np.ndarray, values: np.ndarray, saddles: np.ndarray) -> int:
    """List the pairs of neighbouring cells in different basins, and return their count."""
    count = 0
    for row in range(len(labels) - 1):
        for column in range(labels.shape[1] - 1):
            for r, c in ((row, column + 1), (row + 1, column)):
                basin, neighbour = labels[row, column], labels[r, c]
                saddles[count, 0], saddles[count, 1] = basin, neighbour
                saddles[count, 2] = int(min(values[row, column], values[r, c]) * LEVELS)
                count += (basin != neighbour) & (basin >= 0) & (neighbour >= 0)
    return count


@serial
def _join(saddles: np.ndarray, peaks: np.ndarray, windows: np.ndarray, parents: np.ndarray) -> None:
    """Set `parents` as `join_basins` describes. `peaks` is (m, 3): x, y and height."""
    radii, depths, min_radii = windows[0], windows[1], windows[2]
    for i in range(len(saddles)):
        high, low = find_root(parents, saddles[i, 0]), find_root(parents, saddles[i, 1])
        if high == low:
            continue
        if peaks[high, 2] < peaks[low, 2]:
            high, low = low, high
        valley = peaks[low, 2] - saddles[i, 2] / LEVELS
        radius = min_radii[high] + (radii[high] - min_radii[high]) / (1 + valley / depths[low])
        dx, dy = peaks[high, 0] - peaks[low, 0], peaks[high, 1] - peaks[low, 1]
        if math.sqrt(dx * dx + dy * dy) < radius:
            parents[low] = high
