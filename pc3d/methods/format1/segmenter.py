"""A network says where each point's tree is, and mean shift gathers those votes."""

from typing import Any

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.errors import Pc3dError
from pc3d.grid import cell_indices, take_or
from pc3d.io.models import Model
from pc3d.methods.base import Labels
from pc3d.methods.format1 import features
from pc3d.methods.format1.votes import EVIDENCE, gather_votes

ENCODER, HEAD = "encoder.onnx", "head.onnx"

_STRIDE = 4  # metres: the coarsest cells of the network
_BATCH = 4096  # points whose hidden layers fit in the cache


class VotingSegmenter:
    min_confidence = 0.45  # the default that these models were made for

    def __init__(self, model: Model) -> None:
        if {*model.graphs} != {ENCODER, HEAD} or len(model.card.get("confidence", ())) != EVIDENCE:
            raise Pc3dError(f"{model.name}: the model is incomplete")
        self._encoder, self._head = model.session(ENCODER), model.session(HEAD)
        self._name = model.name
        self.calibration = np.array(model.card["confidence"])

    def _predict(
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
        cells = cell_indices(points, (0, width), 1) - (south * width + west)
        for start in range(0, len(points), _BATCH):
            some = np.s_[start : start + _BATCH]
            rows = features.describe_points(points[some], tops)
            given = {"context": context.take(cells[some], axis=0), "rows": rows}
            said[some] = self._head.run(None, given)[0]
        if not np.isfinite(said.sum()):
            raise Pc3dError(f"{self._name}: the model gives no usable answers; train it again")
        return said

    def __call__(
        self, canopy: Canopy, device: Device, bandwidth: float, min_confidence: float
    ) -> Labels:
        points, voxels = canopy.thinned(features.VOXEL)
        tops = features.find_tops(points, canopy.extent)
        predicted = self._predict(points, tops, canopy.held)
        gathered = gather_votes(points, predicted, tops, bandwidth, device)
        confidence = 1 / (1 + np.exp(-gathered.evidence @ self.calibration))
        # A doubtful segment that fills a place in the canopy is still better than a hole there.
        likely = (confidence >= min_confidence) | gathered.prominent
        kept = np.where(likely, np.arange(len(confidence), dtype=np.int32), -1)
        return Labels(take_or(kept, gathered.labels, -1).take(voxels.of_point), confidence)
