"""`train segmenter`: from the user's plots and survey to a tested model."""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.models import Model, open_model
from pc3d.methods.learned import HeatMapSegmenter, Learned
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.network import FLOAT_ENCODER
from pc3d.training.options import SegmenterOptions
from pc3d.training.plots import Site, corner_of, find_files, has_labels, local_plot, read_site
from pc3d.training.segmenter.samples import Plot
from pc3d.training.segmenter.teacher import Teacher
from pc3d.training.segmenter.unlabelled import sample_windows
from pc3d.training.splits import SitePart, describe_split, score_parts, split

_RATE = 0.001
# Shares of the crops. The simulated ones keep the model from forgetting other forests.
_LABELLED_SHARE, _UNLABELLED_SHARE, _SIMULATED_SHARE = 0.5, 0.25, 0.4
_SEEDS = 1_000_000  # of simulated plots, beyond any that a shipped model has seen
_AROUND_STEMS = 12  # metres from a stem within which points are kept, for their context


def fine_tune(data: list[Path], options: SegmenterOptions, work: Path) -> Model:
    """Train `base` further, and score it before and after on labelled trees that it did not see."""
    base = open_model(options.model, "segmenter")
    if base.card["format_version"] == 1:
        raise Pc3dError(
            f"{base.name}: this model has the network of pc3d 0.2, which still segments but can no "
            "longer be trained. Leave out --model, and train on all of your plots again"
        )
    teacher = Teacher(HeatMapSegmenter(base))
    files = find_files(data)
    unlabelled = [cloud for cloud, reference in files if not has_labels(cloud, reference)]
    sites = _read_sites([pair for pair in files if pair[0] not in unlabelled], teacher, options)
    how, taught, tested = split(sites, options.seed) if sites else ("none", [], [])
    plots = [part.plot() for part in taught]
    steps, model, windows = options.steps, base, []
    # The labels come first. Otherwise the survey would teach the mistakes that they correct.
    if plots:
        model = _train(model, plots, [], steps, options, work / "labels")
    if unlabelled:
        teacher = Teacher(HeatMapSegmenter(model))
        windows = sample_windows(unlabelled, _places_of(tested), teacher, options)
    if windows:
        model = _train(model, plots, windows, steps // 2 + 1, options, work / "survey")
    if model is base:
        raise Pc3dError(f"{unlabelled[0]}: no vegetation stands above the ground to learn from")

    progress.report("Testing", 0)
    model.card.update(
        started_from=Path(options.model).name,
        credits=base.card.get("credits", []),
        training=model.card["training"] | {"steps": steps},
        split=describe_split(how, taught, tested),
        unlabelled={"files": [cloud.name for cloud in unlabelled], "windows": len(windows)},
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        for name, method in ("test", Learned(folder)), ("test_before", Learned(options.model)):
            scores = score_parts(tested, options, lambda _, method=method: {"method": method})  # type: ignore[misc]
            model.card[name] = {kind: score.as_json() for kind, score in scores.items()}
    return model


def _train(
    start: Model,
    plots: list[Plot],
    windows: list[Plot],
    steps: int,
    options: SegmenterOptions,
    checkpoint: Path,
) -> Model:
    from pc3d.training import loop
    from pc3d.training.segmenter import fitting

    device = loop.choose_device(options.device)
    identity = hashlib.sha256(start.graphs[FLOAT_ENCODER])
    for plot in plots + windows:
        identity.update(plot.points.tobytes() + plot.labels.tobytes())
    simulated = fitting.simulate_plots(range(_SEEDS, _SEEDS + min(120, 10 + steps // 5)))
    shares = (_LABELLED_SHARE, plots), (_UNLABELLED_SHARE, windows)
    groups = [fitting.Group(share, members) for share, members in shares if members]
    groups.append(fitting.simulated_group(_SIMULATED_SHARE, simulated))
    network = fitting.load(start)
    schedule = loop.Schedule(steps, fitting.BATCH // 2, _RATE, options.seed)
    fitting.fit(network, groups, schedule, checkpoint, identity.hexdigest(), device, views=2)
    confidence = ConfidenceModel.from_json(start.card["confidence"])
    about = {"training": {"seed": options.seed, "device": device}}
    return fitting.package(network, confidence, [*plots, *windows, *simulated], about)


def _read_sites(
    files: list[tuple[Path, Path]], teacher: Teacher, options: SegmenterOptions
) -> list[Site]:
    sites: list[Site] = []
    for cloud, reference in files:
        progress.report("Reading plots", len(sites) / len(files))
        with progress.muted():
            site = read_site(cloud, reference, options)
        sites.append(label_by_stems(site, teacher) if site.reference.kind == "stems" else site)
    return sites


def label_by_stems(site: Site, teacher: Teacher, is_complete: bool = True) -> Site:
    """Return the site's points around its field stems, labelled with those stems' trees."""
    stems = site.stems()
    apart = KDTree(stems[:, :2]).query(site.points[:, :2], distance_upper_bound=_AROUND_STEMS)[0]
    near = apart < _AROUND_STEMS
    corner = corner_of(site.points[near])
    plot = local_plot(site.path.stem, site.points[near], site.labels[near])
    plot = teacher.label_from_stems(plot, stems - corner, is_complete)
    return replace(site, points=plot.points + corner, labels=plot.labels)


def _places_of(parts: list[SitePart]) -> np.ndarray:
    trees = [part.site.stems()[part.holds(part.site.reference.trees), :2] for part in parts]
    return np.concatenate([np.empty((0, 2)), *trees])
