"""Shortest paths through a cloud from many sources at once (Dijkstra's algorithm)."""

import math

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.strips import sort_into_strips, window
from pc3d.grid import Extent

_STRIP = 0.5  # metres


def spread(
    points: np.ndarray,
    extent: Extent,
    starts: np.ndarray,
    sources: np.ndarray,
    costs: np.ndarray,
    tolls: np.ndarray,
    longest: float,
) -> np.ndarray:
    """For each of the (n, 3) points, the source that reaches it at the least cost, or -1.

    The points `starts` are reached by `sources` at `costs`. From there, a step of up to `longest`
    metres costs its source's toll for each metre.
    """
    order, table = sort_into_strips(points, extent, _STRIP)
    rank = np.argsort(order)
    labels, best = np.full(len(points), -1, np.int32), np.full(len(points), np.inf)
    cheapest = np.argsort(-costs, kind="stable")  # written last
    labels[rank[starts[cheapest]]], best[rank[starts[cheapest]]] = (
        sources[cheapest],
        costs[cheapest],
    )
    heap = np.argsort(best, kind="stable")  # sorted, and so a heap
    _walk(points[order], table, tolls, float(longest), heap, np.argsort(heap), best, labels)
    return labels[rank]


@serial
def _walk(
    points: np.ndarray,
    table: np.ndarray,
    tolls: np.ndarray,
    longest: float,
    heap: np.ndarray,
    slots: np.ndarray,
    best: np.ndarray,
    labels: np.ndarray,
) -> None:
    """`slots` has each point's place in the heap."""
    for size in range(len(heap) - 1, -1, -1):
        i = heap[0]
        if labels[i] < 0:
            return
        _sink(heap, slots, best, size)
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        south, north, west, east = window(table, _STRIP, x, y, np.float32(longest))
        for strip in range(south, north):
            for j in range(table[strip, west], table[strip, east]):
                dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
                square = dx * dx + dy * dy + dz * dz
                if square < longest * longest:
                    cost = best[i] + tolls[labels[i]] * math.sqrt(square)
                    if cost < best[j]:
                        best[j], labels[j] = cost, labels[i]
                        _rise(heap, slots, best, j)


@serial
def _sink(heap: np.ndarray, slots: np.ndarray, best: np.ndarray, size: int) -> None:
    """Puts the heap's last point in place of its first."""
    point, slot = heap[size], 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        child += child + 1 < size and best[heap[child + 1]] < best[heap[child]]
        if best[heap[child]] >= best[point]:
            break
        heap[slot], slots[heap[child]], slot = heap[child], slot, child
    heap[slot], slots[point] = point, slot


@serial
def _rise(heap: np.ndarray, slots: np.ndarray, best: np.ndarray, point: int) -> None:
    slot = slots[point]
    while slot and best[heap[(slot - 1) // 2]] > best[point]:
        parent = heap[(slot - 1) // 2]
        heap[slot], slots[parent], slot = parent, slot, (slot - 1) // 2
    heap[slot], slots[point] = point, slot
