"""Windows from a survey without labels, which the model labels itself and then learns from."""

from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.training.options import SegmenterOptions
from pc3d.training.plots import local_plot, read_vegetation
from pc3d.training.segmenter.samples import Plot
from pc3d.training.segmenter.teacher import Teacher

_SIDE = 56  # metres, which leaves room to turn a crop
_MOST_WINDOWS, _MOST_FILES = 120, 30  # more would hardly be drawn in a run of the usual length
_FEWEST_POINTS = 200
_CROWN_REACH = 10  # metres from a test tree within which no window may lie


def sample_windows(
    clouds: list[Path], test_trees: np.ndarray, teacher: Teacher, options: SegmenterOptions
) -> list[Plot]:
    """Return random windows of the clouds, away from the (m, 2) places of the test trees."""
    rng = np.random.default_rng(options.seed)
    chosen = sorted(rng.permutation(len(clouds))[:_MOST_FILES])
    windows = []
    for done, number in enumerate(chosen):
        progress.report("Labelling the survey", done / len(chosen))
        with progress.muted():
            points = read_vegetation(clouds[number], options).points
        if not len(points):
            continue
        corner = points[:, :2].min(0)
        keys = ((points[:, :2] - corner) // _SIDE).astype(np.int64) @ [1, 2**32]
        filled, counts = np.unique(keys, return_counts=True)
        middles = corner + (np.column_stack(np.divmod(filled, 2**32)[::-1]) + 0.5) * _SIDE
        is_clear = [
            not (abs(test_trees - middle) < _SIDE / 2 + _CROWN_REACH).all(1).any()
            for middle in middles
        ]
        usable = filled[(counts >= _FEWEST_POINTS) & is_clear]
        for key in rng.permutation(usable)[: _MOST_WINDOWS // len(chosen)]:
            inside = points[keys == key]
            plot = local_plot(clouds[number].stem, inside, np.zeros(len(inside)))
            windows.append(teacher.label(plot))
    return windows
