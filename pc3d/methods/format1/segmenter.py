"""The format 1 segmenter. Each point votes for its tree, and mean shift clusters the votes."""

import math

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Device, serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.canopy import Canopy
from pc3d.grid import Box, Raster, cell_indices, group_argmax, label_counts, take_or
from pc3d.io.models import Model
from pc3d.methods.base import Labels
from pc3d.methods.format1 import features
from pc3d.methods.learned.network import STRIDE, cast_votes, check_finite
from pc3d.methods.learned.outputs import ERROR, IS_TREE, POINT_OUTPUTS, TREE_CHANCE
from pc3d.voxels import voxelize

_BATCH_SIZE = 4096  # points whose hidden layers fit in the cache
_TOP_DEPTH = 3  # metres under the canopy's top within which a voxel is part of that top
_PROMINENT_VOXELS = 30  # of the canopy's top, which make a segment a sizeable part of the canopy
_MAX_RADIUS = 10  # metres, of a crown
_VOTE_VOXEL = 0.25, 1.5  # metres of width and height. Votes fall close together, so few are needed.
_DEPTH = 0.6  # the cylinder's reach up and down, as a share of the top's height
_JOIN_RADII = 0.25  # modes within this share of the cylinder's radius are one mode
_WEAK_RADII = 0.87  # a weak cluster joins a stronger one within this share of its radius,
_WEAK_DEPTH = 0.4  # and within this share of its height
_MIN_TREE_CHANCE = 0.5  # the mean over a segment's points
_MIN_TREE_LOGIT = -2  # of a point that gets a label

# A vote has a weight after its usual fields. A segment's statistics have four more fields.
_WEIGHT, _COUNT, _HIGHEST, _SCATTER, _SPREAD = range(6, 11)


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
        predicted = self._predict(points, grids, canopy.buffered_box)
        canopy_top = Raster(grids.wide, 1)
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


def cluster_votes(
    points: np.ndarray, predicted: np.ndarray, canopy_top: Raster, bandwidth: float, device: Device
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's segment, or -1, and a row of evidence for each segment.

    Each point votes for its tree's centre and height, and a cluster of votes is a segment.
    `canopy_top` has the highest point within 2 m of each 1 m cell. The evidence is the input of a
    logistic model of whether a segment is a whole tree.
    """
    extent = canopy_top.values.shape
    votes = np.empty((len(points), _WEIGHT + 1), np.float32)
    cast_votes(points, predicted, np.exp(predicted.clip(-4, 3)), extent, votes)
    _weigh_votes(predicted, votes)
    voxels = voxelize(votes[:, :3].copy(), votes[:, _WEIGHT].copy(), _VOTE_VOXEL, origins=points)
    seeds = votes.take(voxels.top, axis=0)
    cylinder = mean_shift.Cylinder(bandwidth * seeds[:, RADIUS] / seeds[:, TOP], _DEPTH, _DEPTH)
    labels = mean_shift.cluster(device, seeds[:, :3], voxels.weight, extent, cylinder, _JOIN_RADII)
    labels = labels.take(voxels.point_voxels)

    # A cluster with too few votes for its crown's size is a part of a stronger cluster nearby.
    stats = _statistics(points, votes, labels)
    is_weak = stats[:, _WEIGHT] < 10 * stats[:, RADIUS] ** 1.6
    modes = stats[:, [X, Y, TOP, _WEIGHT]].astype(np.float32)
    reach = np.where(is_weak, _WEAK_RADII * stats[:, RADIUS], 0)
    labels = mean_shift.join_modes(device, modes, reach, _WEAK_DEPTH, extent).take(labels)

    stats = _statistics(points, votes, labels)
    in_tree = (stats[:, TREE_CHANCE] > _MIN_TREE_CHANCE).take(labels)
    in_tree &= predicted[:, IS_TREE] > _MIN_TREE_LOGIT
    in_tree &= ~_are_overhanging(points, labels, canopy_top, stats)
    return np.where(in_tree, labels, -1), _evidence(stats)


def _are_overhanging(
    points: np.ndarray, labels: np.ndarray, canopy_top: Raster, stats: np.ndarray
) -> np.ndarray:
    """Find taller neighbours' branches: a few points over the top that their segment voted for."""
    is_over = points[:, 2] > (1.025 * stats[:, TOP] + 0.45).astype(np.float32).take(labels)
    has_few_over = np.bincount(labels[is_over], minlength=len(stats)) < 0.15 * stats[:, _COUNT]
    highest = points[group_argmax(labels, len(stats), points[:, 2])]
    has_taller_neighbour = highest[:, 2] < canopy_top.nearest(highest)
    return is_over & (has_few_over & has_taller_neighbour).take(labels)


def _statistics(points: np.ndarray, votes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a row for each segment, which starts with the weighted means of its votes."""
    stats = np.zeros((labels.max() + 1, _SPREAD + 1))
    _sum_votes(points, votes, labels, stats)
    stats[:, :TREE_CHANCE] /= stats[:, [_WEIGHT]]
    stats[:, TREE_CHANCE] /= stats[:, _COUNT]
    variance = stats[:, _SCATTER] / stats[:, _WEIGHT] - (stats[:, X] ** 2 + stats[:, Y] ** 2)
    stats[:, _SCATTER] = np.sqrt(np.maximum(variance, 0))
    stats[:, _SPREAD] = np.sqrt(stats[:, _SPREAD] / stats[:, _COUNT])
    return stats


def _evidence(stats: np.ndarray) -> np.ndarray:
    log_count, radius = np.log(stats[:, _COUNT]), stats[:, RADIUS]
    return np.column_stack([
        np.ones(len(stats)),
        log_count,
        np.minimum(log_count, np.log(15)),
        np.log(radius),
        np.log(stats[:, ERROR]),
        np.log(stats[:, _WEIGHT] / stats[:, _COUNT]),
        np.log(stats[:, _SCATTER] / radius + 0.05),
        np.log(stats[:, _SPREAD] / radius + 0.05),
        np.log(stats[:, _HIGHEST]),
        np.abs(np.log(stats[:, _HIGHEST] / stats[:, TOP])),
        stats[:, TREE_CHANCE],
    ])  # fmt: skip


@serial
def _weigh_votes(predicted: np.ndarray, votes: np.ndarray) -> None:
    """Give the votes format 1's largest radius, its unclipped tree chance, and their weights."""
    for i in range(len(votes)):
        votes[i, RADIUS] = min(votes[i, RADIUS], _MAX_RADIUS)
        votes[i, TREE_CHANCE] = 1 / (1 + math.exp(-predicted[i, IS_TREE]))
        votes[i, _WEIGHT] = (0.01 + votes[i, TREE_CHANCE]) * 0.3 / votes[i, ERROR]


@serial
def _sum_votes(points: np.ndarray, votes: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(points)):
        segment, weight = labels[i], np.float64(votes[i, _WEIGHT])
        x, y = np.float64(votes[i, X]), np.float64(votes[i, Y])
        for field in range(TREE_CHANCE):
            sums[segment, field] += weight * votes[i, field]
        sums[segment, TREE_CHANCE] += votes[i, TREE_CHANCE]
        sums[segment, _WEIGHT] += weight
        sums[segment, _COUNT] += 1
        sums[segment, _HIGHEST] = max(sums[segment, _HIGHEST], points[i, 2])
        sums[segment, _SCATTER] += weight * (x * x + y * y)
        sums[segment, _SPREAD] += (x - points[i, 0]) ** 2 + (y - points[i, 1]) ** 2
