"""The terrain that `--dtm` gives: its unit and datum, found once, and its windows."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from pc3d.engine.profiling import sample_blocks
from pc3d.engine.runners import Runner
from pc3d.engine.store import COLUMN, ROW, Store
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import Extent, Raster, cell_indices, dilate, power_of_two, raster_shape
from pc3d.io.foreign import is_foreign
from pc3d.io.frame import Frame, describe_box
from pc3d.point_classes import GROUND, UNUSED
from pc3d.profile import Profile
from pc3d.stages.terrain.datum import Datum, estimate_datum
from pc3d.stages.terrain.surface import Surface, fit_surface
from pc3d.voxels import BLOCK

_SEA = 45  # metres; under a cloud that is higher than this, a zero is a gap


@dataclass(frozen=True)
class GivenTerrain:
    path: Path
    frame: Frame
    metres: float = 1.0  # in the unit of its values
    offset: float = 0.0  # to add, in metres
    is_measured: bool = False  # whether bare ground showed the offset
    zero_is_gap: bool = False
    survey: str | None = None  # the one that it is of, in a comparison

    def surface(self, corner: np.ndarray, extent: Extent, cell: float) -> Surface:
        from pc3d.io.rasters import open_raster, read_terrain

        with open_raster(self.path) as raster:
            values = read_terrain(raster, self.frame, corner, raster_shape(extent, cell), cell)
        given = Raster(self.elevations(values) + np.float32(self.offset), cell)
        has_data = np.isfinite(given.values)
        filled = fit_surface(given.centres(np.flatnonzero(has_data)), extent, cell)
        return Surface(
            Raster(np.where(has_data, given.values, filled.z.values), cell), filled.distance
        )

    def elevations(self, values: np.ndarray) -> np.ndarray:
        metres = values * np.float32(self.metres)
        # No land is so high or low: these are no-data values that the file does not declare.
        gaps = (metres <= -500) | (metres >= 9000) | (self.zero_is_gap & (values == 0))
        return np.where(dilate(gaps, 3), np.float32("nan"), metres)  # resampling blurs their edges


def fit_terrain(
    name: str, path: Path, offset: float | None, survey: Survey, runner: Runner
) -> GivenTerrain:
    from pc3d.io.rasters import bounds_on_map, open_raster

    frame = survey.frame
    with open_raster(path) as raster:
        bounds = bounds_on_map(raster, frame)
    if not len(
        runs := survey.store.runs_under(frame.shapes_to_metres(shapely.box(*bounds)).bounds)
    ):
        raise no_overlap(name, path, survey)
    sample = survey.store.only(sample_blocks(runs, 2_000_000, 12, 150))
    terrain = runner.one(partial(_fitted, GivenTerrain(path, frame), sample, survey.profile))
    return terrain if offset is None else replace(terrain, offset=offset, is_measured=False)


def is_cloud(path: Path) -> bool:
    """Text and folders can be either; they are rasters if GDAL takes them."""
    from pc3d.io.rasters import open_raster

    if not (path.is_dir() or is_foreign(path)):
        return path.suffix.lower() in (".las", ".laz", ".vpc")
    with contextlib.suppress(Pc3dError), open_raster(path):
        return False
    return True


def no_overlap(name: str, path: Path, survey: Survey) -> Pc3dError:
    from pc3d.io.rasters import bounds_on_map, open_raster

    with open_raster(path) as raster:
        bounds = bounds_on_map(raster, survey.frame)
    return Pc3dError(
        f"{name}: it covers {describe_box(bounds)}, and has no data under the cloud, "
        f"which covers {describe_box(survey.bounds[:, :2].ravel())}"
    )


def _fitted(terrain: GivenTerrain, sample: Store, profile: Profile) -> GivenTerrain:
    from pc3d.io.rasters import height_units, open_raster, read_terrain

    cell, blocks = power_of_two(2 * profile.spacing, 1, 8), []
    side = 2 * BLOCK  # of a window, with the block in its middle
    with open_raster(terrain.path) as raster:
        units = height_units(raster, terrain.frame)
        for west, south in (np.unique(sample.runs[:, [COLUMN, ROW]], axis=0) * BLOCK).tolist():
            box, corner = (west, south, west + BLOCK, south + BLOCK), np.array([west, south]) - 8
            points = sample.fetch(sample.runs_in(box), box, corner)
            xyz = points.xyz[
                points.roles == GROUND if profile.ground_class else points.roles != UNUSED
            ]
            blocks.append((xyz, read_terrain(raster, terrain.frame, corner, (side, side), 1)))
    if not len(z := np.concatenate([xyz[:, 2] for xyz, _ in blocks])):
        return terrain
    terrain = replace(terrain, zero_is_gap=bool(np.percentile(z, 1) > _SEA))
    shape = raster_shape((side, side), cell)
    cells = np.concatenate(
        [cell_indices(xyz, shape, cell) + at * shape[0] ** 2 for at, (xyz, _) in enumerate(blocks)]
    )

    def fit(metres: float) -> Datum:
        scaled = replace(terrain, metres=metres)
        under = [Raster(scaled.elevations(values), 1).bilinear(xyz) for xyz, values in blocks]
        return estimate_datum(
            z - np.concatenate(under), cells, profile.multiple_returns or profile.ground_class
        )

    # In the wrong unit, a terrain has the wrong relief, and no offset makes it fit.
    fits = [(unit.metres, fit(unit.metres)) for unit in units]
    metres, datum = fits[-1] if fits[-1][1].support > 1.2 * fits[0][1].support else fits[0]
    offset = datum.offset if abs(datum.offset) > datum.scatter else 0.0
    return replace(terrain, metres=metres, offset=offset, is_measured=datum.support > 0)
