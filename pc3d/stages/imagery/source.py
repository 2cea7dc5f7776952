"""What one look at samples of the survey decides of its imagery."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from pc3d.engine.runners import Runner
from pc3d.engine.sampling import SIDE, fetch_square, sample_squares, surface_of
from pc3d.engine.store import Points, Store
from pc3d.engine.survey import Survey
from pc3d.errors import Pc3dError
from pc3d.grid import Extent, lowest_in_cells
from pc3d.io.frame import Frame, describe_box
from pc3d.jobs.options import SegmentOptions
from pc3d.point_classes import FREE, UNUSED
from pc3d.stages.classification.samples import intensity_quantiles
from pc3d.stages.imagery.colour import sunlit_level
from pc3d.vision import alignment, proposals
from pc3d.vision.picture import CELL, Picture, picture_from_points

if TYPE_CHECKING:
    from pc3d.io.orthos import Ortho


_SPARSE = 1.5  # metres between points that cast no shadows to match


@dataclass(frozen=True)
class ImagerySource:
    """How a tile gets its pictures."""

    orthos: tuple["Ortho", ...] = ()
    spacing: float | None = None  # of the points, if their own colours are the picture
    cell: float = CELL

    @property
    def bytes_a_m2(self) -> float:
        return 22 * max(len(self.orthos), bool(self.spacing)) / self.cell**2

    def pictures(self, points: Points, corner: np.ndarray, extent: Extent) -> list[Picture]:
        if self.spacing is None:
            return [Picture(one.read(corner, extent, self.cell), self.cell) for one in self.orthos]
        used = points.roles != UNUSED
        xyz, colours = (one.compress(used, axis=0) for one in (points.xyz, points.colours))
        return [picture_from_points(xyz, colours, extent, self.spacing)]


@dataclass(frozen=True)
class Imagery:
    name: str
    ortho: "Ortho | None"
    pixel: float
    sunlit: int
    measures: list[float] = field(default_factory=list)
    levels: tuple[float, ...] | None = None
    notes: tuple[str, ...] = ()

    @property
    def about(self) -> dict[str, Any]:
        about = {"file": self.ortho and self.name, "pixel_m": round(self.pixel, 3)}
        return about | self.ortho.as_json() | {"measures": self.measures} if self.ortho else about


def open_ortho(path: Path, frame: Frame, options: SegmentOptions) -> "Ortho":
    from pc3d.io.orthos import Ortho

    return Ortho.checked(path, frame, tuple(options.ortho_bands or ()) or None)


def fit_ortho(
    path: Path, ortho: "Ortho", shift: tuple[float, float] | None, survey: Survey, runner: Runner
) -> Imagery:
    from pc3d.io.rasters import bounds_on_map, open_raster

    with open_raster(path) as raster:
        bounds = bounds_on_map(raster, survey.frame)
    runs = survey.store.runs_under(survey.frame.shapes_to_metres(shapely.box(*bounds)).bounds)
    if not len(runs):
        raise Pc3dError(
            f"{path}: it does not overlap the cloud: it covers {describe_box(bounds)}, "
            f"and the cloud {describe_box(survey.bounds[:, :2].ravel())}"
        )
    given = *sample_squares(survey.store, runs), survey.profile.spacing, shift
    return runner.one(partial(_fitted, str(path), ortho, *given))


def _fitted(
    name: str,
    ortho: "Ortho",
    store: Store,
    corners: np.ndarray,
    spacing: float,
    shift: tuple[float, float] | None,
) -> Imagery:
    extent, notes = (SIDE, SIDE), []
    ortho = replace(ortho, white=ortho.white_in([(one, extent) for one in corners]))
    surfaces = [surface_of(fetch_square(store, one), spacing) for one in corners]

    def samples() -> list[tuple[np.ndarray, Picture]]:
        pictures = (Picture(ortho.read(one, extent, CELL), CELL) for one in corners)
        return list(zip(surfaces, pictures, strict=True))

    seen = samples()
    if not any(picture.valid.any() for _, picture in seen):
        notes.append(f"{name} is blank wherever it was sampled.")
    elif shift is None and spacing < _SPARSE:
        found = alignment.align_orthophoto(
            [(surface, one.coarser(alignment.CELL)) for surface, one in seen]
        )
        if any(shift := found.shift):
            notes.append(
                f"{name} lay off the cloud, and was moved "
                f"{shift[0]:+.1f} m east and {shift[1]:+.1f} m north."
            )
        elif not found.is_sure:
            notes.append(
                f"Whether {name} lies true on the cloud could not be told; --ortho-shift moves it."
            )
    if shift and any(shift):
        ortho = replace(ortho, shift=shift)
        seen = samples()
    if not ortho.is_named:
        notes.append(
            f"{name} does not name its bands, so the first three are taken for "
            "red, green and blue; --ortho-bands sets others."
        )
    sunlit = sunlit_level([picture for _, picture in seen])
    return Imagery(
        name,
        ortho,
        ortho.pixel_at(corners[0]),
        sunlit,
        proposals.image_signature(seen),
        notes=tuple(notes),
    )


def look_at_cloud(survey: Survey, coloured: bool, runner: Runner) -> Imagery:
    """Its own colours, and its intensities."""
    samples = sample_squares(survey.store, survey.store.runs)
    return runner.one(partial(_own_colours, *samples, survey.profile.spacing, coloured))


def _own_colours(store: Store, corners: np.ndarray, spacing: float, coloured: bool) -> Imagery:
    pictures, intensities = [], []
    for points in (fetch_square(store, one) for one in corners):
        if coloured:
            pictures += ImagerySource((), spacing).pictures(points, np.zeros(2), (SIDE, SIDE))
        # The ground is not known yet, but it is at the bottom.
        lowest = lowest_in_cells(points.xyz, points.xyz[:, 2], (SIDE, SIDE), 4)
        floor = points.xyz[lowest[tuple((points.xyz[:, 1::-1] // 4).astype(int).T)], 2]
        intensities.append(
            points.intensities[(points.roles == FREE) & (points.xyz[:, 2] > floor + 3)]
        )
    levels = intensity_quantiles(np.concatenate(intensities))
    return Imagery("the cloud's colours", None, spacing, sunlit_level(pictures), levels=levels)
