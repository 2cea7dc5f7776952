"""Running the stages on every tile of a survey, except the tiles that an earlier run finished."""

import importlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import shapely

from pc3d import memory, progress
from pc3d.engine import devices, model_cache
from pc3d.engine.merge import MergedTiles
from pc3d.engine.runners import Task
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.store import Store
from pc3d.engine.tile import fetch_tile
from pc3d.engine.tile_files import TileFile, save_tile
from pc3d.engine.tiling import TileCost, fit_tiling
from pc3d.engine.workspace import cache_key, read_summary, save_arrays
from pc3d.errors import Pc3dError
from pc3d.grid import Box, buffer_box
from pc3d.io.frame import Frame, describe_box
from pc3d.profile import Profile

_SAMPLED_POINTS = 100_000  # whose heights and classes are kept, for checks of the whole result
_SMALL_SURVEY = 4_000_000  # points; in a larger survey, memory matters more than import time
_MAX_VOXEL_DENSITY = 20  # per m2; the kernels see a denser cloud only after it is thinned


@dataclass(frozen=True)
class TileSettings:
    """What is the same for every tile of a job."""

    stages: list[TileStage]
    profile: Profile
    buffer: int  # metres
    sample_stride: int
    device: str
    cpu_seconds: float  # that the kernels of the whole job would take without a GPU
    threads: int  # for the kernels of one tile


def run_tile(
    settings: TileSettings, store: Store, core: Box, area: shapely.Geometry | None, path: Path
) -> None:
    """Run the stages on one tile, and save the results at `path`."""
    stopwatch = progress.Stopwatch()
    device_name, device = devices.choose(settings.device, settings.cpu_seconds, settings.threads)
    tile = fetch_tile(store, settings.profile, core, settings.buffer, device, path)
    if not len(tile.core_points):
        save_arrays(path, {}, {})
        return
    tile.area = area
    stopwatch.lap("fetch")
    for stage in settings.stages:
        stage.process_tile(tile)
        stopwatch.lap(stage.timer)
    if area is not None:
        tile.clip()
    save_tile(tile, settings.sample_stride, device_name, stopwatch.seconds)


def run_tiles(job: Job) -> MergedTiles:
    """Cut the survey into tiles that fit in memory, run each tile, and merge the results."""
    survey, profile, runner = job.survey, job.survey.profile, job.runner
    stages = [stage for stage in job.stages if isinstance(stage, TileStage) and not stage.skipped]
    cost = sum((stage.cost() for stage in stages), TileCost())
    imports_early = survey.count < _SMALL_SURVEY and runner.budget > 2 * memory.MIN_BUDGET
    if (imports_early and job.slow_imports) or job.protected_paths or not runner.is_local:
        runner = runner.reserve(memory.GDAL_BYTES)
    if runner.is_local:
        runner = runner.reserve(survey.store.runs.nbytes)
    tiling = fit_tiling(survey, cost, job.options.tile_size, job.area, runner)

    scans = {number: file.folder.name for number, file in survey.files.items()}
    key = cache_key(scans, repr(stages), job.area and job.area.wkb_hex)
    folder = job.workspace.folder / f"tiles-{key}"
    job.workspace.keep_only("tiles", [folder])
    folder.mkdir(exist_ok=True)
    paths = {core: folder / "_".join(map(str, core)) for core in tiling.cores}
    pending = [core for core, path in paths.items() if read_summary(path) is None]

    million_voxels = profile.area * min(profile.density, _MAX_VOXEL_DENSITY) / 1e6
    settings = TileSettings(
        stages,
        profile,
        tiling.buffer,
        sample_stride=survey.count // _SAMPLED_POINTS + 1,
        device=job.options.device,
        cpu_seconds=cost.kernel_seconds * million_voxels / runner.threads,
        threads=runner.threads_per_task(len(pending)),
    )

    def tasks() -> Iterator[Task]:
        for core in pending:
            box = buffer_box(core, tiling.buffer)
            store = survey.store.subset(survey.store.runs_in(box))
            call = partial(run_tile, settings, store, core, _clip_area(job.area, box), paths[core])
            yield Task(call, tiling.cores[core])

    progress.report(job.tile_activity, 0)
    if imports_early:  # the imports then overlap with the kernels
        threading.Thread(target=lambda: [*map(importlib.import_module, job.slow_imports)]).start()
    try:
        errors = runner.run_all(job.tile_activity, tasks(), len(pending), _affects_only_its_tile)
    finally:
        model_cache.clear()  # writing needs the memory
    failed = {core: error for core, error in zip(pending, errors, strict=True) if error}
    if failed and len(failed) == len(paths):
        raise errors[0]
    files = (TileFile.open(path, core) for core, path in paths.items() if core not in failed)
    failures = [_describe_failure(survey.frame, core, error) for core, error in failed.items()]
    resumed = len(paths) - len(pending)
    return MergedTiles([file for file in files if file], tiling, folder / "ids", resumed, failures)


def _clip_area(area: shapely.Geometry | None, box: Box) -> shapely.Geometry | None:
    """Return the part of the area around a tile, or None if the area covers the whole tile."""
    around = shapely.box(*buffer_box(box, 1))
    return None if area is None or area.contains(around) else area.intersection(around)


def _affects_only_its_tile(error: BaseException) -> bool:
    """Faults of the settings, the disk or the memory would come again in the next tile."""
    general = Pc3dError | OSError | MemoryError | ImportError
    return isinstance(error, Exception) and not isinstance(error, general)


def _describe_failure(frame: Frame, core: Box, error: BaseException) -> str:
    bounds = frame.shapes_to_map(shapely.box(*core)).bounds
    cause = "it killed its workers" if type(error).__name__ == "KilledWorker" else repr(error)
    return f"the tile at {describe_box(bounds)}: {cause}"
