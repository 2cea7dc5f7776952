"""Running all of a survey's tiles, less those that an earlier run finished."""

import importlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import shapely

from pc3d import memory, progress
from pc3d.engine.merge import Joined
from pc3d.engine.runners import Runner, Task
from pc3d.engine.survey import Survey
from pc3d.engine.tile_files import TileFile
from pc3d.engine.tiles import Job, run_tile
from pc3d.engine.tiling import Cut, cut_to_fit
from pc3d.engine.workspace import Workspace, key_of, read_about, stamp
from pc3d.errors import Pc3dError
from pc3d.grid import Box, buffer_box
from pc3d.io import models
from pc3d.io.frame import describe_box
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.jobs.pipeline import Plan
from pc3d.methods import Method
from pc3d.profile import Profile
from pc3d.stages.imagery.model_selection import Looked
from pc3d.stages.imagery.source import ImagerySource
from pc3d.stages.model_cache import model_names, prepared, release, version_of
from pc3d.stages.terrain.external import GivenTerrain

_SAMPLE = 100_000  # points whose heights are checked
_SMALL = 4_000_000  # points; with more, memory is dearer than the time that imports take


@dataclass(frozen=True)
class Tiled:
    plan: Plan
    cut: Cut
    joined: Joined
    resumed: int  # tiles that an earlier run had finished
    failed: list[str]
    is_limited: bool  # to an area
    threads: int

    @property
    def scanned_m2(self) -> float:
        return sum(one.about["scanned_m2"] for one in self.joined.tiles)


def choose_ground(profile: Profile) -> str:
    return "none" if profile.normalised else "keep" if profile.ground_class else "csf"


def checked_method(options: GroundOptions) -> Method | None:
    """Loaded, so that a fault shows at once, and with paths that hold on any worker."""
    if not isinstance(options, SegmentOptions):
        return None
    method = options.segmenter
    prepared(method)
    return replace(
        method, **{name: models.portable_name(one) for name, one in model_names(method).items()}
    )


def plan_for(survey: Survey, options: GroundOptions, method: Method | None, looked: Looked) -> Plan:
    profile = survey.profile
    ground = choose_ground(profile) if options.ground == "auto" else options.ground
    plan = Plan(profile, ground if options.dtm is None else "dtm", None, 2.0, looked.interpreter)
    if isinstance(options, SegmentOptions) and profile.shows_crowns and profile.area:
        stems = options.wants_trunks
        return replace(plan, method=method, min_height=options.min_height, measures_stems=stems)
    return plan


def run_tiles(
    survey: Survey,
    plan: Plan,
    terrain: GivenTerrain | None,
    sights: ImagerySource,
    area: shapely.Geometry | None,
    options: GroundOptions,
    work: Workspace,
    runner: Runner,
) -> Tiled:
    has_layers = any(
        getattr(options, name, None) for name in ("area", "plots", "allometry", "ortho")
    )
    early = (
        options.output is not None and survey.count < _SMALL and runner.budget > 2 * memory.LEAST
    )
    has_gdal = early or terrain is not None or has_layers or not runner.is_local
    held = memory.GDAL * has_gdal + survey.store.runs.nbytes * runner.is_local
    cut = cut_to_fit(
        survey, plan, sights, options.tile_size, area, runner.budget, memory.RESERVED + held
    )
    runner = runner.less(held)
    given = terrain and (stamp(terrain.path), terrain.metres, terrain.offset)
    holders = plan.method, plan.interpreter and plan.interpreter.models
    method: list[object] = [one and version_of(one) for one in holders]
    method += [(stamp(one.path), one.bands, one.shift, sights.cell) for one in sights.orthos]
    read = {number: one.folder.name for number, one in survey.files.items()}
    folder = work.folder / f"tiles-{key_of(read, repr(plan), method, given, area and area.wkb_hex)}"
    work.keep_only("tiles", [folder])
    folder.mkdir(exist_ok=True)
    paths = [folder / "_".join(map(str, core)) for core in cut.cores]
    left = [at for at, path in enumerate(paths) if read_about(path) is None]

    profile = survey.profile
    millions = profile.area * min(profile.density, 20) / 1e6  # denser clouds are thinned
    cpu_seconds = (plan.method.kernel_seconds if plan.method else 0) * millions / runner.threads
    stride, threads = survey.count // _SAMPLE + 1, runner.threads_for(len(left))
    shared = plan, terrain, sights, survey.frame.working_crs, cut.buffer
    job = Job(*shared, stride, options.device, cpu_seconds, threads)

    def tasks() -> Iterator[Task]:
        for at in left:
            box = buffer_box(cut.cores[at], cut.buffer)
            store = survey.store.only(survey.store.runs_in(box))
            call = partial(run_tile, job, store, cut.cores[at], _part_of(area, box), paths[at])
            yield Task(call, cut.sizes[at])

    progress.report(stage := "Finding trees" if plan.method else "Finding the ground", 0)
    if early:
        threading.Thread(target=_import_writers).start()  # slow, so done while the kernels run
    try:
        errors = runner.each(stage, tasks(), len(left), _is_the_tiles_own)
    finally:
        release()  # writing needs the memory
    failed = {at: error for at, error in zip(left, errors, strict=True) if error}
    if failed and len(failed) == len(paths):
        raise errors[0]
    tiles = [_finished(paths[at], core) for at, core in enumerate(cut.cores) if at not in failed]
    return Tiled(
        plan,
        cut,
        Joined([one for one in tiles if one.about], cut, folder / "ids"),
        len(paths) - len(left),
        [_describe(survey, cut.cores[at], error) for at, error in failed.items()],
        area is not None,
        runner.threads,
    )


def _part_of(area: shapely.Geometry | None, box: Box) -> shapely.Geometry | None:
    around = shapely.box(*buffer_box(box, 1))
    return None if area is None or area.contains(around) else area.intersection(around)


def _is_the_tiles_own(error: BaseException) -> bool:
    """Faults of the settings, the disk or the memory would come again in the next tile."""
    general = Pc3dError | OSError | MemoryError | ImportError
    return isinstance(error, Exception) and not isinstance(error, general)


def _finished(path: Path, core: Box) -> TileFile:
    if (about := read_about(path)) is None:
        raise OSError(f"{path.name} was finished, but cannot be read back")
    return TileFile(path, core, about)


def _describe(survey: Survey, core: Box, error: BaseException) -> str:
    bounds = survey.frame.shapes_to_map(shapely.box(*core)).bounds
    killed = type(error).__name__ == "KilledWorker"
    return (
        f"the tile at {describe_box(bounds)}: {'it killed its workers' if killed else repr(error)}"
    )


def _import_writers() -> None:
    for module in "pc3d.io.tables", "pc3d.io.rasters", "pc3d.reporting.preview":
        importlib.import_module(module)
