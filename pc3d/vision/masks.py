"""Running a mask model: from an image to the class of each pixel, and to single crowns or areas."""

from dataclasses import dataclass

import numpy as np
from rasterio.features import sieve

from pc3d.errors import Pc3dError
from pc3d.io.images import sliding_windows
from pc3d.io.models import Model
from pc3d.vision.instances import split_instances
from pc3d.vision.network import StoredNetwork

KIND = "mask"
GRAPH = "mask.onnx"
NO_DATA = 255  # the class of a pixel where the image has no data
OTHER = "other"  # the label of whatever is none of the named classes
MARGIN = 64  # pixels around a window's core; a network sees next to nothing beyond this

_MIN_SEED_SHARE = 1 / 8  # of the area of the smallest crown; a smaller interior starts no crown
_MAX_PIXEL_RATIO = 4.1  # an image with pixels this many times the model's is refused
_POOR_PIXEL_RATIO = 1.5  # an image with pixels this many times the model's gets a warning


@dataclass(frozen=True)
class MaskPrediction:
    """The output of a mask model for each pixel of an image."""

    classes: np.ndarray  # uint8: a class of the model counted from 1, 0 for none, or NO_DATA
    instances: np.ndarray  # int32: the number of the crown or area, or 0
    probability: np.ndarray  # that the pixel belongs to any class


class MaskPredictor:
    """A model from `pc3d train mask`, ready to run. It takes RGB or RGBA images."""

    def __init__(self, model: Model, threads: int = 1) -> None:
        self._network = StoredNetwork(model, GRAPH, threads)
        self.name = model.name
        self.classes: list[str] = model.card["classes"]
        self.splits_crowns: bool = model.card["shapes"] == "crowns"
        self.pixel_m: float | None = model.card["pixel_m"]
        self.shrink: float = model.card["shrink"]
        self.core_size: int = model.card["window_px"] - 2 * MARGIN
        self.min_area: int = model.card["smallest_px"]

    def accepts_pixel_size(self, pixel_m: float) -> bool:
        """Return whether pixels of this size are fine enough for the model."""
        return not self.pixel_m or pixel_m <= _MAX_PIXEL_RATIO * self.pixel_m

    def check_scale(self, image_name: str, pixel_m: float | None) -> list[str]:
        """Return notes on the scale of an image, or refuse an image that is far too coarse."""
        if not self.pixel_m and not pixel_m:
            return []
        if not self.pixel_m or not pixel_m:
            option = "`pc3d train mask --pixel-size`" if pixel_m else "--pixel-size"
            return [
                f"pc3d assumes that the images have the scale of those that {self.name} was "
                f"trained on. Use {option} to state the scale."
            ]
        sizes = f"pixels of {pixel_m:.2g} m, and the model {self.name} works at {self.pixel_m:g} m"
        if not self.accepts_pixel_size(pixel_m):
            raise Pc3dError(
                f"{image_name}: the image is too coarse. It has {sizes}. Train a model for "
                "coarser pixels with --resolution."
            )
        if pixel_m > _POOR_PIXEL_RATIO * self.pixel_m:
            return [f"The image has {sizes}, so expect worse results."]
        return []

    def predict(self, image: np.ndarray) -> np.ndarray:
        """Return what `StoredNetwork.predict` does, but work by window to bound the memory."""
        outputs = np.zeros((3, *image.shape[:2]), np.float32)
        window_size = self.core_size + 2 * MARGIN
        size = window_size if max(image.shape) <= window_size else self.core_size
        for core in sliding_windows(image.shape, (size, size)):
            if _has_data(image[core.within()]).any():
                context = core.widened(MARGIN, image.shape)
                output = self._network.predict(image[context.within()])
                outputs[:, *core.within()] = output[:, *core.within(context)]
        return outputs

    def segment(self, image: np.ndarray) -> MaskPrediction:
        """Return the class of each pixel, and the crown or area that the pixel belongs to."""
        probability, interior, class_index = self.predict(image)
        valid = _has_data(image)
        mask = (probability > 0.5) & valid
        classes = (class_index.astype(np.uint8) + 1) * mask
        if self.splits_crowns:
            # Interior is weighed against border only, so doubt about a crown does not shrink it.
            seeds = interior / probability.clip(1e-3) > 0.5
            instances = split_instances(mask, seeds, _MIN_SEED_SHARE * self.min_area, interior)
            instances *= (np.bincount(instances.ravel()) >= self.min_area)[instances]
            classes = self._majority_classes(instances, classes)
        else:
            from skimage.measure import label

            if classes.size > self.min_area:
                classes = sieve(classes, self.min_area, mask=valid) * valid
            instances = label(classes, connectivity=1).astype(np.int32)
        return MaskPrediction(np.where(valid, classes, np.uint8(NO_DATA)), instances, probability)

    def _majority_classes(self, instances: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Give every pixel of a crown the class that most of the crown's pixels have."""
        count = len(self.classes) + 1
        pairs = (instances * count + classes).ravel()
        votes = np.bincount(pairs, minlength=(instances.max() + 1) * count).reshape(-1, count)
        votes[0] = 0  # a pixel outside every crown has no class
        return votes.argmax(1).astype(np.uint8)[instances]


def _has_data(image: np.ndarray) -> np.ndarray:
    return image[..., 3] == 255 if image.shape[2] == 4 else np.ones(image.shape[:2], bool)
