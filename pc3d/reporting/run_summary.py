"""The summaries that `segment`, `ground`, `info`, `map` and `inspect` print."""

from collections.abc import Mapping
from typing import Any

from pc3d.io.frame import Unit
from pc3d.profile import format_significant
from pc3d.reporting.summary import (
    M2_PER_HECTARE,
    format_count,
    format_hectares,
    format_label_counts,
    format_rows,
)

_GROUND_SOURCES = {
    "csf": "found by cloth simulation",
    "ptd": "found by progressive TIN densification",
    "keep": "taken from the ground class in the file",
    "none": "not needed, because Z is already the height above ground",
    "dtm": "taken from the terrain model that you gave",
}


def describe_run(run: Mapping[str, Any]) -> list[str]:
    """Return the summary of `segment` or `ground`, from the content of `run.json`."""
    counts, detected, settings = run["counts"], run["detected"], run["settings"]
    rows = {"Points": _describe_points(counts["points"], detected)}
    if len(run["inputs"]) > 1:
        rows["Points"] += f", in {len(run['inputs']):,} files"
    if detected["area"]:
        rows["Ground"] = _GROUND_SOURCES[settings["ground"]]
        if settings["ground"] in ("csf", "ptd"):
            rows["Ground"] += f" ({counts['ground_points']:,} points)"
    if detected["crs"] and {detected["xy_unit"], detected["z_unit"]} != {"metre"}:
        rows["Units"] = f"coordinates in {_describe_units(detected)}; tree sizes in metres"
    if settings["area"]:
        rows["Area"] = f"{format_hectares(run['area_m2'])} inside {settings['area']}"
    if counts["noise_points"]:
        rows["Noise"] = format_count(counts["noise_points"], "point")
    if "trees" in counts:
        rows |= _tree_rows(run)
    if run["resumed_tiles"]:
        rows["Resumed"] = f"{run['resumed_tiles']:,} of {settings['tiles']:,} tiles were finished"
    rows["Written"] = f"{settings['output']} in {run['seconds']['total']:.1f} s"
    return format_rows(rows, run["notes"], run["failed"])


def _tree_rows(run: Mapping[str, Any]) -> dict[str, str]:
    counts, trees = run["counts"], run["counts"]["trees"]
    rows = {"Trees": f"{trees:,}"}
    if trees:
        density = trees / max(run["area_m2"], 1) * M2_PER_HECTARE
        rows["Trees"] += f" ({density:,.0f} per hectare), by the {run['settings']['method']} method"
    if heights := run["height_m"]:
        rows["Height"] = f"median {heights['median']:.1f} m, tallest {heights['max']:.1f} m"
    if counts.get("stems_seen"):
        rows["Stems"] = f"{counts['stems_seen']:,} seen, {counts['diameters_measured']:,} measured"
    for column, labels in run["labels"].items():
        unlabelled = {"not seen well enough": trees - sum(labels.values())}
        rows[column.capitalize()] = format_label_counts(labels | unlabelled)
    if trees and (model := (run["imagery"] or {}).get("crowns")):
        rows["Crowns"] = f"drawn on the orthophoto by the model {model}"
    if fit := run["allometry_fit"]:
        rows["DBH"] = (
            f"from an equation fitted to {fit['matched']:,} of {fit['stems']:,} field stems\n"
            f"error on stems left out of the fit: RMSE {fit['held_out_rmse_cm']:.1f} cm, "
            f"bias {fit['held_out_bias_cm']:+z.1f} cm, R2 {fit['held_out_r2']:.2f}\n"
            f"error of the published equation (Jucker): RMSE {fit['global_rmse_cm']:.1f} cm"
        )
    return rows


def describe_info(info: Mapping[str, Any]) -> list[str]:
    """Return the summary of `info`: what an input holds, and how `segment` will process it."""
    las_format = f"LAS {info['version']}, point format {info['point_format']}"
    file_format = las_format if info["version"] else info["format"]
    content = f"{info['files']:,} files" if info["files"] > 1 else file_format
    rows = {
        "File": f"{info['input']} ({content})",
        "Points": _describe_points(info["points"], info),
        "System": f"{info['crs'] or 'unknown'} ({_describe_units(info)})",
    }
    if info["worked_in"]:
        rows["System"] += f", processed in {info['worked_in']}"
    for axis, low, high in zip("XYZ", info["min"], info["max"], strict=True):
        decimals = 6 if axis != "Z" and info["xy_unit"] == "degree" else 2
        rows[axis] = f"{low:.{decimals}f} to {high:.{decimals}f}"
    rows["Classes"] = "; ".join(f"{code}: {count:,}" for code, count in info["classes"].items())
    rows["Returns"] = "several per pulse" if info["multiple_returns"] else "one per pulse"
    rows["Colour"] = f"{info['colour_bits']} bits" if info["colour_bits"] else ""
    rows["Extra"] = ", ".join(info["extra_fields"])
    if info["refusal"]:
        rows["Segment"] = f"will refuse this input: {info['refusal']}"
    elif info["area"]:
        method = f"use the {info['method']} method" if info["method"] else "find no trees"
        source = _GROUND_SOURCES[info["ground"]]
        rows["Ground"] = source if info["ground"] == "none" else f"will be {source}"
        rows["Segment"] = (
            f"will {method}, in {format_count(info['tiles'], 'tile')}\nwith cells of "
            f"{info['chm_cell']:g} m for the canopy and {info['dtm_cell']:g} m for the terrain"
        )
    return format_rows(rows, info["notes"], info["failed"])


def _describe_units(detected: Mapping[str, Any]) -> str:
    horizontal, vertical = (Unit(detected[key], 1).plural for key in ("xy_unit", "z_unit"))
    return horizontal if vertical == horizontal else f"{horizontal}, Z in {vertical}"


def _describe_points(count: int, detected: Mapping[str, Any]) -> str:
    if not detected["area"]:
        return f"{count:,}"
    density = format_significant(detected["density"], 3)
    return f"{count:,} on {format_hectares(detected['area'])}, {density} per m2"


def describe_map(run: Mapping[str, Any]) -> list[str]:
    """Return the summary of `map`, from the content of its `run.json`."""
    pixels, classes = sum(image["valid_px"] for image in run["images"]), []
    for label, totals in run["classes"].items():
        count = format_count(totals["count"], run["shapes"].removesuffix("s"))
        area_px, area_m2 = totals["area_px"], totals["area_m2"]
        area = f"{area_px:,} pixels" if area_m2 is None else f"{area_m2:,.0f} m2"
        classes.append(f"{label}: {count}, {area}, {area_px / max(pixels, 1):.1%} of the area")
    images = f"{len(run['images']):,}, with {pixels / 1e6:,.1f} megapixels"
    return _format_image_run(run, {"Images": images, "Found": "\n".join(classes)})


def describe_inspection(run: Mapping[str, Any]) -> list[str]:
    """Return the summary of `inspect`, from the content of its `run.json`."""
    counts = {noun: run["counts"][f"{noun}s"] for noun in ("photo", "frame")}
    pictures = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    defects = format_label_counts(run["labels"]) or "none"
    return _format_image_run(run, {"Pictures": pictures, "Defects": defects})


def _format_image_run(run: Mapping[str, Any], rows: dict[str, str]) -> list[str]:
    rows["Written"] = f"{run['settings']['output']} in {run['seconds']:.1f} s"
    return format_rows(rows, run["notes"], run["failed"])
