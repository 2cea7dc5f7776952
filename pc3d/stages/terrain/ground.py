"""Turns a judged ground surface into a tile's terrain model."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import Extent, Raster, dilate, lowest_in_cells, raster_shape, smooth
from pc3d.stages.terrain.evidence import LowPoints
from pc3d.stages.terrain.surface import fit_surface
from pc3d.stages.terrain.uncertainty import Assessment

_REACH = 15  # metres from ground points; farther away, the terrain is a guess however it looks
_REACH_CELLS = 4  # the same distance in cells, where that is farther
_BAND = 0.3  # metres from flat terrain within which a point is ground
_MAX_BAND_RUN = 3  # metres from a ground point; a greater distance widens the band no further
_MAX_BAND_SPACING = 1  # metres; sparser points widen the band no further
_MAX_BAND_SLOPE = 3  # rise over run; a steeper slope widens the band no further
_BREAKLINE_RISE = 0.4  # times a cell or two point spacings: a breakline over the smoothed terrain
_GUESSED_HEIGHT = 18  # metres that a closed canopy is taken to stand over unseen ground
_CANOPY_CELL = 16  # metres; wide enough to smooth single crowns out of the canopy's surface
_CANOPY_TOLERANCE = 15  # metres from that surface; farther points are birds or gaps


@dataclass(frozen=True)
class Terrain:
    """A tile's terrain model, and where the model can be trusted."""

    z: Raster  # elevation, defined under every point, if only by a guess
    distance: Raster  # metres to real ground
    known: Raster  # `z`, with NaN where it may be more than 2 m wrong
    # Metres from `z` within which a point is ground: NaN far from any ground points, and minus
    # infinity where `z` is surely wrong.
    band: Raster


def level_terrain(extent: Extent, cell: float) -> Terrain:
    """Return the terrain of a cloud that is already normalised."""
    zero = Raster(np.zeros(raster_shape(extent, cell), np.float32), cell)
    return Terrain(zero, zero, zero, Raster(zero.values + np.float32(_BAND), cell))


def complete_terrain(assessment: Assessment, points: LowPoints) -> Terrain:
    """Guess the terrain where no ground is near, so that crowns there can still be told apart."""
    surface, profile = assessment.surface, points.profile
    z, distance, cell = surface.z.values, surface.distance.values, surface.z.cell
    reach = max(_REACH, _REACH_CELLS * cell)
    if ((distance > reach) & (points.lowest >= 0)).any():
        guess = _guess_terrain(points.xyz, surface.z, points.extent)
        blend = np.clip(distance / reach - 1, 0, 1)
        z = np.where(blend > 0, (1 - blend) * np.nan_to_num(z) + blend * guess, z)
    z = np.nan_to_num(z)  # under points that are not used, there may be nothing even to guess from
    in_reach, nan = distance <= reach, np.float32("nan")
    band = _ground_band(Raster(z, cell), distance, profile.spacing)
    band = np.where(assessment.may_be_ground(profile), band, -np.inf)
    band = np.where(in_reach, _span_breaklines(band, Raster(z, cell), profile.spacing), nan)
    known = np.where(in_reach & assessment.is_reliable(profile), z, nan)
    return Terrain(Raster(z, cell), surface.distance, Raster(known, cell), Raster(band, cell))


def _ground_band(terrain: Raster, distance: np.ndarray, spacing: float) -> np.ndarray:
    """Return the metres from the terrain within which a point is ground, for each cell.

    Steep ground is rough, so it strays from the terrain, the more so between distant points.
    """
    slope = np.minimum(terrain.slope().values, _MAX_BAND_SLOPE)
    run = terrain.cell / 2 + np.minimum(distance, _MAX_BAND_RUN)
    return _BAND + min(spacing, _MAX_BAND_SPACING) * slope * run


def _span_breaklines(band: np.ndarray, terrain: Raster, spacing: float) -> np.ndarray:
    """Widen the band to span the step at the top of a cliff, where the raster is part way down."""
    z = terrain.values
    is_edge = z - smooth(z, 2) > _BREAKLINE_RISE * max(terrain.cell, 2 * spacing)
    if not is_edge.any():
        return band
    return np.where(dilate(is_edge), np.maximum(band, dilate(z, 2) + dilate(-z) + _BAND), band)


def _guess_terrain(points: np.ndarray, grid: Raster, extent: Extent) -> np.ndarray:
    """Return, for each cell of `grid`, the elevation a usual tree height under the canopy."""
    highest = lowest_in_cells(points, -points[:, 2], extent, 1)
    tops = points[highest[highest >= 0]]
    residuals = fit_surface(tops, extent, _CANOPY_CELL).z.bilinear(tops) - tops[:, 2]
    canopy = fit_surface(tops[abs(residuals) < _CANOPY_TOLERANCE], extent, _CANOPY_CELL).z
    elevations = canopy.bilinear(grid.centres(np.arange(grid.values.size)))
    return elevations.reshape(grid.values.shape) - _GUESSED_HEIGHT
