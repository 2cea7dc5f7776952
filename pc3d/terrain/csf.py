"""The cloth simulation filter (Zhang et al. 2016), from coarse to fine.

Each cloth starts from the terrain that the last one found, and has that shape when slack. So it
falls only a few metres, and a slope or a tile's edge does not strain it.
"""

import math

import numpy as np

from cuda_ops.cloth import settle
from cuda_ops.kernel import Device, serial
from pc3d.grid import LARGEST_CELL, Extent, Raster, dilate, lowest_in_cells, pick
from pc3d.terrain.surface import fit_surface

_STEPS = 40
_GRAVITY = 0.12  # the sag of a 1 m cloth, in metres
_REACH, _PEERS = 6, 5  # a node needs this many level with it, within this many cells


def drop_cloth(
    points: np.ndarray, extent: Extent, cell: float, spacing: float, device: Device
) -> np.ndarray:
    """The indices of the (n, 3) points that the cloth comes to rest on, one at most in a cell."""
    lowest = lowest_in_cells(points, points[:, 2], extent, cell)
    supported = np.zeros(lowest.shape, np.bool_)
    _mark_supported(points, lowest, cell, supported)
    candidates = lowest[supported if supported.any() else lowest >= 0]
    nodes = points.take(candidates, axis=0)

    seeds = lowest_in_cells(nodes, nodes[:, 2], extent, LARGEST_CELL)
    resting, last = seeds[seeds >= 0], LARGEST_CELL
    sizes = [cell * 2**level for level in reversed(range(round(math.log2(LARGEST_CELL / cell))))]
    for size in [*sizes, cell]:
        terrain = fit_surface(nodes.take(resting, axis=0), extent, max(last / 2, cell)).z
        resting, last = _resting_nodes(nodes, terrain, extent, size, spacing, device), size
    return candidates[resting]


def _resting_nodes(
    nodes: np.ndarray, terrain: Raster, extent: Extent, size: float, spacing: float, device: Device
) -> np.ndarray:
    clearance = nodes[:, 2] - terrain.under(nodes)
    lowest = lowest_in_cells(nodes, clearance, extent, size)
    ceiling, seen = pick(clearance, lowest, np.inf), lowest >= 0
    cloth = settle(device, ceiling, dilate(seen, 2), _GRAVITY * size**1.2, _STEPS)
    # Steep ground is rough, and sparse returns show it in larger steps: there the cloth gives more.
    slope = np.minimum(terrain.slope().at(nodes.take(lowest[seen], axis=0)), 2)
    give = 0.1 + size * (0.07 + 0.85 * min(max(spacing, 0.28), 1) * slope)
    return lowest[seen][(ceiling - cloth)[seen] < give]


@serial
def _mark_supported(
    points: np.ndarray, lowest: np.ndarray, cell: float, supported: np.ndarray
) -> None:
    """Marks the cells whose lowest point is level with several others. The rest may be pits."""
    rows, columns = lowest.shape
    for row in range(rows):
        for column in range(columns):
            i, level = lowest[row, column], 0
            for step in range(2 * _REACH + 1 if i >= 0 else 0):
                r = row + (step + 1) // 2 * (1 if step % 2 else -1)  # the nearest rows first
                for c in range(max(column - _REACH, 0), min(column + _REACH + 1, columns)):
                    j = lowest[r, c] if 0 <= r < rows else -1
                    if j >= 0:
                        dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
                        slack = 0.3 * cell + 0.16 * math.sqrt(dx * dx + dy * dy)
                        level += abs(points[j, 2] - points[i, 2]) < slack
                if level > _PEERS:
                    supported[row, column] = True
                    break
