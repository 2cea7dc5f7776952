"""Running a defect model, which has two networks, on one image, and measuring each defect.

The detector scores every pixel of a small copy in one pass, and each patch of high scores becomes
a box, as in DBNet (Liao et al. 2020). That suits cracks, which have no centre for an anchor box.
The outliner then looks only at the surroundings of those boxes, in more detail.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from pc3d.io.images import Shape, Window, resize_image
from pc3d.io.models import Model
from pc3d.vision.network import STRIDE, StoredNetwork

KIND = "defects"
DETECTOR = "detector.onnx"
OUTLINER = "outliner.onnx"
MIN_CONFIDENCE = 0.7  # the default of --confidence

_CANDIDATE_SCORE = 0.3  # the detector's score above which the outliner looks at a place
_CONTEXT = 32  # pixels around a box that the outliner also sees
_PATCH_MARGIN = 2  # pixels around a patch, in which its outline is interpolated
_MAX_IMAGE_SHARE = 0.9  # a larger patch is a dark frame or a covered lens
_OUTLINER_WEIGHT = 0.7  # in a pixel's probability; the detector has the rest
_SLENDERNESS = 4  # a defect that is this many times longer than wide is measured along its bends
_SMOOTHING_WIDTHS = 5  # a crack's outline is simplified to within its width divided by this
_MIN_SMOOTHING = 1.5  # pixels; the least tolerance of that simplification


@dataclass(frozen=True)
class DefectMask:
    """The pixels of one defect in an image."""

    box: Window
    mask: np.ndarray  # covers the box
    class_index: int
    confidence: float


@dataclass(frozen=True, eq=False)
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


def reduced_shape(shape: tuple[int, ...], side: float) -> Shape:
    """Return the shape of an image that is shrunk to at most the area of a square of `side`."""
    scale = min(side / np.sqrt(shape[0] * shape[1]), 1)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


class Detector:
    """A model from `pc3d train defects`, ready to run. Call it with an RGB or RGBA image."""

    def __init__(self, model: Model, min_confidence: float = MIN_CONFIDENCE) -> None:
        self._detector = StoredNetwork(model, DETECTOR)
        self._outliner = StoredNetwork(model, OUTLINER)
        self._card, self._min_confidence = model.card, min_confidence
        self.classes: list[str] = model.card["classes"]

    def __call__(self, image: np.ndarray) -> list[DefectMask]:
        detailed = resize_image(image, reduced_shape(image.shape, self._card["outline_px"]))
        scores, boxes = self.detect(detailed)
        if not boxes:
            return []
        scores = resize_image(scores, detailed.shape)
        probability, classes = np.zeros((2, *scores.shape), np.float32)
        for window in _context_windows(boxes, scores.shape):
            area = window.within()
            outlined, _, classes[area] = self._outliner.predict(detailed[area])
            probability[area] = _OUTLINER_WEIGHT * outlined + (1 - _OUTLINER_WEIGHT) * scores[area]
        return [*self._defects(probability, classes, image.shape)]

    def detect(self, image: np.ndarray) -> tuple[np.ndarray, list[Window]]:
        """Return the detector's scores at its own resolution, and boxes in the image's pixels."""
        small = resize_image(image, reduced_shape(image.shape, self._card["frame_px"]))
        scores = self._detector.predict(small)[0]
        stats = cv2.connectedComponentsWithStats((scores > _CANDIDATE_SCORE).astype(np.uint8))[2]
        boxes = (Window(x, y, x + width, y + height) for x, y, width, height, _ in stats[1:])
        return scores, [box.rescaled(scores.shape, image.shape) for box in boxes]

    def _defects(
        self, probability: np.ndarray, classes: np.ndarray, image_shape: tuple[int, ...]
    ) -> Iterator[DefectMask]:
        """Yield each patch of high probability that has a plausible size and enough confidence."""
        grid = probability.shape
        _, patches, stats, _ = cv2.connectedComponentsWithStats((probability > 0.5).view(np.uint8))
        for number, (left, top, width, height, area) in enumerate(stats[1:].tolist(), 1):
            box = Window(left, top, left + width, top + height).widened(_PATCH_MARGIN, grid)
            near = box.within()
            in_patch = patches[near] == number
            confidence = float(probability[near][in_patch].mean())
            is_plausible = self._card["smallest_px"] <= area < _MAX_IMAGE_SHARE * probability.size
            if not is_plausible or confidence < self._min_confidence:
                continue
            without_neighbours = np.where(in_patch | (patches[near] == 0), probability[near], 0)
            box, mask = _upsample(without_neighbours, box, grid, image_shape)
            if mask.size:
                class_index = int(np.bincount(classes[near][in_patch].astype(int)).argmax())
                yield DefectMask(box, mask, class_index, confidence)


def _context_windows(boxes: list[Window], shape: tuple[int, ...]) -> Iterator[Window]:
    """Yield windows that hold the boxes with room around them. Windows that overlap are merged."""
    windows: list[Window] = []
    for box in boxes:
        box = box.widened(_CONTEXT, shape)
        while overlapping := [window for window in windows if _overlap(window, box)]:
            windows = [window for window in windows if window not in overlapping]
            lefts, tops, rights, bottoms = zip(box, *overlapping, strict=True)
            box = Window(min(lefts), min(tops), max(rights), max(bottoms))
        windows.append(box)
    # A network takes whole strides, and it is better to fill them with image than with grey.
    for left, top, right, bottom in windows:
        right, bottom = right + (left - right) % STRIDE, bottom + (top - bottom) % STRIDE
        yield Window(left, top, min(right, shape[1]), min(bottom, shape[0]))


def _overlap(first: Window, second: Window) -> bool:
    return bool((np.maximum(first[:2], second[:2]) < np.minimum(first[2:], second[2:])).all())


def _upsample(
    probability: np.ndarray, box: Window, grid: tuple[int, ...], image_shape: tuple[int, ...]
) -> tuple[Window, np.ndarray]:
    """Return a patch's box and mask in the image's pixels, by interpolating its probabilities."""
    scale = np.divide(image_shape[1::-1], grid[1::-1])
    start, end = np.floor(box[:2] * scale).astype(int), np.ceil(box[2:] * scale).astype(int)
    to_patch = np.c_[np.diag(1 / scale), (start + 0.5) / scale - 0.5 - box[:2]]
    size = (np.minimum(end, image_shape[1::-1]) - start).tolist()
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(probability, to_patch, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    mask = fine > 0.5
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    tight = Window(left, top, left + width, top + height)
    return Window._make(np.add(tight, np.tile(start, 2)).tolist()), mask[tight.within()]
