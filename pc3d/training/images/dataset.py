"""Turning annotations into training images at a model's resolution, and splitting those."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import shapely

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.images import RasterImage, Shape, Window, sliding_windows, transform_shapes
from pc3d.io.layers import inscribed_ellipses
from pc3d.training.images.annotations import IGNORE, AnnotatedImage, Annotations
from pc3d.training.images.targets import FULL_WEIGHT, PART, WEIGHT, paint, paint_targets
from pc3d.training.splits import BY_BLOCK, BY_SITE, choose_test_groups, find_test_boundary
from pc3d.vision.network import GREY

_BY_PICTURE = "by picture"
_CHIP_SIZE = 1024  # pixels; a larger image is cut into chips
_MAX_PIXELS = 300_000_000  # that are held in memory, which is more than training ever looks at
_EMPTY_CHIP_RATIO = 2  # chips of an orthophoto without shapes that are kept, for each with shapes
_EXTRA_EMPTY_CHIPS = 16  # that are kept in addition
_UNANNOTATED_WEIGHT = 4  # of pixels between crowns of named species, which may be any species
_MAX_CORNER_SHARE = 1 / 3  # crowns that span less of an orthophoto were drawn in one corner only


@dataclass(frozen=True)
class TrainingImage:
    """An image or a chip of one, at the model's resolution, with its targets."""

    rgb: np.ndarray  # GREY where the image has no data
    targets: np.ndarray  # see targets.py
    heights: np.ndarray | None = None  # of the canopy in metres, for a network that sees them
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))  # around its crowns
    source: str = ""
    site: str = ""
    left: float = 0  # the position of its first column, among the images of its site
    on_map: bool = False

    def crop_columns(self, start: int, end: int) -> "TrainingImage":
        """Return the strip between two columns, with the boxes whose centres lie in it."""
        centres = self.boxes[:, [0, 2]].mean(1)
        boxes = self.boxes[(centres >= start) & (centres < end)] - [start, 0, start, 0]
        rgb = np.ascontiguousarray(self.rgb[:, start:end])
        targets = np.ascontiguousarray(self.targets[:, start:end])
        return replace(self, rgb=rgb, targets=targets, boxes=boxes, left=self.left + start)

    @property
    def shape_pixels(self) -> np.ndarray:
        """For each column, the number of pixels that belong to a shape and have a weight."""
        return ((self.targets[..., PART] > 0) & (self.targets[..., WEIGHT] > 0)).sum(0)


def fill_gaps(rgba: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB bands with grey where data is missing, and the targets with 0 there."""
    has_data = rgba[..., 3:] == 255
    return np.where(has_data, rgba[..., :3], np.uint8(GREY)), targets * has_data


def build_dataset(
    annotations: Annotations,
    classes: list[str],
    crowns: bool,
    grid_of: Callable[[RasterImage], Shape],
) -> list[TrainingImage]:
    """Read each image at the shape from `grid_of`. Shapes of other classes become background."""
    # Where crowns of other species were drawn too, a crown that was not drawn may be any species.
    is_partial = crowns and annotations.form != "masks" and annotations.counts.keys() - {*classes}
    background_weight = _UNANNOTATED_WEIGHT if is_partial else FULL_WEIGHT
    class_numbers = {label: number for number, label in enumerate(classes, 1)}
    scaled = [_scale(image, grid_of(image.image), crowns) for image in annotations.images]
    chips, dataset = _choose_chips(scaled), list[TrainingImage]()
    for annotated, group in groupby(chips, lambda chip: chip[0]):
        image = annotated.image
        if not image.ortho:  # a photo is decoded once, and not for each chip
            image = replace(image, rgba=image.read(Window(0, 0, image.grid[1], image.grid[0])))
        # Positions count from the map's origin, so that neighbouring orthophotos split at one line.
        pixel_size = np.hypot(image.transform.a, image.transform.d) * image.from_grid.a
        for _, box in group:
            progress.report("Reading pictures", len(dataset) / len(chips))
            near = shapely.intersects(annotated.shapes, shapely.box(*box))
            shapes, labels = annotated.shapes[near], annotated.labels[near]
            numbers = np.array([class_numbers.get(label, 0) for label in labels], int)
            boxes = _boxes_in(shapes[numbers > 0], box)
            if crowns and annotations.form == "boxes" and len(shapes):
                shapes = inscribed_ellipses(shapes)
            shape_weights = np.where(labels == IGNORE, 0, FULL_WEIGHT)
            weights = np.r_[background_weight, shape_weights].astype(np.uint8)[paint(shapes, box)]
            if annotated.complete_area is not None:
                weights[paint([annotated.complete_area], box) == 0] = 0
            targets = paint_targets(shapes, numbers, weights, box, borders=crowns)
            rgb, targets = fill_gaps(image.read(box), targets)
            if targets[..., WEIGHT].any():
                left, source = image.transform.c / pixel_size + box.left, str(image.path)
                site, on_map = annotated.site, bool(image.frame)
                dataset.append(TrainingImage(rgb, targets, None, boxes, source, site, left, on_map))
    if not any(chip.shape_pixels.any() for chip in dataset):
        raise Pc3dError(
            f"{scaled[0].image.path}: none of the drawn shapes lies where the pictures have data "
            "and inside --area. Check that the shapes belong to these pictures."
        )
    return dataset


def _scale(annotated: AnnotatedImage, grid: Shape, crowns: bool) -> AnnotatedImage:
    """Return the annotations in cells of the image at the shape `grid`."""
    image, area = replace(annotated.image, grid=grid), annotated.complete_area
    if area is None and crowns and image.frame and len(annotated.shapes):
        # Crowns are often drawn in one corner only, and the crowns beyond it are no background.
        hull = shapely.geometrycollections(annotated.shapes).convex_hull
        area = hull if hull.area < _MAX_CORNER_SHARE * np.prod(image.shape) else None
    area = None if area is None else transform_shapes(area, ~image.from_grid)
    shapes = transform_shapes(annotated.shapes, ~image.from_grid)
    return replace(annotated, image=image, shapes=shapes, complete_area=area)


def _choose_chips(images: list[AnnotatedImage]) -> list[tuple[AnnotatedImage, Window]]:
    """Return the chips to train on, each as its image and its window."""
    chips: list[tuple[AnnotatedImage, Window]] = []
    empty_chips: list[tuple[AnnotatedImage, Window]] = []
    for annotated in images:
        grid, tree = annotated.image.grid, shapely.STRtree(annotated.shapes)
        # The chips of an image are equal, so that none is a sliver.
        height, width = (math.ceil(side / math.ceil(side / _CHIP_SIZE)) for side in grid)
        for box in sliding_windows(grid, (height, width)):
            outline = shapely.box(*box)
            if annotated.complete_area is None or annotated.complete_area.intersects(outline):
                is_empty = annotated.image.ortho and not len(tree.query(outline, "intersects"))
                (empty_chips if is_empty else chips).append((annotated, box))
    chips += _thin_evenly(empty_chips, _EMPTY_CHIP_RATIO * len(chips) + _EXTRA_EMPTY_CHIPS)
    pixels = sum(math.prod(box.shape) for _, box in chips)
    return _thin_evenly(chips, len(chips) * _MAX_PIXELS // max(pixels, 1))


def _thin_evenly(items: list[Any], limit: int) -> list[Any]:
    indices = np.linspace(0, len(items) - 1, min(limit, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _boxes_in(shapes: np.ndarray, chip: Window) -> np.ndarray:
    """Return the bounding boxes whose centres lie in a chip, in the chip's own pixels."""
    boxes = shapely.bounds(shapes) - np.tile(chip[:2], 2)
    centres, size = (boxes[:, :2] + boxes[:, 2:]) / 2, chip.shape[::-1]
    return boxes[((centres >= 0) & (centres < size)).all(1)].clip(0, np.tile(size, 2))


@dataclass(frozen=True)
class ImageSplit:
    """A rule that divides a dataset into training and test, at any resolution."""

    how: str
    test_groups: list[str]  # the names of sites or of pictures
    boundary: float = 0  # for a spatial block: the share of the way across at which the test starts

    @classmethod
    def choose(cls, dataset: list[TrainingImage], seed: int) -> "ImageSplit":
        """Split by site if possible, or else by whole photos, or else into two strips."""
        columns = [image.shape_pixels for image in dataset]
        sizes = [pixels.sum() for pixels in columns]
        if sites := choose_test_groups([image.site for image in dataset], sizes, seed):
            return cls(BY_SITE, sites)
        sources = [image.source for image in dataset]
        photos = choose_test_groups(sources, sizes, seed, consecutive=True)
        if photos and not dataset[0].on_map:
            return cls(_BY_PICTURE, photos)
        positions = [image.left + np.arange(image.rgb.shape[1]) for image in dataset]
        boundary = find_test_boundary(np.concatenate(positions), np.concatenate(columns))
        start, end = _span(dataset)
        return cls(BY_BLOCK, [], (boundary - start) / (end - start))

    def apply(
        self, dataset: list[TrainingImage]
    ) -> tuple[list[TrainingImage], list[TrainingImage]]:
        """Return the images to train on, and the images to test on."""
        train, test = [], []
        start, end = _span(dataset)
        for image in dataset:
            width = image.rgb.shape[1]
            cut = round(np.clip(start + self.boundary * (end - start) - image.left, 0, width))
            if self.test_groups:
                group = image.site if self.how == BY_SITE else image.source
                cut = 0 if group in self.test_groups else width
            if cut > 0:
                train.append(image.crop_columns(0, cut) if cut < width else image)
            if cut < width:
                test.append(image.crop_columns(cut, width) if cut > 0 else image)
        if not all(any(image.shape_pixels.any() for image in side) for side in (train, test)):
            raise Pc3dError(
                f"{dataset[0].source}: too little is drawn to train on one part and test on "
                "another. Draw more shapes."
            )
        return train, test

    def describe(self, dataset: list[TrainingImage], notes: list[str]) -> dict[str, Any]:
        """Return the `split` entry of a model's card, and its `notes` with any about the split."""
        train, test = (sum(image.rgb.size // 3 for image in side) for side in self.apply(dataset))
        split = {"how": self.how, "test": sorted(self.test_groups)}
        warning = (
            "The data has fewer than two sites with shapes, so neighbouring pictures may be in "
            "both training and test, and the scores may be too high. Add a `site` column."
        )
        return {
            "split": split | {"train_pixels": train, "test_pixels": test},
            "notes": [*notes, warning] if self.how == _BY_PICTURE else notes,
        }


def _span(dataset: list[TrainingImage]) -> tuple[float, float]:
    rights = (image.left + image.rgb.shape[1] for image in dataset)
    return min(image.left for image in dataset), max(rights)
