"""The names and units that people give to the columns of a table."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pc3d.errors import OptionError
from pc3d.io.frame import FOOT
from pc3d.options import Options, option

Matches = dict[str, tuple[int, float]]  # the index and the unit factor of each column
Named = Sequence[tuple[str, str]]  # pairs of pc3d's name for a column and the user's heading

# Each of these tables maps the units that may follow a name to a factor that gives pc3d's unit.
_LENGTHS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
_LENGTHS |= {"ft": FOOT.metres, "feet": FOOT.metres, "in": 0.0254, "inches": 0.0254}
_METRES = {"": 1.0, **_LENGTHS}
_CENTIMETRES = {"": 1.0, **{unit: 100 * metres for unit, metres in _LENGTHS.items()}}
_ON_MAP = dict.fromkeys(("", "m", "metres", "meters", "ft", "feet", "deg", "dd", "wgs84"), 1.0)
_TEXT = {"": 1.0}

_HEIGHTS = (
    "height treeheight totalheight ht h treeht totalht htot heightagl hgt "
    "hohe hoehe baumhohe baumhoehe hauteur altura altezza hoogte"
)
_PLOT_NAMES = "plotid plot plotname plotno plotnr plotnumber compartment id name standid stand"
_LIKE_HEIGHT = re.compile(r"height|hoe?he|hauteur|altura|\b(h|ht|hgt|hhe|tht)\b")
_OTHER_HEIGHT = re.compile(r"base|crown|krone|stump|ground|elev|ellips|antenna|gps|breast")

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
    "height_m": (_METRES, _HEIGHTS),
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
    "plot_id": (_TEXT, _PLOT_NAMES),
}
_NOT_NAMEABLE = "z", "bare_radius"  # of text clouds, and of the check for a radius without a unit


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """The option that names the columns of the user's tables and layers."""

    columns: str | None = option(
        None,
        "Which column of your table or layer holds what, as in `height_m=Top,plot_id=Unit`. With "
        "nothing after the equals sign, no column is used. By default pc3d goes by the headings.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [column for column in _COLUMNS if column not in _NOT_NAMEABLE]
        for column, _ in self.named_columns:
            if column not in known or "=" not in str(self.columns):
                raise OptionError(
                    "--columns needs pairs such as height_m=Top, with one of "
                    f"{', '.join(known)} before the equals sign; not {column!r}"
                )

    @property
    def named_columns(self) -> Named:
        """The pairs in `columns`. A heading may itself contain a comma."""
        pairs = (pair.partition("=") for pair in re.split(r",(?=\s*\w+\s*=)", str(self.columns)))
        return [(name.strip(), text.strip()) for name, _, text in pairs] if self.columns else []


def match_columns(headings: Iterable[str], wanted: Iterable[str], named: Named = ()) -> Matches:
    """Return the index and the unit factor of each wanted column that is among the headings.

    A column in `named` is matched only by the headings that are given there. A column that pc3d has
    no aliases for is matched by its own name, and holds text.
    """
    headings = [*headings]
    normalised = [_normalise(heading) for heading in headings]
    reserved = {_normalise(heading) for _, heading in named}
    matches: Matches = {}
    for column in wanted:
        units, aliases = _COLUMNS.get(column, (_TEXT, _normalise(column)))
        choices = [
            (alias + unit, factor)
            for alias in aliases.split()
            for unit, factor in units.items()
            if alias + unit not in reserved
        ]
        given = [heading for name, heading in named if name == column]
        if given:
            choices = [
                (_normalise(heading), units.get(_words(heading).rpartition(" ")[2], 1.0))
                for heading in filter(None, given)
            ]
        for choice, factor in choices:
            if indexes := [index for index, text in enumerate(normalised) if text == choice]:
                # R writes its row numbers in a column X, beside the user's x.
                exact = [index for index in indexes if headings[index] in (given or [column])]
                matches.setdefault(column, ((exact or indexes)[0], factor))
    return matches


def could_be_height(heading: str) -> bool:
    """Return whether a heading that is no known alias still suggests the height of a tree."""
    words = _words(heading)
    return bool(_LIKE_HEIGHT.search(words)) and not _OTHER_HEIGHT.search(words)


def is_text(column: str) -> bool:
    """Return whether a column holds text rather than numbers."""
    return column not in _COLUMNS or _COLUMNS[column][0] is _TEXT


def unit_factor(column: str, unit: str) -> float | None:
    """Return the factor from `unit` to a numeric column's own unit, or None if there is none."""
    return _COLUMNS[column][0].get(_normalise(unit))


def _words(heading: str) -> str:
    """Return the runs of letters in a heading, in lower case and without accents."""
    return " ".join(re.findall(r"[^\W\d_]+", _without_accents(heading)))


def _normalise(heading: str) -> str:
    return re.sub(r"[\W_]", "", _without_accents(heading))


def _without_accents(heading: str) -> str:
    # An accent that was not saved in UTF-8 has been replaced by U+FFFD.
    return re.sub("[\u0300-\u036f\ufffd]", "", unicodedata.normalize("NFKD", heading).lower())
