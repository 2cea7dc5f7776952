"""The measures of a segment from which the confidence model judges whether it is one real tree."""

import math

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.seeds import NO_FIT, RADIUS, TOP, X, Y
from pc3d.canopy import Canopy, are_covered
from pc3d.grid import take_or
from pc3d.methods.learned.outputs import ERROR, HEAT_OF_SEED, STOREY, TREE_CHANCE

NAMES = (
    "heat", "shaded_seed", "covered", "radius", "height", "top_misfit", "points", "spacing",
    "seen_area", "seen_tree_chance", "tree_chance", "vote_error", "vote_scatter", "vote_radius",
    "spread", "off_centre", "top_off_centre", "top_dominance", "margin", "alone", "depth",
    "planar",
)  # fmt: skip

_COUNT, _WEIGHT, _ERROR, _SCATTER, _RADIUS, _SPREAD, _EAST, _NORTH, _MARGIN, _ALONE, _Z = range(11)
_UPPER_PART = 0.6  # of a segment's height
_CLEAR_MARGIN = 2  # a second seed that costs this much more than the first is no rival


def measure_evidence(
    canopy: Canopy,
    votes: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    planar: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return one array for each of `NAMES`, with a value for each seed."""
    points, count = canopy.points, len(seeds)
    sums, seen = np.zeros((count, 11)), np.zeros((count, 2))
    highest = np.full(count, -1, np.int32)
    _add_up(points, votes, seeds, labels, costs, sums, highest)
    _add_up_seen(canopy.seen.ravel(), votes, labels, seen)
    means = sums / sums[:, [_WEIGHT]].clip(1e-3)
    tops, radius = points[highest], seeds[:, RADIUS]
    heights = np.where(highest >= 0, tops[:, 2], np.float32(0.1))
    cells = canopy.cells[highest]
    steps = (np.arange(-2, 3)[:, None] * canopy.seen.shape[1] + np.arange(-2, 3)).ravel()
    around = canopy.chm.values.take(cells[:, None] + steps, mode="clip").max(1)
    # A plane far below a segment's top is a roof or a slope under a real tree.
    on_top = labels[planar]
    on_top = on_top[points[planar, 2] > take_or(_UPPER_PART * heights, on_top, np.inf)]
    return {
        "heat": np.log(seeds[:, HEAT_OF_SEED]),
        "shaded_seed": seeds[:, STOREY],
        "covered": are_covered(canopy, labels, cells, heights),
        "radius": np.log(radius),
        "height": np.log(heights),
        "top_misfit": np.log(heights / seeds[:, TOP]).clip(-0.5, 0.5),
        "points": np.log1p(sums[:, _COUNT]),
        "spacing": np.full(count, np.log(np.clip(canopy.spacing, 0.2, 1))),
        "seen_area": np.log(seen[:, 0] * canopy.chm.cell**2 / (np.pi * radius**2) + 0.1),
        "seen_tree_chance": (seen[:, 1] + 1) / (seen[:, 0] + 1),
        "tree_chance": sums[:, _WEIGHT] / sums[:, _COUNT].clip(1),
        "vote_error": np.log(means[:, _ERROR] + 0.05),
        "vote_scatter": np.log(means[:, _SCATTER] / radius + 0.05),
        "vote_radius": np.log(means[:, _RADIUS] / radius + 0.1),
        "spread": np.log(means[:, _SPREAD] / radius + 0.1),
        "off_centre": (np.hypot(means[:, _EAST], means[:, _NORTH]) / radius).clip(max=1),
        "top_off_centre": (np.hypot(*(tops[:, :2] - seeds[:, :2]).T) / radius).clip(max=2),
        "top_dominance": np.log(1.05 - heights / np.maximum(around, heights)),
        "margin": means[:, _MARGIN],
        "alone": means[:, _ALONE],
        "depth": means[:, _Z] / heights,
        "planar": np.bincount(on_top, minlength=count) / sums[:, _COUNT].clip(1),
    }


@serial
def _add_up(
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    sums: np.ndarray,
    highest: np.ndarray,
) -> None:
    """Points count by their chance of being part of a tree, so that undergrowth has little say."""
    for i in range(len(points)):
        seed = labels[i]
        if seed < 0:
            continue
        weight, total = votes[i, TREE_CHANCE], sums[seed]
        east, north = points[i, 0] - seeds[seed, X], points[i, 1] - seeds[seed, Y]
        dx, dy = votes[i, X] - seeds[seed, X], votes[i, Y] - seeds[seed, Y]
        total[_COUNT] += 1
        total[_WEIGHT] += weight
        total[_ERROR] += weight * votes[i, ERROR]
        total[_SCATTER] += weight * math.sqrt(dx * dx + dy * dy)
        total[_RADIUS] += weight * votes[i, RADIUS]
        total[_SPREAD] += weight * math.sqrt(east * east + north * north)
        total[_EAST] += weight * east
        total[_NORTH] += weight * north
        total[_MARGIN] += weight * min(costs[i, 1] - costs[i, 0], _CLEAR_MARGIN)
        total[_ALONE] += weight * (costs[i, 1] >= NO_FIT)
        total[_Z] += weight * points[i, 2]
        if highest[seed] < 0 or points[i, 2] > points[highest[seed], 2]:
            highest[seed] = i


@serial
def _add_up_seen(seen: np.ndarray, votes: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in seen:
        if i >= 0 and labels[i] >= 0:
            sums[labels[i], 0] += 1
            sums[labels[i], 1] += votes[i, TREE_CHANCE]
