"""The stages that give each tile its pictures, and redraw the crowns on those pictures."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pc3d.canopy import Canopy
from pc3d.engine.model_cache import load_once, model_version
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.engine.tiling import TileCost
from pc3d.errors import Pc3dError
from pc3d.io.frame import Frame
from pc3d.io.models import open_model, portable_name
from pc3d.methods.cleanup import Segments
from pc3d.options import PathLike
from pc3d.stages.attributes.stage import DrawnOutlines
from pc3d.stages.imagery.refinement import refine_crowns
from pc3d.stages.imagery.source import ImagerySource, fit_orthophoto, fit_point_colours
from pc3d.vision import proposals
from pc3d.vision.picture import CELL, Picture, cell_for_cloud

if TYPE_CHECKING:
    from pc3d.io.orthos import Ortho

_PIXEL_BYTES = 22  # at a tile's peak
_U_NET_BYTES = 160_000_000
_MAX_CROWN_PIXEL = 0.2  # metres; the built-in crown model cannot draw on coarser pixels
_MAX_CANOPY_CELL = 4  # metres; a crown model needs a canopy model at least this fine
_MAX_LEAN = 1.5  # metres; a smaller shift is the lean of the trees, and not a fault of the photo


@dataclass(frozen=True)
class TilePictures:
    """One picture of the tile from each source of imagery."""

    pictures: list[Picture]


@dataclass
class ReadImagery(TileStage):
    """Puts `TilePictures` from the orthophotos, or from the cloud's colours if there are none."""

    timer = "fetch"
    paths: list[Path]
    shifts: list[tuple[float, float]]  # one for each orthophoto, or none if they are to be measured
    bands: tuple[int, ...]  # red, green and blue, if the user names them
    sources: list[ImagerySource] = field(default_factory=list)
    cell: float = CELL  # of the tiles' pictures, in metres
    models: dict[str, str] = field(default_factory=dict)  # that later stages use, for run.json
    is_used: bool = False  # by a later stage, even if there are no sources

    def __post_init__(self) -> None:
        self._open_orthophotos(Frame())  # so that a fault shows at once

    def start(self, job: Job) -> None:
        job.protected_paths += self.paths
        if not self.paths:
            job.point_fields.add("red")

    def prepare(self, job: Job) -> None:
        survey = job.survey
        has_colour = any(file.colour_bits for file in survey.files.values())
        if self.paths and survey.profile.area:
            for index, ortho in enumerate(self._open_orthophotos(survey.frame)):
                name, shift = str(self.paths[index]), self.shifts[index] if self.shifts else None
                self.sources.append(fit_orthophoto(name, ortho, shift, survey, job.runner))
        elif survey.profile.shows_crowns and has_colour:
            self.sources = [fit_point_colours(survey, job.runner)]
            self.cell = cell_for_cloud(survey.profile.spacing)
        job.notes += [note for source in self.sources for note in source.notes]

    def use(self, max_pixel: float) -> None:
        """Ask for pictures, with half the cell if an orthophoto is finer than `max_pixel`."""
        self.is_used = True
        if any(source.ortho and source.pixel < max_pixel for source in self.sources):
            self.cell = CELL / 2

    def cost(self) -> TileCost:
        return TileCost(bytes_per_m2=_PIXEL_BYTES * len(self.sources) / self.cell**2)

    def process_tile(self, tile: Tile) -> None:
        tile.put(TilePictures([source.picture(tile, self.cell) for source in self.sources]))

    def finish(self, job: Job) -> None:
        if self.sources or (self.is_used and job.survey.profile.area):
            job.record["imagery"] = {
                "pictures": [source.as_json() for source in self.sources],
                "cell_m": self.cell if self.sources else None,
                "crowns": self.models.get("crowns"),
                "health": self.models.get("health"),
                "species": self.models.get("species"),
            }

    def _open_orthophotos(self, frame: Frame) -> list["Ortho"]:
        if not self.paths:
            return []
        from pc3d.io.orthos import Ortho

        return [Ortho.from_file(path, frame, self.bands or None) for path in self.paths]


@dataclass
class RefineCrowns(TileStage):
    """Splits, merges and trims the `Segments` by the crowns that a model draws on an orthophoto."""

    timer = "refine"
    imagery: ReadImagery
    model: PathLike  # or "auto", for the built-in model wherever that model suits the orthophoto
    min_height: float
    version: str = ""
    lean: tuple[float, float] = (0, 0)

    def __post_init__(self) -> None:
        if self.model != "auto":  # so that a fault shows at once
            load_once(_load_proposer, model_version(self.model), self.model)

    def prepare(self, job: Job) -> None:
        profile, source = job.survey.profile, next(iter(self.imagery.sources), None)
        if self.model == "auto":
            is_suited = source and profile.shows_crowns and _suits_built_in_model(source, job)
            self.model, self.skipped = proposals.KIND, not is_suited
        elif not profile.area:
            self.skipped = True
        elif not (source and source.ortho and profile.canopy_cell <= _MAX_CANOPY_CELL):
            raise Pc3dError(f"{self.model}: this model needs an orthophoto; give one with --ortho")
        if self.skipped:
            return
        self.imagery.models[proposals.KIND] = os.fspath(self.model)
        self.model, self.version = portable_name(self.model), model_version(self.model)
        assert source and source.ortho
        east, north = source.ortho.shift
        if not self.imagery.shifts and np.hypot(east, north) < _MAX_LEAN:
            self.lean = -east, -north  # the outlines then stay true to the photo as it was given

    def cost(self) -> TileCost:
        return TileCost(fixed_bytes=_U_NET_BYTES)

    def process_tile(self, tile: Tile) -> None:
        canopy, segments = tile.get(Canopy), tile.get(Segments)
        if not len(segments.tops):
            return
        propose = load_once(_load_proposer, self.version, self.model)
        crowns = propose(tile.get(TilePictures).pictures[0], canopy.chm, tile.corner)
        segments, outlines = refine_crowns(
            canopy, segments, crowns, self.min_height, tile.corner, self.lean
        )
        tile.put(segments)
        tile.put(DrawnOutlines(outlines, self.lean))


def _load_proposer(name: PathLike) -> proposals.CrownProposer:
    return proposals.CrownProposer(open_model(name, proposals.KIND))


def _suits_built_in_model(source: ImagerySource, job: Job) -> bool:
    if not source.signature:
        return False
    card = open_model(proposals.KIND, proposals.KIND).card
    if source.pixel <= _MAX_CROWN_PIXEL and proposals.matches_signature(card, source.signature):
        return True
    job.notes.append(
        "The orthophoto is unlike those that the built-in crown model learned from, so the crowns "
        "come from the points alone. `pc3d train crowns` trains a model on your own imagery."
    )
    return False
