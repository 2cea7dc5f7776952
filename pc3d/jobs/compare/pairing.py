"""The pairing of the trees of two surveys. All lengths are in metres."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import shapely

from pc3d.evaluation.field_stems import STEM_TOLERANCE, STEM_TOLERANCE_SLOPE, pair_greedily
from pc3d.parallel import count_cores

SIDES = "first", "second"
OUTCOMES = "matched", "only_first", "only_second", "split", "merged"

_UNKNOWN_HEIGHT_M = 20  # sets the tolerances of a pair in which neither tree has a height
_HEIGHT_TOLERANCE_M = 3  # the heights of a pair may differ by this much,
_HEIGHT_TOLERANCE_SHARE = 0.3  # or by this share of the greater height
_LOOSE_HEIGHT_GAP = 1.5  # height tolerances allowed to crowns that overlap well, and to parts
_MIN_OVERLAP = 0.3  # of the smaller crown if the tops are close, and otherwise of the union
_GAP_WEIGHT = 0.3  # the cost of one tolerance in position or in height, against a unit of IoU
_SAME_CROWN_IOU = 0.6  # two crowns that overlap so well are one tree, whatever else is near
_MIN_PART_INSIDE = 0.5  # the share of a crown that must lie in another crown to be a part of it
_MIN_PART_SIZE = 0.2  # the share of the whole crown that a part must fill
_MIN_BOX_OVERLAP = 0.35  # of the smaller crown; distant tops with less are not intersected
_IDENTICAL_TOP_GAP = 0.2  # in position tolerances, for crowns that need no intersection,
_IDENTICAL_SHARE = 0.8  # and the share by which their boxes and areas must agree
_BATCH_PAIRS = 4000  # pairs of crowns that one thread intersects at a time


def pair_trees(
    first: pd.DataFrame, second: pd.DataFrame, crowns: tuple[np.ndarray, np.ndarray]
) -> pd.DataFrame:
    """Return a row for each pair or lone tree, with `outcome`, `group`, `first` and `second`.

    The last two are rows of the tree tables, or -1. A split or merged tree has a row for each part.
    """
    pairs = _touching_pairs(first, second, crowns)
    alike = (pairs["height_gap"] < 1) & (pairs["top_gap"] < 1)
    alike &= pairs["shared"] > _MIN_OVERLAP * np.minimum(pairs["first_area"], pairs["second_area"])
    # A camera drapes a small tree in its neighbour's rim, which makes it metres too tall.
    alike |= (pairs["height_gap"] < _LOOSE_HEIGHT_GAP) & (pairs["iou"] > _MIN_OVERLAP)
    cost = _GAP_WEIGHT * pairs["top_gap"] + _GAP_WEIGHT * pairs["height_gap"] - pairs["iou"]
    first_row, second_row = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    partner = pair_greedily(first_row[alike], second_row[alike], cost[alike].to_numpy(), len(first))
    pairs["outcome"] = np.where(partner[first_row] == second_row, "matched", "")
    pairs["group"] = first_row
    _attach_parts(pairs, "split", whole="first", part="second")
    _attach_parts(pairs, "merged", whole="second", part="first")

    paired = pairs.loc[pairs["outcome"] != "", ["outcome", "group", *SIDES]]
    lone_first = np.setdiff1d(np.arange(len(first)), paired["first"])
    lone_second = np.setdiff1d(np.arange(len(second)), paired["second"])
    only_first = {"outcome": "only_first", "group": lone_first, "first": lone_first, "second": -1}
    only_second = {"outcome": "only_second", "first": -1, "second": lone_second}
    only_second["group"] = len(first) + lone_second
    table = pd.concat([paired, pd.DataFrame(only_first), pd.DataFrame(only_second)])
    return table.sort_values(["group", *SIDES], ignore_index=True)


def _touching_pairs(
    first: pd.DataFrame, second: pd.DataFrame, crowns: tuple[np.ndarray, np.ndarray]
) -> pd.DataFrame:
    """Measure each pair of crowns that touch. Gaps are in tolerances, so 1 is the limit."""
    first_row, second_row = shapely.STRtree(crowns[1]).query(crowns[0], "intersects")
    first_top = first[["x", "y", "height_m"]].to_numpy()[first_row]
    second_top = second[["x", "y", "height_m"]].to_numpy()[second_row]
    dx, dy, height_difference = (first_top - second_top).T
    height = np.nan_to_num(np.fmax(first_top[:, 2], second_top[:, 2]), nan=_UNKNOWN_HEIGHT_M)
    height_tolerance = np.maximum(_HEIGHT_TOLERANCE_M, _HEIGHT_TOLERANCE_SHARE * height)
    top_gap = np.hypot(dx, dy) / (STEM_TOLERANCE + STEM_TOLERANCE_SLOPE * height)
    areas = np.array([shapely.area(crowns[0])[first_row], shapely.area(crowns[1])[second_row]])
    boxes = np.array([shapely.bounds(crowns[0])[first_row], shapely.bounds(crowns[1])[second_row]])
    shared = _shared_areas(crowns[0][first_row], crowns[1][second_row], areas, boxes, top_gap)
    columns = {
        "first": first_row,
        "second": second_row,
        "first_area": areas[0],
        "second_area": areas[1],
        "shared": shared,
        "iou": shared / (areas.sum(0) - shared),
        "top_gap": top_gap,
        "height_gap": np.nan_to_num(abs(height_difference)) / height_tolerance,
        "in_canopy": (first["layer"] == "canopy").to_numpy()[first_row]
        & (second["layer"] == "canopy").to_numpy()[second_row],
    }
    return pd.DataFrame(columns)


def _shared_areas(
    first: np.ndarray, second: np.ndarray, areas: np.ndarray, boxes: np.ndarray, top_gap: np.ndarray
) -> np.ndarray:
    """Return the area that each pair of crowns shares, with as few intersections as possible."""
    low, high, smaller_area = boxes.min(0), boxes.max(0), areas.min(0)
    common_box = (low[:, 2:] - high[:, :2]).prod(1)
    enclosing_box = (high[:, 2:] - low[:, :2]).prod(1)
    # Crowns with the same top, box and area are plainly one crown.
    identical = (top_gap < _IDENTICAL_TOP_GAP) & (common_box > _IDENTICAL_SHARE * enclosing_box)
    identical &= smaller_area > _IDENTICAL_SHARE * areas.max(0)
    shared = np.where(identical, smaller_area, 0.0)
    # Most neighbours only touch, and count as sharing nothing.
    overlapping = (common_box > _MIN_BOX_OVERLAP * smaller_area) | (top_gap < 1)
    rows = np.flatnonzero(overlapping & ~identical)

    def intersect(batch: np.ndarray) -> None:
        shared[batch] = shapely.area(shapely.intersection(first[batch], second[batch]))

    with ThreadPoolExecutor(count_cores()) as pool:
        list(pool.map(intersect, np.array_split(rows, len(rows) // _BATCH_PAIRS + 1)))
    return shared


def _attach_parts(pairs: pd.DataFrame, outcome: str, whole: str, part: str) -> None:
    """Add each unpaired crown of the side `part` to a loosely matched crown that it fills much of.

    The added pair and the loose match both get this `outcome`, and share their group.
    """
    loose = pairs[(pairs["outcome"] == "matched") & (pairs["iou"] < _SAME_CROWN_IOU)]
    is_part = (
        pairs["in_canopy"]
        & (pairs["shared"] > _MIN_PART_INSIDE * pairs[f"{part}_area"])
        & (pairs["shared"] > _MIN_PART_SIZE * pairs[f"{whole}_area"])
        & (pairs["height_gap"] < _LOOSE_HEIGHT_GAP)
        & ~pairs[part].isin(pairs[part][pairs["outcome"] != ""])
        & pairs[whole].isin(loose[whole])
    )
    parts = pairs[is_part].drop_duplicates(part)
    matches = loose.index[pd.Index(loose[whole]).get_indexer(parts[whole])]
    pairs.loc[parts.index.union(matches), "outcome"] = outcome
    pairs.loc[parts.index, "group"] = pairs["group"][matches].to_numpy()
