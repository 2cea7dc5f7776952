"""The stages that take a tile's voxels to heights above ground, and back to labelled points."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.engine.stage import TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import cell_indices
from pc3d.point_classes import FREE, GROUND, GROUND_CLASS, KEPT, NOISE, OTHER, UNUSED
from pc3d.stages.noise.floating import find_floating
from pc3d.stages.noise.stage import Strays
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.terrain.stage import GroundRules
from pc3d.stages.thinning import VoxelCloud

_LOWEST_FOLIAGE = 1.0  # metres; lower points belong to no tree, unless the user asks for seedlings
_BATCH_SIZE = 100_000  # points, few enough to stay in the processor's cache
_LOW_NOISE_DEPTH = 0.7  # metres under twice the ground's band; a deeper point is noise


@dataclass(frozen=True)
class NormalisedCloud:
    """The voxels of a `VoxelCloud`, measured from the ground."""

    points: np.ndarray  # (m, 3): x, y and height above ground
    is_noise: np.ndarray
    may_be_tree: np.ndarray  # by its class, and because it is not noise
    floor: float  # metres; no tree reaches lower


@dataclass
class Normalise(TileStage):
    """Puts a `NormalisedCloud`, in which strays, birds and fog are marked as noise."""

    timer = "noise"
    min_height: float = 2.0  # of a tree, in metres

    def process_tile(self, tile: Tile) -> None:
        cloud = tile.get(VoxelCloud)
        points = tile.points.xyz.take(cloud.voxels.top, axis=0)
        elevations = points[:, 2].copy()
        points[:, 2] -= tile.get(Terrain).z.bilinear(points)
        is_stray = tile.get(Strays).is_stray & (points[:, 2] > _LOWEST_FOLIAGE)
        weights = cloud.voxels.weight * ((cloud.roles != UNUSED) & ~is_stray)
        is_noise = find_floating(points, elevations, weights, tile.extent, tile.profile.spacing)
        is_noise |= is_stray
        is_free = cloud.roles == FREE
        if tile.get(GroundRules).ignores_ground_class:
            is_free |= cloud.roles == GROUND
        floor = _LOWEST_FOLIAGE
        if tile.profile.shows_crowns:
            floor = min(floor, float(self.min_height) / 2)
        tile.put(NormalisedCloud(points, is_noise, is_free & ~is_noise, floor))


class LabelPoints(TileStage):
    """Gives each point of the core its height, its class and the tree of its voxel."""

    timer = "label"

    def process_tile(self, tile: Tile) -> None:
        cloud, normalised = tile.get(VoxelCloud), tile.get(NormalisedCloud)
        terrain, reclassify = tile.get(Terrain), tile.get(GroundRules).classifies_ground
        roles, trees, is_noise = cloud.roles, cloud.labels, normalised.is_noise
        floor, count = normalised.floor, len(tile.core_points)
        tile.heights, tile.classes = np.empty(count, np.float32), np.empty(count, np.uint8)
        tile.labels = np.empty(count, np.int32)
        tile.is_guess = np.empty(count, bool)
        guessed_cells = np.isnan(terrain.known.values)
        for start in range(0, count, _BATCH_SIZE):
            batch = np.s_[start : start + _BATCH_SIZE]
            xyz = tile.points.xyz.take(tile.core_points[batch], axis=0)
            voxels = cloud.voxels.point_voxels.take(tile.core_points[batch])
            heights, classes, labels = tile.heights[batch], tile.classes[batch], tile.labels[batch]
            cells = cell_indices(xyz, terrain.z.values.shape, terrain.z.cell)
            heights[:], bands = xyz[:, 2] - terrain.z.bilinear(xyz), terrain.band.values.take(cells)
            tile.is_guess[batch] = is_guess = guessed_cells.take(cells)
            _classify(
                voxels,
                roles,
                is_noise,
                trees,
                bands,
                is_guess,
                reclassify,
                floor,
                heights,
                classes,
                labels,
            )


@serial
def _classify(
    voxels: np.ndarray,
    voxel_roles: np.ndarray,
    voxel_is_noise: np.ndarray,
    voxel_labels: np.ndarray,
    bands: np.ndarray,
    is_guess: np.ndarray,
    reclassify: bool,
    floor: float,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fill in `classes` and `labels`, and blank the `heights` that are far from any ground."""
    for i in range(len(voxels)):
        role, height, band = voxel_roles[voxels[i]], heights[i], bands[i]
        is_sunken = (height < -2 * band - _LOW_NOISE_DEPTH) & (not is_guess[i])
        is_noise = voxel_is_noise[voxels[i]] | is_sunken
        new_class = NOISE if is_noise else GROUND_CLASS if reclassify & (height < band) else OTHER
        classes[i] = KEPT if (role == UNUSED) | ((role == GROUND) & (not reclassify)) else new_class
        labels[i] = voxel_labels[voxels[i]] if (new_class == OTHER) & (height > floor) else -1
        heights[i] = np.nan if np.isnan(band) else height
