"""A canopy height model or a surface model is read as one point at the centre of each cell."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from pc3d.errors import Pc3dError
from pc3d.io.crs import units_of
from pc3d.io.formats import BATCH_POINTS
from pc3d.io.frame import DEGREE, METRE, Frame
from pc3d.io.point_records import PointColumns
from pc3d.io.rasters import crs_of, height_units, open_raster

_MAX_CELLS = 10**11
_GDAL_CACHE_BYTES = 64_000_000
# No terrain lies outside this range, even in feet. Other values are undeclared no-data marks.
_MIN_ELEVATION = -990
_MAX_ELEVATION = 30_000
_LARGEST_INTEGERS = 32_767, 65_535  # marks too, although in centimetres they could be elevations


def read(name: str, path: Path) -> tuple[pyproj.CRS | None, Iterator[PointColumns]]:
    """Return the raster's coordinate system, and its cells as batches of points."""
    with open_raster(path) as raster:
        bands = [colour for colour in raster.colorinterp if colour != ColorInterp.alpha]
        if len(bands) != 1 or bands[0] == ColorInterp.palette:
            raise Pc3dError(
                f"{name}: this raster holds colours or several bands, not heights. Give a point "
                "cloud or a one-band canopy height model; an orthophoto goes after --ortho"
            )
        if (cells := raster.width * raster.height) > _MAX_CELLS:
            raise Pc3dError(
                f"{name}: the raster has {cells:,} cells; the limit is {_MAX_CELLS:,}, so split it"
            )
        # The heights are converted from the band's unit to the unit that the system implies.
        crs = crs_of(raster)
        xy_unit, z_unit = units_of(crs)
        z_unit = z_unit or (xy_unit if xy_unit and xy_unit != DEGREE else METRE)
        band_unit = height_units(raster, Frame(crs, xy_unit or METRE, z_unit))[0]
        return crs, _read_batches(path, band_unit.metres / z_unit.metres)


def _read_batches(path: Path, z_scale: float) -> Iterator[PointColumns]:
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), open_raster(path) as raster:
        to_map = np.reshape(raster.transform, (3, 3))[:2]
        width = min(raster.width, BATCH_POINTS)
        height = BATCH_POINTS // width
        tops, lefts = range(0, raster.height, height), range(0, raster.width, width)
        for top, left in itertools.product(tops, lefts):
            values = raster.read(1, window=Window(left, top, width, height), masked=True)
            z = values.astype(float).filled(np.nan) * raster.scales[0] + raster.offsets[0]
            is_mark = (z <= _MIN_ELEVATION) | np.isin(z, _LARGEST_INTEGERS)
            z *= z_scale
            rows, columns = np.nonzero(~is_mark & (z < _MAX_ELEVATION))
            if len(rows):
                x, y = to_map @ [left + columns + 0.5, top + rows + 0.5, np.ones(len(rows))]
                yield {"x": x, "y": y, "z": z[rows, columns]}
