"""Coordinate systems and units. Whatever is not true metres is refused here."""

import contextlib
from dataclasses import dataclass

import laspy
import numpy as np
import pyproj
from pyproj.exceptions import CRSError, ProjError

from pc3d.errors import OptionError

METRE, DEGREE = "metre", "degree"

# GeoTIFF keys, and the EPSG units that they name.
_MODEL, _XY_UNIT, _Z_SYSTEM, _Z_UNIT = 1024, 3076, 4096, 4099
_PROJECTED, _GEOGRAPHIC = 1, 2
_UNITS = {9001: METRE, 9002: "foot", 9003: "US survey foot", 9005: "Clarke's foot"}

_MOST_STRETCH = 1.03  # national equal-area and conic grids stay within this


@dataclass(frozen=True)
class Frame:
    crs: pyproj.CRS | None
    xy_unit: str
    z_unit: str

    def objection(self, place: np.ndarray) -> str | None:
        """Why lengths around the x, y of `place` cannot be taken for metres."""
        advice = "pc3d needs metres: {} first (or pass --units m if they are metres after all)"
        if self.xy_unit != METRE:
            return f"its coordinates are in {plural(self.xy_unit)}; " + advice.format(
                "reproject it"
            )
        if self.z_unit != METRE:
            return f"its elevations are in {plural(self.z_unit)}; " + advice.format("convert them")
        if self.crs and (self.crs.is_geocentric or len(self.crs.axis_info) < 2):
            return (
                f"{self.crs.name} is not a map projection; reproject it, or correct it with --crs"
            )
        if self.crs and (stretch := _stretch(self.crs, place)) > _MOST_STRETCH:
            return (
                f"{self.crs.name} stretches lengths {stretch:.2f} times here; "
                "reproject it to a local system such as UTM first"
            )
        return None


def plural(unit: str) -> str:
    return unit.replace("foot", "feet") if "foot" in unit else f"{unit}s"


def frame_of(header: laspy.LasHeader, xyz: np.ndarray, crs: str | None, units: str) -> Frame:
    """What the user, the header and, failing those, some (n, 3) coordinates say."""
    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
        if key.tiff_tag_location == 0 and crs is None
    }
    system = _stated(header, keys) if crs is None else parse_crs(crs)
    if units == "m":
        metric = system is None or _axis_units(system)[0] == METRE
        return Frame(system if metric else None, METRE, METRE)
    axes = _axis_units(system) if system else []
    if (axes and axes[0] == DEGREE) or (
        not axes and (keys.get(_MODEL) == _GEOGRAPHIC or _look_like_degrees(xyz))
    ):
        return Frame(system, DEGREE, _UNITS.get(keys.get(_Z_UNIT, 0), METRE))
    # A unit key overrides the system's own unit: that is how a state plane in feet is often stored.
    xy_unit = _UNITS.get(keys.get(_XY_UNIT, 0)) or (axes[0] if axes else METRE)
    if xy_unit == METRE and axes and axes[0] != METRE:
        system = None  # it would misplace the results
    if _Z_SYSTEM in keys and len(axes) < 3:
        with contextlib.suppress(CRSError):
            if (vertical := pyproj.CRS.from_epsg(keys[_Z_SYSTEM])).is_vertical:
                axes = [xy_unit, xy_unit, *_axis_units(vertical)]
    z_unit = _UNITS.get(keys.get(_Z_UNIT, 0)) or (axes[2] if len(axes) > 2 else xy_unit)
    return Frame(system, xy_unit, z_unit)


def parse_crs(text: str) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(text)
    except CRSError:
        raise OptionError(f"--crs {text!r} is not a known coordinate system") from None


def _stated(header: laspy.LasHeader, keys: dict[int, int]) -> pyproj.CRS | None:
    try:
        system = header.parse_crs()
    except CRSError:
        return None
    # Of a projection that has no EPSG code, laspy returns only the datum's degrees.
    if system and system.is_geographic and keys.get(_MODEL) == _PROJECTED:
        return None
    return system


def _axis_units(system: pyproj.CRS) -> list[str]:
    units = [
        METRE if one.unit_conversion_factor == 1 else one.unit_name for one in system.axis_info
    ]
    return [DEGREE, DEGREE, *units[2:]] if system.is_geographic else units


def _look_like_degrees(xyz: np.ndarray) -> bool:
    """Taken as metres, such a cloud would be a needle: under a metre wide, and far taller."""
    if len(xyz) < 10:
        return False
    low, high = np.percentile(xyz[:: len(xyz) // 5000 + 1], [2, 98], axis=0)
    width, height = (high - low)[:2].max(), (high - low)[2]
    return bool((abs(high[:2]) <= [360, 90]).all() and width < 1 and height > 5 * width)


def _stretch(system: pyproj.CRS, place: np.ndarray) -> float:
    """The most that a short length differs between map and ground, as a ratio of 1 or more."""
    if not system.is_projected:
        return 1.0
    x, y = place[0] + np.array([0, 100, 0]), place[1] + np.array([0, 0, 100])
    try:
        lon, lat = pyproj.Transformer.from_crs(
            system, system.geodetic_crs, always_xy=True
        ).transform(x, y)
    except ProjError:
        return 1.0
    geod = pyproj.Geod(ellps="WGS84")
    ratio = geod.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2] / 100
    in_degrees = (
        system.geodetic_crs and system.geodetic_crs.axis_info[0].unit_name.lower() == DEGREE
    )
    return float(np.maximum(ratio, 1 / ratio).max()) if in_degrees and (ratio > 0).all() else 1.0
