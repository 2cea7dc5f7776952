"""Field stems: pairing them with trees."""

from dataclasses import dataclass

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.tree_table import MAX_TREE_HEIGHT, Columns

TOLERANCE, TOLERANCE_SLOPE = 1.5, 0.1  # metres from top to stem, and more for each of height


def measured_heights(name: str, heights: np.ndarray) -> np.ndarray:
    if (heights > MAX_TREE_HEIGHT).any():
        raise Pc3dError(
            f"{name}: no tree is {np.nanmax(heights):g} m tall; if heights are not in metres, "
            "name the column so, as in height_dm"
        )
    return np.where(heights > 0, heights, np.nan)  # 0 and -9999 mean not measured


def pair_stems(
    stems: np.ndarray,
    tops: np.ndarray,
    tolerance: float = TOLERANCE,
    slope: float = TOLERANCE_SLOPE,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    """For each of the (n, 3) stems, a row of the (m, 3) tops, or -1. Heights may be NaN.

    Nearest first, in 3D where both heights are known, within a reach that grows with height.
    Given the stems' `sizes`, of those without a height the thickest goes with the tallest top.
    """
    from scipy.spatial import KDTree

    farthest = tolerance + slope * np.nanmax(np.r_[stems[:, 2], tops[:, 2], 0])
    near = KDTree(stems[:, :2]).sparse_distance_matrix(
        KDTree(tops[:, :2]), farthest, output_type="ndarray"
    )
    true, own = stems[near["i"], 2], tops[near["j"], 2]
    height = np.nan_to_num(np.where(np.isnan(true), own, true))
    ratio = np.hypot(near["v"], np.nan_to_num(true - own)) / (tolerance + slope * height)
    cost = ratio
    if sizes is not None:
        cost = ratio - np.isnan(true) * np.log(np.fmax(sizes[near["i"]], 1) * np.fmax(own, 1))
    return pair_greedily(near["i"][ratio < 1], near["j"][ratio < 1], cost[ratio < 1], len(stems))


def pair_greedily(trees: np.ndarray, rows: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    partner, taken = np.full(count, -1), set()
    for pair in np.lexsort((rows, trees, costs)):
        if partner[trees[pair]] < 0 and rows[pair] not in taken:
            partner[trees[pair]] = rows[pair]
            taken.add(rows[pair])
    return partner


@dataclass(frozen=True)
class FieldStems:
    name: str
    places: np.ndarray  # (n, 3) x, y and height, in metres
    columns: Columns

    @classmethod
    def checked(cls, name: str, xy: np.ndarray, columns: Columns) -> "FieldStems":
        heights = measured_heights(name, columns.get("height_m", np.full(len(xy), np.nan)))
        return cls(name, np.c_[xy, heights], columns)

    def paired_with(self, trees: Columns) -> np.ndarray:
        tops, sizes = np.c_[trees["x"], trees["y"], trees["height_m"]], self.columns.get("dbh_cm")
        return pair_stems(
            self.places, tops, sizes=np.ones(len(self.places)) if sizes is None else sizes
        )
