"""The few lines that a command prints when it is done."""

from typing import Any

import numpy as np

from pc3d.io.crs import plural
from pc3d.profile import plain
from pc3d.result import Ground, Segmentation

_GROUND = {
    "csf": "found by cloth simulation",
    "keep": "the file's own ground class",
    "none": "none needed: Z is already height above ground",
    "dtm": "the given terrain model",
}


def summarise(result: Ground) -> list[str]:
    run = result.run
    counts, detected, settings = run["counts"], run["detected"], run["settings"]
    rows = {"Points": _points(counts["points"], detected), "Ground": _GROUND[settings["ground"]]}
    if not detected["area"]:
        del rows["Ground"]
    elif settings["ground"] == "csf":
        rows["Ground"] += f" ({counts['ground_points']:,} points)"
    if counts["noise_points"]:
        rows["Noise"] = f"{counts['noise_points']:,} point" + "s" * (counts["noise_points"] > 1)
    if isinstance(result, Segmentation):
        rows["Trees"] = f"{counts['trees']:,}"
        if counts["trees"]:
            per_hectare = counts["trees"] / detected["area"] * 1e4
            rows["Trees"] += f" by {settings['method']}, {per_hectare:,.0f} a hectare"
        if len(heights := result.trees["height_m"].dropna()):
            rows["Height"] = f"median {np.median(heights):.1f} m, tallest {heights.max():.1f} m"
    rows["Written"] = f"{result.folder} in {run['seconds']['total']:.1f} s"
    return aligned(rows, run["notes"])


def describe(info: dict[str, Any]) -> list[str]:
    units = plural(info["xy_unit"])
    if info["z_unit"] != info["xy_unit"]:
        units += f", Z in {plural(info['z_unit'])}"
    digits = (6, 6, 2) if info["xy_unit"] == "degree" else (2, 2, 2)
    rows = {
        "File": f"{info['input']} (LAS {info['version']}, point format {info['point_format']})",
        "Points": _points(info["points"], info),
        "System": f"{info['crs'] or 'unknown'} ({units})",
        **{
            axis: f"{low:.{kept}f} to {high:.{kept}f}"
            for axis, low, high, kept in zip("XYZ", info["min"], info["max"], digits, strict=True)
        },
        "Classes": "; ".join(f"{code}: {count:,}" for code, count in info["classes"].items()),
        "Returns": "several a pulse" if info["multiple_returns"] else "one a pulse",
        "Extra": ", ".join(info["extra_fields"]),
    }
    if info["refusal"]:
        rows["Segment"] = f"will refuse it: {info['refusal']}"
    elif info["area"]:
        rows["Ground"] = _GROUND[info["ground"]]
        rows["Segment"] = (
            f"{info['method'] or 'no trees'}, {info['tiles']} tile{'s' * (info['tiles'] != 1)}, "
            f"{info['chm_cell']:g} m canopy model, {info['dtm_cell']:g} m terrain model"
        )
    return aligned(rows, info["notes"])


def aligned(rows: dict[str, str], notes: list[str]) -> list[str]:
    labelled = [*rows.items(), *(("Note", note) for note in notes)]
    return [f"{label:9}{text}" for label, text in labelled if text]


def _points(count: int, detected: dict[str, Any]) -> str:
    if not detected["area"]:
        return f"{count:,}"
    return f"{count:,} on {detected['area'] / 1e4:,.2f} ha, {plain(detected['density'], 3)}/m2"
