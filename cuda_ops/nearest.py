"""The search for each point's nearest higher neighbour, by horizontal distance."""

import numpy as np

from cuda_ops.kernel import Device, Kernel
from cuda_ops.strips import sort_into_strips, unsort, window

_STRIP_WIDTH = 0.5  # metres
_FIRST_RADIUS = np.float32(0.45)  # metres within which most points have a higher neighbour


@Kernel
def find_higher(
    i: int, points: np.ndarray, starts: np.ndarray, reach: np.ndarray, parents: np.ndarray
) -> None:
    """Find one point's nearest higher neighbour, in circles that double up to its `reach`."""
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    best, radius = i, min(_FIRST_RADIUS, reach[i])
    while True:
        min_square = radius * radius
        south, north, west, east = window(starts, _STRIP_WIDTH, x, y, radius)
        for strip in range(south, north):
            for j in range(starts[strip, west], starts[strip, east]):
                dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
                square = dx * dx + dy * dy
                # Ties are broken by position, so that the order of the points does not matter.
                higher = (dz > 0) | ((dz == 0) & ((dy > 0) | ((dy == 0) & (dx > 0))))
                wins_tie = (square == min_square) & (points[j, 2] > points[best, 2])
                nearer = (square < min_square) | wins_tie
                best, min_square = (j, square) if higher & nearer else (best, min_square)
        if best != i or radius == reach[i]:
            break
        radius = min(radius + radius, reach[i])
    parents[i] = best


def nearest_higher(
    device: Device, points: np.ndarray, reach: np.ndarray, extent: tuple[int, int]
) -> np.ndarray:
    """Return the index of the nearest higher neighbour of each of the (n, 3) points.

    A point that has no higher neighbour within its `reach` (n,) gets its own index.
    """
    order, starts = sort_into_strips(points, extent, _STRIP_WIDTH)
    points, reach = points.take(order, axis=0), reach.astype(np.float32).take(order)
    put, parents = device.put, device.empty(len(order), np.int32)
    device.run(find_higher, len(order), put(points), put(starts), put(reach), parents)
    return unsort(order.take(device.get(parents)), order)
