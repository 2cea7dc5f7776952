"""Streaming an image of any size through a mask model."""

import warnings
from collections.abc import Iterator

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from pc3d.io.images import RasterImage, Window, resize_image, sliding_windows
from pc3d.jobs.map.polygons import Piece, trace_pieces
from pc3d.parallel import ordered_map
from pc3d.vision.masks import MARGIN, MaskPredictor
from pc3d.vision.overlays import draw_instances

_PARALLEL_WINDOWS = 2  # all cores share each window, so that memory does not grow with the cores
_WINDOWS_PER_READ = 4  # side by side; one read of them is faster in a file stored in strips


def predict_windows(
    image: RasterImage, predictor: MaskPredictor, preview: np.ndarray, threads: int
) -> Iterator[tuple[Window, np.ndarray, list[Piece]]]:
    """Yield each window with its classes and its polygons, row by row, and draw it on `preview`."""
    # rasterio hides this warning about its own scratch rasters, but threads undo that.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    grid, size = image.grid, predictor.core_size
    strip_width = _WINDOWS_PER_READ * size

    def read_windows() -> Iterator[tuple[Window, Window, np.ndarray]]:
        for core in sliding_windows(grid, (size, size)):
            if core.left % strip_width == 0:
                strip = core._replace(right=core.left + strip_width).widened(MARGIN, grid)
                rgba = image.read(strip)
            context = core.widened(MARGIN, grid)
            yield core, context, rgba[context.within(strip)].copy()

    def predict(
        window: tuple[Window, Window, np.ndarray],
    ) -> tuple[Window, np.ndarray, list[Piece]]:
        core, context, rgba = window
        prediction, inner = predictor.segment(rgba), core.within(context)
        box = core.rescaled(grid, preview.shape)
        if all(box.shape):
            instances, classes = (
                cv2.resize(values[inner], box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                for values in (prediction.instances, prediction.classes)
            )
            background = resize_image(rgba[inner], box.shape)
            preview[box.within()] = draw_instances(background, instances, classes)
        return core, prediction.classes[inner], trace_pieces(prediction, core, context)

    return ordered_map(predict, read_windows(), min(threads, _PARALLEL_WINDOWS))
