"""E57, BPF and EPT files, and PDAL pipelines, are read with PDAL."""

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
from pc3d.io.formats import BATCH_POINTS
from pc3d.io.point_records import PointColumns

_BOOKKEEPING_FIELDS = "OriginId", "EptNodeId", "EptPointId"  # PDAL adds these for its own use


def read(name: str, path: Path) -> tuple[pyproj.CRS | None, Iterator[PointColumns]]:
    """Return the coordinate system that PDAL reports, and the batches of points."""
    stages = _pipeline_stages(name, path)
    if path.suffix.lower() == ".bpf":
        _check_bpf_size(name, path)
    # conda's PROJ finds its database only by this variable, which only activation would set.
    if (database := Path(sys.prefix, "share/proj")).is_dir():
        os.environ.setdefault("PROJ_DATA", str(database))
    try:
        import pdal
    except ImportError:
        raise Pc3dError(
            f"{name}: reading this format needs PDAL; run: "
            "conda install -c conda-forge python-pdal libpdal-e57"
        ) from None
    with _pdal_errors(name):
        pipeline = pdal.Pipeline(json.dumps(stages))
        if pipeline.streamable:
            arrays = execution = pipeline.iterator(BATCH_POINTS)
        else:
            pipeline.execute()
            execution, arrays = pipeline, iter(pipeline.arrays)
    batches = _split_batches(name, arrays)
    first_batch = list(itertools.islice(batches, 1))  # PDAL knows the system only after a read
    return _last_crs(execution.metadata), itertools.chain(first_batch, batches)


def sources_of(path: Path) -> list[Path]:
    """Return the files that a pipeline reads, as far as its text shows them."""
    with contextlib.suppress(Pc3dError):
        patterns = (str(stage.get("filename", "")) for stage in _pipeline_stages("", path))
        return [Path(file) for pattern in patterns for file in sorted(glob.glob(pattern))]  # noqa: PTH207
    return []


def _pipeline_stages(name: str, path: Path) -> list[dict[str, Any]]:
    if path.suffix.lower() != ".json":
        return [{"type": f"readers{path.suffix.lower()}", "filename": str(path)}]
    if path.name == "ept.json":
        # With several requests at a time, the points would come in another order on each run.
        return [{"type": "readers.ept", "filename": str(path), "requests": 1}]
    try:
        content = json.loads(path.read_bytes())
        entries = content["pipeline"] if isinstance(content, dict) else content
        stages = [{"filename": item} if isinstance(item, str) else dict(item) for item in entries]
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{name}: the file is not a PDAL pipeline") from None
    # An input must never write. To PDAL, a last stage that has only a file name is a writer.
    if len(stages) > 1 and "type" not in stages[-1]:
        stages.pop()
    stages = [stage for stage in stages if not str(stage.get("type")).startswith("writers.")]
    for stage in stages:
        # A file beside the pipeline is preferred, wherever the command is run.
        file = stage.get("filename")
        if isinstance(file, str) and glob.glob(file, root_dir=path.parent):  # noqa: PTH207
            stage["filename"] = str(path.parent / file)
    return stages


def _check_bpf_size(name: str, path: Path) -> None:
    """Refuse a short BPF file, because PDAL makes up the points that it lacks."""
    with path.open("rb") as stream:
        header = stream.read(20).ljust(20, b"\1")
    version, header_bytes, fields, _, compressed, _, count = struct.unpack("<8sI4BI", header)
    point_bytes = 0 if compressed else 4 * fields * count
    if version == b"BPF!0003" and path.stat().st_size < header_bytes + point_bytes:
        raise DamagedError(f"{name}: the file is cut short")


def _split_batches(name: str, arrays: Iterator[Any]) -> Iterator[PointColumns]:
    with _pdal_errors(name):
        for array in arrays:
            fields = [field for field in array.dtype.names if field not in _BOOKKEEPING_FIELDS]
            if not set("XYZ") <= set(fields):
                raise DamagedError(f"{name}: the file is damaged: its points have no X, Y and Z")
            for start in range(0, len(array), BATCH_POINTS):
                batch = array[start : start + BATCH_POINTS]
                yield {field.lower() if field in "XYZ" else field: batch[field] for field in fields}


def _last_crs(metadata: Any) -> pyproj.CRS | None:
    """Return the coordinate system of the last stage that states one: filters before readers."""
    by_type = (json.loads(metadata) if isinstance(metadata, str) else metadata)["metadata"]
    groups = (group if isinstance(group, list) else [group] for group in by_type.values())
    stages = itertools.chain.from_iterable(groups)
    for stage in sorted(stages, key=lambda stage: "count" in stage or "filename" in stage):
        with contextlib.suppress(CRSError, KeyError):
            return pyproj.CRS(stage["comp_spatialreference"])
    return None


@contextlib.contextmanager
def _pdal_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise DamagedError(f"{name}: PDAL cannot read the file: {cause}") from error
