"""A cloud is read, from a file or from memory, as batches of LAS records."""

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
from pc3d.io import formats
from pc3d.io.inputs import Input, Source, list_inputs

_MAX_POINTS = 10**12  # in one file
_MAX_BATCH_POINTS = 1_000_000
_MAX_BATCH_BYTES = 40_000_000
_CHUNK_POINTS = 100_000  # a batch of a multiple of this holds whole chunks of a usual LAZ file
_MIN_PARALLEL_POINTS = 1000  # a smaller batch is decompressed on one thread
_MAX_VLRS = 100_000  # a header that claims more variable-length records (VLRs) is damaged
_MAX_PADDING_BYTES = 1000  # more than this, after a header that counts no points, is point data
_MIN_CHUNK_BYTES = 16  # a LAZ file that claims smaller chunks than this is damaged
_VLR_HEADER_BYTES = 54
_EVLR_HEADER_BYTES = 60  # of an extended VLR, which follows the points


@dataclass(frozen=True)
class Cloud:
    """An open cloud. `path` is its LAS or LAZ file, or None for a cloud in memory."""

    path: Path | None
    header: laspy.LasHeader
    batches: Iterator[laspy.ScaleAwarePointRecord]


def batch_size_for(record_size: int) -> int:
    """Return how many points to read at a time: whole LAZ chunks, unless those are too large."""
    points = _MAX_BATCH_BYTES // record_size
    return min(_MAX_BATCH_POINTS, points // _CHUNK_POINTS * _CHUNK_POINTS or points)


@contextmanager
def open_cloud(cloud_input: Input, batch: int = 0) -> Iterator[Cloud]:
    """Open a cloud of any format, to read `batch` points at a time, or a suitable number if 0."""
    name, source = cloud_input.name, cloud_input.source
    if isinstance(source, laspy.LasData):
        header = source.header.copy()
        header.point_count = count = len(source.points)
        step = batch or batch_size_for(header.point_format.size)
        yield Cloud(None, header, (source.points[i : i + step] for i in range(0, count, step)))
        return
    with ExitStack() as stack:
        path = source
        if formats.needs_conversion(source):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "converted.las")
            formats.convert(name, source, path)
        try:
            stream = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise DamagedError(f"{name}: {cause_of(error)}") from error
        reader = _checked_reader(name, stream, parallel=not 0 < batch < _MIN_PARALLEL_POINTS)
        step = batch or batch_size_for(reader.header.point_format.size)
        yield Cloud(path, reader.header, _read_batches(name, reader, step))


def read_clouds(source: Source) -> Iterator[laspy.LasData]:
    """Yield each cloud of a source with all of its points in memory."""
    for cloud_input in list_inputs(source):
        with open_cloud(cloud_input) as cloud:
            point_format = cloud.header.point_format
            arrays = [np.empty(0, point_format.dtype()), *(batch.array for batch in cloud.batches)]
        points = laspy.PackedPointRecord(np.concatenate(arrays), point_format)
        yield laspy.LasData(cloud.header, points)


def _checked_reader(name: str, stream: BinaryIO, parallel: bool) -> laspy.LasReader:
    """Open a LAS or LAZ file, and check its header against its size.

    laspy trusts the header, and silently reads fewer points from a short file.
    """
    raw_header, size = stream.read(247), stream.seek(0, 2)
    if not raw_header.startswith(b"LASF"):
        cause = "this is not a LAS or LAZ file" if size else "the file is empty"
        raise DamagedError(f"{name}: {cause}")
    with _damage_errors(name):
        _check_vlrs(raw_header, stream, size)
        stream.seek(0)
        reader = laspy.LasReader(stream, closefd=False, laz_backend=laspy.LazBackend.Lazrs)
        header = reader.header
        count, data_bytes = header.point_count, size - header.offset_to_point_data
        capacity = data_bytes // header.point_format.size
        if header.are_points_compressed and count:
            chunks = _chunk_sizes(name, header, stream, size)
            capacity = sum(chunks)
            # The parallel reader holds whole chunks, at whatever size the file claims.
            if parallel and max(chunks) * header.point_format.size <= _MAX_BATCH_BYTES:
                reader.laz_backend = laspy.LazBackend.LazrsParallel
    if count > capacity:
        raise DamagedError(f"{name}: the file is cut short, to {capacity:,} of {count:,} points")
    if not count and not header.number_of_evlrs and data_bytes > _MAX_PADDING_BYTES:
        raise DamagedError(f"{name}: the file is unfinished: it has data, but counts no points")
    if count > _MAX_POINTS:
        raise Pc3dError(f"{name}: the file has {count:,} points, and the limit is {_MAX_POINTS:,}")
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise DamagedError(f"{name}: the scales or offsets in the file's header are damaged")
    return reader


def _check_vlrs(raw_header: bytes, stream: BinaryIO, size: int) -> None:
    """Check that the VLRs and extended VLRs that a header claims fit in the file."""
    # The byte offsets are those of the LAS specification. Extended VLRs came with LAS 1.4.
    points_start, vlrs = struct.unpack_from("<II", raw_header, 96)
    position, evlrs = struct.unpack_from("<QI", raw_header, 235) if raw_header[25] >= 4 else (0, 0)
    if not _VLR_HEADER_BYTES * vlrs <= points_start <= size or vlrs + evlrs >= _MAX_VLRS:
        raise ValueError("the VLRs do not fit in the file")
    for _ in range(evlrs):
        stream.seek(min(position + 20, size))
        position += _EVLR_HEADER_BYTES + struct.unpack("<Q", stream.read(8))[0]
    if evlrs and position > size:
        raise ValueError("the extended VLRs do not fit in the file")


def _chunk_sizes(name: str, header: laspy.LasHeader, stream: BinaryIO, size: int) -> list[int]:
    """Return the points in each chunk of a LAZ file. lazrs aborts on the faults checked here."""
    laszip_record = header.vlrs.get("LasZipVlr")[0].record_data
    if laszip_record[0] == 1:
        raise DamagedError(f"{name}: a LASzip older than 2.0 made this file; compress it again")
    stream.seek(header.offset_to_point_data)
    (table_start,) = struct.unpack("<q", stream.read(8))
    if table_start == -1:  # the file was written to a pipe, so the offset is at the very end
        stream.seek(size - 8)
        (table_start,) = struct.unpack("<q", stream.read(8))
    stream.seek(table_start + 4)
    settings, (count,) = lazrs.LazVlr(laszip_record), struct.unpack("<I", stream.read(4))
    if count > size // _MIN_CHUNK_BYTES or settings.item_size() != header.point_format.size:
        raise ValueError("the chunk table does not match the header")
    stream.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(stream, settings)
    stream.seek(header.offset_to_point_data)
    if sum(length for _, length in chunks) > size:
        raise ValueError("the chunks do not fit in the file")
    return [points for points, _ in chunks]


def _read_batches(
    name: str, reader: laspy.LasReader, step: int
) -> Iterator[laspy.PackedPointRecord]:
    while reader.points_read < reader.header.point_count:
        with _damage_errors(name):
            batch = reader.read_points(step)
        yield batch


@contextmanager
def _damage_errors(name: str) -> Iterator[None]:
    """Report any failure to parse a file as damage to that file."""
    try:
        yield
    except (Pc3dError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in lazrs is not an Exception
        raise DamagedError(f"{name}: the file is cut short or damaged") from error
