"""The clean-up that turns the segments of any method into trees."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from cuda_ops.union_find import compress_paths
from pc3d.canopy import Canopy
from pc3d.grid import group_argmax, label_counts, take_or
from pc3d.methods.base import Labels
from pc3d.methods.roofs import find_planar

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

_MIN_WIRE_HEIGHT = 4  # metres above the ground
_MIN_WIRE_POINTS = 6
# Thickness, width and length are the standard deviations along a segment's principal axes.
_MAX_WIRE_THICKNESS = 0.1  # metres that a span of wires scatters about its plane
_MIN_WIRE_LENGTH = 0.6  # metres
_MAX_LINE_WIDTH = 0.2  # of the length; a narrower segment is a line
_SURFACE_AREA = 8  # times width times length: returns that cover less than this are no surface
_MAX_VERTICAL_SHARE = 0.2  # the variance of elevation, over the variance along the length


@dataclass(frozen=True)
class Segments:
    """The trees of a canopy, after the clean-up."""

    labels: np.ndarray  # (n,) each point's tree, from 0, or -1
    tops: np.ndarray  # (m,) the index of each tree's highest point
    confidence: np.ndarray  # (m,) NaN from a method that cannot tell
    fringe: np.ndarray | None = None  # (n,) whether a point may be left out of its tree's outline

    def select(self, is_tree: np.ndarray) -> "Segments":
        """Return only the chosen trees."""
        labels = _renumber(self.labels, is_tree)
        return Segments(labels, self.tops[is_tree], self.confidence[is_tree], self.fringe)


def clean_up(canopy: Canopy, raw: Labels, min_height: float) -> Segments:
    """Return the trees among a method's segments.

    The clean-up joins parts of one crown, trims points that are too far from their top, and drops
    wires, roofs, and segments that are too low or have too few returns.
    """
    z = canopy.points[:, 2]
    labels, count = raw.of_point, int(raw.of_point.max(initial=-1)) + 1
    tops = group_argmax(labels, count, z)
    heights = take_or(z, tops, 0)
    if raw.confidence is None:
        labels = _join_parts(canopy, labels, tops, heights)
        labels[take_or(_are_wires(canopy, labels, heights), labels, False)] = -1
        min_returns, confidence = _min_returns(canopy), np.full(count, np.nan)
    else:  # the method has already judged parts of crowns, small segments and wires
        labels = labels.copy()
        min_returns, confidence = _MIN_JUDGED_RETURNS, raw.confidence[:count]

    reach, returns = np.minimum(_BASE_REACH + heights / 2, _MAX_REACH), np.zeros(count, np.float32)
    _trim_and_count(canopy.points, canopy.weights, tops, reach, labels, returns)
    is_tree = (heights >= min_height) & (returns >= min_returns)
    if not raw.excludes_roofs:
        is_tree &= ~_are_roofs(canopy, labels, count)
    labels = _renumber(labels, is_tree)

    # On a slope, the point highest over the ground is on the crown's downhill side, not its top.
    in_top_zone = z >= take_or(np.maximum(_TOP_ZONE * heights[is_tree], min_height), labels, np.inf)
    tops = group_argmax(np.where(in_top_zone, labels, -1), is_tree.sum(), canopy.elevations)
    return Segments(labels, tops, confidence[is_tree], raw.fringe)


def _renumber(labels: np.ndarray, is_tree: np.ndarray) -> np.ndarray:
    return take_or(np.where(is_tree, np.cumsum(is_tree, dtype=np.int32) - 1, -1), labels, -1)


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


def _are_wires(canopy: Canopy, labels: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Find the segments that are high in the air, in one plane, and too sparse for a surface."""
    sums = np.zeros((len(heights), 4, 4))
    _sum_products(canopy.points, canopy.elevations, labels, sums)
    sizes = sums[:, 3, 3].clip(1)
    means = sums[:, 3, :3] / sizes[:, None]
    covariance = sums[:, :3, :3] / sizes[:, None, None] - means[:, None] * means[:, :, None]
    thickness, width, length = np.sqrt(np.linalg.eigvalsh(covariance).clip(0)).T
    is_sparse = sizes * canopy.spacing**2 < _SURFACE_AREA * width * length
    is_line = width < _MAX_LINE_WIDTH * length
    is_level = covariance[:, 2, 2] < _MAX_VERTICAL_SHARE * length**2
    is_span = (thickness < _MAX_WIRE_THICKNESS) & (length > _MIN_WIRE_LENGTH) & is_level
    is_span &= (sizes >= _MIN_WIRE_POINTS) & (heights > _MIN_WIRE_HEIGHT)
    return is_span & (is_sparse | is_line)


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


@serial
def _sum_products(points: np.ndarray, z: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Sum the lower triangle of the outer product of (x, y, z, 1) over each segment's points."""
    for i in range(len(points)):
        if labels[i] >= 0:
            terms = np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(z[i]), 1.0
            for row in range(4):
                for column in range(row + 1):
                    sums[labels[i], row, column] += terms[row] * terms[column]
