"""The format 1 segmenter. Each point votes for its tree, and mean shift clusters the votes."""

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.grid import Box, Raster, cell_indices, label_counts, take_or
from pc3d.io.models import Model
from pc3d.methods.base import Labels
from pc3d.methods.format1 import features
from pc3d.methods.format1.votes import cluster_votes
from pc3d.methods.learned.network import STRIDE, check_finite
from pc3d.methods.learned.outputs import POINT_OUTPUTS

_BATCH_SIZE = 4096  # points whose hidden layers fit in the cache
_TOP_DEPTH = 3  # metres under the canopy's top within which a voxel is part of that top
_PROMINENT_VOXELS = 30  # of the canopy's top, which make a segment a sizeable part of the canopy


class VotingSegmenter:
    """A stored model in format 1, which finds trees as clusters of votes."""

    min_confidence = 0.45  # the default of `--min-confidence` for these models

    def __init__(self, model: Model) -> None:
        self._encoder, self._head = model.session("encoder.onnx"), model.session("head.onnx")
        self._name, self._confidence_weights = model.name, np.array(model.card["confidence"])

    def __call__(
        self, canopy: Canopy, device: Device, bandwidth: float, min_confidence: float
    ) -> Labels:
        """Label the canopy's points."""
        points, voxels = canopy.thinned(features.VOXEL)
        grids = features.rasterise(points, canopy.extent)
        box = canopy.buffered_box or (0, 0, canopy.extent[1], canopy.extent[0])
        predicted, canopy_top = self._predict(points, grids, box), Raster(grids.wide, 1)
        labels, evidence = cluster_votes(points, predicted, canopy_top, bandwidth, device)
        confidence = 1 / (1 + np.exp(-evidence @ self._confidence_weights))
        # A doubtful segment that fills a place in the canopy is still better than a hole there.
        is_on_top = points[:, 2] > canopy_top.nearest(points) - _TOP_DEPTH
        is_prominent = label_counts(labels[is_on_top], len(evidence)) >= _PROMINENT_VOXELS
        labels[~take_or((confidence >= min_confidence) | is_prominent, labels, False)] = -1
        return Labels(labels.take(voxels.point_voxels), confidence)

    def _predict(self, points: np.ndarray, grids: features.CanopyGrids, box: Box) -> np.ndarray:
        """Return the network's outputs for each point. No work is spent outside the points' box."""
        west, south = np.maximum(box[:2], 0) // STRIDE * STRIDE
        east, north = np.add(box[2:], STRIDE - 1) // STRIDE * STRIDE
        raster = features.describe_cells(points, grids)[None, south:north, west:east]
        context = self._encoder.run(None, {"raster": np.ascontiguousarray(raster)})[0]
        width, context = context.shape[2], context.reshape(-1, context.shape[3])
        cells = cell_indices(points, (0, width), 1) - (south * width + west)
        predicted = np.empty((len(points), POINT_OUTPUTS), np.float32)
        for start in range(0, len(points), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            rows = features.describe_points(points[batch], grids)
            inputs = {"context": context.take(cells[batch], axis=0), "rows": rows}
            predicted[batch] = self._head.run(None, inputs)[0]
        check_finite(predicted.sum(), self._name)
        return predicted
