"""The sources of the tiles' pictures: an orthophoto fitted to the cloud, or the cloud's colours."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pc3d.engine.runners import Runner
from pc3d.engine.sampling import SQUARE_SIDE, sample_squares, surface_model
from pc3d.engine.store import Points, Store
from pc3d.engine.survey import Survey
from pc3d.engine.tile import Tile
from pc3d.engine.workspace import file_stamp
from pc3d.errors import Pc3dError
from pc3d.grid import Extent
from pc3d.io.frame import describe_box
from pc3d.point_classes import UNUSED
from pc3d.stages.imagery.colour import sunlit_level
from pc3d.vision import alignment, proposals
from pc3d.vision.picture import CELL, Picture, picture_from_points

if TYPE_CHECKING:
    from pc3d.io.orthos import Ortho

_MAX_ALIGNING_SPACING = 1.5  # metres between points; a sparser cloud casts no shadows to match
_SQUARE = SQUARE_SIDE, SQUARE_SIDE


@dataclass(frozen=True)
class ImagerySource:
    """An orthophoto, or the cloud's own colours if `ortho` is None."""

    name: str
    ortho: "Ortho | None"
    pixel: float  # metres; the spacing of the points, for their colours
    sunlit: int  # the brightness above which a pixel is in the sun
    signature: list[float] = field(default_factory=list)  # for judging whether a model suits it
    notes: list[str] = field(default_factory=list)
    version: Any = None  # of the file

    def picture(self, tile: Tile, cell: float) -> Picture:
        """Return a tile's picture. An orthophoto is resampled to pixels of `cell` metres."""
        if self.ortho:
            return Picture(self.ortho.read(tile.corner, tile.extent, cell), cell)
        return _picture_of_points(tile.points, tile.extent, self.pixel)

    def as_json(self) -> dict[str, Any]:
        """Return what `run.json` says of the source."""
        record = {"file": self.ortho and self.name, "pixel_m": round(self.pixel, 3)}
        if self.ortho:
            return record | self.ortho.as_json() | {"measures": self.signature}
        return record


def fit_orthophoto(
    name: str, ortho: "Ortho", shift: tuple[float, float] | None, survey: Survey, runner: Runner
) -> ImagerySource:
    """Return an orthophoto as a source, moved by `shift` or by the shift that is measured."""
    from pc3d.io.rasters import bounds_on_map, open_raster

    with open_raster(ortho.path) as raster:
        bounds = bounds_on_map(raster, survey.frame)
    if not len(runs := survey.runs_under(bounds)):
        raise Pc3dError(
            f"{name}: the orthophoto does not overlap the cloud: the orthophoto covers "
            f"{describe_box(bounds)}, and the cloud covers {describe_box(survey.bounds)}"
        )
    store, corners = sample_squares(survey.store, runs)
    return runner.run(partial(_fit, name, ortho, store, corners, survey.profile.spacing, shift))


def fit_point_colours(survey: Survey, runner: Runner) -> ImagerySource:
    """Return the cloud's own colours as a source."""
    store, corners = sample_squares(survey.store, survey.store.runs)
    sunlit = runner.run(partial(_sunlit_level_of_points, store, corners, survey.profile.spacing))
    return ImagerySource("the cloud's colours", None, survey.profile.spacing, sunlit)


def _picture_of_points(points: Points, extent: Extent, spacing: float) -> Picture:
    is_usable = points.roles != UNUSED
    xyz, colours = (values.compress(is_usable, axis=0) for values in (points.xyz, points.colours))
    return picture_from_points(xyz, colours, extent, spacing)


def _sunlit_level_of_points(store: Store, corners: np.ndarray, spacing: float) -> int:
    squares = (store.fetch_square(corner, SQUARE_SIDE) for corner in corners)
    return sunlit_level([_picture_of_points(points, _SQUARE, spacing) for points in squares])


def _fit(
    name: str,
    ortho: "Ortho",
    store: Store,
    corners: np.ndarray,
    spacing: float,
    shift: tuple[float, float] | None,
) -> ImagerySource:
    def read_pictures() -> list[Picture]:
        return [Picture(ortho.read(corner, _SQUARE, CELL), CELL) for corner in corners]

    ortho = replace(ortho, white=ortho.estimate_white([(corner, _SQUARE) for corner in corners]))
    squares = (store.fetch_square(corner, SQUARE_SIDE) for corner in corners)
    surfaces = [surface_model(points, spacing) for points in squares]
    pictures, notes = read_pictures(), []
    if not any(picture.valid.any() for picture in pictures):
        notes.append(f"{name} is blank wherever it was sampled.")
    elif shift is None and spacing < _MAX_ALIGNING_SPACING:
        coarse = (picture.coarser(alignment.CELL) for picture in pictures)
        aligned = alignment.align_orthophoto([*zip(surfaces, coarse, strict=True)])
        if any(shift := aligned.shift):
            notes.append(
                f"{name} lay off the cloud, and was moved "
                f"{shift[0]:+.1f} m east and {shift[1]:+.1f} m north."
            )
        elif not aligned.is_sure:
            notes.append(
                f"pc3d could not tell whether {name} lines up with the cloud. If the orthophoto "
                "is offset, --ortho-shift moves it."
            )
    if shift and any(shift):
        ortho = replace(ortho, shift=shift)
        pictures = read_pictures()
    if not ortho.has_known_bands:
        notes.append(
            f"{name} does not name its bands, so the first three are taken for red, green and "
            "blue. --ortho-bands chooses other bands."
        )
    signature = proposals.image_signature([*zip(surfaces, pictures, strict=True)])
    pixel, sunlit = ortho.pixel_size_at(corners[0]), sunlit_level(pictures)
    return ImagerySource(name, ortho, pixel, sunlit, signature, notes, file_stamp(ortho.path))
