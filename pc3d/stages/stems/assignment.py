"""Giving each tree its trunk, whichever method found the tree."""

import numpy as np

from pc3d.canopy import Canopy
from pc3d.cylinders import RADIUS, X, Y, axis_at
from pc3d.evaluation.field_stems import TOLERANCE, TOLERANCE_SLOPE, pair_greedily
from pc3d.grid import NUDGE, take_or
from pc3d.methods.cleanup import Segments
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

COLUMNS = {
    "stem_x": "With `--method stems` or `--measure-stems`: easting of the trunk at breast height. "
    "Blank where none is seen.",
    "stem_y": "Its northing.",
}

_SLENDER = 80  # the usual height over diameter
_FARTHEST = 12  # metres from a trunk to its top


def describe_stems(
    canopy: Canopy,
    segments: Segments,
    terrain: Terrain,
    wanted: np.ndarray,
    corner: np.ndarray,
    grown: bool,
) -> Columns:
    """`grown` says that the trees were grown from the trunks."""
    assert canopy.trunks
    trunk = _trunk_of(canopy, segments, grown)[wanted]
    # Where the terrain is a guess, so is breast height.
    trunk[np.isnan(terrain.known.nearest(canopy.points[segments.tops[wanted]]))] = -1
    x, y = (take_or(canopy.trunks.cylinders[:, axis], trunk, np.nan) for axis in (X, Y))
    dbh = 100 * take_or(canopy.trunks.diameters, trunk, np.nan)
    return {
        "dbh_cm": dbh,
        "dbh_source": np.where(np.isnan(dbh), "", "measured").astype(object),
        "stem_x": x + corner[0] - NUDGE,
        "stem_y": y + corner[1] - NUDGE,
    }


def _trunk_of(canopy: Canopy, segments: Segments, grown: bool) -> np.ndarray:
    """One that is among the tree's points or leads to its top, and is fit to carry it; or -1."""
    from scipy.spatial import KDTree

    assert canopy.trunks
    trunks, tops = canopy.trunks.cylinders, canopy.points[segments.tops]
    low = np.flatnonzero(canopy.points[:, 2] < 4)
    feet = axis_at(trunks, np.full(len(trunks), 2))
    nearest = KDTree(canopy.points[low] * [1, 1, 0.2]).query(feet * [1, 1, 0.2], 1, 0, 2, 1.5)[1]
    owner = np.append(segments.labels[low], -1)[nearest]
    near = KDTree(tops[:, :2]).sparse_distance_matrix(
        KDTree(trunks[:, [X, Y]]), _FARTHEST, output_type="ndarray"
    )
    tree, trunk = near["i"], near["j"]
    height, owns, sure = tops[tree, 2], owner[trunk] == tree, canopy.trunks.sure[trunk]
    off = np.hypot(*(axis_at(trunks[trunk], height) - tops[tree]).T[:2])
    off /= TOLERANCE + TOLERANCE_SLOPE * height
    misfit = abs(np.log(height / (2 * trunks[trunk, RADIUS] * _SLENDER)))
    allowed = np.where(sure, owns | ((off < 1) & (misfit < 1)), (off < 0.4) & (misfit < 1))
    # A method may list the bare foot of a trunk as a tree; the trunk is the crown's above.
    costs = off + 2 * misfit - 1.5 * (owns & (misfit < 0.6)) - 2 * sure
    costs -= 2 * (np.isfinite(canopy.trunks.diameters[trunk]) & (misfit < 0.6))
    costs -= 3 * owns * grown
    return pair_greedily(tree[allowed], trunk[allowed], costs[allowed], len(tops))
