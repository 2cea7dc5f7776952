"""Scoring predicted pixels, boxes and defects against annotated ones."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import find_objects

from pc3d.evaluation.boxes import pair_boxes
from pc3d.evaluation.scores import Score
from pc3d.jobs.inspect.detector import DefectMask

_DEFECT_IOU = 0.5  # of two boxes, for a defect to count as found
_LOOSE_DEFECT_IOU = 0.1  # the same for `loose_f1`


@dataclass
class PixelScore:
    """Counts of pixels, pooled over images. A pixel of any class counts as positive."""

    true: int = 0
    predicted: int = 0
    both: int = 0
    right_class: int = 0  # of the pixels that are positive in both
    total: int = 0

    def add(self, true: np.ndarray, predicted: np.ndarray) -> None:
        """Count pixels by their true and predicted classes, with 0 for none."""
        self.true += int((true > 0).sum())
        self.predicted += int((predicted > 0).sum())
        self.both += int(((true > 0) & (predicted > 0)).sum())
        self.right_class += int(((true > 0) & (predicted == true)).sum())
        self.total += true.size

    def as_json(self) -> dict[str, float]:
        """Return the scores for a model's card."""
        ratios = {
            "precision": (self.both, self.predicted),
            "recall": (self.both, self.true),
            "f1": (2 * self.both, self.true + self.predicted),
            "iou": (self.both, self.true + self.predicted - self.both),
            "f1_of_marking_all": (2 * self.true, self.true + self.total),
            "right_class": (self.right_class, self.both),
        }
        return {name: round(part / max(whole, 1), 4) for name, (part, whole) in ratios.items()}


class DefectScore:
    """Scores of the boxes, the pixels and the outlines of defects, pooled over images."""

    def __init__(self) -> None:
        self._boxes, self._loose_boxes, self._pixels = Score(), Score(), PixelScore()
        self._outline_ious: list[float] = []

    def add(self, classes: np.ndarray, defects: list[DefectMask], scored: np.ndarray) -> None:
        """Score the defects of an image against its true `classes`, where `scored` is true."""
        instances, predicted = label_defects(classes), np.zeros_like(classes)
        defects = [defect for defect in defects if scored[defect.box.within()][defect.mask].any()]
        for defect in defects:
            predicted[defect.box.within()][defect.mask] = defect.class_index + 1
        self._pixels.add(classes[scored], predicted[scored])
        true_boxes, boxes = bounding_boxes(instances), np.array([defect.box for defect in defects])
        self._loose_boxes += score_boxes(true_boxes, boxes, _LOOSE_DEFECT_IOU)
        self._boxes += score_boxes(true_boxes, boxes, _DEFECT_IOU)
        for row, index in pair_boxes(true_boxes, boxes, _DEFECT_IOU):
            true_mask, defect = instances == row + 1, defects[index]
            overlap = true_mask[defect.box.within()][defect.mask].sum()
            self._outline_ious.append(overlap / (true_mask.sum() + defect.mask.sum() - overlap))

    def as_json(self) -> dict[str, Any]:
        """Return the scores for a model's card."""
        return {
            "boxes": self._boxes.as_json(),
            "box_overlap": _DEFECT_IOU,
            "loose_f1": round(self._loose_boxes.f1, 4),
            "pixels": self._pixels.as_json(),
            "outline_iou": round(float(np.mean(self._outline_ious or [0])), 4),
        }


def label_defects(classes: np.ndarray) -> np.ndarray:
    """Number the defects of a mask from 1. Defects that touch are one, whatever their classes."""
    return cv2.connectedComponents((classes > 0).astype(np.uint8))[1]


def score_boxes(true: np.ndarray, predicted: np.ndarray, min_iou: float) -> Score:
    """Return the score of predicted boxes, each of which can match one true box."""
    matched = len(pair_boxes(true, predicted, min_iou))
    return Score(len(true), matched, len(predicted), matched)


def bounding_boxes(instances: np.ndarray) -> np.ndarray:
    """Return the (n, 4) boxes around the numbers above 0 in a raster, in their order."""
    spans = filter(None, find_objects(instances))
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans], int).reshape(-1, 4)
