"""Points that come as columns of numbers, made into LAS records."""

import re

import laspy
import numpy as np
import pyproj

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.crs import look_like_degrees

PointColumns = dict[str, np.ndarray]  # x, y and z, and any others

MOST_COLUMNS = 250

_FIELDS = {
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
_FIELD_OF = {
    alias: field for field, others in _FIELDS.items() for alias in (field.replace("_", ""), *others)
}


def las_from_array(xyz: np.ndarray) -> laspy.LasData:
    """(n, 3) coordinates as unclassified points, to the millimetre."""
    if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
        raise Pc3dError(
            f"the cloud: expected an (n, 3) array of x, y, z, not {xyz.shape} {xyz.dtype}"
        )
    header = _scaled(laspy.LasHeader(version="1.2", point_format=0), xyz)
    return laspy.LasData(header, _located("the cloud", header, xyz))


class Layout:
    """Where a file's columns go in a LAS record, as its first rows suggest."""

    def __init__(self, name: str, first: PointColumns, crs: pyproj.CRS | None) -> None:
        if len(first) > MOST_COLUMNS:
            raise Pc3dError(f"{name}: {len(first):,} columns; the limit is {MOST_COLUMNS}")
        self._name, extra = name, []
        self._fields: dict[str, str] = {}
        widest = laspy.PointFormat(7)
        for column, values in first.items():
            if column in ("x", "y", "z"):
                continue
            field = _FIELD_OF.get(re.sub("^scalar|[^a-z0-9]", "", column.lower()))
            if not field or not _fits(values, widest.dimension_by_name(field)):
                field = column.encode("ascii", "replace").decode()[:23]
                if field in (*widest.dimension_names, "ExtraBytes") or not field.strip():
                    field = f"original_{field}"
                extra += [laspy.ExtraBytesParams(field, values.dtype)] * (field not in self._fields)
            self._fields.setdefault(field, column)
        form = 7 if self._fields.keys() & {"red", "green", "blue"} else 6
        self.header = _scaled(laspy.LasHeader(version="1.4", point_format=form), _stacked(first))
        self.header.add_extra_dims(extra)
        if crs:
            self.header.add_crs(crs)

    def records(self, columns: PointColumns) -> laspy.ScaleAwarePointRecord:
        records = _located(self._name, self.header, _stacked(columns))
        for field, column in self._fields.items():
            dimension, values = records.point_format.dimension_by_name(field), columns[column]
            if dimension.is_standard and field != "gps_time":
                values = np.nan_to_num(values).clip(0, dimension.max).astype(np.int64)
            records[field] = values
        return records


def _stacked(columns: PointColumns) -> np.ndarray:
    return np.column_stack([columns[axis] for axis in "xyz"])


def _fits(values: np.ndarray, dimension: laspy.DimensionInfo) -> bool:
    whole = (values >= 0) & (values <= dimension.max) & (values == np.floor(values))
    return dimension.name == "gps_time" or bool(whole.all())


def _scaled(header: laspy.LasHeader, xyz: np.ndarray) -> laspy.LasHeader:
    across = 1e-8 if look_like_degrees(xyz) else 0.001
    header.scales = np.array([across, across, 0.001])
    middle = np.median(xyz[:: len(xyz) // 99 + 1], 0) if len(xyz) else np.zeros(3)
    header.offsets = np.floor(middle).astype(float)
    return header


def _located(name: str, header: laspy.LasHeader, xyz: np.ndarray) -> laspy.ScaleAwarePointRecord:
    if not np.isfinite(xyz).all():
        raise DamagedError(f"{name}: some coordinates are NaN or infinite")
    records = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
    try:
        records.x, records.y, records.z = (xyz[:, axis].astype(float) for axis in range(3))
    except OverflowError:
        raise DamagedError(f"{name}: some points are over 2,000 km from the rest") from None
    return records
