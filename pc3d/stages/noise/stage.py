"""The stage that finds stray points, before they can mislead the search for the ground."""

from dataclasses import dataclass, field

import numpy as np

from pc3d.engine.stage import Job, Stage, TileStage
from pc3d.engine.tile import Tile
from pc3d.errors import Pc3dError
from pc3d.point_classes import NOISE, UNUSED
from pc3d.stages.noise.background import Histogram
from pc3d.stages.noise.clumps import find_sunken
from pc3d.stages.noise.echoes import measure_echo_rate
from pc3d.stages.noise.support import find_false_echoes, find_unsupported, sort_into_columns
from pc3d.stages.thinning import VoxelCloud
from pc3d.tree_table import MAX_TREE_HEIGHT

_MAX_NOISE_RATIO = 0.6  # of the noise at the height of trees to the real points, in a sparse cloud
_SPARSE_DENSITY = 1.5  # real points per m2; a denser crown stands out from any background


@dataclass(frozen=True)
class Strays:
    """Which voxels of a `VoxelCloud` can be relied on."""

    may_be_ground: np.ndarray  # usable, and too well supported to be a false echo
    is_stray: np.ndarray  # the background explains the voxel, unless it turns out to be ground


@dataclass
class FindStrays(TileStage):
    """Puts the `Strays`. Only a cloud with a background needs the tests of single points."""

    timer = "noise"
    echo_rate: float = field(default=0.0, init=False)  # points per m3 under the ground

    def prepare(self, job: Job) -> None:
        self.echo_rate = measure_echo_rate(job.survey, job.runner)

    def process_tile(self, tile: Tile) -> None:
        cloud, extent, spacing = tile.get(VoxelCloud), tile.extent, tile.profile.spacing
        usable = cloud.roles != UNUSED
        points = tile.points.xyz.take(cloud.voxels.bottom[usable], axis=0)
        weights = cloud.voxels.weight[usable]
        histogram = Histogram(points, weights, extent, spacing)
        background = histogram.measure_background()
        is_stray = np.zeros(len(cloud.roles), bool)
        if self.echo_rate or background.values.any():
            columns, rates = sort_into_columns(points, extent), background.nearest(points)
            spacings = histogram.measure_spacing(background).nearest(points)
            is_stray[usable] = unsupported = find_unsupported(columns, rates, spacings)
            echoes, surface = find_false_echoes(columns, np.maximum(rates, self.echo_rate), spacing)
            kept = surface | ~(echoes | unsupported)
            usable[usable] = kept
            histogram = Histogram(points[kept], weights[kept], extent, spacing)
        is_isolated, floors = histogram.find_isolated()
        if is_isolated.all():  # a handful of points are all the ground that there is
            is_isolated[:] = False
        usable[usable] = ~(is_isolated | find_sunken(histogram, floors))
        tile.put(Strays(may_be_ground=usable, is_stray=is_stray))


class CheckNoise(Stage):
    """Refuses a cloud whose crowns have too few points to be told from its noise."""

    def merge(self, job: Job) -> None:
        heights, classes, _ = job.merged.sample
        if not job.survey.profile.shows_crowns or not len(classes):
            return
        is_noise = classes == NOISE
        real = np.mean(~is_noise)
        aloft = np.mean(is_noise & (heights > 0) & (heights < MAX_TREE_HEIGHT))
        density = real * job.survey.profile.density
        if aloft > _MAX_NOISE_RATIO * real and density < _SPARSE_DENSITY:
            raise Pc3dError(
                f"{job.name}: {1 - real:.0%} of the points are noise, and the other "
                f"{density:.1f} points/m2 are too few to tell crowns from that noise. Use a "
                "delivery in which the supplier has removed the noise, or given it class 7 or 18"
            )
