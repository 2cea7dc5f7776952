"""Giving each point to the seed, or candidate tree, that best fits the point's vote."""

import math

import numpy as np

from cuda_ops.kernel import Device, Kernel
from cuda_ops.strips import sort_into_strips, window

# A seed and a vote both start with a crown's centre, its top's height and its radius.
X, Y, TOP, RADIUS = range(4)
NO_FIT = np.float32(9)  # the cost of a seed that is out of reach

_STRIP = 4.0  # metres
# A seed is within reach of a vote up to so many crown radii, plus so many metres.
_REACH_RADII, _REACH_METRES = np.float32(1.3), np.float32(2)
_FARTHEST = np.float32(16)  # metres
# What a seed costs for each crown radius from the vote, and for each from the point itself. Where
# votes are unsure, the point's own place keeps the crowns compact.
_VOTE_COST, _PLACE_COST = np.float32(1), np.float32(1.5)
_HEIGHT_COST = np.float32(2)  # for the share by which the seed's height differs from the vote's
# A point over a seed's top is a taller neighbour's branch, and would become that tree's top.
_OVERHANG, _OVERHANG_COST = np.float32(1.05), np.float32(15)
_ZERO, _HALF = np.float32(0), np.float32(0.5)


@Kernel
def choose_seed(
    i: int,
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    costs: np.ndarray,
) -> None:
    x, y, top, radius = votes[i, X], votes[i, Y], votes[i, TOP], votes[i, RADIUS]
    reach = min(_REACH_RADII * radius + _REACH_METRES, _FARTHEST)
    best, least, second = -1, NO_FIT, NO_FIT
    south, north, west, east = window(starts, _STRIP, x, y, reach)
    for strip in range(south, north):
        for j in range(starts[strip, west], starts[strip, east]):
            dx, dy = seeds[j, X] - x, seeds[j, Y] - y
            from_vote = math.sqrt(dx * dx + dy * dy)
            dx, dy = seeds[j, X] - points[i, 0], seeds[j, Y] - points[i, 1]
            from_point = math.sqrt(dx * dx + dy * dy)
            cost = _VOTE_COST * from_vote + _PLACE_COST * from_point
            cost /= _HALF * (seeds[j, RADIUS] + radius)
            cost += _HEIGHT_COST * abs(seeds[j, TOP] - top) / max(seeds[j, TOP], top)
            cost += _OVERHANG_COST * max(points[i, 2] / seeds[j, TOP] - _OVERHANG, _ZERO)
            cost = cost if from_vote < reach else NO_FIT
            second = min(second, max(cost, least))
            best = j if cost < least else best
            least = min(least, cost)
    chosen[i], costs[i, 0], costs[i, 1] = best, least, second


def assign_to_seeds(
    device: Device,
    points: np.ndarray,
    votes: np.ndarray,
    seeds: np.ndarray,
    extent: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's seed, or -1, and (n, 2) costs of its best and its second best seed."""
    order, starts = sort_into_strips(seeds, extent, _STRIP)
    given = map(device.put, (points, votes, seeds.take(order, axis=0), starts))
    chosen, costs = device.empty(len(points), np.int32), device.empty((len(points), 2), np.float32)
    device.run(choose_seed, len(points), *given, chosen, costs)
    return np.append(order, np.int32(-1)).take(device.get(chosen)), device.get(costs)
