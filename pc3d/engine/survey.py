"""All the inputs as one survey, with one frame, one point store and one profile."""

import shutil
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from pc3d.engine import scan
from pc3d.engine.catalog import Catalog, run_on_files
from pc3d.engine.overlaps import VerticalOffset, largest_offset, shared_blocks
from pc3d.engine.profiling import drop_strays, measure_profile
from pc3d.engine.runners import Runner, Task
from pc3d.engine.scan import POINTS_FILE, RUNS_FILE, ScannedFile
from pc3d.engine.store import CHUNK, CHUNK_BITS, Store, block_corners, sort_runs
from pc3d.engine.workspace import Workspace, cache_key
from pc3d.errors import Pc3dError
from pc3d.io.frame import DEGREE, Frame
from pc3d.io.options import InputOptions
from pc3d.io.records import DetectedRecord
from pc3d.memory import GDAL_BYTES, format_size
from pc3d.profile import Profile

MAX_SPAN = 2_000_000  # metres from one side of a survey to the other

_DISK_BYTES = 40  # for each point beside its record: the store, the labels and the output
_INDEX_COPIES = 3  # of the table of runs, at the peak
_LASER_SHARE = 0.01  # of points with several returns, above which the sensor is a laser


@dataclass(frozen=True)
class Survey:
    """The scanned inputs of a job."""

    name: str
    files: dict[int, ScannedFile]  # by the input's number
    failures: dict[int, str]  # why an input is not among the files
    frame: Frame
    store: Store
    profile: Profile
    strays: int  # points far from all the rest, which the store leaves out
    offset: VerticalOffset | None  # the largest between files that overlap

    @property
    def count(self) -> int:
        """The number of points."""
        return sum(file.header.count for file in self.files.values())

    @property
    def corners(self) -> np.ndarray:
        """The (2, 3) least and greatest x, y and z, on the map."""
        filled = [file.statistics for file in self.files.values() if file.header.count]
        corners = np.array([(file.low, file.high) for file in filled] or np.zeros((1, 2, 3)))
        return np.array([corners[:, 0].min(0), corners[:, 1].max(0)])

    @property
    def bounds(self) -> list[float]:
        """West, south, east and north, on the map."""
        return self.corners[:, :2].ravel().tolist()

    @property
    def area(self) -> float:
        """The square metres. The profile's area counts whole cells, and overstates a small plot."""
        box = self.frame.shapes_to_metres(shapely.box(*self.bounds))
        return float(np.fmin(self.profile.area, box.area or np.nan))

    @property
    def in_degrees(self) -> bool:
        """Whether the coordinates must be degrees, although no coordinate system says so."""
        return any(file.in_degrees for file in self.files.values())

    def runs_under(self, bounds: Any) -> np.ndarray:
        """Return the runs with usable points that touch some bounds on the map."""
        return self.store.runs_under(self.frame.shapes_to_metres(shapely.box(*bounds)).bounds)

    def describe(self) -> DetectedRecord:
        """Return what was detected, for `run.json` and `pc3d info`."""
        frame, (low, high) = self.frame, self.corners.round(8).tolist()
        return {
            "crs": frame.crs.name if frame.crs else None,
            "xy_unit": (DEGREE if self.in_degrees else frame.xy).name,
            "z_unit": frame.z.name,
            "worked_in": frame.local_crs.name if frame.local_crs else None,
            "min": low,
            "max": high,
            "colour_bits": max(file.colour_bits or 0 for file in self.files.values()) or None,
            "density": float(f"{self.profile.density:.4g}") if self.profile.area else 0.0,
            "area": round(self.area, 1),
            "multiple_returns": self.profile.multiple_returns,
            "ground_class": self.profile.ground_class,
            "normalised": self.profile.normalised,
        }


def scan_survey(
    catalog: Catalog,
    workspace: Workspace,
    runner: Runner,
    keep_records: bool = False,
    with_extras: bool = False,
    previous: Survey | None = None,
) -> Survey:
    """Sort the points of a catalog's files into a store, and work out the survey's profile.

    `keep_records` speeds up a second pass over the files, if the disk has room. `with_extras` also
    stores colour and intensity. `previous` is a scan of the same files in another frame.
    """
    headers, previous_files = catalog.headers, previous.files if previous else {}
    frame, options = catalog.frame, catalog.options
    settings = frame.as_json(), frame.shift, options.subset(InputOptions), with_extras
    disk_bytes = sum(file.count * (file.record_size + _DISK_BYTES) for file in headers.values())
    keep_records = keep_records and shutil.disk_usage(workspace.folder).free > 2 * disk_bytes
    tasks, folders = {}, [file.folder for file in previous_files.values()]
    for number, header in headers.items():
        scanned = previous_files.get(number)
        free_bytes = runner.free_bytes - GDAL_BYTES
        scanner = scan.FileScanner(
            header,
            frame,
            options,
            folder=workspace.folder / f"read-{cache_key(header.key, settings)}",
            batch_size=scanned.batch_size if scanned else scan.fit_batch_size(header, free_bytes),
            threads=runner.threads_per_task(len(headers)),
            keep_records=keep_records and header.is_compressed and not scanned,
            with_extras=with_extras,
            previous=scanned,
        )
        tasks[number] = Task(scanner, scan.batch_bytes(header, scanner.batch_size))
        folders.append(scanner.folder)
    workspace.keep_only("read", folders)
    files, failures = run_on_files("Reading", tasks, runner)
    scattered = [number for number, file in files.items() if _is_scattered(file)]
    if len(scattered) < len(files):
        for number in scattered:
            cause = "the points are thousands of km apart, so the file is damaged"
            failures[number] = f"{files.pop(number).name}: {cause}"

    runs, strays = drop_strays(_index_runs(catalog.name, files, runner))
    paths = {number: file.folder / POINTS_FILE for number, file in files.items()}
    deep_colour = frozenset(number for number, file in files.items() if file.colour_bits == 16)
    store = Store(paths, runs, with_extras, deep_colour)
    count = sum(file.header.count for file in files.values())
    is_laser = sum(file.multiple_returns for file in files.values()) > _LASER_SHARE * count
    profile = measure_profile(store, is_laser, runner)
    shared = shared_blocks(store)
    offset = runner.run(partial(largest_offset, shared)) if shared else None
    failures = dict(sorted((catalog.failures | failures).items()))
    return Survey(catalog.name, files, failures, frame, store, profile, strays, offset)


def _read_runs(file: ScannedFile) -> np.ndarray:
    return np.fromfile(file.folder / RUNS_FILE, np.int64).reshape(-1, 8)


def _is_scattered(file: ScannedFile) -> bool:
    if (file.statistics.high - file.statistics.low)[:2].max() < MAX_SPAN:
        return False
    runs, _ = drop_strays(_read_runs(file))
    return bool(np.ptp(block_corners(runs), axis=0).max() > MAX_SPAN)


def _index_runs(name: str, files: dict[int, ScannedFile], runner: Runner) -> np.ndarray:
    size = _INDEX_COPIES * sum((file.folder / RUNS_FILE).stat().st_size for file in files.values())
    if runner.is_local and size > runner.free_bytes:
        needed = format_size(runner.reserved + size)
        raise Pc3dError(f"{name}: the survey covers so much ground that it needs --memory {needed}")
    tables = [_read_runs(file) for file in files.values()]
    for number, runs in zip(files, tables, strict=True):
        runs[:, CHUNK] += number << CHUNK_BITS
    return sort_runs(np.concatenate(tables))
