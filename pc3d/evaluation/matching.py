"""The pairing of predicted trees with reference trees, by the usual rule for each reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from pc3d.errors import Pc3dError
from pc3d.evaluation import field_stems
from pc3d.evaluation.prediction import Prediction
from pc3d.evaluation.reference import SAME_POINT, Reference
from pc3d.grid import group_argmax, take_or
from pc3d.io.column_names import ColumnOptions
from pc3d.io.layers import BOX_COLUMNS
from pc3d.options import option

_DEFAULT_IOU = {"points": 0.5, "crowns": 0.5, "boxes": 0.4}
_MIN_POINT_HEIGHT_M = 2  # lower points are not scored
_MIN_TREE_POINTS = 10  # a reference tree with fewer points counts as unlabelled
_IDENTICAL_M = 0.001  # two clouds whose points all agree this well need no neighbour search
_MIN_COMMON_POINTS = 0.05  # a reference with a smaller share in the result is of another cloud
_OUTSIDE_MARGIN_M = 2  # a reference tree that is farther outside the result is not scored
_PARTLY_DRAWN_RATIO = 3  # a result with this many times the outlines' area is only partly drawn

Displacement = Callable[[np.ndarray], np.ndarray]  # moves (n, 2) positions


@dataclass(frozen=True, kw_only=True)
class MatchOptions(ColumnOptions):
    """The options that decide which predicted tree matches which reference tree."""

    kind: str = option(
        "auto",
        "The kind of reference. By default, a table with both positions and boxes counts as stems.",
        choices=("auto", "points", "crowns", "boxes", "stems"),
    )
    iou: float | None = option(
        None,
        "The intersection over union (IoU) that a match must exceed. "
        "The default is 0.5, or 0.4 for boxes.",
        within=(0.05, 0.95),
    )
    tolerance: float = option(
        field_stems.STEM_TOLERANCE,
        "How far a tree's top may be from its field stem. --tolerance-slope adds to this distance.",
        unit="m",
        within=(0.1, 20),
    )
    tolerance_slope: float = option(
        field_stems.STEM_TOLERANCE_SLOPE,
        "The metres added to --tolerance for each metre of height.",
        within=(0, 1),
    )


@dataclass(frozen=True)
class Matching:
    """The pairs of reference trees and predicted trees, and the trees that count in a score."""

    partner: np.ndarray  # for each reference tree: the row of its predicted tree, or -1
    scored: np.ndarray  # for each reference tree: whether it counts
    counted: np.ndarray  # for each predicted tree: whether it counts


# With a displacement, a matcher pairs the predicted trees as if they had been moved by it.
Matcher = Callable[[Displacement | None], Matching]


def match_trees(prediction: Prediction, reference: Reference, options: MatchOptions) -> Matching:
    """Pair the predicted trees with the reference trees."""
    return matcher_for(prediction, reference, options)(None)


def matcher_for(prediction: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """Return a function that pairs the trees. Work that all displacements share is done once."""
    rule = {"points": _by_points, "stems": _by_distance}.get(reference.kind, _by_outline)
    match_by_rule, inside = rule(prediction, reference, options), ~is_outside(prediction, reference)

    def match(displace: Displacement | None) -> Matching:
        matching = match_by_rule(displace)
        # A tree that has a partner always counts.
        is_matched, counted = matching.partner >= 0, matching.counted.copy()
        counted[matching.partner[is_matched]] = True
        return replace(matching, scored=matching.scored & (inside | is_matched), counted=counted)

    return match


def is_outside(prediction: Prediction, reference: Reference) -> np.ndarray:
    """Mark the reference trees that lie well outside the result, as those of other plots do."""
    xy, bounds = reference.trees[["x", "y"]].to_numpy(), prediction.bounds
    beyond = (xy < bounds[:2] - _OUTSIDE_MARGIN_M) | (xy > bounds[2:] + _OUTSIDE_MARGIN_M)
    return beyond.any(1) & np.isfinite(bounds).all()


def _by_points(prediction: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """Match trees by the intersection over union of their points."""
    xyz, true_labels, predicted_labels = _label_pairs(prediction, reference)
    shape = len(reference.trees) + 1, len(prediction.trees) + 1  # label 0 stands for no tree
    scored = np.bincount(true_labels, minlength=shape[0]) >= _MIN_TREE_POINTS
    true_labels = np.where(scored[true_labels], true_labels, 0)
    true_sizes = np.bincount(true_labels)

    def match(displace: Displacement | None) -> Matching:
        labels = _displace_labels(xyz, predicted_labels, displace) if displace else predicted_labels
        shared = sparse.coo_array((np.ones(len(labels)), (true_labels, labels)), shape)
        shared.sum_duplicates()
        sizes = np.bincount(labels, minlength=shape[1])
        iou = shared.data / (true_sizes[shared.row] + sizes[shared.col] - shared.data)
        hit = (iou > (options.iou or _DEFAULT_IOU["points"])) & (shared.row > 0) & (shared.col > 0)
        rows, columns = shared.row[hit] - 1, shared.col[hit] - 1
        partner = field_stems.pair_greedily(rows, columns, -iou[hit], len(reference.trees))
        # A segment that is mostly unlabelled may be a real tree that no one labelled.
        unlabelled = np.bincount(labels[true_labels == 0], minlength=shape[1])
        counted = (unlabelled <= sizes / 2) & (sizes > 0)
        return Matching(partner, scored[1:], counted[1:])

    return match


def _label_pairs(prediction: Prediction, reference: Reference) -> tuple[np.ndarray, ...]:
    """Return the reference's scored points, with the true and the predicted label of each.

    Both labels are rows of their tree tables, counted from 1.
    """
    truth, result = reference.points, prediction.points()
    assert truth is not None
    if truth.xyz.shape == result.xyz.shape and (abs(truth.xyz - result.xyz) < _IDENTICAL_M).all():
        in_result, nearest = np.ones(len(truth.xyz), bool), np.arange(len(truth.xyz))
    else:
        distance, nearest = KDTree(result.xyz).query(truth.xyz)
        in_result = distance < SAME_POINT
        if in_result.mean() < _MIN_COMMON_POINTS:
            raise Pc3dError(f"{reference.name}: these are not the points that were segmented")
    heights = truth.heights
    if heights is None:
        if result.heights is None:
            raise Pc3dError(f"{reference.name}: this file and the result lack HeightAboveGround")
        heights = np.where(in_result, result.heights[nearest], np.where(truth.labels, np.nan, 0))
    is_high = ~(heights < _MIN_POINT_HEIGHT_M)  # a point of unknown height is scored
    ids = prediction.trees["tree_id"].to_numpy(int)
    row_of_id = np.zeros(max(ids.max(initial=0), result.labels.max(initial=0)) + 1, int)
    row_of_id[ids] = np.arange(1, len(ids) + 1)
    predicted_labels = np.where(in_result, row_of_id[result.labels[nearest]], 0)
    return truth.xyz[is_high], truth.labels[is_high], predicted_labels[is_high]


def _displace_labels(xyz: np.ndarray, labels: np.ndarray, displace: Displacement) -> np.ndarray:
    """Give each point the label of the highest point in the 1 m cell that it is displaced to."""
    keys = np.floor(np.r_[xyz[:, :2], displace(xyz[:, :2])]).astype(np.int64) @ [1, 2**32]
    cells, cell_index = np.unique(keys, return_inverse=True)
    source_cell, target_cell = np.split(cell_index, 2)
    highest = group_argmax(source_cell.astype(np.int32), len(cells), xyz[:, 2].astype(np.float32))
    return take_or(labels, highest[target_cell], 0)


def _by_outline(prediction: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """Match crowns or boxes one to one, so that the pairs share the most area."""
    outlines, tops = reference.shapes, prediction.trees[["x", "y"]].to_numpy()
    assert outlines is not None
    boxes = shapely.box(*prediction.trees[BOX_COLUMNS].to_numpy().T)
    shapes = boxes if reference.kind == "boxes" else prediction.crowns()
    min_iou = options.iou or _DEFAULT_IOU[reference.kind]
    # Outlines are drawn on photos, which do not show an understory tree under a taller one.
    heights = prediction.trees["height_m"].to_numpy()
    below, above = shapely.STRtree(boxes).query(shapely.points(tops), "intersects")
    visible = np.ones(len(tops), bool)
    visible[below[heights[below] < heights[above]]] = False
    visible |= np.asarray(prediction.trees.get("layer") != "understory")
    # Where only a part of the survey was drawn, the trees outside that part are not errors.
    drawn = shapely.box(*shapely.total_bounds(outlines))
    partly_drawn = shapely.area(shapely.box(*prediction.bounds)) > _PARTLY_DRAWN_RATIO * drawn.area
    index = shapely.STRtree(outlines)

    def match(displace: Displacement | None) -> Matching:
        xy, crowns = tops, shapes
        if displace:
            xy = displace(tops)
            offsets = (xy - tops).repeat(shapely.get_num_coordinates(shapes), axis=0)
            crowns = shapely.transform(shapes, lambda vertices: vertices + offsets)
        crown, outline = index.query(crowns, "intersects")
        crown, outline = crown[visible[crown]], outline[visible[crown]]
        shared = shapely.area(shapely.intersection(crowns[crown], outlines[outline]))
        iou = shared / (shapely.area(crowns)[crown] + shapely.area(outlines)[outline] - shared)
        partner = _pair_by_weight(outline, crown, shared, len(outlines), len(crowns))
        too_small = ~(iou > min_iou + 1e-9)  # rounding must not lift an IoU over the limit
        partner[outline[(partner[outline] == crown) & too_small]] = -1
        counted = visible & shapely.intersects_xy(drawn, xy) if partly_drawn else visible
        return Matching(partner, np.ones(len(outlines), bool), counted)

    return match


def _by_distance(prediction: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """Match field stems with the nearest tree tops."""
    stems = reference.trees.reindex(columns=["x", "y", "height_m"]).to_numpy(float)
    tops, heights = prediction.trees[["x", "y"]].to_numpy(), prediction.trees["height_m"].to_numpy()
    surveyed = shapely.convex_hull(shapely.multipoints(stems[:, :2]))
    too_short = heights < stems[:, 2].min()  # no tree is too short if any stem lacks a height

    def match(displace: Displacement | None) -> Matching:
        xy = displace(tops) if displace else tops
        partner = field_stems.pair_stems(
            stems, np.c_[xy, heights], options.tolerance, options.tolerance_slope
        )
        counted = shapely.intersects_xy(surveyed, xy) & ~too_short
        return Matching(partner, np.ones(len(stems), bool), counted)

    return match


def _pair_by_weight(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, left_count: int, right_count: int
) -> np.ndarray:
    """Return each left item's partner, or -1, in the pairing that has the most weight."""
    # Each left item also gets a column of its own, which stands for no partner.
    items = np.arange(left_count)
    rows, columns = np.r_[left, items], np.r_[right, right_count + items]
    values = np.r_[weights + 1, np.ones(left_count)]
    table = sparse.csr_array((values, (rows, columns)), (left_count, right_count + left_count))
    partner = min_weight_full_bipartite_matching(table, maximize=True)[1]
    return np.where(partner < right_count, partner, -1)
