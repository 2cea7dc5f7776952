"""The measures of a segment from which the confidence model judges whether it is one real tree."""

import math

import numpy as np

from cuda_ops.kernel import Device, serial
from cuda_ops.seeds import NO_FIT, RADIUS, TOP, X, Y, assign_to_seeds
from pc3d.canopy import Canopy, are_covered
from pc3d.grid import take_around, take_or
from pc3d.io.cards import CONFIDENCE_ROWS
from pc3d.methods.learned.outputs import ERROR, SEED_HEAT, STOREY, TREE_CHANCE

NAMES = CONFIDENCE_ROWS[:-1]  # the last row of the stored weights is the bias

# The sums over a segment's points. Those after _WEIGHT are weighted by the points' tree chances.
_COUNT, _WEIGHT, _ERROR, _SCATTER, _RADIUS, _SPREAD, _EAST, _NORTH, _MARGIN, _ALONE, _Z = range(11)
_UPPER_PART = 0.6  # of a segment's height. A lower plane is a roof or a slope under a real tree.
_MAX_MARGIN = 2  # a second seed that costs this much more than the first is no rival


def assign_and_measure(
    canopy: Canopy, votes: np.ndarray, seeds: np.ndarray, planar: np.ndarray, device: Device
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each point's seed or -1, and for each of `NAMES` an array with a value for each seed.

    The offsets and limits below keep each measure finite and in a narrow range. They are not
    settings: the weights of every stored confidence model depend on them.
    """
    points, count = canopy.points, len(seeds)
    labels, costs = assign_to_seeds(device, points, votes, seeds, canopy.extent)
    sums, highest = np.zeros((count, _Z + 1)), np.full(count, -1, np.int32)
    _sum_points(points, votes, seeds, labels, costs, sums, highest)
    visible = np.zeros((count, 2))
    _sum_visible(canopy.visible_points.ravel(), votes, labels, visible)
    visible_cells, visible_chance = visible.T
    means = sums / sums[:, [_WEIGHT]].clip(1e-3)
    tops, top_cells, radius = points[highest], canopy.cells[highest], seeds[:, RADIUS]
    heights = np.where(highest >= 0, tops[:, 2], np.float32(0.1))
    top_offsets = np.hypot(tops[:, 0] - seeds[:, X], tops[:, 1] - seeds[:, Y])
    local_max = take_around(canopy.chm.values, top_cells, 2).max(1)
    planar_labels = labels[planar]
    is_upper = points[planar, 2] > take_or(_UPPER_PART * heights, planar_labels, np.inf)
    return labels, {
        "heat": np.log(seeds[:, SEED_HEAT]),
        "shaded_seed": seeds[:, STOREY],
        "covered": are_covered(canopy, labels, top_cells, heights),
        "radius": np.log(radius),
        "height": np.log(heights),
        "top_misfit": np.log(heights / seeds[:, TOP]).clip(-0.5, 0.5),
        "points": np.log1p(sums[:, _COUNT]),
        "spacing": np.full(count, np.log(np.clip(canopy.spacing, 0.2, 1))),
        "seen_area": np.log(visible_cells * canopy.chm.cell**2 / (np.pi * radius**2) + 0.1),
        "seen_tree_chance": (visible_chance + 1) / (visible_cells + 1),
        "tree_chance": sums[:, _WEIGHT] / sums[:, _COUNT].clip(1),
        "vote_error": np.log(means[:, _ERROR] + 0.05),
        "vote_scatter": np.log(means[:, _SCATTER] / radius + 0.05),
        "vote_radius": np.log(means[:, _RADIUS] / radius + 0.1),
        "spread": np.log(means[:, _SPREAD] / radius + 0.1),
        "off_centre": (np.hypot(means[:, _EAST], means[:, _NORTH]) / radius).clip(max=1),
        "top_off_centre": (top_offsets / radius).clip(max=2),
        "top_dominance": np.log(1.05 - heights / np.maximum(local_max, heights)),
        "margin": means[:, _MARGIN],
        "alone": means[:, _ALONE],
        "depth": means[:, _Z] / heights,
        "planar": np.bincount(planar_labels[is_upper], minlength=count) / sums[:, _COUNT].clip(1),
    }


@serial
def _sum_points(
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    sums: np.ndarray,
    highest: np.ndarray,
) -> None:
    """Fill in each segment's sums, and find its highest point.

    A point counts by its chance of being part of a tree, so that undergrowth has little effect.
    """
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
        total[_MARGIN] += weight * min(costs[i, 1] - costs[i, 0], _MAX_MARGIN)
        total[_ALONE] += weight * (costs[i, 1] >= NO_FIT)
        total[_Z] += weight * points[i, 2]
        if highest[seed] < 0 or points[i, 2] > points[highest[seed], 2]:
            highest[seed] = i


@serial
def _sum_visible(
    visible: np.ndarray, votes: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    """Count the cells in which each segment is visible from above, and sum their tree chances."""
    for i in visible:
        if i >= 0 and labels[i] >= 0:
            sums[labels[i], 0] += 1
            sums[labels[i], 1] += votes[i, TREE_CHANCE]
