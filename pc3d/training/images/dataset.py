"""Drawings as pixels at a model's resolution, and their split into what trains and what tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.transform import Affine

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.layers import ellipses
from pc3d.io.photos import read_photo
from pc3d.io.scenes import RasterImage, Shape, Window, moved, resize_image, windows_over
from pc3d.training.images.annotations import UNSURE, Drawing, Drawings
from pc3d.vision.network import GREY

INTERIOR, BORDER = 1, 2  # the parts of a shape; 0 is background
FULL = 40  # the weight of a pixel that counts once
PART, CLASS, WEIGHT = range(3)

_CHIP = 1024  # pixels
_MOST_PIXELS = 300_000_000  # that are held; more than training ever looks at
_BORDER = 0.4  # of a crown's radius
_UNDRAWN = 4  # the weight of what lies between crowns of named species, and may be any
_TEST_SHARE = 0.25


@dataclass(frozen=True)
class Lesson:
    rgb: np.ndarray
    truth: np.ndarray  # (rows, columns, 3) uint8: part, class from 1, and weight
    boxes: np.ndarray  # (n, 4) around its crowns
    source: str
    site: str
    left: float  # where it starts, among the lessons of its site
    on_map: bool

    def columns(self, start: int, end: int) -> "Lesson":
        middles = self.boxes[:, [0, 2]].mean(1)
        boxes = self.boxes[(middles >= start) & (middles < end)] - [start, 0, start, 0]
        rgb, truth = (np.ascontiguousarray(one[:, start:end]) for one in (self.rgb, self.truth))
        return replace(self, rgb=rgb, truth=truth, boxes=boxes, left=self.left + start)

    @property
    def shown(self) -> np.ndarray:
        """For each column, how many pixels of shapes count."""
        return ((self.truth[..., PART] > 0) & (self.truth[..., WEIGHT] > 0)).sum(0)


def make_lessons(
    drawings: Drawings, classes: list[str], crowns: bool, grid_of: Callable[[RasterImage], Shape]
) -> list[Lesson]:
    """Shapes whose labels are not among `classes` are background."""
    # Where crowns of other species are drawn too, those that are not drawn may be any.
    partly = crowns and drawings.form != "masks" and bool(drawings.counts.keys() - {*classes})
    wanted: list[tuple[Drawing, Window]] = []
    bare: list[tuple[Drawing, Window]] = []
    for one in drawings.each:
        grid = grid_of(one.scene)
        one = _on_grid(one, grid, crowns)
        index = shapely.STRtree(one.shapes)
        # Equal chips, so that none is a sliver.
        height, width = (-(-side // -(-side // _CHIP)) for side in grid)
        for box in windows_over(grid, height, width):
            if one.drawn is None or one.drawn.intersects(shapely.box(*box)):
                has_shapes = len(index.query(shapely.box(*box), "intersects"))
                (wanted if has_shapes or not one.scene.ortho else bare).append((one, box))
    chips = wanted + _some(bare, 2 * len(wanted) + 16)
    pixels = sum(math.prod(box.shape) for _, box in chips)
    chips = _some(chips, len(chips) * _MOST_PIXELS // max(pixels, 1))
    lessons: list[Lesson] = []
    for _, group in groupby(chips, lambda chip: id(chip[0])):
        (one, *_), boxes = zip(*group, strict=True)
        scene, grid = one.scene, grid_of(one.scene)
        if not scene.ortho:
            scene = replace(scene, rgba=resize_image(read_photo(scene.path), grid))
        # So that orthophotos side by side are cut at one line.
        start = scene.transform.c / (
            np.hypot(scene.transform.a, scene.transform.d) * scene.from_grid(grid).a
        )
        for box in boxes:
            progress.report("Reading pictures", len(lessons) / len(chips))
            truth, around = _painted(one, box, classes, crowns, partly, drawings.form == "boxes")
            rgba = scene.read(grid, box)
            lacking, rgb = rgba[..., 3] < 255, rgba[..., :3].copy()
            rgb[lacking], truth[lacking] = GREY, 0
            if truth[..., WEIGHT].any():
                lessons.append(
                    Lesson(
                        rgb,
                        truth,
                        around,
                        str(scene.path),
                        one.site,
                        start + box.left,
                        bool(scene.frame),
                    )
                )
    if not any(one.shown.any() for one in lessons):
        raise Pc3dError(
            f"{drawings.each[0].scene.path}: nothing that is drawn lies on a part of the pictures "
            "that has data and is within --area"
        )
    return lessons


def _some(items: list[Any], most: int) -> list[Any]:
    return [
        items[at]
        for at in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def _on_grid(one: Drawing, grid: Shape, crowns: bool) -> Drawing:
    drawn = one.drawn
    if drawn is None and crowns and one.scene.frame and len(one.shapes):
        # Crowns are often drawn in a corner only, and those beyond it are no background.
        hull = shapely.geometrycollections(one.shapes).convex_hull
        drawn = hull if 3 * hull.area < np.prod(one.scene.shape) else None
    to_grid = ~one.scene.from_grid(grid)
    return replace(
        one,
        shapes=moved(one.shapes, to_grid),
        drawn=drawn if drawn is None else moved(drawn, to_grid),
    )


def _painted(
    one: Drawing, box: Window, classes: list[str], crowns: bool, partly: bool, from_boxes: bool
) -> tuple[np.ndarray, np.ndarray]:
    near = np.flatnonzero(shapely.intersects(one.shapes, shapely.box(*box)))
    near = near[np.argsort(-shapely.area(one.shapes[near]), kind="stable")]  # small ones on top
    shapes, labels = one.shapes[near], one.labels[near]
    numbers = np.array([classes.index(one) + 1 if one in classes else 0 for one in labels], int)
    bounds = shapely.bounds(shapes[numbers > 0]) - np.tile(box[:2], 2)
    middles = (bounds[:, :2] + bounds[:, 2:]) / 2
    bounds = bounds[((middles >= 0) & (middles < box.shape[::-1])).all(1)]
    if from_boxes and crowns and len(shapes):
        shapes = ellipses(shapes)

    def paint(shapes: Any, values: Any, fill: int = 0) -> np.ndarray:
        pairs = [pair for pair in zip(shapes, values, strict=True) if not pair[0].is_empty]
        canvas = np.full(box.shape, fill, np.uint8)
        return (
            rasterize(pairs, out=canvas, transform=Affine.translation(*box[:2]))
            if pairs
            else canvas
        )

    kinds = paint(shapes, numbers)
    parts = (kinds > 0) * np.uint8(INTERIOR)
    if crowns:
        radii = 2 * shapely.area(shapes) / shapely.length(shapes).clip(1e-9)
        both = np.c_[shapes, shapely.buffer(shapes, -_BORDER * radii, quad_segs=2)].ravel()
        parts = paint(both, np.outer(numbers > 0, [BORDER, INTERIOR]).ravel())
    weights = paint(shapes, np.where(labels == UNSURE, 0, FULL), _UNDRAWN if partly else FULL)
    if one.drawn is not None:
        weights *= paint([one.drawn], [1])
    return np.dstack([parts, kinds, weights]), bounds.clip(0, np.tile(box.shape[::-1], 2))


@dataclass(frozen=True)
class Split:
    how: str
    tested: frozenset[str]  # sites or pictures
    line: float = 0  # for a spatial block: the share of the way across at which the test starts

    @classmethod
    def of(cls, lessons: list[Lesson], seed: int) -> "Split":
        """By site if two have shapes; else a strip of an orthophoto, or whole photos."""
        apart = len({one.source for one in lessons}) > 1 and not lessons[0].on_map
        for how, key in [("by site", "site"), ("by picture", "source")][: 1 + apart]:
            sizes: dict[str, int] = {}
            for one in lessons:
                sizes[getattr(one, key)] = sizes.get(getattr(one, key), 0) + int(one.shown.sum())
            names = np.random.default_rng(seed).permutation(sorted(sizes)).tolist()
            if key == "source":  # a run of them, as photos that are listed together lie together
                names = np.roll([*sizes], -[*sizes].index(names[0])).tolist()
            total = sum(sizes.values())
            names = sorted(names, key=lambda name: sizes[name] > total / 2)  # never a giant first
            held = np.cumsum([sizes[name] for name in names]) / total
            misses = np.where((held > 0.02) & (held < 0.6), abs(held - _TEST_SHARE), np.inf)
            if np.isfinite(misses).any():
                return cls(how, frozenset(names[: misses.argmin() + 1]))
        places = np.concatenate([one.left + np.arange(one.rgb.shape[1]) for one in lessons])
        order = np.argsort(places)
        held = np.cumsum(np.concatenate([one.shown for one in lessons])[order])
        line = places[order][np.searchsorted(held, (1 - _TEST_SHARE) * held[-1])]
        start, end = _span(lessons)
        return cls("by spatial block", frozenset(), (line - start) / (end - start))

    def __call__(self, lessons: list[Lesson]) -> tuple[list[Lesson], list[Lesson]]:
        """Those to train on, and those to test on."""
        sides: tuple[list[Lesson], list[Lesson]] = [], []
        start, end = _span(lessons)
        for one in lessons:
            width = one.rgb.shape[1]
            cut = round(np.clip(start + self.line * (end - start) - one.left, 0, width))
            if self.tested:
                cut = width * (
                    (one.site if self.how == "by site" else one.source) not in self.tested
                )
            for side, (low, high) in zip(sides, ((0, cut), (cut, width)), strict=True):
                if high > low:
                    side.append(one if high - low == width else one.columns(low, high))
        if not all(any(one.shown.any() for one in side) for side in sides):
            raise Pc3dError(
                f"{lessons[0].source}: too little is drawn to train on one part and test on another"
            )
        return sides

    def as_json(self, lessons: list[Lesson]) -> dict[str, Any]:
        pixels = [sum(one.rgb.size // 3 for one in side) for side in self(lessons)]
        return {
            "how": self.how,
            "test": sorted(self.tested),
            "train_pixels": pixels[0],
            "test_pixels": pixels[1],
        }

    @property
    def notes(self) -> list[str]:
        note = (
            "Without two sites that have shapes, neighbouring pictures may be on both sides of the "
            "test, and the scores too high; the `site` column names them."
        )
        return [note] * (self.how == "by picture")


def _span(lessons: list[Lesson]) -> tuple[float, float]:
    return min(one.left for one in lessons), max(one.left + one.rgb.shape[1] for one in lessons)
