"""The assignment of each point to the seed, or candidate tree, that best fits the point's vote.

A vote is the network's prediction of the tree that a point belongs to.
"""

import math

import numpy as np

from cuda_ops.kernel import HALF, ZERO, Device, Kernel
from cuda_ops.strips import sort_into_strips, window

# A seed and a vote both start with a crown's centre, its top's height and its radius.
X, Y, TOP, RADIUS = range(4)
NO_FIT = np.float32(9)  # the cost of a seed that is out of reach

_STRIP_WIDTH = 4.0  # metres
_REACH_RADII = np.float32(1.3)  # crown radii from a vote within which a seed is in reach
_REACH_MARGIN = np.float32(2)  # metres added to that reach
_MAX_REACH = np.float32(16)  # metres
# A seed costs 1 for each crown radius from the vote. Where votes are unsure, a further cost for
# the distance from the point itself keeps the crowns compact.
_POINT_COST = np.float32(1.5)  # for each crown radius from the point
_HEIGHT_COST = np.float32(2)  # for the share by which the seed's height differs from the vote's
# A point over a seed's top is a taller neighbour's branch, and would become that tree's top.
_FREE_OVERHANG = np.float32(1.05)  # the share of a seed's height up to which a point costs nothing
_OVERHANG_COST = np.float32(15)  # for the share of the seed's height beyond that


@Kernel
def choose_seed(
    i: int,
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    starts: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Find one point's cheapest seed, and the costs of the cheapest two."""
    x, y, top, radius = votes[i, X], votes[i, Y], votes[i, TOP], votes[i, RADIUS]
    reach = min(_REACH_RADII * radius + _REACH_MARGIN, _MAX_REACH)
    best, best_cost, second_cost = -1, NO_FIT, NO_FIT
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, reach)
    for strip in range(south, north):
        for j in range(starts[strip, west], starts[strip, east]):
            dx, dy = seeds[j, X] - x, seeds[j, Y] - y
            from_vote = math.sqrt(dx * dx + dy * dy)
            dx, dy = seeds[j, X] - points[i, 0], seeds[j, Y] - points[i, 1]
            from_point = math.sqrt(dx * dx + dy * dy)
            cost = (from_vote + _POINT_COST * from_point) / (HALF * (seeds[j, RADIUS] + radius))
            cost += _HEIGHT_COST * abs(seeds[j, TOP] - top) / max(seeds[j, TOP], top)
            cost += _OVERHANG_COST * max(points[i, 2] / seeds[j, TOP] - _FREE_OVERHANG, ZERO)
            cost = cost if from_vote < reach else NO_FIT
            second_cost = min(second_cost, max(cost, best_cost))
            best = j if cost < best_cost else best
            best_cost = min(best_cost, cost)
    labels[i], costs[i, 0], costs[i, 1] = best, best_cost, second_cost


def assign_to_seeds(
    device: Device,
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    extent: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's seed, or -1, and (n, 2) costs of its best and its second best seed."""
    order, starts = sort_into_strips(seeds, extent, _STRIP_WIDTH)
    put, count, seeds = device.put, len(points), seeds.take(order, axis=0)
    labels, costs = device.empty(count, np.int32), device.empty((count, 2), np.float32)
    device.run(choose_seed, count, put(points), put(votes), put(seeds), put(starts), labels, costs)
    return np.append(order, np.int32(-1)).take(device.get(labels)), device.get(costs)
