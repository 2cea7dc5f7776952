"""PLY and PCD files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pc3d.errors import DamagedError, Pc3dError, missing_extra
from pc3d.io.columns import PointColumns

MOST_POINTS = 500_000_000  # Open3D holds them all at once

_BATCH = 500_000
_PARTS = {"positions": "xyz", "colors": ("red", "green", "blue"), "normals": ("nx", "ny", "nz")}
_PLY_BYTES = {"char": 1, "int8": 1, "short": 2, "int16": 2, "double": 8, "float64": 8}


def read(name: str, path: Path) -> tuple[None, Iterator[PointColumns]]:
    count = _checked_count(name, path)
    try:
        import open3d
    except ModuleNotFoundError:
        raise missing_extra(f"{name}: reading PLY and PCD", "open3d") from None
    except ImportError as error:
        raise Pc3dError(f"{name}: Open3D lacks a system library: {error}") from error
    if not count:
        return None, iter([])
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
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
        names = _PARTS.get(field) or [field + f"_{at}" * bool(at) for at in range(values.shape[1])]
        columns |= zip(names, values.T, strict=False)
    return None, _batches(columns, count)


def _batches(columns: PointColumns, count: int) -> Iterator[PointColumns]:
    for start in range(0, count, _BATCH):
        part = {name: values[start : start + _BATCH] for name, values in columns.items()}
        hit = np.isfinite(part["x"] + part["y"] + part["z"])  # scanners store a miss as NaN
        yield {name: values[hit] for name, values in part.items()}


def _checked_count(name: str, path: Path) -> int:
    """Open3D allocates what the header claims, and pads a short file with whatever lay there."""
    with path.open("rb") as stream:
        start = stream.read(1 << 16).decode("latin-1")
        end = re.search(r"^(end_header|DATA +\w+) *\r?\n", start, re.M)
        header = start[: end.end()] if end else ""
        claim = re.search(r"^(?:element +vertex|POINTS) +(\d{1,30})", header, re.M)
        if not claim:
            raise DamagedError(f"{name}: not a {path.suffix[1:].upper()} file, or a damaged one")
        count, room = int(claim[1]), path.stat().st_size - len(header)
        if re.search(r"^(format|DATA) +ascii", header, re.M):
            stream.seek(len(header))
            room = sum(part.count(b"\n") for part in iter(lambda: stream.read(1 << 22), b""))
            stream.seek(max(stream.tell() - 4096, len(header)))
            *_, before, last = b"", *stream.read().split(b"\n")
            room += len(last.split()) >= max(len(before.split()), 1)
        elif "binary_compressed" in header:
            room *= 10  # LZF packs no tighter
        elif sizes := re.search(r"^SIZE ([\d ]+)", header, re.M):
            room //= max(sum(map(int, sizes[1].split())), 1)
        else:
            kinds = re.findall(
                r"^property +u?(\w+)", header[claim.end() :].split("\nelement")[0], re.M
            )
            room //= max(sum(_PLY_BYTES.get(kind, 4) for kind in kinds), 1)
    if count > room:
        raise DamagedError(f"{name}: the file is cut short: it has no room for {count:,} points")
    if count > MOST_POINTS:
        raise Pc3dError(
            f"{name}: {count:,} points; the limit is {MOST_POINTS:,}. Convert it to LAZ"
        )
    return count
