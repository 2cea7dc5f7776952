"""Fits leaning, tapering cylinders to many small samples of points at once.

A cylinder is a row of six numbers: X, Y and RADIUS at breast height, then LEAN_X, LEAN_Y and TAPER,
which are what those three gain for each metre up. A sample is a (k, 3) array of x, y and metres
above breast height, padded with NaN.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial

X, Y, RADIUS, LEAN_X, LEAN_Y, TAPER = range(6)
BREAST_HEIGHT = 1.3  # metres
MIN_RADIUS = 0.02  # metres
MAX_RADIUS = 1.25  # metres
BARK = 0.05  # metres from a cylinder's surface within which a point is on the bark

_LINE_TRIALS = 40  # RANSAC trials for the axis; every third trial is upright
_LINE_RADIUS = 0.2  # metres from a line within which a point supports the line
_MAX_LINE_LEAN = 0.35  # metres across for each metre up; a line that leans more is set upright
_CENTRING_STEPS = 3  # times that a line is moved to the middle of the points near it
_CENTRING_RADIUS = 1.5 * _LINE_RADIUS  # metres within which those points lie
_LEAN_DAMPING = 0.05  # m2 added to the variance of their heights, so that a short run tilts little
_CIRCLE_TRIALS = 120  # RANSAC trials for the cross-section
_AIR_WIDTH = 3  # BARKs outside a circle that should hold no points
_AIR_PENALTY = 0.3  # for a point there, where a point on the bark gains 1 and one inside costs 1
_USUAL_TAPER = -0.03  # the share of its radius that a trunk gains for each metre up
_TAPER_SPREAD = 0.025  # the standard deviation of that share
_MAX_STEP = 0.1  # the most that one step of least squares changes any of the six numbers
_BEND_HEIGHT = 15  # metres above breast height, where a leaning tree is taken to turn upright


@dataclass(frozen=True)
class Trunks:
    """The trunks that were found in a tile."""

    cylinders: np.ndarray  # (m, 6)
    diameters: np.ndarray  # (m,) metres at breast height; NaN where too little of a trunk is seen
    is_certain: np.ndarray  # (m,) whether a trunk is seen in many layers


def ransac(samples: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a rough cylinder for each sample, of which the first `counts` points are real.

    A line through two points gives the lean. A circle through three points, seen along that line,
    gives the position and the radius.
    """
    draws = np.random.default_rng(0).random((_CIRCLE_TRIALS, 3))
    cylinders = np.zeros((len(samples), 6))
    _find_lines(samples, counts, draws[:_LINE_TRIALS], cylinders)
    for _ in range(_CENTRING_STEPS):
        cylinders = _centre_lines(samples, cylinders)
    _find_circles(samples, counts, draws, cylinders)
    cylinders[:, TAPER] = _USUAL_TAPER * cylinders[:, RADIUS]
    return cylinders


def axis_at(cylinders: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the (m, 3) points on the cylinders' axes at `heights` metres above the ground."""
    up = np.minimum(heights - BREAST_HEIGHT, _BEND_HEIGHT)[:, None]
    return np.c_[cylinders[:, [X, Y]] + cylinders[:, LEAN_X:TAPER] * up, heights]


def radial_offsets(samples: np.ndarray, cylinders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's offset from the axis as x + iy, and its distance outside the surface."""
    x, y, radius, lean_x, lean_y, taper = cylinders.T[:, :, None]
    up = samples[:, :, 2]
    offsets = samples[:, :, 0] - x - lean_x * up + 1j * (samples[:, :, 1] - y - lean_y * up)
    return offsets, abs(offsets) - radius - taper * up


def refine(
    samples: np.ndarray, cylinders: np.ndarray, cutoff: np.ndarray, lean_spread: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Refit the cylinders by robust least squares, to the points within `cutoff` (m,) metres.

    The nearest points count most, and the cutoff is taken for three standard deviations. A prior
    settles what the points leave open: the taper stays near the usual one, and the lean within
    about `lean_spread` of what it was. Returns the cylinders, and the standard error of each
    radius as a multiple of the error of one point.
    """
    cylinders, lean = cylinders.copy(), cylinders[:, LEAN_X:TAPER]
    for _ in range(steps):
        normal = np.zeros((len(samples), 7, 7))
        _sum_normal_equations(samples, cylinders, cutoff, normal)
        radius, spreads = cylinders[:, RADIUS], np.ones((len(samples), 6))
        spreads[:, LEAN_X:TAPER], spreads[:, TAPER] = lean_spread, _TAPER_SPREAD * radius
        prior = np.c_[cylinders[:, :3], lean, radius * _USUAL_TAPER]
        prior_weights = (cutoff[:, None] / 3 / spreads) ** 2
        covariance = np.linalg.inv(normal[:, :6, :6] + prior_weights[:, None] * np.eye(6))
        gradient = normal[:, 6, :6] + prior_weights * (prior - cylinders)
        cylinders += (covariance @ gradient[:, :, None])[:, :, 0].clip(-_MAX_STEP, _MAX_STEP)
        cylinders[:, RADIUS] = cylinders[:, RADIUS].clip(MIN_RADIUS, MAX_RADIUS)
    return cylinders, np.sqrt(covariance[:, RADIUS, RADIUS])


def _centre_lines(samples: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Return the lines, moved and tilted to run through the middle of the points near them."""
    offsets, distances = map(np.nan_to_num, radial_offsets(samples, lines))
    nearness = (1 - (distances / _CENTRING_RADIUS) ** 2).clip(0)
    weights = np.where(np.isnan(samples[:, :, 2]), 0, nearness) + 1e-9
    weights /= weights.sum(1, keepdims=True)
    up = np.nan_to_num(samples[:, :, 2])
    mean_up, mean_offset = (weights * up).sum(1), (weights * offsets).sum(1)
    up = up - mean_up[:, None]
    tilt = (weights * up * offsets).sum(1) / ((weights * up**2).sum(1) + _LEAN_DAMPING)
    shift, zero = mean_offset - tilt * mean_up, np.zeros(len(lines))
    return lines + np.c_[shift.real, shift.imag, zero, tilt.real, tilt.imag, zero]


@serial
def _find_lines(
    samples: np.ndarray, counts: np.ndarray, draws: np.ndarray, lines: np.ndarray
) -> None:
    """Give each sample its best line. A row of `draws`, from 0 to 1, picks a trial's points."""
    for sample in range(len(samples)):
        points, count, line, best_score = samples[sample], counts[sample], lines[sample], -1.0
        for trial in range(len(draws)):
            a, b = points[int(draws[trial, 0] * count)], points[int(draws[trial, 1] * count)]
            east, north = (b[0] - a[0]) / (b[2] - a[2]), (b[1] - a[1]) / (b[2] - a[2])
            if not east * east + north * north < _MAX_LINE_LEAN**2 or trial % 3 == 0:
                east = north = 0.0
            x, y, score = a[0] - east * a[2], a[1] - north * a[2], 0.0
            for i in range(count):
                dx = points[i, 0] - x - east * points[i, 2]
                dy = points[i, 1] - y - north * points[i, 2]
                score += max(_LINE_RADIUS**2 - dx * dx - dy * dy, 0)
            if score > best_score:
                best_score, line[X], line[Y], line[LEAN_X], line[LEAN_Y] = score, x, y, east, north


@serial
def _find_circles(
    samples: np.ndarray, counts: np.ndarray, draws: np.ndarray, cylinders: np.ndarray
) -> None:
    """Give each cylinder the circle that fits its sample best, seen along its axis."""
    for sample in range(len(samples)):
        points, count, cylinder = samples[sample], counts[sample], cylinders[sample]
        east, north, best_score = cylinder[LEAN_X], cylinder[LEAN_Y], -np.inf
        for trial in range(len(draws)):
            x, y, radius = cylinder[X], cylinder[Y], BARK  # first a pole too thin to show a circle
            if trial:
                a, b = points[int(draws[trial, 0] * count)], points[int(draws[trial, 1] * count)]
                c = points[int(draws[trial, 2] * count)]
                bx, by = b[0] - a[0] - east * (b[2] - a[2]), b[1] - a[1] - north * (b[2] - a[2])
                cx, cy = c[0] - a[0] - east * (c[2] - a[2]), c[1] - a[1] - north * (c[2] - a[2])
                bb, cc, divisor = bx * bx + by * by, cx * cx + cy * cy, 2 * (bx * cy - by * cx)
                x, y = (cy * bb - by * cc) / divisor, (bx * cc - cx * bb) / divisor
                radius = math.sqrt(x * x + y * y)
                x, y = x + a[0] - east * a[2], y + a[1] - north * a[2]
            if not MIN_RADIUS < radius < MAX_RADIUS:
                continue
            score = 0.0
            for i in range(count):
                dx = points[i, 0] - x - east * points[i, 2]
                dy = points[i, 1] - y - north * points[i, 2]
                residual = (math.sqrt(dx * dx + dy * dy) - radius) / BARK
                # Wood is solid, and has air around it. So a wide circle in foliage gains nothing.
                worst = -1.0 if residual < 0 else -_AIR_PENALTY if residual < _AIR_WIDTH else 0.0
                score += max(1 - residual * residual, worst)
            if score > best_score:
                best_score, cylinder[X], cylinder[Y], cylinder[RADIUS] = score, x, y, radius


@serial
def _sum_normal_equations(
    samples: np.ndarray, cylinders: np.ndarray, cutoff: np.ndarray, normal: np.ndarray
) -> None:
    """Sum the weighted products of each point's six derivatives and its residual, (m, 7, 7)."""
    for sample in range(len(samples)):
        cylinder = cylinders[sample]
        for i in range(samples.shape[1]):
            up = samples[sample, i, 2]
            dx = samples[sample, i, 0] - cylinder[X] - cylinder[LEAN_X] * up
            dy = samples[sample, i, 1] - cylinder[Y] - cylinder[LEAN_Y] * up
            distance = math.sqrt(dx * dx + dy * dy) + 1e-9
            residual = distance - cylinder[RADIUS] - cylinder[TAPER] * up
            if abs(residual) < cutoff[sample]:
                weight = (1 - (residual / cutoff[sample]) ** 2) ** 2  # Tukey's biweight
                dx, dy = dx / distance, dy / distance
                terms = dx, dy, 1.0, dx * up, dy * up, up, residual
                for row in range(7):
                    for column in range(7):
                        normal[sample, row, column] += weight * terms[row] * terms[column]
