"""The cloth simulation filter (Zhang et al. 2016), from coarse to fine.

Each cloth starts from the terrain that the last one found, and has that shape when slack. So it
falls only a few metres, and a slope or a tile's edge does not strain it.
"""

import math

import numpy as np

from cuda_ops.cloth import settle
from cuda_ops.kernel import Device, serial
from pc3d.grid import LARGEST_CELL, Extent, Raster, cells_of, dilate, lowest_in_cells, pick
from pc3d.terrain.pits import find_pits
from pc3d.terrain.surface import fit_surface

_STEPS = 40
_FARTHEST, _IN_LINE = 12, 0.06  # cells that smooth ground is followed for; metres off its line
_GRAVITY = 0.12  # the sag of a 1 m cloth, in metres


def drop_cloth(
    points: np.ndarray,
    lowest: np.ndarray,
    extent: Extent,
    cell: float,
    spacing: float,
    device: Device,
) -> np.ndarray:
    """The indices of the (n, 3) points that the cloth comes to rest on.

    `lowest` has the index of each cell's lowest point, or -1.
    """
    z = pick(points[:, 2], lowest, np.inf)
    supported = (lowest >= 0) & ~find_pits(z, cell, spacing)
    candidates = lowest[supported if supported.any() else lowest >= 0]
    nodes = points.take(candidates, axis=0)

    seeds = lowest_in_cells(nodes, nodes[:, 2], extent, LARGEST_CELL)
    resting, last = seeds[seeds >= 0], LARGEST_CELL
    sizes = [cell * 2**level for level in reversed(range(round(math.log2(LARGEST_CELL / cell))))]
    # Sparse points show steps in the terrain late, and a second fine cloth catches up with them.
    sparse = spacing > 0.7
    for size in sizes + [cell] * sparse:
        detail = max(last / 2, cell if sparse else 2 * cell)
        terrain = fit_surface(nodes.take(resting, axis=0), extent, detail).z
        resting, last = _resting_nodes(nodes, terrain, extent, size, spacing, device), size
    return candidates[resting]


def reach_brinks(
    points: np.ndarray, lowest: np.ndarray, ground: np.ndarray, cell: float
) -> np.ndarray:
    """A cloth cuts the corner at the top of a bank: add the smooth ground up to the brink."""
    waves = np.full(lowest.shape, _FARTHEST + 1, np.int8)
    waves.put(cells_of(points.take(ground, axis=0), lowest.shape, cell), 0)
    _follow_planes(pick(points[:, 2], lowest, np.inf), waves, np.empty(lowest.size + 1, np.int32))
    return lowest[waves <= _FARTHEST]


def _resting_nodes(
    nodes: np.ndarray, terrain: Raster, extent: Extent, size: float, spacing: float, device: Device
) -> np.ndarray:
    clearance = nodes[:, 2] - terrain.under(nodes)
    # Wide cells choose by elevation, since the terrain so far depends on where the tile ends.
    lowest = lowest_in_cells(nodes, clearance if size < 4 else nodes[:, 2], extent, size)
    ceiling, seen = pick(clearance, lowest, np.inf), lowest >= 0
    cloth = settle(device, ceiling, dilate(seen, 2), _GRAVITY * size**1.2, _STEPS)
    # Steep ground is rough, and sparse returns show it in larger steps: there the cloth gives more.
    slope = np.minimum(terrain.slope().at(nodes.take(lowest[seen], axis=0)), 2)
    give = 0.1 + size * (0.07 + 0.85 * min(max(spacing, 0.28), 1) * slope)
    return lowest[seen][(ceiling - cloth)[seen] < give]


@serial
def _follow_planes(z: np.ndarray, waves: np.ndarray, queue: np.ndarray) -> None:
    """From wave 0 on, takes each cell that is in line with two of earlier waves."""
    rows, columns = z.shape
    first = last = 0
    for at in range(z.size):
        queue[last] = at
        last += waves[at // columns, at % columns] == 0
    while first < last:
        row, column = queue[first] // columns, queue[first] % columns
        wave, first = waves[row, column], first + 1
        if wave == _FARTHEST or not (0 < row < rows - 1 and 0 < column < columns - 1):
            continue
        for north, east in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            ahead, behind = (row + north, column + east), (row - north, column - east)
            bend = abs(z[ahead] + z[behind] - 2 * z[row, column])
            if (waves[ahead] > _FARTHEST) & (waves[behind] <= wave) & (bend < 2 * _IN_LINE):
                waves[ahead], queue[last] = wave + 1, ahead[0] * columns + ahead[1]
                last += 1
