"""Running a list of stages on a survey: read, process the tiles, merge and write."""

import json
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime

from pc3d import __version__, memory, progress
from pc3d.engine import devices
from pc3d.engine.options import MACHINE_OPTIONS, EngineOptions
from pc3d.engine.runners import Runner, thread_runner
from pc3d.engine.scheduling import run_tiles
from pc3d.engine.stage import Job, Stage
from pc3d.engine.workspace import cache_key, open_workspace
from pc3d.errors import OptionError
from pc3d.io.inputs import Source, given_paths, list_inputs, source_name
from pc3d.io.records import FORMAT_VERSION, RunRecord
from pc3d.io.staging import RUN_FILE, result_folder
from pc3d.parallel import count_cores

INCOMPLETE_FILE = "INCOMPLETE.txt"

_MAX_BATCH_ROWS = 120_000  # of the tree table
_ROW_BYTES = 2500  # that one row of a batch takes at the peak


def run_job(command: str, source: Source, options: EngineOptions, stages: Sequence[Stage]) -> Job:
    """Run the stages on a survey, and return the finished job."""
    stopwatch, inputs = progress.Stopwatch(), list_inputs(source)
    with open_workspace(options.output) as workspace, ExitStack() as cleanup:
        # A command may replace an incomplete result that the very same command left.
        marker = workspace.folder / f"wrote-{_command_key(source, options)}"
        overwrite = options.overwrite or marker.exists()
        job = Job(source_name(source), inputs, options, stages, workspace, overwrite, cleanup)
        for stage in stages:
            stage.start(job)
        if options.output is not None:
            protected = [*(item.path for item in inputs), *job.protected_paths]
            folder = result_folder(options.output, job.output_files, overwrite, protected)
            job.staging = cleanup.enter_context(folder)
        job.runner = cleanup.enter_context(_open_runner(job))

        for stage in stages:
            stage.check(job)
        for stage in stages:
            stage.prepare(job)
        memory.trim()
        stopwatch.lap("read")

        job.merged = run_tiles(job)
        job.record = _describe(command, source, job)
        for stage in stages:
            stage.merge(job)
        memory.trim()
        stopwatch.lap("tiles")

        _write(job)
        for stage in stages:
            stage.finish(job)
        stopwatch.lap("write")
        job.record["seconds"] = stopwatch.as_json()
        if options.output is not None:
            _write_record(job)
            workspace.keep_only("wrote", ())
            marker.touch()
        workspace.keep = bool(job.record["failed"])
    return job


def _command_key(source: Source, options: EngineOptions) -> str:
    ignored = "output", "overwrite", *MACHINE_OPTIONS
    settings = {name: value for name, value in options.as_json().items() if name not in ignored}
    return cache_key([path.resolve() for path in given_paths(source)], settings)


def _open_runner(job: Job) -> AbstractContextManager[Runner]:
    options, folder = job.options, job.workspace.folder
    budget = None if options.memory is None else memory.parse_size(options.memory)
    if options.scheduler is None:
        devices.require(options.device)
        return thread_runner(options.workers or count_cores(), budget)
    if options.output is None or not job.inputs[0].path:
        raise OptionError(
            "--scheduler needs input files and an output folder that the workers can reach"
        )
    from pc3d.engine.cluster import cluster_runner

    an_input = next((item.path for item in job.inputs if item.path and item.path.exists()), folder)
    return cluster_runner(options.scheduler, budget, [folder, an_input])


def _write(job: Job) -> None:
    """Stream the tree table through the stages, while the stages write their other files."""
    job.runner = job.runner.reserve(memory.GDAL_BYTES)
    progress.report("Writing", 0)
    with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
        # The summary already says when there is no coordinate system.
        warnings.filterwarnings("ignore", ".*('crs' was not provided|identity)")
        futures = [pool.submit(_stream_trees, job)]
        futures += [pool.submit(stage.write, job) for stage in job.stages if stage.in_background]
        for stage in job.stages:
            if not stage.in_background:
                stage.write(job)
        for future in futures:
            future.result()


def _stream_trees(job: Job) -> None:
    rows = min(max(job.runner.free_bytes, 10**7) // 3 // _ROW_BYTES, _MAX_BATCH_ROWS)
    for trees in job.merged.batches(rows):
        for stage in job.stages:
            trees = stage.process_trees(job, trees)


def _describe(command: str, source: Source, job: Job) -> RunRecord:
    """Return the part of run.json that the engine knows. The stages fill in the rest."""
    survey, merged, paths = job.survey, job.merged, [str(path) for path in given_paths(source)]
    failures = [*survey.failures.values(), *merged.failures]
    is_partial = job.area is not None or merged.failures
    return {
        "format_version": FORMAT_VERSION,
        "pc3d_version": __version__,
        "command": command,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": not failures,
        "failed": failures,
        "input": paths if len(paths) > 1 else next(iter(paths), None),
        "inputs": [
            {"file": file.name if paths else None, "points": file.header.count, "output": None}
            for file in survey.files.values()
        ],
        "settings": {
            **job.options.as_json(),
            "device": max((tile.summary.device for tile in merged.tiles), default="cpu"),
            "workers": job.runner.threads,
            "tile_size": merged.tiling.side,
            "tile_buffer": merged.tiling.buffer,
            "tiles": len(merged.tiling.cores),
            "chm_cell": survey.profile.canopy_cell,
            "dtm_cell": survey.profile.terrain_cell,
        },
        "detected": survey.describe(),
        "frame": survey.frame.as_json(),
        "counts": {"points": survey.count},
        "resumed_tiles": merged.resumed,
        "area_m2": merged.valid_area("scanned") if is_partial else survey.area,
        "height_m": None,
        "imagery": None,
        "labels": {},
        "allometry_fit": None,
        "notes": job.notes,
        "files": [],
        "seconds": {},
        "tile_seconds": {step: round(seconds, 3) for step, seconds in merged.seconds.items()},
    }


def _write_record(job: Job) -> None:
    staging, record = job.staging, job.record
    if record["failed"]:
        lines = "This result is incomplete. These parts are missing:", "", *record["failed"]
        text = "\n".join(lines) + "\n"
        staging.path_for(INCOMPLETE_FILE).write_text(text, "utf-8", "backslashreplace")
    order = {name: index for index, name in enumerate(job.output_files)}
    record["files"] = sorted(staging.files, key=lambda name: (order.get(name, len(order)), name))
    staging.path_for(RUN_FILE).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
