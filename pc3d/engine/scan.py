"""The one pass over a file, which sorts its points into the store and gathers its statistics."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from pc3d import progress
from pc3d.engine.catalog import FileHeader
from pc3d.engine.store import OFFSET_MASK, BlockSorter
from pc3d.engine.workspace import atomic_path, read_into
from pc3d.errors import DamagedError
from pc3d.io.crs import look_like_degrees
from pc3d.io.frame import Frame
from pc3d.io.las_reader import Cloud, batch_size_for, open_cloud
from pc3d.io.las_writer import PointStatistics
from pc3d.io.options import InputOptions
from pc3d.point_classes import (
    FREE,
    GROUND,
    GROUND_CLASS,
    TOWER,
    TOWER_CLASSES,
    UNUSED,
    WATER,
    WATER_CLASS,
)

# The files that a scan leaves in its folder.
POINTS_FILE, RUNS_FILE, CLASSES_FILE, _SUMMARY_FILE = "points", "runs", "classes", "summary.json"
_RECORDS_FILE = "records"  # the raw LAS records, which spare a second decompression

_POINTS_PER_THREAD = 125_000
_BATCHES_PER_CHUNK = 4
_LAZ_CHUNK = 50_000  # points; batches are multiples of the usual LAZ chunk
_MAX_COORDINATE = 1e9  # metres from the origin; no map is this large
_EMPTY_STATISTICS = {
    "low": [0.0] * 3,
    "high": [0.0] * 3,
    "returns": [0] * 16,
    "multiple_returns": 0,
    "class_counts": [0] * 256,
    "max_colour": 0,
}


@dataclass(frozen=True)
class ScannedFile:
    """One input after its points were sorted into the store."""

    header: FileHeader
    folder: Path
    batch_size: int  # points that were read at a time
    chunk_sizes: list[int]
    statistics: PointStatistics
    multiple_returns: int  # points whose pulse had several returns
    class_counts: list[int]
    max_colour: int
    in_degrees: bool  # the coordinates look like degrees, although the file names no system

    @property
    def name(self) -> str:
        """The input's name, for messages."""
        return self.header.input.name

    @property
    def colour_bits(self) -> int | None:
        """The depth of the colours. LAS asks for 16 bits, but many files hold 8, or only zeros."""
        if not self.max_colour:
            return None
        return 8 if self.max_colour < 256 else 16

    def records(self, cloud: Cloud) -> Iterator[np.ndarray]:
        """Yield the raw records again, as (n, size) bytes that are reused for the next batch."""
        size, count = self.header.record_size, self.header.count
        if not (self.folder / _RECORDS_FILE).exists():
            for batch in cloud.batches:
                yield np.ascontiguousarray(batch.array).view(np.uint8).reshape(-1, size)
            return
        buffer = np.empty((min(self.batch_size, count), size), np.uint8)
        with (self.folder / _RECORDS_FILE).open("rb") as stream:
            for start in range(0, count, self.batch_size):
                yield read_into(stream, buffer[: count - start])


def fit_batch_size(header: FileHeader, free_bytes: int) -> int:
    """Return how many points of a file to read or write at a time."""
    fitting = free_bytes // 3 // batch_bytes(header, 1) // _LAZ_CHUNK * _LAZ_CHUNK
    return min(batch_size_for(header.record_size), max(fitting, _LAZ_CHUNK))


def batch_bytes(header: FileHeader, batch_size: int) -> int:
    """Return the memory that reading a file in such batches takes."""
    point_bytes = 3 * header.record_size + 20 * _BATCHES_PER_CHUNK
    return point_bytes * max(min(batch_size, header.count), 1)


@dataclass(frozen=True)
class FileScanner:
    """Scans one file into a folder, unless an earlier run has done so."""

    header: FileHeader
    frame: Frame
    options: InputOptions
    folder: Path
    batch_size: int
    threads: int
    keep_records: bool
    with_extras: bool  # whether the store gets colour and intensity
    previous: ScannedFile | None  # a scan of the same file, whose raw records are reused

    def __call__(self) -> ScannedFile:
        """Return the scanned file."""
        if not self.folder.exists():
            with atomic_path(self.folder) as draft:
                draft.mkdir()
                text = json.dumps(self._scan(draft), default=lambda array: array.tolist())
                (draft / _SUMMARY_FILE).write_text(text)
        if self.previous and (self.previous.folder / _RECORDS_FILE).exists():
            (self.previous.folder / _RECORDS_FILE).replace(self.folder / _RECORDS_FILE)
        summary = json.loads((self.folder / _SUMMARY_FILE).read_bytes())
        low, high, returns = (np.array(summary.pop(name)) for name in ("low", "high", "returns"))
        statistics = PointStatistics(low, high, returns)
        return ScannedFile(self.header, self.folder, statistics=statistics, **summary)

    def _scan(self, folder: Path) -> dict[str, Any]:
        count, batch_size = self.header.count, self.batch_size
        capacity = min(_BATCHES_PER_CHUNK * batch_size, OFFSET_MASK + 1)
        sorter = BlockSorter(min(capacity, count), self.with_extras)
        chunk_sizes: list[int] = []
        statistics: list[dict[str, Any]] = []
        chunk_runs, offset, in_degrees = [], 0, False
        with ExitStack() as stack:
            cloud = stack.enter_context(open_cloud(self.header.input, batch=batch_size))
            pool = stack.enter_context(ThreadPoolExecutor(self.threads))
            names = [POINTS_FILE, RUNS_FILE, CLASSES_FILE]
            if self.keep_records:
                names.append(_RECORDS_FILE)
            files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
            for batch in self._batches(cloud):
                if not statistics and self.frame.crs is None and self.options.units == "auto":
                    in_degrees = look_like_degrees(_coordinates(batch[:: len(batch) // 5000 + 1]).T)
                starts = range(0, len(batch), _POINTS_PER_THREAD)
                results = pool.map(partial(self._sort_part, sorter, batch, offset), starts)
                if self.keep_records:
                    files[_RECORDS_FILE].write(np.ascontiguousarray(batch.array).data)
                for runs, classes, part_statistics in results:
                    files[CLASSES_FILE].write(classes.data)
                    chunk_runs.append(runs)
                    statistics.append(part_statistics)
                offset += len(batch)
                done = sum(chunk_sizes) + offset
                if offset + batch_size > capacity or done == count:
                    files[RUNS_FILE].write(sorter.flush(chunk_runs, files[POINTS_FILE]).data)
                    chunk_sizes.append(offset)
                    chunk_runs, offset, statistics = [], 0, [_merge_statistics(statistics)]
                progress.report("Reading", done / count)
        summary = {"batch_size": batch_size, "chunk_sizes": chunk_sizes, "in_degrees": in_degrees}
        return summary | (statistics[0] if statistics else _EMPTY_STATISTICS)

    def _batches(self, cloud: Cloud) -> Iterator[laspy.ScaleAwarePointRecord]:
        if self.previous is None:
            yield from cloud.batches
            return
        point_format = cloud.header.point_format
        scales, offsets = cloud.header.scales, cloud.header.offsets
        for records in self.previous.records(cloud):
            array = records.view(point_format.dtype())[:, 0]
            yield laspy.ScaleAwarePointRecord(array, point_format, scales, offsets)

    def _sort_part(
        self, sorter: BlockSorter, batch: laspy.ScaleAwarePointRecord, offset: int, start: int
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Sort one thread's part of a batch. Return the part's runs, classes and statistics."""
        part, frame = batch[start : start + _POINTS_PER_THREAD], self.frame
        xyz, classes = _coordinates(part), np.ascontiguousarray(part.classification)
        numbers, pulse_sizes = np.asarray(part.return_number), np.asarray(part.number_of_returns)
        returns, split_pulses = (
            np.bincount(numbers, minlength=16),
            np.count_nonzero(pulse_sizes > 1),
        )
        colours = [band for band in ("red", "green", "blue") if band in part.array.dtype.names]
        statistics = {
            "low": xyz.min(1),
            "high": xyz.max(1),
            "returns": returns,
            "multiple_returns": max(split_pulses, returns[2:].sum()),
            "class_counts": np.bincount(classes, minlength=256),
            "max_colour": max((part.array[band][::7].max() for band in colours), default=0),
        }
        if not max(-statistics["low"].min(), statistics["high"].max()) <= _MAX_COORDINATE:
            name = self.header.input.name
            raise DamagedError(
                f"{name}: the coordinates are beyond any map, so the file is damaged"
            )
        roles = _roles_by_class(self.options).take(classes)
        roles = np.where(part.withheld, np.uint8(UNUSED), roles)
        if not frame.is_metric:
            xyz[:2] = frame.to_metres(xyz[0], xyz[1])
            is_on_globe = (abs(xyz[:2]) <= _MAX_COORDINATE).all(0)
            xyz[:2, ~is_on_globe] = -_MAX_COORDINATE  # such a point then counts as a stray
        if frame.z.metres != 1:
            xyz[2] *= frame.z.metres
        if any(frame.shift):
            xyz += np.array(frame.shift)[:, None]
        extras = None
        if self.with_extras:
            extras = np.zeros((len(part), 4), np.uint16)
            for column, field in (*enumerate(colours), (3, "intensity")):
                extras[:, column] = part.array[field]
        went_on = (numbers > 0) & (numbers < pulse_sizes)
        return sorter.add(offset + start, xyz, roles, went_on, extras), classes, statistics


def _roles_by_class(options: InputOptions) -> np.ndarray:
    roles = np.full(256, FREE, np.uint8)
    if set(options.ignore_classes) == set(InputOptions().ignore_classes):
        roles[list(TOWER_CLASSES)] = TOWER
    roles[list(options.ignore_classes)] = UNUSED
    # Ground and water show where the terrain is, even when they cannot be trees.
    roles[GROUND_CLASS] = GROUND if roles[GROUND_CLASS] == FREE else WATER
    roles[WATER_CLASS] = FREE if roles[WATER_CLASS] == FREE else WATER
    return roles


def _merge_statistics(parts: list[dict[str, Any]]) -> dict[str, Any]:
    reducers = {"low": np.min, "high": np.max, "max_colour": np.max}
    return {
        name: reducers.get(name, np.sum)([part[name] for part in parts], axis=0)
        for name in parts[0]
    }


def _coordinates(records: laspy.ScaleAwarePointRecord) -> np.ndarray:
    xyz = np.empty((3, len(records)))
    for axis, name in enumerate("XYZ"):
        np.multiply(records.array[name], records.scales[axis], out=xyz[axis])
        xyz[axis] += records.offsets[axis]
    return xyz
