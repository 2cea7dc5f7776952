"""Matches each tree with its trunk, whichever method found the tree."""

import numpy as np

from pc3d.canopy import Canopy
from pc3d.cylinders import RADIUS, Trunks, X, Y, axis_at
from pc3d.engine.tile import Tile
from pc3d.evaluation.field_stems import STEM_TOLERANCE, STEM_TOLERANCE_SLOPE, pair_greedily
from pc3d.grid import NUDGE, take_or
from pc3d.methods.cleanup import Segments
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

COLUMNS = {
    "stem_x": "With `--method stems` or `--measure-stems`, this is the easting of the trunk at "
    "breast height. It is blank where the trunk is not seen.",
    "stem_y": "With `--method stems` or `--measure-stems`, this is the northing of the trunk at "
    "breast height. It is blank where the trunk is not seen.",
}

# A trunk's owner is the tree of the low point that is nearest to the trunk's foot.
_FOOT_HEIGHT = 2  # metres
_LOW_POINTS = 4  # metres; only points under this height are searched
_SEARCH_SCALE = 1, 1, 0.2  # of x, y and z in that search, so that height matters little
_OWNER_DISTANCE = 1.5  # scaled metres; a trunk with no point this near has no owner
_MAX_TOP_DISTANCE = 12  # metres from a trunk to its tree's top
_USUAL_SLENDERNESS = 80  # height over diameter; the misfit is the log of the ratio to this
_MAX_MISFIT = 1  # of a trunk that can carry the tree
_GOOD_MISFIT = 0.6  # of a trunk that suits the tree well
_MAX_DOUBTFUL_OFFSET = 0.4  # of the tolerance between a top and a stem, for an uncertain trunk
# The cost of a match is the top's offset from the trunk's axis, in tolerances, with these added.
_MISFIT_COST = 2  # for each unit of misfit
_OWNER_BONUS = 1.5  # if the tree owns a trunk that suits it well
_CERTAIN_BONUS = 2  # if the trunk is certain
_MEASURED_BONUS = 2  # if the trunk's measured diameter suits the tree well
_GROWN_BONUS = 3  # if the tree was grown from the trunk


def describe_stems(tile: Tile, grown: bool) -> Columns:
    """Return the stem position and the measured DBH of the tile's own trees.

    `grown` says that the method grew the trees from the trunks.
    """
    canopy, segments, terrain = tile.get(Canopy), tile.get(Segments), tile.get(Terrain)
    assert canopy.trunks
    trunk = _match_trunks(canopy, canopy.trunks, segments, grown)[tile.owned]
    # Where the terrain is a guess, so is breast height.
    trunk[np.isnan(terrain.known.nearest(canopy.points[segments.tops[tile.owned]]))] = -1
    dbh = 100 * take_or(canopy.trunks.diameters, trunk, np.nan)
    return {
        "dbh_cm": dbh,
        "dbh_source": np.where(np.isnan(dbh), "", "measured").astype(object),
        "stem_x": take_or(canopy.trunks.cylinders[:, X], trunk, np.nan) + tile.corner[0] - NUDGE,
        "stem_y": take_or(canopy.trunks.cylinders[:, Y], trunk, np.nan) + tile.corner[1] - NUDGE,
    }


def _match_trunks(canopy: Canopy, trunks: Trunks, segments: Segments, grown: bool) -> np.ndarray:
    """Return the index of each tree's trunk, or -1.

    A tree's trunk is among the tree's points or leads to its top, and is fit to carry the tree.
    """
    from scipy.spatial import KDTree

    cylinders, tops = trunks.cylinders, canopy.points[segments.tops]
    low = np.flatnonzero(canopy.points[:, 2] < _LOW_POINTS)
    feet = axis_at(cylinders, np.full(len(cylinders), _FOOT_HEIGHT))
    low_index = KDTree(canopy.points[low] * _SEARCH_SCALE)
    nearest = low_index.query(feet * _SEARCH_SCALE, distance_upper_bound=_OWNER_DISTANCE)[1]
    owner = np.append(segments.labels[low], -1)[nearest]
    top_index, trunk_index = KDTree(tops[:, :2]), KDTree(cylinders[:, [X, Y]])
    pairs = top_index.sparse_distance_matrix(trunk_index, _MAX_TOP_DISTANCE, output_type="ndarray")
    tree, trunk = pairs["i"], pairs["j"]
    height, owns, certain = tops[tree, 2], owner[trunk] == tree, trunks.is_certain[trunk]
    dx, dy, _ = (axis_at(cylinders[trunk], height) - tops[tree]).T
    offset = np.hypot(dx, dy) / (STEM_TOLERANCE + STEM_TOLERANCE_SLOPE * height)
    misfit = abs(np.log(height / (2 * cylinders[trunk, RADIUS] * _USUAL_SLENDERNESS)))
    leads_to_top = (offset < np.where(certain, 1, _MAX_DOUBTFUL_OFFSET)) & (misfit < _MAX_MISFIT)
    allowed = leads_to_top | (certain & owns)
    costs = offset + _MISFIT_COST * misfit
    # A method may list the bare foot of a trunk as a tree, but the trunk is the crown's above it.
    costs[owns & (misfit < _GOOD_MISFIT)] -= _OWNER_BONUS
    costs[certain] -= _CERTAIN_BONUS
    costs[np.isfinite(trunks.diameters[trunk]) & (misfit < _GOOD_MISFIT)] -= _MEASURED_BONUS
    costs[owns & grown] -= _GROWN_BONUS
    return pair_greedily(tree[allowed], trunk[allowed], costs[allowed], len(tops))
