"""The reference to score against: labelled points, crown polygons, boxes or field stems."""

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
from pc3d.io import layers
from pc3d.io.column_names import Named
from pc3d.io.field_tables import note_left_out
from pc3d.io.frame import Frame
from pc3d.io.las_reader import read_clouds
from pc3d.options import PathLike

CLOUD_SUFFIXES = ".las", ".laz"
SAME_POINT = 0.05  # metres within which a labelled point counts as a point of the cloud

_SUFFIXES = *CLOUD_SUFFIXES, *layers.LAYER_SUFFIXES, *layers.TABLE_SUFFIXES
_LAYER_NAMES = "crowns", "stems", "trees"
_OPTIONAL_COLUMNS = "height_m", "crown_diameter_m", "dbh_cm", "layer"
_ID_FIELDS = "treeid", "tree", "instance", "instanceid", "label"


@dataclass(frozen=True)
class LabelledPoints:
    """Points that each carry the id of their tree."""

    xyz: np.ndarray
    labels: np.ndarray  # tree ids from 1, or 0 for no tree
    heights: np.ndarray | None  # metres above ground


@dataclass(frozen=True)
class Reference:
    """The reference trees of a plot, in metres."""

    name: str
    kind: str  # points, crowns, boxes or stems
    trees: pd.DataFrame  # x and y, and those of the optional columns that are known
    shapes: np.ndarray | None = None  # only for crowns and boxes
    points: LabelledPoints | None = None  # their labels are the rows of `trees`, counted from 1
    notes: Sequence[str] = ()  # on how the file was read


def read_reference(
    path: PathLike,
    kind: str = "auto",
    frame: Frame | None = None,
    boxes_first: bool = False,
    named: Named = (),
) -> Reference:
    """Read a reference. It is in the coordinates of `frame`, unless it names its own system.

    A table with both positions and boxes is read as stems, unless `boxes_first` is true.
    """
    path, frame = Path(path), frame or Frame()
    if path.is_file() and path.suffix.lower() not in _SUFFIXES:
        raise Pc3dError(f"{path}: a reference must be of one of the types {', '.join(_SUFFIXES)}")
    if path.suffix.lower() in CLOUD_SUFFIXES:
        reference = _from_cloud(path, frame)
    else:
        reference = _from_layer(path, _coordinate_columns(kind, boxes_first), frame, named)
    if kind == "boxes" and reference.shapes is not None:
        reference = replace(reference, kind=kind, shapes=shapely.envelope(reference.shapes))
    if kind not in ("auto", reference.kind):
        raise Pc3dError(f"{path}: the file holds {reference.kind}, not {kind}; check --kind")
    if not len(reference.trees):
        raise Pc3dError(f"{path}: the file holds no trees")
    return reference


def read_labelled_points(paths: list[Path], frame: Frame) -> LabelledPoints:
    """Read clouds that have a field of tree ids, and join their points, in metres."""
    parts = [_labelled_points(path, las) for path in paths for las in read_clouds(path)]
    heights = [part.heights for part in parts if part.heights is not None]
    return LabelledPoints(
        frame.xyz_to_metres(np.concatenate([part.xyz for part in parts])),
        np.concatenate([part.labels for part in parts]),
        np.concatenate(heights) if len(heights) == len(parts) else None,
    )


def label_field(point_format: laspy.PointFormat) -> str | None:
    """Return the name of the extra field that holds tree ids, if there is one."""
    fields = _extra_fields(point_format)
    return next((fields[name] for name in _ID_FIELDS if name in fields), None)


def _extra_fields(point_format: laspy.PointFormat) -> dict[str, str]:
    """Return the names of the extra fields, keyed by their letters in lower case."""
    return {re.sub("[^a-z]", "", name.lower()): name for name in point_format.extra_dimension_names}


def _labelled_points(path: Path, las: laspy.LasData) -> LabelledPoints:
    fields, id_field = _extra_fields(las.point_format), label_field(las.point_format)
    if id_field is None:
        listed = ", ".join(fields.values()) or "none"
        raise Pc3dError(f"{path}: the cloud has no treeID field; its extra fields are: {listed}")
    ids = np.asarray(las[id_field])
    # lidR marks a point without a tree by the largest integer, or by the smallest double.
    labels = np.where((ids >= 1) & (ids < np.iinfo(np.int32).max), ids, 0).astype(np.int64)
    height_field = fields.get("heightaboveground")
    return LabelledPoints(las.xyz, labels, np.asarray(las[height_field]) if height_field else None)


def _from_cloud(path: Path, frame: Frame) -> Reference:
    points = read_labelled_points([path], frame)
    # The trees are renumbered from 1. The appended 0 keeps that number for unlabelled points.
    labels = np.unique(np.append(points.labels, 0), return_inverse=True)[1][:-1]
    table = pd.DataFrame(points.xyz, columns=["x", "y", "z"])[labels > 0]
    table["height_m"] = np.nan if points.heights is None else points.heights[labels > 0]
    by_tree = table.groupby(labels[labels > 0])
    trees = table.loc[by_tree["z"].idxmax(), ["x", "y"]].reset_index(drop=True)
    trees["height_m"] = by_tree["height_m"].max().to_numpy(float)
    trees["crown_diameter_m"] = (by_tree.max() - by_tree.min())[["x", "y"]].mean(axis=1).to_numpy()
    return Reference(str(path), "points", trees, points=replace(points, labels=labels))


def _coordinate_columns(kind: str, boxes_first: bool) -> list[list[str]]:
    """Return the sets of columns that may place the trees of a table, the preferred set first."""
    box, xy, lon_lat = layers.BOX_COLUMNS, layers.POINT_COLUMNS, layers.LON_LAT
    any_kind = [box, xy, lon_lat] if boxes_first else [xy, box, lon_lat]
    return {"boxes": [box], "stems": [xy, lon_lat]}.get(kind, any_kind)


def _from_layer(
    path: Path, coordinate_columns: list[list[str]], frame: Frame, named: Named
) -> Reference:
    layer = layers.read_layer(path, _OPTIONAL_COLUMNS, _LAYER_NAMES, coordinate_columns, named)
    shapes = layer.in_metres(frame)
    placed = ~shapely.is_empty(shapes)
    if len(placed) and not placed.any():
        system = frame.crs and frame.crs.name
        raise Pc3dError(f"{path}: the file's coordinates are not in the cloud's system, {system}")
    trees = pd.DataFrame(layer.columns, range(len(shapes)))[placed].reset_index(drop=True)
    shapes, unplaced = shapes[placed], [f"tree {row + 1}" for row in np.flatnonzero(~placed)]
    notes = [*layer.notes_in(frame), *note_left_out(path, "for impossible coordinates", unplaced)]
    if "layer" in trees:
        trees["layer"] = [name.lower() for name in trees["layer"]]
    if "height_m" in trees:
        trees["height_m"] = measured_heights(str(path), trees["height_m"].to_numpy())
    if not layer.has_polygons:
        trees[["x", "y"]] = shapely.get_coordinates(shapes)
        if "height_m" not in trees:
            notes.append("The stems have no heights, so they are matched by position alone.")
        return Reference(str(path), "stems", trees, notes=notes)
    bounds = shapely.bounds(shapes)
    trees["x"], trees["y"] = (bounds[:, :2] + bounds[:, 2:]).T / 2
    if path.suffix.lower() in layers.LAYER_SUFFIXES:
        trees["crown_diameter_m"] = 2 * np.sqrt(shapely.area(shapes) / np.pi)
        return Reference(str(path), "crowns", trees, shapes, notes=notes)
    trees["crown_diameter_m"] = (bounds[:, 2:] - bounds[:, :2]).mean(1)
    return Reference(str(path), "boxes", trees, shapes, notes=notes)
