"""`train mask`: from pictures with polygons, boxes or masks to a tested model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.evaluation.scores import Score
from pc3d.io.inputs import source_name
from pc3d.io.models import Model, package_model
from pc3d.training.classifier.dataset import NO_LABEL, listed
from pc3d.training.encoders import RESNETS, credit
from pc3d.training.images.annotations import UNSURE, Drawings, read_drawings
from pc3d.training.images.dataset import CLASS, FULL, WEIGHT, Lesson, Split, make_lessons
from pc3d.training.images.metrics import PixelScore, boxes_of, score_boxes
from pc3d.training.options import TrainOptions
from pc3d.vision.masks import GRAPH, KIND, OTHER, MaskPredictor

BOX_OVERLAP = 0.4

# How many of the model's pixels a shape should be wide. A species shows in its crown's texture.
_CROWN, _SPECIES, _AREA = 32, 64, 64
_MOST_SHRINK = 2  # for areas, whose size says little of their texture
_WIDEST_CROWN = 40  # metres
_NOTHING = {"background", "0"}


def train_mask(data: list[Path], options: TrainOptions, work: Path) -> Model:
    drawings = read_drawings(data, options)
    crowns = options.shapes == "crowns" or (options.shapes == "auto" and _are_crowns(drawings))
    drawings, classes = choose_classes(
        source_name(data), drawings, options, "crown" if crowns else "area"
    )
    pixel, shrink = _resolution(drawings, classes, crowns, options)
    lessons = make_lessons(drawings, classes, crowns, lambda scene: scene.grid(pixel, shrink))
    split = Split.of(lessons, options.seed)
    taught, tested = split(lessons)
    from pc3d.training.images.network import Course, teach

    encoder, pixels = RESNETS[options.encoder], sum(one.rgb.size // 3 for one in lessons)
    # Species differ by a shade of green, and their few labels are soon learned by heart.
    is_species = crowns and bool(drawings.counts.keys() - {*classes})
    fewest, light = (100, 0.1) if is_species else (300 if crowns else 200, 1)
    steps = options.steps or int(np.clip(pixels // 20_000, fewest, 1000))
    course = Course(options.network, encoder, len(classes), crowns, steps, eight_bits=True)
    course = replace(course, light=light, shade=0 if crowns else 0.8)
    areas = _areas(drawings, classes, pixel, shrink)
    is_light = options.encoder in ("resnet18", "resnet34") and options.network != "unet++"
    about = {
        "classes": classes,
        "shapes": "crowns" if crowns else "areas",
        "pixel_m": pixel,
        "shrink": shrink,
        "smallest_px": int(np.clip(np.percentile(areas, 10) / 3, 4, 256)),
        "window_px": 1024 if is_light else 576,  # so that two at once stay well within 1 GB
        "credits": [credit(encoder)],
        "training": {"network": options.network, **how_trained(options, steps)},
        "split": split.as_json(lessons),
        "notes": drawings.notes + split.notes,
    }
    graphs = teach(course, taught, lessons, options, work / KIND)
    about["test"] = _test(MaskPredictor(package_model(KIND, {GRAPH: next(graphs)}, about)), tested)
    return package_model(KIND, {GRAPH: next(graphs)}, about)


def how_trained(options: TrainOptions, steps: int) -> dict[str, Any]:
    return {
        "encoder": options.encoder,
        "augment": options.augment,
        "steps": steps,
        "seed": options.seed,
    }


def choose_classes(
    name: str, drawings: Drawings, options: TrainOptions, unnamed: str
) -> tuple[Drawings, list[str]]:
    """The drawings with their final labels, and those of the labels that are to be found."""
    counts = drawings.counts
    if not counts:
        raise Pc3dError(f"{name}: nothing is drawn: every mask is 0 all over")
    # Oak and oak are one class, spelled as most shapes have it.
    spellings = {one.casefold(): one for one, _ in reversed(counts.most_common())}
    names = {one: "" if one.lower() in NO_LABEL else spellings[one.casefold()] for one in counts}
    known = sorted({*names.values()} - {""}, key=lambda one: (one.isdecimal() and len(one), one))
    given = [one.strip() for one in (options.classes or "").split(",")]
    known.sort(key=lambda one: given.index(one) if one in given else 0)
    if options.target:
        targets = [one.strip() for one in options.target.split(",")]
        if not known and len(targets) == 1:  # all that is drawn is the target
            names = dict.fromkeys(counts, targets[0])
            return drawings.relabelled(names | {UNSURE: UNSURE}), targets
        for one in targets:
            if one.casefold() not in spellings:
                have = listed(known, 20) or "none"
                raise OptionError(f"--target {one}: {name} has no such label; it has {have}")
        names = {old: new or UNSURE for old, new in names.items()}
        classes = [*dict.fromkeys(spellings[one.casefold()] for one in targets)]
    else:
        counts = drawings.relabelled(names).counts
        fewest = options.min_count if unnamed == "crown" and len(known) > 1 else 0
        classes = [one for one in known if counts[one] >= fewest and one.lower() not in _NOTHING]
        rest = OTHER if classes else unnamed
        names = {
            old: new if new in classes or new.lower() in _NOTHING else rest
            for old, new in names.items()
        }
        classes += [rest] * (rest in names.values() and rest not in classes)
    if not 0 < len(classes) < 100:
        raise Pc3dError(f"{name}: it has {len(classes):,} classes; choose with --target or --label")
    return drawings.relabelled(names | {UNSURE: UNSURE}), classes


def _are_crowns(drawings: Drawings) -> bool:
    """Crowns are many, round, and small beside their pictures."""
    if drawings.form == "boxes":
        return True
    shapes = np.concatenate([one.shapes[one.labels != UNSURE] for one in drawings.each])
    widths = np.concatenate([
        np.sqrt(shapely.area(one.shapes[one.labels != UNSURE]))
        * (one.scene.pixel_m / _WIDEST_CROWN if one.scene.pixel_m else 3 / min(one.scene.shape))
        for one in drawings.each
    ])  # fmt: skip
    areas = shapely.area(shapes)
    circles = np.pi * shapely.minimum_bounding_radius(shapes) ** 2
    alike = (areas > 0.4 * circles) & (widths < 1)
    return len(shapes) >= 20 and bool(areas[alike].sum() > 0.6 * areas.sum())


def _resolution(
    drawings: Drawings, classes: list[str], crowns: bool, options: TrainOptions
) -> tuple[float | None, float]:
    """The model's pixel in metres, if that is known, and in pixels of the training pictures."""
    sizes = [one.scene.pixel_m for one in drawings.each]
    own = float(np.median(np.array(sizes, float))) if all(sizes) else None
    if options.resolution:
        if not own:
            raise OptionError("--resolution needs orthophotos, or the --pixel-size of the pictures")
        if options.resolution < own / 4:
            raise OptionError(f"--resolution is far finer than the pictures' pixels of {own:.3g} m")
        return options.resolution, round(options.resolution / own, 3)
    areas = np.sort(_areas(drawings, classes, own, 1))
    # Of areas, that which the usual pixel is in: specks do not count.
    usual = np.median(areas) if crowns else areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)]
    wanted = _AREA if not crowns else _SPECIES if options.target else _CROWN
    shrink = float(
        np.clip(round(2 * np.sqrt(usual) / wanted) / 2, 1, None if crowns else _MOST_SHRINK)
    )
    return own and float(f"{own * shrink:.3g}"), shrink


def _areas(
    drawings: Drawings, classes: list[str], pixel: float | None, shrink: float
) -> np.ndarray:
    """Of the shapes that are to be found, in the model's pixels."""
    return np.concatenate([
        shapely.area(one.shapes[np.isin(one.labels, classes)])
        / one.scene.from_grid(one.scene.grid(pixel, shrink)).determinant
        for one in drawings.each
    ])  # fmt: skip


def _test(mapper: MaskPredictor, lessons: list[Lesson]) -> dict[str, Any]:
    pixels, boxes = PixelScore(), Score()
    for number, one in enumerate(lessons):
        progress.report("Testing", number / len(lessons))
        sheet, counted = mapper(one.rgb), one.truth[..., WEIGHT] == FULL
        pixels.add(one.truth[..., CLASS][counted], sheet.classes[counted])
        if mapper.splits_crowns:
            found = boxes_of(sheet.instances)
            middles = (found[:, :2] + found[:, 2:]) // 2
            boxes += score_boxes(one.boxes, found[counted[*middles.T[::-1]]], BOX_OVERLAP)
    return {"pixels": pixels.as_json()} | (
        {"boxes": boxes.as_json(), "box_overlap": BOX_OVERLAP} if mapper.splits_crowns else {}
    )
