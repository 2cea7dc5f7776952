"""The inference of a stored segmenter's networks on one tile."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.errors import Pc3dError
from pc3d.grid import Extent
from pc3d.io.models import Model
from pc3d.methods.learned import features, outputs
from pc3d.methods.learned.outputs import GRAIN, MAX_RADIUS

# A job runs the encoder in 8-bit integers. Further training starts from the encoder in floats.
ENCODER, FLOAT_ENCODER = "encoder_int8.onnx", "encoder.onnx"
CELL_HEAD, POINT_HEAD = "cell_head.onnx", "point_head.onnx"
STRIDE = 4  # metres: the coarsest cells of the encoder, of which an extent must be a multiple

_BATCH_SIZE = 2048  # points whose hidden layers fit in the cache
_MAX_LOG = np.float32(4)  # keeps the predictions of a poorly trained model finite
_EDGE_MARGIN = 0.01  # metres that keep a vote inside the tile's last cells


@dataclass(frozen=True)
class NetworkOutput:
    """The network's predictions for one tile, in the layout that `outputs` describes."""

    maps: np.ndarray  # (rows, columns, channels) in 1 m cells, as `CellHead` lays them out
    votes: np.ndarray  # (n, FIELDS): each point's prediction of its tree
    near: np.ndarray  # the canopy's height in 0.5 m cells, which the maps' heights are relative to


class StoredSegmenter:
    """The encoder of a stored segmenter, with its two heads: one for cells and one for points."""

    def __init__(self, model: Model) -> None:
        self._name, self._encoder = model.name, model.session(ENCODER)
        self._cell_head, self._point_head = model.session(CELL_HEAD), model.session(POINT_HEAD)

    def predict(self, points: np.ndarray, extent: Extent) -> NetworkOutput:
        """Return the predictions for (n, 3) points, whose third column is height above ground."""
        inputs = features.describe_canopy(points, extent)
        context = self._encoder.run(None, {"raster": inputs.raster[None]})[0][0]
        maps = self._cell_head.run(None, {"context": context.reshape(-1, context.shape[2])})[0]
        votes = np.empty((len(points), outputs.FIELDS), np.float32)
        for start in range(0, len(points), _BATCH_SIZE):
            batch = points[start : start + _BATCH_SIZE]
            rows = features.describe_points(batch, inputs, context)
            predicted = self._point_head.run(None, {"rows": rows})[0]
            scales = np.exp(predicted.clip(-_MAX_LOG, _MAX_LOG))
            cast_votes(batch, predicted, scales, extent, votes[start:])
        check_finite(votes.sum() + maps[0].sum(), self._name)
        return NetworkOutput(maps.reshape(*extent, -1), votes, inputs.near)


def check_finite(total: float, model_name: str) -> None:
    """Raise an error that names the model, if the sum of its predictions is NaN or infinite."""
    if not math.isfinite(total):
        raise Pc3dError(
            f"{model_name}: the model's predictions are not valid numbers. Train the model again"
        )


@serial
def cast_votes(
    points: np.ndarray, predicted: np.ndarray, scales: np.ndarray, extent: Extent, votes: np.ndarray
) -> None:
    """Write the votes for the point head's outputs, `predicted`. `scales` is their exponential."""
    north, east = extent[0] - _EDGE_MARGIN, extent[1] - _EDGE_MARGIN
    for i in range(len(points)):
        x = int(points[i, 0]) + 0.5 + np.rint(predicted[i, outputs.EAST] * GRAIN) / GRAIN
        y = int(points[i, 1]) + 0.5 + np.rint(predicted[i, outputs.NORTH] * GRAIN) / GRAIN
        votes[i, X], votes[i, Y] = min(max(x, 0), east), min(max(y, 0), north)
        votes[i, TOP] = points[i, 2] * max(scales[i, outputs.LOG_RISE], 1)
        votes[i, RADIUS] = min(scales[i, outputs.LOG_RADIUS], MAX_RADIUS)
        votes[i, outputs.ERROR] = scales[i, outputs.LOG_ERROR]
        odds = scales[i, outputs.IS_TREE]
        votes[i, outputs.TREE_CHANCE] = odds / (1 + odds)
