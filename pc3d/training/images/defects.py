"""`train defects`: from photos with masks to a tested detector and outliner."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.evaluation.boxes import pair_boxes
from pc3d.evaluation.scores import Score
from pc3d.io.inputs import source_name
from pc3d.io.models import Model, package_model
from pc3d.jobs.inspect.detector import DETECTOR, KIND, OUTLINER, DefectMask, Detector, reduced_shape
from pc3d.training.encoders import MOBILE, RESNETS, credit
from pc3d.training.images.annotations import read_drawings
from pc3d.training.images.dataset import CLASS, WEIGHT, Lesson, Split, make_lessons
from pc3d.training.images.masks import choose_classes, how_trained
from pc3d.training.images.metrics import PixelScore, boxes_of, score_boxes
from pc3d.training.options import TrainOptions

BOX_OVERLAP, LOOSE_OVERLAP = 0.5, 0.1

_MOST_DETAIL = 2  # how much finer than the detector the outliner sees, if the photos allow
_TURN, _LIGHT = 0.2, 0.6  # a trunk stands upright, and its grain with it


def train_defects(data: list[Path], options: TrainOptions, work: Path) -> Model:
    drawings = read_drawings(data, options)
    if drawings.form != "masks":
        raise Pc3dError(
            f"{source_name(data)}: defects are learned from a labels.csv of file, mask, site"
        )
    drawings, classes = choose_classes(source_name(data), drawings, options, "defect")
    side, usual = options.frame_size, np.median([np.prod(one.scene.shape) for one in drawings.each])
    close = round(np.clip(np.sqrt(usual), side, _MOST_DETAIL * side))

    @cache
    def lessons_at(size: int) -> list[Lesson]:
        made = make_lessons(drawings, classes, False, lambda one: reduced_shape(one.shape, size))
        return [*map(_evened, made)]

    lessons, small = lessons_at(close), lessons_at(side)
    split = Split.of(lessons, options.seed)
    taught, tested = split(lessons)
    from pc3d.training.images.network import Course, teach

    steps = options.steps or int(np.clip(3 * len(drawings.each), 300, 1500))
    encoder, course = RESNETS[options.encoder], partial(Course, turn=_TURN, light=_LIGHT)
    # The detector's steps are cheap, and it has all the sound bark to learn.
    detector = course("unet", MOBILE, 1, False, options.steps or 2 * steps)
    outliner = course("deeplabv3+", encoder, len(classes), False, steps, centred=0.8)
    stages = {
        DETECTOR: teach(detector, split(small)[0], small, options, work / "detector"),
        OUTLINER: teach(outliner, taught, lessons, options, work / "outliner"),
    }

    def next_stage() -> Model:
        return package_model(KIND, {name: next(graphs) for name, graphs in stages.items()}, about)

    numbered = (_numbered(one.truth[..., CLASS]) for one in lessons)
    areas = np.concatenate([np.bincount(one.ravel())[1:] for one in numbered])
    about: dict[str, Any] = {
        "classes": classes,
        "frame_px": side,
        "outline_px": close,
        "smallest_px": int(np.clip(np.percentile(areas, 10) / 2, 4, 64)),
        "credits": [credit(MOBILE), credit(encoder)],
        "training": how_trained(options, steps),
        "split": split.as_json(lessons),
        "notes": drawings.notes + split.notes,
    }
    finder, scores = Detector(next_stage()), DefectScore()
    for number, one in enumerate(tested):
        progress.report("Testing", number / len(tested))
        scores.add(one.truth[..., CLASS], finder(one.rgb), one.truth[..., WEIGHT] > 0)
    about["test"] = scores.as_json()
    return next_stage()


def _numbered(classes: np.ndarray) -> np.ndarray:
    """Defects that touch are one, whatever their classes."""
    return cv2.connectedComponents((classes > 0).astype(np.uint8))[1]


def _evened(lesson: Lesson) -> Lesson:
    """A small defect counts for more, or the networks would learn only the large ones."""
    numbers, truth = _numbered(lesson.truth[..., CLASS]), lesson.truth.copy()
    areas = np.bincount(numbers.ravel()).clip(1).astype(np.float32)
    boosts = np.sqrt(1000 / areas).clip(0.5, 3)
    boosts[0] = 0
    around = cv2.dilate(boosts[numbers], np.ones((9, 9), np.uint8))
    truth[..., WEIGHT] = truth[..., WEIGHT] * np.where(around > 0, around, 1)
    return replace(lesson, truth=truth)


class DefectScore:
    def __init__(self) -> None:
        self.boxes, self.loose, self.pixels = Score(), Score(), PixelScore()
        self.overlaps: list[float] = []

    def add(self, classes: np.ndarray, defects: list[DefectMask], counted: np.ndarray) -> None:
        """`classes` is a picture's mask, with 0 for none."""
        numbers, found = _numbered(classes), np.zeros_like(classes)
        defects = [one for one in defects if counted[one.box.within()][one.mask].any()]
        for one in defects:
            found[one.box.within()][one.mask] = one.class_index + 1
        self.pixels.add(classes[counted], found[counted])
        true, boxes = boxes_of(numbers), np.array([one.box for one in defects])
        self.loose += score_boxes(true, boxes, LOOSE_OVERLAP)
        pairs = pair_boxes(true, boxes, BOX_OVERLAP)
        self.boxes += Score(len(true), len(pairs), len(defects), len(pairs))
        for row, at in pairs:
            own, other = numbers == row + 1, defects[at]
            shared = own[other.box.within()][other.mask].sum()
            self.overlaps.append(shared / (own.sum() + other.mask.sum() - shared))

    def as_json(self) -> dict[str, Any]:
        return {
            "boxes": self.boxes.as_json(),
            "box_overlap": BOX_OVERLAP,
            "loose_f1": round(self.loose.f1, 4),
            "pixels": self.pixels.as_json(),
            "outline_iou": round(float(np.mean(self.overlaps or [0])), 4),
        }
