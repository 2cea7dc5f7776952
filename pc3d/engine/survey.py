"""All the inputs as one survey: one frame, one store and one profile."""

import shutil
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from pc3d.engine.catalog import FileHeader, read_header
from pc3d.engine.overlaps import Step, greatest_step, shared_blocks
from pc3d.engine.profiling import profile_of, without_strays
from pc3d.engine.runners import Runner, Task
from pc3d.engine.scan import POINTS, RUNS, Scanned, batch_within, bytes_for, scan_file
from pc3d.engine.store import COLUMN, ROW, SLAB, SLAB_BITS, Store, in_order
from pc3d.engine.workspace import Workspace, key_of
from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.crs import common_frame, with_local_projection
from pc3d.io.frame import DEGREE, Frame
from pc3d.io.inputs import Input
from pc3d.io.options import InputOptions
from pc3d.memory import GDAL, describe_size
from pc3d.profile import Profile
from pc3d.voxels import BLOCK

WIDEST = 2_000_000  # metres from one side of a survey to the other

_WORK_BYTES = 40  # that a point takes on disk beside its record: the store, labels and the output
_INDEX_COPIES = 3  # at the worst moment


@dataclass(frozen=True)
class Catalog:
    name: str  # for messages
    headings: dict[int, FileHeader]  # by the input's number
    frame: Frame
    failed: dict[int, str]  # why an input is not among them

    @property
    def bounds(self) -> np.ndarray:
        """On the map, by the headers."""
        boxes = np.array([one.bounds for one in self.headings.values() if one.bounds is not None])
        return np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)]


@dataclass(frozen=True)
class Survey:
    name: str
    files: dict[int, Scanned]  # by the input's number
    failed: dict[int, str]
    frame: Frame
    store: Store
    profile: Profile
    strays: int  # points far from all the rest, which the store leaves out
    step: Step | None  # the greatest between files that overlap
    read_in: Frame | None = None  # the frame of its files, if it was laid on another survey

    @property
    def count(self) -> int:
        return sum(one.heading.count for one in self.files.values())

    @property
    def bounds(self) -> np.ndarray:
        """(2, 3): the least and greatest x, y and z, on the map."""
        tallies = [one.tally for one in self.files.values() if one.heading.count]
        corners = np.array([(one.low, one.high) for one in tallies] or np.zeros((1, 2, 3)))
        return np.array([corners[:, 0].min(0), corners[:, 1].max(0)])

    @property
    def area(self) -> float:
        """Square metres. The profile counts whole cells, which overstates a small plot."""
        box = self.frame.shapes_to_metres(shapely.box(*self.bounds[:, :2].ravel()))
        return float(np.fmin(self.profile.area, box.area or np.nan))

    @property
    def objection(self) -> str | None:
        """Why its lengths cannot be trusted."""
        if not any(one.in_degrees for one in self.files.values()):
            return None
        return (
            "it has no coordinate system, and its coordinates can only be in degrees; name the "
            "system, as with --crs EPSG:4326 (or pass --units m if they are metres after all)"
        )

    @property
    def misfit(self) -> str:
        """Its `step`, in words."""
        assert self.step
        first, second = (
            self.files[n].heading.given.name for n in (self.step.first, self.step.second)
        )
        side = "above" if self.step.metres > 0 else "below"
        return f"{second} lies {abs(self.step.metres):.1f} m {side} {first} where they overlap"

    @property
    def xy_unit(self) -> str:
        return (DEGREE if self.objection else self.frame.xy).name


def build_catalog(
    name: str,
    inputs: list[Input],
    options: InputOptions,
    work: Workspace,
    runner: Runner,
    otherwise: Frame | None = None,
) -> Catalog:
    """`otherwise` is the frame of files that say nothing of theirs."""
    calls = {
        number: partial(read_header, one, options, work.folder) for number, one in enumerate(inputs)
    }
    headings, failed = _each_file("Opening", {n: Task(call) for n, call in calls.items()}, runner)
    work.keep_only("converted", [one.given.path for one in headings.values()])
    filled = [one for one in headings.values() if one.count] or [*headings.values()]
    frame = common_frame({one.given.name: one.frame for one in filled})
    if otherwise and frame.is_unstated:
        return Catalog(name, headings, otherwise, failed)
    place = np.median([one.place for one in filled], axis=0)
    return Catalog(
        name,
        headings,
        with_local_projection(name, frame, place) if filled[0].count else frame,
        failed,
    )


def near(seen: Catalog, area: shapely.Geometry, reach: float) -> Catalog:
    """Without the files that lie farther than `reach` from the area, both in metres."""

    def is_near(heading: FileHeader) -> bool:
        if heading.bounds is None or len(seen.headings) == 1:
            return True
        box = seen.frame.shapes_to_metres(shapely.box(*heading.bounds))
        return not np.isfinite(box.bounds).all() or area.dwithin(box, reach)

    headings = {number: one for number, one in seen.headings.items() if is_near(one)}
    return Catalog(seen.name, headings, seen.frame, seen.failed)


def scan(
    seen: Catalog,
    options: InputOptions,
    work: Workspace,
    runner: Runner,
    will_write: bool,
    extras: bool = False,
    earlier: Survey | None = None,
) -> Survey:
    """With `extras`, the store has colour and intensity. `earlier` is this survey, unshifted."""
    before = earlier.files if earlier else {}
    causes = seen.frame.as_json(), seen.frame.shift, options.of(InputOptions), extras
    folders = {
        n: work.folder / f"read-{key_of(one.key, causes)}" for n, one in seen.headings.items()
    }
    work.keep_only("read", [*folders.values(), *(one.folder for one in before.values())])
    needed = sum(one.count * (one.record_size + _WORK_BYTES) for one in seen.headings.values())
    spool = will_write and shutil.disk_usage(work.folder).free > 2 * needed
    threads, tasks = runner.threads_for(len(folders)), {}
    for number, one in seen.headings.items():
        batch = batch_within(runner.room - GDAL, one)
        given = (
            folders[number],
            batch,
            threads,
            spool and one.is_compressed,
            extras,
            before.get(number),
        )
        tasks[number] = Task(
            partial(scan_file, one, seen.frame, options, *given), bytes_for(one, batch)
        )
    files, failed = _each_file("Reading", tasks, runner)
    if len(files) > len(scattered := [n for n, one in files.items() if _is_scattered(one)]):
        for number in scattered:
            name = files.pop(number).heading.given.name
            failed[number] = f"{name}: its points are thousands of km apart; the file is damaged"

    runs, strays = without_strays(_index(seen.name, files, runner))
    bright = frozenset(number for number, one in files.items() if one.colour_bits == 16)
    store = Store(
        {number: one.folder / POINTS for number, one in files.items()}, runs, extras, bright
    )
    count, split = np.sum([(one.heading.count, one.split) for one in files.values()], axis=0)
    profile = profile_of(store, bool(split > 0.01 * count), runner.one)
    failed = dict(sorted((seen.failed | failed).items()))
    shared = shared_blocks(store)
    step = runner.one(partial(greatest_step, shared)) if shared else None
    return Survey(seen.name, files, failed, seen.frame, store, profile, strays, step)


def _each_file(
    stage: str, tasks: dict[int, Task], runner: Runner
) -> tuple[dict[int, Any], dict[int, str]]:
    """The outcomes, and the errors of damaged files. If all are damaged, that is the error."""
    outcomes = runner.each(
        stage, tasks.values(), len(tasks), lambda error: isinstance(error, DamagedError)
    )
    by_number = dict(zip(tasks, outcomes, strict=True))
    failed = {n: str(one) for n, one in by_number.items() if isinstance(one, DamagedError)}
    if len(failed) == len(tasks):
        raise outcomes[0]
    return {n: one for n, one in by_number.items() if n not in failed}, failed


def _is_scattered(file: Scanned) -> bool:
    if (file.tally.high - file.tally.low)[:2].max() < WIDEST:
        return False
    runs = without_strays(np.fromfile(file.folder / RUNS, np.int64).reshape(-1, 8))[0]
    return bool(np.ptp(runs[:, [COLUMN, ROW]], axis=0).max() * BLOCK > WIDEST)


def _index(name: str, files: dict[int, Scanned], runner: Runner) -> np.ndarray:
    size = sum((one.folder / RUNS).stat().st_size for one in files.values())
    if runner.is_local and _INDEX_COPIES * size > runner.room:
        least = describe_size(runner.budget - runner.room + _INDEX_COPIES * size)
        raise Pc3dError(f"{name}: it covers so much ground that it needs --memory {least}")
    parts = [np.fromfile(one.folder / RUNS, np.int64).reshape(-1, 8) for one in files.values()]
    for number, runs in zip(files, parts, strict=True):
        runs[:, SLAB] += number << SLAB_BITS
    return in_order(np.concatenate(parts))
