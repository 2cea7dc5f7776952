"""Running a stored segmenter's networks on a tile."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.errors import Pc3dError
from pc3d.grid import Extent
from pc3d.io.models import Model
from pc3d.methods.learned import features, outputs
from pc3d.methods.learned.outputs import GRAIN, WIDEST_RADIUS

# A job runs the encoder in 8-bit integers. Further training starts from the encoder in floats.
ENCODER, FLOAT_ENCODER = "encoder_int8.onnx", "encoder.onnx"
CELL_HEAD, POINT_HEAD = "cell_head.onnx", "point_head.onnx"
GRAPHS = ENCODER, FLOAT_ENCODER, CELL_HEAD, POINT_HEAD
STRIDE = 4  # metres: the coarsest cells of the encoder, of which an extent must be a multiple

_BATCH = 2048  # points whose hidden layers fit in the cache
_MOST_LOG = np.float32(4)  # keeps what a poorly trained model predicts finite


@dataclass(frozen=True)
class NetworkOutput:
    maps: np.ndarray  # (rows, columns, channels) in 1 m cells, as `CellHead` lays them out
    votes: np.ndarray  # (n, FIELDS): each point's guess at its tree
    near: np.ndarray  # the canopy's height in 0.5 m cells, which the maps' heights are relative to


class Network:
    def __init__(self, model: Model) -> None:
        self._name = model.name
        self._encoder, self._cell_head, self._point_head = (
            model.session(graph) for graph in (ENCODER, CELL_HEAD, POINT_HEAD)
        )

    def predict(self, points: np.ndarray, extent: Extent) -> NetworkOutput:
        """Run on (n, 3) points, whose third column is the height above ground."""
        canopy = features.describe_canopy(points, extent)
        context = self._encoder.run(None, {"raster": canopy.raster[None]})[0][0]
        maps = self._cell_head.run(None, {"context": context.reshape(-1, context.shape[2])})[0]
        votes = np.empty((len(points), outputs.FIELDS), np.float32)
        for start in range(0, len(points), _BATCH):
            batch = points[start : start + _BATCH]
            rows = features.describe_points(batch, canopy, context)
            predicted = self._point_head.run(None, {"rows": rows})[0]
            scales = np.exp(predicted.clip(-_MOST_LOG, _MOST_LOG))
            _cast_votes(batch, predicted, scales, *extent, votes[start:])
        if not math.isfinite(votes.sum() + maps[0].sum()):
            raise Pc3dError(f"{self._name}: the model gives no usable answers; train it again")
        return NetworkOutput(maps.reshape(*extent, -1), votes, canopy.near)


@serial
def _cast_votes(
    points: np.ndarray,
    predicted: np.ndarray,
    scales: np.ndarray,
    north: int,
    east: int,
    votes: np.ndarray,
) -> None:
    """`scales` is the exponential of `predicted`."""
    for i in range(len(points)):
        x = int(points[i, 0]) + 0.5 + np.rint(predicted[i, outputs.EAST] * GRAIN) / GRAIN
        y = int(points[i, 1]) + 0.5 + np.rint(predicted[i, outputs.NORTH] * GRAIN) / GRAIN
        votes[i, X], votes[i, Y] = min(max(x, 0), east - 0.01), min(max(y, 0), north - 0.01)
        votes[i, TOP] = points[i, 2] * max(scales[i, outputs.LOG_RISE], 1)
        votes[i, RADIUS] = min(scales[i, outputs.LOG_RADIUS], WIDEST_RADIUS)
        votes[i, outputs.ERROR] = scales[i, outputs.LOG_ERROR]
        odds = scales[i, outputs.IS_TREE]
        votes[i, outputs.TREE_CHANCE] = odds / (1 + odds)
