"""Placing the top of a flat or broken crown, whose highest point says little.

Cones, paraboloids and domes about an upright axis all satisfy x² + y² = ax + by + c + dz + ez².
So five cells of a crown's surface give a shape, and RANSAC keeps the one that most cells are on.
"""

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.canopy import Canopy
from pc3d.grid import NUDGE
from pc3d.methods.cleanup import Segments
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

_FEWEST, _MOST = 24, 200  # cells
_TRIES = 100
_ON = 0.35  # metres from the shape
_CAP, _CLEAR = 0.75, 0.75  # a top is clear if all within so many metres of its height is so near


def place_tops(
    canopy: Canopy,
    segments: Segments,
    terrain: Terrain,
    wanted: np.ndarray,
    owners: np.ndarray,
    corner: np.ndarray,
) -> Columns:
    """The `x` and `y` of the `wanted` trees. `owners` has each cell's canopy tree, or -1."""
    cells, starts = sort_by(owners.ravel() + 1, len(segments.tops) + 2)
    tops = canopy.points[segments.tops[wanted]]
    places = tops[:, :2].astype(float)
    for at, tree in enumerate(wanted):
        own = cells[starts[tree + 1] : starts[tree + 2]]
        if len(own) < _FEWEST:
            continue
        surface = np.r_[tops[at, None], canopy.chm.centres(own)]
        surface[:, 2] += terrain.z.bilinear(surface)
        surface = (surface[1:] - surface[0]).astype(float).round(3)
        if np.hypot(*surface[surface[:, 2] > -_CAP, :2].T).max(initial=0) > _CLEAR:
            places[at] += find_axis(surface[:: -(-len(own) // _MOST)])
    return dict(zip("xy", (places + corner - NUDGE).T, strict=True))


def find_axis(surface: np.ndarray) -> np.ndarray:
    """The x, y of the axis of a crown's (n, 3) surface, or 0, 0 if no shape fits half of it."""
    x, y, z = surface.T
    terms, square = np.c_[x, y, np.ones(len(z)), z, z * z], x * x + y * y

    def fitted(weights: np.ndarray) -> np.ndarray:
        weighted = terms.T * weights[:, None]
        return np.linalg.solve(weighted @ terms + 1e-6 * np.eye(5), weighted @ square[:, None])[
            ..., 0
        ]

    def closeness(shapes: np.ndarray) -> np.ndarray:
        a, b, _, d, e = shapes.T[:, :, None]
        steepness = (2 * x - a) ** 2 + (2 * y - b) ** 2 + (d + 2 * e * z) ** 2 + 1e-9
        return (1 - (shapes @ terms.T - square) ** 2 / steepness / _ON**2).clip(0)

    chosen = np.zeros((_TRIES, len(z)))
    np.put_along_axis(chosen, np.random.default_rng(0).integers(len(z), size=(_TRIES, 5)), 1, 1)
    shapes = fitted(chosen)
    for _ in range(3):
        scores = closeness(shapes)
        shapes = fitted(scores[None, scores.sum(1).argmax()])
    axis, widening = shapes[0, :2] / 2, shapes[0, 3] + 2 * shapes[0, 4] * z.mean() < 0
    central = np.hypot(*(axis - surface[:, :2].mean(0))) < 0.7 * np.sqrt(x.var() + y.var())
    return axis * (widening and central and (closeness(shapes) > 0).mean() > 0.5)
