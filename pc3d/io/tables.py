"""Tables are written as CSV, and shapes as a GeoPackage. Both can be written part by part."""

import contextlib
import csv
import math
import re
import sqlite3
import warnings
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyogrio.raw
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from pc3d.io.paths import call_pyogrio, move

_INCOMPLETE = "the GeoPackage was not written completely; the disk may be full"
_FORMULA = re.compile(r"\s*([=@]|[-+](?![\d.]*$))")


def append_csv(path: Path, columns: dict[str, np.ndarray]) -> None:
    """Add rows to a CSV file, after a header if the file is new."""
    with path.open("a", encoding="utf-8", newline="") as stream:
        # The csv module quotes a carriage return only if its own rows end with one.
        rows = SimpleNamespace(write=lambda row: stream.write(row.removesuffix("\r\n") + "\n"))
        writer = csv.writer(rows, lineterminator="\r\n")
        if not stream.tell():
            writer.writerow(_format_cells(np.array([*columns], object)))
        writer.writerows(zip(*map(_format_cells, columns.values()), strict=True))


def _format_cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "f":
        # Formatting is the slow part, and rounded values repeat. Adding zero turns -0.0 into 0.0.
        distinct, inverse = np.unique(values, return_inverse=True)
        texts = ["" if math.isnan(value) else repr(value + 0) for value in distinct.tolist()]
        return np.array(texts, object).take(inverse).tolist()
    cells = values.tolist()
    if values.dtype.kind not in "OU":
        return cells
    # A spreadsheet would run a label that looks like a formula, unless a quote mark precedes it.
    formulas = {cell for cell in set(cells) if isinstance(cell, str) and _FORMULA.match(cell)}
    return [f"'{cell}" if cell in formulas else cell for cell in cells] if formulas else cells


def unescape_formula(cell: str) -> str:
    """Return a label from a CSV file without the quote mark that `append_csv` put before it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def append_crowns(
    path: Path, columns: dict[str, np.ndarray], crowns: np.ndarray, crs: pyproj.CRS | None
) -> None:
    """Add trees to the layers "crowns" and "tops" of a GeoPackage. The crowns are WKB polygons."""
    tops = shapely.to_wkb(shapely.points(columns["x"], columns["y"]))
    top_columns = {name: columns[name] for name in ("tree_id", "height_m", "layer")}
    append = path.exists()
    write_layer(path, "crowns", "Polygon", crowns, columns, crs, append)
    write_layer(path, "tops", "Point", tops, top_columns, crs, append)


def write_layer(
    path: Path,
    layer: str,
    geometry_type: str,
    shapes: np.ndarray,
    columns: dict[str, np.ndarray],
    crs: pyproj.CRS | None,
    append: bool = False,
) -> None:
    """Write WKB shapes and their columns as a layer of a GeoPackage, or add them to the layer."""
    draft = path.with_name("unfinished.gpkg")  # GDAL complains of any other suffix
    if path.exists():
        move(path, draft)
    try:
        expected_rows = len(shapes) + (_count_rows(draft, layer) if append else 0)
        # The summary has this warning already. A filter is thread-safe, unlike `catch_warnings`.
        warnings.filterwarnings("ignore", "'crs' was not provided")
        call_pyogrio(
            pyogrio.raw.write,
            draft,
            shapes,
            list(columns.values()),
            list(columns),
            layer=layer,
            driver="GPKG",
            geometry_type=geometry_type,
            crs=crs and _crs_for_gdal(crs.to_2d()),
            append=append,
            dataset_options={"VERSION": "1.3"},  # older GIS programs warn of version 1.4
        )
        # GDAL does not raise every failure to write.
        if _count_rows(draft, layer) != expected_rows:
            raise OSError(_INCOMPLETE)
    except (DataLayerError, DataSourceError, sqlite3.Error) as error:
        raise OSError(_INCOMPLETE) from error
    move(draft, path)


@lru_cache
def _crs_for_gdal(crs: pyproj.CRS) -> str:
    if code := crs.to_epsg():  # GDAL prefers a code to another wording of the same system
        return f"EPSG:{code}"
    if not crs.utm_zone or crs.is_bound:
        return crs.to_wkt()
    # GDAL would give a UTM zone in feet the code of the zone in metres, unless it has its own code.
    definition = crs.to_json_dict() | {"id": {"authority": "pc3d", "code": 100_000}}
    return pyproj.CRS.from_json_dict(definition).to_wkt()


def _count_rows(path: Path, layer: str) -> int:
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT coalesce(max(rowid), 0) FROM {layer}").fetchone()[0]
