"""The cloth simulation filter (Zhang et al. 2016), run from coarse cloths to fine ones.

Each cloth starts from the terrain that the previous cloth found, and has that shape when slack.
So a cloth falls only a few metres, and neither a slope nor a tile's edge strains it.
"""

import math

import numpy as np

from cuda_ops.cloth import settle_cloth
from cuda_ops.kernel import Device
from pc3d.grid import LARGEST_CELL, Extent, Raster, dilate, lowest_in_cells, take_or
from pc3d.stages.terrain.surface import fit_surface

_ITERATIONS = 40  # time steps in which a cloth settles
_SAG = 0.12  # metres that gravity pulls on a cloth of 1 m cells
_SAG_EXPONENT = 1.2  # the sag grows with this power of the cell size
_SPARSE_SPACING = 0.7  # metres between points; a sparser cloud gets a second fine cloth
_WIDE_CELL = 4  # metres; cells this wide choose their lowest point by elevation
# A point is ground if it is within a tolerance of the cloth. Steep ground is rough, and sparse
# returns show it in larger steps, so the tolerance grows with the slope and the point spacing.
_TOLERANCE = 0.1  # metres, for any cloth
_TOLERANCE_PER_CELL = 0.07  # metres more for each metre of cell size
_TOLERANCE_PER_RISE = 0.85  # times the terrain's rise over one point spacing, added to that
_SPACING_LIMITS = 0.28, 1  # metres; beyond these, the spacing changes the tolerance no further
_MAX_SLOPE = 2  # rise over run; a steeper slope adds no more tolerance


def cloth_simulation_filter(
    points: np.ndarray, extent: Extent, cell: float, spacing: float, device: Device
) -> np.ndarray:
    """Return the indices of the ground among (n, 3) points, of which a cell holds one at most."""
    seeds = lowest_in_cells(points, points[:, 2], extent, LARGEST_CELL)
    ground, previous_size = seeds[seeds >= 0], LARGEST_CELL
    sizes = [cell * 2**level for level in reversed(range(round(math.log2(LARGEST_CELL / cell))))]
    is_sparse = spacing > _SPARSE_SPACING
    if is_sparse:  # sparse points show steps in the terrain late; a second fine cloth catches up
        sizes.append(cell)
    for size in sizes:
        resolution = max(previous_size / 2, cell if is_sparse else 2 * cell)
        terrain = fit_surface(points.take(ground, axis=0), extent, resolution).z
        ground, previous_size = _drop_cloth(points, terrain, extent, size, spacing, device), size
    return ground


def _drop_cloth(
    points: np.ndarray, terrain: Raster, extent: Extent, size: float, spacing: float, device: Device
) -> np.ndarray:
    """Return the indices of the points on which a cloth with cells of `size` metres rests."""
    heights = points[:, 2] - terrain.bilinear(points)
    # Wide cells do not choose by height, since the terrain so far depends on where the tile ends.
    lowest = lowest_in_cells(points, heights if size < _WIDE_CELL else points[:, 2], extent, size)
    ceiling, occupied = take_or(heights, lowest, np.inf), lowest >= 0
    sag, candidates = _SAG * size**_SAG_EXPONENT, lowest[occupied]
    cloth = settle_cloth(device, ceiling, dilate(occupied, 2), sag, _ITERATIONS)
    slope = np.minimum(terrain.slope().nearest(points.take(candidates, axis=0)), _MAX_SLOPE)
    per_slope = _TOLERANCE_PER_RISE * min(max(spacing, _SPACING_LIMITS[0]), _SPACING_LIMITS[1])
    tolerance = _TOLERANCE + size * (_TOLERANCE_PER_CELL + per_slope * slope)
    return candidates[(ceiling - cloth)[occupied] < tolerance]
