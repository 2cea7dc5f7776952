"""Self-training: windows of a survey without labels, which the model labels for itself."""

from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.training.options import SegmenterOptions
from pc3d.training.plots import read_vegetation
from pc3d.training.segmenter.samples import TrainingPlot, corner_of, local_plot
from pc3d.training.segmenter.teacher import Teacher

_SIDE = 56  # metres, which leaves room to turn a crop
_MAX_WINDOWS = 120  # more would hardly be drawn in a run of the usual length
_MAX_FILES = 30  # that are read, since each is read whole
_MIN_POINTS = 200  # in a window
_CROWN_REACH = 10  # metres around a test tree, in which no window may lie


def sample_windows(
    clouds: list[Path], test_trees: np.ndarray, teacher: Teacher, options: SegmenterOptions
) -> list[TrainingPlot]:
    """Return random labelled windows of the clouds, away from the (m, 2) places of test trees."""
    rng = np.random.default_rng(options.seed)
    chosen = [clouds[index] for index in sorted(rng.permutation(len(clouds))[:_MAX_FILES])]
    windows = []
    for number, cloud in enumerate(chosen):
        progress.report("Labelling the survey", number / len(chosen))
        with progress.muted():
            points = read_vegetation(cloud, options).points
        corner = corner_of(points)[:2]
        cells = ((points[:, :2] - corner) // _SIDE).astype(np.int64)
        keys = cells[:, 0] + (cells[:, 1] << 32)
        occupied, first, counts = np.unique(keys, return_index=True, return_counts=True)
        middles = corner + (cells[first] + 0.5) * _SIDE
        near_test = (abs(test_trees - middles[:, None]) < _SIDE / 2 + _CROWN_REACH).all(2).any(1)
        usable = occupied[(counts >= _MIN_POINTS) & ~near_test]
        for key in rng.permutation(usable)[: _MAX_WINDOWS // len(chosen)]:
            inside = points[keys == key]
            windows.append(teacher.label(local_plot(cloud.stem, inside, np.zeros(len(inside)))))
    return windows
