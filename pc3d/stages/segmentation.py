"""The stages that model a tile's canopy and divide the canopy into trees."""

import os
from dataclasses import dataclass, field, replace

import numpy as np

from pc3d.canopy import Canopy, model_canopy
from pc3d.engine.model_cache import load_once, model_version
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.engine.tiling import TileCost
from pc3d.io.models import portable_name
from pc3d.methods.base import Labels, Method
from pc3d.methods.cleanup import clean_up
from pc3d.profile import MIN_DENSITY, Profile, format_significant
from pc3d.stages.normalisation import NormalisedCloud
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.thinning import VoxelCloud


@dataclass(frozen=True)
class CanopyVoxels:
    """The index of the voxel that each point of the `Canopy` stands for."""

    indices: np.ndarray


class ModelCanopy(TileStage):
    """Puts a `Canopy` and its `CanopyVoxels`, and adds the raster `chm`."""

    timer = "canopy"

    def process_tile(self, tile: Tile) -> None:
        cloud, normalised, profile = tile.get(VoxelCloud), tile.get(NormalisedCloud), tile.profile
        lowest = np.fmax(normalised.floor, tile.get(Terrain).band.nearest(normalised.points))
        indices = np.flatnonzero(normalised.may_be_tree & (normalised.points[:, 2] > lowest))
        points, weights = normalised.points.take(indices, axis=0), cloud.voxels.weight.take(indices)
        canopy = model_canopy(points, weights, tile.extent, profile.canopy_cell, profile.spacing)
        elevations = tile.points.xyz[cloud.voxels.top.take(indices), 2]
        tile.put(replace(canopy, buffered_box=tile.buffered, elevations=elevations))
        tile.put(CanopyVoxels(indices))
        tile.rasters["chm"] = cloud.coverage.mask(canopy.chm, tile.rasters["dtm"])


@dataclass
class SegmentTrees(TileStage):
    """Puts the `Segments` that a method finds in the `Canopy`, without scraps and roofs."""

    timer = "segment"
    method: Method
    min_height: float  # metres
    version: str = field(init=False)  # of the method's models
    finds_trees: bool = field(default=False, init=False)  # a sparse cloud shows no trees

    def __post_init__(self) -> None:
        names = (option.name for option in self.method.declared() if option.kind is os.PathLike)
        models = {name: getattr(self.method, name) for name in names if getattr(self.method, name)}
        self.version = model_version(*models.values())
        load_once(_prepared, self.version, self.method)  # so that a fault shows at once
        portable = {name: portable_name(model) for name, model in models.items()}
        self.method = replace(self.method, **portable)

    def prepare(self, job: Job) -> None:
        self.finds_trees = job.survey.profile.shows_crowns
        if self.finds_trees:
            job.tile_activity = "Finding trees"
        job.notes += describe_sparseness(job.survey.profile)

    def cost(self) -> TileCost:
        method = self.method
        if not self.finds_trees:
            return TileCost()
        return TileCost(0, method.bytes_per_m2, 0, method.kernel_seconds, method.buffer)

    def process_tile(self, tile: Tile) -> None:
        canopy = tile.get(Canopy)
        if self.finds_trees and len(canopy.points):
            labels = load_once(_prepared, self.version, self.method)(canopy, tile.device)
        else:
            labels = Labels(np.full(len(canopy.points), -1, np.int32))
        tile.put(clean_up(canopy, labels, self.min_height))

    def finish(self, job: Job) -> None:
        if self.finds_trees and not job.merged.tree_count:
            job.notes.append(
                f"Nothing that looks like a tree stands {self.min_height:g} m above the ground."
            )


def describe_sparseness(profile: Profile) -> list[str]:
    """Return a note if a survey has points, but too few to show crowns."""
    if profile.shows_crowns or not profile.area:
        return []
    return [
        f"At {format_significant(profile.density, 2)} points/m2 the cloud is too sparse to show "
        f"crowns, so no trees are listed. Crowns need {MIN_DENSITY:g} points/m2."
    ]


def _prepared(method: Method) -> Method:
    """Load the models into a copy, so that the method that is sent to workers stays small."""
    copy = replace(method)
    copy.prepare()
    return copy
