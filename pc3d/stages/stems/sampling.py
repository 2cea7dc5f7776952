"""Holds the low slice of a cloud in which trunks are sought, and samples it around cylinders."""

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.strips import sort_into_strips, window
from pc3d.cylinders import BREAST_HEIGHT, LEAN_X, LEAN_Y, RADIUS, X, Y
from pc3d.grid import Extent

_VOXELS_PER_METRE = np.array([64, 64, 32])  # in x, y and z; the points of a voxel count as one
_STRIP_WIDTH = 0.5  # metres, of the strips that the neighbour search sorts points into
_MAX_SEARCH_LEAN = 0.5  # metres across for each metre up; more lean widens a search no further


class StemSlice:
    """The points near the ground, with z measured from breast height.

    The points are sorted by position, so that a sample does not depend on their order in the file.
    """

    def __init__(self, points: np.ndarray, extent: Extent) -> None:
        """Thin and sort the (n, 3) points, which are x, y and height above the ground."""
        keys = (points * _VOXELS_PER_METRE).astype(np.int64) @ [1 << 12, 1 << 36, 1]
        _, voxel, counts = np.unique(keys, return_inverse=True, return_counts=True)
        means = np.column_stack([np.bincount(voxel, values) / counts for values in points.T])
        order, self._starts = sort_into_strips(means, extent, _STRIP_WIDTH)
        self.points = means[order] - [0, 0, BREAST_HEIGHT]

    def sample(
        self, cylinders: np.ndarray, margin: float, half_length: np.ndarray | float, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a sample of up to `size` points around each cylinder, and each sample's count.

        The points are within `margin` metres of the surface, or inside it, and within
        `half_length` metres of breast height.
        """
        samples, counts = np.full((len(cylinders), size, 3), np.nan), np.zeros(len(cylinders), int)
        half_lengths = np.full(len(cylinders), half_length, float)
        _sample(self.points, self._starts, cylinders, margin, half_lengths, samples, counts)
        return samples, counts


@serial
def _sample(
    points: np.ndarray,
    starts: np.ndarray,
    cylinders: np.ndarray,
    margin: float,
    half_lengths: np.ndarray,
    samples: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Count the points around each cylinder in a first pass, and copy an even share in a second."""
    size = samples.shape[1]
    for index in range(len(cylinders)):
        cylinder, half_length, total = cylinders[index], half_lengths[index], 0
        x, y, lean_x, lean_y = cylinder[X], cylinder[Y], cylinder[LEAN_X], cylinder[LEAN_Y]
        radius = cylinder[RADIUS] + margin
        reach = radius + half_length * min(abs(lean_x) + abs(lean_y), _MAX_SEARCH_LEAN)
        south, north, west, east = window(starts, _STRIP_WIDTH, x, y, reach)
        for axes_to_copy in (0, 3):  # none in the first pass, and all three in the second
            count = 0
            for strip in range(south, north if west < east else south):
                for i in range(starts[strip, west], starts[strip, east]):
                    dx = points[i, 0] - x - lean_x * points[i, 2]
                    dy = points[i, 1] - y - lean_y * points[i, 2]
                    if dx * dx + dy * dy < radius**2 and abs(points[i, 2]) < half_length:
                        for axis in range(axes_to_copy):
                            samples[index, count * size // max(total, size), axis] = points[i, axis]
                        count += 1
            total = count
        counts[index] = min(total, size)
