"""What one pass over the whole survey decides. No tile decides anything for itself."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import power_of_two

MIN_DENSITY = 0.45  # points a m2; below this a crown is a handful of points


@dataclass(frozen=True)
class Profile:
    density: float  # distinct usable points a m2
    area: float  # m2 that hold points
    multiple_returns: bool  # so the sensor is a laser, which sees through foliage
    ground_class: bool  # the file has a ground class that can be relied on
    normalised: bool  # Z is already height above ground

    @property
    def spacing(self) -> float:
        return self.density**-0.5

    @property
    def shows_crowns(self) -> bool:
        return self.density >= MIN_DENSITY

    @property
    def canopy_cell(self) -> float:
        return power_of_two(0.85 * self.spacing, 0.5, 8)

    @property
    def terrain_cell(self) -> float:
        return power_of_two(0.5 * self.spacing, 1, 8)


def format_significant(density: float, digits: int) -> str:
    """So many significant digits, and no exponent."""
    return np.format_float_positional(density, digits, fractional=False, trim="-")
