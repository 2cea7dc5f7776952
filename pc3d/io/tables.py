"""Tables as CSV, and crowns and tops as a GeoPackage. Each can be written part by part."""

import contextlib
import csv
import re
import sqlite3
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyogrio.raw
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

_FAILED = "the GeoPackage came out short, as on a full disk"
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.]*$))")


def append_csv(path: Path, columns: dict[str, np.ndarray]) -> None:
    with path.open("a", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        if not stream.tell():
            writer.writerow(columns)
        writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "f":
        # Rounded values repeat, and writing one out is the slow part.
        distinct, places = np.unique(values, return_inverse=True)
        texts = ["" if one != one else repr(one + 0) for one in distinct.tolist()]
        return np.array(texts, object).take(places).tolist()
    cells = values.tolist()
    if values.dtype != object:
        return cells
    # A spreadsheet would run a label that looks like a formula; after a quote mark it is text.
    safe = {one: f"'{one}" for one in {*cells} if isinstance(one, str) and _FORMULA.match(one)}
    return [safe.get(one, one) for one in cells] if safe else cells


def unescape_formula(cell: str) -> str:
    """A label from a CSV, without the quote mark that keeps it from being run."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def append_crowns(
    path: Path, columns: dict[str, np.ndarray], crowns: np.ndarray, crs: pyproj.CRS | None
) -> None:
    """`crowns` are polygons as WKB."""
    tops = shapely.to_wkb(shapely.points(columns["x"], columns["y"]))
    brief = {name: columns[name] for name in ("tree_id", "height_m", "layer")}
    more = path.exists()
    write_layer(path, "crowns", "Polygon", crowns, columns, crs, more)
    write_layer(path, "tops", "Point", tops, brief, crs, more)


def write_layer(
    path: Path,
    layer: str,
    kind: str,
    shapes: np.ndarray,
    columns: dict[str, np.ndarray],
    crs: pyproj.CRS | None,
    append: bool = False,
) -> None:
    named = path.with_name("unfinished.gpkg")  # GDAL complains of any other extension
    if path.exists():
        path.replace(named)
    how = {"driver": "GPKG", "dataset_options": {"VERSION": "1.3"}}  # older GIS warn of 1.4
    about = {"layer": layer, "geometry_type": kind, "crs": crs and _for_gdal(crs.to_2d())}
    try:
        before = _count(named, layer) if append else 0
        # The summary says so already. Unlike a block that hides it, a filter is safe in threads.
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.raw.write(
            named, shapes, [*columns.values()], [*columns], append=append, **how, **about
        )
        # GDAL does not raise every failure to write.
        if _count(named, layer) != before + len(shapes):
            raise OSError(_FAILED)
    except (DataLayerError, DataSourceError, sqlite3.Error) as error:
        raise OSError(_FAILED) from error
    named.replace(path)


@lru_cache
def _for_gdal(crs: pyproj.CRS) -> str:
    if code := crs.to_epsg():  # GDAL prefers a code to its own wording of it
        return f"EPSG:{code}"
    if not crs.utm_zone or crs.is_bound:
        return crs.to_wkt()
    # It would give a UTM zone in feet the code of the zone in metres, unless it has one of its own.
    own = crs.to_json_dict() | {"id": {"authority": "pc3d", "code": 100_000}}
    return pyproj.CRS.from_json_dict(own).to_wkt()


def _count(path: Path, layer: str) -> int:
    with contextlib.closing(sqlite3.connect(path)) as tables:
        return tables.execute(f"SELECT coalesce(max(rowid), 0) FROM {layer}").fetchone()[0]
