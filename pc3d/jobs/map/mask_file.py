"""`mask.tif`: written at the model's resolution, and then laid on the image's own pixels."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio import windows

from pc3d.io.rasters import open_raster
from pc3d.io.scenes import RasterImage, Shape, Window, windows_over
from pc3d.io.watched import checked_writes
from pc3d.vision.masks import NO_DATA
from pc3d.vision.overlays import colour_of

_BLOCK = 448  # pixels; a window's core is whole blocks, so that none is compressed twice


@contextmanager
def writing_mask(
    path: Path, scene: RasterImage, grid: Shape, classes: list[str]
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Gives the function that writes a box of `grid`."""
    coarse = path if grid == scene.shape else path.with_suffix(".coarse")
    with _created(coarse, scene, grid, classes) as raster:
        yield lambda box, values: raster.write(values, 1, window=_window(box))
    if coarse == path:
        return
    with (
        open_raster(coarse, placed=False) as source,
        _created(path, scene, scene.shape, classes) as raster,
    ):
        for box in windows_over(scene.shape, 2 * _BLOCK, 8 * _BLOCK):
            rows, columns = (
                ((np.arange(span.start, span.stop) + 0.5) * few / many).astype(int)
                for span, few, many in zip(box.within(), grid, scene.shape, strict=True)
            )
            values = source.read(
                1, window=_window(Window(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
            )
            raster.write(
                values[rows - rows[0]].take(columns - columns[0], 1), 1, window=_window(box)
            )
    coarse.unlink()


def _window(box: Window) -> windows.Window:
    return windows.Window(box.left, box.top, *box.shape[::-1])


@contextmanager
def _created(path: Path, scene: RasterImage, shape: Shape, classes: list[str]) -> Iterator[Any]:
    crs = scene.frame and scene.frame.crs
    layout = {
        "tiled": True,
        "blockxsize": _BLOCK,
        "blockysize": _BLOCK,
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "if_safer",
    }
    with checked_writes() as opener, rasterio.Env(GDAL_CACHEMAX=32_000_000):
        with warnings.catch_warnings(action="ignore"):  # that a photo has no map coordinates
            transform = scene.transform if scene.frame else None
            raster = rasterio.open(
                path,
                "w",
                "GTiff",
                *shape[::-1],
                1,
                crs and crs.to_wkt(),
                transform,
                "uint8",
                NO_DATA,
                opener=opener,
                **layout,
            )
        with raster:
            numbered = dict(enumerate(classes, 1))
            raster.write_colormap(1, {0: (0, 0, 0)} | {at: colour_of(at) for at in numbered})
            raster.update_tags(**{f"CLASS_{at}": name for at, name in numbered.items()})
            yield raster
