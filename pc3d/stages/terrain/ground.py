"""A tile's terrain, by whichever means the job has settled on."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device
from pc3d.grid import Extent, Raster, dilate, lowest_in_cells, raster_shape, smooth, take_or
from pc3d.profile import Profile
from pc3d.stages.terrain.breaklines import reach_brinks
from pc3d.stages.terrain.csf import drop_cloth
from pc3d.stages.terrain.outliers import find_isolated
from pc3d.stages.terrain.pits import find_pits
from pc3d.stages.terrain.ptd import densify
from pc3d.stages.terrain.support import find_supported
from pc3d.stages.terrain.surface import Surface, fit_surface

FILTERS = {"csf": drop_cloth, "ptd": densify}
TRUSTED = 15  # metres from real ground; farther away, the terrain is a guess

_BRINK = 0.4  # metres that a cell stands over the smoothed terrain
_GUESSED_HEIGHT = 18  # metres that a closed canopy is taken to stand


@dataclass(frozen=True)
class Terrain:
    z: Raster  # defined under every point, if only by a guess
    distance: Raster  # to real ground
    known: Raster  # `z`, and NaN where it is a guess
    band: Raster  # how far from `z` a point may be and still be ground; NaN likewise


def filter_ground(
    name: str,
    points: np.ndarray,
    weights: np.ndarray,
    extent: Extent,
    profile: Profile,
    device: Device,
) -> Surface:
    cell, spacing = profile.terrain_cell, profile.spacing
    points = points.compress(~find_isolated(points, weights, extent, spacing), axis=0)
    lowest = lowest_in_cells(points, points[:, 2], extent, cell)
    solid = (lowest >= 0) & ~find_pits(take_or(points[:, 2], lowest, np.inf), cell, spacing)
    nodes = lowest[solid if solid.any() else lowest >= 0]
    ground = nodes[FILTERS[name](points.take(nodes, axis=0), extent, cell, spacing, device)]
    if not profile.multiple_returns:
        ground = ground[find_supported(points.take(ground, axis=0), points, extent, cell, spacing)]
    ground = reach_brinks(points, lowest, ground, cell)
    return fit_surface(points.take(ground, axis=0), extent, cell)


def flat_surface(extent: Extent, cell: float) -> Surface:
    zero = Raster(np.zeros(raster_shape(extent, cell), np.float32), cell)
    return Surface(zero, zero)


def complete_terrain(
    surface: Surface, points: np.ndarray, extent: Extent, spacing: float
) -> Terrain:
    """Guess the terrain where no ground is near, so that crowns there can still be told apart."""
    z, distance, cell = surface.z.values, surface.distance.values, surface.z.cell
    trusted = max(TRUSTED, 4 * cell)
    if surface.distance.nearest(points).max(initial=0) > trusted:
        guess = _guess(points, surface.z, extent)
        share = np.clip(distance / trusted - 1, 0, 1)
        z = np.where(share > 0, (1 - share) * np.nan_to_num(z) + share * guess, z)
    z = np.nan_to_num(z)  # under points that are not used, there may be nothing even to guess from
    # A point on a slope is farther from a raster than one on the flat, the more so if sparse.
    band = 0.3 + 1.5 * min(spacing, 1) * np.minimum(Raster(z, cell).slope().values, 3)
    # On the brink of a cliff, the raster is part of the way down.
    brink = dilate(z - smooth(z, 2)) > _BRINK * cell
    band = np.where(brink, np.maximum(band, dilate(z, 2) + dilate(-z) + 0.3), band)
    known, band = (np.where(distance <= trusted, one, np.float32("nan")) for one in (z, band))
    return Terrain(Raster(z, cell), surface.distance, Raster(known, cell), Raster(band, cell))


def _guess(points: np.ndarray, like: Raster, extent: Extent) -> np.ndarray:
    """A usual height under the canopy's smoothed surface."""
    highest = lowest_in_cells(points, -points[:, 2], extent, 1)
    canopy = points[highest[highest >= 0]]
    # Twice, the second time without the birds and the gaps.
    canopy = canopy[abs(fit_surface(canopy, extent, 16).z.bilinear(canopy) - canopy[:, 2]) < 15]
    surface = fit_surface(canopy, extent, 16).z.bilinear(like.centres(np.arange(like.values.size)))
    return surface.reshape(like.values.shape) - _GUESSED_HEIGHT
