"""A cloud is read, from a file or from memory, as batches of LAS records."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesVlr
from laspy.vlrs.vlrlist import VLRList

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io import formats
from pc3d.io.axes import turn_upright
from pc3d.io.inputs import Input, Source, list_inputs

_MAX_POINTS = 10**12  # in one file
_MAX_BATCH_POINTS = 1_000_000
_MAX_BATCH_BYTES = 40_000_000
_CHUNK_POINTS = 100_000  # a batch of a multiple of this holds whole chunks of a usual LAZ file
_MIN_PARALLEL_POINTS = 1000  # a smaller batch is decompressed on one thread
_MAX_VLRS = 100_000  # a header that claims more variable-length records (VLRs) is damaged
_MAX_PADDING_BYTES = 1000  # more than this after the last counted point is point data
_MIN_CHUNK_BYTES = 16  # a LAZ file that claims smaller chunks than this is damaged
_UNCHUNKED, _LAYERED = 1, 3  # the first and the last of LASzip's three ways to compress
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds a layer
_VLR_HEADER_BYTES = 54
_EVLR_HEADER_BYTES = 60  # of an extended VLR, which follows the points


@dataclass(frozen=True)
class Cloud:
    """An open cloud. `path` is its LAS or LAZ file, or None for a cloud in memory."""

    path: Path | None
    header: laspy.LasHeader
    batches: Iterator[laspy.ScaleAwarePointRecord]


class _Chunk(NamedTuple):
    """A part of a LAZ file that was compressed on its own."""

    start: int
    length: int  # bytes
    points: int


def extra_bytes_vlrs(header: laspy.LasHeader) -> list[ExtraBytesVlr]:
    """Return the records that describe the extra fields. They may precede or follow the points."""
    return header.vlrs.get("ExtraBytesVlr") or (header.evlrs or VLRList()).get("ExtraBytesVlr")


def batch_size_for(record_size: int) -> int:
    """Return how many points to read at a time: whole LAZ chunks, unless those are too large."""
    points = _MAX_BATCH_BYTES // record_size
    return min(_MAX_BATCH_POINTS, points // _CHUNK_POINTS * _CHUNK_POINTS or points)


@contextmanager
def open_cloud(cloud_input: Input, batch: int = 0) -> Iterator[Cloud]:
    """Open a cloud of any format, to read `batch` points at a time, or a suitable number if 0."""
    with _open_as_stored(cloud_input, batch) as cloud:
        if cloud_input.up in ("z", "auto"):
            yield cloud
        else:
            yield Cloud(cloud.path, *turn_upright(cloud.header, cloud.batches, cloud_input.up))


@contextmanager
def _open_as_stored(cloud_input: Input, batch: int) -> Iterator[Cloud]:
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
        reader, chunks = _checked_reader(name, stream, not 0 < batch < _MIN_PARALLEL_POINTS)
        step = batch or batch_size_for(reader.header.point_format.size)
        yield Cloud(path, reader.header, _read_batches(name, stream, reader, chunks, step))


def read_clouds(source: Source, up: str = "z") -> Iterator[laspy.LasData]:
    """Yield each cloud of a source with all of its points in memory."""
    for cloud_input in list_inputs(source):
        with open_cloud(replace(cloud_input, up=up)) as cloud:
            point_format = cloud.header.point_format
            arrays = [np.empty(0, point_format.dtype()), *(batch.array for batch in cloud.batches)]
        points = laspy.PackedPointRecord(np.concatenate(arrays), point_format)
        yield laspy.LasData(cloud.header, points)


def _checked_reader(
    name: str, stream: BinaryIO, parallel: bool
) -> tuple[laspy.LasReader, list[_Chunk]]:
    """Open a LAS or LAZ file, and check its header against its size.

    laspy trusts the header, and silently reads fewer points if the count or the size is wrong.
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
        _name_trailing_fields(header)
        # LAS 1.4 has two counts, and some programs fill in only the older one.
        (legacy_count,) = struct.unpack_from("<I", raw_header, 107)
        count = header.point_count = max(header.point_count, legacy_count)
        record_size, chunks = header.point_format.size, []
        if header.are_points_compressed and count:
            chunks = _read_chunks(name, header, stream, size)
            capacity = sum(chunk.points for chunk in chunks)
            # The table may overstate the last chunk. `_read_batches` checks that chunk.
            has_more = count <= capacity - chunks[-1].points
            # The parallel reader holds whole chunks, at whatever size the file claims.
            if parallel and max(chunk.points for chunk in chunks) * record_size <= _MAX_BATCH_BYTES:
                reader.laz_backend = laspy.LazBackend.LazrsParallel
        else:
            capacity, has_more = _measure_records(header, stream, size)
        stream.seek(header.offset_to_point_data)
    if count > capacity:
        raise DamagedError(f"{name}: the file is cut short, to {capacity:,} of {count:,} points")
    if has_more:
        raise _uncounted_error(name, count)
    if count > _MAX_POINTS:
        raise Pc3dError(f"{name}: the file has {count:,} points, and the limit is {_MAX_POINTS:,}")
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise DamagedError(f"{name}: the scales or offsets in the file's header are damaged")
    return reader, chunks


def _uncounted_error(name: str, count: int) -> DamagedError:
    return DamagedError(
        f"{name}: the file is unfinished: it holds more than the {count:,} points that its header "
        "counts; export the file again, or repair its header"
    )


def _name_trailing_fields(header: laspy.LasHeader) -> None:
    """Name the extra fields that an extended VLR describes, which laspy does not look at."""
    if header.vlrs.get("ExtraBytesVlr") or not (vlrs := extra_bytes_vlrs(header)):
        return
    named = laspy.PointFormat(header.point_format.id)
    for field in vlrs[0].type_of_extra_dims():
        named.add_extra_dimension(field)
    if (unnamed := header.point_format.size - named.size) > 0:
        named.add_extra_dimension(laspy.ExtraBytesParams("ExtraBytes", f"{unnamed}u1"))
    if unnamed >= 0:
        header.point_format.dimensions = named.dimensions


def _measure_records(header: laspy.LasHeader, stream: BinaryIO, size: int) -> tuple[int, bool]:
    """Return how many plain records fit in a file, and whether any follow the counted ones."""
    start, record_size = header.offset_to_point_data, header.point_format.size
    evlrs = header.start_of_first_evlr if header.number_of_evlrs else 0
    ends = size, evlrs, header.start_of_waveform_data_packet_record
    end = min(end for end in ends if end >= start)
    counted_end = min(start + header.point_count * record_size, end)
    stream.seek(counted_end)
    rest = stream.read(min(end - counted_end, _MAX_PADDING_BYTES + 1))
    is_whole = not header.are_points_compressed and len(rest) % record_size == 0
    return (size - start) // record_size, any(rest) and (is_whole or len(rest) > _MAX_PADDING_BYTES)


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


def _read_chunks(name: str, header: laspy.LasHeader, stream: BinaryIO, size: int) -> list[_Chunk]:
    """Return the chunks of a LAZ file. lazrs aborts on the faults checked here."""
    laszip_record = header.vlrs.get("LasZipVlr")[0].record_data
    if laszip_record[0] == _UNCHUNKED:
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
    chunks, start = [], header.offset_to_point_data + 8
    for points, length in lazrs.read_chunk_table(stream, settings):
        if start + length > size:
            raise ValueError("the chunks do not fit in the file")
        if points and length >= header.point_format.size:  # some programs end with an empty chunk
            chunks.append(_Chunk(start, length, points))
            if laszip_record[0] == _LAYERED:
                _count_layered_points(stream, chunks[-1], header.point_format)
        start += length
    return chunks


def _count_layered_points(stream: BinaryIO, chunk: _Chunk, point_format: laspy.PointFormat) -> int:
    """Return a chunk's own count. Check its layers, as lazrs allocates whatever they claim."""
    layout = struct.Struct(
        f"<{point_format.size}xI{_LAYERS[point_format.id] + point_format.num_extra_bytes}I"
    )
    stream.seek(chunk.start)
    points, *lengths = layout.unpack(stream.read(layout.size))
    if layout.size + sum(lengths) != chunk.length:
        raise ValueError("the layers do not fill their chunk")
    return points


def _read_batches(
    name: str, stream: BinaryIO, reader: laspy.LasReader, chunks: list[_Chunk], step: int
) -> Iterator[laspy.PackedPointRecord]:
    header = reader.header
    laszip_vlrs = header.vlrs.get("LasZipVlr")  # laspy removes the record when it starts to read
    while reader.points_read < header.point_count:
        with _damage_errors(name):
            batch = reader.read_points(step)
        yield batch
    if chunks and _has_more_points(stream, header, laszip_vlrs[0].record_data, chunks):
        raise _uncounted_error(name, header.point_count)


def _has_more_points(
    stream: BinaryIO, header: laspy.LasHeader, laszip_record: bytes, chunks: list[_Chunk]
) -> bool:
    """Return whether the last chunk of a LAZ file holds more points than the header leaves it."""
    last, counted = chunks[-1], header.point_count - sum(chunk.points for chunk in chunks[:-1])
    if laszip_record[0] == _LAYERED:
        return counted < _count_layered_points(stream, last, header.point_format)
    if counted == last.points or counted * header.point_format.size > _MAX_BATCH_BYTES:
        return False
    # Such a chunk has no count, but decompressing all of its points takes all of its bytes.
    stream.seek(last.start)
    data, records = stream.read(last.length - 1), bytearray(counted * header.point_format.size)
    try:
        lazrs.decompress_points_with_chunk_table(
            data, laszip_record, records, [(counted, len(data))]
        )
    except lazrs.LazrsError:
        return False
    return True


@contextmanager
def _damage_errors(name: str) -> Iterator[None]:
    """Report any failure to parse a file as damage to that file."""
    try:
        yield
    except (Pc3dError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in lazrs is not an Exception
        raise DamagedError(f"{name}: the file is cut short or damaged") from error
