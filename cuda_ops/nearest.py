"""Each point's nearest higher neighbour, as seen from above."""

import numpy as np

from cuda_ops.kernel import Device, Kernel
from cuda_ops.strips import sort_into_strips, window

_STRIP = 0.5  # metres
_FIRST = 0.45  # metres within which most points have one


@Kernel
def find_higher(
    i: int, cloud: np.ndarray, starts: np.ndarray, reach: np.ndarray, follows: np.ndarray
) -> None:
    x, y, z = cloud[i, 0], cloud[i, 1], cloud[i, 2]
    best, radius = i, min(np.float32(_FIRST), reach[i])
    while True:
        least = radius * radius
        south, north, west, east = window(starts, _STRIP, x, y, radius)
        for strip in range(south, north):
            for j in range(starts[strip, west], starts[strip, east]):
                dx, dy, dz = cloud[j, 0] - x, cloud[j, 1] - y, cloud[j, 2] - z
                apart = dx * dx + dy * dy
                # Ties go by place, so that the order of the points has no say.
                higher = (dz > 0) | ((dz == 0) & ((dy > 0) | ((dy == 0) & (dx > 0))))
                nearer = (apart < least) | ((apart == least) & (cloud[j, 2] > cloud[best, 2]))
                best, least = (j, apart) if higher & nearer else (best, least)
        if best != i or radius == reach[i]:
            break
        radius = min(radius + radius, reach[i])
    follows[i] = best


def nearest_higher(
    device: Device, points: np.ndarray, reach: np.ndarray, extent: tuple[int, int]
) -> np.ndarray:
    """For each of the (n, 3) points, that neighbour if it is within `reach` (n,), else itself."""
    order, starts = sort_into_strips(points, extent, _STRIP)
    given = points.take(order, axis=0), starts, reach.astype(np.float32).take(order)
    found, follows = device.empty(len(order), np.int32), np.empty(len(order), np.int32)
    device.run(find_higher, len(order), *map(device.put, given), found)
    follows[order] = order.take(device.get(found))
    return follows
