"""The measures of a floating body that tell a crown from fog.

The points of a body scatter, which alone makes the body look uneven. Each measure of shape is
therefore only as large as the scatter leaves certain.
"""

from typing import NamedTuple

import numpy as np

from pc3d.grid import power_of_two

_CELL_SPACINGS = 3  # the size of a cell, in point spacings
_CERTAINTY = 2.5  # standard errors that are taken off a measure
_ROW, _BODY = 1 << 20, 1 << 40  # the factors of a cell's row and body in its key


class Shapes(NamedTuple):
    """Each array has a value for each body."""

    area: np.ndarray  # m2 that the body's returns stand for
    opacity: np.ndarray  # the body's share of the returns where the body is
    alone: np.ndarray  # the share of its returns in cells that hold no other returns
    relief: np.ndarray  # the root mean square slope between cells, beyond the body's tilt
    dome: np.ndarray  # metres that the body falls for each metre from its centre
    scatter: np.ndarray  # metres: the standard deviation of the elevations within cells
    skew: np.ndarray  # of those elevations


def measure_shapes(
    points: np.ndarray, weights: np.ndarray, bodies: np.ndarray, count: int, spacing: float
) -> Shapes:
    """Measure `count` bodies. The (n, 3) points include those under them, whose body is -1."""
    cell = power_of_two(_CELL_SPACINGS * spacing, 1, 16)
    places = (points[:, :2] / cell).astype(np.int64) @ [1, _ROW]
    _, place_of = np.unique(places, return_inverse=True)
    chosen = bodies >= 0
    all_returns = np.bincount(place_of, weights)[place_of[chosen]]
    points, weights, bodies = points[chosen].astype(float), weights[chosen], bodies[chosen]
    keys, cells = np.unique(places[chosen] + _BODY * bodies.astype(np.int64), return_inverse=True)

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(bodies, values, count)

    # A point does not count itself, or a body would seem dense wherever it has a point.
    own_returns = np.bincount(cells, weights)[cells]
    shares, returns = (own_returns - 1) / (all_returns - 1).clip(1), total(weights).clip(1)
    opacity, alone = total(weights * shares) / returns, total(weights * (shares == 1)) / returns
    sizes = np.bincount(cells)
    means = np.bincount(cells, points[:, 2]) / sizes
    residuals, freedom = points[:, 2] - means[cells], total(1 - 1 / sizes[cells]).clip(1)
    variance = total(residuals**2) / freedom + 1e-6
    skew = total(residuals**3) / freedom / variance**1.5 + _CERTAINTY * np.sqrt(6 / freedom)
    relief = _relief(keys, sizes, means, variance) / cell
    area, dome = returns * spacing**2, _dome(points, bodies, count)
    return Shapes(area, opacity, alone, relief, dome, np.sqrt(variance), skew)


def _relief(
    keys: np.ndarray, sizes: np.ndarray, means: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Return the metres by which the mean elevations of a body's neighbouring cells differ."""
    count = len(variance)
    squares, weight, pairs = np.zeros((3, count))
    for step in 1, _ROW:
        _, first, second = np.intersect1d(keys + step, keys, True, return_indices=True)
        bodies, rises = keys[first] // _BODY, means[second] - means[first]
        weights = 1 / (1 / sizes[first] + 1 / sizes[second])
        sums = np.bincount(bodies, weights, count)
        tilts = np.bincount(bodies, weights * rises, count) / sums.clip(1e-6)
        squares += np.bincount(bodies, weights * (rises - tilts[bodies]) ** 2, count)
        weight, pairs = weight + sums, pairs + np.bincount(bodies, minlength=count)
    by_chance = variance * (pairs + _CERTAINTY * np.sqrt(4 * pairs))
    return np.sqrt((squares - by_chance).clip(0) / weight.clip(1))


def _dome(points: np.ndarray, bodies: np.ndarray, count: int) -> np.ndarray:
    """Return the slope of the tilted cone that fits each body best."""
    sizes = np.bincount(bodies, minlength=count).clip(1)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(bodies, values, count) / sizes)[bodies]

    x, y, z = map(centred, points.T)
    terms = x, y, centred(np.hypot(x, y)), z
    sums = np.array([[np.bincount(bodies, a * b, count) for a in terms] for b in terms]).T
    inverse = np.linalg.inv(sums[:, :3, :3] + 1e-6 * np.eye(3))
    slopes = np.einsum("nij,nj->ni", inverse, sums[:, 3, :3])
    variance = (sums[:, 3, 3] - (slopes * sums[:, 3, :3]).sum(1)).clip(0) / (sizes - 4).clip(1)
    return -slopes[:, 2] - _CERTAINTY * np.sqrt(variance * inverse[:, 2, 2])
