"""Places the top of a flat or broken crown, whose highest point says little about its centre.

Cones, paraboloids and domes about an upright axis all satisfy x² + y² = ax + by + c + dz + ez².
So five cells of a crown's surface give a shape, and RANSAC keeps the shape that most cells are on.
"""

import math

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.canopy import Canopy
from pc3d.engine.tile import Tile
from pc3d.grid import NUDGE
from pc3d.methods.cleanup import Segments
from pc3d.stages.attributes.stage import CrownMap
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

_MIN_CELLS = 24  # a smaller crown keeps its highest point as its top
_MAX_CELLS = 200  # a larger crown is thinned to this many
_TIP_DEPTH = 0.75  # metres under the highest point that count as the crown's tip
_MAX_TIP_RADIUS = 0.75  # metres; a crown with a narrower tip keeps its highest point as its top
_TRIALS = 100  # of RANSAC
_REFITS = 3  # of the best shape, to the cells that are on it
_INLIER_DISTANCE = 0.35  # metres from a shape within which a cell is on the shape
_MIN_INLIER_SHARE = 0.5  # of the cells, for a shape to be accepted
_MAX_OFF_CENTRE = 0.7  # from the cells' centroid to the axis, in root mean square radii


def place_tops(tile: Tile) -> Columns:
    """Return the `x` and `y` of the tile's own trees."""
    canopy, segments, terrain = tile.get(Canopy), tile.get(Segments), tile.get(Terrain)
    cells, starts = sort_by(tile.get(CrownMap).trees.values.ravel() + 1, len(segments.tops) + 2)
    tops = canopy.points[segments.tops[tile.owned]]
    xy = tops[:, :2].astype(float)
    for row, tree in enumerate(tile.owned):
        crown = cells[starts[tree + 1] : starts[tree + 2]]
        if len(crown) < _MIN_CELLS:
            continue
        surface = np.r_[tops[row, None], canopy.chm.centres(crown)]
        surface[:, 2] += terrain.z.bilinear(surface)
        surface = (surface[1:] - surface[0]).astype(float).round(3)
        tip = surface[surface[:, 2] > -_TIP_DEPTH]
        if np.hypot(tip[:, 0], tip[:, 1]).max(initial=0) > _MAX_TIP_RADIUS:
            xy[row] += find_axis(surface[:: math.ceil(len(crown) / _MAX_CELLS)])
    return dict(zip("xy", (xy + tile.corner - NUDGE).T, strict=True))


def find_axis(surface: np.ndarray) -> np.ndarray:
    """Return the x and y of the axis of a crown's (n, 3) surface, or 0, 0 if no shape fits."""
    x, y, z = surface.T
    terms, radius_squared = np.c_[x, y, np.ones(len(z)), z, z * z], x * x + y * y

    def fit_shapes(weights: np.ndarray) -> np.ndarray:
        """Return the five coefficients that fit best for each row of the cells' weights."""
        weighted = terms.T * weights[:, None]
        normal = weighted @ terms + 1e-6 * np.eye(5)
        return np.linalg.solve(normal, weighted @ radius_squared[:, None])[..., 0]

    def inlier_weights(shapes: np.ndarray) -> np.ndarray:
        """Return how near each cell is to each shape, from 1 on the shape to 0 for an outlier."""
        a, b, _, d, e = shapes.T[:, :, None]
        gradient_squared = (2 * x - a) ** 2 + (2 * y - b) ** 2 + (d + 2 * e * z) ** 2 + 1e-9
        distance_squared = (shapes @ terms.T - radius_squared) ** 2 / gradient_squared
        return (1 - distance_squared / _INLIER_DISTANCE**2).clip(0)

    weights = np.zeros((_TRIALS, len(z)))
    np.put_along_axis(weights, np.random.default_rng(0).integers(len(z), size=(_TRIALS, 5)), 1, 1)
    shapes = fit_shapes(weights)
    for _ in range(_REFITS):
        weights = inlier_weights(shapes)
        shapes = fit_shapes(weights[None, weights.sum(1).argmax()])
    axis, widens_downwards = shapes[0, :2] / 2, shapes[0, 3] + 2 * shapes[0, 4] * z.mean() < 0
    off_centre = np.linalg.norm(axis - surface[:, :2].mean(0))
    is_central = off_centre < _MAX_OFF_CENTRE * np.sqrt(x.var() + y.var())
    fits = (inlier_weights(shapes) > 0).mean() > _MIN_INLIER_SHARE
    return axis if widens_downwards and is_central and fits else np.zeros(2)
