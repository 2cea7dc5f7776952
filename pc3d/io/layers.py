"""Stems, crowns, plots and areas are read from a vector layer, or from a table of coordinates."""

import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyproj
import shapely

from pc3d.errors import Pc3dError
from pc3d.io.column_names import is_text, match_columns
from pc3d.io.crs import make_transformer
from pc3d.io.field_tables import SPREADSHEET_SUFFIXES, cell_text, parse_cell, read_table
from pc3d.io.frame import Frame, describe_box
from pc3d.options import PathLike

LAYER_SUFFIXES = ".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".zip"
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", *SPREADSHEET_SUFFIXES
POINT_COLUMNS = ["x", "y"]
LON_LAT = ["lon", "lat"]
BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]

_ELLIPSE_VERTICES = 24


@dataclass(frozen=True)
class Layer:
    """Points or polygons, with a row of attributes for each."""

    name: str
    shapes: np.ndarray  # all points, or all polygons
    columns: dict[str, np.ndarray]
    crs: pyproj.CRS | None  # None means the cloud's coordinate system
    reach: float = 0  # metres of buffer that `in_metres` adds around each shape

    @property
    def has_polygons(self) -> bool:
        """Return whether the shapes are polygons rather than points."""
        return bool((shapely.get_dimensions(self.shapes) == 2).any())

    def on_map(self, frame: Frame) -> "Layer":
        """Return the layer in the frame's coordinate system."""
        if self.crs is None or frame.crs is None or self.crs == frame.crs:
            return self
        transformer = make_transformer(self.name, self.crs, frame.crs.to_2d())
        shapes = shapely.transform(self.shapes, transformer.transform, interleaved=False)
        return replace(self, shapes=shapes, crs=frame.crs)

    def in_metres(self, frame: Frame) -> np.ndarray:
        """Return the shapes in working metres. A shape that cannot be projected is empty."""
        shapes = frame.shapes_to_metres(self.on_map(frame).shapes)
        shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(1), shapes, shapely.Polygon())
        return shapely.buffer(shapes, self.reach, quad_segs=3) if self.reach else shapes

    def no_overlap_error(self, frame: Frame, cloud: str, bounds: Sequence[float]) -> Pc3dError:
        """Return the error for a layer that misses a cloud with these `bounds` on the map."""
        layer_bounds = shapely.total_bounds(self.on_map(frame).shapes)
        if not np.isfinite(layer_bounds).all():
            layer_bounds = shapely.total_bounds(self.shapes)
        advice = ""
        if self.crs and not frame.crs:
            advice = "; the cloud names no coordinate system, so give one with --crs"
        elif not self.crs and abs(layer_bounds).max() <= 360 < max(map(abs, bounds)):
            advice = "; if the coordinates are degrees, name the columns longitude and latitude"
        return Pc3dError(
            f"{self.name}: this file does not overlap {cloud}: it covers "
            f"{describe_box(layer_bounds)}, and {cloud} covers {describe_box(bounds)}{advice}"
        )


def read_layer(
    path: PathLike,
    columns: Sequence[str],
    layer_names: Sequence[str],
    column_sets: Sequence[Sequence[str]] = (POINT_COLUMNS, LON_LAT),
) -> Layer:
    """Return the shapes in a file, with those of the wanted `columns` that the file has.

    If the file has several layers, the layer with one of the `layer_names` is read. A table must
    have one of the `column_sets` as its coordinates.
    """
    path = Path(path)
    if not path.is_file():
        cause = "this is a folder, but a file is needed here" if path.is_dir() else "no such file"
        raise Pc3dError(f"{path}: {cause}")
    if path.suffix.lower() in LAYER_SUFFIXES:
        return _read_vector_layer(path, columns, layer_names)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        suffixes = ", ".join(LAYER_SUFFIXES + TABLE_SUFFIXES)
        raise Pc3dError(f"{path}: the file's format must be one of {suffixes}")
    table = read_table(path, column_sets, columns)
    axes = next(axes for axes in column_sets if table.keys() >= set(axes))
    make_shapes = shapely.box if axes == BOX_COLUMNS else shapely.points
    crs = pyproj.CRS(4326) if axes == LON_LAT else None
    return Layer(str(path), make_shapes(*(table[axis] for axis in axes)), table, crs)


def inscribed_ellipses(boxes: np.ndarray) -> np.ndarray:
    """Return the ellipse inside each box, as an estimate of the crown that the box encloses."""
    low, high = np.split(shapely.bounds(boxes)[:, None], 2, 2)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    return shapely.polygons((low + high + (high - low) * np.c_[np.cos(angles), np.sin(angles)]) / 2)


def _read_vector_layer(path: Path, wanted: Sequence[str], names: Sequence[str]) -> Layer:
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore"):
            source = _path_inside_zip(path) if path.suffix.lower() == ".zip" else path
            layers = [name for name, geometry in pyogrio.list_layers(source) if geometry]
            chosen = [name for name in layers if len(layers) == 1 or name.lower() in names]
            if len(chosen) != 1:
                raise Pc3dError(
                    f"{path}: the file's layers are {', '.join(layers) or 'all without geometry'}; "
                    f"it needs a single layer, or just one layer named {' or '.join(names)}"
                )
            metadata, _, wkb, fields = pyogrio.raw.read(source, layer=chosen[0], force_2d=True)
    except (DataSourceError, DataLayerError, zipfile.BadZipFile) as error:
        raise Pc3dError(f"{path}: the file is not a map layer, or it is damaged") from error
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes, columns = shapes[present], {}
    for name, (index, factor) in match_columns(metadata["fields"], wanted).items():
        try:
            values = [parse_cell(name, cell_text(cell), factor) for cell in fields[index][present]]
        except ValueError as error:
            raise Pc3dError(f"{path}: a value of {metadata['fields'][index]} {error}") from None
        columns[name] = np.array(values, object if is_text(name) else float)
    dimensions = set(shapely.get_dimensions(shapes))
    if dimensions - {0} and dimensions != {2}:
        raise Pc3dError(f"{path}: the layer must hold only polygons, or only points")
    if dimensions == {0} and shapely.get_num_coordinates(shapes).max() > 1:
        raise Pc3dError(f"{path}: a feature has several points; split it into single points")
    crs = pyproj.CRS(metadata["crs"]) if metadata["crs"] else None
    # GeoJSON claims to be in degrees, whatever coordinates it holds.
    if crs and crs.is_geographic and (abs(shapely.bounds(shapes)) > 360).any():
        crs = None
    shapes = shapely.make_valid(shapes) if dimensions == {2} else shapely.centroid(shapes)
    return Layer(str(path), shapes, columns, crs)


def _path_inside_zip(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    shapefiles = [name for name in names if name.lower().endswith(".shp")]
    return f"/vsizip/{path.absolute().as_posix()}/{shapefiles[0] if len(shapefiles) == 1 else ''}"
