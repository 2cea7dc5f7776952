"""The stage that passes over the inputs a last time, to count the classes and write the points."""

import shutil
from collections.abc import Callable, Iterator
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
Selection = Callable[[Cloud, PointStatistics, Batches], tuple[Cloud, PointStatistics, Batches]]

_WAVEFORM_SUFFIXES = ".wdp", ".WDP", ".wdz", ".WDZ"  # of the waveforms that lie beside a LAS file


class CountClasses(Stage):
    """Counts the ground and noise points, for a job that writes no point cloud."""

    in_background = False

    def write(self, job: Job) -> None:
        tasks = []
        for labels in labels_by_file(job):
            # Twice a batch's memory, because the tables are written at the same time.
            size = 2 * batch_bytes(labels.file.header, labels.file.batch_size)
            tasks.append(Task(self.task(job, labels), size))
        ground, noise = np.sum(job.runner.run_all("Writing", tasks, len(tasks)), axis=0).tolist()
        job.record["counts"] |= {"ground_points": ground, "noise_points": noise}

    def task(self, job: Job, labels: FileLabels) -> Callable[[], np.ndarray]:
        """Return the call that handles one file and returns its ground and noise counts."""
        return partial(_count_file, labels)


@dataclass
class WritePoints(CountClasses):
    """Writes each input again, with pc3d's fields added to every point."""

    fields: list[str]
    select: Selection | None = None  # chooses the points to write, and describes them

    def start(self, job: Job) -> None:
        self.names = output_names(job.inputs)
        # Points refer to their waveforms by position in a file that has the cloud's own name.
        self.waveforms = {
            name.removesuffix(".laz") + suffix.lower(): file
            for name, cloud in zip(self.names, job.inputs, strict=True)
            for suffix in _WAVEFORM_SUFFIXES
            if cloud.path and not self.select and (file := cloud.path.with_suffix(suffix)).is_file()
        }
        job.output_files += [*self.names, *self.waveforms]
        job.protected_paths += self.waveforms.values()
        job.rereads_inputs = True

    def write(self, job: Job) -> None:
        super().write(job)
        for name, file in self.waveforms.items():
            shutil.copyfile(file, job.staging.path_for(name))

    def task(self, job: Job, labels: FileLabels) -> Callable[[], np.ndarray]:
        path = job.staging.path_for(self.names[labels.number]).absolute()
        replaces_crs = job.options.crs is not None
        return partial(_write_file, labels, path, self.fields, replaces_crs, self.select)

    def finish(self, job: Job) -> None:
        for entry, number in zip(job.record["inputs"], job.survey.files, strict=True):
            entry["output"] = self.names[number]


def _write_file(
    labels: FileLabels, path: Path, fields: list[str], replaces_crs: bool, select: Selection | None
) -> np.ndarray:
    file, counts = labels.file, np.zeros(2, int)
    with open_cloud(file.header.input, file.batch_size) as cloud, atomic_path(path) as draft:
        if cloud.header.point_count != file.header.count:
            raise Pc3dError(f"{file.name}: the file changed during the run")
        statistics, batches = file.statistics, _labelled_batches(labels, cloud, counts)
        if select:
            cloud, statistics, batches = select(cloud, statistics, batches)
        frame = file.header.frame if replaces_crs else None
        write_points(draft, cloud, statistics, fields, batches, frame)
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
            part = np.s_[start : start + len(records)]
            yield records, {name: array[part] for name, array in fields.items()}
            start, done = start + len(records), done + len(records)
            progress.report("Writing", done / labels.file.header.count)
