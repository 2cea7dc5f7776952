"""What one pass over the whole survey shows. No tile decides any of this for itself."""

from dataclasses import dataclass

import numpy as np

from pc3d.grid import power_of_two

MIN_DENSITY = 0.45  # points per m2; in a sparser cloud a crown is only a handful of points

_CANOPY_CELL = 0.85  # point spacings, so that most cells of the canopy model hold a point
_TERRAIN_CELL = 0.5  # point spacings


@dataclass(frozen=True)
class Profile:
    """The properties of a survey from which cell sizes and the source of the ground follow."""

    density: float  # distinct usable points per m2
    area: float  # m2 that hold points
    multiple_returns: bool  # the sensor is a laser, which sees through foliage
    ground_class: bool  # the files have a ground class that can be relied on
    normalised: bool  # Z is already height above ground
    lattice: bool = False  # the points are the cells of a raster
    last_returns: bool = False  # the files tell a pulse's last return from its earlier returns

    @property
    def spacing(self) -> float:
        """The mean distance between points, in metres."""
        return self.density**-0.5

    @property
    def shows_crowns(self) -> bool:
        """Whether the survey has points, and enough of them to tell crowns apart."""
        return self.area > 0 and self.density >= MIN_DENSITY

    @property
    def canopy_cell(self) -> float:
        """The cell size of the canopy height model, in metres."""
        return power_of_two(_CANOPY_CELL * self.spacing, 0.5, 8)

    @property
    def terrain_cell(self) -> float:
        """The cell size of the terrain model, in metres."""
        return power_of_two(_TERRAIN_CELL * self.spacing, 1, 8)


def format_significant(number: float, digits: int) -> str:
    """Return a number with so many significant digits, and with no exponent."""
    return np.format_float_positional(number, digits, fractional=False, trim="-")
