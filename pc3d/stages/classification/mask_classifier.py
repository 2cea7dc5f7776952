"""A mask model in place of a classifier: each tree is what most of its pixels are."""

from itertools import product

import cv2
import numpy as np

from pc3d.grid import Raster, power_of_two
from pc3d.io.models import Model
from pc3d.vision.masks import MARGIN, OTHER, Mapper
from pc3d.vision.picture import Picture

_CORE = 320  # pixels


class MaskClassifier:
    """It tells what it needs as a `Classifier` does."""

    pictures, inputs = 1, ("picture1",)

    def __init__(self, model: Model) -> None:
        self._mapper = Mapper(model)
        self.name, self.knows, self.notes_on = model.name, self._mapper.knows, self._mapper.notes_on
        self.card = model.card | {"classes": [*dict.fromkeys([*self._mapper.classes, OTHER])]}

    def __call__(
        self,
        picture: Picture,
        pixel: float,
        corner: np.ndarray,
        owners: Raster,
        trees: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each tree's label and confidence. `pixel` is the imagery's own, in metres."""
        names, count = self._mapper.classes, max(owners.values.max(), trees.max(initial=0)) + 1
        rows, columns = np.nonzero(owners.values >= 0)
        cells = (np.c_[columns, rows] + 0.5) * owners.cell
        shown = picture.valid[*(cells[:, ::-1] / picture.cell).astype(int).T]
        chance, kinds = self._at(cells[shown], picture, pixel, corner)
        owner = owners.values[rows, columns][shown]
        shares = np.zeros((count, len(names)))
        np.add.at(shares, (owner, kinds.astype(int)), chance)
        shares = (shares / np.bincount(owner, minlength=count).clip(1)[:, None])[trees]
        is_one = shares.sum(1) > 0.5
        labels = np.where(is_one, np.array(names, object)[shares.argmax(1)], OTHER)
        return labels, np.where(is_one, shares.max(1), 1 - shares.sum(1))

    def _at(
        self, places: np.ndarray, picture: Picture, pixel: float, corner: np.ndarray
    ) -> np.ndarray:
        """Chances and classes. Windows are anchored to the map, so the cut has no say."""
        step = self._mapper.pixel or pixel * self._mapper.shrink
        picture = picture.coarser(power_of_two(step / 1.5, picture.cell, 2))
        pixels = np.floor((places + corner) / step * [1, -1]).astype(int)  # north at the top
        windows, said = pixels // _CORE, np.zeros((2, len(places)), np.float32)
        for window in product(*map(np.unique, windows.T)):
            if not len(within := np.flatnonzero((windows == window).all(1))):
                continue
            first = np.multiply(window, _CORE) - MARGIN
            start = ((first + 0.5) * [step, -step] - corner) / picture.cell - 0.5
            placing = np.c_[np.diag([step, -step]) / picture.cell, start]
            how, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (_CORE + 2 * MARGIN,) * 2
            found = self._mapper.chances(cv2.warpAffine(picture.rgba, placing, size, flags=how))
            said[:, within] = found[::2, *(pixels[within] - first).T[::-1]]
        return said
