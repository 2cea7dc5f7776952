"""The stage that finds stray points, before they can mislead the search for the ground."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.stage import TileStage
from pc3d.engine.tile import Tile
from pc3d.point_classes import UNUSED
from pc3d.stages.noise.outliers import find_isolated
from pc3d.stages.thinning import VoxelCloud


@dataclass(frozen=True)
class Strays:
    """Which voxels of a `VoxelCloud` can be relied on."""

    may_be_ground: np.ndarray  # usable, and too well supported to be a false echo


class FindStrays(TileStage):
    """Puts the `Strays`."""

    timer = "noise"

    def process_tile(self, tile: Tile) -> None:
        cloud = tile.get(VoxelCloud)
        is_usable = cloud.roles != UNUSED
        points = tile.points.xyz.take(cloud.voxels.bottom[is_usable], axis=0)
        weights, spacing = cloud.voxels.weight[is_usable], tile.profile.spacing
        is_isolated = find_isolated(points, weights, tile.extent, spacing)
        if not is_isolated.all():  # a handful of points are all the ground that there is
            is_usable[is_usable] = ~is_isolated
        tile.put(Strays(may_be_ground=is_usable))
