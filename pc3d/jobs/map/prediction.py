"""Streaming an image of any size through a mask model."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from pc3d.io.images import RasterImage, Shape, Window, resize_image
from pc3d.jobs.map.polygons import Piece, trace_pieces
from pc3d.parallel import ordered_map
from pc3d.vision.masks import MARGIN, MaskPredictor
from pc3d.vision.overlays import PREVIEW_SIZE, draw_instances
from pc3d.vision.windows import sliding_windows

_PARALLEL_WINDOWS = 2  # all cores share each window, so that memory does not grow with the cores
_WINDOWS_PER_READ = 4  # side by side; one read of them is faster in a file stored in strips


@dataclass(frozen=True)
class WindowResult:
    """What the model found in the core of one window."""

    core: Window
    classes: np.ndarray
    pieces: list[Piece]
    preview_box: Window  # the place of `preview` in the preview of the whole image
    preview: np.ndarray


def preview_shape(image: RasterImage) -> Shape:
    """Return the rows and columns of the preview of an image."""
    return image.grid(None, max(max(image.shape) / PREVIEW_SIZE, 1))


def predict_windows(
    image: RasterImage, grid: Shape, predictor: MaskPredictor, threads: int
) -> Iterator[WindowResult]:
    """Yield the result of each window of the image at the shape `grid`, row by row."""
    # rasterio hides this warning about its own scratch rasters, but threads undo that.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    preview_scale = np.tile(np.divide(preview_shape(image), grid)[::-1], 2)
    strip_width = _WINDOWS_PER_READ * predictor.core_size

    def read_windows() -> Iterator[tuple[Window, Window, np.ndarray]]:
        for core, context in sliding_windows(grid, predictor.core_size, MARGIN):
            if core.left % strip_width == 0:
                strip = core._replace(right=core.left + strip_width).widened(MARGIN, grid)
                rgba = image.read(grid, strip)
            yield core, context, rgba[context.within(strip)].copy()

    def predict(window: tuple[Window, Window, np.ndarray]) -> WindowResult:
        core, context, rgba = window
        prediction, inner = predictor(rgba), core.within(context)
        box = Window._make(np.rint(core * preview_scale).astype(int).tolist())
        preview = np.zeros((*box.shape, 3), np.uint8)
        if preview.size:
            instances, classes = (
                cv2.resize(values[inner], box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                for values in (prediction.instances, prediction.classes)
            )
            preview = draw_instances(resize_image(rgba[inner], box.shape), instances, classes)
        pieces = trace_pieces(prediction, core, context)
        return WindowResult(core, prediction.classes[inner], pieces, box, preview)

    return ordered_map(predict, read_windows(), min(threads, _PARALLEL_WINDOWS))
