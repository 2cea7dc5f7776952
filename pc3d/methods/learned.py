"""A network says where each point's tree is, and mean shift gathers those votes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.errors import Pc3dError
from pc3d.grid import cells_of, pick
from pc3d.io.models import Model, open_model
from pc3d.methods import features
from pc3d.methods.base import Labels, Method
from pc3d.methods.votes import EVIDENCE, gather_votes
from pc3d.options import PathLike, option

KIND = "segmenter"
ENCODER, HEAD = "encoder.onnx", "head.onnx"

_STRIDE = 4  # metres: the coarsest cells of the network
_BATCH = 4096  # points whose hidden layers fit in the cache


class Network:
    def __init__(self, model: Model) -> None:
        if {*model.graphs} != {ENCODER, HEAD} or len(model.card.get("confidence", ())) != EVIDENCE:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self._encoder, self._head = model.session(ENCODER), model.session(HEAD)
        self._name = model.name
        self.calibration = np.array(model.card["confidence"])

    def __call__(
        self, points: np.ndarray, tops: features.Tops, box: tuple[int, ...] | None = None
    ) -> np.ndarray:
        """(n, features.OUTPUTS) for (n, 3) points. No work is spent outside their `box`."""
        raster = features.describe_cells(points, tops)
        west, south = (max(side, 0) // _STRIDE * _STRIDE for side in (box or (0, 0))[:2])
        east, north = (-(-side // _STRIDE) * _STRIDE for side in (box or raster.shape[1::-1])[-2:])
        raster = np.ascontiguousarray(raster[None, south:north, west:east])
        context: Any = self._encoder.run(None, {"raster": raster})[0]
        width, context = context.shape[2], context.reshape(-1, context.shape[3])
        said = np.empty((len(points), features.OUTPUTS), np.float32)
        cells = cells_of(points, (0, width), 1) - (south * width + west)
        for start in range(0, len(points), _BATCH):
            some = np.s_[start : start + _BATCH]
            rows = features.describe_points(points[some], tops)
            given = {"context": context.take(cells[some], axis=0), "rows": rows}
            said[some] = self._head.run(None, given)[0]
        if not np.isfinite(said.sum()):
            raise Pc3dError(f"{self._name}: the model gives no usable answers; train it again")
        return said


@dataclass(frozen=True)
class Learned(Method):
    """A small network points each return to its tree. The most accurate; it sees understory."""

    name = "learned"
    kernel_seconds = 0.05
    bytes_a_m2 = 700

    model: PathLike = option(
        KIND, "A folder from `pc3d train segmenter`, or a shipped model's name."
    )
    bandwidth: float = option(
        0.55,
        "Votes within this share of a crown's radius are drawn together. Lower splits more.",
        within=(0.3, 2),
        tries=(0.35, 0.45, 0.7, 0.85, 1.1, 1.4),
    )
    min_confidence: float = option(
        0.45,
        "Trees less likely than this are left out, unless they stand out in the canopy.",
        within=(0, 0.9),
        tries=(0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
    )

    @cached_property
    def network(self) -> Network:
        return Network(open_model(self.model, KIND))

    def prepare(self) -> None:
        _ = self.network

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        points, voxels = canopy.thinned(features.VOXEL)
        tops = features.find_tops(points, canopy.extent)
        said = self.network(points, tops, canopy.held)
        gathered = gather_votes(points, said, tops, self.bandwidth, device)
        confidence = 1 / (1 + np.exp(-gathered.evidence @ self.network.calibration))
        # A doubtful segment that fills a place in the canopy is still better than a hole there.
        likely = (confidence >= self.min_confidence) | gathered.prominent
        kept = np.where(likely, np.arange(len(confidence), dtype=np.int32), -1)
        return Labels(pick(kept, gathered.labels, -1).take(voxels.of_point), confidence)
