"""The options that say how to read a point cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pc3d.options import Options, option


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    crs: str | None = option(
        None, "The coordinate system, such as EPSG:32632, in place of what the file says."
    )
    units: Literal["auto", "m", "ft", "us-ft"] = option(
        "auto", "The unit of the coordinates, whatever they or the file suggest."
    )
    z_units: Literal["auto", "m", "ft", "us-ft"] = option("auto", "The unit of Z, if it differs.")
    ignore_classes: Sequence[int] = option(
        (6, 7, 9, 13, 14, 17, 18), "Classes that are never trees.", within=(0, 255)
    )
