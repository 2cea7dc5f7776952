"""A defect model at work on one picture.

The detector scores every place of a small copy in one pass, and each patch of high scores is a
box, as in DBNet (Liao et al. 2020). That suits cracks, which have no middle for an anchor. The
outliner then looks only at the surroundings of those boxes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pc3d.errors import Pc3dError
from pc3d.io.models import Model
from pc3d.io.scenes import Shape, Window, resize_image
from pc3d.vision.masks import STRIDE, PixelNetwork

KIND, DETECTOR, OUTLINER = "defects", "detector.onnx", "outliner.onnx"
CONFIDENCE = 0.7

_SUSPECT = 0.3  # the detector's score at which a place gets a closer look
_AROUND = 32  # of the outliner's pixels
_LARGEST = 0.9  # of the picture; beyond, it is a dark frame or a covered lens
_TRUST = 0.7  # the outliner's share in the say on a pixel


@dataclass(frozen=True)
class Defect:
    box: Window
    mask: np.ndarray  # of its box
    kind: int  # a place among the model's classes
    confidence: float


def frame_grid(shape: tuple[int, ...], side: float) -> Shape:
    """No more pixels than a square of that side has."""
    scale = min(side / np.sqrt(shape[0] * shape[1]), 1)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


class Detector:
    def __init__(self, model: Model, confidence: float = CONFIDENCE, threads: int = 1) -> None:
        self._detector, self._outliner = (
            PixelNetwork(model, one, threads) for one in (DETECTOR, OUTLINER)
        )
        if not model.card.keys() >= {"frame_px", "outline_px", "smallest_px"}:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self._card, self._confidence = model.card, confidence
        self.classes: list[str] = model.card["classes"]

    def __call__(self, picture: np.ndarray) -> list[Defect]:
        close = resize_image(picture, frame_grid(picture.shape, self._card["outline_px"]))
        scores, boxes = self.detect(close)
        if not boxes:
            return []
        scores = resize_image(scores, close.shape)
        chance, kinds = np.zeros((2, *scores.shape), np.float32)
        for box in _surroundings(boxes, scores.shape):
            at = box.within()
            own, _, kinds[at] = self._outliner(close[at])
            chance[at] = _TRUST * own + (1 - _TRUST) * scores[at]
        return [*self._patches(chance, kinds, picture.shape)]

    def _patches(
        self, chance: np.ndarray, kinds: np.ndarray, shape: tuple[int, ...]
    ) -> Iterator[Defect]:
        _, numbers, sizes, _ = cv2.connectedComponentsWithStats((chance > 0.5).astype(np.uint8))
        for number, (left, top, width, height, area) in enumerate(sizes[1:].tolist(), 1):
            box = Window(left, top, left + width, top + height).widened(2, chance.shape)
            own = numbers[at := box.within()] == number
            sure = float(chance[at][own].mean())
            fits = self._card["smallest_px"] <= area < _LARGEST * chance.size
            if fits and sure >= self._confidence:
                alone = np.where(own | (numbers[at] == 0), chance[at], 0)
                box, mask = _at_full_size(alone, box, chance.shape, shape)
                if mask.size:
                    kind = int(np.bincount(kinds[at][own].astype(int)).argmax())
                    yield Defect(box, mask, kind, sure)

    def detect(self, picture: np.ndarray) -> tuple[np.ndarray, list[Window]]:
        """The detector's scores at its own size, and its boxes in the picture's pixels."""
        scores = self._detector(
            resize_image(picture, frame_grid(picture.shape, self._card["frame_px"]))
        )[0]
        sizes = cv2.connectedComponentsWithStats((scores > _SUSPECT).astype(np.uint8))[2][1:]
        sides = np.c_[sizes[:, :2], sizes[:, :2] + sizes[:, 2:4]]
        scale = np.tile(np.divide(picture.shape[1::-1], scores.shape[::-1]), 2)
        return scores, [Window(*one) for one in np.rint(sides * scale).astype(int).tolist()]


def _surroundings(boxes: list[Window], shape: tuple[int, ...]) -> list[Window]:
    """Windows that hold the boxes with room around them, and do not overlap."""
    windows: list[Window] = []
    for box in boxes:
        box = box.widened(_AROUND, shape)
        while met := [one for one in windows if _meet(one, box)]:
            windows = [one for one in windows if one not in met]
            sides = np.array([box, *met])
            box = Window(*sides[:, :2].min(0).tolist(), *sides[:, 2:].max(0).tolist())
        windows.append(box)
    # A network takes whole strides, which are better filled with picture than with grey.
    ends = (np.add(one[2:], -np.array(one.shape[::-1]) % STRIDE) for one in windows)
    return [
        Window(*one[:2], *np.minimum(end, shape[1::-1]).tolist())
        for one, end in zip(windows, ends, strict=True)
    ]


def _meet(one: Window, other: Window) -> bool:
    return bool((np.maximum(one[:2], other[:2]) < np.minimum(one[2:], other[2:])).all())


def _at_full_size(
    chance: np.ndarray, box: Window, grid: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[Window, np.ndarray]:
    """The outline falls between the network's pixels, where its chances say."""
    scale = np.divide(shape[1::-1], grid[1::-1])
    low, high = np.floor(box[:2] * scale).astype(int), np.ceil(box[2:] * scale).astype(int)
    placing = np.c_[np.diag(1 / scale), (low + 0.5) / scale - 0.5 - box[:2]]
    size = (np.minimum(high, shape[1::-1]) - low).tolist()
    how = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    mask = cv2.warpAffine(chance, placing, size, flags=how, borderMode=cv2.BORDER_REPLICATE) > 0.5
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    tight = Window(left, top, left + width, top + height)
    return Window(*np.add(tight, np.tile(low, 2)).tolist()), mask[tight.within()]
