"""The cloth simulation filter (Zhang et al. 2016), from coarse to fine.

Each cloth starts from the terrain that the last one found, and has that shape when slack. So it
falls only a few metres, and a slope or a tile's edge does not strain it.
"""

import math

import numpy as np

from cuda_ops.cloth import settle_cloth
from cuda_ops.kernel import Device
from pc3d.grid import LARGEST_CELL, Extent, Raster, dilate, lowest_in_cells, take_or
from pc3d.stages.terrain.surface import fit_surface

_STEPS = 40
_GRAVITY = 0.12  # the sag of a 1 m cloth, in metres


def drop_cloth(
    nodes: np.ndarray, extent: Extent, cell: float, spacing: float, device: Device
) -> np.ndarray:
    """The indices of the (n, 3) nodes, one at most in a cell, that the cloth comes to rest on."""
    seeds = lowest_in_cells(nodes, nodes[:, 2], extent, LARGEST_CELL)
    resting, last = seeds[seeds >= 0], LARGEST_CELL
    sizes = [cell * 2**level for level in reversed(range(round(math.log2(LARGEST_CELL / cell))))]
    # Sparse points show steps in the terrain late, and a second fine cloth catches up with them.
    sparse = spacing > 0.7
    for size in sizes + [cell] * sparse:
        detail = max(last / 2, cell if sparse else 2 * cell)
        terrain = fit_surface(nodes.take(resting, axis=0), extent, detail).z
        resting, last = _resting_nodes(nodes, terrain, extent, size, spacing, device), size
    return resting


def _resting_nodes(
    nodes: np.ndarray, terrain: Raster, extent: Extent, size: float, spacing: float, device: Device
) -> np.ndarray:
    clearance = nodes[:, 2] - terrain.bilinear(nodes)
    # Wide cells choose by elevation, since the terrain so far depends on where the tile ends.
    lowest = lowest_in_cells(nodes, clearance if size < 4 else nodes[:, 2], extent, size)
    ceiling, seen = take_or(clearance, lowest, np.inf), lowest >= 0
    cloth = settle_cloth(device, ceiling, dilate(seen, 2), _GRAVITY * size**1.2, _STEPS)
    # Steep ground is rough, and sparse returns show it in larger steps: there the cloth gives more.
    slope = np.minimum(terrain.slope().nearest(nodes.take(lowest[seen], axis=0)), 2)
    give = 0.1 + size * (0.07 + 0.85 * min(max(spacing, 0.28), 1) * slope)
    return lowest[seen][(ceiling - cloth)[seen] < give]
