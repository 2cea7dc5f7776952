"""Training the segmenter, and turning it into a stored model and back."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc3d import progress
from pc3d.io import models
from pc3d.methods.learned import KIND, features
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.network import CELL_HEAD, ENCODER, FLOAT_ENCODER, POINT_HEAD
from pc3d.parallel import count_cores
from pc3d.simulation.scanned_trees import ScannedTree
from pc3d.training import export, loop
from pc3d.training.segmenter.network import WIDTHS, Segmenter
from pc3d.training.segmenter.samples import Plot, draw_views, simulated_plot
from pc3d.training.segmenter.targets import NOT_TREE

BATCH = 12  # views in a step

_SHRUBS, _CLUTTER_WEIGHT = 3.5, 4  # metres that no simulated shrub reaches; times the usual chance
_RANGE_CROPS = 60  # that show how large the encoder's values get
_RANGE_PERCENTILE = 99.99  # halves the noise of rounding, against keeping every value in range


@dataclass(frozen=True)
class Group:
    """Plots that together give a set share of the training crops."""

    share: float
    plots: Sequence[Plot]
    weights: Sequence[float] | None = None  # by default, a large plot gives more than a small one


def simulate_plots(seeds: range, scans: Sequence[ScannedTree] = ()) -> list[Plot]:
    plots = []
    with ThreadPoolExecutor(count_cores()) as pool:
        for plot in pool.map(partial(simulated_plot, scans=scans), seeds):
            plots.append(plot)
            progress.report("Simulating forests", len(plots) / len(seeds))
    return plots


def simulated_group(share: float, plots: Sequence[Plot]) -> Group:
    """Real plots show no roofs, wires or rocks, so simulated plots with them are drawn more."""
    tall_clutter = [
        ((plot.labels == NOT_TREE) & (plot.points[:, 2] > _SHRUBS)).any() for plot in plots
    ]
    return Group(share, plots, [_CLUTTER_WEIGHT if has_any else 1 for has_any in tall_clutter])


def load(model: models.Model) -> Segmenter:
    network = Segmenter()
    export.load_weights(network.encoder, model.graphs[FLOAT_ENCODER])
    export.load_weights(network.cell_head, model.graphs[CELL_HEAD])
    export.load_weights(network.point_head, model.graphs[POINT_HEAD])
    return network


def fit(
    network: Segmenter,
    groups: Sequence[Group],
    schedule: loop.Schedule,
    checkpoint: Path,
    identity: str,
    device: str,
    views: int = 1,
) -> list[float]:
    """Train, and return each step's loss. Two `views` of each crop teach the network to agree."""
    plots = [plot for group in groups for plot in group.plots]
    chances = []
    for group in groups:
        weights = np.array(group.weights or [max(plot.area, 2500) for plot in group.plots])
        chances.append(group.share * weights / weights.sum())
    ends = np.cumsum(np.concatenate(chances))

    def draw(rng: np.random.Generator) -> loop.Sample:
        plot = plots[int(np.searchsorted(ends[:-1], rng.random() * ends[-1]))]
        return draw_views(plot, views, rng)

    return loop.fit(network, draw, schedule, checkpoint, identity, device)


def package(
    network: Segmenter, confidence: ConfidenceModel, plots: Sequence[Plot], about: dict[str, Any]
) -> models.Model:
    """Return the network as a model. Crops of the `plots` set the ranges of its 8-bit values."""
    rng = np.random.default_rng(0)
    rasters = [
        {"raster": draw_views(plots[number], 1, rng)["raster"]}
        for number in rng.integers(len(plots), size=_RANGE_CROPS)
    ]
    raster = torch.from_numpy(rasters[0]["raster"])
    encoder = export.to_onnx(network.encoder, {"raster": raster}, [1, 2])
    rows = torch.zeros(2, WIDTHS[0] + features.POINT_CHANNELS)
    graphs = {
        ENCODER: export.in_eight_bits(encoder, ("",), rasters, _RANGE_PERCENTILE),
        FLOAT_ENCODER: encoder,
        CELL_HEAD: export.to_onnx(network.cell_head, {"context": torch.zeros(2, WIDTHS[0])}, [0]),
        POINT_HEAD: export.to_onnx(network.point_head, {"rows": rows}, [0]),
    }
    weights = sum(parameter.numel() for parameter in network.parameters())
    card = {"weights": weights, **about, "confidence": confidence.as_json()}
    return models.package_model(KIND, graphs, card)
