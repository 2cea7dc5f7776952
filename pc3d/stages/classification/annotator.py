"""What a tile's pictures and models add to its trees: colour, health and species."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.strips import sort_by
from pc3d.grid import Raster
from pc3d.io.models import open_model
from pc3d.options import PathLike
from pc3d.stages.classification.classifier import HEALTH, SPECIES, Classifier
from pc3d.stages.classification.image_features import OUTSIDE_ALPHA
from pc3d.stages.classification.samples import TreeSample
from pc3d.stages.imagery.colour import COLUMNS as COLOURS
from pc3d.stages.imagery.colour import MIN_COVERAGE, measure_colours
from pc3d.vision import proposals
from pc3d.vision.picture import Picture

if TYPE_CHECKING:
    from pc3d.stages.classification.mask_classifier import MaskClassifier

COLUMNS = {
    "species": "With `--species`. `unknown` if the tree is unlike those that the model learned.",
    "species_confidence": "The chance, 0 to 1, that it is right, if the tree is of a known class.",
    "health": "With imagery, for crowns that it shows. `unknown` likewise.",
    "health_confidence": "Likewise.",
}
SPECIMEN, CHIP = "specimen", "chip"  # columns that only `--chips` adds, and takes away again

_MARGIN = 0.06  # of a crown's box, on each side of its picture
_SEEN = 1.0  # metres under the canopy's surface that a point still takes a pixel's colour

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Models:
    crowns: PathLike | None = None
    health: PathLike | None = None
    species: PathLike | None = None

    @cached_property
    def proposer(self) -> proposals.CrownProposer | None:
        return (
            proposals.CrownProposer(open_model(self.crowns, proposals.KIND))
            if self.crowns
            else None
        )

    @cached_property
    def classifiers(self) -> dict[str, "Classifier | MaskClassifier"]:
        named = {SPECIES: self.species, HEALTH: self.health}
        return {kind: _opened(name, kind) for kind, name in named.items() if name}

    def prepare(self) -> None:
        _ = self.proposer, self.classifiers


def _opened(name: PathLike, kind: str) -> "Classifier | MaskClassifier":
    if (model := open_model(name, kind, "mask")).card["kind"] == kind:
        return Classifier(model)
    from pc3d.stages.classification.mask_classifier import MaskClassifier

    return MaskClassifier(model)


def no_columns(orthos: int, species: bool, health: bool) -> Columns:
    """Those that an interpreter would add, for a cloud that has no points."""
    columns: Columns = {}
    for kind in [SPECIES] * species + [HEALTH] * health:
        columns |= {kind: np.empty(0, object), f"{kind}_confidence": np.empty(0)}
    return columns | {_of(name, slot): np.empty(0) for slot in range(orthos) for name in COLOURS}


def _of(column: str, slot: int) -> str:
    return column + f"_{slot + 1}" * bool(slot)


@dataclass(frozen=True)
class TreeAnnotator:
    models: Models
    sunlit: tuple[int, ...]  # for each picture
    levels: tuple[float, ...] | None  # that rank the survey's intensities
    chips: bool
    lean: tuple[float, float] = (0, 0)  # from the first picture, as it is laid, to drawn outlines
    blind: bool = False  # whether the pictures are too poor for the species model
    pixel: float = 0  # of the first picture's source, in metres

    def describe(
        self,
        trees: Columns,
        drawn: np.ndarray | None,
        numbers: np.ndarray,
        owners: Raster,
        pictures: list[Picture],
        points: "TilePoints",
        device: Device,
    ) -> Columns:
        """More columns for the `trees`, which have `numbers` in `owners` and among the points."""
        added: Columns = {}
        boxes = np.column_stack([trees[side] for side in ("xmin", "ymin", "xmax", "ymax")])
        boxes -= np.tile(points.corner, 2)
        if drawn is not None:
            boxes[drawn[numbers].astype(bool)] -= np.tile(self.lean, 2)
        classifiers, crops = self.models.classifiers, []
        for slot, (picture, sunlit) in enumerate(zip(pictures, self.sunlit, strict=True)):
            colours = measure_colours(picture, owners, numbers, sunlit)
            added |= {_of(name, slot): one for name, one in colours.items()}
            shown = (colours["pixel_coverage"] >= MIN_COVERAGE) & (self.chips or bool(classifiers))
            given = zip(boxes, numbers, shown, strict=True)
            crops.append(
                [
                    crop_crown(picture, owners, box, n) if wanted else None
                    for box, n, wanted in given
                ]
            )
        members = points.by_tree(numbers) if self.chips or SPECIES in classifiers else None
        specimens = [
            TreeSample(
                None if members is None else points.of(members[at]),
                height,
                [one[at] for one in crops],
            )
            for at, height in enumerate(trees["height_m"])
        ]
        labels: Columns = {}
        for kind, classifier in classifiers.items():
            if not isinstance(classifier, Classifier):
                said, sure = classifier(pictures[0], self.pixel, points.corner, owners, numbers)
                hidden = added["pixel_coverage"] < MIN_COVERAGE
                said[hidden], sure[hidden] = None, np.nan
                labels[kind], labels[f"{kind}_confidence"] = said, sure
                continue
            judged = (
                [replace(one, pictures=()) for one in specimens]
                if self.blind and kind == SPECIES
                else specimens
            )
            labels[kind], labels[f"{kind}_confidence"] = classifier(judged, self.levels, device)
        if self.chips and members is not None:
            added[SPECIMEN], added[CHIP] = np.empty((2, len(specimens)), object)
            for at, specimen in enumerate(specimens):
                added[SPECIMEN][at] = specimen
                added[CHIP][at] = points.columns(members[at], numbers[at], owners, pictures)
        return labels | added


@dataclass(frozen=True)
class TilePoints:
    xyz: np.ndarray
    intensities: np.ndarray | None
    voxel_of: np.ndarray
    label_of: np.ndarray  # for each voxel
    terrain: Raster  # NaN where it is a guess
    chm: Raster
    corner: np.ndarray

    def by_tree(self, numbers: np.ndarray) -> list[np.ndarray]:
        order, starts = sort_by(self.label_of.take(self.voxel_of) + 1, self.label_of.max() + 2)
        return [order[starts[one + 1] : starts[one + 2]] for one in numbers]

    def of(self, members: np.ndarray) -> np.ndarray:
        found = np.zeros((len(members), 4))
        found[:, :3] = self.xyz.take(members, axis=0)
        if self.intensities is not None:
            found[:, 3] = self.intensities[members]
        return found

    def columns(
        self, members: np.ndarray, number: int, owners: Raster, pictures: list[Picture]
    ) -> Columns:
        """For a file. Points that are seen from above have their pixel's colour."""
        xyz, (x, y, z, intensity) = self.xyz.take(members, axis=0), self.of(members).T
        heights = xyz[:, 2] - self.terrain.bilinear(xyz)
        found = {"x": x + self.corner[0], "y": y + self.corner[1], "z": z, "intensity": intensity}
        for picture in pictures[:1]:
            rgba = picture.rgba[(y / picture.cell).astype(int), (x / picture.cell).astype(int)]
            seen = (owners.nearest(xyz) == number) & ~(heights < self.chm.nearest(xyz) - _SEEN)
            colours = rgba[:, :3].T.astype(np.uint16) * 257 * (seen & (rgba[:, 3] == 255))
            found |= zip(("red", "green", "blue"), colours, strict=True)
        return found | {"HeightAboveGround": heights}


def crop_crown(picture: Picture, owners: Raster, box: np.ndarray, number: int) -> np.ndarray:
    """A crown's picture, north at the top, opaque where `owners` has its number."""
    margin = np.maximum(_MARGIN * (box[2:] - box[:2]), 0.1)
    west, south = np.maximum((box[:2] - margin) // picture.cell, 0).astype(int)
    east, north = ((box[2:] + margin) // picture.cell + 1).astype(int)
    rgba, step = picture.rgba[south:north, west:east].copy(), round(owners.cell / picture.cell)
    rows, columns = (
        (np.arange(size) + start) // step
        for start, size in zip((south, west), rgba.shape, strict=False)
    )
    lacking = rgba[..., 3] < 255
    if lacking.any():
        rgba[lacking] = rgba[~lacking].mean(0) if not lacking.all() else 0
    rgba[..., 3] = np.where(
        (owners.values[rows[:, None], columns] == number) & ~lacking, 255, OUTSIDE_ALPHA
    )
    return rgba[::-1]
