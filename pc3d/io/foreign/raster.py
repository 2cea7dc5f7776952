"""A canopy height model or a surface model, read as one point at the centre of each cell."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from pc3d.errors import Pc3dError
from pc3d.io.columns import PointColumns
from pc3d.io.crs import units_of
from pc3d.io.frame import DEGREE, METRE, Frame
from pc3d.io.rasters import height_units, open_raster

MOST_CELLS = 10**11

_BATCH = 500_000  # cells
# No terrain is outside this range in feet. Such values are no-data marks that went undeclared.
_LOWEST, _HIGHEST = -990, 30_000


def read(name: str, path: Path) -> tuple[pyproj.CRS | None, Iterator[PointColumns]]:
    with open_raster(path) as raster:
        bands = [kind for kind in raster.colorinterp if kind != ColorInterp.alpha]
        if len(bands) != 1 or bands[0] == ColorInterp.palette:
            raise Pc3dError(
                f"{name}: this raster holds colours or several bands, not heights. Give a point "
                "cloud or a one-band canopy height model; an orthophoto goes after --ortho"
            )
        if (cells := raster.width * raster.height) > MOST_CELLS:
            raise Pc3dError(f"{name}: {cells:,} cells; the limit is {MOST_CELLS:,}. Split it")
        crs = pyproj.CRS(raster.crs) if raster.crs else None
        return crs, _batches(path, _z_scale(raster, crs))


def _z_scale(raster: rasterio.DatasetReader, crs: pyproj.CRS | None) -> float:
    """The factor from the unit that the band states to the unit that the system implies."""
    across, up = units_of(crs)
    implied = up or (across if across and across != DEGREE else METRE)
    return height_units(raster, Frame(crs, across or METRE, implied))[0].metres / implied.metres


def _batches(path: Path, z_scale: float) -> Iterator[PointColumns]:
    with rasterio.Env(GDAL_CACHEMAX=64_000_000), open_raster(path) as raster:
        width = min(raster.width, _BATCH)
        height = _BATCH // width
        for north in range(0, raster.height, height):
            for west in range(0, raster.width, width):
                values = raster.read(1, window=Window(west, north, width, height), masked=True)
                z = values.astype(float).filled(np.nan) * raster.scales[0] + raster.offsets[0]
                rows, columns = np.nonzero((z > _LOWEST) & (z < _HIGHEST))
                if len(rows):
                    matrix = np.reshape(raster.transform, (3, 3))[:2]
                    x, y = matrix @ [west + columns + 0.5, north + rows + 0.5, np.ones(len(rows))]
                    yield {"x": x, "y": y, "z": z[rows, columns] * z_scale}
