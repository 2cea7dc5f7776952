"""Shortest paths through a cloud from many sources at once (Dijkstra's algorithm)."""

import math

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.strips import sort_into_strips, window
from pc3d.grid import Extent

_STRIP_WIDTH = 0.5  # metres


def nearest_source(
    points: np.ndarray,
    extent: Extent,
    entries: np.ndarray,
    sources: np.ndarray,
    entry_costs: np.ndarray,
    rates: np.ndarray,
    max_step: float,
) -> np.ndarray:
    """Return the source that reaches each of the (n, 3) points at the least cost, or -1.

    Each of the `sources` reaches the point in `entries` at the cost in `entry_costs`. From there, a
    path takes steps of up to `max_step` metres. `rates` has each source's cost for one metre.
    """
    order, starts = sort_into_strips(points, extent, _STRIP_WIDTH)
    rank = np.argsort(order)
    labels, costs = np.full(len(points), -1, np.int32), np.full(len(points), np.inf)
    cheapest_last = np.argsort(-entry_costs, kind="stable")  # the last write to a point wins
    entries = rank[entries[cheapest_last]]
    labels[entries], costs[entries] = sources[cheapest_last], entry_costs[cheapest_last]
    heap = np.argsort(costs, kind="stable")  # a sorted array is a valid heap
    _dijkstra(points[order], starts, rates, float(max_step), heap, np.argsort(heap), costs, labels)
    return labels[rank]


@serial
def _dijkstra(
    points: np.ndarray,
    starts: np.ndarray,
    rates: np.ndarray,
    max_step: float,
    heap: np.ndarray,
    slots: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Spread the labels. `slots` has each point's place in `heap`, a binary heap by `costs`."""
    for size in range(len(points) - 1, -1, -1):
        i = heap[0]
        if labels[i] < 0:
            return
        _pop(heap, slots, costs, size)
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        south, north, west, east = window(starts, _STRIP_WIDTH, x, y, np.float32(max_step))
        for strip in range(south, north):
            for j in range(starts[strip, west], starts[strip, east]):
                dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
                square = dx * dx + dy * dy + dz * dz
                if square < max_step * max_step:
                    cost = costs[i] + rates[labels[i]] * math.sqrt(square)
                    if cost < costs[j]:
                        costs[j], labels[j] = cost, labels[i]
                        _sift_up(heap, slots, costs, j)


@serial
def _pop(heap: np.ndarray, slots: np.ndarray, costs: np.ndarray, size: int) -> None:
    """Remove the heap's first point, which leaves `size` points."""
    point, slot = heap[size], 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        child += child + 1 < size and costs[heap[child + 1]] < costs[heap[child]]
        if costs[heap[child]] >= costs[point]:
            break
        heap[slot], slots[heap[child]], slot = heap[child], slot, child
    heap[slot], slots[point] = point, slot


@serial
def _sift_up(heap: np.ndarray, slots: np.ndarray, costs: np.ndarray, point: int) -> None:
    """Move a point whose cost has fallen to its new slot."""
    slot = slots[point]
    while slot and costs[heap[(slot - 1) // 2]] > costs[point]:
        parent = heap[(slot - 1) // 2]
        heap[slot], slots[parent], slot = parent, slot, (slot - 1) // 2
    heap[slot], slots[point] = point, slot
