"""Training the segmenter, calibrating its confidence, and saving it as a model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cuda_ops.kernel import Cpu
from pc3d import progress
from pc3d.io import models
from pc3d.learning import export, loop
from pc3d.learning.network import HIDDEN, Segmenter
from pc3d.learning.samples import UNLABELLED, Plot, crop, one_for_each_voxel, simulated_plot
from pc3d.methods import features
from pc3d.methods.learned import ENCODER, HEAD, KIND, Learned, Network
from pc3d.methods.votes import EVIDENCE, gather_votes
from pc3d.parallel import count_cores

BATCH = 12


def simulate_plots(seeds: range) -> list[Plot]:
    plots = []
    with ThreadPoolExecutor(count_cores()) as pool:
        for plot in pool.map(simulated_plot, seeds):
            plots.append(plot)
            progress.report("Simulating forests", len(plots) / len(seeds))
    return plots


def load(model: models.Model) -> Segmenter:
    network = Segmenter()
    export.load_weights(network.encoder, model.graphs[ENCODER])
    export.load_weights(network.head, model.graphs[HEAD])
    return network


def fit(
    network: Segmenter,
    groups: Sequence[tuple[float, Sequence[Plot]]],
    schedule: loop.Schedule,
    checkpoint: Path,
    identity: str,
    device: str,
) -> list[float]:
    """`groups` are plots, each with the share of the crops that come from it."""
    shares = np.array([share for share, _ in groups])
    # A large plot has more to teach than a small one.
    areas = [np.array([max(plot.area, 2500) for plot in plots]) for _, plots in groups]
    ends = [np.cumsum(one) / one.sum() for one in areas]

    def draw(rng: np.random.Generator) -> loop.Sample:
        group = rng.choice(len(groups), p=shares / shares.sum())
        return crop(groups[group][1][int(np.searchsorted(ends[group][:-1], rng.random()))], rng)

    return loop.fit(network, draw, schedule, checkpoint, identity, device)


def package(network: Segmenter, calibration: Sequence[Plot], about: dict[str, Any]) -> models.Model:
    """The network as a model, with its confidence fitted to plots that it did not train on."""
    raster = torch.zeros(1, 32, 32, features.RASTER_CHANNELS)
    rows = {"context": torch.zeros(2, HIDDEN), "rows": torch.zeros(2, features.POINT_CHANNELS)}
    graphs = {
        ENCODER: export.to_onnx(network.encoder, {"raster": raster}, [1, 2]),
        HEAD: export.to_onnx(network.head, rows, [0]),
    }
    weights = sum(one.numel() for one in network.parameters())
    model = models.packaged(
        KIND, graphs, {"weights": weights, **about, "confidence": [0] * EVIDENCE}
    )
    model.card["confidence"] = _calibrate(Network(model), calibration).round(4).tolist()
    return model


def _calibrate(network: Network, plots: Sequence[Plot]) -> np.ndarray:
    """Logistic regression, by Newton's method, of whether a segment matches a tree."""
    pairs = [_judged_segments(network, plot) for plot in plots if len(plot.points)]
    evidence, matched = (np.concatenate(part) for part in zip(*pairs, strict=True))
    weights, ridge = np.zeros(evidence.shape[1]), 0.3
    for _ in range(15):
        chance = 1 / (1 + np.exp(-evidence @ weights))
        curvature = (evidence.T * chance * (1 - chance)) @ evidence + ridge * np.eye(len(weights))
        weights += np.linalg.solve(curvature, evidence.T @ (matched - chance) - ridge * weights)
    return weights


def _judged_segments(network: Network, plot: Plot) -> tuple[np.ndarray, np.ndarray]:
    kept = one_for_each_voxel(plot.points, features.VOXEL)
    points, truth = plot.points[kept], plot.labels[kept]
    side = 32 * int(points[:, :2].max() // 32 + 1)
    tops = features.find_tops(points, (side, side))
    gathered = gather_votes(points, network(points, tops), tops, Learned.bandwidth, Cpu())
    found, count = gathered.labels + 1, len(gathered.evidence) + 1
    pairs, shared = np.unique((truth + 1).astype(np.int64) * count + found, return_counts=True)
    tree, segment = np.divmod(pairs, count)
    sizes = np.bincount(found, minlength=count)
    iou = shared / (np.bincount(truth + 1)[tree] + sizes[segment] - shared)
    matched = np.bincount(segment[(iou > 0.5) & (tree > 1)], minlength=count) > 0
    judged = (sizes >= 3) & (np.bincount(found[truth == UNLABELLED], minlength=count) <= sizes / 2)
    return gathered.evidence[judged[1:]], matched[1:][judged[1:]]
