"""Layer stacking (Ayrey et al. 2017): k-means in each 1 m layer, and the clusters' overlap.

A seed is a candidate tree, and a cluster is one seed's share of one layer.
"""

import math

import numpy as np

from cuda_ops.kernel import ONE, TWO, ZERO, Device, Kernel
from cuda_ops.strips import sort_into_strips, unsort, window

_STRIP_WIDTH = 4.0  # metres

# The fields of a cluster. Its centre is an offset from its seed.
_EAST, _NORTH, _VARIANCE, _WEIGHT = range(4)


@Kernel
def assign_point(
    i: int,
    points: np.ndarray,
    seeds: np.ndarray,
    starts: np.ndarray,
    clusters: np.ndarray,
    max_reach: np.float32,
    labels: np.ndarray,
) -> None:
    """Give a point to the nearest cluster of its layer, among seeds that are at least as high."""
    x, y, layer = points[i, 0], points[i, 1], int(points[i, 2])
    label, min_square = np.int64(-1), np.float32(1e9)
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, max_reach)
    for strip in range(south, north):
        for j in range(np.uint64(starts[strip, west]), np.uint64(starts[strip, east])):
            dx, dy = x - seeds[j, 0], y - seeds[j, 1]
            if dx * dx + dy * dy < seeds[j, 3] * seeds[j, 3] and layer <= seeds[j, 2]:
                dx, dy = dx - clusters[j, layer, _EAST], dy - clusters[j, layer, _NORTH]
                if dx * dx + dy * dy < min_square:
                    label, min_square = np.int64(j), dx * dx + dy * dy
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
    """Move a seed's cluster in every layer to the mean of its points, and measure its variance."""
    for layer in range(clusters.shape[1]):
        for field in range(4):
            clusters[j, layer, field] = ZERO
    south, north, west, east = window(starts, _STRIP_WIDTH, seeds[j, 0], seeds[j, 1], seeds[j, 3])
    for strip in range(south, north):
        for i in range(np.uint64(starts[strip, west]), np.uint64(starts[strip, east])):
            if labels[i] == j:
                dx, dy = points[i, 0] - seeds[j, 0], points[i, 1] - seeds[j, 1]
                layer, weight = int(points[i, 2]), points[i, 3]
                clusters[j, layer, _EAST] += weight * dx
                clusters[j, layer, _NORTH] += weight * dy
                clusters[j, layer, _VARIANCE] += weight * (dx * dx + dy * dy)
                clusters[j, layer, _WEIGHT] += weight
    for layer in range(clusters.shape[1]):
        weight = clusters[j, layer, _WEIGHT]
        if weight > ZERO:
            mean_x = clusters[j, layer, _EAST] / (weight + anchor)
            mean_y = clusters[j, layer, _NORTH] / (weight + anchor)
            clusters[j, layer, _EAST], clusters[j, layer, _NORTH] = mean_x, mean_y
            variance = clusters[j, layer, _VARIANCE] / weight - mean_x * mean_x - mean_y * mean_y
            clusters[j, layer, _VARIANCE] = max(variance, ZERO)


@Kernel
def stack_cell(
    i: int,
    places: np.ndarray,
    seeds: np.ndarray,
    starts: np.ndarray,
    clusters: np.ndarray,
    max_reach: np.float32,
    buffer: np.float32,
    overlap: np.ndarray,
) -> None:
    """Count the clusters over a place. Each is a dome, and counts more near the canopy's top."""
    x, y, canopy_height, depth = places[i, 0], places[i, 1], places[i, 2], ZERO
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, max_reach)
    for strip in range(south, north):
        for j in range(np.uint64(starts[strip, west]), np.uint64(starts[strip, east])):
            seed_dx, seed_dy = x - seeds[j, 0], y - seeds[j, 1]
            if seed_dx * seed_dx + seed_dy * seed_dy >= seeds[j, 3] * seeds[j, 3]:
                continue
            for layer in range(int(min(seeds[j, 2], canopy_height)) + 1):
                dx, dy = seed_dx - clusters[j, layer, _EAST], seed_dy - clusters[j, layer, _NORTH]
                radius = np.float32(math.sqrt(clusters[j, layer, _VARIANCE])) + buffer
                cover = ONE - (dx * dx + dy * dy) / (radius * radius)
                is_covered = cover > ZERO and clusters[j, layer, _WEIGHT] > ZERO
                depth += cover * np.float32(layer + 1) if is_covered else ZERO
    overlap[i] = TWO * depth / (canopy_height + ONE)


class LayerKMeans:
    """K-means in every 1 m layer of (n, 3) weighted points, which stay on a device between fits."""

    def __init__(
        self, device: Device, points: np.ndarray, weights: np.ndarray, extent: tuple[int, int]
    ) -> None:
        self._device, self._extent = device, extent
        self._order, starts = sort_into_strips(points, extent, _STRIP_WIDTH)
        self._points = device.put(np.column_stack([points, weights]).take(self._order, axis=0))
        self._starts, self._labels = device.put(starts), device.empty(len(points), np.int32)

    def fit(self, seeds: np.ndarray, anchor: float, iterations: int) -> None:
        """Cluster every layer, starting from (m, 4) seeds: x, y, height and farthest reach.

        The seed itself counts with the weight `anchor` in each of its clusters. Without that, a
        few stray returns would carry a cluster away.
        """
        device, layers = self._device, int(seeds[:, 2].max(initial=0)) + 1
        self._seed_order, starts = sort_into_strips(seeds, self._extent, _STRIP_WIDTH)
        self._seeds, self._seed_starts = device.put(seeds[self._seed_order]), device.put(starts)
        self._clusters = device.put(np.zeros((len(seeds), layers, 4), np.float32))
        self._max_reach = seeds[:, 3].max(initial=0)
        for _ in range(iterations):
            self._assign_points()
            device.run(
                centre_clusters, len(seeds), self._points, self._starts, self._seeds,
                self._labels, np.float32(anchor), self._clusters,
            )  # fmt: skip

    def overlap(self, places: np.ndarray, buffer: float) -> np.ndarray:
        """Return how many layers deep the clusters lie over (k, 3) places: x, y, canopy height."""
        overlap = self._device.empty(len(places), np.float32)
        self._device.run(
            stack_cell, len(places), self._device.put(places), self._seeds, self._seed_starts,
            self._clusters, self._max_reach, np.float32(buffer), overlap,
        )  # fmt: skip
        return self._device.get(overlap)

    def labels(self) -> np.ndarray:
        """Return each point's seed, or -1."""
        self._assign_points()
        labels = np.append(self._seed_order, np.int32(-1))[self._device.get(self._labels)]
        return unsort(labels, self._order)

    def _assign_points(self) -> None:
        self._device.run(
            assign_point, len(self._order), self._points, self._seeds, self._seed_starts,
            self._clusters, self._max_reach, self._labels,
        )  # fmt: skip
