"""Stems, crowns, plots and areas are read from a vector layer, or from a table of coordinates."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyproj
import shapely

from pc3d.errors import Pc3dError
from pc3d.io import field_tables
from pc3d.io.column_names import Named, could_be_height
from pc3d.io.crs import check_datum_shift, make_transformer
from pc3d.io.field_tables import SPREADSHEET_SUFFIXES, Attributes, Records
from pc3d.io.frame import Frame, describe_box
from pc3d.io.paths import call_pyogrio, check_readable
from pc3d.options import PathLike

LAYER_SUFFIXES = ".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".zip"
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", *SPREADSHEET_SUFFIXES
POINT_COLUMNS = ["x", "y"]
LON_LAT = ["lon", "lat"]
BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]

_ELLIPSE_VERTICES = 24
_DATUM_TOLERANCE = 1.5  # metres: the least distance within which a stem matches a tree
_FEATURE_ID = "fid"
_AUTOMATIC_IDS = _FEATURE_ID, "id", "ogc_fid", "objectid"  # what programs call a layer's key
# GDAL gives these fields to every KML layer. They say how to draw a feature.
_KML_FIELDS = "id", "altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon"
_REMARKS = re.compile("note|remark|comment|descr", re.IGNORECASE)


@dataclass(frozen=True)
class Layer:
    """Points or polygons, with a row of attributes for each."""

    name: str
    shapes: np.ndarray  # all points, or all polygons
    columns: dict[str, np.ndarray]
    crs: pyproj.CRS | None  # None means the cloud's coordinate system
    reach: float = 0  # metres of buffer that `in_metres` adds around each shape
    others: dict[str, np.ndarray] = field(default_factory=dict)  # the unused columns, as text
    notes: Sequence[str] = ()  # which column served as what, and which rows were left out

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

    def notes_in(self, frame: Frame) -> list[str]:
        """Return the layer's notes, and one more if its conversion to the frame is coarse."""
        positions = shapely.get_coordinates(self.on_map(frame).shapes)
        if not len(positions := positions[np.isfinite(positions).all(1)]):
            return [*self.notes]
        centre = np.median(positions, axis=0)
        datum_notes = check_datum_shift(self.name, self.crs, frame, centre, _DATUM_TOLERANCE)
        return [*self.notes, *datum_notes]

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
    named: Named = (),
) -> Layer:
    """Return the shapes in a file, with those of the wanted `columns` that the file has.

    If the file has several layers, the layer with one of the `layer_names` is read. A table must
    have one of the `column_sets` as its coordinates. `named` overrules the usual headings.
    """
    path = Path(path)
    if not path.is_file():
        cause = "this is a folder, but a file is needed here" if path.is_dir() else "no such file"
        raise Pc3dError(f"{path}: {cause}")
    if path.suffix.lower() in LAYER_SUFFIXES:
        check_readable(path)
        shapes, crs, records = _read_vector_layer(path, layer_names)
        attributes = field_tables.parse_records(path, records, columns, named)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        records, axes = field_tables.read_records(path, column_sets, columns, named)
        attributes = field_tables.parse_records(path, records, [*axes, *columns], named)
        make_shapes = shapely.box if axes == BOX_COLUMNS else shapely.points
        shapes = make_shapes(*(attributes.columns[axis] for axis in axes))
        crs = pyproj.CRS(4326) if axes == LON_LAT else None
    else:
        suffixes = ", ".join(LAYER_SUFFIXES + TABLE_SUFFIXES)
        raise Pc3dError(f"{path}: the file's format must be one of {suffixes}")
    missing = {*columns} - attributes.columns.keys() - dict(named).keys()
    if "plot_id" in missing:
        attributes = _with_plot_names(attributes)
    notes = field_tables.describe_columns(path, attributes) + records.notes
    layer = Layer(str(path), shapes, attributes.columns, crs, others=attributes.others, notes=notes)
    if "height_m" in missing and not layer.has_polygons:
        _check_no_heights(layer)
    return layer


def inscribed_ellipses(boxes: np.ndarray) -> np.ndarray:
    """Return the ellipse inside each box, as an estimate of the crown that the box encloses."""
    low, high = np.split(shapely.bounds(boxes)[:, None], 2, 2)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
    return shapely.polygons((low + high + (high - low) * np.c_[np.cos(angles), np.sin(angles)]) / 2)


def _with_plot_names(attributes: Attributes) -> Attributes:
    """Name the plots by the first column of text that tells them apart, or else by their key."""
    for heading, cells in attributes.others.items():
        has_words = any(re.search(r"[^\W\d]", cell) for cell in cells)
        is_name = has_words and not _REMARKS.search(heading)
        if (is_name or heading == _FEATURE_ID) and len({*cells} - {""}) == len(cells):
            return Attributes(
                attributes.columns | {"plot_id": cells},
                {name: values for name, values in attributes.others.items() if name != heading},
                attributes.headings | {"plot_id": heading},
            )
    return attributes


def _check_no_heights(stems: Layer) -> None:
    """Refuse stems that seem to have heights in an unused column, since heights decide matches."""
    for heading, cells in stems.others.items():
        if could_be_height(heading) and any(cell[:1].isdigit() for cell in cells):
            raise Pc3dError(
                f"{stems.name}: the column {heading!r} may hold the trees' heights. If it does, "
                f'rename it height_m or give --columns "height_m={heading}". If it does not, '
                "remove it or give --columns height_m="
            )


def _read_vector_layer(
    path: Path, names: Sequence[str]
) -> tuple[np.ndarray, pyproj.CRS | None, Records]:
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore"):
            source = _path_inside_zip(path) if path.suffix.lower() == ".zip" else path
            layers = [
                name for name, geometry in call_pyogrio(pyogrio.list_layers, source) if geometry
            ]
            chosen = [name for name in layers if len(layers) == 1 or name.lower() in names]
            if len(chosen) != 1:
                raise Pc3dError(
                    f"{path}: the file's layers are {', '.join(layers) or 'all without geometry'}; "
                    f"it needs a single layer, or just one layer named {' or '.join(names)}"
                )
            key = call_pyogrio(pyogrio.read_info, source, layer=chosen[0])["fid_column"]
            metadata, ids, wkb, values = call_pyogrio(
                pyogrio.raw.read,
                source,
                layer=chosen[0],
                force_2d=True,
                return_fids=True,
                datetime_as_string=True,
            )
    except (DataSourceError, DataLayerError, zipfile.BadZipFile) as error:
        raise Pc3dError(f"{path}: the file is not a map layer, or it is damaged") from error
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    fields = dict(zip(metadata["fields"], values, strict=True))
    if path.suffix.lower() == ".kml":
        fields = {name: cells for name, cells in fields.items() if name not in _KML_FIELDS}
    # GDAL does not list a layer's key among its fields, but the key may be the user's own number.
    if key and key.lower() not in _AUTOMATIC_IDS:
        fields.setdefault(key, ids)
    elif key and key not in fields and (ids != np.arange(1, len(ids) + 1)).any():
        fields.setdefault(_FEATURE_ID, ids)
    shapes, records = shapes[present], _feature_records(path, fields, present)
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
    return shapes, crs, records


def _feature_records(path: Path, fields: dict[str, np.ndarray], present: np.ndarray) -> Records:
    """Return the attributes of the features whose shapes are `present`."""
    kept, places = np.flatnonzero(present), [f"feature {row + 1}" for row in range(len(present))]
    rows = [[field_tables.cell_text(cells[row]) for cells in fields.values()] for row in kept]
    absent = [places[row] for row in np.flatnonzero(~present)]
    notes = field_tables.note_left_out(path, "for lack of a shape", absent)
    return Records([*fields], rows, [places[row] for row in kept], notes)


def _path_inside_zip(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    shapefiles = [name for name in names if name.lower().endswith(".shp")]
    return f"/vsizip/{path.absolute().as_posix()}/{shapefiles[0] if len(shapefiles) == 1 else ''}"
