"""The stages that take a tile's voxels to heights above ground, and back to labelled points."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.stage import TileStage
from pc3d.engine.tile import Tile
from pc3d.point_classes import FREE, GROUND, UNUSED
from pc3d.stages.terrain.classification import classify_points
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.terrain.outliers import find_floating
from pc3d.stages.terrain.stage import GroundRules
from pc3d.stages.thinning import VoxelCloud

_LOWEST_FOLIAGE = 1  # metres; lower points belong to no tree, unless the user asks for seedlings


@dataclass(frozen=True)
class NormalisedCloud:
    """The voxels of a `VoxelCloud`, measured from the ground."""

    points: np.ndarray  # (m, 3): x, y and height above ground
    is_noise: np.ndarray
    may_be_tree: np.ndarray  # by its class, and because it is not noise
    floor: float  # metres; no tree reaches lower


@dataclass
class Normalise(TileStage):
    """Puts a `NormalisedCloud`, in which birds and haze are marked as noise."""

    timer = "noise"
    min_height: float = 2.0  # of a tree, in metres

    def process_tile(self, tile: Tile) -> None:
        cloud = tile.get(VoxelCloud)
        points = cloud.tops.copy()
        points[:, 2] -= tile.get(Terrain).z.bilinear(points)
        weights = np.where(cloud.roles == UNUSED, np.float32(0), cloud.voxels.weight)
        is_noise = find_floating(points, points[:, 2], weights, tile.extent, tile.profile.spacing)
        is_free = cloud.roles == FREE
        if tile.get(GroundRules).ignores_ground_class:
            is_free |= cloud.roles == GROUND
        floor = min(_LOWEST_FOLIAGE, self.min_height / 2)
        tile.put(NormalisedCloud(points, is_noise, is_free & ~is_noise, floor))


class LabelPoints(TileStage):
    """Gives each point of the core its height, its class and the tree of its voxel."""

    timer = "label"

    def process_tile(self, tile: Tile) -> None:
        cloud, normalised = tile.get(VoxelCloud), tile.get(NormalisedCloud)
        tile.heights, tile.classes, tile.labels = classify_points(
            tile.points.xyz,
            tile.core_points,
            cloud.voxels.point_voxels,
            cloud.roles,
            normalised.is_noise,
            cloud.labels,
            tile.get(Terrain),
            tile.get(GroundRules).classifies_ground,
            normalised.floor,
        )
