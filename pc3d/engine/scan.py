"""The one pass over a file, which sorts its points into the store and says what they are."""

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
from pc3d.engine.store import PLACE, Sorter
from pc3d.engine.workspace import fill, making
from pc3d.errors import DamagedError
from pc3d.io.crs import look_like_degrees
from pc3d.io.frame import Frame
from pc3d.io.options import InputOptions
from pc3d.io.reading import Cloud, batch_size_for, open_cloud
from pc3d.io.writing import PointStatistics
from pc3d.point_classes import FREE, GROUND, UNUSED, WATER

# What a scan leaves in its folder. RECORDS spares decompressing the file a second time.
POINTS, RUNS, CLASSES, RECORDS, _ABOUT = "points", "runs", "classes", "records", "about.json"

_PIECE = 125_000  # points; a thread's share of a batch
_BATCHES = 4  # in a slab
_FARTHEST = 1e9  # metres from the origin; no map is this large
_NOTHING: dict[str, Any] = {"low": [0.0] * 3, "high": [0.0] * 3, "split": 0, "brightest": 0}
_NOTHING |= {"returns": [0] * 16, "classes": [0] * 256}


@dataclass(frozen=True)
class Scanned:
    heading: FileHeader
    folder: Path
    batch: int  # points that were read at a time
    slabs: list[int]  # the points in each
    tally: PointStatistics
    split: int  # points whose pulse had several returns
    classes: np.ndarray  # (256,) points by class
    brightest: int  # of its colours
    in_degrees: bool  # though nothing says so

    @property
    def colour_bits(self) -> int | None:
        """LAS asks for 16, but many files hold 8, or only zeros."""
        return None if not self.brightest else 8 if self.brightest < 256 else 16


def batch_within(room: int, heading: FileHeader) -> int:
    """The points to take at a time in reading or writing a file."""
    fitting = room // 3 // bytes_for(heading, 1) // 50_000 * 50_000
    return min(batch_size_for(heading.record_size), max(fitting, 50_000))


def bytes_for(heading: FileHeader, batch: int) -> int:
    return (3 * heading.record_size + 20 * _BATCHES) * max(min(batch, heading.count), 1)


def scan_file(
    heading: FileHeader,
    frame: Frame,
    options: InputOptions,
    folder: Path,
    batch: int,
    threads: int,
    keep_records: bool,
    extras: bool,
    earlier: Scanned | None,
) -> Scanned:
    """`earlier` is a scan of the same file, whose records spare decompressing it again."""
    if earlier:
        batch, keep_records = earlier.batch, False
    if not folder.exists():
        with making(folder) as draft:
            draft.mkdir()
            about = _scan(
                heading, frame, options, draft, batch, threads, keep_records, extras, earlier
            )
            (draft / _ABOUT).write_text(json.dumps(about, default=lambda one: one.tolist()))
    if earlier and (earlier.folder / RECORDS).exists():
        (earlier.folder / RECORDS).replace(folder / RECORDS)
    about = json.loads((folder / _ABOUT).read_bytes())
    tally = PointStatistics(*(np.array(about.pop(name)) for name in ("low", "high", "returns")))
    return Scanned(heading, folder, tally=tally, classes=np.array(about.pop("classes")), **about)


def _scan(
    heading: FileHeader,
    frame: Frame,
    options: InputOptions,
    folder: Path,
    step: int,
    threads: int,
    keep_records: bool,
    extras: bool,
    earlier: Scanned | None,
) -> dict[str, Any]:
    name, size = heading.given.name, min(_BATCHES * step, PLACE + 1)
    sorter = Sorter(min(size, heading.count), extras)
    take = partial(_take, name, sorter, frame, _roles_by_class(options), extras)
    slabs: list[int] = []
    parts, start, in_degrees = [], 0, False
    facts: list[dict[str, Any]] = []
    with ExitStack() as stack:
        cloud = stack.enter_context(open_cloud(heading.given, batch=step))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        names = POINTS, RUNS, CLASSES, *[RECORDS] * keep_records
        files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
        for batch in _again(cloud, earlier) if earlier else cloud.batches:
            if not facts and frame.crs is None and options.units == "auto":
                in_degrees = look_like_degrees(_coordinates(batch[:: len(batch) // 5000 + 1]).T)
            offsets = range(0, len(batch), _PIECE)
            taken = pool.map(partial(take, batch, start), offsets)
            if keep_records:
                files[RECORDS].write(np.ascontiguousarray(batch.array).data)
            for runs, classes, about in taken:
                files[CLASSES].write(classes.data)
                parts.append(runs)
                facts.append(about)
            start += len(batch)
            done = sum(slabs) + start
            if start + step > size or done == heading.count:
                files[RUNS].write(sorter.flush(parts, files[POINTS]).data)
                slabs, parts, start, facts = [*slabs, start], [], 0, [_merged(facts)]
            progress.report("Reading", done / heading.count)
    return {
        "batch": step,
        "slabs": slabs,
        "in_degrees": in_degrees,
        **(facts[0] if facts else _NOTHING),
    }


def replay(cloud: Cloud, scanned: Scanned) -> Iterator[np.ndarray]:
    """(n, size) bytes at a time, each valid until the next."""
    size, count = scanned.heading.record_size, scanned.heading.count
    if not (scanned.folder / RECORDS).exists():
        for batch in cloud.batches:
            yield np.ascontiguousarray(batch.array).view(np.uint8).reshape(-1, size)
        return
    buffer = np.empty((min(scanned.batch, count), size), np.uint8)
    with (scanned.folder / RECORDS).open("rb") as stream:
        for start in range(0, count, scanned.batch):
            yield fill(stream, buffer[: count - start])


def _again(cloud: Cloud, earlier: Scanned) -> Iterator[laspy.ScaleAwarePointRecord]:
    form, scales, offsets = cloud.header.point_format, cloud.header.scales, cloud.header.offsets
    for records in replay(cloud, earlier):
        yield laspy.ScaleAwarePointRecord(records.view(form.dtype())[:, 0], form, scales, offsets)


def _roles_by_class(options: InputOptions) -> np.ndarray:
    role_of = np.full(256, FREE, np.uint8)
    role_of[list(options.ignore_classes)] = UNUSED
    # Ground and water show where the terrain is, even when they cannot be trees.
    role_of[2] = GROUND if role_of[2] == FREE else WATER
    role_of[9] = FREE if role_of[9] == FREE else WATER
    return role_of


def _take(
    name: str,
    sorter: Sorter,
    frame: Frame,
    role_of: np.ndarray,
    with_extras: bool,
    batch: laspy.ScaleAwarePointRecord,
    start: int,
    offset: int,
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    piece = batch[offset : offset + _PIECE]
    xyz, codes = _coordinates(piece), np.ascontiguousarray(piece.classification)
    returns = np.bincount(piece.return_number, minlength=16)
    colours = [one for one in ("red", "green", "blue") if one in piece.array.dtype.names]
    about = {
        "low": xyz.min(1),
        "high": xyz.max(1),
        "returns": returns,
        "split": max(np.count_nonzero(np.asarray(piece.number_of_returns) > 1), returns[2:].sum()),
        "classes": np.bincount(codes, minlength=256),
        "brightest": max((piece.array[one][::7].max() for one in colours), default=0),
    }
    if not max(-about["low"].min(), about["high"].max()) <= _FARTHEST:
        raise DamagedError(f"{name}: its coordinates are beyond any map; the file is damaged")
    roles = np.where(piece.withheld, np.uint8(UNUSED), role_of.take(codes))
    if not frame.is_metric:
        xyz[:2] = frame.to_metres(xyz[0], xyz[1])
        xyz[:2, ~(abs(xyz[:2]) <= _FARTHEST).all(0)] = -_FARTHEST  # off the globe, so a stray
    if frame.z.metres != 1:
        xyz[2] *= frame.z.metres
    if any(frame.shift):
        xyz += np.array(frame.shift)[:, None]
    extras = np.zeros((len(piece), 4), np.uint16) if with_extras else None
    if extras is not None:
        for at, field in (*enumerate(colours), (3, "intensity")):
            extras[:, at] = piece.array[field]
    return sorter.add(start + offset, xyz, roles, extras), codes, about


def _merged(facts: list[dict[str, Any]]) -> dict[str, Any]:
    how = {"low": np.min, "high": np.max, "brightest": np.max}
    return {name: how.get(name, np.sum)([one[name] for one in facts], axis=0) for name in facts[0]}


def _coordinates(records: laspy.ScaleAwarePointRecord) -> np.ndarray:
    xyz = np.empty((3, len(records)))
    for axis, name in enumerate("XYZ"):
        np.multiply(records.array[name], records.scales[axis], out=xyz[axis])
        xyz[axis] += records.offsets[axis]
    return xyz
