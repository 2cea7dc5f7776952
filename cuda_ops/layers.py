"""Layer stacking (Ayrey et al. 2017): k-means in each 1 m layer, and the clusters' overlap."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuda_ops.kernel import Device, Kernel
from cuda_ops.strips import sort_into_strips, window

_STRIP = 4.0
_ZERO, _ONE = np.float32(0), np.float32(1)

# A cluster is one seed's share of one layer. Its centre is kept as an offset from the seed.
_EAST, _NORTH, _SQUARE, _WEIGHT = range(4)


@Kernel
def assign_point(
    i: int,
    points: np.ndarray,
    seeds: np.ndarray,
    seed_starts: np.ndarray,
    clusters: np.ndarray,
    farthest: np.float32,
    labels: np.ndarray,
) -> None:
    """Give a point to the nearest cluster of its layer, among seeds that are at least as high."""
    x, y, layer = points[i, 0], points[i, 1], int(points[i, 2])
    label, nearest = np.int64(-1), np.float32(1e9)
    first, last, left, right = window(seed_starts, _STRIP, x, y, farthest)
    for strip in range(first, last):
        for j in range(np.uint64(seed_starts[strip, left]), np.uint64(seed_starts[strip, right])):
            dx, dy = x - seeds[j, 0], y - seeds[j, 1]
            if dx * dx + dy * dy < seeds[j, 3] * seeds[j, 3] and layer <= seeds[j, 2]:
                dx, dy = dx - clusters[j, layer, _EAST], dy - clusters[j, layer, _NORTH]
                if dx * dx + dy * dy < nearest:
                    label, nearest = np.int64(j), dx * dx + dy * dy
    labels[i] = label


@Kernel
def centre_clusters(
    j: int,
    points: np.ndarray,
    starts: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    anchor: np.float32,
    clusters: np.ndarray,
) -> None:
    """Move a seed's cluster in every layer to the mean of its points, and measure its spread."""
    for layer in range(clusters.shape[1]):
        for field in range(4):
            clusters[j, layer, field] = _ZERO
    first, last, left, right = window(starts, _STRIP, seeds[j, 0], seeds[j, 1], seeds[j, 3])
    for strip in range(first, last):
        for i in range(np.uint64(starts[strip, left]), np.uint64(starts[strip, right])):
            if labels[i] == j:
                dx, dy = points[i, 0] - seeds[j, 0], points[i, 1] - seeds[j, 1]
                layer, weight = int(points[i, 2]), points[i, 3]
                clusters[j, layer, _EAST] += weight * dx
                clusters[j, layer, _NORTH] += weight * dy
                clusters[j, layer, _SQUARE] += weight * (dx * dx + dy * dy)
                clusters[j, layer, _WEIGHT] += weight
    for layer in range(clusters.shape[1]):
        weight = clusters[j, layer, _WEIGHT]
        if weight > _ZERO:
            # The seed counts as `anchor` points, or a few stray returns would carry a cluster off.
            east = clusters[j, layer, _EAST] / (weight + anchor)
            north = clusters[j, layer, _NORTH] / (weight + anchor)
            clusters[j, layer, _EAST], clusters[j, layer, _NORTH] = east, north
            square = clusters[j, layer, _SQUARE] / weight - east * east - north * north
            clusters[j, layer, _SQUARE] = max(square, _ZERO)


@Kernel
def stack_cell(
    i: int,
    places: np.ndarray,
    seeds: np.ndarray,
    seed_starts: np.ndarray,
    clusters: np.ndarray,
    farthest: np.float32,
    buffer: np.float32,
    overlap: np.ndarray,
) -> None:
    """Count the clusters over a place. Each is a dome, and counts more the nearer the local top."""
    x, y, canopy, depth = places[i, 0], places[i, 1], places[i, 2], _ZERO
    first, last, left, right = window(seed_starts, _STRIP, x, y, farthest)
    for strip in range(first, last):
        for j in range(np.uint64(seed_starts[strip, left]), np.uint64(seed_starts[strip, right])):
            east, north = x - seeds[j, 0], y - seeds[j, 1]
            if east * east + north * north >= seeds[j, 3] * seeds[j, 3]:
                continue
            for layer in range(int(min(seeds[j, 2], canopy)) + 1):
                dx, dy = east - clusters[j, layer, _EAST], north - clusters[j, layer, _NORTH]
                radius = np.float32(math.sqrt(clusters[j, layer, _SQUARE])) + buffer
                cover = _ONE - (dx * dx + dy * dy) / (radius * radius)
                present = cover > _ZERO and clusters[j, layer, _WEIGHT] > _ZERO
                depth += cover * np.float32(layer + 1) if present else _ZERO
    overlap[i] = np.float32(2) * depth / (canopy + _ONE)


@dataclass(frozen=True)
class Clusters:
    """The clusters of all layers, on the device."""

    order: np.ndarray  # that sorted the seeds
    seeds: Any
    starts: Any
    table: Any
    farthest: np.float32


class Layers:
    """(n, 3) points, held on a device for several rounds of clustering."""

    def __init__(
        self, device: Device, points: np.ndarray, weights: np.ndarray, extent: tuple[int, int]
    ) -> None:
        self._device, self._extent = device, extent
        self._order, starts = sort_into_strips(points, extent, _STRIP)
        self._points = device.put(np.column_stack([points, weights]).take(self._order, axis=0))
        self._starts, self._labels = device.put(starts), device.empty(len(points), np.int32)

    def cluster(self, seeds: np.ndarray, anchor: float, rounds: int) -> Clusters:
        """K-means in every layer, from (m, 4) seeds: x, y, height and the farthest they reach."""
        device, layers = self._device, int(seeds[:, 2].max(initial=0)) + 1
        order, starts = sort_into_strips(seeds, self._extent, _STRIP)
        table = np.zeros((len(seeds), layers, 4), np.float32)
        held = map(device.put, (seeds[order], starts, table))
        found = Clusters(order, next(held), next(held), next(held), seeds[:, 3].max(initial=0))
        for _ in range(rounds):
            self._assign(found)
            given = self._points, self._starts, found.seeds, self._labels, np.float32(anchor)
            device.run(centre_clusters, len(seeds), *given, found.table)
        return found

    def overlap(self, found: Clusters, places: np.ndarray, buffer: float) -> np.ndarray:
        """How many layers deep the clusters lie over (k, 3) places: x, y and canopy height."""
        device = self._device
        overlap = device.empty(len(places), np.float32)
        given = found.seeds, found.starts, found.table, found.farthest, np.float32(buffer)
        device.run(stack_cell, len(places), device.put(places), *given, overlap)
        return device.get(overlap)

    def labels(self, found: Clusters) -> np.ndarray:
        """Each point's seed, or -1."""
        self._assign(found)
        labels = np.empty(len(self._order), np.int32)
        labels[self._order] = np.append(found.order, np.int32(-1))[self._device.get(self._labels)]
        return labels

    def _assign(self, found: Clusters) -> None:
        given = self._points, found.seeds, found.starts, found.table, found.farthest
        self._device.run(assign_point, len(self._order), *given, self._labels)
