"""Points that come as columns of numbers are made into LAS records."""

import re

import laspy
import numpy as np
import pyproj

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.crs import declare_crs, look_like_degrees

PointColumns = dict[str, np.ndarray]  # x, y, z and any other columns, by name

_MAX_COLUMNS = 250
_MAX_NAME_LENGTH = 23  # a LAS field's name has 32 characters, and "original_" may take 9
_LINEAR_SCALE = 0.001  # coordinates are stored to a millimetre
_DEGREE_SCALE = 1e-8  # about a millimetre on the ground
_OFFSET_SAMPLE = 99  # about how many points the offsets are taken from

# The standard LAS fields that a column can fill, with their aliases.
_ALIASES = {
    "intensity": ("i",),
    "classification": ("class", "cls"),
    "return_number": ("returnnum", "return", "rn"),
    "number_of_returns": ("numreturns", "numberofreturn", "nr"),
    "red": ("r",),
    "green": ("g",),
    "blue": ("b",),
    **dict.fromkeys(("gps_time", "point_source_id", "user_data", "scan_direction_flag"), ()),
    **dict.fromkeys(("edge_of_flight_line", "withheld", "synthetic", "key_point", "overlap"), ()),
}
_FIELDS = {name: field for field in _ALIASES for name in (field.replace("_", ""), *_ALIASES[field])}


def las_from_array(xyz: np.ndarray) -> laspy.LasData:
    """Return (n, 3) coordinates as unclassified points, stored to the millimetre."""
    if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
        raise Pc3dError(
            f"the cloud must be an (n, 3) array of numbers, not {xyz.shape} {xyz.dtype}"
        )
    header = _make_header(xyz, version="1.2", point_format=0)
    return laspy.LasData(header, _make_records("the cloud", header, xyz))


def check_column_count(name: str, count: int) -> None:
    """Refuse a cloud that has too many columns."""
    if count > _MAX_COLUMNS:
        raise Pc3dError(f"{name}: the cloud has {count:,} columns, and the limit is {_MAX_COLUMNS}")


class RecordLayout:
    """The LAS field that each column of a file goes into, as its first batch of points suggests."""

    def __init__(self, name: str, first: PointColumns, crs: pyproj.CRS | None) -> None:
        check_column_count(name, len(first))
        self._name = name
        self._columns: dict[str, str] = {}  # by LAS field
        extra_fields = []
        standard = laspy.PointFormat(7)
        for column, values in first.items():
            if column in ("x", "y", "z"):
                continue
            field = _FIELDS.get(re.sub("^scalar|[^a-z0-9]", "", column.lower()))
            if not field or not _fits(values, standard.dimension_by_name(field)):
                field = column.encode("ascii", "replace").decode()[:_MAX_NAME_LENGTH]
                if field in (*standard.dimension_names, "ExtraBytes") or not field.strip():
                    field = f"original_{field}"
                if field not in self._columns:
                    extra_fields.append(laspy.ExtraBytesParams(field, values.dtype))
            self._columns.setdefault(field, column)
        has_colour = self._columns.keys() & {"red", "green", "blue"}
        self.header = _make_header(_xyz(first), version="1.4", point_format=7 if has_colour else 6)
        self.header.add_extra_dims(extra_fields)
        if crs:
            declare_crs(self.header, crs)

    def records(self, columns: PointColumns) -> laspy.ScaleAwarePointRecord:
        """Return a batch of columns as LAS records."""
        records = _make_records(self._name, self.header, _xyz(columns))
        for field, column in self._columns.items():
            dimension, values = records.point_format.dimension_by_name(field), columns[column]
            if dimension.is_standard and field != "gps_time":
                values = np.nan_to_num(values).clip(0, dimension.max).astype(np.int64)
            records[field] = values
        return records


def _xyz(columns: PointColumns) -> np.ndarray:
    return np.column_stack([columns[axis] for axis in "xyz"])


def _fits(values: np.ndarray, dimension: laspy.DimensionInfo) -> bool:
    fits = (values >= 0) & (values <= dimension.max) & (values == np.floor(values))
    return dimension.name == "gps_time" or bool(fits.all())


def _make_header(xyz: np.ndarray, version: str, point_format: int) -> laspy.LasHeader:
    header = laspy.LasHeader(version=version, point_format=point_format)
    xy_scale = _DEGREE_SCALE if look_like_degrees(xyz) else _LINEAR_SCALE
    header.scales = np.array([xy_scale, xy_scale, _LINEAR_SCALE])
    centre = np.median(xyz[:: len(xyz) // _OFFSET_SAMPLE + 1], 0) if len(xyz) else np.zeros(3)
    header.offsets = np.floor(centre).astype(float)
    return header


def _make_records(name: str, header: laspy.LasHeader, xyz: np.ndarray) -> laspy.PackedPointRecord:
    if not np.isfinite(xyz).all():
        raise DamagedError(f"{name}: some coordinates are NaN or infinite; remove those points")
    records = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
    try:
        records.x, records.y, records.z = (xyz[:, axis].astype(float) for axis in range(3))
    except OverflowError:
        raise DamagedError(f"{name}: some points lie over 2,000 km from the others") from None
    return records
