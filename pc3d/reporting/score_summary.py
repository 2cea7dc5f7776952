"""The summaries that `evaluate`, `tune` and `compare` print."""

from collections.abc import Iterator, Mapping
from typing import Any

from pc3d.reporting.summary import format_hectares, format_rows, format_table

SCORE_HEADINGS = "", "Reference", "Found", "Matched", "Precision", "Recall", "F1"
_BAR_LENGTH = 40  # characters for an F1 of 1


def score_rows(groups: Mapping[str, Any], decimals: int = 3) -> Iterator[list[str]]:
    """Yield the cells under `SCORE_HEADINGS` for each group of trees."""
    for name, scores in groups.items():
        counts = [f"{scores[key]:,}" for key in ("reference", "found", "recalled")]
        rates = [scores[key] for key in ("precision", "recall", "f1")]
        yield [name, *counts, *("-" if rate is None else f"{rate:.{decimals}f}" for rate in rates)]


def score_table(groups: Mapping[str, Any]) -> list[str]:
    """Return a table of the counts, precision, recall and F1 of each group of trees."""
    return format_table(SCORE_HEADINGS, score_rows(groups))


def describe_evaluation(scores: Mapping[str, Any]) -> list[str]:
    """Return the summary of `evaluate`, from the content of `evaluation.json`."""
    reference = f"{scores['reference']:,} trees ({scores['kind']}) in {scores['reference_file']}"
    lines, notes = [f"Scored against {reference}", ""], [*scores.get("notes", ())]
    if ranking := scores.get("ranking"):
        lines += score_table({entry["method"]: entry for entry in ranking if "f1" in entry})
        lines += [f"Details of the best method, {ranking[0]['method']}:", ""]
        for entry in ranking:
            method = f"The method {entry['method']}"
            if "refusal" in entry:
                notes.append(f"{method} is left out: {entry['refusal']}.")
            elif entry["trained_on_it"]:
                notes.append(f"{method} was trained on this plot, so its score here is too high.")
    lines += score_table({"All": scores, **scores["by_height"], **scores["by_layer"]})
    rows = {
        "Chance": f"F1 {scores['chance_f1']:.3f} if the found trees are shifted at random",
        "Height": _describe_error(scores["height_error_m"], "m", "matched trees"),
        "Crown": _describe_error(scores["crown_diameter_error_m"], "m", "matched diameters"),
        "DBH": "\n".join(
            _describe_error(error, "cm", f"{source} diameters")
            for source in ("measured", "modelled")
            if (error := scores[f"{source}_dbh_error_cm"])
        ),
    }
    if scores["kind"] == "stems":
        notes.append(
            "Unmatched trees outside the stem map, or lower than every stem, are not counted."
        )
    if outside := scores["reference_outside"]:
        notes.append(f"{outside:,} reference trees lie outside the cloud, and are left out.")
    return lines + format_rows(rows, notes)


def _describe_error(error: Mapping[str, Any] | None, unit: str, sample: str) -> str:
    if not error:
        return ""
    spec = ".2f" if unit == "m" else ".1f"
    bias, rmse = f"{error['bias']:+z{spec}} {unit}", f"{error['rmse']:{spec}} {unit}"
    return f"bias {bias}, RMSE {rmse}, for {error['trees']:,} {sample}"


def describe_tuning(tuning: Mapping[str, Any], path: str) -> list[str]:
    """Return the summary of `tune`, with a bar for each value that was tried."""
    lines, notes, importance = [], [*tuning["notes"]], tuning["importance"]
    for name in sorted(tuning["sweeps"], key=importance.get, reverse=True):
        lines.append(f"--{name.replace('_', '-')} changes F1 by up to {importance[name]:.3f}")
        for value, f1 in tuning["sweeps"][name]:
            label = "auto" if value is None else f"{value:g}"
            marker = " <- chosen" if value == tuning["settings"].get(name) else ""
            lines.append(f"  {label:>6}  {f1:.3f} {'#' * round(_BAR_LENGTH * f1)}{marker}")
        lines.append("")
    rows = {
        "Default": f"F1 {tuning['default_f1']:.3f} with the default settings",
        "Tuned": f"F1 {tuning['tuned_f1']:.3f} with the best of {tuning['trials']} trials, "
        "on the trees used for tuning",
        "Held out": f"F1 {tuning['held_out_f1']:.3f} when one half of the plot is used for tuning "
        "and the other for scoring",
        "Written": f"{path}\nuse it with: pc3d segment INPUT --config {path}",
    }
    if tuning["held_out_f1"] <= tuning["default_f1"]:
        notes.append("Tuning did not beat the defaults on held-out trees, so expect no gain.")
    return lines + format_rows(rows, notes)


def describe_comparison(scores: Mapping[str, Any]) -> list[str]:
    """Return the summary of `compare`, from the content of `comparison.json`."""
    east, north, up = (f"{shift:+z.2f} m" for shift in scores["shift_m"])
    rows = {
        "Shift": f"the second survey was moved {east} east, {north} north and {up} up",
        "Area": f"{format_hectares(scores['area_m2'])} covered by both surveys",
        "Written": f"{scores['settings']['output']}; open report.html in that folder",
    }
    counts = [["All", *(f"{scores[key]:,}" for key in ("trees_first", "trees_second", "matched"))]]
    for name, group in (scores["by_height"] | scores["by_layer"]).items():
        counts.append([name, *(f"{group[key]:,}" for key in ("first", "second", "matched"))])
    errors = []
    for name, error in (scores["errors"] | {"canopy model": scores["canopy_model"]}).items():
        if error:
            r2 = "" if error["r2"] is None else f"{error['r2']:.3f}"
            errors.append([name, f"{error['bias']:+z.2f}", f"{error['rmse']:.2f}", r2])
    lines = [*format_rows(rows, scores["notes"]), ""]
    lines += format_table(("Trees", "First", "Second", "Matched"), counts)
    lines += format_table(("Second minus first", "Bias", "RMSE", "R2"), errors)
    if scores["reference"]:
        lines += score_table(scores["reference"])
    return lines + scores["findings"]
