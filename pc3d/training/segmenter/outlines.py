"""Labels for points, from crown polygons or boxes that were drawn from above."""

import numpy as np
import shapely

from pc3d.grid import dilate, group_argmax, locate_tops, take_or
from pc3d.training.segmenter.targets import NO_CENTRE, UNLABELLED

_CORE = 0.6  # the share of an outline's half width in which its tree's top is sought
_UPPER_CROWN = 0.55  # of the top's height; a covered point below this may be another tree's
_LOWEST_SKIRT = 0.3  # of the top's height; an open point below this is undergrowth
_MAX_RISE = 1.1  # of the top's height; a point above this, with the margin, is a taller neighbour's
_RISE_MARGIN = 0.5  # metres
_OPEN_DEPTH = 2  # metres under the canopy's surface, within which a point is open
_CELL = 0.5  # metres, of the raster of the canopy's surface


def label_inside_outlines(
    points: np.ndarray, outlines: np.ndarray, is_complete: bool = False
) -> np.ndarray:
    """Give each point to the outline in which it is most central, if its height fits that crown.

    `is_complete` says that every crown was drawn, so that no centre lies outside the outlines.
    """
    inside, tree = shapely.STRtree(outlines).query(shapely.points(points[:, :2]), "intersects")
    has_area = shapely.area(outlines)[tree] > 0  # a box of zero width has no core, so no points
    inside, tree = inside[has_area], tree[has_area]
    bounds, height = shapely.bounds(outlines)[tree], points[inside, 2].astype(np.float32)
    middle, half_width = (bounds[:, 2:] + bounds[:, :2]) / 2, (bounds[:, 2:] - bounds[:, :2]) / 2
    outward = np.linalg.norm((points[inside, :2] - middle) / half_width, axis=1)
    # A taller neighbour may reach into the outline, but seldom into the outline's core.
    core_height = np.where(outward < _CORE, height, np.float32(0))
    top = core_height[group_argmax(tree.astype(np.int32), len(outlines), core_height)[tree]]
    is_open = _depths_under_surface(points)[inside] < _OPEN_DEPTH
    lowest = np.where(is_open, _LOWEST_SKIRT, _UPPER_CROWN) * top
    fits = (height < _MAX_RISE * top + _RISE_MARGIN) & (height > lowest)
    best = group_argmax(inside[fits].astype(np.int32), len(points), -outward[fits].astype("f4"))
    return take_or(tree[fits] + 1, best, NO_CENTRE if is_complete else UNLABELLED)


def _depths_under_surface(points: np.ndarray) -> np.ndarray:
    local = (points - [*points[:, :2].min(0), 0]).astype(np.float32)
    east, north = local[:, :2].max(0).astype(int) + 1
    cells, highest = locate_tops(local, (north, east), _CELL)
    return dilate(take_or(local[:, 2], highest, 0)).take(cells) - local[:, 2]
