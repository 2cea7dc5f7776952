"""A mask model over one scene of any size, window by window."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from pc3d.io.scenes import RasterImage, Shape, Window, resize_image, windows_over
from pc3d.jobs.map.polygons import Piece, pieces_of
from pc3d.parallel import ordered_map
from pc3d.vision.masks import MARGIN, Mapper
from pc3d.vision.overlays import PREVIEW, marked

_AT_ONCE = 2  # windows; all cores share each, so that memory does not grow with them
_READ = 4  # windows side by side in one read, which spares a file that is stored in strips


@dataclass(frozen=True)
class Seen:
    core: Window
    classes: np.ndarray
    pieces: list[Piece]
    place: Window  # in the preview
    preview: np.ndarray


def preview_shape(scene: RasterImage) -> Shape:
    return scene.grid(None, max(max(scene.shape) / PREVIEW, 1))


def sweep(scene: RasterImage, grid: Shape, mapper: Mapper, threads: int) -> Iterator[Seen]:
    """Row by row. Windows overlap, and each answers only for its core, so there are no seams."""
    # rasterio hides this of its own scratch rasters, but in a way that threads undo.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    scale = np.tile(np.divide(preview_shape(scene), grid)[::-1], 2)

    def windows() -> Iterator[tuple[Window, Window, np.ndarray]]:
        for band in windows_over(grid, mapper.core, _READ * mapper.core):
            rgba = scene.read(grid, read := band.widened(MARGIN, grid))
            for part in windows_over(band.shape, mapper.core, mapper.core):
                core = Window(*np.add(part, np.tile(band[:2], 2)).tolist())
                outer = core.widened(MARGIN, grid)
                yield core, outer, rgba[outer.within(read)].copy()

    def look(window: tuple[Window, Window, np.ndarray]) -> Seen:
        core, outer, rgba = window
        sheet, inner = mapper(rgba), core.within(outer)
        place = Window(*np.rint(core * scale).astype(int).tolist())
        preview = np.zeros((*place.shape, 3), np.uint8)
        if preview.size:
            shapes, classes = (
                cv2.resize(one[inner], place.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                for one in (sheet.shapes, sheet.classes)
            )
            preview = marked(resize_image(rgba[inner], place.shape), shapes, classes, 0.15)
        pieces = pieces_of(sheet, outer, core)
        return Seen(core, sheet.classes[inner], pieces, place, preview)

    return ordered_map(look, windows(), min(threads, _AT_ONCE))
