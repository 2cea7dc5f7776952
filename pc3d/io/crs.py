"""A survey's frame is worked out from its headers, and from the options that overrule them."""

import contextlib
import math
from dataclasses import replace
from functools import lru_cache

import laspy
import numpy as np
import pyproj
from laspy.vlrs import geotiff
from pyproj.crs.coordinate_operation import UTMConversion
from pyproj.exceptions import CRSError, ProjError

from pc3d.errors import OptionError, Pc3dError
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame, Unit

_OPTION_UNITS = {"m": METRE, "ft": FOOT, "us-ft": US_FOOT}
_EPSG_UNITS = {9001: METRE, 9002: FOOT, 9003: US_FOOT, 9005: Unit("Clarke's foot", 0.3047972654)}

# These are the GeoTIFF keys of a LAS header that laspy does not name.
_XY_UNIT_KEY = 3076
_VERTICAL_CRS_KEY = 4096
_Z_UNIT_KEY = 4099

_MAX_LON_LAT = 360, 90  # degrees
_MAX_SCALE_FACTOR = 1.03  # national equal-area and conic grids distort lengths less than this
_BASELINE = 100  # metres over which the scale factor is measured
_DEGREE_MIN_POINTS = 10  # fewer points cannot show that a cloud is in degrees
_DEGREE_SAMPLE = 5000  # about how many points are examined for that
_DEGREE_ASPECT = 5  # a cloud in degrees seems over this many times taller than wide

_frame_cache: dict[tuple[object, ...], Frame] = {}


def cached_frame(header: laspy.LasHeader, crs: str | None, units: str, z_units: str) -> Frame:
    """Return the frame that the options and the header state, or `Frame()` if they state nothing.

    The result is cached, because a survey's files share one frame and parsing it is slow.
    """
    vlrs = *header.vlrs, *(header.evlrs or ())
    projection = [vlr.record_data_bytes() for vlr in vlrs if vlr.user_id == "LASF_Projection"]
    key = crs, units, z_units, *projection
    if key not in _frame_cache:
        _frame_cache[key] = _parse_frame(header, crs, units, z_units)
    return _frame_cache[key]


def units_of(crs: pyproj.CRS | None) -> tuple[Unit | None, Unit | None]:
    """Return the horizontal and the vertical unit of a coordinate system, where it has them."""
    if crs is None:
        return None, None
    axes = crs.axis_info
    xy_unit = DEGREE if crs.is_geographic else _axis_unit(axes[0])
    return xy_unit, _axis_unit(axes[2]) if len(axes) > 2 else None


def parse_crs(text: str) -> pyproj.CRS:
    """Return the coordinate system that the value of `--crs` names."""
    try:
        return pyproj.CRS.from_user_input(text)
    except CRSError:
        raise OptionError(f"--crs {text!r} is not a known coordinate system") from None


def common_frame(frames: dict[str, Frame]) -> Frame:
    """Return the frame that the named files share. A file that states none takes the others'."""
    stated = {name: frame for name, frame in frames.items() if not frame.is_unstated}
    if not stated:
        return Frame()
    axes = {name: len(frame.crs.axis_info) if frame.crs else 0 for name, frame in stated.items()}
    fullest = max(axes, key=lambda name: axes[name])
    common = stated[fullest]
    for name, frame in stated.items():
        if (frame.xy, frame.z) != (common.xy, common.z) or not _same_crs(frame.crs, common.crs):
            raise Pc3dError(
                f"{fullest} is in {_describe(common)}, but {name} is in {_describe(frame)}; "
                "reproject one of the files, or give --crs if a header is wrong"
            )
    return common


def with_local_projection(name: str, frame: Frame, place: np.ndarray) -> Frame:
    """Add a projection to work in, if the map distorts lengths around the x and y of `place`."""
    crs = frame.crs
    if crs is None:
        return frame
    if crs.is_geocentric or len(crs.axis_info) < 2:
        raise Pc3dError(
            f"{name}: {crs.name} is not a map projection; "
            "reproject the file, or give --crs if its header is wrong"
        )
    if frame.xy == DEGREE and (abs(place) > _MAX_LON_LAT).any():
        raise Pc3dError(
            f"{name}: the file claims to be in degrees, but lies at {place[0]:.0f}, "
            f"{place[1]:.0f}; give its coordinate system with --crs, or its unit with --units"
        )
    try:
        datum = crs.to_2d().geodetic_crs
        to_angles = pyproj.Transformer.from_crs(crs.to_2d(), datum, always_xy=True)
    except (ProjError, CRSError):
        return frame
    assert datum
    x, y = (place + _BASELINE / frame.xy.metres * np.array([[0, 0], [1, 0], [0, 1]])).T
    radians = np.multiply(to_angles.transform(x, y), datum.axis_info[0].unit_conversion_factor)
    lon, lat = np.degrees(radians)
    if not np.isfinite([lon, lat]).all():
        return frame
    lengths = pyproj.Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    scale = lengths / _BASELINE
    limit = 1 if "Pseudo Mercator" in crs.to_wkt() else _MAX_SCALE_FACTOR
    if frame.xy != DEGREE and ((scale < limit) & (scale > 1 / limit)).all():
        return frame
    # Most such clouds were made in UTM, so working in UTM gives them their original grids.
    zone, hemisphere = int((lon[0] + 180) // 6) % 60 + 1, "N" if lat[0] >= 0 else "S"
    conversion = UTMConversion(str(zone), hemisphere)
    local = pyproj.crs.ProjectedCRS(conversion, f"UTM zone {zone}{hemisphere}", geodetic_crs=datum)
    return replace(frame, local_crs=pyproj.CRS(local.to_wkt()))


def align_frame(name: str, frame: Frame, other: Frame) -> Frame:
    """Return `frame` with the working metres of `other`, or unchanged if either has no system."""
    if not frame.crs or not other.crs:
        return frame
    if frame.xy == other.xy and _same_crs(frame.crs.to_2d(), other.crs.to_2d()):
        return replace(frame, local_crs=other.local_crs)
    local = other.local_crs or (
        other.crs.to_2d() if other.xy == METRE else _in_unit(other.crs, METRE)
    )
    make_transformer(name, frame.crs.to_2d(), local)  # fails now if it would fail later
    return replace(frame, local_crs=local)


def make_transformer(name: str, source: pyproj.CRS, target: pyproj.CRS) -> pyproj.Transformer:
    """Return the transformer of x and y between two systems, or refuse the file called `name`."""
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except ProjError:
        raise Pc3dError(f"{name}: {source.name} cannot be converted to {target.name}") from None


def look_like_degrees(xyz: np.ndarray) -> bool:
    """Return whether points, if taken as metres, form a needle that is under a metre wide."""
    if len(xyz) < _DEGREE_MIN_POINTS:
        return False
    low, high = np.percentile(xyz[:: len(xyz) // _DEGREE_SAMPLE + 1], [2, 98], axis=0)
    width, height = (high - low)[:2].max(), (high - low)[2]
    is_needle = width < 1 and height > _DEGREE_ASPECT * width
    return bool(is_needle and (abs(high[:2]) <= _MAX_LON_LAT).all())


def _parse_frame(header: laspy.LasHeader, user_crs: str | None, units: str, z_units: str) -> Frame:
    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
        if key.tiff_tag_location == 0 and user_crs is None
    }
    crs = _header_crs(header, keys) if user_crs is None else parse_crs(user_crs)
    crs_xy, crs_z = units_of(crs)
    if _VERTICAL_CRS_KEY in keys and not crs_z:
        with contextlib.suppress(CRSError):
            if (vertical := pyproj.CRS.from_epsg(keys[_VERTICAL_CRS_KEY])).is_vertical:
                crs_z = _axis_unit(vertical.axis_info[0])
    # A unit key overrules the system's own unit: that is how a state plane in feet is often stored.
    key_xy = None if crs_xy == DEGREE else _EPSG_UNITS.get(keys.get(_XY_UNIT_KEY, 0))
    key_z = _EPSG_UNITS.get(keys.get(_Z_UNIT_KEY, 0))
    xy = _OPTION_UNITS.get(units) or key_xy or crs_xy or METRE
    z = _OPTION_UNITS.get(z_units) or _OPTION_UNITS.get(units) or key_z or crs_z
    if crs and xy != crs_xy:
        crs = _in_unit(crs, xy) if crs.is_projected else None
    return Frame(crs, xy, z or (METRE if xy == DEGREE else xy))


def _header_crs(header: laspy.LasHeader, keys: dict[int, int]) -> pyproj.CRS | None:
    try:
        crs = header.parse_crs()
    except CRSError:
        crs = None
    model_type = keys.get(geotiff.GTModelTypeGeoKey.id)
    # For a projection that has no EPSG code, laspy returns only the datum, which is in degrees.
    if crs and crs.is_geographic and model_type == geotiff.ModelTypeProjected:
        return None
    return crs or (pyproj.CRS(4326) if model_type == geotiff.ModelTypeGeographic else None)


def _axis_unit(axis: pyproj._crs.Axis) -> Unit:
    """Recognise a unit by its length, because writers spell its name in many ways."""
    for unit in _EPSG_UNITS.values():
        if math.isclose(unit.metres, axis.unit_conversion_factor, rel_tol=1e-7):
            return unit
    return Unit(axis.unit_name, axis.unit_conversion_factor)


@lru_cache
def _in_unit(crs: pyproj.CRS, unit: Unit) -> pyproj.CRS:
    """Return the same projection with its axes in another unit."""
    definition = _unbound(crs.to_2d()).to_json_dict()
    definition.pop("id", None)
    definition["name"] += f" in {unit.plural}"
    definition["coordinate_system"].pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return pyproj.CRS.from_json_dict(definition)


@lru_cache
def _same_crs(first: pyproj.CRS | None, second: pyproj.CRS | None) -> bool:
    """Compare leniently: writers word one system in many ways, and some omit its vertical part."""
    if first is None or second is None:
        return True
    if len(first.axis_info) != len(second.axis_info):
        first, second = first.to_2d(), second.to_2d()
    first, second = _unbound(first), _unbound(second)
    is_equal = first.equals(second, ignore_axis_order=True)
    return is_equal or (first.to_epsg() or 0) == second.to_epsg()


def _unbound(crs: pyproj.CRS) -> pyproj.CRS:
    return crs.source_crs if crs.is_bound and crs.source_crs else crs


def _describe(frame: Frame) -> str:
    units = frame.xy.plural if frame.z == frame.xy else f"{frame.xy.plural}, Z in {frame.z.plural}"
    return f"{frame.crs.name} ({units})" if frame.crs else units
