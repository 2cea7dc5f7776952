"""The stages that label each tree's species and health."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pc3d.engine.model_cache import load_once, model_version
from pc3d.engine.sampling import SQUARE_SIDE, sample_squares
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.store import Store
from pc3d.engine.tile import Tile
from pc3d.engine.tiling import TileCost
from pc3d.errors import Pc3dError
from pc3d.grid import lowest_in_cells
from pc3d.io.models import open_model, portable_name
from pc3d.options import PathLike
from pc3d.point_classes import FREE, TOWER
from pc3d.stages.attributes.stage import CrownMap
from pc3d.stages.classification.classifier import HEALTH, Classifier
from pc3d.stages.classification.samples import INTENSITY, SHAPE, intensity_quantiles
from pc3d.stages.imagery.colour import MIN_COVERAGE
from pc3d.stages.imagery.crown_views import CrownViews
from pc3d.stages.imagery.stage import ReadImagery, TilePictures
from pc3d.tree_table import Columns

if TYPE_CHECKING:
    from pc3d.stages.classification.mask_classifier import MaskClassifier

COLUMNS = {
    "species": "The tree's species, if `--species` gives a model. The value is `unknown` for a "
    "tree that is unlike the trees that the model learned from.",
    "species_confidence": "The chance, from 0 to 1, that the species is right, provided that the "
    "tree is of a species that the model knows.",
    "health": "The tree's health, for each crown that the imagery shows. The value is `unknown` "
    "for a crown that is unlike the crowns that the model learned from.",
    "health_confidence": "The chance, from 0 to 1, that the health is right, provided that the "
    "tree is of a class that the model knows.",
}
FINE_PIXEL = 0.08  # metres; an orthophoto with finer pixels is worth reading at twice the detail

_NETWORK_BYTES = 40_000_000
_CROWN_AREA = 40  # m2, for a rough count of a survey's trees
_GROUND_CELL = 4  # metres; the lowest point of such a cell stands in for the ground
_FOLIAGE_HEIGHT = 3  # metres


@dataclass
class ClassifyTrees(TileStage):
    """Adds a label and its confidence to the tree table, from a classifier or a mask model."""

    timer = "classify"
    fine_pixel: ClassVar[float] = FINE_PIXEL
    kind: str  # species or health
    model: PathLike
    imagery: ReadImagery
    version: str = ""
    uses_pictures: bool = True
    intensity_levels: Sequence[float] | None = None  # the quantiles that rank the intensities
    counts: Counter[str] = field(default_factory=Counter)

    def load(self) -> "Classifier | MaskClassifier":
        """Return the model, which each process loads only once."""
        self.version = self.version or model_version(self.model)
        return load_once(_load_classifier, self.version, self.model, self.kind)

    def start(self, job: Job) -> None:
        classifier = self.load()
        if classifier.pictures > 1 and len(self.imagery.paths) not in (0, classifier.pictures):
            raise Pc3dError(
                f"{classifier.name}: this {self.kind} model learned from {classifier.pictures} "
                "orthophotos; give as many with --ortho, in the same order"
            )
        if INTENSITY in classifier.inputs:
            job.point_fields.add("intensity")

    def prepare(self, job: Job) -> None:
        if not job.survey.profile.area:
            self.skipped = True
            return
        classifier, sources = self.load(), self.imagery.sources
        has_enough = len(sources) >= max(classifier.pictures, 1)
        self.uses_pictures = has_enough and classifier.accepts_pixel_size(sources[0].pixel)
        if classifier.pictures and not self.uses_pictures:
            self._do_without_pictures(job)
        if not isinstance(classifier, Classifier):
            self.imagery.use(2 * self.fine_pixel)  # a mask model resamples once more
            job.notes += classifier.check_scale(sources[0].name, sources[0].pixel)
        elif INTENSITY in classifier.inputs:
            store, corners = sample_squares(job.survey.store, job.survey.store.runs)
            levels = job.runner.run(partial(_foliage_intensities, store, corners))
            trees = job.survey.profile.area / _CROWN_AREA
            self.intensity_levels = classifier.levels_for(levels, trees)
            if not self.intensity_levels:
                job.notes.append(
                    f"{classifier.name} also learned from intensity, but cannot use this cloud's."
                )
        self.imagery.use(self.fine_pixel)
        self.imagery.models[self.kind] = os.fspath(self.model)
        self.model = portable_name(self.model)

    def cost(self) -> TileCost:
        return TileCost(fixed_bytes=_NETWORK_BYTES)

    def process_tile(self, tile: Tile) -> None:
        classifier, views = self.load(), CrownViews.of(tile, self.imagery)
        if isinstance(classifier, Classifier):
            samples = views.samples(SHAPE in classifier.inputs, self.uses_pictures)
            labels, confidence = classifier(samples, self.intensity_levels, tile.device)
        else:
            picture, pixel = tile.get(TilePictures).pictures[0], self.imagery.sources[0].pixel
            crown_map = tile.get(CrownMap).trees
            labels, confidence = classifier(picture, pixel, tile.corner, crown_map, tile.owned)
            is_hidden = views.colours[0]["pixel_coverage"] < MIN_COVERAGE
            labels[is_hidden], confidence[is_hidden] = None, np.nan
        tile.trees |= {self.kind: labels, f"{self.kind}_confidence": confidence}

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        if not job.merged.tiles:  # a cloud without points gets the same columns
            trees = trees | {self.kind: np.empty(0, object), f"{self.kind}_confidence": np.empty(0)}
        if self.kind in trees:
            self.counts.update(filter(None, trees[self.kind]))
            job.record["labels"][self.kind] = dict(self.counts.most_common())
        return trees

    def _do_without_pictures(self, job: Job) -> None:
        classifier, source = self.load(), next(iter(self.imagery.sources), None)
        name, pixel = classifier.name, classifier.card.get("pixel_m")
        if SHAPE in classifier.inputs:
            size = f" with pixels of {pixel:g} m" if pixel else ""
            job.notes.append(
                f"{name} judges by the points alone here. The model can also use an orthophoto"
                f"{size}, which --ortho gives."
            )
        elif source and not classifier.accepts_pixel_size(source.pixel):
            raise Pc3dError(
                f"{name}: the model learned from pixels of {pixel:g} m, and the pixels of "
                f"{source.name} are {source.pixel:.2f} m"
            )
        else:
            raise Pc3dError(
                f"{name}: this {self.kind} model needs imagery; give --ortho, or a coloured cloud"
            )


class ClassifyHealthIfVisible(ClassifyTrees):
    """Labels health with the built-in model, if the survey has imagery that is fine enough."""

    fine_pixel = 0  # the built-in model needs no more than the usual detail

    def __init__(self, imagery: ReadImagery) -> None:
        super().__init__(HEALTH, HEALTH, imagery)

    def start(self, job: Job) -> None:
        """Load nothing yet, since most surveys have no imagery."""

    def prepare(self, job: Job) -> None:
        source = next(iter(self.imagery.sources), None)
        if source and self.load().accepts_pixel_size(source.pixel):
            super().prepare(job)
            return
        self.skipped = True
        if source and source.ortho:
            job.notes.append(f"Pixels of {source.pixel:.2f} m are too coarse to show health.")

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        is_expected = self.imagery.sources or self.imagery.paths
        return super().process_trees(job, trees) if is_expected else trees


def _load_classifier(name: PathLike, kind: str) -> "Classifier | MaskClassifier":
    if (model := open_model(name, kind, "mask")).card["kind"] == kind:
        return Classifier(model)
    from pc3d.stages.classification.mask_classifier import MaskClassifier  # OpenCV imports slowly

    return MaskClassifier(model)


def _foliage_intensities(store: Store, corners: np.ndarray) -> Sequence[float] | None:
    """Return the quantiles of the foliage's intensity, before the terrain is known."""
    intensities = []
    for points in (store.fetch_square(corner, SQUARE_SIDE) for corner in corners):
        xyz = points.xyz
        lowest = lowest_in_cells(xyz, xyz[:, 2], (SQUARE_SIDE, SQUARE_SIDE), _GROUND_CELL)
        columns, rows = (xyz[:, :2] // _GROUND_CELL).astype(int).T
        is_high = xyz[:, 2] > xyz[lowest[rows, columns], 2] + _FOLIAGE_HEIGHT
        intensities.append(points.extras[is_high & np.isin(points.roles, (FREE, TOWER)), 3])
    return intensity_quantiles(np.concatenate(intensities))
