"""Using a mask model as a classifier: each tree gets the class of most of its pixels."""

import cv2
import numpy as np

from pc3d.grid import Raster, power_of_two
from pc3d.io.images import sliding_windows
from pc3d.io.models import Model
from pc3d.vision.masks import MARGIN, OTHER, MaskPredictor
from pc3d.vision.picture import Picture

_CORE_SIZE = 320  # pixels of the model along the side of a window's core
_OVERSAMPLING = 1.5  # the picture is averaged to about this many pixels along one of the model's
_MAX_CELL = 2  # metres; the coarsest pixel that the picture is averaged to


class MaskClassifier(MaskPredictor):
    """A mask model that labels trees. It states its needs in the attributes of a `Classifier`."""

    pictures, inputs = 1, ("picture1",)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.card = model.card | {"classes": [*dict.fromkeys([*self.classes, OTHER])]}

    def __call__(
        self, picture: Picture, pixel: float, corner: np.ndarray, owners: Raster, trees: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the label and the confidence of each of `trees`.

        `owners` holds the tree that is visible in each cell, and `pixel` is the pixel size of the
        original imagery, in metres.
        """
        count = max(owners.values.max(), trees.max(initial=0)) + 1
        rows, columns = np.nonzero(owners.values >= 0)
        places = (np.c_[columns, rows] + 0.5) * owners.cell
        has_data = picture.valid[*(places[:, ::-1] / picture.cell).astype(int).T]
        probability, class_index = self._predict_at(places[has_data], picture, pixel, corner)
        owner = owners.values[rows, columns][has_data]
        sums = np.zeros((count, len(self.classes)))
        np.add.at(sums, (owner, class_index.astype(int)), probability)
        shares = (sums / np.bincount(owner, minlength=count).clip(1)[:, None])[trees]
        has_class = shares.sum(1) > 0.5
        labels = np.where(has_class, np.array(self.classes, object)[shares.argmax(1)], OTHER)
        return labels, np.where(has_class, shares.max(1), 1 - shares.sum(1))

    def _predict_at(
        self, places: np.ndarray, picture: Picture, pixel: float, corner: np.ndarray
    ) -> np.ndarray:
        """Return (2, n): the probability and the class at each place."""
        outputs = np.zeros((2, len(places)), np.float32)
        if not len(places):
            return outputs
        step = self.pixel_m or pixel * self.shrink
        picture = picture.coarser(power_of_two(step / _OVERSAMPLING, picture.cell, _MAX_CELL))
        pixels = np.floor((places + corner) / step * [1, -1]).astype(int)  # north is at the top
        # Windows are anchored to the map, so the tiling does not change the result. A spare window
        # on each side gives every place its whole context.
        origin = (pixels.min(0) // _CORE_SIZE - 1) * _CORE_SIZE
        x, y = (pixels - origin).T
        shape = y.max() + 2 * _CORE_SIZE, x.max() + 2 * _CORE_SIZE
        for core in sliding_windows(shape, (_CORE_SIZE, _CORE_SIZE)):
            inside = (x >= core.left) & (x < core.right) & (y >= core.top) & (y < core.bottom)
            if not inside.any():
                continue
            context = core.widened(MARGIN, shape)
            start = ((origin + context[:2] + 0.5) * [step, -step] - corner) / picture.cell - 0.5
            to_picture = np.c_[np.diag([step, -step]) / picture.cell, start]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            rgba = cv2.warpAffine(picture.rgba, to_picture, context.shape, flags=flags)
            output = self.predict(rgba)
            outputs[:, inside] = output[::2, y[inside] - context.top, x[inside] - context.left]
        return outputs
