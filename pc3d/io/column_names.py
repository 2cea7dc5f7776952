"""The names and units that people give to the columns of a table."""

import re
from collections.abc import Iterable

from pc3d.io.frame import FOOT

# Each of these tables maps the units that may follow a name to a factor that gives pc3d's unit.
_LENGTHS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
_LENGTHS |= {"ft": FOOT.metres, "feet": FOOT.metres, "in": 0.0254, "inches": 0.0254}
_METRES = {"": 1.0, **_LENGTHS}
_CENTIMETRES = {"": 1.0, **{unit: 100 * metres for unit, metres in _LENGTHS.items()}}
_ON_MAP = dict.fromkeys(("", "m", "metres", "meters", "ft", "feet", "deg", "dd", "wgs84"), 1.0)
_TEXT = {"": 1.0}

# pc3d's name for a column: its units, and its aliases with the preferred alias first.
_COLUMNS = {
    "x": (_ON_MAP, "x easting east xcoord coordx utmx utme pointx stemx centrex centerx plotx e"),
    "y": (_ON_MAP, "y northing north ycoord coordy utmy utmn pointy stemy centrey centery ploty n"),
    "z": (_ON_MAP, "z elevation elev zcoord coordz pointz altitude alt height h"),
    "lon": (_ON_MAP, "lon longitude long lng"),
    "lat": (_ON_MAP, "lat latitude"),
    "xmin": (_ON_MAP, "xmin minx left"),
    "ymin": (_ON_MAP, "ymin miny bottom"),
    "xmax": (_ON_MAP, "xmax maxx right"),
    "ymax": (_ON_MAP, "ymax maxy top"),
    "height_m": (_METRES, "height treeheight totalheight ht h"),
    "crown_diameter_m": (_METRES, "crowndiameter crownwidth"),
    "radius_m": (_METRES, "radius plotradius rad r"),
    "bare_radius": ({"": 1.0}, "radius plotradius rad r"),
    "dbh_cm": (_CENTIMETRES, "dbh stemdiameter diameter diam dia d130 d13 bhd d"),
    "biomass_kg": ({"": 1.0, "kg": 1.0, "t": 1000.0}, "biomass agb"),
    "layer": (_TEXT, "layer"),
    "file": (_TEXT, "file filename filepath path image imagepath picture"),
    "mask": (_TEXT, "mask maskfile maskpath masks annotation"),
    "site": (_TEXT, "site siteid block"),
    "species": (_TEXT, "species label taxon taxonid speciescode spp sp class"),
    "health": (_TEXT, "health label status plantstatus damage condition class"),
    "plot_id": (_TEXT, "plotid plot plotname plotno plotnr plotnumber id name standid stand"),
}


def match_columns(headings: Iterable[str], wanted: Iterable[str]) -> dict[str, tuple[int, float]]:
    """Return the index and the unit factor of each wanted column that is among the headings.

    A column that pc3d has no aliases for is matched by its own name, and holds text.
    """
    normalised = [_normalise(heading) for heading in headings]
    matches: dict[str, tuple[int, float]] = {}
    for column in wanted:
        units, aliases = _COLUMNS.get(column, (_TEXT, _normalise(column)))
        for alias in aliases.split():
            for unit, factor in units.items():
                if alias + unit in normalised:
                    matches.setdefault(column, (normalised.index(alias + unit), factor))
    return matches


def is_text(column: str) -> bool:
    """Return whether a column holds text rather than numbers."""
    return column not in _COLUMNS or _COLUMNS[column][0] is _TEXT


def unit_factor(column: str, unit: str) -> float | None:
    """Return the factor from `unit` to a numeric column's own unit, or None if there is none."""
    return _COLUMNS[column][0].get(unit)


def _normalise(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
