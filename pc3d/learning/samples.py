"""Labelled plots, simulated or real, and the augmented crops that the segmenter trains on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.grid import cells_of, highest_in
from pc3d.methods import features
from pc3d.simulation.scene import GROUND, Scene
from pc3d.simulation.sensors import SENSORS
from pc3d.simulation.stands import SHRUB, STANDS
from pc3d.voxels import BLOCK, thin

UNLABELLED, NOT_TREE = 0, -1
CROP = 40  # metres

_POINTS = 1200  # that the loss sees of each crop
_STAND_SHARES = {
    "mixed": 0.12, "conifer": 0.18, "broadleaf": 0.11, "layered": 0.2, "closed": 0.22, "open": 0.1,
    "plantation": 0.045, "orchard": 0.025,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    site: str
    points: np.ndarray  # (n, 3) float32: x and y from the plot's corner, and height above ground
    labels: np.ndarray  # (n,) a tree from 1, UNLABELLED or NOT_TREE

    @cached_property
    def size(self) -> np.ndarray:
        return self.points[:, :2].max(0, initial=0)

    @cached_property
    def anchors(self) -> np.ndarray:
        """The labelled points, around which crops are taken."""
        return np.flatnonzero(self.labels != UNLABELLED)

    @property
    def area(self) -> float:
        """Roughly, of what is labelled."""
        return float(self.size.prod()) * len(self.anchors) / max(len(self.labels), 1)


def simulated_plot(seed: int) -> Plot:
    """Any stand, by any sensor."""
    rng = np.random.default_rng([seed, 1])
    kind = rng.choice(list(_STAND_SHARES), p=list(_STAND_SHARES.values()))
    sensor = rng.choice(["als", "photo", "uav"], p=[0.76, 0.12, 0.12])
    low, high = {"als": (1.2, 36), "photo": (3, 60), "uav": (40, 500)}[sensor]
    density = np.exp(rng.uniform(np.log(low), np.log(high)))
    size = float(np.clip((2.5e5 / density) ** 0.5, 24, 52))
    scene = Scene(STANDS[kind](rng), size, 38 * rng.random() ** 2.5, rng.random() < 0.14, rng)
    returns = SENSORS[sensor][0](scene, density, rng)
    returns = returns[returns["what"] != GROUND]
    xyz, what = returns["xyz"], returns["what"]
    points = np.c_[xyz[:, :2], xyz[:, 2] - scene.terrain.z(xyz[:, 0], xyz[:, 1])].astype(np.float32)
    trees = np.flatnonzero(scene.plants["form"] != SHRUB)
    labels = np.where(np.isin(what, trees), what + 1, NOT_TREE).astype(np.int32)
    kept = np.flatnonzero(points[:, 2] > 1)
    kept = kept[one_for_each_voxel(points[kept], (0.3, 0.6))]
    return Plot("simulated", points[kept], labels[kept])


def crop(plot: Plot, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A turned, stretched and thinned square of a plot, as the network's inputs and targets."""
    points, labels = plot.points, plot.labels
    real = plot.site != "simulated"
    middle = points[rng.choice(plot.anchors), :2] if len(plot.anchors) else np.zeros(2)
    if plot.size.max() < 1.6 * CROP:
        middle = 0.7 * plot.size / 2 + 0.3 * middle
    else:
        near = (abs(points[:, 0] - middle[0]) < CROP) & (abs(points[:, 1] - middle[1]) < CROP)
        points, labels = points[near], labels[near]
    angle, spread = rng.uniform(0, 2 * np.pi), 0.18 if real else 0.08
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    change = np.diag([1.0, 1.0, rng.lognormal(0, spread)])
    change[:2, :2] = turn * [rng.choice([-1, 1]), 1] * rng.lognormal(0, spread)
    shift = np.append(CROP / 2 - middle @ change[:2, :2], 0)
    points = points @ change.astype(np.float32) + shift.astype(np.float32)
    x, y = points[:, 0], points[:, 1]
    inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < CROP)
    if rng.random() < (0.5 if real else 0.2):
        sparsest = 0.1 if len(points) > 30_000 else 0.5
        inside &= rng.random(len(points)) < sparsest ** rng.random()
    kept = np.flatnonzero(inside)
    kept = kept[one_for_each_voxel(points[kept], features.VOXEL)]
    points, labels = points[kept], labels[kept]

    tops = features.find_tops(points, (CROP, CROP))
    raster = features.describe_cells(points, tops)
    targets, chances = _targets(points, labels)
    if not chances.any():
        points, targets, chances = (
            np.zeros((1, 3), np.float32),
            np.zeros((1, features.OUTPUTS), "f4"),
            np.ones(1),
        )
        tops = features.Tops(*(np.ones_like(one) for one in vars(tops).values()))
    chosen = np.searchsorted(np.cumsum(chances), rng.random(_POINTS) * chances.sum())
    chosen = chosen.clip(max=len(points) - 1)
    rows = features.describe_points(points[chosen], tops)
    cells = cells_of(points[chosen], tops.wide.shape, 1)
    # Crops count by their trees, though less than in proportion.
    weight = np.float32(np.sqrt(min(len(np.unique(labels[labels != UNLABELLED])), 150) / 50))
    return {
        "raster": raster,
        "rows": rows,
        "cells": cells,
        "targets": targets[chosen],
        "weight": np.array(weight),
    }


def _targets(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the network should say of each point, and the point's chance of being drawn."""
    tree, count = np.maximum(labels, 0), labels.max(initial=0) + 1
    height, targets = points[:, 2], np.zeros((len(points), features.OUTPUTS), np.float32)
    top = height[highest_in(tree, count, height)[tree]] if len(points) else height
    # The upper crown fixes the centre: the lower is lopsided, and often hidden.
    weights = (height / top) ** 2
    total = np.bincount(tree, weights, count)[tree]
    for axis in features.EAST, features.NORTH:
        centre = np.bincount(tree, weights * points[:, axis], count)[tree] / total
        targets[:, axis] = centre - points[:, axis]
    squares = np.bincount(tree, weights * (targets[:, :2] ** 2).sum(1), count)[tree] / total
    targets[:, features.LOG_RISE] = np.log(top / height)
    targets[:, features.LOG_RADIUS] = np.log(2 * squares + 0.3) / 2
    targets[:, features.IS_TREE] = labels > 0
    sizes = np.bincount(labels + 1)[labels + 1]
    usable = (labels != UNLABELLED) & (sizes >= 4)
    return targets, usable * np.where(labels == NOT_TREE, 0.5, 1) / np.sqrt(sizes)


def one_for_each_voxel(points: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """The highest point of each voxel, for points in any order."""
    shape = tuple(int(points[:, axis].max(initial=0)) // BLOCK + 1 for axis in (1, 0))
    order = sort_by(cells_of(points, shape, BLOCK), shape[0] * shape[1])[0]
    return order[thin(points.take(order, axis=0), np.ones(len(order), np.float32), size).top]
