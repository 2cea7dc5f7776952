"""The `compare` job."""

import json
import math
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
from pc3d.errors import IncompleteError, Pc3dError, StoppedError
from pc3d.evaluation.matching import MatchOptions, matcher_for
from pc3d.evaluation.metrics import check_overlap
from pc3d.evaluation.prediction import Prediction, prediction_from_result
from pc3d.evaluation.reference import read_reference
from pc3d.evaluation.scores import score
from pc3d.io.folder import (
    COMPARISON_FILE,
    REPORT_FILE,
    RUN_FILE,
    UNFINISHED_PREFIX,
    Staging,
    result_folder,
)
from pc3d.io.frame import METRE, Frame
from pc3d.io.inputs import Source, list_inputs
from pc3d.io.layers import Layer
from pc3d.io.mosaic import Mosaic
from pc3d.io.rasters import write_raster
from pc3d.io.tables import append_csv, write_layer
from pc3d.jobs.compare import agreement
from pc3d.jobs.compare.coregistration import MAX_SHIFT, ReferenceSurvey
from pc3d.jobs.compare.pairing import pair_trees
from pc3d.jobs.compare.sides import (
    ComparedInput,
    CompareOptions,
    header_extent,
    open_compared_input,
)
from pc3d.jobs.driver import Finished, Part, run_job
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.record import FORMAT_VERSION
from pc3d.jobs.report import report
from pc3d.jobs.segment import segmentation_of
from pc3d.options import with_two_sources_and_options
from pc3d.result import Segmentation

SIDES = "first", "second"
FILES = "pairs.csv", "pairs.gpkg", "chm_difference.tif"


@dataclass(frozen=True)
class Comparison:
    """The result of `pc3d.compare`. Both sides are in the first's coordinates."""

    scores: dict[str, Any]  # as in comparison.json
    pairs: pd.DataFrame = field(repr=False)  # as in pairs.csv
    first: Segmentation = field(repr=False)
    second: Segmentation = field(repr=False)
    difference: Mosaic = field(repr=False)  # of the canopy models: second less first
    folder: Path | None


@with_two_sources_and_options(CompareOptions)
def compare(lidar: Source, photogrammetry: Source, options: CompareOptions) -> Comparison:
    """Compare two surveys of one stand. Each is a cloud, a survey or a result's folder."""
    sides, clock = (
        (open_compared_input(lidar, "first"), open_compared_input(photogrammetry, "second")),
        progress.Clock(),
    )
    if options.reference is not None:
        read_reference(options.reference)  # so that a bad file fails at once
    with _folders(sides, options) as (staging, work):
        finished = _segment_both(sides, options, work)
        clock.lap("segment")
        progress.report("Comparing", 0)
        first, second = (
            segmentation_of(one, options.output and Path(options.output, name))
            for one, name in zip(finished, SIDES, strict=True)
        )
        found = prediction_from_result(first), prediction_from_result(second)
        masks = [one.gathered.measured["scanned"] for one in finished if one.gathered]
        pairs, crowns = _pairs((first, second), found, masks)
        both = agreement.raster_difference(*masks)
        area = sum(np.isfinite(one.read()).sum() for one in both.patches) * both.cell**2
        if not area:
            raise Pc3dError(f"{sides[0].name} and {sides[1].name} have no points in common ground")
        scores = {
            "format_version": FORMAT_VERSION,
            "pc3d_version": __version__,
            "command": "compare",
            **{name: side.name for name, side in zip(SIDES, sides, strict=True)},
            "shift_m": second.run["shift_m"],
            "area_m2": float(area),
            **agreement.tree_agreement(pairs),
            "canopy_model": agreement.canopy_agreement(first.chm, second.chm),
            "reference": _against_reference(found, masks, options),
        }
        scores |= {
            "findings": agreement.findings(scores),
            "notes": _notes(first, second, scores),
            "settings": first.run["settings"]
            | {name: options.as_json()[name] for name in ("output", "shift", "reference")},
        }
        difference = agreement.raster_difference(first.chm, second.chm)
        if staging:
            _write(staging, work, pairs, crowns, difference, finished[0].frame)
        clock.lap("compare")
        scores["files"] = [*staging.files] if staging else []
        scores["seconds"] = {
            name: round(one, 3)
            for name, one in {"total": clock.seconds.total(), **clock.seconds}.items()
        }
        if staging:
            staging.path_for(COMPARISON_FILE).write_text(
                json.dumps(scores, indent=2) + "\n", encoding="utf-8"
            )
    if options.output is not None:
        progress.report("Writing the report", 0)
        report(options.output, overwrite=options.overwrite)
    return Comparison(
        scores, pairs, first, second, difference, Path(options.output) if options.output else None
    )


@contextmanager
def _folders(
    sides: tuple[ComparedInput, ComparedInput], options: CompareOptions
) -> Iterator[tuple[Staging | None, Path]]:
    """Where the results are staged, and where the two segmentations are made and resumed."""
    if options.output is None:
        with tempfile.TemporaryDirectory() as folder:
            yield None, Path(folder)
        return
    read = [options.reference, *(one.path for side in sides for one in list_inputs(side.source))]
    names, work = (
        [*FILES, REPORT_FILE, *(f"{one}/{RUN_FILE}" for one in SIDES)],
        Path(options.output, f"{UNFINISHED_PREFIX}sides"),
    )
    with result_folder(options.output, names, options.overwrite, read, COMPARISON_FILE) as staging:
        try:
            yield staging, work
        except Pc3dError as error:
            if not isinstance(error, StoppedError):
                shutil.rmtree(work, ignore_errors=True)
            raise
        shutil.rmtree(work, ignore_errors=True)


def _segment_both(
    sides: tuple[ComparedInput, ComparedInput], options: CompareOptions, work: Path
) -> tuple[Finished, Finished]:
    def settings(number: int) -> SegmentOptions:
        side, own = sides[number], options.given()
        # The method is the user's; else that of a result; and the same for both.
        stored = next((one.method for one in sides if one.method), {})
        stored = stored if own.get("method", stored.get("method")) == stored.get("method") else {}
        kept = {name: one for name, one in own.items() if name not in ("shift", "reference")}
        terrain = {"ground", "dtm", "dtm_offset"}
        lent = {
            name: one
            for name, one in side.reading.items()
            if not (name in terrain and kept.keys() & terrain)
        }
        kept = lent | stored | kept
        if number:
            kept = {name: one for name, one in kept.items() if name not in ("dtm", "dtm_offset")}
        written = {"output": work / SIDES[number], "overwrite": True, "health": "none"}
        written |= {} if options.output else {"outputs": "dtm"}
        return SegmentOptions.from_keywords(kept | written)

    near = _near_second(sides, settings(0), settings(1), options)
    with progress.within("Segmenting the first", 0, 2):
        first = _whole(sides[0], settings(0), Part(near, measures=True))
    assert first.gathered
    frame, rasters, detected = first.frame, first.gathered.measured, first.run["detected"]
    if not detected["area"]:
        raise Pc3dError(f"{sides[0].name}: it has no usable points")
    has_terrain = any(np.isfinite(one.read()).any() for one in rasters["dtm"].patches)
    terrain = (work / "first/dtm.tif").absolute() if has_terrain else None
    beside = ReferenceSurvey(
        sides[0].name,
        frame,
        rasters["surface"],
        rasters["dtm"],
        terrain,
        options.given_shift,
        detected["normalised"],
    )
    with progress.within("Segmenting the second", 1, 2):
        return first, _whole(sides[1], settings(1), Part(None, frame, beside, measures=True))


def _near_second(
    sides: tuple[ComparedInput, ComparedInput],
    first: SegmentOptions,
    second: SegmentOptions,
    options: CompareOptions,
) -> Layer | None:
    """The area to limit the first to, if it reaches beyond the second."""
    ours, theirs = header_extent(sides[0], first), header_extent(sides[1], second)
    if not ours or not theirs:
        return None
    (own, frame), away = ours, math.hypot(*(one or 0 for one in options.given_shift[:2]))
    other = replace(theirs[0], reach=theirs[0].reach + away)
    extent = shapely.union_all(replace(own, reach=0).in_metres(frame))
    if not shapely.dwithin(
        extent, replace(other, reach=0).in_metres(frame), MAX_SHIFT + away
    ).any():
        raise other.elsewhere(frame, own.name, shapely.total_bounds(own.shapes))
    covered = shapely.union_all(other.in_metres(frame)).contains(extent)
    return None if covered or first.area else other


def _whole(side: ComparedInput, options: SegmentOptions, part: Part) -> Finished:
    finished = run_job(side.source, options, gather=True, part=part)
    try:
        finished.check(None)
    except IncompleteError as error:
        raise Pc3dError(f"{side.name}: {error}") from None
    return finished


def _in_both(masks: list[Mosaic], trees: pd.DataFrame) -> np.ndarray:
    x, y = trees["x"].to_numpy(), trees["y"].to_numpy()
    return np.isfinite(masks[0].nearest(x, y) + masks[1].nearest(x, y))


def _pairs(
    results: tuple[Segmentation, Segmentation],
    found: tuple[Prediction, Prediction],
    masks: list[Mosaic],
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and a crown for each row: the first's, but for the parts of a split one."""
    rows = pair_trees(found[0].trees, found[1].trees, (found[0].crowns(), found[1].crowns()))
    shared = (
        np.append(_in_both(masks, one.trees), False)[rows[side]]
        for one, side in zip(found, SIDES, strict=True)
    )
    rows = rows[rows["group"].isin(rows["group"][np.logical_or(*shared)])].reset_index(drop=True)
    kinds = {"tree_id": "Int64", "points": "Int64", "at_edge": "boolean"}
    first, second = (
        one.trees.astype(kinds).reindex(rows[side]).reset_index(drop=True).add_prefix(f"{side}_")
        for one, side in zip(results, SIDES, strict=True)
    )
    theirs = ((rows["first"] < 0) | (rows["outcome"] == "split")).to_numpy()
    table = pd.DataFrame({"outcome": rows["outcome"], "group": pd.factorize(rows["group"])[0] + 1})
    for axis in "xy":
        table[axis] = np.where(theirs, second[f"second_{axis}"], first[f"first_{axis}"])
    crowns = (
        np.array([*one.crowns, None])[rows[side]]
        for one, side in zip(results[::-1], SIDES[::-1], strict=True)
    )
    return pd.concat([table, first, second], axis=1), np.where(theirs, *crowns)


def _against_reference(
    found: tuple[Prediction, Prediction], masks: list[Mosaic], options: CompareOptions
) -> dict[str, Any] | None:
    if options.reference is None:
        return None
    truth = read_reference(options.reference, frame=found[0].frame)
    if truth.kind == "points":
        raise Pc3dError(
            f"{truth.name}: labelled points are of one survey; give stems, crowns or boxes"
        )
    check_overlap(found[0], truth)
    trees = _in_both(masks, truth.trees)
    return {
        side: score(
            matcher_for(one, truth, MatchOptions())(None), trees, _in_both(masks, one.trees)
        ).as_json()
        for one, side in zip(found, SIDES, strict=True)
    }


def _notes(first: Segmentation, second: Segmentation, scores: dict[str, Any]) -> list[str]:
    notes = [
        f"{side.capitalize()}: {note}"
        for one, side in zip((first, second), SIDES, strict=True)
        for note in one.run["notes"]
    ]
    own, height = scores["own_terrain"], scores["errors"]["height_m"]
    if own and own["trees"] and height and abs(own["bias"]) < 0.5 and abs(height["bias"]) > 2:
        notes.append(
            "Heights agree on the second's own terrain, but not on the first's: check --shift."
        )
    lasers = [one.run["detected"]["multiple_returns"] for one in (first, second)]
    if lasers == [False, True]:
        notes.append(
            "The terrain is the first's, but only the second has a laser's several returns; "
            "try them swapped."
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
    columns = {
        name: one.to_numpy() if one.dtype.kind == "f" else one.to_numpy(object, na_value=None)
        for name, one in pairs.items()
    }
    numbers = {
        name: one.to_numpy(float, na_value=np.nan)
        for name, one in pairs.items()
        if one.dtype.kind in "ib"
    }
    table, layer, raster = map(staging.path_for, FILES)
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(write_raster, raster, difference, frame.crs, METRE)
        append_csv(table, columns)
        write_layer(layer, "pairs", "Polygon", shapely.to_wkb(crowns), columns | numbers, frame.crs)
        written.result()
    for side in SIDES:
        for path in sorted(one for one in (work / side).rglob("*") if one.is_file()):
            path.replace(staging.path_for(path.relative_to(work).as_posix()))
