"""The page for the results of `compare`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from pc3d.io.folder import COMPARISON_FILE
from pc3d.io.results import StoredResult, read_json, read_result_table
from pc3d.reporting.page import backdrops, charts, crowns, markup, segmentation, wording
from pc3d.reporting.page.document import Page, Side
from pc3d.reporting.page.evaluation import error_note
from pc3d.reporting.page.wording import number, title_of

_SIDES = "first", "second"
_OUTCOMES = "matched", "only_first", "only_second", "split", "merged"


def comparison_page(folder: Path, ortho: Path | None) -> Page:
    about = read_json(folder / COMPARISON_FILE, *_SIDES, *_OUTCOMES, "findings", "errors")
    numbers = (f"{side}_{name}" for side in _SIDES for name in ("tree_id", "x", "y"))
    pairs, left_out = read_result_table(folder / "pairs.csv", *numbers), list[str]()
    stored = {side: StoredResult.read(folder / side) for side in _SIDES}
    trees = {side: one.trees() for side, one in stored.items()}
    with ThreadPoolExecutor(1) as pool:
        views = [pool.submit(crowns.side_views, stored[one], trees[one], 0.4) for one in _SIDES]
        pictures = [
            *backdrops.canopy(stored["first"], "First canopy"),
            *backdrops.canopy(stored["second"], "Second canopy"),
            *backdrops.difference(folder / "chm_difference.tif", stored["first"].frame),
            *backdrops.orthophotos(stored["first"], ortho, left_out),
        ]
        sides = [
            Side(
                side.capitalize(),
                f"{side}_",
                pd.Index(trees[side]["tree_id"]).get_indexer(pairs[f"{side}_tree_id"]),
                crowns.outlines(stored[side], trees[side]),
                view.result(),
            )
            for side, view in zip(_SIDES, views, strict=True)
        ]
    runs = [one.run for one in stored.values()]
    named = about["first"], about["second"], about["settings"], *(one["input"] for one in runs)
    findings, notes = (wording.without_folders(about[key], *named) for key in ("findings", "notes"))
    first, second = (wording.name_of(about[side]) for side in _SIDES)
    spreads = (
        charts.histogram(title_of(name), {side: one[name] for side, one in trees.items()})
        for name in ("height_m", "crown_diameter_m")
    )
    return Page(
        "Comparison, tree by tree",
        f"Two surveys of {first}" if first == second else f"{first} and {second}",
        f"On the {about['area_m2'] / 1e4:,.2f} ha that both cover, the first has "
        f"{about['trees_first']:,} trees and the second {about['trees_second']:,}.",
        pairs,
        sides,
        stored["first"].frame,
        [
            max(map(segmentation.warning, runs)),
            markup.section("Findings", markup.sentences(findings), style="findings"),
            markup.figures({wording.label_of(one): number(about[one]) for one in _OUTCOMES}),
        ],
        [
            _agreement(about, pairs[pairs["outcome"] == "matched"]),
            _detection(about),
            markup.section("Sizes", markup.side_by_side(*spreads)),
        ],
        [
            markup.section("Notes", markup.sentences(notes)),
            _surveys(about, runs),
            markup.section("Settings", markup.facts(wording.settings_of(about["settings"]))),
        ],
        pictures,
        left_out=left_out,
    )


def _agreement(about: dict[str, Any], matched: pd.DataFrame) -> str:
    errors = {name: one for name, one in about["errors"].items() if one}
    plots = (
        charts.scatter(
            title_of(name),
            matched[f"first_{name}"],
            matched[f"second_{name}"],
            ("First", "Second"),
            error_note(one),
        )
        for name, one in errors.items()
    )
    measures = {title_of(name): one for name, one in errors.items()} | {
        "Canopy model (m)": about["canopy_model"],
        "Height on the second's own terrain (m)": about["own_terrain"],
    }
    rows = (
        (
            name,
            number(one["bias"], "+.2f"),
            *(number(one.get(key), ".2f") for key in ("rmse", "r2")),
            f"{one['cells']:,} cells" if "cells" in one else f"{one['trees']:,} trees",
        )
        for name, one in measures.items()
        if one
    )
    return markup.section(
        "Agreement",
        markup.side_by_side(*plots, style="row narrow"),
        markup.table(("Second less first", "Bias", "RMSE", "R²", "Over"), rows),
    )


def _detection(about: dict[str, Any]) -> str:
    rows = (
        (
            name.capitalize(),
            *(number(one[key]) for key in (*_SIDES, "matched")),
            number(one["detected"], ".0%"),
        )
        for name, one in (about["by_height"] | about["by_layer"]).items()
    )
    scores = (
        (side.capitalize(), *(number(one[key], ".2f") for key in ("precision", "recall", "f1")))
        for side in _SIDES
        if (one := (about["reference"] or {}).get(side))
    )
    tables = (
        markup.table(("Trees", "First", "Second", "Matched", "Detected"), rows),
        markup.table(("Against the reference", "Precision", "Recall", "F1"), scores),
    )
    return markup.section("Detection", markup.side_by_side(*tables))


def _surveys(about: dict[str, Any], runs: list[dict[str, Any]]) -> str:
    first, second = map(segmentation.survey_facts, runs)
    east, north, up = (number(one, "+.2f") for one in about["shift_m"])
    text = f"The second survey is moved {east} m east, {north} m north and {up} m up."
    rows = ((name, value, second.get(name, "")) for name, value in first.items())
    return markup.section(
        "Surveys", markup.paragraph(text), markup.table(("", "First", "Second"), rows)
    )
