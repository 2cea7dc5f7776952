"""Training the segmenter's network, and converting it to a stored model and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pc3d.io import models
from pc3d.methods.learned import KIND, features
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.network import CELL_HEAD, ENCODER, FLOAT_ENCODER, POINT_HEAD
from pc3d.training import export, loop
from pc3d.training.segmenter.network import WIDTHS, SegmenterNetwork
from pc3d.training.segmenter.samples import TrainingPlot, draw_views
from pc3d.training.segmenter.targets import NOT_TREE

BATCH = 12  # views in a step

_SHRUB_HEIGHT = 3.5  # metres that no simulated shrub reaches
_CLUTTER_WEIGHT = 4  # how much more often a simulated plot with tall clutter is drawn
_MIN_AREA = 2500  # square metres; a smaller plot is drawn as often as a plot of this area
_RANGE_CROPS = 60  # that show the quantiser how large the encoder's values get
_RANGE_PERCENTILE = 99.99  # clipping here halves the rounding noise of keeping every value in range


@dataclass(frozen=True)
class PlotGroup:
    """Plots that together give a set share of the training crops."""

    share: float
    plots: Sequence[TrainingPlot]
    weights: Sequence[float] | None = None  # by default, the areas of the plots


def simulated_group(share: float, plots: Sequence[TrainingPlot]) -> PlotGroup:
    """Return a group that favours plots with roofs, wires or rocks, which real plots lack."""
    tops = [plot.points[plot.labels == NOT_TREE, 2].max(initial=0) for plot in plots]
    return PlotGroup(share, plots, [_CLUTTER_WEIGHT if top > _SHRUB_HEIGHT else 1 for top in tops])


def load(model: models.Model) -> SegmenterNetwork:
    """Return the network of a stored segmenter."""
    network = SegmenterNetwork()
    export.load_weights(network.encoder, model.graphs[FLOAT_ENCODER])
    export.load_weights(network.cell_head, model.graphs[CELL_HEAD])
    export.load_weights(network.point_head, model.graphs[POINT_HEAD])
    return network


def fit(
    network: SegmenterNetwork,
    groups: Sequence[PlotGroup],
    schedule: loop.Schedule,
    checkpoint: Path,
    identity: str,
    device: str,
    views: int = 1,
) -> list[float]:
    """Train the network, and return each step's loss. With two `views`, it learns to agree."""
    plots = [plot for group in groups for plot in group.plots]
    shares: list[float] = []
    for group in groups:
        weights = np.array(group.weights or [max(plot.area, _MIN_AREA) for plot in group.plots])
        shares.extend(group.share * weights / weights.sum())
    probabilities = np.divide(shares, sum(shares))

    def draw(rng: np.random.Generator) -> loop.Sample:
        return draw_views(plots[rng.choice(len(plots), p=probabilities)], views, rng)

    return loop.fit(network, draw, schedule, checkpoint, identity, device)


def package(
    network: SegmenterNetwork,
    confidence: ConfidenceModel,
    plots: Sequence[TrainingPlot],
    details: dict[str, Any],
) -> models.Model:
    """Return the network as a model. Crops of the `plots` set the ranges of its 8-bit values."""
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(plots), size=_RANGE_CROPS)
    rasters = [{"raster": draw_views(plots[index], 1, rng)["raster"]} for index in chosen]
    raster = torch.from_numpy(rasters[0]["raster"])
    encoder = export.to_onnx(network.encoder, {"raster": raster}, [1, 2])
    rows = torch.zeros(2, WIDTHS[0] + features.POINT_CHANNELS)
    graphs = {
        ENCODER: export.quantize_int8(encoder, ("",), rasters, _RANGE_PERCENTILE),
        FLOAT_ENCODER: encoder,
        CELL_HEAD: export.to_onnx(network.cell_head, {"context": torch.zeros(2, WIDTHS[0])}, [0]),
        POINT_HEAD: export.to_onnx(network.point_head, {"rows": rows}, [0]),
    }
    weights = sum(parameter.numel() for parameter in network.parameters())
    card = {"weights": weights, **details, "confidence": confidence.as_json()}
    return models.package_model(KIND, graphs, card)
