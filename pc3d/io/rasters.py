"""GeoTIFFs: the canopy and terrain models out, and a user's rasters in."""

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
from pc3d.io.crs import units_of
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame, Unit
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.io.watched import checked_writes
from pc3d.options import PathLike

NO_DATA = -9999.0

_WINDOW = 1024  # cells; whole blocks of the file, so that none is compressed twice


def write_raster(path: Path, mosaic: Mosaic, crs: pyproj.CRS | None, unit: Unit) -> None:
    rows, columns = mosaic.shape
    west, north = mosaic.bounds[0], mosaic.bounds[3]
    # GDAL would hold a twentieth of the machine's memory in blocks.
    with (
        checked_writes() as opener,
        rasterio.Env(GDAL_CACHEMAX=16_000_000),
        rasterio.open(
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
            opener=opener,
        ) as raster,
    ):
        raster.units = [unit.name]
        for down, across in mosaic.windows(_WINDOW):
            # Millimetres are all that is known, and compress to half the size.
            values = np.rint(mosaic.read(down, across) * 1024) / 1024
            values[np.isnan(values)] = NO_DATA
            raster.write(values, 1, window=Window(across[0], down[0], len(across), len(down)))


def read_raster(path: Path) -> tuple[Mosaic, pyproj.CRS | None]:
    """A raster that `write_raster` wrote."""
    with open_raster(path) as raster:
        cell = raster.res[0]
        values = raster.read(1, masked=True).filled(np.nan)[::-1]
        patch = Patch.of(
            round(raster.bounds.left / cell), round(raster.bounds.bottom / cell), values
        )
        return Mosaic(cell, [patch]), pyproj.CRS(raster.crs) if raster.crs else None


def read_terrain(
    raster: rasterio.DatasetReader,
    frame: Frame,
    corner: np.ndarray,
    shape: tuple[int, int],
    cell: float,
) -> np.ndarray:
    """The raster on a grid in metres whose row 0 is in the south, NaN where it has no data."""
    values = np.full(shape, np.nan, np.float32)
    unsigned = raster.dtypes[0][0] == "u"
    reproject(
        rasterio.band(raster, 1),
        values,
        src_nodata=NO_DATA if raster.nodata is None and not unsigned else raster.nodata,
        dst_nodata=np.nan,
        resampling=Resampling.bilinear,
        **placing(raster, frame, corner[0], corner[1] + shape[0] * cell, cell),
    )
    return values[::-1] * np.float32(raster.scales[0]) + np.float32(raster.offsets[0])


def placing(
    raster: rasterio.DatasetReader, frame: Frame, west: float, north: float, cell: float
) -> dict[str, object]:
    """The keywords that make `reproject` fill a grid in the frame's metres."""
    own, cloud = systems_of(raster, frame)
    unit = 1 if frame.local else frame.xy.metres
    return {
        "src_crs": own,
        "dst_crs": frame.local.to_wkt() if frame.local else cloud,
        "dst_transform": Affine(*np.divide([cell, 0, west, 0, -cell, north], unit)),
    }


def bounds_on_map(raster: rasterio.DatasetReader, frame: Frame) -> tuple[float, ...]:
    corners = [0, 0, raster.height, raster.height], [0, raster.width] * 2
    x, y = np.array(raster.xy(*corners, offset="ul"))
    box, (own, cloud) = (x.min(), y.min(), x.max(), y.max()), systems_of(raster, frame)
    return box if own == cloud else transform_bounds(own, cloud, *box)


def height_units(raster: rasterio.DatasetReader, frame: Frame) -> list[Unit]:
    """The unit that a raster states for its values; or those that it may have, likeliest first."""
    said = (raster.units[0] or "").lower()
    if "foot" in said or "f" in said[:1] or said == "us-ft":
        return [US_FOOT if "us" in said else FOOT]
    if said in ("m", "metre", "meter", "metres", "meters"):
        return [METRE]
    across, up = units_of(pyproj.CRS(raster.crs)) if raster.crs else (frame.z, None)
    if up:
        return [up]
    likeliest = METRE if across in (None, DEGREE) else across
    assert likeliest
    return [likeliest, METRE if likeliest != METRE else frame.z if frame.z != METRE else FOOT]


def systems_of(raster: rasterio.DatasetReader, frame: Frame) -> tuple[str, str]:
    """The raster's and the cloud's. Where only one names its system, both are taken to be in it."""
    own = raster.crs and pyproj.CRS(raster.crs).to_2d().to_wkt()
    cloud = frame.crs and frame.crs.to_2d().to_wkt()
    return own or cloud or "EPSG:3857", cloud or own or "EPSG:3857"


@contextmanager
def open_raster(path: PathLike, placed: bool = True) -> Iterator[rasterio.DatasetReader]:
    """If `placed`, it must have map coordinates."""
    if not Path(path).exists():
        raise Pc3dError(f"{path}: no such file or directory")
    try:
        with warnings.catch_warnings(action="ignore"):
            raster = rasterio.open(path)
        with raster:
            if placed and raster.transform.is_identity:
                raise Pc3dError(f"{path}: this raster has no map coordinates")
            yield raster
    except RasterioError as error:
        cause = (
            f"this is a folder. {MOSAIC_ADVICE}"
            if Path(path).is_dir()
            else "not a raster, or a damaged one"
        )
        raise Pc3dError(f"{path}: {cause}") from error
