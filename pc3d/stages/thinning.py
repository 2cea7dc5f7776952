"""The stage that thins a tile's points to voxels, on which the later stages work."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.stage import TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import Raster
from pc3d.point_classes import UNUSED
from pc3d.stages.terrain.coverage import Coverage, find_coverage
from pc3d.voxels import VOXEL, Voxels, voxelize


@dataclass(frozen=True)
class VoxelCloud:
    """A tile's voxels, and where the tile has data."""

    voxels: Voxels
    roles: np.ndarray
    labels: np.ndarray  # each voxel's tree, or -1
    coverage: Coverage


class Thin(TileStage):
    """Puts a `VoxelCloud`, and adds the raster `scanned`, which is 1 where there are data."""

    timer = "thin"

    def process_tile(self, tile: Tile) -> None:
        xyz = tile.points.xyz
        voxels = voxelize(xyz, np.ones(len(xyz), np.float32), VOXEL, tile.points.roles)
        roles = tile.points.roles.take(voxels.top)
        usable = xyz.take(voxels.top[roles != UNUSED], axis=0)
        coverage = find_coverage(usable, tile.extent, tile.profile.spacing)
        tile.put(VoxelCloud(voxels, roles, np.full(len(roles), -1, np.int32), coverage))
        ones = np.ones(coverage.scanned.values.shape, np.float32)
        tile.rasters["scanned"] = coverage.mask(Raster(ones, coverage.scanned.cell))
