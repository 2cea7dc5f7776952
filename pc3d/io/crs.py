"""A survey's frame is worked out from its headers, and from the options that overrule them."""

import contextlib
import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import laspy
import numpy as np
import pyproj
from laspy.vlrs import geotiff
from laspy.vlrs.known import WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList
from pyproj.crs.coordinate_operation import UTMConversion
from pyproj.exceptions import CRSError, ProjError

from pc3d.errors import OptionError, Pc3dError
from pc3d.io.frame import DEGREE, FOOT, METRE, OPTION_UNITS, US_FOOT, Frame, Unit

_EPSG_UNITS = {9001: METRE, 9002: FOOT, 9003: US_FOOT, 9005: Unit("Clarke's foot", 0.3047972654)}

# These are the GeoTIFF keys of a LAS header that laspy does not name.
_XY_UNIT_KEY = 3076
_VERTICAL_CRS_KEY = 4096
_Z_UNIT_KEY = 4099

_EARTH_RADIUS = 6_378_137  # metres; of GRS 80 and WGS 84, the ellipsoids of satellite datums
_MAX_LON_LAT = 360, 90  # degrees
_MAX_SCALE_FACTOR = 1.03  # national equal-area and conic grids distort lengths less than this
_BASELINE = 100  # metres over which the scale factor is measured
_DEGREE_MIN_POINTS = 10  # fewer points cannot show that a cloud is in degrees
_DEGREE_SAMPLE = 5000  # about how many points are examined for that
_DEGREE_ASPECT = 5  # a cloud in degrees seems over this many times taller than wide

_frame_cache: dict[tuple[object, ...], Frame] = {}


class _Declaration(NamedTuple):
    """What a LAS header says of its coordinates. Each part is None if the header omits it."""

    crs: pyproj.CRS | None
    vertical: pyproj.CRS | None
    xy: Unit | None
    z: Unit | None


def cached_frame(
    header: laspy.LasHeader, crs: str | None, units: str, z_units: str, name: str = "the cloud"
) -> Frame:
    """Return the frame that the options and the header state, or `Frame()` if they state nothing.

    The result is cached, because a survey's files share one frame and parsing it is slow.
    """
    vlrs = *header.vlrs, *(header.evlrs or ())
    projection = [vlr.record_data_bytes() for vlr in vlrs if vlr.user_id == "LASF_Projection"]
    key = crs, units, z_units, header.global_encoding.wkt, *projection
    if key not in _frame_cache:
        _frame_cache[key] = _parse_frame(name, _read_declaration(header), crs, units, z_units)
    return _frame_cache[key]


def declare_crs(header: laspy.LasHeader, crs: pyproj.CRS, z: Unit | None = None) -> None:
    """Make a LAS header state a coordinate system, and any unit of Z, in place of its own."""
    xy, crs_z = units_of(crs)
    implied_z = _implied_z_unit(xy or METRE)
    z = z or crs_z or implied_z
    horizontal, vertical = crs.to_2d(), _vertical_part(crs) or _read_declaration(header).vertical
    if not vertical or _axis_unit(vertical.axis_info[0]) != z:
        unnamed = f'VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["{z.name}",{z.metres}]]'
        vertical = None if z == implied_z else pyproj.CRS(unnamed)
    for vlrs in header.vlrs, header.evlrs or []:
        vlrs[:] = [vlr for vlr in vlrs if vlr.user_id not in ("LASF_Projection", "liblas")]

    # Before LAS 1.4, a system is stated by its EPSG codes. Any other system needs LAS 1.4.
    z_code = next((code for code, unit in _EPSG_UNITS.items() if unit == z), None)
    has_codes = header.version.minor < 4 and z_code and horizontal.to_epsg(min_confidence=90)
    header.global_encoding.wkt = not (has_codes and horizontal.name.isascii())
    if header.global_encoding.wkt:
        header.version = max(header.version, laspy.header.Version(1, 4))
        crs = horizontal
        if vertical:
            crs = pyproj.crs.CompoundCRS(f"{crs.name} + {vertical.name}", [crs, vertical])
        try:
            wkt = crs.to_wkt("WKT1_GDAL")  # LAS 1.4 asks for the first version of WKT
        except CRSError:
            wkt = crs.to_wkt()  # a few projections exist only in the second version
        header.vlrs.append(WktCoordinateSystemVlr(wkt))
        return
    directory, citation = geotiff.create_geotiff_projection_vlrs(horizontal)
    if vertical:
        keys = (_VERTICAL_CRS_KEY, vertical.to_epsg()), (_Z_UNIT_KEY, z_code)
        directory.geo_keys += [geotiff.GeoKeyEntryStruct(k, 0, 1, code) for k, code in keys if code]
        directory.geo_keys_header.number_of_keys = len(directory.geo_keys)
    header.vlrs.extend([directory, citation])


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
    source, target = source.to_2d(), target.to_2d()
    try:
        return pyproj.Transformer.from_crs(
            source, target, always_xy=True, allow_ballpark=_are_satellite_datums(source, target)
        )
    except ProjError:
        raise _no_shift_error(name, source, target) from None


def check_datum_shift(
    name: str, crs: pyproj.CRS | None, frame: Frame, place: np.ndarray, tolerance: float
) -> list[str]:
    """Return a note if converting a file from `crs` may move it by over `tolerance` metres.

    `place` is an x and y on the frame's map. If no datum shift is known there, refuse the file.
    """
    if not crs or not frame.crs or _same_crs(crs.to_2d(), frame.crs.to_2d()):
        return []
    make_transformer(name, crs, frame.crs)
    # PROJ chooses among the known shifts point by point.
    operation = pyproj.Transformer.from_crs(frame.crs.to_2d(), crs.to_2d(), always_xy=True)
    operation.transform(*place)
    with contextlib.suppress(ProjError):  # raised if there was nothing to choose
        operation = operation.get_last_used_operation()
    if "Ballpark" in operation.description and not _are_satellite_datums(crs, frame.crs):
        raise _no_shift_error(name, crs, frame.crs)
    if operation.accuracy <= tolerance:
        return []
    return [
        f"{name} was converted from {crs.name} to {frame.crs.name}, and that conversion is only "
        f"accurate to {operation.accuracy:g} m. For a closer fit, give the file in the cloud's "
        "coordinate system."
    ]


def look_like_degrees(xyz: np.ndarray) -> bool:
    """Return whether points, if taken as metres, form a needle that is under a metre wide."""
    if len(xyz) < _DEGREE_MIN_POINTS:
        return False
    low, high = np.percentile(xyz[:: len(xyz) // _DEGREE_SAMPLE + 1], [2, 98], axis=0)
    width, height = (high - low)[:2].max(), (high - low)[2]
    is_needle = width < 1 and height > _DEGREE_ASPECT * width
    return bool(is_needle and (abs(high[:2]) <= _MAX_LON_LAT).all())


def _are_satellite_datums(*systems: pyproj.CRS) -> bool:
    """Such datums agree within a metre or two. Older datums lie hundreds of metres apart."""
    return all(crs.ellipsoid and crs.ellipsoid.semi_major_metre == _EARTH_RADIUS for crs in systems)


def _no_shift_error(name: str, source: pyproj.CRS, target: pyproj.CRS) -> Pc3dError:
    return Pc3dError(
        f"{name}: {source.name} cannot be converted to {target.name}, because no shift between "
        "their datums is known; give the file in the cloud's coordinate system, or give the "
        "cloud's EPSG code with --crs"
    )


def _parse_frame(
    name: str, declared: _Declaration, user_crs: str | None, units: str, z_units: str
) -> Frame:
    crs = declared.crs if user_crs is None else parse_crs(user_crs)
    crs_xy, crs_z = units_of(crs)
    user_xy, user_z = (None, None) if user_crs is None else (crs_xy, crs_z)
    xy = OPTION_UNITS.get(units) or user_xy or declared.xy or METRE
    z = OPTION_UNITS.get(z_units) or OPTION_UNITS.get(units) or user_z
    # A header that is wrong about the unit of x and y may be wrong about Z in the same way.
    expected = {FOOT, US_FOOT} if xy in (FOOT, US_FOOT) else {_implied_z_unit(xy)}
    if not z and declared.z and declared.z == declared.xy and declared.z not in expected:
        raise Pc3dError(
            f"{name}: the header has x, y and Z in {declared.z.plural}, but --crs has x and y in "
            f"{xy.plural}; give the unit of Z with --z-units"
        )
    z = z or declared.z or _implied_z_unit(xy)
    if crs and xy != crs_xy:
        crs = _in_unit(crs, xy) if crs.is_projected else None
    elif crs and crs_z and z != crs_z and not crs.is_geocentric:
        crs = crs.to_2d()  # its vertical part would state the wrong unit
    return Frame(crs, xy, z)


def _read_declaration(header: laspy.LasHeader) -> _Declaration:
    """Read the WKT or the GeoTIFF keys. If a header has both, its WKT bit says which are valid."""
    vlrs = VLRList([*header.vlrs, *(header.evlrs or ())])
    crs = _parse_vlrs(vlrs.get("WktCoordinateSystemVlr"))
    directories = [] if crs and header.global_encoding.wkt else vlrs.get("GeoKeyDirectoryVlr")
    keys = {
        key.id: key.value_offset
        for directory in directories
        for key in directory.geo_keys
        if key.tiff_tag_location == 0
    }
    key_crs, model_type = _parse_vlrs(directories), keys.get(geotiff.GTModelTypeGeoKey.id)
    # For a projection that has no EPSG code, laspy returns only the datum, which is in degrees.
    if key_crs and key_crs.is_geographic and model_type == geotiff.ModelTypeProjected:
        key_crs = None
    if not crs or not _same_crs(crs, key_crs):  # where both agree, the WKT may say more
        crs = key_crs or (pyproj.CRS(4326) if model_type == geotiff.ModelTypeGeographic else None)
    (xy, z), vertical = units_of(crs), crs and _vertical_part(crs)
    if _VERTICAL_CRS_KEY in keys:
        with contextlib.suppress(CRSError):
            if (system := pyproj.CRS.from_epsg(keys[_VERTICAL_CRS_KEY])).is_vertical:
                vertical, z = system, _axis_unit(system.axis_info[0])
    # A unit key overrules the system's own unit: that is how a state plane in feet is often stored.
    key_xy = None if xy == DEGREE else _key_unit(keys.get(_XY_UNIT_KEY, 0))
    return _Declaration(crs, vertical, key_xy or xy, _key_unit(keys.get(_Z_UNIT_KEY, 0)) or z)


def _parse_vlrs(vlrs: list[laspy.VLR]) -> pyproj.CRS | None:
    """Return the system in the last record that has a readable one."""
    for vlr in reversed(vlrs):
        with contextlib.suppress(CRSError):
            if crs := vlr.parse_crs():
                return crs
    return None


def _key_unit(code: int) -> Unit | None:
    if not code or code in _EPSG_UNITS:
        return _EPSG_UNITS.get(code)
    units = pyproj.get_units_map("EPSG", "linear").values()
    return next(
        (Unit(unit.name, unit.conv_factor) for unit in units if unit.code == str(code)), None
    )


def _implied_z_unit(xy: Unit) -> Unit:
    return METRE if xy == DEGREE else xy


def _vertical_part(crs: pyproj.CRS) -> pyproj.CRS | None:
    return next((part for part in _unbound(crs).sub_crs_list if part.is_vertical), None)


def _axis_unit(axis: pyproj._crs.Axis) -> Unit:
    """Recognise a unit by its length, because writers spell its name in many ways."""
    for unit in _EPSG_UNITS.values():
        if math.isclose(unit.metres, axis.unit_conversion_factor, rel_tol=1e-7):
            return unit
    return Unit(axis.unit_name, axis.unit_conversion_factor)


@lru_cache
def _in_unit(crs: pyproj.CRS, unit: Unit) -> pyproj.CRS:
    """Return the same projection with its axes in another unit."""
    whole = crs.to_2d().to_json_dict()
    definition = whole.get("source_crs", whole)  # a system may come with its datum shift
    definition.pop("id", None)
    definition["name"] += f" in {unit.plural}"
    definition["coordinate_system"].pop("id", None)
    for axis in definition["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.metres}
    return pyproj.CRS.from_json_dict(whole)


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
