"""The points of the low slice, and samples of those around cylinders."""

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.strips import sort_into_strips, window
from pc3d.cylinders import BREAST_HEIGHT, LEAN_X, LEAN_Y, RADIUS, X, Y
from pc3d.grid import Extent

_GRAIN = np.array([64, 64, 32])  # a metre; points closer than this count as one
_STRIP = 0.5


class Slice:
    """Its points are in an order of their own, so that a sample does not depend on the file's."""

    def __init__(self, points: np.ndarray, extent: Extent) -> None:
        """`points` are (n, 3) x, y and height."""
        keys = (points * _GRAIN).astype(np.int64) @ [1 << 12, 1 << 36, 1]
        _, voxel, counts = np.unique(keys, return_inverse=True, return_counts=True)
        means = np.column_stack([np.bincount(voxel, one) / counts for one in points.T])
        order, self._starts = sort_into_strips(means, extent, _STRIP)
        self.points = means[order] - [0, 0, BREAST_HEIGHT]

    def around(
        self, cylinders: np.ndarray, reach: np.ndarray | float, top: np.ndarray | float, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Samples of the points within `reach` of each and `top` of breast height, and counts."""
        samples, counts = np.full((len(cylinders), most, 3), np.nan), np.zeros(len(cylinders), int)
        limits = cylinders[:, RADIUS] + reach, np.zeros(len(cylinders)) + top
        _sample(self.points, self._starts, cylinders, *limits, samples, counts)
        return samples, counts


@serial
def _sample(
    points: np.ndarray,
    starts: np.ndarray,
    cylinders: np.ndarray,
    radii: np.ndarray,
    tops: np.ndarray,
    samples: np.ndarray,
    counts: np.ndarray,
) -> None:
    most = samples.shape[1]
    for at in range(len(cylinders)):
        one, total = cylinders[at], 0
        wide = radii[at] + tops[at] * min(abs(one[LEAN_X]) + abs(one[LEAN_Y]), 0.5)
        south, north, west, east = window(starts, _STRIP, one[X], one[Y], wide)
        for taking in range(2):  # count them, then take an even share
            seen = 0
            for strip in range(south, north if west < east else south):
                for i in range(starts[strip, west], starts[strip, east]):
                    dx = points[i, 0] - one[X] - one[LEAN_X] * points[i, 2]
                    dy = points[i, 1] - one[Y] - one[LEAN_Y] * points[i, 2]
                    if dx * dx + dy * dy < radii[at] ** 2 and abs(points[i, 2]) < tops[at]:
                        for axis in range(3 * taking):
                            samples[at, seen * most // max(total, most), axis] = points[i, axis]
                        seen += 1
            total = seen
        counts[at] = min(total, most)
