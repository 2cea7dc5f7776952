"""Things with a place (stems, crowns, plots, areas), from a map layer or from a table."""

import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyproj
import shapely

from pc3d.errors import Pc3dError
from pc3d.io import field_tables
from pc3d.io.frame import Frame, describe_box
from pc3d.options import PathLike

LAYER_SUFFIXES = ".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".zip"
TABLE_SUFFIXES = *field_tables.TEXT_TABLES, *field_tables.SHEETS
POINT_COLUMNS, LON_LAT, BOX_COLUMNS = ["x", "y"], ["lon", "lat"], ["xmin", "ymin", "xmax", "ymax"]


@dataclass(frozen=True)
class Layer:
    name: str
    shapes: np.ndarray  # all points, or all polygons
    columns: dict[str, np.ndarray]
    crs: pyproj.CRS | None  # None for whatever the cloud is in
    reach: float = 0  # metres around its shapes that count with them

    @property
    def has_polygons(self) -> bool:
        return bool((shapely.get_dimensions(self.shapes) == 2).any())

    def on_map(self, frame: Frame) -> "Layer":
        if self.crs is None or frame.crs is None or self.crs == frame.crs:
            return self
        try:
            change = pyproj.Transformer.from_crs(self.crs, frame.crs.to_2d(), always_xy=True)
        except pyproj.exceptions.ProjError:
            raise Pc3dError(
                f"{self.name}: {self.crs.name} cannot be converted to {frame.crs.name}"
            ) from None
        shapes = shapely.transform(self.shapes, change.transform, interleaved=False)
        return replace(self, shapes=shapes, crs=frame.crs)

    def in_metres(self, frame: Frame) -> np.ndarray:
        """Its shapes. Those that the frame has no place for are empty."""
        shapes = frame.shapes_to_metres(self.on_map(frame).shapes)
        shapes = np.where(np.isfinite(shapely.bounds(shapes)).all(1), shapes, shapely.Polygon())
        return shapely.buffer(shapes, self.reach, quad_segs=3) if self.reach else shapes

    def elsewhere(self, frame: Frame, cloud: str, bounds: Sequence[float]) -> Pc3dError:
        """The error for a layer that misses the cloud, whose `bounds` are on the map."""
        own = shapely.total_bounds(self.on_map(frame).shapes)
        own = own if np.isfinite(own).all() else shapely.total_bounds(self.shapes)
        cause = ""
        if self.crs and not frame.crs:
            cause = "; the cloud names no system, so give it with --crs"
        elif not self.crs and abs(own).max() <= 360 < max(map(abs, bounds)):
            cause = "; if those are degrees, name the columns longitude and latitude"
        return Pc3dError(
            f"{self.name}: it does not overlap {cloud}: it covers {describe_box(own)}, "
            f"and {cloud} {describe_box(bounds)}{cause}"
        )


def read_layer(
    path: PathLike,
    columns: Sequence[str],
    names: Sequence[str],
    forms: Sequence[Sequence[str]] = (POINT_COLUMNS, LON_LAT),
) -> Layer:
    """With those of `columns` that it has.

    Of several layers, the one with one of `names` is read. A table must have one of `forms`.
    """
    path = Path(path)
    if not path.is_file():
        raise Pc3dError(f"{path}: " + ("this is a folder" if path.is_dir() else "no such file"))
    if path.suffix.lower() not in (*LAYER_SUFFIXES, *TABLE_SUFFIXES):
        raise Pc3dError(
            f"{path}: it must be one of {', '.join((*LAYER_SUFFIXES, *TABLE_SUFFIXES))}"
        )
    if path.suffix.lower() in LAYER_SUFFIXES:
        return _from_map(path, columns, names)
    table = field_tables.read_table(path, forms, columns)
    form = next(one for one in forms if table.keys() >= {*one})
    make = shapely.box if form == BOX_COLUMNS else shapely.points
    crs = pyproj.CRS(4326) if form == LON_LAT else None
    return Layer(str(path), make(*(table[name] for name in form)), table, crs)


def _from_map(path: Path, wanted: Sequence[str], names: Sequence[str]) -> Layer:
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore"):
            source = _inside_zip(path) if path.suffix.lower() == ".zip" else path
            layers = [name for name, geometry in pyogrio.list_layers(source) if geometry]
            chosen = layers if len(layers) == 1 else [one for one in layers if one.lower() in names]
            if len(chosen) != 1:
                raise Pc3dError(
                    f"{path}: its layers are {', '.join(layers) or 'all without geometry'}; "
                    f"it needs a single one, or just one that is named {' or '.join(names)}"
                )
            about, _, wkb, fields = pyogrio.raw.read(source, layer=chosen[0], force_2d=True)
    except (DataSourceError, DataLayerError, zipfile.BadZipFile) as error:
        raise Pc3dError(f"{path}: not a map layer, or a damaged one") from error
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes, columns = shapes[present], {}
    for name, (place, factor) in field_tables.recognise(about["fields"], wanted).items():
        try:
            cells = map(field_tables.cell_text, fields[place][present])
            values = [field_tables.parse_cell(name, cell, factor) for cell in cells]
        except ValueError as error:
            raise Pc3dError(f"{path}: a value of {about['fields'][place]} {error}") from None
        columns[name] = np.array(values, object if field_tables.is_text(name) else float)
    dimensions = set(shapely.get_dimensions(shapes))
    if dimensions - {0} and dimensions != {2}:
        raise Pc3dError(f"{path}: its layer must be all polygons, or all points")
    if dimensions == {0} and shapely.get_num_coordinates(shapes).max() > 1:
        raise Pc3dError(f"{path}: a feature has several points; split it into single ones")
    stated = about["crs"] and pyproj.CRS(about["crs"])
    # GeoJSON claims degrees whatever it holds.
    if stated and stated.is_geographic and (abs(shapely.bounds(shapes)) > 360).any():
        stated = None
    shapes = shapely.make_valid(shapes) if dimensions == {2} else shapely.centroid(shapes)
    return Layer(str(path), shapes, columns, stated or None)


def _inside_zip(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [
            one
            for one in archive.namelist()
            if one.lower().endswith(".shp") and "__MACOSX" not in one
        ]
    return f"/vsizip/{path.absolute().as_posix()}/{names[0] if len(names) == 1 else ''}"


def ellipses(boxes: np.ndarray) -> np.ndarray:
    """The crowns that boxes were drawn around."""
    low, high = np.split(shapely.bounds(boxes)[:, None], 2, 2)
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return shapely.polygons((low + high + (high - low) * np.c_[np.cos(turns), np.sin(turns)]) / 2)
