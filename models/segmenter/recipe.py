"""Train the built-in segmenter, and a segmenter without each fold of sites.

    python -m models.segmenter.recipe DATA WORK

DATA is the reference data (docs/measurements.md). WORK gets the checkpoints, from which a broken
run resumes, and the models `without_A`, `without_B` and `without_C`, which tools/sites.py scores.
The model that has seen every fold is written beside this file.
"""

import contextlib
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file

import pc3d
from models.segmenter import calibration
from models.segmenter.calibration import JudgedSegments
from models.segmenter.folds import FOLDS, fold_of, site_of
from pc3d.errors import Pc3dError
from pc3d.evaluation.reference import read_reference
from pc3d.io.models import open_model
from pc3d.io.options import InputOptions
from pc3d.methods.learned import KIND
from pc3d.parallel import count_cores
from pc3d.simulation.scanned_trees import ScannedTree
from pc3d.simulation.stands import STANDS
from pc3d.training import loop
from pc3d.training.plots import Site, find_files, read_site
from pc3d.training.segmenter import fitting
from pc3d.training.segmenter.fitting import BATCH, PlotGroup
from pc3d.training.segmenter.network import SegmenterNetwork
from pc3d.training.segmenter.outlines import label_inside_outlines
from pc3d.training.segmenter.samples import SIMULATED, TrainingPlot, local_plot, voxel_tops
from pc3d.training.segmenter.simulated import simulate_plot, simulate_plots
from pc3d.training.segmenter.teacher import Teacher

SCENES = 6300  # simulated plots that train the network
CALIBRATION_SCENES = 90  # simulated clouds that train the confidence model
PRETRAINING = loop.Schedule(30_000, BATCH, 0.003)
ON_LABELS = loop.Schedule(1200, BATCH, 0.0015, seed=1)
SELF_TRAINING = loop.Schedule(4000, BATCH // 2, 0.001, seed=2)  # with two views of each crop
# The share of the crops that each kind of real plot gives. The other crops are simulated.
SHARES = {"boxes": 0.23, "points": 0.1, "stems": 0.04, "unlabelled": 0.13}
NARROWING = 0.92  # scales real plots in x and y, as crowns drawn from above hide smaller ones
SITE_EXPONENT = -0.6  # a site with ten times the trees gives two and a half times the crops
MIN_POINTS = 50  # a real plot needs more points than this

EVERY_FOLD = "all"
NOT_FOR_TRAINING = "SJER_057"  # its licence does not allow it
CREDITS = [
    "Labelled ALS plots: Xi, Hopkinson and Chasmer 2024, truebelief/artemis_treescaling (MIT)",
    "Clouds and crown boxes: NEON; Weinstein et al. 2021, NeonTreeEvaluation (CC BY 4.0, MIT)",
    "Field stems: NEON (CC BY 4.0), through georgewoolsey/NeonTreeEvaluation_package (MIT)",
    "Single trees: Weiser et al. 2022 (CC BY 4.0); lmterryn/ITSMe (MIT); "
    "IneRosier/vLE_Extraction_from_LiDARPointCloudData (MIT)",
]


def real_sites(data: Path, is_wanted: Callable[[Path], bool]) -> list[Site]:
    """Read the labelled reference plots whose clouds are wanted."""
    folders = "plots/points", "plots/boxes", "sites/boxes", "sites/species"
    sites = []
    for cloud, reference in find_files(data / folder for folder in folders):
        if cloud.stem != NOT_FOR_TRAINING and is_wanted(cloud):
            with contextlib.suppress(Pc3dError):  # a few plots have only shrubs under 1 m
                sites.append(read_site(cloud, reference, InputOptions()))
    return [site for site in sites if len(site.points) > MIN_POINTS]


@cache
def simulated_plots(data: Path, work: Path) -> list[TrainingPlot]:
    """Return the simulated training plots, which are made once and then read from `work`."""
    if not (path := work / "simulated.npz").exists():
        patterns = "syssifoss/*_TLS.laz", "itsme/*.laz", "flanders/*.laz"
        files = sorted(file for pattern in patterns for file in data.glob(f"dense/trees/{pattern}"))
        single = (file for file in files if not re.search(r"\d{4}_\d{4}", file.name))
        scans = [ScannedTree.from_cloud(laspy.read(file).xyz) for file in single]
        plots = simulate_plots(range(SCENES), partial(simulate_plot, scans=scans))
        np.savez(path, *(array for plot in plots for array in (plot.points, plot.labels)))
    arrays = [*np.load(path).values()]
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    return [
        TrainingPlot(SIMULATED, points, labels, shows_understory=True) for points, labels in pairs
    ]


def simulated_site(seed: int) -> Site:
    """Simulate a whole cloud for the confidence model, which takes its evidence from a job."""
    sensor, density = [("als", 4), ("als", 9), ("als", 20), ("photo", 20), ("uav", 60)][seed % 5]
    stand = [*STANDS, "layered"][seed % (len(STANDS) + 1)]
    settings: dict[str, Any] = {"stand": stand, "sensor": sensor, "density": density, "size": 50}
    labels = "forest.reference.laz"
    if stand == "seedlings":  # points under 2 m are not scored, so stems judge these
        settings |= {"sensor": "uav", "density": 20 * density**0.5, "size": 24}
        labels = "forest.reference.csv"
    with tempfile.TemporaryDirectory() as folder:
        cloud = pc3d.simulate(folder, clutter=seed % 2 == 0, seed=5000 + seed, **settings).cloud
        reference = read_reference(Path(folder, labels))
    return Site(Path(SIMULATED), cloud, reference, np.empty((0, 3)), np.empty(0))


def as_plot(site: Site) -> TrainingPlot:
    """Return a real site as a training plot, narrowed and thinned as a job thins a cloud."""
    labels = site.labels
    if site.reference.shapes is not None:
        labels = label_inside_outlines(site.points, site.reference.shapes, is_complete=True)
    plot = local_plot(site_of(site.path), site.points * [NARROWING, NARROWING, 1], labels)
    tops = voxel_tops(plot.points)
    return TrainingPlot(plot.site, plot.points[tops], plot.labels[tops])


def balanced(share: float, plots: list[TrainingPlot]) -> PlotGroup:
    """Return a group in which a site with many trees does not drown the other sites."""
    trees = pd.Series([len(np.unique(plot.labels)) for plot in plots])
    site_trees = trees.groupby(np.array([plot.site for plot in plots])).transform("sum")
    return PlotGroup(share, plots, (trees * site_trees**SITE_EXPONENT).tolist())


def pretrain(data: Path, work: Path) -> None:
    """Train a new network on simulated plots alone, unless `work` already has it."""
    if not (path := work / "pretrained.safetensors").exists():
        torch.manual_seed(0)
        network, plots = SegmenterNetwork(), simulated_plots(data, work)
        device, groups = loop.choose_device("auto"), [PlotGroup(1, plots)]
        fitting.fit(network, groups, PRETRAINING, work / "pretraining", "", device)
        save_file(network.state_dict(), path)


def train(data: Path, work: Path, is_first_stage: bool, left_out: str) -> None:
    """Train one stage. The first learns drawn crowns; the second adds plots that it labelled."""
    sites = real_sites(data, lambda cloud: fold_of(cloud) != left_out)
    plots = {
        kind: [as_plot(site) for site in sites if site.reference.kind == kind]
        for kind in ("boxes", "points")
    }
    if is_first_stage:
        network, schedule, confidence = SegmenterNetwork(), ON_LABELS, calibration.by_heat_alone()
        network.load_state_dict(load_file(work / "pretrained.safetensors"))
    else:
        first = open_model(folder_of(work, True, left_out), KIND)
        network, schedule = fitting.load(first), SELF_TRAINING
        teacher = Teacher(first)
        confidence = teacher.confidence
        mapped = [site for site in sites if site.reference.kind == "stems"]
        plots["stems"] = [as_plot(teacher.label_by_stems(site, False)) for site in mapped]
        plots["unlabelled"] = [teacher.label(as_plot(site)) for site in mapped]
    groups = [balanced(SHARES[kind], members) for kind, members in plots.items()]
    rest = 1 - sum(group.share for group in groups)
    groups.append(fitting.simulated_group(rest, simulated_plots(data, work)))
    folder, device = folder_of(work, is_first_stage, left_out), loop.choose_device("auto")
    views, checkpoint = BATCH // schedule.batch, folder.with_suffix(".checkpoint")
    fitting.fit(network, groups, schedule, checkpoint, str(SHARES), device, views)
    files = [{"file": site.path.name, "trees": len(site.reference.trees)} for site in sites]
    steps = PRETRAINING.steps + ON_LABELS.steps + schedule.steps
    details = {
        "credits": CREDITS,
        "training": {"scenes": SCENES, "steps": steps},
        "split": {"how": "three folds of sites", "train": files},
    }
    examples = [*plots["boxes"], *plots["points"], *simulated_plots(data, work)[:200]]
    fitting.package(network, confidence, examples, details).save(folder)


def judge(data: Path, work: Path, is_first_stage: bool, fold: str) -> list[JudgedSegments]:
    """Segment a fold's plots, and a share of the simulated ones, with the model that lacks them."""
    model = folder_of(work, is_first_stage, fold)
    drawn = real_sites(data, lambda path: fold_of(path) == fold and path.parent.name != "species")
    seeds = range([*FOLDS].index(fold), CALIBRATION_SCENES, len(FOLDS))
    named = [(site_of(site.path), site) for site in drawn]
    named += [(SIMULATED, simulated_site(seed)) for seed in seeds]
    return [part for name, site in named for part in calibration.judge_segments(name, site, model)]


def calibrate(data: Path, work: Path, is_first_stage: bool) -> None:
    """Give each model a confidence that is fitted without the sites that the model left out."""
    folds = in_parallel(partial(judge, data, work, is_first_stage), FOLDS)
    for left_out in *FOLDS, EVERY_FOLD:
        folder, hidden_sites = folder_of(work, is_first_stage, left_out), FOLDS.get(left_out, ())
        segments = [plot for fold in folds for plot in fold if plot.site not in hidden_sites]
        model = open_model(folder, KIND)
        model.card["confidence"] = calibration.fit_confidence(segments).as_json()
        model.save(folder)


def folder_of(work: Path, is_first_stage: bool, left_out: str) -> Path:
    """Return the folder of the model of one stage that leaves out one fold."""
    name = EVERY_FOLD if left_out == EVERY_FOLD else f"without_{left_out}"
    return work / "first_stage" / name if is_first_stage else work / name


def in_parallel(function: Callable[[str], Any], folds: Iterable[str]) -> list[Any]:
    """Run each fold in its own process, which is faster than threads for so small a network."""
    workers, context = min(count_cores(), len(FOLDS) + 1), get_context("spawn")
    with ProcessPoolExecutor(workers, context, torch.set_num_threads, (1,)) as pool:
        return list(pool.map(function, folds))


def main(data: Path, work: Path) -> None:
    """Pretrain, then train and calibrate both stages, and store the final model."""
    work.mkdir(parents=True, exist_ok=True)
    pretrain(data, work)
    for is_first_stage in True, False:
        in_parallel(partial(train, data, work, is_first_stage), [*FOLDS, EVERY_FOLD])
        calibrate(data, work, is_first_stage)
    open_model(work / EVERY_FOLD, KIND).save(Path(__file__).parent)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
