"""`train segmenter`: from a user's plots and survey to a tested model."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.models import Model, open_model
from pc3d.methods.learned import KIND, HeatMapSegmenter, Learned, load_segmenter
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.network import FLOAT_ENCODER
from pc3d.training.options import SegmenterOptions
from pc3d.training.plots import Site, find_files, has_labels, read_site
from pc3d.training.segmenter.samples import TrainingPlot, corner_of, local_plot
from pc3d.training.segmenter.simulated import simulate_plot, simulate_plots
from pc3d.training.segmenter.teacher import Teacher
from pc3d.training.segmenter.unlabelled import sample_windows
from pc3d.training.splits import SitePart, describe_split, score_parts, split_sites

_LEARNING_RATE = 0.001
_LABELLED_SHARE = 0.5  # the relative share of the crops that comes from labelled plots
_SURVEY_SHARE = 0.25  # the relative share that comes from the survey without labels
_SIMULATED_SHARE = 0.4  # the relative share that keeps the model from forgetting other forests
_FIRST_SEED = 1_000_000  # of simulated plots, beyond any seed that the built-in model has seen
_MIN_SIMULATED = 10  # simulated plots
_MAX_SIMULATED = 120  # simulated plots
_STEPS_PER_SIMULATED = 5  # training steps for each further simulated plot
_STEM_CONTEXT = 12  # metres around the field stems, in which points are kept for context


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
        teacher = Teacher(HeatMapSegmenter(model))
        windows = sample_windows(unlabelled, _tree_places(test), teacher, options)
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
    teacher, sites = Teacher(HeatMapSegmenter(base)), []
    for number, (cloud, reference) in enumerate(files):
        progress.report("Reading plots", number / len(files))
        with progress.muted():
            site = read_site(cloud, reference, options)
        sites.append(label_by_stems(site, teacher) if site.reference.kind == "stems" else site)
    return sites


def label_by_stems(site: Site, teacher: Teacher, is_complete: bool = True) -> Site:
    """Return the site's points around its field stems, labelled with the trees of those stems."""
    stems = site.stems()
    distances = KDTree(stems[:, :2]).query(site.points[:, :2], distance_upper_bound=_STEM_CONTEXT)[
        0
    ]
    near = distances < _STEM_CONTEXT
    corner = corner_of(site.points[near])
    plot = local_plot(site.path.stem, site.points[near], site.labels[near])
    plot = teacher.label_from_stems(plot, stems - corner, is_complete)
    return replace(site, points=plot.points + corner, labels=plot.labels)


def _tree_places(parts: list[SitePart]) -> np.ndarray:
    places = [part.site.stems()[part.holds(part.site.reference.trees), :2] for part in parts]
    return np.concatenate([np.empty((0, 2)), *places])
