"""Working out a survey's frame from its headers, and from what the user says."""

import contextlib
import math
from dataclasses import replace
from functools import lru_cache

import laspy
import numpy as np
import pyproj
from pyproj.crs.coordinate_operation import UTMConversion
from pyproj.exceptions import CRSError, ProjError

from pc3d.errors import OptionError, Pc3dError
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame, Unit

UNITS = {"m": METRE, "ft": FOOT, "us-ft": US_FOOT}

# GeoTIFF keys, and the EPSG units that they name.
_MODEL, _XY_UNIT, _Z_SYSTEM, _Z_UNIT = 1024, 3076, 4096, 4099
_PROJECTED, _GEOGRAPHIC = 1, 2
_CODES = {9001: METRE, 9002: FOOT, 9003: US_FOOT, 9005: Unit("Clarke's foot", 0.3047972654)}

_MOST_STRETCH = 1.03  # national equal-area and conic grids stay within this

_frames: dict[tuple[object, ...], Frame] = {}


def cached_frame(header: laspy.LasHeader, crs: str | None, units: str, z_units: str) -> Frame:
    """A survey's files share one frame, and parsing it is slow."""
    records = (
        one for one in (*header.vlrs, *(header.evlrs or ())) if one.user_id == "LASF_Projection"
    )
    key = crs, units, z_units, *(one.record_data_bytes() for one in records)
    if key not in _frames:
        _frames[key] = _stated_frame(header, crs, units, z_units)
    return _frames[key]


def _stated_frame(header: laspy.LasHeader, crs: str | None, units: str, z_units: str) -> Frame:
    """What the user and, failing that, the header say. `Frame()` is what silence gives."""
    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
        if key.tiff_tag_location == 0 and crs is None
    }
    system = _stated_system(header, keys) if crs is None else parse_crs(crs)
    xy, z = units_of(system)
    if _Z_SYSTEM in keys and not z:
        with contextlib.suppress(CRSError):
            if (vertical := pyproj.CRS.from_epsg(keys[_Z_SYSTEM])).is_vertical:
                z = _unit_of(vertical.axis_info[0])
    z = _CODES.get(keys.get(_Z_UNIT, 0), z)
    # A unit key overrides the system's own unit: that is how a state plane in feet is often stored.
    said = UNITS.get(units) or (xy != DEGREE and _CODES.get(keys.get(_XY_UNIT, 0))) or xy or METRE
    if system and said != xy:
        system = _in_unit(system, said) if system.is_projected else None
    z = UNITS.get(z_units) or UNITS.get(units) or z or (METRE if said == DEGREE else said)
    return Frame(system, said, z)


def units_of(system: pyproj.CRS | None) -> tuple[Unit | None, Unit | None]:
    """Across and up, where the system has them."""
    if system is None:
        return None, None
    axes = system.axis_info
    across = DEGREE if system.is_geographic else _unit_of(axes[0])
    return across, _unit_of(axes[2]) if len(axes) > 2 else None


def parse_crs(text: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(text)
    except CRSError:
        raise OptionError(f"--crs {text!r} is not a known coordinate system") from None


def common_frame(frames: dict[str, Frame]) -> Frame:
    """The one frame of several files. A file that names no system takes the others'."""
    stated = [one for one in frames.items() if not one[1].is_unstated]
    if not stated:
        return Frame()
    name, first = max(stated, key=lambda one: len(one[1].crs.axis_info) if one[1].crs else 0)
    for other, frame in stated:
        if (frame.xy, frame.z) != (first.xy, first.z) or not _same(frame.crs, first.crs):
            raise Pc3dError(
                f"{name} is in {_described(first)}, but {other} is in {_described(frame)}; "
                "reproject one, or pass --crs if a header is wrong"
            )
    return first


def with_local_projection(name: str, frame: Frame, place: np.ndarray) -> Frame:
    """Add a system to work in, if lengths around the x, y of `place` are not true on the map."""
    system = frame.crs
    if system is None:
        return frame
    if system.is_geocentric or len(system.axis_info) < 2:
        raise Pc3dError(
            f"{name}: {system.name} is not a map projection; reproject it, or correct it with --crs"
        )
    if frame.xy == DEGREE and (abs(place) > [360, 90]).any():
        raise Pc3dError(
            f"{name}: it claims to be in degrees, but lies at {place[0]:.0f}, {place[1]:.0f}; "
            "name its system with --crs, or its unit with --units"
        )
    try:
        datum = system.to_2d().geodetic_crs
        inverse = pyproj.Transformer.from_crs(system.to_2d(), datum, always_xy=True)
    except (ProjError, CRSError):
        return frame
    assert datum
    step = 100 / frame.xy.metres
    angles = inverse.transform(*(place + step * np.array([[0, 0], [1, 0], [0, 1]])).T)
    lon, lat = np.degrees(np.multiply(angles, datum.axis_info[0].unit_conversion_factor))
    if not np.isfinite([lon, lat]).all():
        return frame
    ratio = pyproj.Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2] / 100
    most = 1 if "Pseudo Mercator" in system.to_wkt() else _MOST_STRETCH
    if frame.xy != DEGREE and ((ratio < most) & (ratio > 1 / most)).all():
        return frame
    # UTM, since that is what most such clouds were made in, and so the grids are the same.
    zone, half = int((lon[0] + 180) // 6) % 60 + 1, "N" if lat[0] >= 0 else "S"
    conversion = UTMConversion(str(zone), half)
    local = pyproj.crs.ProjectedCRS(conversion, f"UTM zone {zone}{half}", geodetic_crs=datum)
    return replace(frame, local=pyproj.CRS(local.to_wkt()))


def frame_onto(name: str, frame: Frame, other: Frame) -> Frame:
    """A frame whose metres are those of `other`. A cloud with no system is taken to be there."""
    if not frame.crs or not other.crs:
        return frame
    if frame.xy == other.xy and _same(frame.crs.to_2d(), other.crs.to_2d()):
        return replace(frame, local=other.local)
    local = other.local or (other.crs.to_2d() if other.xy == METRE else _in_unit(other.crs, METRE))
    try:
        pyproj.Transformer.from_crs(frame.crs.to_2d(), local)
    except ProjError:
        raise Pc3dError(
            f"{name}: {frame.crs.name} cannot be converted to {other.crs.name}"
        ) from None
    return replace(frame, local=local)


def look_like_degrees(xyz: np.ndarray) -> bool:
    """Taken as metres, such a cloud would be a needle: under a metre wide, and far taller."""
    if len(xyz) < 10:
        return False
    low, high = np.percentile(xyz[:: len(xyz) // 5000 + 1], [2, 98], axis=0)
    width, height = (high - low)[:2].max(), (high - low)[2]
    return bool((abs(high[:2]) <= [360, 90]).all() and width < 1 and height > 5 * width)


def _stated_system(header: laspy.LasHeader, keys: dict[int, int]) -> pyproj.CRS | None:
    try:
        system = header.parse_crs()
    except CRSError:
        system = None
    # Of a projection that has no EPSG code, laspy returns only the datum's degrees.
    if system and system.is_geographic and keys.get(_MODEL) == _PROJECTED:
        return None
    return system or (pyproj.CRS(4326) if keys.get(_MODEL) == _GEOGRAPHIC else None)


def _unit_of(axis: pyproj._crs.Axis) -> Unit:
    """Writers spell a unit's name in many ways, so it is known by its length."""
    metres = axis.unit_conversion_factor
    known = (one for one in _CODES.values() if math.isclose(one.metres, metres, rel_tol=1e-7))
    return next(known, Unit(axis.unit_name, metres))


@lru_cache
def _in_unit(system: pyproj.CRS, unit: Unit) -> pyproj.CRS:
    """The same projection, with its axes in `unit`."""
    flat = system.to_2d()
    described = (flat.source_crs if flat.is_bound and flat.source_crs else flat).to_json_dict()
    described.pop("id", None)
    described["name"] += f" in {unit.plural}"
    described["coordinate_system"].pop("id", None)
    for axis in described["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return pyproj.CRS.from_json_dict(described)


@lru_cache
def _same(one: pyproj.CRS | None, other: pyproj.CRS | None) -> bool:
    """Writers word one system in many ways, and some leave out its vertical part."""
    if one is None or other is None:
        return True
    if len(one.axis_info) != len(other.axis_info):
        one, other = one.to_2d(), other.to_2d()
    one, other = ((each.is_bound and each.source_crs) or each for each in (one, other))
    return one.equals(other, ignore_axis_order=True) or (one.to_epsg() or 0) == other.to_epsg()


def _described(frame: Frame) -> str:
    units = frame.xy.plural + f", Z in {frame.z.plural}" * (frame.z != frame.xy)
    return f"{frame.crs.name} ({units})" if frame.crs else units
