"""Labels for points, from crown polygons or boxes that were drawn from above."""

import numpy as np
import shapely

from pc3d.grid import Raster, cell_indices, dilate, group_argmax, take_or
from pc3d.training.segmenter.targets import NO_CENTRE, UNLABELLED

_CORE = 0.6  # the share of an outline's half width in which its tree's top is sought
_UPPER_CROWN = 0.55  # of the top's height; a covered point below this may be another tree's
_LOWEST_SKIRT = 0.3  # of the top's height; an open point below this is undergrowth
_OPEN_DEPTH = 2  # metres under the canopy's surface within which a point is open


def label_inside_outlines(
    points: np.ndarray, outlines: np.ndarray, is_complete: bool = False
) -> np.ndarray:
    """Give each point to the outline that it is most central in, if it is in that crown's storey.

    `is_complete` says that every crown was drawn, so that no centre lies outside the outlines.
    """
    inside, tree = shapely.STRtree(outlines).query(shapely.points(points[:, :2]), "intersects")
    bounds, height = shapely.bounds(outlines)[tree], points[inside, 2].astype(np.float32)
    middle, half = (bounds[:, 2:] + bounds[:, :2]) / 2, (bounds[:, 2:] - bounds[:, :2]) / 2
    outward = np.hypot(*((points[inside, :2] - middle) / half).T)
    # A taller neighbour may reach into the outline, but seldom into its core.
    central = np.where(outward < _CORE, height, np.float32(0))
    top = central[group_argmax(tree.astype(np.int32), len(outlines), central)[tree]]
    is_open = _depths(points)[inside] < _OPEN_DEPTH
    lowest = np.where(is_open, _LOWEST_SKIRT, _UPPER_CROWN) * top
    fits = (height < 1.1 * top + 0.5) & (height > lowest)
    best = group_argmax(
        inside[fits].astype(np.int32), len(points), -outward[fits].astype(np.float32)
    )
    return np.append(tree[fits] + 1, NO_CENTRE if is_complete else UNLABELLED)[best]


def _depths(points: np.ndarray) -> np.ndarray:
    local = (points - [*points[:, :2].min(0), 0]).astype(np.float32)
    shape = int(2 * local[:, 1].max()) + 1, int(2 * local[:, 0].max()) + 1
    highest = group_argmax(cell_indices(local, shape, 0.5), shape[0] * shape[1], local[:, 2])
    return (
        Raster(dilate(take_or(local[:, 2], highest, 0).reshape(shape)), 0.5).nearest(local)
        - local[:, 2]
    )
