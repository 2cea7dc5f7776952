"""Segmenting the two surveys of a comparison, with the stages that only a comparison needs."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from pc3d import progress
from pc3d.canopy import Canopy
from pc3d.engine.stage import Job, Stage, TileStage
from pc3d.engine.tile import Tile
from pc3d.engine.workspace import file_stamp
from pc3d.errors import IncompleteError, Pc3dError
from pc3d.grid import Raster
from pc3d.io.frame import Frame
from pc3d.io.las_reader import Cloud
from pc3d.io.las_writer import PointStatistics
from pc3d.io.layers import Layer
from pc3d.io.mosaic import Mosaic
from pc3d.jobs.compare.coregistration import MAX_SHIFT, ReadCoregistered, ReferenceSurvey
from pc3d.jobs.compare.pairing import SIDES
from pc3d.jobs.compare.sides import ComparedInput, CompareOptions, header_extent
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import run_segmentation, segment_stages
from pc3d.result import Segmentation
from pc3d.stages.normalisation import LabelPoints
from pc3d.stages.reading import ReadSurvey, read_area
from pc3d.stages.terrain.external import MAX_LOW_HEIGHT, ReadTerrain, TerrainRaster
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.terrain.stage import MIN_MEDIAN_HEIGHT, FindTerrain
from pc3d.stages.thinning import VoxelCloud
from pc3d.stages.writers.memory import detach_raster
from pc3d.stages.writers.points import Batches, WritePoints

_SAMPLED_POINTS = 1_000_000  # that each side writes, for the report and the viewer
_TERRAIN_OPTIONS = {"ground", "dtm", "dtm_offset"}


@dataclass
class SegmentedSurvey(Stage):
    """One side of a comparison. As a stage, it keeps the rasters that the comparison needs."""

    rasters: dict[str, Mosaic] = field(default_factory=dict)  # in metres
    frame: Frame = field(init=False)
    result: Segmentation = field(init=False)

    def write(self, job: Job) -> None:
        self.frame = job.survey.frame
        for name in "scanned", "dtm", "surface":
            self.rasters[name] = detach_raster(job, job.merged.mosaic(name))


def segment_both(
    inputs: tuple[ComparedInput, ComparedInput], options: CompareOptions, work: Path
) -> tuple[SegmentedSurvey, SegmentedSurvey]:
    """Segment the first survey, and then the second in the first's frame and on its terrain."""
    first_options, second_options = (_side_options(inputs, side, options, work) for side in (0, 1))
    extents = header_extent(inputs[0], first_options), header_extent(inputs[1], second_options)
    area = extents[0] and extents[1] and _area_near_second(extents[0], extents[1][0], options)
    stages = [*segment_stages(first_options, area), _CanopySurface()]
    with progress.within("Segmenting the first", 0, 2):
        first = _segment(inputs[0], first_options, stages)
    detected, rasters = first.result.run["detected"], first.rasters
    if not detected["area"]:
        raise Pc3dError(f"{inputs[0].name}: the cloud has no usable points")

    reference = ReferenceSurvey(
        inputs[0].name, first.frame, rasters["surface"], rasters["dtm"], detected["normalised"]
    )
    reader = ReadCoregistered(read_area(second_options.area), reference, options.given_shift)
    stages = _substitute(segment_stages(second_options), ReadSurvey, reader)
    if any(np.isfinite(patch.read()).any() for patch in rasters["dtm"].patches):
        path = (work / SIDES[0] / "dtm.tif").absolute()
        own_heights = _OwnHeights(FindTerrain(second_options.ground))
        stages = _substitute(stages, FindTerrain, _TerrainOfFirst(path, 0.0, name=inputs[0].name))
        stages = _substitute(stages, LabelPoints, own_heights, LabelPoints())
    with progress.within("Segmenting the second", 1, 2):
        return first, _segment(inputs[1], second_options, stages)


def _segment(side: ComparedInput, options: SegmentOptions, stages: list[Stage]) -> SegmentedSurvey:
    stages = _substitute(stages, WritePoints, _WriteSample(["treeID", "HeightAboveGround"]))
    survey = SegmentedSurvey()
    try:
        survey.result = run_segmentation(side.source, options, [*stages, survey])
    except IncompleteError as error:
        raise Pc3dError(f"{side.name}: {error}") from None
    return survey


def _substitute(stages: list[Stage], old: type[Stage], *new: Stage) -> list[Stage]:
    return [item for stage in stages for item in (new if isinstance(stage, old) else [stage])]


def _side_options(
    inputs: tuple[ComparedInput, ComparedInput], side: int, options: CompareOptions, work: Path
) -> SegmentOptions:
    """The user's options come first, and then those that a stored result was made with."""
    user = {k: v for k, v in options.non_default().items() if k not in ("shift", "reference")}
    method = next((compared.method for compared in inputs if compared.method), {})  # for both sides
    if user.get("method", method.get("method")) != method.get("method"):
        method = {}
    overridden = _TERRAIN_OPTIONS if user.keys() & _TERRAIN_OPTIONS else set()
    stored = inputs[side].input_settings
    keywords = {name: stored[name] for name in stored if name not in overridden} | method | user
    keywords |= {"output": work / SIDES[side], "overwrite": True, "health": "none"}
    if side == 1:  # the second survey stands on the terrain of the first
        keywords |= {"dtm": None, "dtm_offset": None}
    if not options.output:
        keywords["outputs"] = "dtm"
    return SegmentOptions.from_keywords(keywords)


def _area_near_second(
    first_extent: tuple[Layer, Frame], second: Layer, options: CompareOptions
) -> Layer | None:
    """Return the area to limit the first survey to, if the first reaches beyond the second."""
    first, frame = first_extent
    shift = math.hypot(*(metres or 0 for metres in options.given_shift[:2]))
    second = replace(second, reach=second.reach + shift)
    covered = shapely.union_all(replace(first, reach=0).in_metres(frame))
    second_boxes = replace(second, reach=0).in_metres(frame)
    if not shapely.dwithin(covered, second_boxes, MAX_SHIFT + shift).any():
        raise second.no_overlap_error(frame, first.name, shapely.total_bounds(first.shapes))
    return None if shapely.union_all(second.in_metres(frame)).contains(covered) else second


class _CanopySurface(TileStage):
    """Adds the raster `surface`, the canopy's elevation, to which the second survey is aligned."""

    timer = "label"

    def process_tile(self, tile: Tile) -> None:
        chm = tile.get(Canopy).chm
        ground = tile.get(Terrain).z.bilinear(chm.centres(np.arange(chm.values.size)))
        surface = Raster(chm.values + ground.reshape(chm.values.shape), chm.cell)
        tile.rasters["surface"] = tile.get(VoxelCloud).coverage.mask(surface)


@dataclass
class _TerrainOfFirst(ReadTerrain):
    """Puts the second survey on the terrain of the first, whose datum it already shares."""

    name: str = ""

    def prepare(self, job: Job) -> None:
        frame = job.survey.frame
        self.raster = TerrainRaster(Path(self.path), frame, frame.z.metres)
        self.version = file_stamp(self.path)

    def merge(self, job: Job) -> None:
        heights = job.merged.sample.heights
        if not len(heights := heights[~np.isnan(heights)]):
            return
        low, median = np.percentile(heights, [2, 50])
        if median < MIN_MEDIAN_HEIGHT or low > MAX_LOW_HEIGHT:
            raise Pc3dError(
                f"{job.name}: with that --shift the cloud lies {median:+.0f} m from the terrain of "
                f"{self.name}; the shift is what to add to the second survey"
            )


@dataclass
class _OwnHeights(TileStage):
    """Adds the height that each tree would have had on the terrain of its own survey."""

    timer = "own ground"
    terrain: FindTerrain

    def check(self, job: Job) -> None:
        self.terrain.check(job)

    def process_tile(self, tile: Tile) -> None:
        terrain, tops = self.terrain.find_terrain(tile), tile.points.xyz[tile.tops[tile.owned]]
        heights = (tops[:, 2] - terrain.z.bilinear(tops)).astype(float)
        is_guess = np.isnan(terrain.known.nearest(tops))
        tile.trees["height_own_terrain_m"] = np.where(is_guess, np.nan, heights)


class _WriteSample(WritePoints):
    """Writes only a sample of a large survey's points, since a comparison is about the trees."""

    def prepare(self, job: Job) -> None:
        self.stride = job.survey.count // _SAMPLED_POINTS + 1
        if self.stride > 1:
            self.names = [name.replace("points", "sample", 1) for name in self.names]
            self.select = partial(_select_sample, self.stride)

    def finish(self, job: Job) -> None:
        if self.stride > 1:
            job.record["sample_stride"] = self.stride
        else:
            super().finish(job)


def _select_sample(
    stride: int, cloud: Cloud, statistics: PointStatistics, batches: Batches
) -> tuple[Cloud, PointStatistics, Batches]:
    """The sample is held in memory, so that the header can count its points."""
    sample = []
    for records, fields in batches:
        sampled_fields = {name: array[::stride].copy() for name, array in fields.items()}
        sample.append((records[::stride].copy(), sampled_fields))
    header = cloud.header.copy()
    return_bits = 0b111 if header.point_format.id < 6 else 0b1111  # of byte 14 of a record
    returns = [np.empty(0, np.uint8), *(records[:, 14] & return_bits for records, _ in sample)]
    counts = np.bincount(np.concatenate(returns), minlength=16)
    header.point_count = int(counts.sum())
    return replace(cloud, header=header), replace(statistics, returns=counts), iter(sample)
