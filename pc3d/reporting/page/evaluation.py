"""The scores of `evaluate`: as a part of a page, or as a page of their own."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pc3d.io.folder import EVALUATION_FILE
from pc3d.io.frame import Frame
from pc3d.io.results import read_json, read_result_table
from pc3d.reporting.page import charts, markup, wording
from pc3d.reporting.page.document import Page, Side
from pc3d.reporting.page.wording import number, title_of

_SIZES = "height", "crown_diameter"


def read(folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    scores = read_json(folder / EVALUATION_FILE, "reference_file", "f1", "by_height", "by_layer")
    numbers = "tree_id", "x", "y", "reference_x", "reference_y"
    return scores, read_result_table(folder / "matches.csv", *numbers)


def evaluation_page(folder: Path) -> Page:
    scores, matches = read(folder)
    nowhere = np.full(len(matches), -1)
    headline = {
        "F1": number(scores["f1"], ".2f"),
        "of found trees are right": number(scores["precision"], ".0%"),
        "of reference trees are found": number(scores["recall"], ".0%"),
    }
    for outcome in "matched", "missed", "extra":
        headline[outcome] = number(int((matches["outcome"] == outcome).sum()))
    spreads = (
        charts.histogram(
            title_of(name), {"reference": matches[f"reference_{name}"], "found": matches[name]}
        )
        for name in (f"{size}_m" for size in _SIZES)
    )
    return Page(
        "Accuracy of a tree inventory",
        f"Against {wording.file_name(scores['reference_file'])}",
        f"{scores['reference']:,} reference trees, given as {scores['kind']}",
        matches,
        [Side("Found", "", nowhere), Side("Reference", "reference_", nowhere)],
        Frame.from_json(scores["frame"]) if "frame" in scores else Frame(),
        [markup.figures(headline)],
        [scores_section(scores, matches), markup.section("Sizes", markup.side_by_side(*spreads))],
        [markup.section("Settings", markup.facts(wording.settings_of(scores["settings"])))],
    )


def scores_section(scores: dict[str, Any], matches: pd.DataFrame) -> str:
    groups = {"All trees": scores, **scores["by_height"], **scores["by_layer"]}
    text = (
        f"Scored against {scores['reference']:,} trees ({scores['kind']}) in "
        f"{wording.file_name(scores['reference_file'])}. Precision is the share of found trees "
        "that are right, recall the share of reference trees that are found, and F1 joins the two. "
        f"The same trees, shifted at random, score an F1 of {scores['chance_f1']:.2f}."
    )
    if outside := scores.get("reference_outside"):
        text += f" {outside:,} reference trees lie outside the cloud."
    plots = (
        charts.scatter(
            title_of(f"{size}_m"),
            matches[f"reference_{size}_m"],
            matches[f"{size}_m"],
            ("Reference", "Found"),
            error_note(error),
        )
        for size in _SIZES
        if (error := scores[f"{size}_error_m"])
    )
    table = _score_table({name.capitalize(): one for name, one in groups.items()})
    accuracy = markup.section(
        "Accuracy", markup.paragraph(text), table, markup.side_by_side(*plots)
    )
    if not (ran := {one["method"]: one for one in scores.get("ranking", ()) if "f1" in one}):
        return accuracy
    shown = markup.paragraph("The rest of this page is about the first of these.")
    return markup.section("Methods", _score_table(ran), shown) + accuracy


def _score_table(groups: dict[str, dict[str, Any]]) -> str:
    rows = (
        [
            name,
            *(number(one[key]) for key in ("reference", "found", "recalled")),
            *(number(one[key], ".2f") for key in ("precision", "recall", "f1")),
        ]
        for name, one in groups.items()
    )
    return markup.table(("", "Reference", "Found", "Matched", "Precision", "Recall", "F1"), rows)


def error_note(error: dict[str, Any]) -> str:
    note = f"bias {number(error['bias'], '+.2f')}, RMSE {number(error['rmse'], '.2f')}"
    return note + (f", R² {number(error['r2'], '.2f')}" if error.get("r2") is not None else "")
