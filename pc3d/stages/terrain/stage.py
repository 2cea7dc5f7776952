"""The stage that finds each tile's terrain from the cloud itself."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.stage import Job, TileStage
from pc3d.engine.store import GROUND_POINTS
from pc3d.engine.tile import Tile
from pc3d.errors import Pc3dError
from pc3d.grid import Raster, raster_shape
from pc3d.point_classes import GROUND, KEPT, NOISE, WATER
from pc3d.profile import Profile
from pc3d.stages.noise.stage import Strays
from pc3d.stages.terrain.ground import FILTERS, Terrain, complete_terrain, filter_ground
from pc3d.stages.terrain.surface import Surface, fit_surface
from pc3d.stages.thinning import VoxelCloud
from pc3d.tree_table import MAX_TREE_HEIGHT

MIN_MEDIAN_HEIGHT = -2  # metres; if most points lie deeper, the terrain is wrong

_NOTED_NOISE = 0.02  # the share of the points
_NOTED_UNKNOWN = 0.01  # the share of the points that have no height


@dataclass(frozen=True)
class GroundRules:
    """What the source of the terrain means for the classes that the input has."""

    ignores_ground_class: bool  # points that the input classes as ground can be part of a tree
    classifies_ground: bool  # the terrain decides which points are ground


def choose_ground(profile: Profile) -> str:
    """Return the source of the ground that `--ground auto` picks for a survey."""
    if profile.normalised:
        return "none"
    return "keep" if profile.ground_class else "csf"


@dataclass
class FindTerrain(TileStage):
    """Puts a `Terrain` and its `GroundRules`, and adds the raster `dtm`."""

    timer = "ground"
    source: str  # a value of --ground

    def check(self, job: Job) -> None:
        job.tile_activity, runs = "Finding the ground", job.survey.store.runs
        if self.source == "keep" and len(runs) and not runs[:, GROUND_POINTS].any():
            raise Pc3dError(
                f"{job.name}: --ground keep needs points of class 2, and there are none"
            )
        if self.source == "auto":
            self.source = choose_ground(job.survey.profile)

    def process_tile(self, tile: Tile) -> None:
        terrain, is_filtered = self.find_terrain(tile), self.source in FILTERS
        lacks_class = self.source != "keep" and not tile.profile.ground_class
        tile.put(terrain)
        tile.put(GroundRules(is_filtered, is_filtered or lacks_class))
        tile.rasters["dtm"] = tile.get(VoxelCloud).coverage.mask(terrain.known)

    def find_terrain(self, tile: Tile) -> Terrain:
        """Return a tile's terrain, with a guess wherever no ground is near."""
        cloud = tile.get(VoxelCloud)
        is_usable = tile.get(Strays).may_be_ground
        bottoms = tile.points.xyz.take(cloud.voxels.bottom[is_usable], axis=0)
        surface = self.find_surface(tile, bottoms, cloud.voxels.weight[is_usable])
        return complete_terrain(surface, bottoms, tile)

    def find_surface(self, tile: Tile, bottoms: np.ndarray, weights: np.ndarray) -> Surface:
        """Return the surface of the ground, given the lowest point and weight of each voxel."""
        if self.source in FILTERS:
            return filter_ground(self.source, bottoms, weights, tile)
        cell, roles = tile.profile.terrain_cell, tile.points.roles
        if self.source == "keep":
            ground = tile.points.xyz.compress((roles == GROUND) | (roles == WATER), axis=0)
            return fit_surface(ground, tile.extent, cell)
        zero = Raster(np.zeros(raster_shape(tile.extent, cell), np.float32), cell)
        return Surface(zero, zero)  # the cloud is normalised already

    def merge(self, job: Job) -> None:
        """Refuse heights that no forest has, which mean a wrong terrain."""
        heights, _ = job.merged.sample
        if len(known := heights[~np.isnan(heights)]):
            self.check_level(job, *np.percentile(known, [2, 50]))

    def check_level(self, job: Job, low: float, median: float) -> None:
        """Refuse a cloud whose low and median heights show that the terrain is wrong."""
        was_asked_for = self.source == "none" and not job.survey.profile.normalised
        if was_asked_for and (median < MIN_MEDIAN_HEIGHT or low > MAX_TREE_HEIGHT / 2):
            raise Pc3dError(
                f"{job.name}: --ground none needs heights above ground, but Z is near {median:.0f}"
            )

    def finish(self, job: Job) -> None:
        job.record["settings"] |= {"ground": self.source, "dtm_offset": None}
        (heights, classes), trees = job.merged.sample, job.merged.tree_count
        is_dtm = self.source == "dtm"
        if not np.isnan(heights).all() and (noise := np.mean(classes == NOISE)) > _NOTED_NOISE:
            suspect = "the terrain model for gaps and for its datum" if is_dtm else "the result"
            job.notes.append(
                f"{noise:.0%} of the points were taken for noise, which is a lot. Check {suspect}."
            )
        advice = f"Pass a terrain model{' that covers them' if is_dtm else ''} with --dtm."
        is_unknown = np.isnan(heights) & (classes != KEPT)
        if blank := trees - job.merged.valid_rows("height_m"):
            job.notes.append(
                f"{blank:,} of {trees:,} trees have no height, because no ground was seen near "
                f"them. {advice}"
            )
        elif len(is_unknown) and (share := is_unknown.mean()) > _NOTED_UNKNOWN:
            job.notes.append(f"No ground was seen near {share:.0%} of the points. {advice}")
