"""Matching boxes in a picture's pixels."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def box_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, m) overlaps over union of boxes that are left, top, right, bottom."""
    first, second = first.reshape(-1, 1, 4), second.reshape(1, -1, 4)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    shared = sides.clip(0).prod(2)
    areas = sum((one[..., 2:] - one[..., :2]).prod(2) for one in (first, second))
    return shared / np.maximum(areas - shared, 1e-9)


def pair_boxes(true: np.ndarray, found: np.ndarray, least: float) -> np.ndarray:
    """(k, 2) rows of both that match one to one, with an overlap over union of `least` or more."""
    overlaps = box_overlaps(true, found)
    pairs = np.column_stack(linear_sum_assignment(overlaps * (overlaps >= least), maximize=True))
    return pairs[overlaps[*pairs.T] >= least]
