"""GeoTIFFs: the canopy and terrain models out, and a user's terrain model in."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.errors import RasterioError
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject
from rasterio.windows import Window

from pc3d.errors import Pc3dError
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.options import PathLike

NO_DATA = -9999.0


def write_raster(path: Path, mosaic: Mosaic, crs: pyproj.CRS | None) -> None:
    rows, columns = mosaic.shape
    west, north = mosaic.bounds[0], mosaic.bounds[3]
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=columns,
        height=rows,
        count=1,
        dtype="float32",
        crs=crs and crs.to_wkt(),
        transform=Affine(mosaic.cell, 0, west, 0, -mosaic.cell, north),
        nodata=NO_DATA,
        tiled=True,
        compress="deflate",
        zlevel=1,
        sparse_ok=True,  # empty space takes no room
        bigtiff="if_safer",
    ) as raster:
        for row, column, values in mosaic.placed():
            # Millimetres are all that is known, and compress to half the size.
            filled = np.where(np.isnan(values), np.float32(NO_DATA), np.rint(values * 1024) / 1024)
            raster.write(filled, 1, window=Window(column, row, *values.shape[::-1]))


def read_raster(path: Path) -> tuple[Mosaic, pyproj.CRS | None]:
    """A raster that `write_raster` wrote."""
    with _opened(path) as raster:
        cell = raster.res[0]
        values = raster.read(1, masked=True).filled(np.nan)[::-1]
        patch = Patch(round(raster.bounds.bottom / cell), round(raster.bounds.left / cell), values)
        return Mosaic(cell, [patch]), pyproj.CRS(raster.crs) if raster.crs else None


def read_terrain(
    path: PathLike, crs: pyproj.CRS | None, corner: np.ndarray, shape: tuple[int, int], cell: float
) -> np.ndarray:
    """The raster resampled to a grid whose row 0 is in the south, NaN where it has no data."""
    values = np.full(shape, np.nan, np.float32)
    with _opened(path) as raster:
        # Where only one side names its system, both are taken to be in it.
        system = raster.crs or (crs and crs.to_wkt()) or "EPSG:3857"
        reproject(
            rasterio.band(raster, 1),
            values,
            src_crs=system,
            src_nodata=NO_DATA
            if raster.nodata is None and raster.dtypes[0][0] != "u"
            else raster.nodata,
            dst_crs=crs.to_2d().to_wkt() if crs and raster.crs else system,
            dst_transform=Affine(cell, 0, corner[0], 0, -cell, corner[1] + shape[0] * cell),
            dst_nodata=np.nan,
            resampling=Resampling.bilinear,
        )
        values = values[::-1] * np.float32(raster.scales[0]) + np.float32(raster.offsets[0])
    # No land is so high or low: these are no-data values that the file does not declare.
    return np.where((values > -500) & (values < 9000), values, np.float32("nan"))


def bounds_of(path: PathLike) -> tuple[float, ...]:
    with _opened(path) as raster:
        return tuple(raster.bounds)


@contextmanager
def _opened(path: PathLike) -> Iterator[rasterio.DatasetReader]:
    if not Path(path).exists():
        raise Pc3dError(f"{path}: no such file or directory")
    try:
        with warnings.catch_warnings(action="ignore"):
            raster = rasterio.open(path)
        with raster:
            if raster.transform.is_identity:
                raise Pc3dError(f"{path}: this raster has no map coordinates")
            yield raster
    except RasterioError as error:
        raise Pc3dError(f"{path}: not a raster, or a damaged one") from error
