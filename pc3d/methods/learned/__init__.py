"""The default method. A network marks the centres of crowns, and each point joins one centre."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.io.models import Model, open_model
from pc3d.methods.base import Labels, Method
from pc3d.methods.format1.segmenter import VotingSegmenter
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.decoder import Evidence, decode
from pc3d.methods.learned.network import POINT_HEAD, StoredSegmenter
from pc3d.methods.learned.seeds import find_seeds
from pc3d.methods.roofs import find_planar
from pc3d.options import PathLike, option

KIND = "segmenter"  # the kind in a model's card, and the name of the built-in model


class HeatMapSegmenter:
    """A stored model in format 2, which finds trees as the peaks of heat maps."""

    min_confidence = 0.27  # the default of `--min-confidence` for these models

    def __init__(self, model: Model) -> None:
        self.confidence = ConfidenceModel.from_json(model.card["confidence"])
        self.network = StoredSegmenter(model)

    def __call__(
        self,
        canopy: Canopy,
        device: Device,
        bandwidth: float,
        min_confidence: float,
        confidence: Callable[[Evidence], np.ndarray] | None = None,
    ) -> Labels:
        """Label the canopy's points. `confidence` replaces the stored confidence model."""
        prediction = self.network.predict(canopy.points, canopy.extent)
        seeds = find_seeds(prediction, bandwidth, device)
        planar = find_planar(canopy.with_elevations(), canopy.extent, canopy.spacing)
        confidence = confidence or self.confidence
        return decode(canopy, prediction.votes, seeds, planar, confidence, min_confidence, device)


def load_segmenter(model: Model) -> HeatMapSegmenter | VotingSegmenter:
    """Return the segmenter that runs a stored model, whose card `open_model` has validated."""
    return HeatMapSegmenter(model) if POINT_HEAD in model.graphs else VotingSegmenter(model)


@dataclass(frozen=True)
class Learned(Method):
    """Segment trees with a small neural network that finds the centre of each crown.

    Each point then joins the centre that fits it best. This method is the default and the most
    accurate. It also finds understory trees, and gives each tree a confidence.
    """

    name = "learned"
    kernel_seconds = 0.1
    bytes_per_m2 = 700
    buffer = 31  # the most that keeps a tile's rasters within 32 m of its core

    model: PathLike = option(
        KIND,
        "The model that finds the trees: a folder from `pc3d train segmenter`, or the name of a "
        "built-in model.",
    )
    bandwidth: float = option(
        0.55,
        "Two crown centres are one tree if they are closer than this share of the crown's radius. "
        "A lower value gives more trees.",
        within=(0.3, 2),
        tries=(0.35, 0.7, 0.85, 1.1, 1.4, 1.8),
    )
    min_confidence: float | None = option(
        None,
        "A tree with a confidence under this limit is dropped, and its points join the trees "
        f"around it. By default the limit is {HeatMapSegmenter.min_confidence}. The limit is at "
        "least 0.5 for an understory tree, and lower for a tall tree that has no neighbour.",
        within=(0, 0.9),
        tries=(0, 0.2, 0.33, 0.4, 0.5, 0.6),
    )

    @cached_property
    def segmenter(self) -> HeatMapSegmenter | VotingSegmenter:
        """The model, which is loaded when it is first used."""
        return load_segmenter(open_model(self.model, KIND))

    def prepare(self) -> None:
        """Load the model."""
        _ = self.segmenter

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        segmenter = self.segmenter
        limit = segmenter.min_confidence if self.min_confidence is None else self.min_confidence
        return segmenter(canopy, device, self.bandwidth, limit)
