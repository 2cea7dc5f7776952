"""The one clean-up that follows every method."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.mean_shift import shorten_chains
from pc3d.canopy import Canopy
from pc3d.grid import group_argmax, take_or
from pc3d.methods.base import Labels
from pc3d.methods.roofs import find_planar

_WITHIN_CROWN = 0.55  # a covered top above this share of the cover's height is not a tree
_ROOF = 0.5  # the share of a segment in planes that makes it a roof
_SAG = 0.1  # metres that a span of wires scatters about its plane


@dataclass(frozen=True)
class Segments:
    labels: np.ndarray  # (n,) each point's tree, from 0, or -1
    tops: np.ndarray  # (m,) each tree's highest point
    confidence: np.ndarray  # (m,) NaN from a method that cannot tell
    fringe: np.ndarray | None = None  # as in `Labels`


def clean_up(canopy: Canopy, found: Labels, elevations: np.ndarray, min_height: float) -> Segments:
    """Rejoin parts, trim to a crown's reach, and drop what is too low or too slight.

    `elevations` are those of the canopy's points.
    """
    labels, count = found.of_point, int(found.of_point.max(initial=-1)) + 1
    tops = group_argmax(labels + 1, count + 1, canopy.points[:, 2])[1:]
    height = take_or(canopy.points[:, 2], tops, 0)
    # A method that can vouch for its segments has judged parts, scraps and wires already.
    if found.confidence is None:
        labels, fewest = _rejoin_parts(canopy, labels, tops, height), _fewest_returns(canopy)
        confidence = np.full(count, np.nan)
        wires = _are_wires(canopy, labels, elevations, count) & (height > 4)
        labels[take_or(wires, labels, False)] = -1
    else:
        labels, fewest, confidence = labels.copy(), 3, found.confidence[:count]
    returns = np.zeros(count, np.float32)
    _trim(canopy.points, canopy.weights, tops, np.minimum(7 + height / 2, 16), labels, returns)
    kept = (height >= min_height) & (returns >= fewest)
    if not found.excludes_roofs:
        kept &= ~_are_roofs(canopy, labels, elevations, count)
    numbers = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1)
    labels = take_or(numbers, labels, -1)
    # On a slope, the point highest over the ground is on the crown's downhill side, not its top.
    upper = canopy.points[:, 2] >= take_or(
        np.maximum(0.8 * height[kept], min_height), labels, np.inf
    )
    tops = group_argmax((labels + 1) * upper, kept.sum() + 1, elevations)[1:]
    return Segments(labels, tops, confidence[kept], found.fringe)


def _rejoin_parts(
    canopy: Canopy, labels: np.ndarray, tops: np.ndarray, height: np.ndarray
) -> np.ndarray:
    """A segment whose top is well up inside another's crown is a part of that tree."""
    above = take_or(labels, take_or(canopy.seen.ravel(), take_or(canopy.cells, tops, -1), -1), -1)
    part = (above >= 0) & (height < height[above]) & (height > _WITHIN_CROWN * height[above])
    whole = np.where(part, above, np.arange(len(tops), dtype=np.int32))
    shorten_chains(whole)
    return take_or(whole, labels, -1)


def _are_roofs(
    canopy: Canopy, labels: np.ndarray, elevations: np.ndarray, count: int
) -> np.ndarray:
    points = canopy.points.copy()
    points[:, 2] = elevations
    planar = find_planar(points, canopy.extent, canopy.spacing)
    if not planar.any():
        return np.zeros(count, bool)
    flat, whole = (
        np.bincount(one + 1, minlength=count + 1)[1:] for one in (labels[planar], labels)
    )
    return flat > _ROOF * whole


def _are_wires(
    canopy: Canopy, labels: np.ndarray, elevations: np.ndarray, count: int
) -> np.ndarray:
    """High in the air, in one plane, and with too few returns for a surface."""
    sums = np.zeros((count, 4, 4))
    _add_products(canopy.points, elevations, labels, sums)
    sizes = sums[:, 3, 3].clip(1)
    means = sums[:, 3, :3] / sizes[:, None]
    spreads = sums[:, :3, :3] / sizes[:, None, None] - means[:, None] * means[:, :, None]
    thin, narrow, long = np.sqrt(np.linalg.eigvalsh(spreads).clip(0)).T
    sparse = (sizes * canopy.spacing**2 < 8 * narrow * long) | (narrow < 0.2 * long)
    return (thin < _SAG) & (long > 0.6) & sparse & (spreads[:, 2, 2] < 0.2 * long**2) & (sizes > 5)


@serial
def _add_products(
    points: np.ndarray, elevations: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    """The lower halves of the products of x, y, elevation and 1."""
    for i in range(len(points)):
        if labels[i] >= 0:
            place = (
                np.float64(points[i, 0]),
                np.float64(points[i, 1]),
                np.float64(elevations[i]),
                1.0,
            )
            for row in range(4):
                for column in range(row + 1):
                    sums[labels[i], row, column] += place[row] * place[column]


def _fewest_returns(canopy: Canopy) -> float:
    """Ten make a tree; fewer where they are sparse, and half a square metre's where dense."""
    density = canopy.spacing**-2
    return max(min(2 * density, 10), 4, density / 2)


@serial
def _trim(
    points: np.ndarray,
    weights: np.ndarray,
    tops: np.ndarray,
    reach: np.ndarray,
    labels: np.ndarray,
    returns: np.ndarray,
) -> None:
    for i in range(len(points)):
        tree = labels[i]
        if tree >= 0:
            dx, dy = points[i, 0] - points[tops[tree], 0], points[i, 1] - points[tops[tree], 1]
            if dx * dx + dy * dy > reach[tree] * reach[tree]:
                labels[i] = -1
            else:
                returns[tree] += weights[i]
