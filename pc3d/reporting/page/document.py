"""A page's contents, and the one file that they become."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from pc3d import __version__
from pc3d.io.folder import REPORT_MARK
from pc3d.io.frame import Frame
from pc3d.reporting import colours
from pc3d.reporting.page.backdrops import Backdrop
from pc3d.reporting.page.packing import Packed, pack_column, pack_numbers
from pc3d.reporting.page.wording import label_of, title_of

_SCRIPTS = "data.js", "crowns.js", "gestures.js", "map.js", "detail.js", "table.js", "main.js"
_MAIN = (
    *("outcome", "tree_id", "number", "height_m", "crown_diameter_m", "crown_area_m2"),
    *("dbh_cm", "biomass_kg", "species", "health", "plot_id"),
)
_MORE = "x", "y", "crown_base_m", "crown_volume_m3", "layer"  # where a row is of one tree
_OWN_LABELS = "outcome", "health"


@dataclass(frozen=True)
class Side:
    """The trees of one survey, or of a reference."""

    title: str
    prefix: str  # of its columns in the page's rows
    places: np.ndarray  # for each row, its tree's place among the outlines and side views, or -1
    outlines: Packed | None = None
    views: Packed | None = None


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    subtitle: str
    rows: pd.DataFrame
    sides: list[Side]
    frame: Frame
    above: list[str]  # markup before the map
    between: list[str]  # between the map and the table
    below: list[str]
    backdrops: list[Backdrop] = field(default_factory=list)
    missed: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # reference trees' x, y
    left_out: list[str] = field(default_factory=list)


def render(page: Page, title: str) -> str:
    own = files(__package__)
    script = "\n".join(own.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    # With no "<" in the data, no label can end its element.
    data = json.dumps(_data(page), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(own.joinpath("page.html").read_text("utf-8")).substitute(
        mark=REPORT_MARK,
        version=__version__,
        kind=escape(page.kind),
        title=escape(title),
        subtitle=escape(page.subtitle),
        above="".join(page.above),
        between="".join(page.between),
        below="".join(page.below),
        style=own.joinpath("page.css").read_text("utf-8"),
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(page: Page) -> dict[str, Any]:
    rows = page.rows.copy()
    for name in (name for name in rows if name.endswith(_OWN_LABELS)):
        rows[name] = rows[name].map(label_of, na_action="ignore")
    missed = page.frame.to_metres(*page.missed.T)
    return {
        "count": len(rows),
        "columns": [_column(name, rows[name], page.sides) for name in rows],
        "sides": [_side(one, page) for one in page.sides],
        "colourings": _colourings(page),
        "backdrops": page.backdrops,
        "missed": {"x": pack_numbers(missed[0], 2), "y": pack_numbers(missed[1], 2)},
        "palette": colours.NAMED,
    }


def _column(name: str, values: pd.Series, sides: list[Side]) -> dict[str, Any]:
    owners = [at for at, one in enumerate(sides) if name.startswith(one.prefix)]
    owner = (
        None if name == "outcome" or not owners else max(owners, key=lambda at: sides[at].prefix)
    )
    own = name if owner is None else name.removeprefix(sides[owner].prefix)
    is_main = own in _MAIN or (own in _MORE and len(sides) == 1)
    about = {"name": own, "side": owner, "title": title_of(own), "main": is_main}
    return about | pack_column(values)


def _side(side: Side, page: Page) -> dict[str, Any]:
    x, y = page.frame.to_metres(*(page.rows[side.prefix + axis].to_numpy(float) for axis in "xy"))
    return {
        "title": side.title,
        "x": pack_numbers(x, 2),
        "y": pack_numbers(y, 2),
        "places": pack_numbers(side.places, 0),
        "outlines": side.outlines,
        "views": side.views,
    }


def _colourings(page: Page) -> list[dict[str, Any]]:
    """The first is shown at the start."""
    names = ["height_m", "species", "health", "layer"]
    names.insert(0 if len(page.sides) > 1 else len(names), "outcome")
    found = []
    for name in names:
        columns = dict.fromkeys([name, *(one.prefix + name for one in page.sides)])
        if not (present := [page.rows[one] for one in columns if one in page.rows]):
            continue
        values = present[0].where(present[0].notna(), present[-1])
        if values.isna().all() and name != "height_m":
            continue
        colouring = colours.by_height(values) if name == "height_m" else colours.by_label(values)
        worded = label_of if name in _OWN_LABELS else str
        # Rows of pairs are not trees, so they are not counted.
        keys = [
            (worded(label), colours.NAMED[colour], count if len(page.sides) == 1 else None)
            for label, colour, count in colouring.keys
        ]
        found.append(
            {
                "name": name,
                "title": title_of(name.removesuffix("_m")),
                "codes": pack_numbers(colouring.codes, 0),
                "colours": colouring.colours,
                "keys": keys,
                "ramp": colouring.top and {"stops": colours.HEIGHTS, "ends": (0, colouring.top)},
            }
        )
    return found
