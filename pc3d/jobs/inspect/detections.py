"""Measuring one defect in one image: its outline, and its size in pixels."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from pc3d.io.images import Window
from pc3d.jobs.inspect.detector import DefectMask

_SLENDERNESS = 4  # a defect that is this many times longer than wide is measured along its bends
_SMOOTHING_WIDTHS = 5  # a crack's outline is simplified to within its width divided by this
_MIN_SMOOTHING = 1.5  # pixels; the least tolerance of that simplification


@dataclass(frozen=True)
class Detection:
    """A defect as one image shows it. Sizes are in pixels."""

    box: Window
    outline: np.ndarray  # (n, 2); the masks of a long video would not fit in memory
    class_index: int
    confidence: float
    size: tuple[float, float, float]  # area, length and width
    at_edge: bool


def measure_defect(defect: DefectMask, image_shape: tuple[int, ...]) -> Detection:
    """Return the outline and the size of a defect.

    The length is the longest chord, or the run of a crack. The width is that of the widest circle
    that fits in the defect.
    """
    mask, box = np.pad(defect.mask, 1).astype(np.uint8), defect.box
    rings = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ring, area = max(rings, key=len), int(mask.sum())
    # Contours and distances run between the centres of pixels, so they come out a little short.
    length = pdist(cv2.convexHull(np.concatenate(rings))[:, 0]).max(initial=0) + 0.5
    doubled = cv2.resize(mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    width = float(cv2.distanceTransform(doubled, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max())
    if length > _SLENDERNESS * width:
        # The perimeter of a ribbon is twice its length plus twice its mean width.
        tolerance = max(width / _SMOOTHING_WIDTHS, _MIN_SMOOTHING)
        simplified = cv2.approxPolyDP(ring, tolerance, closed=True)
        half_perimeter = cv2.arcLength(simplified, closed=True) / 2 + 2
        length = max(length, half_perimeter - area / half_perimeter)
    at_edge = bool(np.equal(box, [0, 0, image_shape[1], image_shape[0]]).any())
    outline, size = ring[:, 0] + box[:2] - 1, (area, max(float(length), width), width)
    return Detection(box, outline, defect.class_index, defect.confidence, size, at_edge)
