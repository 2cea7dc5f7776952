"""Recognising a normalised cloud whose low points were removed, so that no ground lies at zero.

Such a cloud ends in a level cut: its lowest points lie at one small Z all over the survey. A cloud
of elevations ends at its lowest corner or, on flat land, in a layer of ground.
"""

import numpy as np

from pc3d.tree_table import MAX_TREE_HEIGHT

_CUT_LEVELS = -0.1, 10.5  # metres; nobody removes more of a forest
_MIN_POINTS = 200
_EDGE_POINTS = 25  # the lowest points, which show the shape of the cloud's lower edge
_MIN_SLICE = 0.2  # metres of thickness, for the slices in which points are counted at the edge
_MIN_SPREAD = 0.4  # of the edge's points in their narrowest direction, against all points
_SHARP_EDGE = 0.35, 2.2  # the points in a slice above the edge, against those in the lowest slice
_HIGH_CROWN_BASES = 3  # metres above the cut; if most cells end higher, no ground lies at the cut
_GROUND_LAYER, _SHRUB_LAYER = (0, 0.75), (1.5, 3)  # metres above a cell's lowest point
_MAX_GROUND_CONTRAST = 4.5  # how much denser the first of these layers may be than the second


def could_be_cut(z: np.ndarray) -> bool:
    """Return whether a sample's Z values could be the heights of trees."""
    is_low = _CUT_LEVELS[0] < z.min() < _CUT_LEVELS[1]
    return bool(len(z) >= _MIN_POINTS and is_low and np.percentile(z, 99) < MAX_TREE_HEIGHT)


def is_cut_level(xyz: np.ndarray, bottoms: np.ndarray) -> bool:
    """Judge (n, 3) points that `could_be_cut`, given the least Z in each point's cell."""
    z = xyz[:, 2]
    if _has_ground_layer(z - bottoms):
        return False
    cut = z.min()
    thickness = max(np.partition(z, _EDGE_POINTS)[_EDGE_POINTS] - cut, _MIN_SLICE)
    at_edge = z <= cut + thickness
    growth = np.count_nonzero(~at_edge & (z <= cut + 4 * thickness)) / 3 / at_edge.sum()
    # Under high crowns, too few points lie near the cut to show that it is sharp.
    is_sharp = growth < _SHARP_EDGE[1] or np.median(bottoms) > cut + _HIGH_CROWN_BASES
    return bool(is_sharp and growth > _SHARP_EDGE[0] and _spread(xyz[:, :2], at_edge) > _MIN_SPREAD)


def _has_ground_layer(heights: np.ndarray) -> bool:
    ground, shrubs = (
        np.count_nonzero((heights > low) & (heights < high)) / (high - low)
        for low, high in (_GROUND_LAYER, _SHRUB_LAYER)
    )
    return bool(ground > _MAX_GROUND_CONTRAST * shrubs)


def _spread(xy: np.ndarray, chosen: np.ndarray) -> float:
    """Return how widely the chosen points spread against all points, in their worst direction."""
    ratios = np.linalg.eigvals(np.linalg.pinv(np.cov(xy.T)) @ np.cov(xy[chosen].T))
    return float(np.sqrt(ratios.real.clip(0).min()))
