"""The tree table as CSV, and crowns and tops as a GeoPackage."""

import csv
from pathlib import Path

import numpy as np
import pyogrio.raw
import pyproj
import shapely


def write_csv(path: Path, columns: dict[str, np.ndarray]) -> None:
    cells = [
        np.where(np.isnan(values), None, values) if values.dtype.kind == "f" else values  # type: ignore[call-overload]
        for values in columns.values()
    ]
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*(values.tolist() for values in cells), strict=True))


def write_crowns(
    path: Path, columns: dict[str, np.ndarray], crowns: np.ndarray, crs: pyproj.CRS | None
) -> None:
    named = path.with_name("unfinished.gpkg")  # GDAL complains of any other extension
    code = crs and crs.to_2d().to_epsg()  # GDAL prefers a code to its own wording of it
    system = f"EPSG:{code}" if code else crs and crs.to_2d().to_wkt()
    tops = shapely.points(columns["x"], columns["y"])
    brief = {name: columns[name] for name in ("tree_id", "height_m", "layer")}
    layers = ("crowns", "Polygon", crowns, columns), ("tops", "Point", tops, brief)
    for layer, kind, shapes, fields in layers:
        pyogrio.raw.write(
            named,
            shapely.to_wkb(shapes),
            list(fields.values()),
            list(fields),
            layer=layer,
            driver="GPKG",
            geometry_type=kind,
            crs=system,
            dataset_options={"VERSION": "1.3"},  # older GIS warn of 1.4
        )
    named.replace(path)
