"""A mask model over one scene of any size, window by window."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from pc3d.imagery.marks import PREVIEW, marked
from pc3d.imagery.masks import MARGIN, Mapper
from pc3d.io.scenes import Box, Scene, Shape, boxes_over, resized
from pc3d.mapping.pieces import Piece, pieces_of
from pc3d.parallel import in_order

_AT_ONCE = 2  # windows; all cores share each, so that memory does not grow with them
_READ = 4  # windows side by side in one read, which spares a file that is stored in strips


@dataclass(frozen=True)
class Seen:
    core: Box
    classes: np.ndarray
    pieces: list[Piece]
    place: Box  # in the preview
    preview: np.ndarray


def preview_shape(scene: Scene) -> Shape:
    return scene.grid(None, max(max(scene.shape) / PREVIEW, 1))


def sweep(scene: Scene, grid: Shape, mapper: Mapper, threads: int) -> Iterator[Seen]:
    """Row by row. Windows overlap, and each answers only for its core, so there are no seams."""
    # rasterio hides this of its own scratch rasters, but in a way that threads undo.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    scale = np.tile(np.divide(preview_shape(scene), grid)[::-1], 2)

    def windows() -> Iterator[tuple[Box, Box, np.ndarray]]:
        for band in boxes_over(grid, mapper.core, _READ * mapper.core):
            rgba = scene.read(grid, read := band.widened(MARGIN, grid))
            for part in boxes_over(band.shape, mapper.core, mapper.core):
                core = Box(*np.add(part, np.tile(band[:2], 2)).tolist())
                outer = core.widened(MARGIN, grid)
                yield core, outer, rgba[outer.within(read)].copy()

    def look(window: tuple[Box, Box, np.ndarray]) -> Seen:
        core, outer, rgba = window
        sheet, inner = mapper(rgba), core.within(outer)
        place = Box(*np.rint(core * scale).astype(int).tolist())
        preview = np.zeros((*place.shape, 3), np.uint8)
        if preview.size:
            shapes, classes = (
                cv2.resize(one[inner], place.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
                for one in (sheet.shapes, sheet.classes)
            )
            preview = marked(resized(rgba[inner], place.shape), shapes, classes, 0.15)
        pieces = pieces_of(sheet, outer, core)
        return Seen(core, sheet.classes[inner], pieces, place, preview)

    return in_order(look, windows(), min(threads, _AT_ONCE))
