"""Writing `mask.tif`: first at the model's resolution, and then on the image's own pixels."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from pc3d.io.checked_writes import checked_writes
from pc3d.io.images import RasterImage, Shape, sliding_windows
from pc3d.io.orthos import GDAL_CACHE
from pc3d.io.rasters import open_raster
from pc3d.vision.masks import NO_DATA
from pc3d.vision.overlays import class_colour

_BLOCK = 448  # pixels; a window's core is whole blocks, so that no block is compressed twice


@contextmanager
def mask_writer(path: Path, image: RasterImage, classes: list[str]) -> Iterator[Any]:
    """Yield a raster to write on the image's grid. It then becomes a mask of the image's pixels."""
    grid = image.grid
    coarse_path = path if grid == image.shape else path.with_suffix(".coarse")
    with _create(coarse_path, image, grid, classes) as coarse:
        yield coarse
    if coarse_path == path:
        return
    with (
        open_raster(coarse_path, placed=False) as coarse,
        _create(path, image, image.shape, classes) as mask,
    ):
        for box in sliding_windows(image.shape, (2 * _BLOCK, 8 * _BLOCK)):
            rows = ((np.arange(box.top, box.bottom) + 0.5) * grid[0] / mask.height).astype(int)
            columns = ((np.arange(box.left, box.right) + 0.5) * grid[1] / mask.width).astype(int)
            values = coarse.read(1, window=((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1)))
            mask.write(values[rows - rows[0]].take(columns - columns[0], 1), 1, window=box.within())
    coarse_path.unlink()


@contextmanager
def _create(path: Path, image: RasterImage, shape: Shape, classes: list[str]) -> Iterator[Any]:
    crs = image.frame and image.frame.crs
    with checked_writes() as opener, rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE):
        with warnings.catch_warnings(action="ignore"):  # that a photo has no map coordinates
            raster = rasterio.open(
                path,
                "w",
                driver="GTiff",
                width=shape[1],
                height=shape[0],
                count=1,
                crs=crs and crs.to_wkt(),
                transform=image.transform if image.frame else None,
                dtype="uint8",
                nodata=NO_DATA,
                opener=opener,
                tiled=True,
                blockxsize=_BLOCK,
                blockysize=_BLOCK,
                compress="deflate",
                zlevel=1,
                bigtiff="if_safer",
            )
        with raster:
            names = dict(enumerate(classes, 1))
            raster.write_colormap(1, {0: (0, 0, 0)} | {n: class_colour(n) for n in names})
            raster.update_tags(**{f"CLASS_{number}": name for number, name in names.items()})
            yield raster
