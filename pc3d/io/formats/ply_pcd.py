"""PLY and PCD files are read with Open3D."""

import locale
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pc3d.errors import DamagedError, Pc3dError, missing_extra
from pc3d.io.formats import BATCH_POINTS
from pc3d.io.point_records import PointColumns

_MAX_POINTS = 500_000_000  # Open3D holds all the points at once
_MAX_HEADER_BYTES = 65_536
_MAX_LINE_BYTES = 4096  # how much of a text file's end is read to see if its last line is whole
_MAX_LZF_RATIO = 10  # the compression of PCD packs no tighter than this
_COLUMNS = {"positions": "xyz", "colors": ("red", "green", "blue"), "normals": ("nx", "ny", "nz")}
_PLY_BYTES = {"char": 1, "int8": 1, "short": 2, "int16": 2, "double": 8, "float64": 8}  # else 4

_locale_lock = threading.Lock()  # all threads share the locale


def read(name: str, path: Path) -> tuple[None, Iterator[PointColumns]]:
    """Return no coordinate system, since these formats state none, and the batches of points."""
    count = _checked_count(name, path)
    try:
        import open3d
    except ModuleNotFoundError:
        raise missing_extra(f"{name}: reading PLY and PCD", "open3d") from None
    except ImportError as error:
        raise Pc3dError(f"{name}: Open3D lacks a system library: {error}") from error
    if not count:
        return None, iter([])
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error), _utf8_names():
        try:
            fields = open3d.t.io.read_point_cloud(str(path), path.suffix[1:].lower()).point
        except RuntimeError:
            fields = {}
    if "positions" not in fields or len(fields["positions"]) != count:
        raise DamagedError(f"{name}: the file is cut short or damaged")
    columns: PointColumns = {}
    for field in sorted(fields):
        values = fields[field].numpy().reshape(count, -1)
        if field == "colors" and values.dtype.kind == "f" and values.max() <= 1:
            values = np.rint(values * 255)
        numbered = [field, *(f"{field}_{index}" for index in range(1, values.shape[1]))]
        columns |= zip(_COLUMNS.get(field, numbered), values.T, strict=False)
    return None, _split_batches(columns, count)


@contextmanager
def _utf8_names() -> Iterator[None]:
    """Let Open3D open any name on Windows, where it would know only the code page's letters."""
    if sys.platform != "win32":
        yield
        return
    with _locale_lock:
        previous = locale.setlocale(locale.LC_CTYPE)
        locale.setlocale(locale.LC_CTYPE, ".UTF8")
        try:
            yield
        finally:
            locale.setlocale(locale.LC_CTYPE, previous)


def _split_batches(columns: PointColumns, count: int) -> Iterator[PointColumns]:
    for start in range(0, count, BATCH_POINTS):
        batch = {name: values[start : start + BATCH_POINTS] for name, values in columns.items()}
        is_hit = np.isfinite(batch["x"] + batch["y"] + batch["z"])  # scanners store a miss as NaN
        yield {name: values[is_hit] for name, values in batch.items()}


def _checked_count(name: str, path: Path) -> int:
    """Return the header's point count, if the file can hold that many points.

    Open3D allocates what the header claims, and pads a short file with uninitialised memory.
    """
    with path.open("rb") as stream:
        start = stream.read(_MAX_HEADER_BYTES).decode("latin-1")
        end = re.search(r"^(end_header|DATA +\w+) *\r?\n", start, re.M)
        header = start[: end.end()] if end else ""
        claim = re.search(r"^(?:element +vertex|POINTS) +(\d{1,30})", header, re.M)
        if not claim:
            raise DamagedError(f"{name}: not a {path.suffix[1:].upper()} file, or a damaged one")
        count, data_bytes = int(claim[1]), path.stat().st_size - len(header)
        if re.search(r"^(format|DATA) +ascii", header, re.M):
            capacity = _count_lines(stream, len(header))
        elif "binary_compressed" in header:
            capacity = data_bytes * _MAX_LZF_RATIO
        elif sizes := re.search(r"^SIZE ([\d ]+)", header, re.M):
            capacity = data_bytes // max(sum(map(int, sizes[1].split())), 1)
        else:
            vertex = header[claim.end() :].split("\nelement")[0]
            types = re.findall(r"^property +u?(\w+)", vertex, re.M)
            capacity = data_bytes // max(sum(_PLY_BYTES.get(type_, 4) for type_ in types), 1)
    if count > capacity:
        raise DamagedError(f"{name}: the file is cut short: it has no room for {count:,} points")
    if count > _MAX_POINTS:
        raise Pc3dError(
            f"{name}: there are {count:,} points, and the limit is {_MAX_POINTS:,}; convert to LAZ"
        )
    return count


def _count_lines(stream: BinaryIO, start: int) -> int:
    """Count the lines after `start`. An unended last line counts only if it has all its values."""
    stream.seek(start)
    count = sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 22), b""))
    stream.seek(max(stream.tell() - _MAX_LINE_BYTES, start))
    *_, previous, last = b"", *stream.read().split(b"\n")
    return count + (len(last.split()) >= max(len(previous.split()), 1))
