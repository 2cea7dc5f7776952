"""The pairing of stems that were measured in the field with segmented trees."""

from dataclasses import dataclass

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.tree_table import MAX_TREE_HEIGHT, Columns

STEM_TOLERANCE = 1.5  # metres that a tree's top may be from its stem, before height is allowed for
STEM_TOLERANCE_SLOPE = 0.1  # metres added to that tolerance for each metre of the tree's height


def measured_heights(name: str, heights: np.ndarray) -> np.ndarray:
    """Return the heights in the file `name` with NaN where unmeasured. Refuse impossible ones."""
    if (heights > MAX_TREE_HEIGHT).any():
        raise Pc3dError(
            f"{name}: no tree is {np.nanmax(heights):g} m tall; if the heights are not in metres, "
            "put their unit in the column's name, as in height_dm"
        )
    return np.where(heights > 0, heights, np.nan)  # 0 and -9999 mean not measured


def pair_stems(
    stems: np.ndarray,
    tops: np.ndarray,
    tolerance: float = STEM_TOLERANCE,
    slope: float = STEM_TOLERANCE_SLOPE,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    """Return, for each of the (n, 3) stems, the index of one of the (m, 3) tree tops, or -1.

    The third column is height, and may be NaN. The nearest pairs are made first, in 3D where both
    heights are known, within a distance that grows with height. If the stems' diameters are given
    as `sizes`, the thickest of the stems without a height goes with the tallest top.
    """
    from scipy.spatial import KDTree

    max_distance = tolerance + slope * np.nanmax(np.r_[stems[:, 2], tops[:, 2], 0])
    stem_index, top_index = KDTree(stems[:, :2]), KDTree(tops[:, :2])
    pairs = stem_index.sparse_distance_matrix(top_index, max_distance, output_type="ndarray")
    stem_height, top_height = stems[pairs["i"], 2], tops[pairs["j"], 2]
    height = np.nan_to_num(np.where(np.isnan(stem_height), top_height, stem_height))
    distance = np.hypot(pairs["v"], np.nan_to_num(stem_height - top_height))
    cost = distance / (tolerance + slope * height)
    close = cost < 1
    if sizes is not None:
        size_bonus = np.log(np.fmax(sizes[pairs["i"]], 1) * np.fmax(top_height, 1))
        cost = np.where(np.isnan(stem_height), cost - size_bonus, cost)
    return pair_greedily(pairs["i"][close], pairs["j"][close], cost[close], len(stems))


def pair_greedily(left: np.ndarray, right: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    """Choose one-to-one pairs among candidates, the cheapest first.

    Candidate k joins `left[k]` to `right[k]`. Return the partner of each of the `count` items on
    the left, or -1.
    """
    partner, taken = np.full(count, -1), set()
    for pair in np.lexsort((right, left, costs)):
        if partner[left[pair]] < 0 and right[pair] not in taken:
            partner[left[pair]] = right[pair]
            taken.add(right[pair])
    return partner


@dataclass(frozen=True)
class FieldStems:
    """A table of stems that were measured in the field."""

    name: str
    positions: np.ndarray  # (n, 3) x, y and height, in metres
    columns: Columns

    @classmethod
    def from_columns(cls, name: str, xy: np.ndarray, columns: Columns) -> "FieldStems":
        """Return the stems of the file `name`, after checking their heights."""
        heights = measured_heights(name, columns.get("height_m", np.full(len(xy), np.nan)))
        return cls(name, np.c_[xy, heights], columns)

    def paired_with(self, trees: Columns) -> np.ndarray:
        """Return, for each stem, the row of its tree in `trees`, or -1."""
        tops = np.c_[trees["x"], trees["y"], trees["height_m"]]
        diameters = self.columns.get("dbh_cm", np.ones(len(self.positions)))
        return pair_stems(self.positions, tops, sizes=diameters)
