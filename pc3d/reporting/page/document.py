"""The content of a report, and the HTML file that is made from it."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from pc3d import __version__
from pc3d.io.frame import Frame
from pc3d.io.staging import REPORT_MARK
from pc3d.reporting.colours import HEIGHT_RAMP, PALETTE, colour_by_height, colour_by_label
from pc3d.reporting.page.basemaps import Basemap
from pc3d.reporting.page.encoding import Encoded, encode_column, encode_numbers
from pc3d.reporting.page.formatting import column_title, label_text

_SCRIPTS = "data.js", "crowns.js", "gestures.js", "map.js", "detail.js", "table.js", "main.js"
# The table shows these columns until the reader asks for all of them.
_MAIN_COLUMNS = {"outcome", "tree_id", "number", "height_m", "crown_diameter_m", "crown_area_m2"}
_MAIN_COLUMNS |= {"dbh_cm", "biomass_kg", "species", "health", "plot_id"}
# It also has room for these, unless each row holds a pair of trees.
_UNPAIRED_COLUMNS = {"x", "y", "crown_base_m", "crown_volume_m3", "layer"}
_REWORDED_COLUMNS = "outcome", "health"  # hold labels that pc3d gives, rather than the user's


@dataclass(frozen=True)
class TreeSet:
    """The trees of one survey or one reference. A page has one set, or two that are paired."""

    title: str
    prefix: str  # of the names of its columns in the page's table
    shape_indices: np.ndarray  # for each row, an index into the outlines and side views, or -1
    outlines: Encoded | None = None
    side_views: Encoded | None = None


@dataclass(frozen=True)
class ReportPage:
    """Everything that a report shows. The three lists of sections hold HTML."""

    kind: str
    title: str
    subtitle: str
    table: pd.DataFrame
    tree_sets: list[TreeSet]
    frame: Frame
    above_map: list[str]
    below_map: list[str]
    below_table: list[str]
    basemaps: list[Basemap] = field(default_factory=list)
    missed_xy: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))  # of reference trees
    omissions: list[str] = field(default_factory=list)  # notes on what could not be shown


def render(page: ReportPage, title: str) -> str:
    """Return a page as HTML that holds its own style, scripts and data."""
    package = files(__package__)
    script = "\n".join((package / name).read_text("utf-8") for name in _SCRIPTS)
    data = json.dumps(_script_data(page), separators=(",", ":"), allow_nan=False)
    return Template((package / "page.html").read_text("utf-8")).substitute(
        mark=REPORT_MARK,
        version=__version__,
        kind=escape(page.kind),
        title=escape(title),
        subtitle=escape(page.subtitle),
        above_map="".join(page.above_map),
        below_map="".join(page.below_map),
        below_table="".join(page.below_table),
        style=(package / "page.css").read_text("utf-8"),
        data=data.replace("<", "\\u003c"),  # so that no label can end the script element
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _script_data(page: ReportPage) -> dict[str, Any]:
    return {
        "rowCount": len(page.table),
        "columns": [_column_data(page, name) for name in page.table],
        "treeSets": [_tree_set_data(page, tree_set) for tree_set in page.tree_sets],
        "colourSchemes": list(_colour_schemes(page)),
        "basemaps": page.basemaps,
        "missed": _encode_positions(page.missed_xy, page.frame) | {"colour": PALETTE["red"]},
    }


def _encode_positions(xy: np.ndarray, frame: Frame) -> Encoded:
    x, y = frame.to_metres(xy[:, 0], xy[:, 1])
    return {"x": encode_numbers(x, 2), "y": encode_numbers(y, 2)}


def _column_data(page: ReportPage, column: str) -> dict[str, Any]:
    values = page.table[column]
    if column.endswith(_REWORDED_COLUMNS):
        values = values.map(label_text, na_action="ignore")
    name, set_index = column, None
    for index, tree_set in enumerate(page.tree_sets):  # a set with an empty prefix comes first
        if column.startswith(tree_set.prefix) and column != "outcome":
            name, set_index = column.removeprefix(tree_set.prefix), index
    is_main = name in _MAIN_COLUMNS or (name in _UNPAIRED_COLUMNS and len(page.tree_sets) == 1)
    heading = {"name": name, "set": set_index, "title": column_title(name), "isMain": is_main}
    return heading | encode_column(values)


def _tree_set_data(page: ReportPage, tree_set: TreeSet) -> dict[str, Any]:
    xy = page.table[[f"{tree_set.prefix}x", f"{tree_set.prefix}y"]].to_numpy(float)
    return _encode_positions(xy, page.frame) | {
        "title": tree_set.title,
        "shapeIndices": encode_numbers(tree_set.shape_indices, 0),
        "outlines": tree_set.outlines,
        "sideViews": tree_set.side_views,
    }


def _colour_schemes(page: ReportPage) -> Iterator[dict[str, Any]]:
    """Yield the ways to colour the map. The page opens with the first."""
    is_paired, names = len(page.tree_sets) > 1, ["height_m", "species", "health", "layer"]
    for name in ["outcome", *names] if is_paired else [*names, "outcome"]:
        candidates = [name, *(tree_set.prefix + name for tree_set in page.tree_sets)]
        if not (columns := [page.table[column] for column in candidates if column in page.table]):
            continue
        values = columns[0].where(columns[0].notna(), columns[-1])
        if name == "height_m":
            scheme = colour_by_height(values.to_numpy(float))
        elif values.notna().any():
            scheme = colour_by_label(values)
        else:
            continue
        reword = label_text if name in _REWORDED_COLUMNS else str
        yield {
            "name": name,
            "title": column_title(name.removesuffix("_m")),
            "indices": encode_numbers(scheme.indices, 0),
            "colours": scheme.colours,
            # A count of pairs would pass for a count of trees, so it is left out.
            "legend": [
                (reword(label), PALETTE[colour], None if is_paired else count)
                for label, colour, count in scheme.legend
            ],
            "ramp": scheme.max_height and {"stops": HEIGHT_RAMP, "limits": (0, scheme.max_height)},
        }
