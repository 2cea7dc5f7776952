"""The report on the results of `segment`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from pc3d.io.records import RunRecord
from pc3d.io.results import StoredResult, read_result_table
from pc3d.io.staging import EVALUATION_FILE
from pc3d.profile import format_significant
from pc3d.reporting.page import basemaps, charts, elements, evaluation, formatting, tree_shapes
from pc3d.reporting.page.document import ReportPage, TreeSet
from pc3d.reporting.page.encoding import count_decimals
from pc3d.reporting.page.formatting import column_title, format_number
from pc3d.reporting.summary import M2_PER_HECTARE, MAX_FAILURES_SHOWN, format_hectares


def segmentation_page(folder: Path, ortho: Path | None) -> ReportPage:
    """Return the report for a segmentation. `ortho` is the new path of a moved orthophoto."""
    result = StoredResult.read(folder)
    run, trees = result.run, result.trees()
    with ThreadPoolExecutor(1) as pool:  # reading the points takes longest, so it starts first
        side_views = pool.submit(tree_shapes.encode_side_views, result, trees, share=1)
        orthophotos, omissions = basemaps.orthophotos(result, ortho)
        canopy = basemaps.height_raster(folder / "chm.tif", result.frame, "Canopy height")
        outlines = tree_shapes.encode_outlines(result, trees)
    sizes = charts.size_section({"": trees}, [*charts.SIZES, "dbh_cm"])
    sections = [sizes, _label_section(trees), _plot_section(folder / "plots.csv")]
    missed_xy = np.empty((0, 2))
    if (folder / EVALUATION_FILE).is_file():
        scores, matches = evaluation.read_evaluation(folder)
        sections.append(evaluation.score_sections(scores, matches))
        by_tree = matches.dropna(subset="tree_id").drop_duplicates("tree_id").set_index("tree_id")
        trees["outcome"] = trees["tree_id"].map(by_tree["outcome"])
        missed_xy = matches.query("outcome == 'missed'")[["reference_x", "reference_y"]].to_numpy()
    return ReportPage(
        kind="Tree inventory",
        title=formatting.input_name(run["input"]),
        subtitle=f"Processed on {run['date'][:10]}" if "date" in run else "",
        table=trees,
        tree_sets=[TreeSet("", "", np.arange(len(trees)), outlines, side_views.result())],
        frame=result.frame,
        above_map=[failure_warning([run]), _key_figures(run, trees)],
        below_map=sections,
        below_table=[
            _note_section(run),
            elements.section("Survey", elements.definition_list(survey_facts(run))),
            formatting.settings_section(run["settings"]),
        ],
        basemaps=orthophotos + canopy,
        missed_xy=missed_xy,
        omissions=omissions,
    )


def failure_warning(runs: list[RunRecord]) -> str:
    """Return a warning if a file or a tile failed in any of the runs."""
    text = "These results are incomplete, because parts of the survey failed. See the notes below."
    return elements.paragraph(text, "warning") if any(run.get("failed") for run in runs) else ""


def survey_facts(run: RunRecord) -> dict[str, str]:
    """Return the names and values that describe the input of a run."""
    detected, file_count = run["detected"], len(run.get("inputs", []))
    name, density = formatting.input_name(run["input"]), format_significant(detected["density"], 3)
    facts = {
        "Input": f"{name} ({file_count:,} files)" if file_count > 1 else name,
        "Points": format_number(run["counts"]["points"]),
        "Density": f"{density} points/m²" if detected["area"] else "",
        "Coordinate system": detected["crs"] or "not stated",
        "Unit of x and y": detected["xy_unit"],
        "Unit of ground z": detected["z_unit"],
        "Segmented by": f"pc3d {run['pc3d_version']}",
    }
    if fit := run.get("allometry_fit"):
        facts["DBH fitted to"] = f"{fit['matched']:,} field stems"
        facts["DBH error (RMSE)"] = f"{fit['held_out_rmse_cm']:.1f} cm on stems left out of the fit"
    return facts


def _note_section(run: RunRecord) -> str:
    failures = run.get("failed", [])[:MAX_FAILURES_SHOWN]
    notes = [f"Missing: {failure}" for failure in failures] + run.get("notes", [])
    # The path of a file that failed is stored only at the start of its message.
    failed_paths = [failure.partition(": ")[0] for failure in failures]
    paths = [failed_paths, run["input"], run.get("inputs"), run["settings"]]
    return elements.section("Notes", elements.bullet_list(formatting.strip_folders(notes, paths)))


def _key_figures(run: RunRecord, trees: pd.DataFrame) -> str:
    figures, heights = {"trees found": f"{len(trees):,}"}, trees["height_m"].dropna()
    if area := run.get("area_m2", run["detected"]["area"]):
        figures["area surveyed"] = format_hectares(area)
        figures["trees per hectare"] = f"{len(trees) / area * M2_PER_HECTARE:,.0f}"
    if len(heights):
        figures["median height"] = f"{heights.median():.1f} m"
        figures["tallest tree"] = f"{heights.max():.1f} m"
    if len(heights) < len(trees):
        figures["trees without a height"] = f"{len(trees) - len(heights):,}"
    return elements.key_figures(figures)


def _label_section(trees: pd.DataFrame) -> str:
    names = [name for name in ("species", "health") if name in trees and trees[name].notna().any()]
    tables = []
    for name in names:
        groups = trees["height_m"].groupby(trees[name], dropna=False).agg(["size", "median"])
        rows = []
        for label, count, height in groups.sort_values("size", ascending=False).itertuples():
            text = "no label" if pd.isna(label) else formatting.label_text(label)
            share = f"{count / len(trees):.0%}"
            rows.append([text, f"{count:,}", share, format_number(height, ".1f")])
        tables.append(elements.table((name.title(), "Trees", "Share", "Median height (m)"), rows))
    return elements.section(" and ".join(names).capitalize(), elements.columns(tables))


def _plot_section(path: Path) -> str:
    if not path.is_file():
        return ""
    plots = read_result_table(path).fillna({"species": "all"})
    for name in plots.select_dtypes("number"):
        spec = f",.{count_decimals(plots[name].to_numpy(float))}f"
        plots[name] = [format_number(value, spec) for value in plots[name]]
    rows = plots.fillna("").astype(str).itertuples(index=False)
    return elements.section("Plots", elements.table(list(map(column_title, plots)), rows))
