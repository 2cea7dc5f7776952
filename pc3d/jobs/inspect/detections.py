"""One defect in one picture: its outline, and its size in pixels."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from pc3d.io.scenes import Window
from pc3d.jobs.inspect.detector import Defect

_SLENDER = 4  # lengths to a width, beyond which a defect is measured along its bends


@dataclass(frozen=True)
class Detection:
    box: Window
    outline: np.ndarray  # (n, 2); a long video's masks would not fit in memory
    kind: int
    confidence: float
    area: int
    length: float
    width: float
    at_edge: bool


def measure(defect: Defect, shape: tuple[int, ...]) -> Detection:
    """Its length is its longest chord, or a crack's run; its width, the widest circle in it."""
    mask, box = np.pad(defect.mask, 1).astype(np.uint8), defect.box
    rings = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ring, area = max(rings, key=len), int(mask.sum())
    # Contours and distances run between the middles of pixels.
    length = pdist(cv2.convexHull(np.concatenate(rings))[:, 0]).max(initial=0) + 0.5
    doubled = cv2.resize(mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    width = float(cv2.distanceTransform(doubled, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max())
    if length > _SLENDER * width:
        # A ribbon's outline is twice its length and twice its mean width.
        smooth = cv2.approxPolyDP(ring, max(width / 5, 1.5), closed=True)
        half = cv2.arcLength(smooth, closed=True) / 2 + 2
        length = max(length, half - area / half)
    at_edge = bool(np.equal(box, [0, 0, *shape[1::-1]]).any())
    outline = ring[:, 0] + box[:2] - 1
    sizes = area, max(float(length), width), width
    return Detection(box, outline, defect.kind, defect.confidence, *sizes, at_edge)


def millimetres_a_pixel(shape: tuple[int, ...], distance: float, fov: float) -> float:
    """On a plane that faces the camera. `fov` is in degrees, along the longer side."""
    return float(2000 * distance * np.tan(np.radians(fov) / 2) / max(shape[:2]))
