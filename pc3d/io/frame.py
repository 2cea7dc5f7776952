"""A frame converts between a survey's map coordinates and the true metres that pc3d works in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyproj
import shapely

from pc3d.io.records import FrameRecord

XY = tuple[np.ndarray, np.ndarray]


class Unit(NamedTuple):
    """A unit of length, with its size in metres."""

    name: str
    metres: float

    @property
    def plural(self) -> str:
        """Return the plural of the unit's name."""
        return self.name.replace("foot", "feet") if "foot" in self.name else f"{self.name}s"


METRE = Unit("metre", 1.0)
FOOT = Unit("foot", 0.3048)
US_FOOT = Unit("US survey foot", 1200 / 3937)
DEGREE = Unit("degree", 111_000.0)  # roughly, from south to north

OPTION_UNITS = {  # by the value of --units or --z-units
    "m": METRE,
    "ft": FOOT,
    "us-ft": US_FOOT,
    "dm": Unit("decimetre", 0.1),
    "cm": Unit("centimetre", 0.01),
    "mm": Unit("millimetre", 0.001),
}


@dataclass(frozen=True)
class Frame:
    """A survey's coordinate system, and the units of its x and y and of its z."""

    crs: pyproj.CRS | None = None
    xy: Unit = METRE
    z: Unit = METRE
    local_crs: pyproj.CRS | None = None  # the projection to work in, if no factor gives true metres
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)  # metres added to points as they are read

    @property
    def is_metric(self) -> bool:
        """Return whether x and y are true metres already."""
        return self.xy == METRE and self.local_crs is None

    @property
    def is_unstated(self) -> bool:
        """Return whether nothing names a coordinate system, or a unit other than the metre."""
        return self.crs is None and self.xy == self.z == METRE

    @property
    def working_crs(self) -> pyproj.CRS | None:
        """Return the coordinate system of the working metres, if they have one."""
        return self.local_crs or (self.crs if self.xy == self.z == METRE else None)

    @property
    def decimals(self) -> int:
        """Return how many decimals a map coordinate needs to keep a millimetre."""
        return 9 if self.xy == DEGREE else 3

    def to_metres(self, x: np.ndarray, y: np.ndarray) -> XY:
        """Convert map coordinates to working metres."""
        if self.local_crs:
            return self._projection.transform(x, y)
        return x * self.xy.metres, y * self.xy.metres

    def to_map(self, x: np.ndarray, y: np.ndarray) -> XY:
        """Convert working metres to map coordinates."""
        if self.local_crs:
            return self._projection.transform(x, y, direction="INVERSE")
        return x / self.xy.metres, y / self.xy.metres

    def xyz_to_metres(self, xyz: np.ndarray) -> np.ndarray:
        """Convert (n, 3) map coordinates to working metres."""
        if self.is_metric and self.z == METRE:
            return xyz
        return np.column_stack([*self.to_metres(xyz[:, 0], xyz[:, 1]), xyz[:, 2] * self.z.metres])

    def shapes_to_metres(self, shapes: Any) -> Any:
        """Convert shapely geometries from map coordinates to working metres."""
        if self.is_metric:
            return shapes
        return shapely.transform(shapes, self.to_metres, interleaved=False)

    def shapes_to_map(self, shapes: Any) -> Any:
        """Convert shapely geometries from working metres to map coordinates."""
        if self.is_metric:
            return shapes
        return shapely.transform(shapes, self.to_map, interleaved=False)

    def as_json(self) -> FrameRecord:
        """Return the frame as `run.json` stores it."""
        record = {
            "wkt": self.crs and self.crs.to_wkt(),
            "xy_unit": list(self.xy),
            "z_unit": list(self.z),
            "worked_in_wkt": self.local_crs and self.local_crs.to_wkt(),
        }
        return cast(FrameRecord, record)  # JSON has lists where the schema has tuples

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Frame":
        """Return the frame that `as_json` described."""
        crs, local = (stored[key] and pyproj.CRS(stored[key]) for key in ("wkt", "worked_in_wkt"))
        return cls(crs, Unit(*stored["xy_unit"]), Unit(*stored["z_unit"]), local)

    @cached_property
    def _projection(self) -> pyproj.Transformer:
        assert self.crs
        return pyproj.Transformer.from_crs(self.crs.to_2d(), self.local_crs, always_xy=True)


def describe_box(bounds: Any) -> str:
    """Return west, south, east and north in words, for a message."""
    digits = 4 if max(map(abs, bounds)) <= 360 else 0  # such small coordinates may be degrees
    west, south, east, north = (f"{side:.{digits}f}" for side in bounds)
    return f"x {west} to {east}, y {south} to {north}"
