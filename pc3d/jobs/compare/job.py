"""The `compare` job: segment two surveys, pair their trees and measure how well they agree."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from pc3d import __version__, progress
from pc3d.errors import Pc3dError, StoppedError
from pc3d.evaluation.matching import MatchOptions, match_trees
from pc3d.evaluation.metrics import check_overlap
from pc3d.evaluation.prediction import Prediction, prediction_from_result
from pc3d.evaluation.reference import Reference, read_reference
from pc3d.evaluation.scores import score_matching
from pc3d.io.frame import METRE, Frame
from pc3d.io.inputs import Source
from pc3d.io.mosaic import Mosaic
from pc3d.io.paths import move
from pc3d.io.rasters import write_raster
from pc3d.io.records import FORMAT_VERSION
from pc3d.io.staging import (
    COMPARISON_FILE,
    REPORT_FILE,
    RUN_FILE,
    UNFINISHED_PREFIX,
    Staging,
    result_folder,
)
from pc3d.io.tables import append_csv, write_layer
from pc3d.jobs.compare import agreement
from pc3d.jobs.compare.pairing import SIDES, pair_trees
from pc3d.jobs.compare.segmenting import segment_both
from pc3d.jobs.compare.sides import ComparedInput, CompareOptions, open_compared_input
from pc3d.jobs.report import report
from pc3d.options import with_two_sources_and_options
from pc3d.result import Segmentation

_FILES = "pairs.csv", "pairs.gpkg", "chm_difference.tif"
_SMALL_BIAS, _LARGE_BIAS = 0.5, 2  # metres of tree height


@dataclass(frozen=True)
class Comparison:
    """The result of `pc3d.compare`. Both surveys are in the coordinates of the first.

    Attributes:
        scores: The content of `comparison.json`.
        pairs: The table of paired and unpaired trees, as in `pairs.csv`.
        first: The segmentation of the first survey.
        second: The segmentation of the second survey.
        difference: The second survey's canopy height model minus the first's.
        folder: The output folder, if the job wrote one.
    """

    scores: dict[str, Any]
    pairs: pd.DataFrame = field(repr=False)
    first: Segmentation = field(repr=False)
    second: Segmentation = field(repr=False)
    difference: Mosaic = field(repr=False)
    folder: Path | None


@with_two_sources_and_options(CompareOptions)
def compare(lidar: Source, photogrammetry: Source, options: CompareOptions) -> Comparison:
    """Compare two surveys of one stand, tree by tree.

    Each survey is a cloud, a folder of clouds, or the folder of a result. The keywords are the
    options of `pc3d compare`. Files are written only if `output` is given.
    """
    inputs = open_compared_input(lidar, "first"), open_compared_input(photogrammetry, "second")
    stopwatch, folder = progress.Stopwatch(), Path(options.output) if options.output else None
    _read_reference(options, Frame())  # so that a bad file fails at once
    with _open_folders(inputs, options) as (staging, work):
        surveys = segment_both(inputs, options, work)
        stopwatch.lap("segment")
        progress.report("Comparing", 0)
        first, second = (
            replace(survey.result, folder=folder and folder / side)
            for survey, side in zip(surveys, SIDES, strict=True)
        )
        predictions = prediction_from_result(first), prediction_from_result(second)
        coverages = [survey.rasters["scanned"] for survey in surveys]
        shared = agreement.raster_difference(coverages[0], coverages[1])
        area = sum(np.isfinite(patch.read()).sum() for patch in shared.patches) * shared.cell**2
        if not area:
            raise Pc3dError(f"{inputs[0].name} and {inputs[1].name} cover no common ground")
        pairs, crowns = _pair_table((first, second), predictions, coverages)
        reference = _read_reference(options, surveys[0].frame)
        scores = {
            "format_version": FORMAT_VERSION,
            "pc3d_version": __version__,
            "command": "compare",
            "first": inputs[0].name,
            "second": inputs[1].name,
            "shift_m": second.run["shift_m"],
            "area_m2": float(area),
            **agreement.tree_agreement(pairs),
            "canopy_model": agreement.canopy_agreement(first.chm, second.chm),
            "reference": reference and _score_both(predictions, coverages, reference),
        }
        own_settings = {name: options.as_json()[name] for name in ("output", "shift", "reference")}
        scores["findings"] = agreement.findings(scores)
        scores["notes"] = [*_notes(first, second, scores), *(reference.notes if reference else ())]
        scores["settings"] = first.run["settings"] | own_settings
        difference = agreement.raster_difference(first.chm, second.chm)
        if staging:
            _write(staging, work, pairs, crowns, difference, surveys[0].frame)
        stopwatch.lap("compare")
        scores["files"] = [*staging.files] if staging else []
        scores["seconds"] = stopwatch.as_json()
        if staging:
            text = json.dumps(scores, indent=2) + "\n"
            staging.path_for(COMPARISON_FILE).write_text(text, encoding="utf-8")
    if folder:
        progress.report("Writing the report", 0)
        report(folder)
    return Comparison(scores, pairs, first, second, difference, folder)


@contextmanager
def _open_folders(
    inputs: tuple[ComparedInput, ComparedInput], options: CompareOptions
) -> Iterator[tuple[Staging | None, Path]]:
    """Yield where the results are staged, and where the two segmentations are made and resumed."""
    if options.output is None:
        with tempfile.TemporaryDirectory() as folder:
            yield None, Path(folder)
        return
    protected = [options.reference, options.area, options.dtm]
    protected += [path for compared in inputs for path in compared.files()]
    names = [*_FILES, REPORT_FILE, *(f"{side}/{RUN_FILE}" for side in SIDES)]
    output = Path(options.output)
    work = output / f"{UNFINISHED_PREFIX}sides"
    with result_folder(output, names, options.overwrite, protected, COMPARISON_FILE) as staging:
        try:
            yield staging, work
        except Pc3dError as error:
            if not isinstance(error, StoppedError):
                shutil.rmtree(work, ignore_errors=True)
            raise
        shutil.rmtree(work, ignore_errors=True)


def _is_in_both(coverages: list[Mosaic], trees: pd.DataFrame) -> np.ndarray:
    x, y = trees["x"].to_numpy(), trees["y"].to_numpy()
    return np.isfinite(coverages[0].nearest(x, y) + coverages[1].nearest(x, y))


def _pair_table(
    results: tuple[Segmentation, Segmentation],
    predictions: tuple[Prediction, Prediction],
    coverages: list[Mosaic],
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table of pairs where both surveys have data, and a crown for each row."""
    first, second = predictions
    rows = pair_trees(first.trees, second.trees, (first.crowns(), second.crowns()))
    # A row without a tree of one survey has the index -1 there, which takes the appended value.
    is_shared = np.append(_is_in_both(coverages, first.trees), False)[rows["first"]]
    is_shared |= np.append(_is_in_both(coverages, second.trees), False)[rows["second"]]
    rows = rows[rows["group"].isin(rows["group"][is_shared])].reset_index(drop=True)

    table = pd.DataFrame({"outcome": rows["outcome"], "group": pd.factorize(rows["group"])[0] + 1})
    nullable = {"tree_id": "Int64", "points": "Int64", "at_edge": "boolean"}
    trees, crowns = [], []
    for result, side in zip(results, SIDES, strict=True):
        paired = result.trees.astype(nullable).reindex(rows[side]).reset_index(drop=True)
        trees.append(paired.add_prefix(f"{side}_"))
        crowns.append(np.array([*result.crowns, None])[rows[side]])
    # A row is placed at the first survey's tree, unless there is none or that tree was split.
    uses_second = ((rows["first"] < 0) | (rows["outcome"] == "split")).to_numpy()
    for axis in "xy":
        table[axis] = np.where(uses_second, trees[1][f"second_{axis}"], trees[0][f"first_{axis}"])
    return pd.concat([table, *trees], axis=1), np.where(uses_second, crowns[1], crowns[0])


def _read_reference(options: CompareOptions, frame: Frame) -> Reference | None:
    if options.reference is None:
        return None
    reference = read_reference(options.reference, frame=frame, named=options.named_columns)
    if reference.kind == "points":
        raise Pc3dError(
            f"{reference.name}: labelled points belong to one survey; give stems, crowns or boxes"
        )
    return reference


def _score_both(
    predictions: tuple[Prediction, Prediction], coverages: list[Mosaic], reference: Reference
) -> dict[str, Any]:
    check_overlap(predictions[0], reference)
    is_scored, scores = _is_in_both(coverages, reference.trees), {}
    for prediction, side in zip(predictions, SIDES, strict=True):
        matching = match_trees(prediction, reference, MatchOptions())
        is_listed = _is_in_both(coverages, prediction.trees)
        scores[side] = score_matching(matching, is_scored, is_listed).as_json()
    return scores


def _notes(first: Segmentation, second: Segmentation, scores: dict[str, Any]) -> list[str]:
    notes = [f"First: {note}" for note in first.run["notes"]]
    notes += [f"Second: {note}" for note in second.run["notes"]]
    on_own, on_first = scores["own_terrain"], scores["errors"]["height_m"]
    agrees_on_own = on_own and on_own["trees"] and abs(on_own["bias"]) < _SMALL_BIAS
    if agrees_on_own and on_first and abs(on_first["bias"]) > _LARGE_BIAS:
        notes.append(
            "The heights agree on the second survey's own terrain, but not on the terrain of the "
            "first survey. Check --shift."
        )
    if second.run["detected"]["multiple_returns"] and not first.run["detected"]["multiple_returns"]:
        notes.append(
            "The terrain comes from the first survey, but only the second survey has the several "
            "returns of a laser. Try the two surveys swapped."
        )
    return notes


def _write(
    staging: Staging,
    work: Path,
    pairs: pd.DataFrame,
    crowns: np.ndarray,
    difference: Mosaic,
    frame: Frame,
) -> None:
    columns, layer_columns = {}, {}
    for name, values in pairs.items():
        is_float = values.dtype.kind == "f"
        columns[name] = values.to_numpy() if is_float else values.to_numpy(object, na_value=None)
        # In a map layer, only floating-point numbers can be blank.
        is_whole = values.dtype.kind in "ib"
        layer_columns[name] = values.to_numpy(float, na_value=np.nan) if is_whole else columns[name]
    table, layer, raster = map(staging.path_for, _FILES)
    with ThreadPoolExecutor(1) as pool:
        raster_written = pool.submit(write_raster, raster, difference, frame.crs, METRE)
        append_csv(table, columns)
        write_layer(layer, "pairs", "Polygon", shapely.to_wkb(crowns), layer_columns, frame.crs)
        raster_written.result()
    for side in SIDES:
        for path in sorted(filter(Path.is_file, (work / side).rglob("*"))):
            move(path, staging.path_for(path.relative_to(work).as_posix()))
