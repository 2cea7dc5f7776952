"""The clean-up that turns the segments of any method into trees."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.union_find import compress_paths
from pc3d.canopy import Canopy
from pc3d.grid import group_argmax, label_counts, take_or
from pc3d.methods.base import Labels
from pc3d.methods.roofs import find_planar
from pc3d.methods.wires import are_wires

_CROWN_BASE = 0.55  # of a tree's height: a covered segment that ends higher is part of that tree
_BASE_REACH = 7  # metres from its top that a crown can reach, plus half of the tree's height
_MAX_REACH = 16  # metres
_ROOF_SHARE = 0.5  # a segment with more of its points in planes is a roof
_TOP_ZONE = 0.8  # of a tree's height: its top is sought among the points above
_MIN_JUDGED_RETURNS = 3  # in a tree of a method that has judged its own segments
_USUAL_MIN_RETURNS = 10  # in a tree of another method, at a usual density
_SPARSE_MIN_RETURNS = 4  # in such a tree, however sparse the cloud is
_SPARSE_AREA = 2  # m2: in a sparse cloud, the returns of this area are enough
_DENSE_AREA = 0.5  # m2: in a dense cloud, the returns of this area are needed


@dataclass(frozen=True)
class Segments:
    """The trees of a canopy, after the clean-up."""

    labels: np.ndarray  # (n,) each point's tree, from 0, or -1
    tops: np.ndarray  # (m,) the index of each tree's highest point
    confidence: np.ndarray  # (m,) NaN from a method that cannot tell
    fringe: np.ndarray | None = None  # (n,) whether a point may be left out of its tree's outline


def clean_up(canopy: Canopy, raw: Labels, min_height: float) -> Segments:
    """Return the trees among a method's segments.

    The clean-up joins parts of one crown, trims points that are too far from their top, and drops
    wires, roofs, and segments that are too low or have too few returns.
    """
    z = canopy.points[:, 2]
    elevations = z if canopy.elevations is None else canopy.elevations
    labels, count = raw.of_point, int(raw.of_point.max(initial=-1)) + 1
    tops = group_argmax(labels + 1, count + 1, z)[1:]
    heights = take_or(z, tops, 0)
    if raw.confidence is None:
        labels = _join_parts(canopy, labels, tops, heights)
        labels[take_or(are_wires(canopy, labels, elevations, heights), labels, False)] = -1
        min_returns, confidence = _min_returns(canopy), np.full(count, np.nan)
    else:  # the method has already judged parts of crowns, small segments and wires
        labels = labels.copy()
        min_returns, confidence = _MIN_JUDGED_RETURNS, raw.confidence[:count]

    reach, returns = np.minimum(_BASE_REACH + heights / 2, _MAX_REACH), np.zeros(count, np.float32)
    _trim_and_count(canopy.points, canopy.weights, tops, reach, labels, returns)
    is_tree = (heights >= min_height) & (returns >= min_returns)
    if not raw.excludes_roofs:
        is_tree &= ~_are_roofs(canopy, labels, count)
    labels = take_or(np.where(is_tree, np.cumsum(is_tree, dtype=np.int32) - 1, -1), labels, -1)

    # On a slope, the point highest over the ground is on the crown's downhill side, not its top.
    in_top_zone = z >= take_or(np.maximum(_TOP_ZONE * heights[is_tree], min_height), labels, np.inf)
    tops = group_argmax(np.where(in_top_zone, labels + 1, 0), is_tree.sum() + 1, elevations)[1:]
    return Segments(labels, tops, confidence[is_tree], raw.fringe)


def _join_parts(
    canopy: Canopy, labels: np.ndarray, tops: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Return new labels, in which a segment whose top is inside another crown joins that crown."""
    visible_points = take_or(canopy.visible_points.ravel(), take_or(canopy.cells, tops, -1), -1)
    cover = take_or(labels, visible_points, -1)
    is_part = (cover >= 0) & (heights < heights[cover]) & (heights > _CROWN_BASE * heights[cover])
    parents = np.where(is_part, cover, np.arange(len(tops), dtype=np.int32))
    compress_paths(parents)
    return take_or(parents, labels, -1)


def _are_roofs(canopy: Canopy, labels: np.ndarray, count: int) -> np.ndarray:
    planar = find_planar(canopy.with_elevations(), canopy.extent, canopy.spacing)
    if not planar.any():
        return np.zeros(count, bool)
    return label_counts(labels[planar], count) > _ROOF_SHARE * label_counts(labels, count)


def _min_returns(canopy: Canopy) -> float:
    density = canopy.spacing**-2
    usual = min(_SPARSE_AREA * density, _USUAL_MIN_RETURNS)
    return max(usual, _SPARSE_MIN_RETURNS, _DENSE_AREA * density)


@serial
def _trim_and_count(
    points: np.ndarray,
    weights: np.ndarray,
    tops: np.ndarray,
    reach: np.ndarray,
    labels: np.ndarray,
    returns: np.ndarray,
) -> None:
    """Remove the labels of points beyond their tree's reach, and count the returns that remain."""
    for i in range(len(points)):
        tree = labels[i]
        if tree >= 0:
            dx, dy = points[i, 0] - points[tops[tree], 0], points[i, 1] - points[tops[tree], 1]
            if dx * dx + dy * dy > reach[tree] * reach[tree]:
                labels[i] = -1
            else:
                returns[tree] += weights[i]
