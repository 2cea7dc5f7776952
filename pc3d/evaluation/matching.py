"""Pairing found trees with reference trees, by the standard rule for each kind of reference."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import TOLERANCE, TOLERANCE_SLOPE, pair_greedily, pair_stems
from pc3d.evaluation.prediction import Prediction
from pc3d.evaluation.reference import SAME_POINT, Reference
from pc3d.grid import group_argmax
from pc3d.io.layers import BOX_COLUMNS
from pc3d.options import Options, option

_LOWEST = 2  # metres; points below are not scored
_FEWEST = 10  # points; a reference tree with fewer counts as unlabelled

Move = Callable[[np.ndarray], np.ndarray]  # (n, 2) places to other places


@dataclass(frozen=True, kw_only=True)
class MatchOptions(Options):
    kind: str = option(
        "auto",
        "What the reference is taken for. A table with both x, y and a box is stems by default.",
        choices=("auto", "points", "crowns", "boxes", "stems"),
    )
    iou: float | None = option(
        None,
        "The overlap over union that a match must exceed. By default 0.5, and 0.4 for boxes.",
        within=(0.05, 0.95),
    )
    tolerance: float = option(
        TOLERANCE,
        "How far a top may be from its stem's, before height is added.",
        unit="m",
        within=(0.1, 20),
    )
    tolerance_slope: float = option(
        TOLERANCE_SLOPE, "What each metre of the stem's height adds to that.", within=(0, 1)
    )


@dataclass(frozen=True)
class Matching:
    partner: np.ndarray  # for each reference tree: a row of the found trees, or -1
    scored: np.ndarray  # for each reference tree: whether it counts
    counted: np.ndarray  # for each found tree: whether it counts


# Given a move, a matcher scores the found trees as if they had been moved so.
Matcher = Callable[[Move | None], Matching]


def matcher_for(found: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    rule = {"points": _by_points, "stems": _by_distance}.get(reference.kind, _by_outline)
    match, inside = rule(found, reference, options), ~lie_outside(found, reference)

    def within(move: Move | None) -> Matching:
        matching = match(move)
        return replace(matching, scored=matching.scored & (inside | (matching.partner >= 0)))

    return within


def lie_outside(found: Prediction, reference: Reference) -> np.ndarray:
    """The reference trees that are well outside the result, as those of other plots are."""
    xy, bounds = reference.trees[["x", "y"]].to_numpy(), found.bounds
    return ((xy < bounds[:2] - 2) | (xy > bounds[2:] + 2)).any(1) & np.isfinite(bounds).all()


def _by_points(found: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """A match shares more than half of the two trees' points."""
    truth, result = reference.points, found.points()
    assert truth is not None
    if truth.xyz.shape == result.xyz.shape and (abs(truth.xyz - result.xyz) < 1e-3).all():
        same, nearest = np.ones(len(truth.xyz), bool), np.arange(len(truth.xyz))
    else:
        distance, nearest = KDTree(result.xyz).query(truth.xyz)
        same = distance < SAME_POINT
        if same.mean() < 0.05:
            raise Pc3dError(f"{reference.name}: its points are not those that were segmented")
    heights = truth.heights
    if heights is None:
        if result.heights is None:
            raise Pc3dError(f"{reference.name}: neither it nor the result has HeightAboveGround")
        heights = np.where(same, result.heights[nearest], np.where(truth.labels, np.nan, 0))
    high = ~(heights < _LOWEST)
    true = truth.labels[high]
    scored = np.bincount(true, minlength=len(reference.trees) + 1) >= _FEWEST
    true = true * scored[true]
    ids = found.trees["tree_id"].to_numpy(int)
    row_of = np.zeros(max(ids.max(initial=0), result.labels.max(initial=0)) + 1, int)
    row_of[ids] = np.arange(1, len(ids) + 1)
    own = np.where(same, row_of[result.labels[nearest]], 0)[high]

    def match(move: Move | None) -> Matching:
        rows = _seen_from_above(truth.xyz[high], own, move) if move else own
        table = sparse.coo_array((np.ones(len(true)), (true, rows)), (len(scored), len(ids) + 1))
        table.sum_duplicates()
        sizes = np.bincount(rows, minlength=len(ids) + 1)
        iou = table.data / (np.bincount(true)[table.row] + sizes[table.col] - table.data)
        hit = (iou > (options.iou or 0.5)) & (table.row > 0) & (table.col > 0)
        partner = pair_greedily(table.row[hit] - 1, table.col[hit] - 1, -iou[hit], len(scored) - 1)
        # A segment that is mostly unlabelled may be a real tree that no one labelled.
        counted = (np.bincount(rows[true == 0], minlength=len(sizes)) <= sizes / 2) & (sizes > 0)
        return Matching(partner, scored[1:], _with(counted[1:], partner))

    return match


def _seen_from_above(xyz: np.ndarray, labels: np.ndarray, move: Move) -> np.ndarray:
    """For each point, the label of the highest point in the 1 m cell that `move` takes it to."""
    places = np.floor(np.r_[xyz[:, :2], move(xyz[:, :2])]).astype(np.int64) @ [1, 2**32]
    cells, cell_of = np.unique(places, return_inverse=True)
    top = group_argmax(
        cell_of[: len(xyz)].astype(np.int32), len(cells), xyz[:, 2].astype(np.float32)
    )
    return np.append(labels, 0)[top[cell_of[len(xyz) :]]]


def _by_outline(found: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    """One to one, by the most shared area. Outlines are drawn on photos, which hide understory."""
    truth, tops = reference.shapes, found.trees[["x", "y"]].to_numpy()
    assert truth is not None
    boxes = shapely.box(*found.trees[BOX_COLUMNS].to_numpy().T)
    shapes = boxes if reference.kind == "boxes" else found.crowns()
    least = options.iou or (0.4 if reference.kind == "boxes" else 0.5)
    heights = found.trees["height_m"].to_numpy()
    below, above = shapely.STRtree(boxes).query(shapely.points(tops), "intersects")
    visible = np.ones(len(tops), bool)
    visible[below[heights[below] < heights[above]]] = False
    visible |= np.asarray(found.trees.get("layer") != "understory")
    # Where only a part of the survey was drawn, the trees outside that part say nothing.
    drawn = shapely.box(*shapely.total_bounds(truth))
    partial = shapely.area(shapely.box(*found.bounds)) > 3 * drawn.area
    index = shapely.STRtree(truth)

    def match(move: Move | None) -> Matching:
        places, moved = move(tops) if move else tops, shapes
        if move:
            steps = (places - tops).repeat(shapely.get_num_coordinates(shapes), axis=0)
            moved = shapely.transform(shapes, lambda xy: xy + steps)
        rows, trees = index.query(moved, "intersects")
        rows, trees = rows[visible[rows]], trees[visible[rows]]
        shared = shapely.area(shapely.intersection(moved[rows], truth[trees]))
        iou = shared / (shapely.area(moved)[rows] + shapely.area(truth)[trees] - shared)
        partner = _most_shared(trees, rows, shared, len(truth), len(moved))
        partner[trees[(partner[trees] == rows) & ~(iou > least + 1e-9)]] = -1
        counted = visible & (shapely.intersects_xy(drawn, places) | (not partial))
        return Matching(partner, np.ones(len(truth), bool), _with(counted, partner))

    return match


def _by_distance(found: Prediction, reference: Reference, options: MatchOptions) -> Matcher:
    stems = reference.trees.reindex(columns=["x", "y", "height_m"]).to_numpy(float)
    tops = found.trees[["x", "y", "height_m"]].to_numpy()
    surveyed = shapely.convex_hull(shapely.multipoints(stems[:, :2]))
    shortest = stems[:, 2].min()  # NaN if any was not measured

    def match(move: Move | None) -> Matching:
        places = move(tops[:, :2]) if move else tops[:, :2]
        moved = np.c_[places, tops[:, 2]]
        partner = pair_stems(stems, moved, options.tolerance, options.tolerance_slope)
        counted = shapely.intersects_xy(surveyed, places) & ~(tops[:, 2] < shortest)
        return Matching(partner, np.ones(len(stems), bool), _with(counted, partner))

    return match


def _most_shared(
    trees: np.ndarray, rows: np.ndarray, shared: np.ndarray, count: int, choices: int
) -> np.ndarray:
    # Each tree also gets a column of its own, which stands for no partner.
    alone = np.arange(count)
    places = np.r_[trees, alone], np.r_[rows, choices + alone]
    table = sparse.csr_array((np.r_[shared + 1, np.ones(count)], places), (count, choices + count))
    partner = min_weight_full_bipartite_matching(table, maximize=True)[1]
    return np.where(partner < choices, partner, -1)


def _with(counted: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """A tree that has a partner always counts."""
    counted = counted.copy()
    counted[partner[partner >= 0]] = True
    return counted
