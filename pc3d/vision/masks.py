"""A mask model at work: from a picture to each pixel's class, and to single crowns."""

from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.features import sieve

from pc3d.errors import Pc3dError
from pc3d.grid import dilate
from pc3d.io.models import Model
from pc3d.io.scenes import Window, windows_over

KIND, GRAPH = "mask", "mask.onnx"
NO_DATA = 255
OTHER = "other"
GREY = 115  # what a network is shown where there is no picture
STRIDE = 32  # pixels. Windows start at multiples of this, so that all see a place alike.
MARGIN = 64  # pixels around a window's core, beyond which a network sees next to nothing

_CORE_CHANCE = 0.5
_COARSEST = 4.1  # times the pixel that a model works at


class PixelNetwork:
    def __init__(self, model: Model, graph: str, threads: int = 1) -> None:
        if graph not in model.graphs or "classes" not in model.card:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self._session = model.session(graph, threads)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """(3, rows, columns): the chance of a shape, that of its interior, and its class from 0."""
        rows, columns = picture.shape[:2]
        given = np.full((1, rows + -rows % STRIDE, columns + -columns % STRIDE, 3), GREY, np.uint8)
        given[0, :rows, :columns] = picture[..., :3]
        if picture.shape[2] == 4:
            given[0, :rows, :columns][picture[..., 3] < 255] = GREY
        return self._session.run(None, {"pictures": given})[0][0, :, :rows, :columns]


@dataclass(frozen=True)
class Sheet:
    """What is found in a picture, pixel by pixel."""

    classes: np.ndarray  # uint8: 0 for none, a place among the model's from 1, or NO_DATA
    shapes: np.ndarray  # int32: each crown's or area's own number, or 0
    chance: np.ndarray


class Mapper:
    def __init__(self, model: Model, threads: int = 1) -> None:
        self._network = PixelNetwork(model, GRAPH, threads)
        self.name, card = model.name, model.card
        if not card.keys() >= {"shapes", "pixel_m", "shrink", "smallest_px", "window_px"}:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self.classes: list[str] = card["classes"]
        self.parts_crowns: bool = card["shapes"] == "crowns"
        self.pixel: float | None = card["pixel_m"]
        self.shrink: float = card["shrink"]
        self.core: int = card["window_px"] - 2 * MARGIN
        self.smallest: int = card["smallest_px"]

    def knows(self, pixel: float) -> bool:
        return not self.pixel or pixel <= _COARSEST * self.pixel

    def notes_on(self, name: str, pixel: float | None) -> list[str]:
        """What to say of the scale of an image with such pixels. One far too coarse is refused."""
        if not self.pixel or not pixel:
            flag = "`pc3d train --pixel-size`" if pixel else "--pixel-size"
            unknown = (
                f"The pictures are taken to be at the scale of those that {self.name} learned from"
            )
            return [f"{unknown}; {flag} tells it."] * bool(self.pixel or pixel)
        both = f"pixels of {pixel:.2g} m, and {self.name} works at {self.pixel:g} m"
        if not self.knows(pixel):
            raise Pc3dError(f"{name}: too coarse: it has {both}; train one with --resolution")
        return [f"The image has {both}, so expect worse results."] * (pixel > 1.5 * self.pixel)

    def chances(self, picture: np.ndarray) -> np.ndarray:
        """As a `PixelNetwork` gives them, for a picture of any size."""
        said = np.zeros((3, *picture.shape[:2]), np.float32)
        side = self.core + 2 * MARGIN * (max(picture.shape) <= self.core + 2 * MARGIN)
        for core in windows_over(picture.shape, side, side):
            outer: Window = core.widened(MARGIN, picture.shape)
            if picture.shape[2] == 3 or (picture[core.within()][..., 3] == 255).any():
                found = self._network(picture[outer.within()])
                said[:, *core.within()] = found[:, *core.within(outer)]
        return said

    def __call__(self, picture: np.ndarray) -> Sheet:
        chance, interior, kinds = self.chances(picture)
        valid = picture[..., 3] == 255 if picture.shape[2] == 4 else np.ones(chance.shape, bool)
        inside = (chance > 0.5) & valid
        classes = (kinds.astype(np.uint8) + 1) * inside
        if self.parts_crowns:
            shapes = _crowns(inside, chance, interior, self.smallest)
            # A crown is of the class that most of its pixels have.
            count = len(self.classes) + 1
            votes = np.bincount(
                (shapes * count + classes).ravel(), minlength=(shapes.max() + 1) * count
            )
            votes[1:count] = 0
            classes = votes.reshape(-1, count).argmax(1).astype(np.uint8)[shapes]
        else:
            from skimage.measure import label

            if classes.size > self.smallest:
                classes = sieve(classes, self.smallest, mask=valid) * valid
            shapes = label(classes, connectivity=1).astype(np.int32)
        return Sheet(np.where(valid, classes, np.uint8(NO_DATA)), shapes, chance)


def _crowns(
    inside: np.ndarray, chance: np.ndarray, interior: np.ndarray, smallest: int
) -> np.ndarray:
    """Each interior floods out to the borders around it."""
    from skimage.segmentation import watershed

    # The odds of interior against border, so that doubt about a crown's class does not shrink it.
    depth = interior / chance.clip(1e-3)
    cores = (inside & (depth > _CORE_CHANCE)).astype(np.uint8)
    _, markers, sizes, _ = cv2.connectedComponentsWithStats(cores, connectivity=4)
    markers[(sizes[:, cv2.CC_STAT_AREA] < smallest / 8)[markers]] = 0
    # Only the borders, with the rims of the interiors: flooding costs by the pixel.
    borders = inside & dilate(inside & (markers == 0))
    crowns = np.maximum(markers, watershed(-interior, markers, mask=borders, compactness=0.002))
    return crowns * (np.bincount(crowns.ravel()) >= smallest)[crowns]
