"""The stages that keep a job's results for a Python caller. Large arrays go to temporary files."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from pc3d.engine.point_labels import labels_by_file
from pc3d.engine.stage import Job, Stage
from pc3d.engine.tile_files import split_bytes
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.result import Ground, Segmentation
from pc3d.stages.writers.rasters import raster_on_map
from pc3d.stages.writers.tables import without_crowns
from pc3d.tree_table import Columns

_MAX_ARRAY_BYTES = 48_000_000  # a larger array is mapped from a temporary file
_BUDGET_SHARE = 1 / 40  # of a job's free memory, which one array may take
_CROWN_BYTES = 600  # of WKB, roughly


class _ArrayBuilder:
    """Builds one long array part by part, on disk if the array will be large."""

    def __init__(self, job: Job, dtype: str, size: int) -> None:
        is_large = size > min(_BUDGET_SHARE * job.runner.free_bytes, _MAX_ARRAY_BYTES)
        self._dtype, self._bytes = dtype, bytearray()
        self._file = tempfile.TemporaryFile() if is_large else None  # noqa: SIM115

    def append(self, part: np.ndarray | bytes) -> None:
        data = part if isinstance(part, bytes) else np.ascontiguousarray(part).data
        if self._file:
            self._file.write(data)
        else:
            self._bytes.extend(data)

    def build(self) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._bytes, self._dtype)
        with self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._dtype, "c"))


def detach_raster(job: Job, mosaic: Mosaic) -> Mosaic:
    """Return a copy of a mosaic that outlives the job's work folder."""
    boxes = [patch.box for patch in mosaic.patches]
    shapes = [(north - south, east - west) for west, south, east, north in boxes]
    ends = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
    builder = _ArrayBuilder(job, "f4", 4 * ends[-1])
    for patch in mosaic.patches:
        builder.append(patch.read())
    parts = zip(boxes, np.split(builder.build(), ends[1:]), shapes, strict=False)
    patches = [Patch.of(box[0], box[1], values.reshape(shape)) for box, values, shape in parts]
    return Mosaic(mosaic.cell, patches)


class KeepGround(Stage):
    """Keeps each point's fields and the terrain model, and makes a `Ground` of them."""

    in_background = False
    raster_names: tuple[str, ...] = ("dtm",)

    def write(self, job: Job) -> None:
        dtypes = {"classes": "u1", "treeID": "i4", "HeightAboveGround": "f4"}
        size = 4 * job.survey.count
        builders = {name: _ArrayBuilder(job, dtype, size) for name, dtype in dtypes.items()}
        for labels in labels_by_file(job):
            for fields in labels.chunks():
                for name, builder in builders.items():
                    builder.append(fields[name])
        self.fields = {name: builder.build() for name, builder in builders.items()}
        self.rasters = {
            name: detach_raster(job, raster_on_map(job, name)) for name in self.raster_names
        }

    def result(self, job: Job) -> Ground:
        """Return the result of the finished job."""
        return Ground(
            heights=self.fields["HeightAboveGround"],
            classes=self.fields["classes"],
            dtm=self.rasters["dtm"],
            crs=job.survey.frame.crs,
            run=dict(job.record),
            folder=None if job.options.output is None else Path(job.options.output),
        )


class KeepSegmentation(KeepGround):
    """Also keeps the trees and the canopy height model, and makes a `Segmentation`."""

    raster_names = "chm", "dtm"

    def merge(self, job: Job) -> None:
        self._batches: list[Columns] = []
        self._crowns = _ArrayBuilder(job, "u1", _CROWN_BYTES * job.merged.tree_count)
        self._crown_sizes = [np.zeros(1, np.int64)]

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        self._crowns.append(b"".join(trees["crown"]))
        self._crown_sizes.append(np.fromiter(map(len, trees["crown"]), np.int64))
        self._batches.append(without_crowns(trees))
        return trees

    def result(self, job: Job) -> Segmentation:
        import pandas as pd

        # Each column's batches are freed as soon as they are joined.
        batches, names = self._batches, [*self._batches[0]]
        trees = {name: np.concatenate([batch.pop(name) for batch in batches]) for name in names}
        ends = np.cumsum(np.concatenate(self._crown_sizes))
        return Segmentation(
            **vars(super().result(job)),
            trees=pd.DataFrame(trees, copy=False),
            labels=self.fields["treeID"],
            chm=self.rasters["chm"],
            plots=pd.DataFrame(job.tables["plots"]) if "plots" in job.tables else None,
            _make_crowns=partial(_parse_crowns, self._crowns.build(), ends),
        )


def _parse_crowns(wkb: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return shapely.from_wkb(split_bytes(wkb, ends[:-1], ends[1:]))
