"""The canopy and terrain models are written as GeoTIFFs, and a user's rasters are read."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.errors import RasterioError
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject, transform_bounds
from rasterio.windows import Window

from pc3d.errors import MOSAIC_ADVICE, Pc3dError
from pc3d.io.checked_writes import checked_writes
from pc3d.io.crs import make_transformer, units_of
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame, Unit
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.io.paths import check_readable
from pc3d.options import PathLike

_NO_DATA = -9999.0
_WINDOW_CELLS = 1024  # a window holds whole blocks of the file, so no block is compressed twice
_STEPS_PER_UNIT = 1024  # heights are known to a millimetre, and rounding halves the file's size
_GDAL_CACHE_BYTES = 16_000_000  # by default, GDAL would fill a twentieth of the machine's memory

# A band's unit is free text, such as "cm", "Meters" or "US survey feet". The first match counts.
_BAND_UNITS = {
    "(us|survey) .*(ft|foot|feet)|(ft|foot|feet) ?us|us(ft|foot|feet)": US_FOOT,
    "f|ft|foot|feet": FOOT,
    "inch|inches|^in$": Unit("inch", 0.0254),
    r"mm|millim[eè]t\w+": Unit("millimetre", 0.001),
    r"cm|[cz]entim[eè]t\w+": Unit("centimetre", 0.01),
    r"dm|d[eé][cz]im[eè]t\w+": Unit("decimetre", 0.1),
    r"m|m[eè]t(er|re)s?": METRE,
}


def write_raster(
    path: Path, mosaic: Mosaic, crs: pyproj.CRS | None, unit: Unit, is_elevation: bool = False
) -> None:
    """Write a mosaic as a compressed GeoTIFF whose values are in `unit`."""
    west, _, _, north = mosaic.bounds
    if crs and not is_elevation:
        crs = crs.to_2d()  # heights above the ground are in no vertical system
    with (
        checked_writes() as opener,
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        rasterio.open(
            path,
            "w",
            driver="GTiff",
            width=mosaic.shape[1],
            height=mosaic.shape[0],
            count=1,
            dtype="float32",
            crs=crs and crs.to_wkt(),
            transform=Affine(mosaic.cell, 0, west, 0, -mosaic.cell, north),
            nodata=_NO_DATA,
            tiled=True,
            compress="deflate",
            zlevel=1,
            sparse_ok=True,  # empty space takes no room
            bigtiff="if_safer",
            opener=opener,
        ) as raster,
    ):
        raster.units = [unit.name]
        for rows, columns in mosaic.windows(_WINDOW_CELLS):
            values = np.rint(mosaic.read(rows, columns) * _STEPS_PER_UNIT) / _STEPS_PER_UNIT
            values[np.isnan(values)] = _NO_DATA
            raster.write(values, 1, window=Window(columns[0], rows[0], len(columns), len(rows)))


def read_raster(path: Path) -> Mosaic:
    """Return the values of a raster that `write_raster` wrote."""
    with open_raster(path) as raster:
        cell = raster.res[0]
        west, south = round(raster.bounds.left / cell), round(raster.bounds.bottom / cell)
        values = raster.read(1, masked=True).filled(np.nan)[::-1]
        return Mosaic(cell, [Patch.of(west, south, values)])


def read_terrain(
    raster: rasterio.DatasetReader,
    frame: Frame,
    corner: np.ndarray,
    shape: tuple[int, int],
    cell: float,
) -> np.ndarray:
    """Resample a raster to a grid in metres, with row 0 in the south and NaN for no data."""
    values = np.full(shape, np.nan, np.float32)
    is_unsigned = raster.dtypes[0].startswith("u")
    raster_crs, cloud_crs = crs_pair(raster, frame)
    in_metres = [cell, 0, corner[0], 0, -cell, corner[1] + shape[0] * cell]
    reproject(
        rasterio.band(raster, 1),
        values,
        src_crs=raster_crs,
        src_nodata=_NO_DATA if raster.nodata is None and not is_unsigned else raster.nodata,
        dst_crs=frame.local_crs.to_wkt() if frame.local_crs else cloud_crs,
        dst_transform=Affine(*np.divide(in_metres, 1 if frame.local_crs else frame.xy.metres)),
        dst_nodata=np.nan,
        resampling=Resampling.bilinear,
    )
    return values[::-1] * np.float32(raster.scales[0]) + np.float32(raster.offsets[0])


def bounds_on_map(raster: rasterio.DatasetReader, frame: Frame) -> tuple[float, ...]:
    """Return a raster's west, south, east and north in the cloud's coordinate system."""
    rows, columns = [0, 0, raster.height, raster.height], [0, raster.width] * 2
    x, y = np.array(raster.xy(rows, columns, offset="ul"))
    bounds = x.min(), y.min(), x.max(), y.max()
    raster_crs, cloud_crs = crs_pair(raster, frame)
    if raster_crs == cloud_crs:
        return bounds
    make_transformer(raster.name, pyproj.CRS(raster_crs), pyproj.CRS(cloud_crs))  # or refuse
    return transform_bounds(raster_crs, cloud_crs, *bounds)


def height_units(raster: rasterio.DatasetReader, frame: Frame) -> list[Unit]:
    """Return the unit that a raster states for its values, or else two guesses, likelier first."""
    stated = re.sub(r"[\W_]+", " ", raster.units[0] or "").strip().lower()
    for pattern, unit in _BAND_UNITS.items():
        if re.search(rf"\b({pattern})\b", stated):
            return [unit]
    xy_unit, z_unit = units_of(crs_of(raster)) if raster.crs else (frame.z, None)
    if z_unit:
        return [z_unit]
    if xy_unit and xy_unit not in (DEGREE, METRE):
        return [xy_unit, METRE]
    return [METRE, FOOT if frame.z == METRE else frame.z]


def crs_of(raster: rasterio.DatasetReader) -> pyproj.CRS | None:
    """Return the coordinate system that a raster states, if any."""
    return pyproj.CRS(raster.crs) if raster.crs else None


def crs_pair(raster: rasterio.DatasetReader, frame: Frame) -> tuple[str, str]:
    """Return the raster's and the cloud's system. If only one has a system, both share it."""
    raster_crs, cloud_crs = (crs and crs.to_2d().to_wkt() for crs in (crs_of(raster), frame.crs))
    return raster_crs or cloud_crs or "EPSG:3857", cloud_crs or raster_crs or "EPSG:3857"


@contextmanager
def open_raster(path: PathLike, placed: bool = True) -> Iterator[rasterio.DatasetReader]:
    """Open a raster, and name it in any error. If `placed`, it must have map coordinates."""
    if not Path(path).exists():
        raise Pc3dError(f"{path}: no such file or directory")
    try:
        with warnings.catch_warnings(action="ignore"):
            raster = rasterio.open(Path(path).absolute())  # or GDAL takes `s3:x` for an address
        with raster:
            if placed and raster.transform.is_identity:
                raise Pc3dError(f"{path}: this raster has no map coordinates")
            yield raster
    except RasterioError as error:
        if Path(path).is_dir():
            raise Pc3dError(f"{path}: this is a folder. {MOSAIC_ADVICE}") from error
        check_readable(Path(path))
        raise Pc3dError(f"{path}: the file is not a raster, or it is damaged") from error
