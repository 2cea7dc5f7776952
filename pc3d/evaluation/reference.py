"""The truth to score against: labelled points, crown polygons, boxes or field stems."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import shapely

from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import measured_heights
from pc3d.io.frame import Frame
from pc3d.io.layers import (
    BOX_COLUMNS,
    LAYER_SUFFIXES,
    LON_LAT,
    POINT_COLUMNS,
    TABLE_SUFFIXES,
    read_layer,
)
from pc3d.io.reading import read_clouds
from pc3d.options import PathLike

CLOUD_SUFFIXES = ".las", ".laz"
SAME_POINT = 0.05  # metres within which a labelled point is a cloud's point

_LAYERS = "crowns", "stems", "trees"
_ID_FIELDS = "treeid", "tree", "instance", "instanceid", "label"


@dataclass(frozen=True)
class LabelledPoints:
    xyz: np.ndarray
    labels: np.ndarray  # a tree from 1, or 0
    heights: np.ndarray | None  # above ground


@dataclass(frozen=True)
class Reference:
    """In metres."""

    name: str
    kind: str  # points, crowns, boxes or stems
    trees: pd.DataFrame  # x and y; height_m, crown_diameter_m, dbh_cm and layer if known
    shapes: np.ndarray | None = None  # for crowns and boxes
    points: LabelledPoints | None = None  # whose labels are the rows of `trees`, from 1


def read_reference(
    path: PathLike, kind: str = "auto", frame: Frame | None = None, boxes_first: bool = False
) -> Reference:
    """It is on the map of `frame`, unless it is a layer that names its own system.

    A table with both places and boxes is taken for stems, unless `boxes_first`.
    """
    path, frame = Path(path), frame or Frame()
    if path.is_file() and path.suffix.lower() not in (
        *CLOUD_SUFFIXES,
        *LAYER_SUFFIXES,
        *TABLE_SUFFIXES,
    ):
        raise Pc3dError(
            f"{path}: a reference must be one of {', '.join((*CLOUD_SUFFIXES, *LAYER_SUFFIXES, *TABLE_SUFFIXES))}"
        )
    is_cloud = path.suffix.lower() in CLOUD_SUFFIXES
    either = (
        [BOX_COLUMNS, POINT_COLUMNS, LON_LAT]
        if boxes_first
        else [POINT_COLUMNS, BOX_COLUMNS, LON_LAT]
    )
    forms = {"boxes": [BOX_COLUMNS], "stems": [POINT_COLUMNS, LON_LAT]}.get(kind, either)
    reference = _from_cloud(path, frame) if is_cloud else _from_layer(path, forms, frame)
    if kind == "boxes" and reference.shapes is not None:
        reference = replace(reference, kind=kind, shapes=shapely.envelope(reference.shapes))
    if kind not in ("auto", reference.kind):
        raise Pc3dError(f"{path}: it holds {reference.kind}, not {kind}")
    if not len(reference.trees):
        raise Pc3dError(f"{path}: it holds no trees")
    if "height_m" in reference.trees and not is_cloud:
        heights = reference.trees["height_m"].to_numpy()
        reference.trees["height_m"] = measured_heights(str(path), heights)
    return reference


def labelled_points(paths: list[Path], frame: Frame) -> LabelledPoints:
    parts = [_labelled(path, las) for path in paths for las in read_clouds(path)]
    heights = [one.heights for one in parts if one.heights is not None]
    return LabelledPoints(
        frame.xyz_to_metres(np.concatenate([one.xyz for one in parts])),
        np.concatenate([one.labels for one in parts]),
        np.concatenate(heights) if len(heights) == len(parts) else None,
    )


def label_field(point_format: laspy.PointFormat) -> str | None:
    """Return the name of the extra field that holds tree ids, if there is one."""
    fields = _extra_fields(point_format)
    return next((fields[name] for name in _ID_FIELDS if name in fields), None)


def _extra_fields(point_format: laspy.PointFormat) -> dict[str, str]:
    return {re.sub("[^a-z]", "", name.lower()): name for name in point_format.extra_dimension_names}


def _labelled(path: Path, las: laspy.LasData) -> LabelledPoints:
    fields, name = _extra_fields(las.point_format), label_field(las.point_format)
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


def _from_cloud(path: Path, frame: Frame) -> Reference:
    points = labelled_points([path], frame)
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


def _from_layer(path: Path, forms: Sequence[Sequence[str]], frame: Frame) -> Reference:
    layer = read_layer(path, ("height_m", "crown_diameter_m", "dbh_cm", "layer"), _LAYERS, forms)
    shapes = layer.in_metres(frame)
    placed = ~shapely.is_empty(shapes)
    if len(placed) and not placed.any():
        raise Pc3dError(
            f"{path}: its coordinates are not in the cloud's system, {frame.crs and frame.crs.name}"
        )
    trees = pd.DataFrame(layer.columns, range(len(shapes)))[placed].reset_index(drop=True)
    if "layer" in trees:
        trees["layer"] = [one.lower() for one in trees["layer"]]
    if layer.has_polygons:
        kind = "crowns" if path.suffix.lower() in LAYER_SUFFIXES else "boxes"
        return _with_shapes(path, kind, trees, shapes[placed])
    trees[["x", "y"]] = shapely.get_coordinates(shapes)
    return Reference(str(path), "stems", trees)


def _with_shapes(path: Path, kind: str, trees: pd.DataFrame, shapes: np.ndarray) -> Reference:
    bounds = shapely.bounds(shapes)
    trees["x"], trees["y"] = (bounds[:, :2] + bounds[:, 2:]).T / 2
    widths = (bounds[:, 2:] - bounds[:, :2]).mean(1)
    trees["crown_diameter_m"] = (
        widths if kind == "boxes" else 2 * np.sqrt(shapely.area(shapes) / np.pi)
    )
    return Reference(str(path), kind, trees, shapes)
