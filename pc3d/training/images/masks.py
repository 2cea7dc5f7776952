"""`train mask`: from images with polygons, boxes or masks to a tested model."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d import progress
from pc3d.errors import OptionError, Pc3dError
from pc3d.evaluation.scores import Score
from pc3d.io.inputs import source_name
from pc3d.io.models import Model, package_model
from pc3d.training.classifier.dataset import NO_LABEL, join_names
from pc3d.training.encoders import RESNETS, credit
from pc3d.training.images.annotations import IGNORE, Annotations, read_annotations
from pc3d.training.images.crops import CropConfig
from pc3d.training.images.dataset import ImageSplit, TrainingImage, build_dataset
from pc3d.training.images.metrics import PixelScore, bounding_boxes, score_boxes
from pc3d.training.images.targets import CLASS, FULL_WEIGHT, WEIGHT
from pc3d.training.options import ImageOptions, MaskOptions
from pc3d.vision.masks import GRAPH, KIND, OTHER, MaskPredictor

CROWN_IOU = 0.4  # of two boxes, for a crown to count as found

_CROWN_WIDTH = 32  # pixels of the model that a typical crown should span
_TEXTURE_WIDTH = 64  # the same for an area, or for a crown whose species shows in its texture
_MAX_AREA_SHRINK = 2  # the size of an area says little about its texture, so it shrinks less
_MAX_UPSAMPLING = 4  # how many times finer than the images --resolution may be
_MAX_CROWN_WIDTH = 40  # metres; a wider shape is no crown
_MAX_CROWN_SHARE = 1 / 3  # the same limit in a photo without a scale, as a share of its side
_MIN_ROUNDNESS = 0.4  # the share of its bounding circle that a crown fills
_MIN_CROWNS = 20  # fewer shapes are taken for areas
_MIN_CROWN_COVER = 0.6  # of the area of all shapes, which must look like crowns
_PIXELS_PER_STEP = 20_000  # of the dataset, unless --steps is given
_MAX_STEPS = 1000
_MIN_AREA_RANGE = 4, 256  # pixels; the limits of the area below which a shape is dropped
_MAX_CLASSES = 99
_BACKGROUND_LABELS = {"background", "0"}


def train_mask(data: list[Path], options: MaskOptions, checkpoints: Path) -> Model:
    """Train a mask model, test it on held-out images, and then train it on those too."""
    name, annotations = source_name(data), read_annotations(data, options)
    crowns = options.shapes == "crowns" or (options.shapes == "auto" and _are_crowns(annotations))
    noun, min_count = ("crown", options.min_count) if crowns else ("area", 0)
    annotations, classes = choose_classes(name, annotations, options, noun, min_count)
    pixel_m, shrink = _choose_resolution(annotations, classes, crowns, options)
    dataset = build_dataset(
        annotations, classes, crowns, lambda image: image.resampled(pixel_m, shrink).grid
    )
    split = ImageSplit.choose(dataset, options.seed)
    train, test = split.apply(dataset)
    from pc3d.training.images.network import NetworkConfig
    from pc3d.training.images.trainer import NetworkTrainer

    if not crowns:
        min_steps, crops = 200, CropConfig(options.augment, shade_share=0.8)
    elif annotations.counts.keys() - {*classes}:
        # Species differ by a shade of green, and their few labels are soon learned by heart.
        min_steps, crops = 100, CropConfig(options.augment, colour_jitter=0.1)
    else:
        min_steps, crops = 300, CropConfig(options.augment)
    pixels = sum(image.rgb.size // 3 for image in dataset)
    steps = options.steps or int(np.clip(pixels // _PIXELS_PER_STEP, min_steps, _MAX_STEPS))
    config = NetworkConfig(RESNETS[options.encoder], options.network, len(classes), borders=crowns)
    trainer = NetworkTrainer(config, crops, steps, options, checkpoints / KIND, quantise=True)
    areas = _shape_areas(annotations, classes, pixel_m, shrink)
    is_light = options.encoder in ("resnet18", "resnet34") and options.network != "unet++"
    details = {
        "classes": classes,
        "shapes": "crowns" if crowns else "areas",
        "pixel_m": pixel_m,
        "shrink": shrink,
        "smallest_px": int(np.clip(np.percentile(areas, 10) / 3, *_MIN_AREA_RANGE)),
        "window_px": 1024 if is_light else 576,  # so that two windows at once need well under 1 GB
        "credits": [credit(config.encoder)],
        "training": {"network": options.network, **describe_training(options, steps)},
        **split.describe(dataset, annotations.notes),
    }
    model_to_test = package_model(KIND, {GRAPH: trainer.fit(train)}, details)
    details["test"] = _score(MaskPredictor(model_to_test), test)
    return package_model(KIND, {GRAPH: trainer.finish(dataset)}, details)


def describe_training(options: ImageOptions, steps: int) -> dict[str, Any]:
    """Return the `training` entry of a model's card."""
    seed = options.seed
    return {"encoder": options.encoder, "augment": options.augment, "steps": steps, "seed": seed}


def choose_classes(
    name: str, annotations: Annotations, options: ImageOptions, noun: str, min_count: int = 0
) -> tuple[Annotations, list[str]]:
    """Return the annotations with their final labels, and the labels that the model is to find.

    If no shape has a label, `noun` names the only class. A label with fewer than `min_count` shapes
    joins the class `other`.
    """
    counts = annotations.counts
    if not counts:
        raise Pc3dError(f"{name}: nothing is drawn, because every pixel of every mask is 0")
    # Oak and oak are one class, which is spelled as most shapes have it.
    spellings = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    names = {old: "" if old.lower() in NO_LABEL else spellings[old.casefold()] for old in counts}
    labels = sorted({*names.values()} - {""})
    labels.sort(key=lambda label: len(label) if label.isdecimal() else 0)  # 9 comes before 10
    order = [label.strip() for label in (options.classes or "").split(",")]
    labels.sort(key=lambda label: order.index(label) if label in order else 0)
    targets = [label.strip() for label in options.target.split(",")] if options.target else []
    if len(targets) == 1 and not labels:  # every shape is then the target
        names, classes = dict.fromkeys(counts, targets[0]), targets
    elif targets:
        for target in targets:
            if target.casefold() not in spellings:
                raise OptionError(
                    f"--target {target}: {name} has no such label. The labels that it has are: "
                    f"{join_names(labels, 20) or 'none'}"
                )
        names = {old: new or IGNORE for old, new in names.items()}
        classes = [*dict.fromkeys(spellings[target.casefold()] for target in targets)]
    else:
        counts = annotations.relabel(names).counts
        common = [label for label in labels if counts[label] >= min_count or len(labels) == 1]
        background = [label for label in labels if label.lower() in _BACKGROUND_LABELS]
        classes = [label for label in common if label not in background]
        rest = OTHER if classes else noun
        names = {old: new if new in classes + background else rest for old, new in names.items()}
        if rest in names.values() and rest not in classes:
            classes.append(rest)
    if not 0 < len(classes) <= _MAX_CLASSES:
        raise Pc3dError(
            f"{name}: the data has {len(classes):,} classes, and a model can learn 1 to "
            f"{_MAX_CLASSES}. Choose the classes with --target or --label."
        )
    return annotations.relabel(names | {IGNORE: IGNORE}), classes


def _are_crowns(annotations: Annotations) -> bool:
    """Return whether the shapes look like crowns: many, round, and small beside their images."""
    if annotations.form == "boxes":
        return True
    count, crown_area, total_area = 0, 0.0, 0.0
    for annotated in annotations.images:
        image, shapes = annotated.image, annotated.shapes[annotated.labels != IGNORE]
        pixel_m, areas = image.pixel_m, shapely.area(shapes)
        max_width = _MAX_CROWN_WIDTH / pixel_m if pixel_m else _MAX_CROWN_SHARE * min(image.shape)
        is_round = areas > _MIN_ROUNDNESS * np.pi * shapely.minimum_bounding_radius(shapes) ** 2
        crown_area += areas[is_round & (areas < max_width**2)].sum()
        count, total_area = count + len(shapes), total_area + areas.sum()
    return count >= _MIN_CROWNS and bool(crown_area > _MIN_CROWN_COVER * total_area)


def _choose_resolution(
    annotations: Annotations, classes: list[str], crowns: bool, options: MaskOptions
) -> tuple[float | None, float]:
    """Return the model's pixel size in metres, if that is known, and in pixels of the images."""
    sizes = [annotated.image.pixel_m for annotated in annotations.images]
    image_pixel = float(np.median(np.array(sizes, float))) if all(sizes) else None
    if options.resolution:
        if not image_pixel:
            raise OptionError("--resolution needs orthophotos, or the --pixel-size of the pictures")
        if options.resolution < image_pixel / _MAX_UPSAMPLING:
            raise OptionError(f"--resolution is far finer than the pixels of {image_pixel:.3g} m")
        return options.resolution, round(options.resolution / image_pixel, 3)
    areas = np.sort(_shape_areas(annotations, classes, image_pixel, 1))
    # The typical area is the one that holds the median pixel, so that specks do not count.
    typical = np.median(areas) if crowns else areas[areas.cumsum().searchsorted(areas.sum() / 2)]
    width = _CROWN_WIDTH if crowns and not options.target else _TEXTURE_WIDTH
    shrink = max(round(2 * np.sqrt(typical) / width) / 2, 1.0)  # to the nearest half
    shrink = shrink if crowns else min(shrink, float(_MAX_AREA_SHRINK))
    return image_pixel and float(f"{image_pixel * shrink:.3g}"), shrink


def _shape_areas(
    annotations: Annotations, classes: list[str], pixel_m: float | None, shrink: float
) -> np.ndarray:
    """Return the areas of the shapes of `classes`, in the model's pixels."""
    areas = []
    for annotated in annotations.images:
        cell_area = annotated.image.resampled(pixel_m, shrink).from_grid.determinant
        areas.append(shapely.area(annotated.shapes[np.isin(annotated.labels, classes)]) / cell_area)
    return np.concatenate(areas)


def _score(predictor: MaskPredictor, test: list[TrainingImage]) -> dict[str, Any]:
    pixel_score, box_score = PixelScore(), Score()
    for done, image in enumerate(test):
        progress.report("Testing", done / len(test))
        prediction, scored = predictor.segment(image.rgb), image.targets[..., WEIGHT] == FULL_WEIGHT
        pixel_score.add(image.targets[..., CLASS][scored], prediction.classes[scored])
        if predictor.splits_crowns:
            boxes = bounding_boxes(prediction.instances)
            x, y = ((boxes[:, :2] + boxes[:, 2:]) // 2).T
            box_score += score_boxes(image.boxes, boxes[scored[y, x]], CROWN_IOU)
    if not predictor.splits_crowns:
        return {"pixels": pixel_score.as_json()}
    return {"pixels": pixel_score.as_json(), "boxes": box_score.as_json(), "box_overlap": CROWN_IOU}
