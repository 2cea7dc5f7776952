"""Finds a tile's ground points, and turns a ground surface into the tile's terrain model."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.tile import Tile
from pc3d.grid import Extent, Raster, dilate, lowest_in_cells, smooth, take_or
from pc3d.stages.terrain.breaklines import extend_to_breaklines
from pc3d.stages.terrain.csf import cloth_simulation_filter
from pc3d.stages.terrain.pits import find_pits
from pc3d.stages.terrain.ptd import progressive_tin_densification
from pc3d.stages.terrain.support import find_supported
from pc3d.stages.terrain.surface import Surface, fit_surface

FILTERS = {"csf": cloth_simulation_filter, "ptd": progressive_tin_densification}

_TRUSTED_DISTANCE = 15  # metres from real ground; farther away, the terrain is a guess
_TRUSTED_CELLS = 4  # the same distance in cells, where that is farther
_BAND = 0.3  # metres from flat terrain within which a point is ground
_BAND_PER_RISE = 1.5  # times the terrain's rise over one point spacing, added to the band
_MAX_BAND_SPACING = 1  # metres; sparser points widen the band no further
_MAX_BAND_SLOPE = 3  # rise over run; a steeper slope widens the band no further
_BREAKLINE_RISE = 0.4  # cell widths by which a breakline stands over the smoothed terrain
_GUESSED_HEIGHT = 18  # metres that a closed canopy is taken to stand over unseen ground
_CANOPY_CELL = 16  # metres; wide enough to smooth single crowns out of the canopy's surface
_CANOPY_TOLERANCE = 15  # metres from that surface; farther points are birds or gaps


@dataclass(frozen=True)
class Terrain:
    """A tile's terrain model, and where the model can be trusted."""

    z: Raster  # elevation, defined under every point, if only by a guess
    distance: Raster  # metres to real ground
    known: Raster  # `z`, with NaN where it is a guess
    band: Raster  # metres from `z` within which a point is ground; NaN where `z` is a guess


def filter_ground(name: str, points: np.ndarray, weights: np.ndarray, tile: Tile) -> Surface:
    """Return the surface through the ground that the filter called `name` finds in the points.

    Noise under the ground is removed first, since the filter would hang from it. Afterwards,
    canopy that passed for ground is removed, and the breaklines that the filter cut are restored.
    """
    extent, cell, spacing = tile.extent, tile.profile.terrain_cell, tile.profile.spacing
    lowest = lowest_in_cells(points, points[:, 2], extent, cell)
    usable = (lowest >= 0) & ~find_pits(take_or(points[:, 2], lowest, np.inf), cell, spacing)
    minima = lowest[usable if usable.any() else lowest >= 0]
    ground = minima[FILTERS[name](points.take(minima, axis=0), extent, cell, spacing, tile.device)]
    if not tile.profile.multiple_returns:
        ground = ground[find_supported(points.take(ground, axis=0), points, extent, cell, spacing)]
    ground = extend_to_breaklines(points, lowest, ground, cell)
    return fit_surface(points.take(ground, axis=0), extent, cell)


def complete_terrain(surface: Surface, points: np.ndarray, tile: Tile) -> Terrain:
    """Guess the terrain where no ground is near, so that crowns there can still be told apart."""
    z, distance, cell = surface.z.values, surface.distance.values, surface.z.cell
    trusted = max(_TRUSTED_DISTANCE, _TRUSTED_CELLS * cell)
    if surface.distance.nearest(points).max(initial=0) > trusted:
        guess = _guess_terrain(points, surface.z, tile.extent)
        blend = np.clip(distance / trusted - 1, 0, 1)
        z = np.where(blend > 0, (1 - blend) * np.nan_to_num(z) + blend * guess, z)
    z = np.nan_to_num(z)  # under points that are not used, there may be nothing even to guess from
    # A point on a slope is farther from the raster than a point on the flat, the more so if sparse.
    slope = np.minimum(Raster(z, cell).slope().values, _MAX_BAND_SLOPE)
    band = _BAND + _BAND_PER_RISE * min(tile.profile.spacing, _MAX_BAND_SPACING) * slope
    # At the top of a cliff, the raster is part of the way down, so the band spans the step.
    at_breakline = dilate(z - smooth(z, 2)) > _BREAKLINE_RISE * cell
    band = np.where(at_breakline, np.maximum(band, dilate(z, 2) + dilate(-z) + _BAND), band)
    known, band = (np.where(distance <= trusted, layer, np.float32("nan")) for layer in (z, band))
    return Terrain(Raster(z, cell), surface.distance, Raster(known, cell), Raster(band, cell))


def _guess_terrain(points: np.ndarray, grid: Raster, extent: Extent) -> np.ndarray:
    """Return, for each cell of `grid`, the elevation a usual tree height under the canopy."""
    highest = lowest_in_cells(points, -points[:, 2], extent, 1)
    tops = points[highest[highest >= 0]]
    residuals = fit_surface(tops, extent, _CANOPY_CELL).z.bilinear(tops) - tops[:, 2]
    canopy = fit_surface(tops[abs(residuals) < _CANOPY_TOLERANCE], extent, _CANOPY_CELL).z
    elevations = canopy.bilinear(grid.centres(np.arange(grid.values.size)))
    return elevations.reshape(grid.values.shape) - _GUESSED_HEIGHT
