"""The truth to score against: labelled points, crown polygons, boxes or field stems."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from pc3d.errors import Pc3dError
from pc3d.io.field_tables import parse_number, read_table, recognise
from pc3d.io.reading import read_cloud
from pc3d.options import PathLike
from pc3d.terrain.noise import TALLEST

BOX = ["xmin", "ymin", "xmax", "ymax"]
CLOUDS, MAPS = (".las", ".laz"), (".gpkg", ".shp", ".geojson", ".json", ".fgb")
SAME_POINT = 0.05  # metres within which a labelled point is a cloud's point

_TABLES = ".csv", ".tsv", ".txt"
_LAYERS = "crowns", "stems", "trees"
_ID_FIELDS = "treeid", "tree", "instance", "instanceid", "label"


@dataclass(frozen=True)
class LabelledPoints:
    xyz: np.ndarray
    labels: np.ndarray  # a tree from 1, or 0
    heights: np.ndarray | None  # above ground


@dataclass(frozen=True)
class Reference:
    name: str
    kind: str  # points, crowns, boxes or stems
    trees: pd.DataFrame  # x and y; height_m, crown_diameter_m and layer where they are known
    shapes: np.ndarray | None = None  # for crowns and boxes
    points: LabelledPoints | None = None  # whose labels are the rows of `trees`, from 1


def read_reference(path: PathLike, kind: str = "auto", crs: pyproj.CRS | None = None) -> Reference:
    """A map layer that names its system is brought into `crs`."""
    path = Path(path)
    if not path.is_file():
        raise Pc3dError(f"{path}: " + ("this is a folder" if path.is_dir() else "no such file"))
    if path.suffix.lower() not in (*CLOUDS, *MAPS, *_TABLES):
        raise Pc3dError(
            f"{path}: a reference must be one of {', '.join((*CLOUDS, *MAPS, *_TABLES))}"
        )
    if path.suffix.lower() in CLOUDS:
        reference = _from_cloud(path)
    else:
        reference = _from_map(path, crs) if path.suffix.lower() in MAPS else _from_table(path, kind)
    if kind == "boxes" and reference.shapes is not None:
        reference = Reference(str(path), kind, reference.trees, shapely.envelope(reference.shapes))
    if kind not in ("auto", reference.kind):
        raise Pc3dError(f"{path}: it holds {reference.kind}, not {kind}")
    if not len(reference.trees):
        raise Pc3dError(f"{path}: it holds no trees")
    if "height_m" in reference.trees and reference.points is None:
        heights = reference.trees["height_m"]
        if heights.max() > TALLEST:
            raise Pc3dError(
                f"{path}: no tree is {heights.max():g} m tall; if heights are not in metres, "
                "name the column so, as in height_dm"
            )
        reference.trees["height_m"] = heights.where(heights > 0)  # 0 and -9999 mean not measured
    return reference


def labelled_points(path: Path) -> LabelledPoints:
    las = read_cloud(path)
    fields = {
        re.sub("[^a-z]", "", name.lower()): name for name in las.point_format.extra_dimension_names
    }
    name = next((fields[name] for name in _ID_FIELDS if name in fields), None)
    if name is None:
        have = ", ".join(fields.values()) or "none"
        raise Pc3dError(f"{path}: no treeID field; its extra fields are: {have}")
    ids = np.asarray(las[name])
    # lidR marks no tree by the largest integer, or by the smallest double.
    labels = np.where((ids >= 1) & (ids < 2**31 - 1), ids, 0).astype(np.int64)
    heights = (
        np.asarray(las[fields["heightaboveground"]]) if "heightaboveground" in fields else None
    )
    return LabelledPoints(las.xyz, labels, heights)


def _from_cloud(path: Path) -> Reference:
    points = labelled_points(path)
    labels = np.unique(np.append(points.labels, 0), return_inverse=True)[1][:-1]
    table = pd.DataFrame(points.xyz, columns=["x", "y", "z"])[labels > 0]
    table["height_m"] = np.nan if points.heights is None else points.heights[labels > 0]
    by_tree = table.groupby(labels[labels > 0])
    trees = table.loc[by_tree["z"].idxmax(), ["x", "y"]].reset_index(drop=True)
    trees["height_m"] = by_tree["height_m"].max().to_numpy(float)
    trees["crown_diameter_m"] = (by_tree.max() - by_tree.min())[["x", "y"]].mean(axis=1).to_numpy()
    return Reference(
        str(path), "points", trees, points=LabelledPoints(points.xyz, labels, points.heights)
    )


def _from_table(path: Path, kind: str) -> Reference:
    needed = {"boxes": [BOX], "stems": [["x", "y"]]}.get(kind, [["x", "y"], BOX])
    trees = pd.DataFrame(read_table(path, needed))
    if kind != "boxes" and {"x", "y"} <= {*trees}:
        return Reference(str(path), "stems", trees)
    return _with_shapes(path, "boxes", trees, shapely.box(*trees[BOX].to_numpy().T))


def _from_map(path: Path, crs: pyproj.CRS | None) -> Reference:
    try:
        about, _, wkb, fields = pyogrio.raw.read(path, layer=_layer_of(path), force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise Pc3dError(f"{path}: not a map layer, or a damaged one") from error
    shapes = shapely.from_wkb(wkb)
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes, trees = shapes[present], pd.DataFrame(index=range(present.sum()))
    for name, (place, metres) in recognise(about["fields"]).items():
        values = fields[place][present]
        try:
            texts = ("" if one is None else str(one) for one in values)
            trees[name] = (
                values if name == "layer" else [metres * parse_number(one) for one in texts]
            )
        except ValueError as error:
            raise Pc3dError(f"{path}: a value of {about['fields'][place]} {error}") from None
    stated = about["crs"] and pyproj.CRS(about["crs"])
    # GeoJSON claims degrees whatever it holds.
    misnamed = stated and stated.is_geographic and (abs(shapely.bounds(shapes)) > 360).any()
    if crs and stated and not misnamed:
        change = pyproj.Transformer.from_crs(stated, crs.to_2d(), always_xy=True)
        shapes = shapely.transform(shapes, change.transform, interleaved=False)
    dimensions = set(shapely.get_dimensions(shapes))
    if dimensions == {2}:
        return _with_shapes(path, "crowns", trees, shapely.make_valid(shapes))
    if dimensions - {0}:
        raise Pc3dError(f"{path}: its layer must be all crown polygons, or all stem points")
    trees[["x", "y"]] = shapely.get_coordinates(shapely.centroid(shapes))
    return Reference(str(path), "stems", trees)


def _layer_of(path: Path) -> str:
    names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    chosen = names if len(names) == 1 else [name for name in names if name.lower() in _LAYERS]
    if len(chosen) != 1:
        raise Pc3dError(
            f"{path}: its layers are {', '.join(names) or 'all without geometry'}; "
            f"it needs a single one, or just one that is named {' or '.join(_LAYERS)}"
        )
    return chosen[0]


def _with_shapes(path: Path, kind: str, trees: pd.DataFrame, shapes: np.ndarray) -> Reference:
    bounds = shapely.bounds(shapes)
    trees["x"], trees["y"] = (bounds[:, :2] + bounds[:, 2:]).T / 2
    widths = (bounds[:, 2:] - bounds[:, :2]).mean(1)
    trees["crown_diameter_m"] = (
        widths if kind == "boxes" else 2 * np.sqrt(shapely.area(shapes) / np.pi)
    )
    return Reference(str(path), kind, trees, shapes)
