"""The report on the results of `compare`."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from pc3d.io.records import ComparisonRecord
from pc3d.io.results import StoredResult, read_result_table
from pc3d.io.schema import read_json
from pc3d.io.staging import COMPARISON_FILE
from pc3d.reporting.page import basemaps, charts, elements, formatting, tree_shapes
from pc3d.reporting.page.document import ReportPage, TreeSet
from pc3d.reporting.page.formatting import column_title, format_number
from pc3d.reporting.page.segmentation import failure_warning, survey_facts
from pc3d.reporting.score_summary import SCORE_HEADINGS, score_rows
from pc3d.reporting.summary import format_hectares

_SURVEYS = "first", "second"
_SIDE_VIEW_SHARE = 0.4  # each survey's part of the page's limit on points


def comparison_page(folder: Path, ortho: Path | None) -> ReportPage:
    """Return the report for a comparison. `ortho` is the new path of a moved orthophoto."""
    scores = read_json(folder / COMPARISON_FILE, ComparisonRecord)
    required = [f"{survey}_{column}" for survey in _SURVEYS for column in ("tree_id", "x", "y")]
    pairs = read_result_table(folder / "pairs.csv", *required)
    results = {survey: StoredResult.read(folder / survey) for survey in _SURVEYS}
    trees = {survey: result.trees() for survey, result in results.items()}
    frame, maps, tree_sets = results["first"].frame, [], []
    with ThreadPoolExecutor(1) as pool:  # reading the points takes longest, so it starts first
        side_views = [
            pool.submit(tree_shapes.encode_side_views, result, trees[survey], _SIDE_VIEW_SHARE)
            for survey, result in results.items()
        ]
        for survey, result in results.items():
            title = f"Canopy height, {survey} survey"
            maps += basemaps.height_raster(result.folder / "chm.tif", result.frame, title)
        difference = folder / "chm_difference.tif"
        maps += basemaps.height_raster(difference, frame, "Second minus first", signed=True)
        orthophotos, omissions = basemaps.orthophotos(results["first"], ortho)
        for survey, views in zip(_SURVEYS, side_views, strict=True):
            indices = pd.Index(trees[survey]["tree_id"]).get_indexer(pairs[f"{survey}_tree_id"])
            outlines = tree_shapes.encode_outlines(results[survey], trees[survey])
            tree_set = TreeSet(survey.title(), f"{survey}_", indices, outlines, views.result())
            tree_sets.append(tree_set)
    runs = [result.run for result in results.values()]
    paths = [scores["first"], scores["second"], scores["settings"], *(run["input"] for run in runs)]
    findings = elements.bullet_list(formatting.strip_folders(scores["findings"], paths))
    notes = elements.bullet_list(formatting.strip_folders(scores["notes"], paths))
    first, second = formatting.input_name(scores["first"]), formatting.input_name(scores["second"])
    return ReportPage(
        kind="Comparison, tree by tree",
        title=f"Two surveys of {first}" if first == second else f"{first} and {second}",
        subtitle=f"On the {format_hectares(scores['area_m2'])} that both surveys cover, the first "
        f"has {scores['trees_first']:,} trees and the second has {scores['trees_second']:,}.",
        table=pairs,
        tree_sets=tree_sets,
        frame=frame,
        above_map=[
            failure_warning(runs),
            elements.section("Findings", findings, css_class="findings"),
            _outcome_figures(scores),
        ],
        below_map=[
            _agreement_section(scores, pairs[pairs["outcome"] == "matched"]),
            _detection_section(scores),
            charts.size_section(trees, charts.SIZES),
        ],
        below_table=[
            elements.section("Notes", notes),
            _survey_section(scores, survey_facts(runs[0]), survey_facts(runs[1])),
            formatting.settings_section(scores["settings"]),
        ],
        basemaps=maps + orthophotos,
        omissions=omissions,
    )


def _outcome_figures(scores: Mapping[str, Any]) -> str:
    keys = "matched", "only_first", "only_second", "split", "merged"
    return elements.key_figures({formatting.label_text(key): f"{scores[key]:,}" for key in keys})


def _agreement_section(scores: ComparisonRecord, matched: pd.DataFrame) -> str:
    plots = charts.error_plots(matched, scores["errors"], {"First": "first_", "Second": "second_"})
    errors: dict[str, Any] = {column_title(name): error for name, error in scores["errors"].items()}
    errors["Canopy height model (m)"] = scores["canopy_model"]
    errors["Height above the second survey's own terrain (m)"] = scores["own_terrain"]
    rows = []
    for title, error in errors.items():
        if error:
            bias = format_number(error["bias"], "+.2f")
            rmse, r2 = (format_number(error.get(key), ".2f") for key in ("rmse", "r2"))
            noun = "cells" if "cells" in error else "trees"
            rows.append([title, bias, rmse, r2, f"{error[noun]:,} {noun}"])
    table = elements.table(("Second minus first", "Bias", "RMSE", "R²", "Based on"), rows)
    terms = elements.paragraph("Bias is the mean of the differences. RMSE is their typical size.")
    return elements.section("Agreement", elements.columns(plots, "columns narrow"), table, terms)


def _detection_section(scores: ComparisonRecord) -> str:
    rows = []
    for name, group in (scores["by_height"] | scores["by_layer"]).items():
        counts = [f"{count:,}" for count in (group["first"], group["second"], group["matched"])]
        rows.append([name.capitalize(), *counts, format_number(group["detected"], ".0%")])
    detection = elements.table(("Trees", "First", "Second", "Matched", "Share matched"), rows)
    surveys = {name.title(): score for name, score in (scores["reference"] or {}).items()}
    headings = "Against the reference", *SCORE_HEADINGS[1:]
    accuracy = elements.table(headings, score_rows(surveys, decimals=2))
    return elements.section("Detection", elements.columns([detection, accuracy]))


def _survey_section(scores: ComparisonRecord, first: dict[str, str], second: dict[str, str]) -> str:
    east, north, up = (format_number(shift, "+.2f") for shift in scores["shift_m"])
    text = f"The second survey was moved {east} m east, {north} m north and {up} m up."
    rows = [(name, value, second.get(name, "")) for name, value in first.items()]
    table = elements.table(("", "First", "Second"), rows)
    return elements.section("Surveys", elements.paragraph(text), table)
