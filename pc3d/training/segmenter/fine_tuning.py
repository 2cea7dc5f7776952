"""`train segmenter`: from a user's plots and survey to a tested model.

A survey without labels is used by self-training: the model labels windows of it for itself.
"""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.models import Model, open_model
from pc3d.methods.learned import KIND, HeatMapSegmenter, Learned, load_segmenter
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.network import FLOAT_ENCODER
from pc3d.training.options import SegmenterOptions
from pc3d.training.plots import (
    Site,
    find_files,
    has_labels,
    read_site,
    read_vegetation,
    reference_notes,
)
from pc3d.training.segmenter.samples import TrainingPlot, corner_of, local_plot
from pc3d.training.segmenter.simulated import simulate_plot, simulate_plots
from pc3d.training.segmenter.teacher import Teacher
from pc3d.training.splits import SitePart, describe_split, score_parts, split_sites

_LEARNING_RATE = 0.001
_LABELLED_SHARE = 0.5  # the relative share of the crops that comes from labelled plots
_SURVEY_SHARE = 0.25  # the relative share that comes from the survey without labels
_SIMULATED_SHARE = 0.4  # the relative share that keeps the model from forgetting other forests
_FIRST_SEED = 1_000_000  # of simulated plots, beyond any seed that the built-in model has seen
_MIN_SIMULATED = 10  # simulated plots
_MAX_SIMULATED = 120  # simulated plots
_STEPS_PER_SIMULATED = 5  # training steps for each further simulated plot
_WINDOW_SIDE = 56  # metres, which leaves room to turn a crop
_MAX_WINDOWS = 120  # more would hardly be drawn in a run of the usual length
_MAX_SURVEY_FILES = 30  # that are read, since each is read whole
_MIN_WINDOW_POINTS = 200
_CROWN_REACH = 10  # metres around a test tree, in which no window may lie


def fine_tune(data: list[Path], options: SegmenterOptions, checkpoints: Path) -> Model:
    """Train a segmenter further, and score it before and after on held-out trees."""
    model = base = open_model(options.model, KIND)
    if not isinstance(load_segmenter(base), HeatMapSegmenter):
        raise Pc3dError(
            f"{base.name}: this model has the network of pc3d 0.2, which still segments but can no "
            "longer be trained. Leave out --model, and train on all of your plots again"
        )
    files = find_files(data)
    unlabelled = [cloud for cloud, reference in files if not has_labels(cloud, reference)]
    sites = _read_sites([pair for pair in files if pair[0] not in unlabelled], base, options)
    how, train, test = split_sites(sites, options.seed) if sites else ("none", [], [])
    plots, windows = [part.plot() for part in train], []
    simulate = cache(simulate_plot)  # both stages use the same forests
    # The labels come first. Otherwise the survey would teach the mistakes that they correct.
    if plots:
        model = _train(model, plots, [], simulate, options, checkpoints / "labels")
    if unlabelled:
        windows = _sample_windows(unlabelled, test, Teacher(model), options)
    if windows:
        shorter = replace(options, steps=options.steps // 2 + 1)
        model = _train(model, plots, windows, simulate, shorter, checkpoints / "survey")
    if model is base:
        raise Pc3dError(
            f"{unlabelled[0]}: the cloud has no vegetation above the ground to learn from"
        )

    progress.report("Testing", 0)
    model.card["training"]["steps"] = options.steps
    model.card.update(
        started_from=Path(options.model).name,
        credits=base.card.get("credits", []),
        split=describe_split(how, train, test),
        unlabelled={"files": [cloud.name for cloud in unlabelled], "windows": len(windows)},
        notes=reference_notes(sites),
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        model.card["test"] = _score(test, Learned(folder), options)
    model.card["test_before"] = _score(test, Learned(options.model), options)
    return model


def _score(parts: list[SitePart], method: Learned, options: SegmenterOptions) -> dict[str, object]:
    scores = score_parts(parts, options, lambda _: {"method": method})
    return {kind: score.as_json() for kind, score in scores.items()}


def _train(
    start: Model,
    plots: list[TrainingPlot],
    windows: list[TrainingPlot],
    simulate: Callable[[int], TrainingPlot],
    options: SegmenterOptions,
    checkpoint: Path,
) -> Model:
    from pc3d.training import loop
    from pc3d.training.segmenter import fitting

    device = loop.choose_device(options.device)
    identity = hashlib.sha256(start.graphs[FLOAT_ENCODER])
    for plot in plots + windows:
        identity.update(plot.points.tobytes() + plot.labels.tobytes())
    count = min(_MIN_SIMULATED + options.steps // _STEPS_PER_SIMULATED, _MAX_SIMULATED)
    simulated = simulate_plots(range(_FIRST_SEED, _FIRST_SEED + count), simulate)
    groups = [fitting.PlotGroup(_LABELLED_SHARE, plots), fitting.PlotGroup(_SURVEY_SHARE, windows)]
    groups.append(fitting.simulated_group(_SIMULATED_SHARE, simulated))
    network = fitting.load(start)
    schedule = loop.Schedule(options.steps, fitting.BATCH // 2, _LEARNING_RATE, options.seed)
    fitting.fit(network, groups, schedule, checkpoint, identity.hexdigest(), device, views=2)
    confidence = ConfidenceModel.from_json(start.card["confidence"])
    details = {"training": {"seed": options.seed, "device": device}}
    return fitting.package(network, confidence, [*plots, *windows, *simulated], details)


def _read_sites(
    files: list[tuple[Path, Path]], base: Model, options: SegmenterOptions
) -> list[Site]:
    teacher, sites = Teacher(base), []
    for number, (cloud, reference) in enumerate(files):
        progress.report("Reading plots", number / len(files))
        site = read_site(cloud, reference, options, options.named_columns)
        sites.append(teacher.label_by_stems(site) if site.reference.kind == "stems" else site)
    return sites


def _sample_windows(
    clouds: list[Path], test: list[SitePart], teacher: Teacher, options: SegmenterOptions
) -> list[TrainingPlot]:
    """Return random windows of the clouds that the teacher labelled, away from the test trees."""
    places = [part.site.stems()[part.holds(part.site.reference.trees), :2] for part in test]
    test_trees = np.concatenate([np.empty((0, 2)), *places])
    rng = np.random.default_rng(options.seed)
    chosen = [clouds[index] for index in sorted(rng.permutation(len(clouds))[:_MAX_SURVEY_FILES])]
    windows = []
    for number, cloud in enumerate(chosen):
        progress.report("Labelling the survey", number / len(chosen))
        points = read_vegetation(cloud, options).points
        corner = corner_of(points)[:2]
        cells = ((points[:, :2] - corner) // _WINDOW_SIDE).astype(np.int64)
        keys = cells[:, 0] + (cells[:, 1] << 32)
        occupied, first, counts = np.unique(keys, return_index=True, return_counts=True)
        middles = corner + (cells[first] + 0.5) * _WINDOW_SIDE
        near_test = (abs(test_trees - middles[:, None]) < _WINDOW_SIDE / 2 + _CROWN_REACH).all(2)
        usable = occupied[(counts >= _MIN_WINDOW_POINTS) & ~near_test.any(1)]
        for key in rng.permutation(usable)[: _MAX_WINDOWS // len(chosen)]:
            inside = points[keys == key]
            windows.append(teacher.label(local_plot(cloud.stem, inside, np.zeros(len(inside)))))
    return windows
