"""The stage that finds each tile's terrain from the cloud itself."""

from dataclasses import dataclass

import numpy as np

from pc3d.engine.model_cache import load_once
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.store import GROUND_POINTS
from pc3d.engine.tile import Tile
from pc3d.errors import Pc3dError
from pc3d.point_classes import GROUND, KEPT, NOISE, WATER
from pc3d.profile import Profile
from pc3d.stages.noise.stage import Strays
from pc3d.stages.terrain.evidence import LowPoints, gather_low_points
from pc3d.stages.terrain.filters import FILTERS, filter_ground
from pc3d.stages.terrain.ground import Terrain, complete_terrain, level_terrain
from pc3d.stages.terrain.uncertainty import KIND, Assessment, Network, assess_ground, load_network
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
        if self.source == "none":
            return level_terrain(tile.extent, tile.profile.terrain_cell)
        voxels, is_usable = tile.get(VoxelCloud).voxels, tile.get(Strays).may_be_ground
        bottoms = voxels.bottom[is_usable]
        xyz, went_on = tile.points.xyz.take(bottoms, axis=0), tile.points.went_on.take(bottoms)
        points = gather_low_points(
            xyz, voxels.weight[is_usable], went_on, tile.extent, tile.profile
        )
        assessment = self.assess_terrain(tile, points, load_once(load_network, KIND))
        return complete_terrain(assessment, points)

    def assess_terrain(self, tile: Tile, points: LowPoints, network: Network) -> Assessment:
        """Return the surface of the ground, as the terrain network judges it."""
        if self.source in FILTERS:
            ground = filter_ground(self.source, points, tile.device)
            return assess_ground(network, points, ground, "filter")
        roles = tile.points.roles
        ground = tile.points.xyz.compress((roles == GROUND) | (roles == WATER), axis=0)
        return assess_ground(network, points, ground, "class")

    def merge(self, job: Job) -> None:
        """Refuse heights that no forest has, which mean a wrong terrain."""
        heights = job.merged.sample.heights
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
        (heights, classes, is_guess), trees = job.merged.sample, job.merged.tree_count
        is_dtm = self.source == "dtm"
        if not np.isnan(heights).all() and (noise := np.mean(classes == NOISE)) > _NOTED_NOISE:
            suspect = "the terrain model for gaps and for its datum" if is_dtm else "the result"
            job.notes.append(
                f"{noise:.0%} of the points were taken for noise, which is a lot. Check {suspect}."
            )
        cause = "the ground was not seen clearly enough"
        advice = "Pass a terrain model with --dtm."
        if is_dtm:
            cause = "the terrain model has a gap or disagrees with the cloud's ground"
            advice = "Pass a better terrain model with --dtm."
        is_unknown = (np.isnan(heights) | is_guess) & (classes != KEPT)
        if blank := trees - job.merged.valid_rows("height_m"):
            job.notes.append(
                f"{blank:,} of {trees:,} trees have no height, because {cause} under them. {advice}"
            )
        elif len(is_unknown) and (share := is_unknown.mean()) > _NOTED_UNKNOWN:
            job.notes.append(f"{share:.0%} of the points have no height, because {cause}. {advice}")
