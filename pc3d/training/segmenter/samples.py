"""Labelled plots, simulated or real, and the augmented crops that the segmenter trains on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.grid import cell_indices, group_argmax
from pc3d.methods.learned import features
from pc3d.simulation.scanned_trees import ScannedTree, copy_foliage
from pc3d.simulation.scene import GROUND, Scene
from pc3d.simulation.sensors import SENSORS
from pc3d.simulation.stands import SHRUB, STANDS, Stand
from pc3d.training.segmenter import targets
from pc3d.training.segmenter.targets import NOT_TREE, UNLABELLED
from pc3d.voxels import BLOCK, VOXEL, voxelize

CROP = 40  # metres
SIMULATED = "simulated"

_NO_CONTEXT = np.empty((CROP, CROP, 0), np.float32)  # in training, the network adds its own
_POINTS = 800  # that the loss sees of each crop
_LATTICE_SHARE = 0.08  # of the crops, which are reduced to a canopy height model
_SCANNED_SHARE = 0.15  # of the simulated plots, whose crowns are copied from real trees
_CROWDED = "mixed", "conifer", "broadleaf", "layered", "closed"
_STAND_SHARES = {
    "mixed": 0.09, "conifer": 0.13, "broadleaf": 0.24, "layered": 0.19, "closed": 0.15,
    "open": 0.07, "plantation": 0.03, "orchard": 0.015, "giants": 0.06, "seedlings": 0.025,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    site: str
    points: np.ndarray  # (n, 3) float32: x and y from the plot's corner, and height above ground
    labels: np.ndarray  # (n,) a tree from 1, or one of the codes in `targets`
    shows_understory: bool = False  # the trees under the canopy are labelled too

    @cached_property
    def size(self) -> np.ndarray:
        return self.points[:, :2].max(0, initial=0)

    @cached_property
    def anchors(self) -> np.ndarray:
        """The labelled points, around which crops are taken."""
        return np.flatnonzero(self.labels != UNLABELLED).astype(np.int32)

    @property
    def area(self) -> float:
        """Roughly, of what is labelled."""
        return float(self.size.prod()) * len(self.anchors) / max(len(self.labels), 1)


def simulated_plot(seed: int, scans: Sequence[ScannedTree] = ()) -> Plot:
    """Grow any kind of stand, and scan it with any sensor. Some stands copy the `scans`."""
    rng = np.random.default_rng([seed, 1])
    kind = rng.choice(list(_STAND_SHARES), p=list(_STAND_SHARES.values()))
    shares = [0.3, 0.1, 0.6] if kind == "seedlings" else [0.8, 0.12, 0.08]
    sensor = rng.choice(["als", "photo", "uav"], p=shares)
    low, high = {"als": (1.2, 30), "photo": (2, 50), "uav": (40, 400)}[sensor]
    density = np.exp(rng.uniform(np.log(low), np.log(high)))
    size = float(np.clip((2e5 / density) ** 0.5, 24, 72 if kind == "giants" else 52))
    stand = _varied(STANDS[kind](rng), rng) if kind in _CROWDED else STANDS[kind](rng)
    scene = Scene(stand, size, 38 * rng.random() ** 2.5, rng.random() < 0.14, rng)
    if scans and kind != "seedlings" and rng.random() < _SCANNED_SHARE:
        scene.clumps = copy_foliage(scene.plants, scans, rng)
    returns = SENSORS[sensor][0](scene, density, rng)
    returns = returns[returns["what"] != GROUND]
    xyz, what = returns["xyz"], returns["what"]
    points = np.c_[xyz[:, :2], xyz[:, 2] - scene.terrain.z(xyz[:, 0], xyz[:, 1])].astype(np.float32)
    trees = np.flatnonzero(scene.plants["form"] != SHRUB)
    labels = np.where(np.isin(what, trees), what + 1, NOT_TREE).astype(np.int32)
    # A job looks below 1 m only when --min-height asks for it.
    floor = rng.uniform(0.25, 0.7) if rng.random() < (0.85 if kind == "seedlings" else 0.08) else 1
    kept = np.flatnonzero(points[:, 2] > floor)
    kept = kept[voxel_tops(points[kept])]
    return Plot(SIMULATED, points[kept], labels[kept], shows_understory=True)


def _varied(stand: Stand, rng: np.random.Generator) -> Stand:
    """Real stems stand closer than their crowns suggest, and real gaps seldom stay open."""
    return replace(
        stand,
        spacing=stand.spacing * rng.uniform(0.7, 1.05),
        cover=stand.cover * rng.uniform(1, 1.4),
        broadleaf_width=stand.broadleaf_width * rng.uniform(0.7, 1),
        fills_gaps=stand.fills_gaps or rng.random() < 0.4,
    )


def draw_views(plot: Plot, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return the inputs and targets of `count` differently turned views of one random crop."""
    points, labels = _augment(plot, rng)
    angles = rng.uniform(0, 2 * np.pi, count)
    views: list[dict[str, np.ndarray]] = []
    for angle in angles:
        shift = rng.uniform(-2, 2, 2) * bool(views)
        turned = points.copy()
        turned[:, :2] = points[:, :2] @ rotation(angle).T + (CROP / 2 + shift).astype(np.float32)
        x, y = turned[:, 0], turned[:, 1]
        inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < CROP)
        view = _describe(turned.compress(inside, axis=0), labels[inside], plot, rng)
        # Where each place of the first view lies in this view, as torch's `affine_grid` takes it.
        view["warp"] = np.c_[rotation(angle - angles[0]), shift / (CROP / 2)].astype(np.float32)
        views.append(view)
    return {name: np.stack([view[name] for view in views]) for name in views[0]}


def rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], np.float32)


def voxel_tops(points: np.ndarray) -> np.ndarray:
    """Return the points that a job would keep: the highest of each voxel, block by block."""
    shape = tuple(int(points[:, axis].max(initial=0)) // BLOCK + 1 for axis in (1, 0))
    order = sort_by(cell_indices(points, shape, BLOCK), shape[0] * shape[1])[0]
    return order[voxelize(points.take(order, axis=0), np.ones(len(order), np.float32), VOXEL).top]


def _augment(plot: Plot, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centre the plot on a random place, then mirror, stretch and thin it."""
    points, labels = plot.points, plot.labels
    is_real = plot.site != SIMULATED
    middle = points[rng.choice(plot.anchors), :2] if len(plot.anchors) else plot.size / 2
    if plot.size.max() < 2 * CROP:
        middle = 0.7 * plot.size / 2 + 0.3 * middle
    else:
        near = (abs(points[:, 0] - middle[0]) < CROP) & (abs(points[:, 1] - middle[1]) < CROP)
        points, labels = points[near], labels[near]
    if rng.random() < (0.4 if is_real else 0.15):
        sparsest = 0.1 if len(points) > 25_000 else 0.5
        kept = rng.random(len(points), np.float32) < sparsest ** rng.random()
        points, labels = points.compress(kept, axis=0), labels[kept]
    spread = 0.15 if is_real else 0.07
    change = np.diag([1, 1, rng.lognormal(0, 1.3 * spread)]).astype(np.float32)
    across = rng.lognormal(0, spread) * rng.lognormal(0, 0.05, 2) * [rng.choice([-1, 1]), 1]
    change[:2, :2] = rotation(rng.uniform(0, np.pi)) * across
    points = (points - np.append(middle, 0).astype(np.float32)) @ change
    if rng.random() < _LATTICE_SHARE and len(points):
        return _on_lattice(points, labels, rng.choice([0.5, 1, 1, 1.4]))
    return points, labels


def _on_lattice(
    points: np.ndarray, labels: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the highest point of each cell, and move it to the cell's centre."""
    nodes = np.floor(points[:, :2] / cell).astype(np.int32)
    column, row = (nodes - nodes.min(0)).T
    cells = row * (column.max() + 1) + column
    highest = group_argmax(cells, cells.max() + 1, points[:, 2])
    highest = highest[highest >= 0]
    return np.c_[(nodes[highest] + 0.5) * cell, points[highest, 2]].astype("f4"), labels[highest]


def _describe(
    points: np.ndarray, labels: np.ndarray, plot: Plot, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    canopy = features.describe_canopy(points, (CROP, CROP))
    crowns = targets.measure_crowns(points, labels)
    view = {
        "raster": canopy.raster,
        "maps": targets.map_targets(crowns, canopy),
        "known": targets.known_cells(points, labels, canopy, plot.shows_understory),
    }
    chances = np.cumsum(targets.chances_of_points(labels, crowns))
    # Crops count by their trees, though less than in proportion.
    weight = np.sqrt(min(int(np.count_nonzero(crowns.sizes[1:])) + 1, 150) / 50)
    if not chances.any():
        points, labels, chances, weight = np.ones((1, 3), "f4"), np.zeros(1, int), np.ones(1), 0
    chosen = np.searchsorted(chances, (np.arange(_POINTS) + rng.random()) / _POINTS * chances[-1])
    points, labels = points.take(chosen, axis=0), labels[chosen]
    return view | {
        "rows": features.describe_points(points, canopy, _NO_CONTEXT),
        "cells": cell_indices(points, (CROP, CROP), 1),
        "targets": targets.point_targets(points, labels, crowns),
        "weight": np.array(weight, np.float32),
    }
