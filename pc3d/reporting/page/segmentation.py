"""The page for the results of `segment`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pc3d.io.folder import EVALUATION_FILE
from pc3d.io.results import StoredResult, read_result_table
from pc3d.profile import format_significant
from pc3d.reporting.page import backdrops, charts, crowns, evaluation, markup, wording
from pc3d.reporting.page.document import Page, Side
from pc3d.reporting.page.packing import decimals_of
from pc3d.reporting.page.wording import number, title_of

_SPREADS = "height_m", "crown_diameter_m", "dbh_cm"


def segmentation_page(folder: Path, ortho: Path | None) -> Page:
    stored = StoredResult.read(folder)
    run, trees, left_out = stored.run, stored.trees(), list[str]()
    with ThreadPoolExecutor(1) as pool:  # the points take longest
        views = pool.submit(crowns.side_views, stored, trees)
        pictures = backdrops.orthophotos(stored, ortho, left_out) + backdrops.canopy(stored)
        outlines = crowns.outlines(stored, trees)
        side = Side("", "", np.arange(len(trees)), outlines, views.result())
    spreads = (
        charts.histogram(title_of(name), {"": trees[name]}) for name in _SPREADS if name in trees
    )
    between = [markup.section("Sizes", markup.side_by_side(*spreads)), _kinds(trees)]
    between.append(_plots(folder / "plots.csv"))
    missed = np.empty((0, 2))
    if (folder / EVALUATION_FILE).is_file():
        scores, matches = evaluation.read(folder)
        between.append(evaluation.scores_section(scores, matches))
        outcomes = matches.dropna(subset="tree_id").drop_duplicates("tree_id").set_index("tree_id")
        trees["outcome"] = trees["tree_id"].map(outcomes["outcome"])
        missed = matches.query("outcome == 'missed'")[["reference_x", "reference_y"]].to_numpy()
    return Page(
        "Tree inventory",
        wording.name_of(run.get("input")),
        f"Processed on {run['date'][:10]}" if "date" in run else "",
        trees,
        [side],
        stored.frame,
        [warning(run), markup.figures(_headline(run, trees))],
        between,
        [
            markup.section("Notes", markup.sentences(notes_of(run))),
            markup.section("Survey", markup.facts(survey_facts(run))),
            markup.section("Settings", markup.facts(wording.settings_of(run["settings"]))),
        ],
        pictures,
        missed,
        left_out,
    )


def warning(run: dict[str, Any]) -> str:
    text = "These results are incomplete: parts of the survey failed. The notes say which."
    return markup.paragraph(text * bool(run.get("failed")), "warning")


def notes_of(run: dict[str, Any]) -> list[str]:
    notes = [*(f"Missing: {one}" for one in run.get("failed", ())[:20]), *run.get("notes", ())]
    # A file that failed is named only at the start of its own message.
    failed = [one.partition(": ")[0] for one in run.get("failed", ())[:20]]
    named = (run.get(key) for key in ("input", "inputs", "settings"))
    return wording.without_folders(notes, failed, *named)


def survey_facts(run: dict[str, Any]) -> dict[str, str]:
    detected, files = run["detected"], len(run.get("inputs", ()))
    facts = {
        "Input": wording.name_of(run.get("input")) + f" ({files:,} files)" * (files > 1),
        "Points": number(run["counts"]["points"]),
        "Density": f"{format_significant(detected['density'], 3)} points/m²"
        if detected["area"]
        else "",
        "Coordinate system": detected["crs"] or "not stated",
        "Unit of x and y": detected["xy_unit"],
        "Unit of ground z": detected["z_unit"],
        "Segmented by": f"pc3d {run['pc3d_version']}",
    }
    if fit := run.get("allometry_fit"):
        facts["DBH fitted to"] = f"{fit['matched']:,} field stems"
        facts["DBH error (RMSE)"] = f"{fit['held_out_rmse_cm']:.1f} cm on stems left out"
    return facts


def _headline(run: dict[str, Any], trees: pd.DataFrame) -> dict[str, str]:
    hectares, heights = (
        run.get("area_m2", run["detected"]["area"]) / 1e4,
        trees["height_m"].dropna(),
    )
    values = {"trees found": number(len(trees))}
    if hectares:
        values["area surveyed"] = f"{hectares:,.2f} ha"
        values["trees a hectare"] = number(len(trees) / hectares, ",.0f")
    if len(heights):
        values["median height"] = f"{heights.median():.1f} m"
        values["tallest tree"] = f"{heights.max():.1f} m"
    if blank := len(trees) - len(heights):
        values["trees without a height"] = number(blank)
    return values


def _kinds(trees: pd.DataFrame) -> str:
    names = [name for name in ("species", "health") if name in trees and trees[name].notna().any()]
    tables = []
    for name in names:
        groups = trees["height_m"].groupby(trees[name], dropna=False).agg(["size", "median"])
        rows = (
            (
                "no label" if pd.isna(label) else wording.label_of(label),
                number(count),
                f"{count / len(trees):.0%}",
                number(height, ".1f"),
            )
            for label, count, height in groups.sort_values("size", ascending=False).itertuples()
        )
        tables.append(markup.table((title_of(name), "Trees", "Share", "Median height (m)"), rows))
    return markup.section(" and ".join(names).capitalize(), markup.side_by_side(*tables))


def _plots(path: Path) -> str:
    if not path.is_file():
        return ""
    plots = read_result_table(path)
    if "species" in plots:
        plots["species"] = plots["species"].fillna("all")
    for name in plots.select_dtypes("number"):
        form = f",.{decimals_of(plots[name].to_numpy(float))}f"
        plots[name] = [number(one, form) for one in plots[name]]
    rows = plots.fillna("").astype(str).itertuples(index=False)
    return markup.section("Plots", markup.table([*map(title_of, plots)], rows))
