"""The few lines that a command prints when it is done."""

from typing import Any

from pc3d.io.frame import Unit
from pc3d.profile import format_significant

_GROUND = {
    "csf": "found by cloth simulation",
    "ptd": "found by progressive TIN densification",
    "keep": "the file's own ground class",
    "none": "none needed: Z is already height above ground",
    "dtm": "the given terrain model",
}


def summarise(run: dict[str, Any]) -> list[str]:
    counts, detected, settings = run["counts"], run["detected"], run["settings"]
    rows = {"Points": _points(counts["points"], detected), "Ground": _GROUND[settings["ground"]]}
    if len(run["inputs"]) > 1:
        rows["Points"] += f", in {len(run['inputs']):,} files"
    if not detected["area"]:
        del rows["Ground"]
    elif settings["ground"] in ("csf", "ptd"):
        rows["Ground"] += f" ({counts['ground_points']:,} points)"
    if detected["crs"] and {detected["xy_unit"], detected["z_unit"]} != {"metre"}:
        rows["Units"] = f"coordinates in {_units(detected)}; sizes in metres"
    if settings["area"]:
        rows["Area"] = f"{run['area_m2'] / 1e4:,.2f} ha, within {settings['area']}"
    if counts["noise_points"]:
        rows["Noise"] = f"{counts['noise_points']:,} point" + "s" * (counts["noise_points"] > 1)
    if "trees" in counts:
        rows["Trees"] = f"{counts['trees']:,}"
        if counts["trees"]:
            per_hectare = counts["trees"] / max(run["area_m2"], 1) * 1e4
            rows["Trees"] += f" by {settings['method']}, {per_hectare:,.0f} a hectare"
    if heights := run["height_m"]:
        rows["Height"] = f"median {heights['median']:.1f} m, tallest {heights['max']:.1f} m"
    if counts.get("stems_seen"):
        rows["Stems"] = f"{counts['stems_seen']:,} seen, {counts['diameters_measured']:,} measured"
    for kind, labels in run["labels"].items():
        named = [f"{count:,} {label}" for label, count in labels.items()]
        blank = counts["trees"] - sum(labels.values())
        rows[kind.capitalize()] = ", ".join(
            named + [f"{blank:,} not seen well enough"] * bool(blank)
        )
    if (crowns := (run["imagery"] or {}).get("crowns")) and counts["trees"]:
        rows["Crowns"] = f"drawn on the orthophoto by the model {crowns}"
    if fit := run["allometry_fit"]:
        rows["DBH"] = (
            f"fitted to {fit['matched']:,} of {fit['stems']:,} stems. On stems left out: RMSE "
            f"{fit['held_out_rmse_cm']:.1f} cm, bias {fit['held_out_bias_cm']:+.1f} cm, "
            f"R2 {fit['held_out_r2']:.2f} (global equation: RMSE {fit['global_rmse_cm']:.1f} cm)"
        )
    if run["resumed_tiles"]:
        rows["Resumed"] = f"{run['resumed_tiles']:,} of {settings['tiles']:,} tiles were finished"
    rows["Written"] = f"{settings['output']} in {run['seconds']['total']:.1f} s"
    return aligned(rows, run["notes"]) + failures(run["failed"])


def failures(failed: list[str]) -> list[str]:
    return [f"{'Missing':9}{one}" for one in failed[:20]]


def _units(detected: dict[str, Any]) -> str:
    across, up = (Unit(detected[axis], 1).plural for axis in ("xy_unit", "z_unit"))
    return across + f", Z in {up}" * (up != across)


def describe(info: dict[str, Any]) -> list[str]:
    form = f"LAS {info['version']}, point format {info['point_format']}"
    form = (
        f"{info['files']:,} files"
        if info["files"] > 1
        else form
        if info["version"]
        else info["format"]
    )
    digits = (6, 6, 2) if info["xy_unit"] == "degree" else (2, 2, 2)
    rows = {
        "File": f"{info['input']} ({form})",
        "Points": _points(info["points"], info),
        "System": f"{info['crs'] or 'unknown'} ({_units(info)})"
        + f", worked in {info['worked_in']}" * bool(info["worked_in"]),
        **{
            axis: f"{low:.{kept}f} to {high:.{kept}f}"
            for axis, low, high, kept in zip("XYZ", info["min"], info["max"], digits, strict=True)
        },
        "Classes": "; ".join(f"{code}: {count:,}" for code, count in info["classes"].items()),
        "Returns": "several a pulse" if info["multiple_returns"] else "one a pulse",
        "Colour": f"{info['colour_bits']} bits" if info["colour_bits"] else "",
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
    return aligned(rows, info["notes"]) + failures(info["failed"])


def aligned(rows: dict[str, str], notes: list[str]) -> list[str]:
    labelled = [*rows.items(), *(("Note", note) for note in notes)]
    return [f"{label:9}{text}" for label, text in labelled if text]


def _points(count: int, detected: dict[str, Any]) -> str:
    if not detected["area"]:
        return f"{count:,}"
    return f"{count:,} on {detected['area'] / 1e4:,.2f} ha, {format_significant(detected['density'], 3)}/m2"
