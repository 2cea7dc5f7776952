"""`train defects`: from photos with masks to a tested detector and outliner."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.inputs import source_name
from pc3d.io.models import Model, package_model
from pc3d.jobs.inspect.detector import DETECTOR, KIND, OUTLINER, Detector, reduced_shape
from pc3d.training.encoders import MOBILENET, RESNETS, credit
from pc3d.training.images.annotations import read_annotations
from pc3d.training.images.crops import CropConfig
from pc3d.training.images.dataset import ImageSplit, TrainingImage, build_dataset
from pc3d.training.images.masks import choose_classes, describe_training
from pc3d.training.images.metrics import DefectScore, label_defects
from pc3d.training.images.targets import CLASS, WEIGHT, balance_by_size
from pc3d.training.options import DefectsOptions

_MAX_DETAIL = 2  # how many times finer than the detector the outliner sees, if the photos allow
_MAX_ROTATION = 0.2  # radians; a trunk stands upright, and so does its grain
_COLOUR_JITTER = 0.6  # of the usual strength
_OUTLINER_CENTRED_SHARE = 0.8  # of the outliner's crops, which are laid on a defect
_STEPS_PER_PHOTO = 3  # for the outliner, unless --steps is given
_STEP_RANGE = 300, 1500
_MIN_AREA_RANGE = 4, 64  # pixels; the limits of the area below which a patch is no defect


def train_defects(data: list[Path], options: DefectsOptions, checkpoints: Path) -> Model:
    """Train a defect model, test it on held-out photos, and then train it on those too."""
    name, annotations = source_name(data), read_annotations(data, options)
    if annotations.form != "masks":
        raise Pc3dError(f"{name}: a defect model needs a labels.csv with file, mask and site")
    annotations, classes = choose_classes(name, annotations, options, "defect")
    photo_side = np.sqrt(np.median([np.prod(photo.image.shape) for photo in annotations.images]))
    outline_size = round(np.clip(photo_side, options.frame_size, _MAX_DETAIL * options.frame_size))

    @cache
    def dataset_at(size: int) -> list[TrainingImage]:
        dataset = build_dataset(
            annotations, classes, False, lambda photo: reduced_shape(photo.shape, size)
        )
        for targets in (image.targets for image in dataset):
            defects = label_defects(targets[..., CLASS])
            targets[..., WEIGHT] = balance_by_size(targets[..., WEIGHT], defects)
        return dataset

    fine, coarse = dataset_at(outline_size), dataset_at(options.frame_size)
    split = ImageSplit.choose(fine, options.seed)
    train, test = split.apply(fine)
    from pc3d.training.images.network import NetworkConfig
    from pc3d.training.images.trainer import NetworkTrainer

    steps = options.steps or int(np.clip(_STEPS_PER_PHOTO * len(annotations.images), *_STEP_RANGE))
    # The detector's steps are cheap, and it has all the sound bark to learn.
    detector_steps = options.steps or 2 * steps
    crops = CropConfig(options.augment, _MAX_ROTATION, _COLOUR_JITTER)
    config = NetworkConfig(MOBILENET)
    detector = NetworkTrainer(config, crops, detector_steps, options, checkpoints / "detector")
    crops = replace(crops, centred_share=_OUTLINER_CENTRED_SHARE)
    config = NetworkConfig(RESNETS[options.encoder], "deeplabv3+", len(classes))
    outliner = NetworkTrainer(config, crops, steps, options, checkpoints / "outliner")

    areas = [np.bincount(label_defects(image.targets[..., CLASS]).ravel())[1:] for image in fine]
    details = {
        "classes": classes,
        "frame_px": options.frame_size,
        "outline_px": outline_size,
        "smallest_px": int(np.clip(np.percentile(np.concatenate(areas), 10) / 2, *_MIN_AREA_RANGE)),
        "credits": [credit(MOBILENET), credit(config.encoder)],
        "training": describe_training(options, steps),
        **split.describe(fine, annotations.notes),
    }
    graphs = {DETECTOR: detector.fit(split.apply(coarse)[0]), OUTLINER: outliner.fit(train)}
    find_defects, score = Detector(package_model(KIND, graphs, details)), DefectScore()
    for done, image in enumerate(test):
        progress.report("Testing", done / len(test))
        scored = image.targets[..., WEIGHT] > 0
        score.add(image.targets[..., CLASS], find_defects(image.rgb), scored)
    graphs = {DETECTOR: detector.finish(coarse), OUTLINER: outliner.finish(fine)}
    return package_model(KIND, graphs, details | {"test": score.as_json()})
