"""Reading a cloud, from a file or from memory, as batches of LAS records."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import laspy
import lazrs
import numpy as np

from pc3d.errors import Pc3dError
from pc3d.options import PathLike

Source: TypeAlias = PathLike | np.ndarray | laspy.LasData

BATCH = 1_000_000
MOST_POINTS = 2_000_000_000  # they are numbered in 32 bits

_CUT_SHORT = "the file is cut short or damaged"


@dataclass(frozen=True)
class Cloud:
    name: str  # for messages
    path: Path | None
    header: laspy.LasHeader
    batches: Iterator[laspy.ScaleAwarePointRecord]


@contextmanager
def open_cloud(source: Source) -> Iterator[Cloud]:
    if not isinstance(source, str | os.PathLike):
        las = source if isinstance(source, laspy.LasData) else las_from_array(source)
        header = las.header.copy()
        header.point_count = count = len(las.points)
        yield Cloud(
            "the cloud", None, header, (las.points[i : i + BATCH] for i in range(0, count, BATCH))
        )
        return
    path = Path(source)
    if path.is_dir():
        raise Pc3dError(f"{path}: this is a folder; give one LAS or LAZ file")
    try:
        stream = path.open("rb")
    except OSError as error:
        raise Pc3dError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from error
    with stream:
        reader = _checked_reader(path, stream)
        yield Cloud(str(path), path, reader.header, _batches(path, reader))


def read_cloud(source: Source) -> laspy.LasData:
    """All of a cloud at once."""
    with open_cloud(source) as cloud:
        records = [
            np.empty(0, cloud.header.point_format.dtype()),
            *(one.array for one in cloud.batches),
        ]
    return laspy.LasData(
        cloud.header, laspy.PackedPointRecord(np.concatenate(records), cloud.header.point_format)
    )


def las_from_array(xyz: np.ndarray) -> laspy.LasData:
    """(n, 3) coordinates as unclassified points, to the millimetre."""
    xyz = np.asarray(xyz)
    if xyz.ndim != 2 or xyz.shape[1] != 3 or xyz.dtype.kind not in "fiu":
        raise Pc3dError(
            f"the cloud: expected an (n, 3) array of x, y, z, not {xyz.shape} {xyz.dtype}"
        )
    if not np.isfinite(xyz).all():
        raise Pc3dError("the cloud: some coordinates are NaN or infinite")
    header = laspy.LasHeader(version="1.2", point_format=0)
    header.scales = np.full(3, 0.001)
    header.offsets = np.floor(np.median(xyz[:: len(xyz) // 99 + 1], 0)) if len(xyz) else np.zeros(3)
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header))
    try:
        las.x, las.y, las.z = (xyz[:, axis].astype(float) for axis in range(3))
    except OverflowError:
        raise Pc3dError("the cloud: some points are over 2,000 km from the rest") from None
    return las


def _checked_reader(path: Path, stream: BinaryIO) -> laspy.LasReader:
    """laspy trusts the header, and reads fewer points from a short file without a word."""
    size, start = path.stat().st_size, stream.read(247)
    if not start.startswith(b"LASF"):
        raise Pc3dError(f"{path}: " + ("not a LAS or LAZ file" if size else "the file is empty"))
    with _reading(path):
        offset, records = struct.unpack_from("<II", start, 96)
        first, extended = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        whole = 54 * records <= offset <= size
        for _ in range(extended if whole else 0):
            stream.seek(min(first + 20, size))
            first += 60 + struct.unpack("<Q", stream.read(8))[0]
        if not whole or (extended and first > size):
            raise Pc3dError(f"{path}: {_CUT_SHORT}")
        stream.seek(0)
        reader = laspy.LasReader(stream, closefd=False, laz_backend=laspy.LazBackend.LazrsParallel)
        header, room = reader.header, (size - offset) // reader.header.point_format.size
        if header.are_points_compressed and header.point_count:
            room = _compressed_points(path, header, stream)
    if header.point_count > room:
        raise Pc3dError(
            f"{path}: the file is cut short: it has room for {room:,} of its "
            f"{header.point_count:,} points"
        )
    if not header.point_count and not extended and size - offset > 1000:
        raise Pc3dError(
            f"{path}: its header counts no points, though data follows; it is unfinished"
        )
    if header.point_count > MOST_POINTS:
        raise Pc3dError(f"{path}: {header.point_count:,} points; the limit is {MOST_POINTS:,}")
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise Pc3dError(f"{path}: the header's scales or offsets are damaged")
    return reader


def _compressed_points(path: Path, header: laspy.LasHeader, stream: BinaryIO) -> int:
    """How many points a LAZ file's chunk table accounts for."""
    settings = header.vlrs.get("LasZipVlr")[0].record_data
    if settings[0] == 1:  # lazrs would panic, and print as much
        raise Pc3dError(f"{path}: compressed by a LASzip older than 2.0; recompress it with laszip")
    stream.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(stream, lazrs.LazVlr(settings))
    stream.seek(header.offset_to_point_data)
    return sum(points for points, _ in chunks)


def _batches(path: Path, reader: laspy.LasReader) -> Iterator[laspy.ScaleAwarePointRecord]:
    while reader.points_read < reader.header.point_count:
        with _reading(path):
            batch = reader.read_points(BATCH)
        yield batch


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Pc3dError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in lazrs is not an Exception
        raise Pc3dError(f"{path}: {_CUT_SHORT}") from error
