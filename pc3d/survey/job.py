"""The `ground` and `segment` jobs from end to end: read, run the tiles, join, write."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyproj

from pc3d import __version__, progress
from pc3d.io.folder import RUN, result_folder
from pc3d.io.reading import Source, open_cloud
from pc3d.io.writing import Spool
from pc3d.pipeline import Plan
from pc3d.settings import GroundOptions, SegmentOptions
from pc3d.survey import checks, devices
from pc3d.survey.join import Joined, join
from pc3d.survey.outputs import GROUND_FILES, SEGMENT_FILES, import_writers, write_outputs
from pc3d.survey.scan import Survey, scan
from pc3d.survey.store import Store
from pc3d.survey.tiles import TileResult, buffer_for, cut, run_tile
from pc3d.terrain.classes import GROUND_CLASS, KEPT, NOISE
from pc3d.trees.allometry import model_stems

FORMAT_VERSION = 1

_SMALL = 4_000_000  # points; with more, memory is dearer than the time that imports take


def run_job(
    source: Source, options: GroundOptions
) -> tuple[Joined, pyproj.CRS | None, dict[str, Any]]:
    """The results, their coordinate system, and what `run.json` says of them."""
    clock, workers = progress.Clock(), options.workers or devices.count_cores()
    wants_trees = isinstance(options, SegmentOptions)
    files = SEGMENT_FILES if wants_trees else GROUND_FILES
    devices.require(options.device)
    if isinstance(options, SegmentOptions):
        options = replace(options, method=options.segmenter)
        options.segmenter.prepare()
    with ExitStack() as stack:
        cloud, staging, spool = stack.enter_context(open_cloud(source)), None, None
        if options.output is not None:
            folder = result_folder(
                options.output, files, options.overwrite, [cloud.path, options.dtm]
            )
            staging = stack.enter_context(folder)
            spool = stack.enter_context(closing(Spool(staging.folder)))
        survey = scan(cloud, options, workers, spool, strict=True)
        checks.check_survey(cloud.name, survey, options)
        clock.lap("read")

        plan = _plan(survey, options)
        joined, resolved = _run_tiles(survey, plan, options, workers)
        survey = replace(survey, store=Store(0))  # its memory is needed for writing
        checks.check_heights(cloud.name, survey, options, joined)
        if isinstance(options, SegmentOptions) and options.allometry:
            joined.trees.update(model_stems(options.allometry, joined.trees))
        notes = checks.notes_on_input(survey, wants_trees) + checks.notes_on_result(plan, joined)
        rewritten = (survey.classes <= GROUND_CLASS) & (joined.classes != KEPT)
        joined = replace(joined, classes=np.where(rewritten, joined.classes, survey.classes))
        clock.lap("tiles")

        run = {
            "format_version": FORMAT_VERSION,
            "pc3d_version": __version__,
            "command": "segment" if wants_trees else "ground",
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "input": cloud.path and str(cloud.path),
            "settings": {**options.as_json(), **resolved},
            "detected": describe(survey),
            "counts": _counts(joined, wants_trees),
            "notes": notes,
            "files": [*files] if staging else [],
        }
        if staging and spool:
            write_outputs(staging, files, cloud, spool, survey, joined, options.crs is not None)
            clock.lap("write")
        run["seconds"] = {"total": round(clock.seconds.total(), 3), **_rounded(clock.seconds)}
        run["tile_seconds"] = _rounded(joined.seconds)
        if staging:
            staging.path_for(RUN).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
    return joined, survey.frame.crs, run


def describe(survey: Survey) -> dict[str, Any]:
    frame = survey.frame
    return {
        "crs": frame.crs and frame.crs.name,
        "xy_unit": frame.xy_unit,
        "z_unit": frame.z_unit,
        "min": survey.tally.low.round(8).tolist(),
        "max": survey.tally.high.round(8).tolist(),
        **asdict(survey.profile),
        "density": float(f"{survey.profile.density:.4g}") if survey.profile.area else 0.0,
    }


def _plan(survey: Survey, options: GroundOptions) -> Plan:
    profile = survey.profile
    ground = checks.choose_ground(profile) if options.ground == "auto" else options.ground
    plan = Plan(profile, ground if options.dtm is None else "dtm", None, 2.0)
    if isinstance(options, SegmentOptions) and profile.shows_crowns and profile.area:
        return replace(plan, method=options.segmenter, min_height=options.min_height)
    return plan


def _run_tiles(
    survey: Survey, plan: Plan, options: GroundOptions, workers: int
) -> tuple[Joined, dict[str, Any]]:
    store, profile = survey.store, survey.profile
    cores = cut(store, profile, options.tile_size)
    millions = profile.area * min(profile.density, 20) / 1e6  # denser clouds are thinned
    cpu_seconds = (plan.method.kernel_seconds if plan.method else 0) * millions / workers
    # Threads that have no tile of their own share the kernels of those that do.
    name, device = devices.choose(options.device, cpu_seconds, -(-workers // max(len(cores), 1)))
    pool = ThreadPoolExecutor(workers)

    def results() -> Iterator[TileResult]:
        running = pool.map(
            lambda core: run_tile(store, core, plan, device, options.dtm, survey.frame.crs), cores
        )
        progress.report(stage := "Finding trees" if plan.method else "Finding the ground", 0)
        if options.output is not None and len(store) < _SMALL:
            import_writers()  # slow, so done while the kernels run
        for done, result in enumerate(running, 1):
            progress.report(stage, done / len(cores))
            if result:
                yield result

    try:
        joined = join(results(), len(store), profile)
    finally:
        pool.shutdown(cancel_futures=True)
        if plan.method:
            plan.method.release()
    return joined, {
        "ground": plan.ground,
        "device": name,
        "workers": workers,
        "tile_size": max(
            (max(east - west, north - south) for west, south, east, north in cores), default=0
        ),
        "tile_buffer": buffer_for(profile),
        "tiles": len(cores),
        "chm_cell": profile.canopy_cell,
        "dtm_cell": profile.terrain_cell,
    }


def _counts(joined: Joined, wants_trees: bool) -> dict[str, int]:
    counts: dict[str, Any] = {
        "points": len(joined.classes),
        "ground_points": np.count_nonzero(joined.classes == GROUND_CLASS),
        "noise_points": np.count_nonzero((joined.classes == NOISE) | (joined.classes == 18)),
    }
    if wants_trees:
        counts |= {
            "trees": len(joined.crowns),
            "understory_trees": np.count_nonzero(joined.trees["layer"] == "understory"),
            "trees_at_edge": np.count_nonzero(joined.trees["at_edge"]),
            "trees_without_height": np.count_nonzero(np.isnan(joined.trees["height_m"])),
        }
    return {name: int(count) for name, count in counts.items()}


def _rounded(seconds: dict[str, Any]) -> dict[str, float]:
    return {stage: round(value, 3) for stage, value in seconds.items()}
