"""The test for segments that are spans of wire and not trees."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy

_MIN_HEIGHT = 4  # metres above the ground
_MIN_POINTS = 6
# Thickness, width and length are the standard deviations along a segment's principal axes.
_MAX_THICKNESS = 0.1  # metres that a span of wires scatters about its plane
_MIN_LENGTH = 0.6  # metres
_MAX_WIDTH_SHARE = 0.2  # of the length; a narrower segment is a line
_SURFACE_AREA = 8  # times width times length: returns that cover less than this are no surface
_MAX_VERTICAL_SHARE = 0.2  # the variance of elevation, over the variance along the length


def are_wires(
    canopy: Canopy, labels: np.ndarray, elevations: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Return whether each segment is high in the air, in one plane, and too sparse for a surface.

    `labels` and `elevations` have a value for each point, and `heights` for each segment.
    """
    sums = np.zeros((len(heights), 4, 4))
    _sum_products(canopy.points, elevations, labels, sums)
    sizes = sums[:, 3, 3].clip(1)
    means = sums[:, 3, :3] / sizes[:, None]
    covariance = sums[:, :3, :3] / sizes[:, None, None] - means[:, None] * means[:, :, None]
    thickness, width, length = np.sqrt(np.linalg.eigvalsh(covariance).clip(0)).T
    is_sparse = sizes * canopy.spacing**2 < _SURFACE_AREA * width * length
    is_line = width < _MAX_WIDTH_SHARE * length
    is_level = covariance[:, 2, 2] < _MAX_VERTICAL_SHARE * length**2
    is_span = (thickness < _MAX_THICKNESS) & (length > _MIN_LENGTH) & is_level
    return is_span & (is_sparse | is_line) & (sizes >= _MIN_POINTS) & (heights > _MIN_HEIGHT)


@serial
def _sum_products(points: np.ndarray, z: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Sum the lower triangle of the outer product of (x, y, z, 1) over each segment's points."""
    for i in range(len(points)):
        if labels[i] >= 0:
            terms = np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(z[i]), 1.0
            for row in range(4):
                for column in range(row + 1):
                    sums[labels[i], row, column] += terms[row] * terms[column]
