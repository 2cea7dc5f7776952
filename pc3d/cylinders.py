"""Fitting leaning, tapering cylinders to many small samples of points at once.

A cylinder is a row of X, Y and RADIUS at breast height, and of what each gains for a metre up.
A sample is (k, 3) x, y and metres above breast height, padded with NaN.
"""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial

X, Y, RADIUS, LEAN_X, LEAN_Y, TAPER = range(6)
BREAST_HEIGHT = 1.3  # metres
THINNEST, THICKEST = 0.02, 1.25  # metres of radius
BARK = 0.05  # metres from the surface within which a point is on it

_TUBE = 0.2  # metres from a line
_STEEPEST = 0.35  # lean
_BEND = 15  # metres up
_LINES, _CIRCLES = 40, 120  # tries
_TAPER, _TAPER_SPREAD = -0.03, 0.025  # the usual share of the radius for a metre up


@dataclass(frozen=True)
class Trunks:
    cylinders: np.ndarray  # (m, 6), as in `cylinders.py`
    diameters: np.ndarray  # (m,) metres at breast height; NaN where too little of it is seen
    sure: np.ndarray  # (m,) whether it is seen in many layers


def by_ransac(samples: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A line through two points gives the lean; a circle through three, seen along it, the rest."""
    shares = np.random.default_rng(0).random((_CIRCLES, 3))
    cylinders = np.zeros((len(samples), 6))
    _find_lines(samples, counts, shares[:_LINES], cylinders)
    for _ in range(3):
        cylinders = _centred(samples, cylinders)
    _find_circles(samples, counts, shares, cylinders)
    cylinders[:, TAPER] = _TAPER * cylinders[:, RADIUS]
    return cylinders


def axis_at(cylinders: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """(m, 3) places on their axes. High up, a leaning tree is taken to have turned upright."""
    up = np.minimum(heights - BREAST_HEIGHT, _BEND)[:, None]
    return np.c_[cylinders[:, [X, Y]] + cylinders[:, LEAN_X:TAPER] * up, heights]


def offsets(samples: np.ndarray, cylinders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point from its cylinder's axis, as x + iy, and how far outside the surface it is."""
    one, up = cylinders.T[:, :, None], samples[:, :, 2]
    across = samples[:, :, 0] - one[X] - one[LEAN_X] * up
    across = across + 1j * (samples[:, :, 1] - one[Y] - one[LEAN_Y] * up)
    return across, abs(across) - one[RADIUS] - one[TAPER] * up


def refine(
    samples: np.ndarray, cylinders: np.ndarray, reach: np.ndarray, lean_spread: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares on the points within `reach` (m,) of the surface, the nearest counting most.

    The lean stays within about `lean_spread` of what it was. Also returns each radius's standard
    error, over that of one point.
    """
    cylinders, lean = cylinders.copy(), cylinders[:, LEAN_X : LEAN_Y + 1]
    for _ in range(steps):
        sums = np.zeros((len(samples), 7, 7))
        _add_up(samples, cylinders, reach, sums)
        # What the points leave open is held to the usual.
        radius, spreads = cylinders[:, RADIUS], np.ones((len(samples), 6))
        spreads[:, LEAN_X:TAPER], spreads[:, TAPER] = lean_spread, _TAPER_SPREAD * radius
        holds, wanted = (reach[:, None] / 3 / spreads) ** 2, np.c_[cylinders[:, :3], lean, radius]
        wanted[:, TAPER] *= _TAPER
        inverse = np.linalg.inv(sums[:, :6, :6] + holds[:, None] * np.eye(6))
        pull = sums[:, 6, :6] + holds * (wanted - cylinders)
        cylinders += (inverse @ pull[:, :, None])[:, :, 0].clip(-0.1, 0.1)
        cylinders[:, RADIUS] = cylinders[:, RADIUS].clip(THINNEST, THICKEST)
    return cylinders, np.sqrt(inverse[:, RADIUS, RADIUS])


def _centred(samples: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The lines through the middle of the points that are near them."""
    across, out = map(np.nan_to_num, offsets(samples, lines))
    weights = (1 - (out / (1.5 * _TUBE)) ** 2).clip(0) * ~np.isnan(samples[:, :, 2]) + 1e-9
    weights /= weights.sum(1, keepdims=True)
    up = np.nan_to_num(samples[:, :, 2])
    level, middle = (weights * up).sum(1), (weights * across).sum(1)
    up = up - level[:, None]
    turn = (weights * up * across).sum(1) / ((weights * up**2).sum(1) + 0.05)
    move, still = middle - turn * level, np.zeros(len(lines))
    return lines + np.c_[move.real, move.imag, still, turn.real, turn.imag, still]


@serial
def _find_lines(
    samples: np.ndarray, counts: np.ndarray, shares: np.ndarray, lines: np.ndarray
) -> None:
    for at in range(len(samples)):
        points, best = samples[at], -1.0
        for trial in range(len(shares)):
            a, b = int(shares[trial, 0] * counts[at]), int(shares[trial, 1] * counts[at])
            rise = points[b, 2] - points[a, 2]
            east, north = (points[b, 0] - points[a, 0]) / rise, (points[b, 1] - points[a, 1]) / rise
            if not east * east + north * north < _STEEPEST**2 or trial % 3 == 0:
                east = north = 0.0
            x, y, score = (
                points[a, 0] - east * points[a, 2],
                points[a, 1] - north * points[a, 2],
                0.0,
            )
            for i in range(counts[at]):
                dx = points[i, 0] - x - east * points[i, 2]
                dy = points[i, 1] - y - north * points[i, 2]
                score += max(_TUBE**2 - dx * dx - dy * dy, 0)
            if score > best:
                best, line = score, lines[at]
                line[X], line[Y], line[LEAN_X], line[LEAN_Y] = x, y, east, north


@serial
def _find_circles(
    samples: np.ndarray, counts: np.ndarray, shares: np.ndarray, cylinders: np.ndarray
) -> None:
    for at in range(len(samples)):
        points, found, best = samples[at], cylinders[at], -np.inf
        east, north = found[LEAN_X], found[LEAN_Y]
        for trial in range(len(shares)):
            x, y, radius = found[X], found[Y], BARK  # first a pole too thin to show its circle
            if trial:
                a = points[int(shares[trial, 0] * counts[at])]
                b = points[int(shares[trial, 1] * counts[at])]
                c = points[int(shares[trial, 2] * counts[at])]
                bx, by = b[0] - a[0] - east * (b[2] - a[2]), b[1] - a[1] - north * (b[2] - a[2])
                cx, cy = c[0] - a[0] - east * (c[2] - a[2]), c[1] - a[1] - north * (c[2] - a[2])
                bb, cc, twice = bx * bx + by * by, cx * cx + cy * cy, 2 * (bx * cy - by * cx)
                x, y = (cy * bb - by * cc) / twice, (bx * cc - cx * bb) / twice
                radius = math.sqrt(x * x + y * y)
                x, y = x + a[0] - east * a[2], y + a[1] - north * a[2]
            if not THINNEST < radius < THICKEST:
                continue
            score = 0.0
            for i in range(counts[at]):
                dx = points[i, 0] - x - east * points[i, 2]
                dy = points[i, 1] - y - north * points[i, 2]
                out = (math.sqrt(dx * dx + dy * dy) - radius) / BARK
                # Wood is solid, and has air around it. So a wide circle in foliage gains nothing.
                score += max(1 - out * out, -1.0 if out < 0 else -0.3 if out < 3 else 0.0)
            if score > best:
                best, found[X], found[Y], found[RADIUS] = score, x, y, radius


@serial
def _add_up(
    samples: np.ndarray, cylinders: np.ndarray, reach: np.ndarray, sums: np.ndarray
) -> None:
    """The weighted products of the six slopes of each point's error, and of that error."""
    for at in range(len(samples)):
        one = cylinders[at]
        for i in range(samples.shape[1]):
            up = samples[at, i, 2]
            dx = samples[at, i, 0] - one[X] - one[LEAN_X] * up
            dy = samples[at, i, 1] - one[Y] - one[LEAN_Y] * up
            apart = math.sqrt(dx * dx + dy * dy) + 1e-9
            out = apart - one[RADIUS] - one[TAPER] * up
            if abs(out) < reach[at]:
                weight, dx, dy = (1 - (out / reach[at]) ** 2) ** 2, dx / apart, dy / apart
                terms = dx, dy, 1.0, dx * up, dy * up, up, out
                for row in range(7):
                    for column in range(7):
                        sums[at, row, column] += weight * terms[row] * terms[column]
