"""The default method. A network marks the centres of crowns, and each point joins one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.errors import Pc3dError
from pc3d.io.models import Model, open_model
from pc3d.methods.base import Labels, Method
from pc3d.methods.format1.segmenter import VotingSegmenter
from pc3d.methods.learned.confidence import ConfidenceModel
from pc3d.methods.learned.decoder import Evidence, decode
from pc3d.methods.learned.network import GRAPHS, Network
from pc3d.methods.learned.seeds import find_seeds
from pc3d.methods.roofs import find_planar
from pc3d.options import PathLike, option

KIND = "segmenter"
MIN_CONFIDENCE = 0.27


class HeatMapSegmenter:
    """A stored segmenter, ready to run."""

    min_confidence = MIN_CONFIDENCE

    def __init__(self, model: Model) -> None:
        incomplete = Pc3dError(f"{model.name}: the model is incomplete")
        if {*model.graphs} != {*GRAPHS}:
            raise incomplete
        try:
            self.confidence = ConfidenceModel.from_json(model.card["confidence"])
        except (TypeError, KeyError, ValueError):
            raise incomplete from None
        self.network = Network(model)

    def __call__(
        self,
        canopy: Canopy,
        device: Device,
        bandwidth: float,
        min_confidence: float,
        confidence: Callable[[Evidence], np.ndarray] | None = None,
    ) -> Labels:
        """Label the canopy's points. `confidence` takes the place of the model's own."""
        prediction = self.network.predict(canopy.points, canopy.extent)
        seeds = find_seeds(prediction, bandwidth, device)
        planar = find_planar(canopy.with_elevations(), canopy.extent, canopy.spacing)
        confidence = confidence or self.confidence
        return decode(canopy, prediction.votes, seeds, planar, confidence, min_confidence, device)


@dataclass(frozen=True)
class Learned(Method):
    """A small network finds each crown's centre. The most accurate method; it sees understory."""

    name = "learned"
    kernel_seconds = 0.1
    bytes_a_m2 = 700
    buffer = 31  # the most that keeps a tile's rasters within 32 m of its core

    model: PathLike = option(
        KIND, "A folder from `pc3d train segmenter`, or a shipped model's name."
    )
    bandwidth: float = option(
        0.55,
        "Two centres closer than this share of a crown's radius are one tree. Lower splits more.",
        within=(0.3, 2),
        tries=(0.35, 0.7, 0.85, 1.1, 1.4, 1.8),
    )
    min_confidence: float | None = option(
        None,
        "Trees with a lower confidence give their points to their neighbours. By default it is "
        f"{MIN_CONFIDENCE}. An understory tree needs at least 0.5, and a tall tree with no "
        "neighbour needs less.",
        within=(0, 0.9),
        tries=(0, 0.2, 0.33, 0.4, 0.5, 0.6),
    )

    @cached_property
    def segmenter(self) -> HeatMapSegmenter | VotingSegmenter:
        model = open_model(self.model, KIND)
        return (VotingSegmenter if model.card["format_version"] == 1 else HeatMapSegmenter)(model)

    def prepare(self) -> None:
        _ = self.segmenter

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        least = (
            self.segmenter.min_confidence if self.min_confidence is None else self.min_confidence
        )
        return self.segmenter(canopy, device, self.bandwidth, least)
