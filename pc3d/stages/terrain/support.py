"""Tells real ground from canopy, in clouds that cannot see through foliage.

A ground filter always settles on something. Real ground is smooth over a wide enough patch, or is
in line with such a patch. A "share" below is a share of the cells around a candidate.
"""

import numpy as np

from pc3d.grid import Extent, cell_indices, dilate, lowest_in_cells, raster_shape, smooth, take_or
from pc3d.stages.terrain.surface import fit_surface

_BLUR_PASSES = 6  # of the 1-2-1 filter that weights the cells around a candidate
_SMOOTH_CELLS = 4  # the cell size, in terrain cells, of the surface that roughness is taken from
_MAX_ROUGHNESS = 0.13  # metres, root mean square
_LEEWAY_PER_SPACING = 2.4  # per metre; sparse points follow real ground less closely
_MIN_CANDIDATE_SHARE = 0.5  # of the scanned cells, that the filter must have taken for ground
_MIN_SCANNED_SHARE = 0.5  # that counts as scanned at least, so that a sliver of data is not wide
_MIN_PASSING_SHARE = 0.3  # that must be wide and smooth too
_MIN_HEADROOM = 10  # metres up to the unbroken foliage over a roofed candidate
_ROOF_RADIUS = 2  # cells within which that foliage is unbroken
_MIN_ROOFED_SHARE = 0.2  # that must be roofed
_MAX_ROOFED_ROUGHNESS = 2.5 * _MAX_ROUGHNESS  # metres
_GAP_SPACING = 0.35  # cell widths between points, close enough to show that a gap's floor is flat
_MAX_FLOOR_RANGE = 0.4  # metres between the lowest and the highest point of a floor's cell
_MIN_GAP_DEPTH = 4  # metres from the floor up to the canopy beside it
_GAP_RADIUS = 3  # cells within which that canopy is sought
_MIN_FLOOR_SHARE = 0.1  # that must be floor
_MAX_FLOOR_ROUGHNESS = 2 * _MAX_ROUGHNESS  # metres
_GROWTH_STEPS = 5  # times that the ground grows over the candidates in line with it
_GROWTH_CELLS = 12  # that the ground grows by in one step, at most
_GROWTH_RISE = 0.3  # metres that a candidate may stand above the ground next to it
_GROWTH_SLOPE = 0.1  # metres more for each metre away from that ground


def find_supported(
    candidates: np.ndarray, points: np.ndarray, extent: Extent, cell: float, spacing: float
) -> np.ndarray:
    """Return a mask of the real ground among a filter's (m, 3) candidates, one at most a cell."""
    shape, z = raster_shape(extent, cell), candidates[:, 2]
    cells = cell_indices(candidates, shape, cell)

    def local_mean(values: np.ndarray | float, value_cells: np.ndarray = cells) -> np.ndarray:
        """Average the values around each candidate. A cell with no value counts as zero."""
        raster = np.zeros(shape, np.float32)
        raster.ravel()[value_cells] = values
        return smooth(raster, _BLUR_PASSES).take(cells)

    residuals = z - fit_surface(candidates, extent, _SMOOTH_CELLS * cell).z.bilinear(candidates)
    candidate_share = local_mean(1)
    roughness = np.sqrt(local_mean(residuals**2) / candidate_share)
    sparse_factor = min(1, (cell / spacing) ** 2 / 2)  # under two points a cell, shares are lower
    scanned_share = local_mean(1, cell_indices(points, shape, cell))
    scanned_share = np.maximum(scanned_share, _MIN_SCANNED_SHARE * sparse_factor)
    leeway = max(1, _LEEWAY_PER_SPACING * spacing)
    is_ground = candidate_share > _MIN_CANDIDATE_SHARE * scanned_share
    is_ground &= roughness < _MAX_ROUGHNESS * leeway
    is_ground &= local_mean(is_ground) > _MIN_PASSING_SHARE * sparse_factor
    # A surface under unbroken foliage was seen through it, and may be rougher and more patchy.
    tops = take_or(points[:, 2], lowest_in_cells(points, -points[:, 2], extent, cell), -np.inf)
    roofed_share = local_mean(-dilate(-tops, _ROOF_RADIUS).take(cells) > z + _MIN_HEADROOM)
    is_ground |= (roofed_share > _MIN_ROOFED_SHARE) & (roughness < _MAX_ROOFED_ROUGHNESS * leeway)
    # The floor of a small gap in the canopy may be rougher and more patchy too.
    if spacing < _GAP_SPACING * cell:
        floor = tops.take(cells) < z + _MAX_FLOOR_RANGE
        floor &= dilate(tops, _GAP_RADIUS).take(cells) > z + _MIN_GAP_DEPTH
        floor &= local_mean(floor) > _MIN_FLOOR_SHARE
        is_ground |= floor & (roughness < _MAX_FLOOR_ROUGHNESS)
    for _ in range(_GROWTH_STEPS):
        doubtful, surface = candidates[~is_ground], fit_surface(candidates[is_ground], extent, cell)
        distance = surface.distance.nearest(doubtful)
        rise = doubtful[:, 2] - surface.z.bilinear(doubtful)
        in_line = rise < (_GROWTH_RISE + _GROWTH_SLOPE * distance) * leeway**2
        in_line &= distance < _GROWTH_CELLS * cell
        is_ground[~is_ground] = in_line
        if in_line.all() or not in_line.any():
            break
    return is_ground
