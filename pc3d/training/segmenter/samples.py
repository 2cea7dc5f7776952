"""Labelled plots, and the augmented crops of them that the segmenter trains on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.grid import cell_indices, group_argmax
from pc3d.methods.learned import features
from pc3d.training.segmenter import targets
from pc3d.training.segmenter.targets import CROP, UNLABELLED
from pc3d.voxels import BLOCK, VOXEL, voxelize

SIMULATED = "simulated"  # the site of every simulated plot

_NO_CONTEXT = np.empty((CROP, CROP, 0), np.float32)  # in training, the network adds the context
_LOSS_POINTS = 800  # of each crop, on which the loss is computed
_MAX_SHIFT = 2  # metres between the first view of a crop and the other views
_CENTRING = 0.7, 0.3  # the weights of a small plot's middle and of a random point in it
_DENSE_POINTS = 25_000  # around a crop; a plot with more may be thinned much further
_LATTICE_SHARE = 0.08  # of the crops, which are reduced to a canopy height model
_LATTICE_CELLS = 0.5, 1, 1, 1.4  # metres, drawn with equal probability
_USUAL_TREES = 50  # in a crop whose weight in the loss is 1
_MAX_TREES = 150  # in a crop, beyond which the crop's weight stops rising


@dataclass(frozen=True)
class TrainingPlot:
    """Points with tree labels, in local coordinates."""

    site: str
    points: np.ndarray  # (n, 3) float32: x and y from the plot's corner, and height above ground
    labels: np.ndarray  # (n,) a tree counted from 1, or one of the codes in `targets`
    shows_understory: bool = False  # whether the trees under the canopy are labelled too

    @cached_property
    def size(self) -> np.ndarray:
        """The plot's width in x and in y."""
        return self.points[:, :2].max(0, initial=0)

    @cached_property
    def anchors(self) -> np.ndarray:
        """The indices of the labelled points, around which crops are taken."""
        return np.flatnonzero(self.labels != UNLABELLED).astype(np.int32)

    @property
    def area(self) -> float:
        """A rough estimate of the labelled area, in square metres."""
        return float(self.size.prod()) * len(self.anchors) / max(len(self.labels), 1)


def local_plot(site: str, points: np.ndarray, labels: np.ndarray) -> TrainingPlot:
    """Return points on the map as a plot whose coordinates count from its own corner."""
    return TrainingPlot(site, (points - corner_of(points)).astype("f4"), labels.astype(np.int32))


def corner_of(points: np.ndarray) -> np.ndarray:
    """Return the south-west corner of the points, at height 0."""
    return np.append(points[:, :2].min(0) if len(points) else (0, 0), 0)


def draw_views(plot: TrainingPlot, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the inputs and targets of `count` differently turned views of one random crop."""
    points, labels = _augment(plot, rng)
    angles = rng.uniform(0, 2 * np.pi, count)
    views: list[dict[str, np.ndarray]] = []
    for angle in angles:
        shift, turned = rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2), points.copy()
        if not views:
            shift[:] = 0
        turned[:, :2] = points[:, :2] @ rotation(angle).T + (CROP / 2 + shift).astype(np.float32)
        x, y = turned[:, 0], turned[:, 1]
        inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < CROP)
        view = _make_view(turned.compress(inside, axis=0), labels[inside], plot, rng)
        # Where each place of the first view lies in this view, as torch's `affine_grid` takes it.
        view["warp"] = np.c_[rotation(angle - angles[0]), shift / (CROP / 2)].astype(np.float32)
        views.append(view)
    return {name: np.stack([view[name] for view in views]) for name in views[0]}


def rotation(angle: float) -> np.ndarray:
    """Return the matrix that turns x and y anticlockwise by an angle in radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], np.float32)


def voxel_tops(points: np.ndarray) -> np.ndarray:
    """Return the indices of the points that a job keeps: the highest of each voxel, by block."""
    shape = tuple(int(points[:, axis].max(initial=0)) // BLOCK + 1 for axis in (1, 0))
    order = sort_by(cell_indices(points, shape, BLOCK), shape[0] * shape[1])[0]
    return order[voxelize(points.take(order, axis=0), np.ones(len(order), np.float32), VOXEL).top]


def _augment(plot: TrainingPlot, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centre the plot on a random place, and then thin, mirror and stretch it."""
    points, labels = plot.points, plot.labels
    # The share of crops that are thinned, and the deviation of the logarithm of their scale.
    thinned_share, scale_sigma = (0.15, 0.07) if plot.site == SIMULATED else (0.4, 0.15)
    middle = points[rng.choice(plot.anchors), :2] if len(plot.anchors) else plot.size / 2
    if plot.size.max() < 2 * CROP:
        middle = _CENTRING[0] * plot.size / 2 + _CENTRING[1] * middle
    else:
        near = (abs(points[:, 0] - middle[0]) < CROP) & (abs(points[:, 1] - middle[1]) < CROP)
        points, labels = points[near], labels[near]
    if rng.random() < thinned_share:
        min_share = 0.1 if len(points) > _DENSE_POINTS else 0.5
        keep = rng.random(len(points), np.float32) < min_share ** rng.random()
        points, labels = points.compress(keep, axis=0), labels[keep]
    transform = np.diag([1, 1, rng.lognormal(0, 1.3 * scale_sigma)]).astype(np.float32)
    stretch = rng.lognormal(0, scale_sigma) * rng.lognormal(0, 0.05, 2) * [rng.choice([-1, 1]), 1]
    transform[:2, :2] = rotation(rng.uniform(0, np.pi)) * stretch
    points = (points - np.append(middle, 0).astype(np.float32)) @ transform
    if rng.random() < _LATTICE_SHARE and len(points):
        return _snap_to_lattice(points, labels, rng.choice(_LATTICE_CELLS))
    return points, labels


def _snap_to_lattice(
    points: np.ndarray, labels: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the highest point of each cell, and move that point to the cell's centre."""
    nodes = np.floor(points[:, :2] / cell).astype(np.int32)
    column, row = (nodes - nodes.min(0)).T
    cells = row * (column.max() + 1) + column
    highest = group_argmax(cells, cells.max() + 1, points[:, 2])
    highest = highest[highest >= 0]
    return np.c_[(nodes[highest] + 0.5) * cell, points[highest, 2]].astype("f4"), labels[highest]


def _make_view(
    points: np.ndarray, labels: np.ndarray, plot: TrainingPlot, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    canopy = features.describe_canopy(points, (CROP, CROP))
    crowns = targets.measure_crowns(points, labels)
    known = targets.known_cells(points, labels, canopy, plot.shows_understory)
    cumulative = np.cumsum(targets.point_weights(labels, crowns))
    # A crop with more trees counts for more, but less than in proportion.
    weight = np.sqrt(min(int(np.count_nonzero(crowns.sizes[1:])) + 1, _MAX_TREES) / _USUAL_TREES)
    if not cumulative.any():  # nothing is labelled, so a dummy point without weight fills the view
        points, labels, cumulative, weight = np.ones((1, 3), "f4"), np.zeros(1, int), np.ones(1), 0
    shares = (np.arange(_LOSS_POINTS) + rng.random()) / _LOSS_POINTS
    chosen = np.searchsorted(cumulative, shares * cumulative[-1])
    points, labels = points.take(chosen, axis=0), labels[chosen]
    return {
        "raster": canopy.raster,
        "maps": targets.map_targets(crowns, canopy),
        "known": known,
        "rows": features.describe_points(points, canopy, _NO_CONTEXT),
        "cells": cell_indices(points, (CROP, CROP), 1),
        "targets": targets.point_targets(points, labels, crowns),
        "weight": np.array(weight, np.float32),
    }
