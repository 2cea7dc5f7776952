"""The matching of boxes in an image. A box is its left, top, right and bottom, in pixels."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) intersections over union of n boxes with m other boxes."""
    first, second = first.reshape(-1, 1, 4), second.reshape(1, -1, 4)
    sides = np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]
    intersection = sides.clip(0).prod(2)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(2) for boxes in (first, second))
    return intersection / np.maximum(areas - intersection, 1e-9)


def pair_boxes(reference: np.ndarray, predicted: np.ndarray, min_iou: float) -> np.ndarray:
    """Return the (k, 2) indices of the boxes that match one to one with at least this IoU."""
    iou = box_iou(reference, predicted)
    pairs = np.column_stack(linear_sum_assignment(np.where(iou >= min_iou, iou, 0), maximize=True))
    return pairs[iou[pairs[:, 0], pairs[:, 1]] >= min_iou]
