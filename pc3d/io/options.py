"""These options say how to read a point cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pc3d.options import Options, option


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """The options of every command that reads a point cloud."""

    crs: str | None = option(
        None, "The cloud's coordinate system, such as EPSG:32632. This overrules the file's header."
    )
    units: Literal["auto", "m", "ft", "us-ft", "dm", "cm", "mm"] = option(
        "auto", "The unit of the cloud's coordinates. This overrules the file's header."
    )
    z_units: Literal["auto", "m", "ft", "us-ft", "dm", "cm", "mm"] = option(
        "auto", "The unit of Z, if it differs from the unit of X and Y."
    )
    up: Literal["auto", "z", "-z", "y", "-y", "x", "-x"] = option(
        "auto",
        "The file's axis that points up. The cloud is turned so that this axis becomes Z. `auto` "
        "takes Z, and refuses a cloud that lies on its side or upside down.",
    )
    allow_misaligned: bool = option(
        False, "Go on although flight strips or overlapping clouds do not line up."
    )
    ignore_classes: Sequence[int] = option(
        (6, 7, 9, 13, 14, 17, 18), "Points of these LAS classes are never trees.", within=(0, 255)
    )
