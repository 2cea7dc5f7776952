"""The scores of `evaluate`: as sections of a segmentation's report, or as a report of their own."""

from pathlib import Path

import numpy as np
import pandas as pd

from pc3d.io.frame import Frame
from pc3d.io.records import EvaluationRecord
from pc3d.io.results import read_evaluation_record, read_result_table
from pc3d.reporting.page import charts, elements
from pc3d.reporting.page.document import ReportPage, TreeSet
from pc3d.reporting.page.formatting import file_name, format_number, settings_section
from pc3d.reporting.score_summary import SCORE_HEADINGS, score_rows


def read_evaluation(folder: Path) -> tuple[EvaluationRecord, pd.DataFrame]:
    """Return the scores and the table of matches that `evaluate` wrote in a folder."""
    scores, path = read_evaluation_record(folder), folder / "matches.csv"
    return scores, read_result_table(path, "tree_id", "x", "y", "reference_x", "reference_y")


def evaluation_page(folder: Path) -> ReportPage:
    """Return the report for a folder that holds only an evaluation."""
    scores, matches = read_evaluation(folder)
    figures = {
        "F1": format_number(scores["f1"], ".2f"),
        "of found trees are right": format_number(scores["precision"], ".0%"),
        "of reference trees are found": format_number(scores["recall"], ".0%"),
    }
    for outcome in "matched", "missed", "extra":
        figures[f"{outcome} trees"] = f"{(matches['outcome'] == outcome).sum():,}"
    reference = matches.filter(regex="^reference_")
    reference.columns = reference.columns.str.removeprefix("reference_")
    sizes = charts.size_section({"reference": reference, "found": matches}, charts.SIZES)
    no_shapes = np.full(len(matches), -1)
    return ReportPage(
        kind="Accuracy of a tree inventory",
        title=f"Scores against {file_name(scores['reference_file'])}",
        subtitle=f"The reference has {scores['reference']:,} trees, given as {scores['kind']}.",
        table=matches,
        tree_sets=[TreeSet("Found", "", no_shapes), TreeSet("Reference", "reference_", no_shapes)],
        frame=Frame.from_json(scores["frame"]) if "frame" in scores else Frame(),
        above_map=[elements.key_figures(figures)],
        below_map=[score_sections(scores, matches), sizes],
        below_table=[settings_section(scores["settings"])],
    )


def score_sections(scores: EvaluationRecord, matches: pd.DataFrame) -> str:
    """Return the section on accuracy, after the ranking of methods if there is one."""
    text = (
        f"The trees were scored against {scores['reference']:,} reference trees ({scores['kind']}) "
        f"in {file_name(scores['reference_file'])}. Precision is the share of found trees that are "
        "right. Recall is the share of reference trees that were found. F1 combines the two, and "
        f"is 1 at best. Shifted at random, the same trees score an F1 of {scores['chance_f1']:.2f}."
    )
    if outside := scores.get("reference_outside"):
        text += f" {outside:,} reference trees lie outside the cloud, and are left out."
    classes = scores["by_height"] | scores["by_layer"]
    groups = {"All trees": scores} | {name.capitalize(): group for name, group in classes.items()}
    table = elements.table(SCORE_HEADINGS, score_rows(groups, decimals=2))
    errors = {
        "height_m": scores["height_error_m"],
        "crown_diameter_m": scores["crown_diameter_error_m"],
    }
    plots = charts.error_plots(matches, errors, {"Reference": "reference_", "Found": ""})
    html = elements.section("Accuracy", elements.paragraph(text), table, elements.columns(plots))
    if methods := {entry["method"]: entry for entry in scores.get("ranking", []) if "f1" in entry}:
        ranking = elements.table(SCORE_HEADINGS, score_rows(methods, decimals=2))
        remark = elements.paragraph("The rest of this page shows the results of the best method.")
        html = elements.section("Methods", ranking, remark) + html
    return html
