"""The stage that passes over the inputs a last time, to count the classes and write the points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.engine.point_labels import FileLabels, labels_by_file
from pc3d.engine.runners import Task
from pc3d.engine.scan import batch_bytes
from pc3d.engine.stage import Job, Stage
from pc3d.engine.workspace import atomic_path
from pc3d.errors import Pc3dError
from pc3d.io.inputs import output_names
from pc3d.io.las_reader import Cloud, open_cloud
from pc3d.io.las_writer import AddedFields, PointStatistics, write_points
from pc3d.point_classes import GROUND_CLASS, HIGH_NOISE, NOISE

Batches = Iterator[tuple[np.ndarray, AddedFields]]  # raw LAS records, and the fields to add to them


class CountClasses(Stage):
    """Counts the ground and noise points, for a job that writes no point cloud."""

    writes_in_background = False

    def write(self, job: Job) -> None:
        tasks = [
            # Twice a batch's memory, because the tables are written at the same time.
            Task(
                self.task(job, labels), 2 * batch_bytes(labels.file.header, labels.file.batch_size)
            )
            for labels in labels_by_file(job)
        ]
        self.counts = np.sum(job.runner.run_all("Writing", tasks, len(tasks)), axis=0)

    def task(self, job: Job, labels: FileLabels) -> "partial[np.ndarray]":
        """Return the call that handles one file and returns its ground and noise counts."""
        return partial(_count_file, labels)

    def finish(self, job: Job) -> None:
        ground, noise = self.counts.tolist()
        job.record["counts"] |= {"ground_points": ground, "noise_points": noise}


@dataclass
class WritePoints(CountClasses):
    """Writes each input again, with pc3d's fields added to every point."""

    fields: list[str]

    def start(self, job: Job) -> None:
        self.names = output_names(job.inputs)
        job.output_files += self.names
        job.rereads_inputs = True

    def task(self, job: Job, labels: FileLabels) -> "partial[np.ndarray]":
        path = job.staging.path_for(self.names[labels.number]).absolute()
        return partial(self._write_file, labels, path, job.options.crs is not None)

    def select(
        self, cloud: Cloud, statistics: PointStatistics, batches: Batches
    ) -> tuple[Cloud, PointStatistics, Batches]:
        """Return the points to write, with the header and statistics that describe them."""
        return cloud, statistics, batches

    def finish(self, job: Job) -> None:
        super().finish(job)
        for entry, number in zip(job.record["inputs"], job.survey.files, strict=True):
            entry["output"] = self.names[number]

    def _write_file(self, labels: FileLabels, path: Path, replaces_crs: bool) -> np.ndarray:
        file, counts = labels.file, np.zeros(2, int)
        with open_cloud(file.header.input, file.batch_size) as cloud, atomic_path(path) as draft:
            if cloud.header.point_count != file.header.count:
                raise Pc3dError(f"{file.name}: the file changed during the run")
            batches = _labelled_batches(labels, cloud, counts)
            cloud, statistics, batches = self.select(cloud, file.statistics, batches)
            crs = file.header.frame.crs if replaces_crs else None
            write_points(draft, cloud, statistics, self.fields, batches, crs)
        return counts


def _count(classes: np.ndarray) -> np.ndarray:
    is_noise = (classes == NOISE) | (classes == HIGH_NOISE)
    return np.array([np.count_nonzero(classes == GROUND_CLASS), np.count_nonzero(is_noise)])


def _count_file(labels: FileLabels) -> np.ndarray:
    return sum((_count(fields["classes"]) for fields in labels.chunks()), np.zeros(2, int))


def _labelled_batches(labels: FileLabels, cloud: Cloud, counts: np.ndarray) -> Batches:
    """Yield each batch with its fields, and add to `counts`. Chunks hold whole batches."""
    batches, done = labels.file.records(cloud), 0
    for fields in labels.chunks():
        counts += _count(fields["classes"])
        start = 0
        while start < len(fields["classes"]):
            records = next(batches)
            yield (
                records,
                {name: array[start : start + len(records)] for name, array in fields.items()},
            )
            start, done = start + len(records), done + len(records)
            progress.report("Writing", done / labels.file.header.count)
