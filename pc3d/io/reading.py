"""Reading a cloud, from a file or from memory, as batches of LAS records."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io import foreign
from pc3d.io.inputs import Input, Source, list_inputs

BATCH = 1_000_000
MOST_POINTS = 10**12  # in one file

_BATCH_BYTES = 40_000_000
_CUT_SHORT = "the file is cut short or damaged"


@dataclass(frozen=True)
class Cloud:
    path: Path | None
    header: laspy.LasHeader
    batches: Iterator[laspy.ScaleAwarePointRecord]


def batch_size_for(record_size: int) -> int:
    """Whole chunks of a LAZ file, where that is not too many bytes."""
    fitting = _BATCH_BYTES // record_size
    return min(BATCH, fitting // 100_000 * 100_000 or fitting)


@contextmanager
def open_cloud(given: Input, batch: int = 0) -> Iterator[Cloud]:
    """`batch` is how many points to read at a time."""
    if isinstance(las := given.source, laspy.LasData):
        header = las.header.copy()
        header.point_count = count = len(las.points)
        step = batch or batch_size_for(header.point_format.size)
        yield Cloud(None, header, (las.points[i : i + step] for i in range(0, count, step)))
        return
    with ExitStack() as stack:
        path = given.source
        if foreign.is_foreign(path):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "converted.las")
            foreign.convert(given.name, given.source, path)
        try:
            stream = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise DamagedError(f"{given.name}: {cause_of(error)}") from error
        reader = _checked_reader(given.name, stream, parallel=not 0 < batch < 1000)
        step = batch or batch_size_for(reader.header.point_format.size)
        yield Cloud(path, reader.header, _batches(given.name, reader, step))


def read_clouds(source: Source) -> Iterator[laspy.LasData]:
    """Each cloud, all at once."""
    for given in list_inputs(source):
        with open_cloud(given) as cloud:
            form = cloud.header.point_format
            records = [np.empty(0, form.dtype()), *(one.array for one in cloud.batches)]
        yield laspy.LasData(cloud.header, laspy.PackedPointRecord(np.concatenate(records), form))


def _checked_reader(name: str, stream: BinaryIO, parallel: bool) -> laspy.LasReader:
    """laspy trusts the header, and reads fewer points from a short file without a word."""
    start, size = stream.read(247), stream.seek(0, 2)
    if not start.startswith(b"LASF"):
        cause = "not a LAS or LAZ file" if size else "the file is empty"
        raise DamagedError(f"{name}: {cause}")
    with _reading(name):
        offset, records = struct.unpack_from("<II", start, 96)
        first, extended = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        whole = 54 * records <= offset <= size and records + extended < 100_000
        for _ in range(extended if whole else 0):
            stream.seek(min(first + 20, size))
            first += 60 + struct.unpack("<Q", stream.read(8))[0]
        if not whole or (extended and first > size):
            raise DamagedError(f"{name}: {_CUT_SHORT}")
        stream.seek(0)
        reader = laspy.LasReader(stream, closefd=False, laz_backend=laspy.LazBackend.Lazrs)
        header, room = reader.header, (size - offset) // reader.header.point_format.size
        if header.are_points_compressed and header.point_count:
            chunks = _chunks(name, header, stream, size)
            room = sum(chunks)
            # In parallel, whole chunks are held, at whatever size the file claims.
            if parallel and max(chunks) * header.point_format.size <= _BATCH_BYTES:
                reader.laz_backend = laspy.LazBackend.LazrsParallel
    if header.point_count > room:
        raise DamagedError(
            f"{name}: the file is cut short: it has room for {room:,} of its "
            f"{header.point_count:,} points"
        )
    if not header.point_count and not extended and size - offset > 1000:
        raise DamagedError(
            f"{name}: its header counts no points, though data follows; it is unfinished"
        )
    if header.point_count > MOST_POINTS:
        raise Pc3dError(f"{name}: {header.point_count:,} points; the limit is {MOST_POINTS:,}")
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise DamagedError(f"{name}: the header's scales or offsets are damaged")
    return reader


def _chunks(name: str, header: laspy.LasHeader, stream: BinaryIO, size: int) -> list[int]:
    """The points in each chunk of a LAZ file. lazrs aborts on what is checked here."""
    record = header.vlrs.get("LasZipVlr")[0].record_data
    if record[0] == 1:
        raise DamagedError(
            f"{name}: compressed by a LASzip older than 2.0; recompress it with laszip"
        )
    stream.seek(header.offset_to_point_data)
    (table,) = struct.unpack("<q", stream.read(8))
    if table == -1:  # written to a pipe, so the table's place is at the very end
        stream.seek(size - 8)
        (table,) = struct.unpack("<q", stream.read(8))
    stream.seek(table + 4)
    settings, (count,) = lazrs.LazVlr(record), struct.unpack("<I", stream.read(4))
    if count > size // 16 or settings.item_size() != header.point_format.size:
        raise DamagedError(f"{name}: {_CUT_SHORT}")
    stream.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(stream, settings)
    stream.seek(header.offset_to_point_data)
    if sum(length for _, length in chunks) > size:
        raise DamagedError(f"{name}: {_CUT_SHORT}")
    return [points for points, _ in chunks]


def _batches(
    name: str, reader: laspy.LasReader, step: int
) -> Iterator[laspy.ScaleAwarePointRecord]:
    while reader.points_read < reader.header.point_count:
        with _reading(name):
            batch = reader.read_points(step)
        yield batch


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (Pc3dError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in lazrs is not an Exception
        raise DamagedError(f"{name}: {_CUT_SHORT}") from error
