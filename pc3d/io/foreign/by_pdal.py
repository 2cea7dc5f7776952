"""E57, BPF, EPT and PDAL pipelines."""

import contextlib
import glob
import itertools
import json
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyproj
from pyproj.exceptions import CRSError

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.columns import PointColumns

_BATCH = 500_000
_DROPPED = "OriginId", "EptNodeId", "EptPointId"  # PDAL's own bookkeeping


def read(name: str, path: Path) -> tuple[pyproj.CRS | None, Iterator[PointColumns]]:
    stages = _stages(name, path)
    if path.suffix.lower() == ".bpf":
        _check_bpf(name, path)
    # conda's PROJ finds its database only by this, which is unset where no one has activated it.
    if (database := Path(sys.prefix, "share/proj")).is_dir():
        os.environ.setdefault("PROJ_DATA", str(database))
    try:
        import pdal
    except ImportError:
        raise Pc3dError(
            f"{name}: reading it needs PDAL; run: "
            "conda install -c conda-forge python-pdal libpdal-e57"
        ) from None
    with _reading(name):
        pipeline = pdal.Pipeline(json.dumps(stages))
        if pipeline.streamable:
            arrays = source = pipeline.iterator(_BATCH)
        else:
            pipeline.execute()
            source, arrays = pipeline, iter(pipeline.arrays)
    batches = _batches(name, arrays)
    first = list(itertools.islice(batches, 1))  # the system is known once reading has begun
    return _system(source.metadata), itertools.chain(first, batches)


def sources_of(path: Path) -> list[Path]:
    """The files that a pipeline reads, as far as they can be told."""
    with contextlib.suppress(Pc3dError):
        names = (str(stage.get("filename", "")) for stage in _stages("", path))
        return [Path(one) for name in names for one in sorted(glob.glob(name))]  # noqa: PTH207
    return []


def _stages(name: str, path: Path) -> list[dict[str, Any]]:
    if path.suffix.lower() != ".json":
        return [{"type": f"readers{path.suffix.lower()}", "filename": str(path)}]
    if path.name == "ept.json":
        # One request at a time, or the points would come in another order on each run.
        return [{"type": "readers.ept", "filename": str(path), "requests": 1}]
    try:
        stored = json.loads(path.read_bytes())
        listed = stored["pipeline"] if isinstance(stored, dict) else stored
        stages = [{"filename": one} if isinstance(one, str) else dict(one) for one in listed]
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{name}: not a PDAL pipeline") from None
    # To PDAL, a last stage with only a file's name is a writer. No input may write.
    if len(stages) > 1 and "type" not in stages[-1]:
        stages.pop()
    stages = [one for one in stages if not str(one.get("type")).startswith("writers.")]
    for stage in stages:
        # A file that lies beside the pipeline is meant, wherever the command is run.
        file = stage.get("filename")
        if isinstance(file, str) and glob.glob(file, root_dir=path.parent):  # noqa: PTH207
            stage["filename"] = str(path.parent / file)
    return stages


def _check_bpf(name: str, path: Path) -> None:
    """PDAL makes up the points that a short file lacks."""
    with path.open("rb") as stream:
        header = stream.read(20).ljust(20, b"\1")
    version, length, fields, _, compressed, _, count = struct.unpack("<8sI4BI", header)
    needed = length + 4 * fields * count * (not compressed)
    if version == b"BPF!0003" and path.stat().st_size < needed:
        raise DamagedError(f"{name}: the file is cut short")


def _batches(name: str, arrays: Iterator[Any]) -> Iterator[PointColumns]:
    with _reading(name):
        for array in arrays:
            if not {*"XYZ"} <= {*array.dtype.names}:
                raise DamagedError(f"{name}: it has no X, Y and Z; it is damaged")
            for start in range(0, len(array), _BATCH):
                yield {
                    field.lower() if field in "XYZ" else field: array[field][start : start + _BATCH]
                    for field in array.dtype.names
                    if field not in _DROPPED
                }


def _system(metadata: Any) -> pyproj.CRS | None:
    """That of the last stage which states one."""
    stages = (json.loads(metadata) if isinstance(metadata, str) else metadata)["metadata"]
    found = [
        one for each in stages.values() for one in (each if isinstance(each, list) else [each])
    ]
    for stage in sorted(found, key=lambda stage: "count" in stage or "filename" in stage):
        with contextlib.suppress(CRSError, KeyError):
            return pyproj.CRS(stage["comp_spatialreference"])
    return None


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise DamagedError(
            f"{name}: PDAL cannot read it: {' '.join(str(error).split())}"
        ) from error
