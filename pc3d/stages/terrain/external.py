"""The stage that takes the terrain from a raster, whose unit and vertical datum it finds once."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pc3d.engine.sampling import sample_blocks
from pc3d.engine.stage import Job
from pc3d.engine.store import Store, block_corners
from pc3d.engine.survey import Survey
from pc3d.engine.tile import Tile
from pc3d.engine.workspace import file_stamp
from pc3d.errors import Pc3dError
from pc3d.grid import Extent, Raster, dilate, raster_shape
from pc3d.io.crs import check_datum_shift
from pc3d.io.frame import Frame, describe_box
from pc3d.options import PathLike
from pc3d.profile import Profile
from pc3d.stages.terrain.datum import estimate_datum
from pc3d.stages.terrain.evidence import LowPoints
from pc3d.stages.terrain.stage import MIN_MEDIAN_HEIGHT, FindTerrain
from pc3d.stages.terrain.surface import Surface, fill_gaps
from pc3d.stages.terrain.uncertainty import Assessment, Network, assess
from pc3d.tree_table import MAX_TREE_HEIGHT
from pc3d.voxels import BLOCK

MAX_LOW_HEIGHT = 45  # metres; if nearly all points lie higher, the terrain is wrong

_LAND = -500, 9000  # metres; values beyond these are no-data values that the file does not declare
_ABOVE_SEA = 45  # metres; under a cloud that is higher than this, a zero is a gap
_MAX_MISPLACEMENT = 2  # metres; on a slope, a terrain that is further off gives wrong heights
_OTHER_UNIT_GAIN = 1.2  # how much better a unit that the file does not state must fit


@dataclass(frozen=True)
class TerrainRaster:
    """A terrain model on disk, and how to turn its values into a survey's elevations."""

    path: Path
    frame: Frame
    metres_per_unit: float = 1.0
    offset: float = 0.0  # metres to add
    is_offset_measured: bool = False  # on bare ground
    zero_is_gap: bool = False

    def surface(self, corner: np.ndarray, extent: Extent, cell: float) -> Surface:
        """Return the terrain under a tile, with its gaps filled."""
        from pc3d.io.rasters import open_raster, read_terrain

        with open_raster(self.path) as raster:
            values = read_terrain(raster, self.frame, corner, raster_shape(extent, cell), cell)
        return fill_gaps(Raster(self.to_metres(values) + np.float32(self.offset), cell), extent)

    def to_metres(self, values: np.ndarray) -> np.ndarray:
        """Return the raster's values in metres, with NaN in the gaps."""
        metres = values * np.float32(self.metres_per_unit)
        gaps = (metres <= _LAND[0]) | (metres >= _LAND[1]) | (self.zero_is_gap & (values == 0))
        return np.where(dilate(gaps, 3), np.float32("nan"), metres)  # resampling blurs their edges

    def bounds(self) -> Any:
        """Return the raster's bounds on the survey's map."""
        from pc3d.io.rasters import bounds_on_map, open_raster

        with open_raster(self.path) as raster:
            return bounds_on_map(raster, self.frame)


@dataclass
class ReadTerrain(FindTerrain):
    """Does the work of `FindTerrain` with the terrain model that the user gives."""

    source: str = field(default="dtm", init=False)
    path: PathLike
    offset: float | None  # metres to add, or None to measure the offset
    raster: TerrainRaster | None = None
    version: Any = None

    def start(self, job: Job) -> None:
        job.protected_paths.append(self.path)

    def raster_path(self, job: Job) -> Path:
        """Return the path of the raster that holds the terrain."""
        return Path(self.path).absolute()

    def prepare(self, job: Job) -> None:
        from pc3d.io.rasters import crs_of, open_raster

        survey = job.survey
        if not survey.profile.area:
            return
        self.raster = TerrainRaster(self.raster_path(job), survey.frame)
        with open_raster(self.raster.path) as raster:
            crs, centre = crs_of(raster), np.reshape(survey.bounds, (2, 2)).mean(0)
        job.notes += check_datum_shift(str(self.path), crs, survey.frame, centre, _MAX_MISPLACEMENT)
        if not len(runs := survey.runs_under(self.raster.bounds())):
            raise Pc3dError(self._describe_miss(survey))
        sample = survey.store.subset(sample_blocks(runs, 2_000_000, 12, 150))
        self.raster = job.runner.run(partial(_fit_to_cloud, self.raster, sample, survey.profile))
        if self.offset is not None:
            self.raster = replace(self.raster, offset=self.offset, is_offset_measured=False)
        self.version = file_stamp(self.raster.path)

    def assess_terrain(self, tile: Tile, points: LowPoints, network: Network) -> Assessment:
        if self.raster is None:  # the cloud has no usable points
            return super().assess_terrain(tile, points, network)
        surface = self.raster.surface(tile.corner, tile.extent, tile.profile.terrain_cell)
        return assess(network, points, surface, "raster")

    def merge(self, job: Job) -> None:
        has_heights = job.merged.valid_area("dtm") or not np.isnan(job.merged.sample.heights).all()
        if self.raster and not has_heights:
            raise Pc3dError(
                f"{self._describe_miss(job.survey)}. Values below {_LAND[0]} m or above "
                f"{_LAND[1]:,} m count as no data"
            )
        super().merge(job)

    def check_level(self, job: Job, low: float, median: float) -> None:
        if job.survey.profile.normalised and abs(median) > MAX_TREE_HEIGHT / 2:
            raise Pc3dError(f"{job.name}: Z is already height above ground, so it needs no --dtm")
        if median >= MIN_MEDIAN_HEIGHT and low <= MAX_LOW_HEIGHT:
            return
        advice = "even with that --dtm-offset"
        if self.offset is None:
            advice = (
                "and no bare ground shows the offset between their vertical datums; if the file is "
                "a terrain model, give --dtm-offset"
            )
        side = "below" if median < 0 else "above"
        raise Pc3dError(
            f"{self.path}: the cloud lies {abs(median):.0f} m {side} this terrain, {advice}"
        )

    def finish(self, job: Job) -> None:
        raster = self.raster
        if raster and raster.is_offset_measured and raster.offset:
            side = "above" if raster.offset > 0 else "below"
            job.notes.append(
                f"Bare ground lies {abs(raster.offset):.2f} m {side} the terrain model, which "
                "suggests another vertical datum. The model was shifted to meet the ground."
            )
        elif raster and not raster.is_offset_measured and self.offset is None:
            job.notes.append(
                "No bare ground shows whether the terrain model is on the cloud's vertical datum. "
                "If the datums differ, all heights are off; --dtm-offset corrects the difference."
            )
        super().finish(job)
        job.record["settings"]["dtm_offset"] = raster and raster.offset

    def _describe_miss(self, survey: Survey) -> str:
        assert self.raster
        return (
            f"{self.path}: the terrain model covers {describe_box(self.raster.bounds())}, and has "
            f"no data under the cloud, which covers {describe_box(survey.bounds)}"
        )


def _fit_to_cloud(terrain: TerrainRaster, sample: Store, profile: Profile) -> TerrainRaster:
    from pc3d.io.rasters import height_units, open_raster, read_terrain

    side, blocks, windows = 2 * BLOCK, [], []  # each window has its block in the middle
    with open_raster(terrain.path) as raster:
        units = height_units(raster, terrain.frame)
        for corner in np.unique(block_corners(sample.runs), axis=0):
            xyz = sample.fetch_square(corner, BLOCK).select_for_terrain(profile.ground_class)
            blocks.append(xyz + np.array([BLOCK / 2, BLOCK / 2, 0], np.float32))
            origin = corner - BLOCK // 2
            windows.append(read_terrain(raster, terrain.frame, origin, (side, side), 1))
    if not len(z := np.concatenate(blocks)[:, 2]):
        return terrain
    terrain = replace(terrain, zero_is_gap=bool(np.percentile(z, 1) > _ABOVE_SEA))

    # In the wrong unit, a terrain has the wrong relief, and no offset makes it fit.
    fits = []
    for unit in units:
        scaled = replace(terrain, metres_per_unit=unit.metres)
        squares = [xyz.copy() for xyz in blocks]
        for xyz, window in zip(squares, windows, strict=True):
            xyz[:, 2] -= Raster(scaled.to_metres(window), 1).bilinear(xyz)
        fits.append((scaled, estimate_datum(squares, side, profile)))
    is_last_better = fits[-1][1].support > _OTHER_UNIT_GAIN * fits[0][1].support
    terrain, datum = fits[-1] if is_last_better else fits[0]
    offset = datum.offset if abs(datum.offset) > datum.scatter else 0.0
    return replace(terrain, offset=offset, is_offset_measured=datum.support > 0)
