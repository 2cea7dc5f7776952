"""Finds the bodies that float over the forest and are no crowns: fog, smoke, birds and haze.

A body stays if the ground or another body that stays is close under it. Any other body stays only
if it looks like a crown, however high it is.
"""

import numpy as np

from pc3d.grid import Extent, dilate
from pc3d.stages.noise.layers import COLUMN, HIGH, LOW, WEIGHT, Layers, find_layers
from pc3d.stages.noise.shapes import Shapes, measure_shapes
from pc3d.tree_table import MAX_TREE_HEIGHT

_MAX_GAP = 5  # metres of air between a body and what holds it
_TIP_POINTS = 2, 60  # a body of so many points is more than a stray, but too small to show a shape
_MAX_TIP_GAP = 8  # metres of air under such a body, since a thin stem gives few returns
_MIN_CLUMP = 4  # points
_BARE_STEM = 15  # metres; a clump may start this high with nothing seen under it

_MIN_CROWN_AREA = 3  # m2
_MIN_OPACITY = 0.2  # the share of the returns that even a leafless crown takes
_MIN_RELIEF = 0.5  # rise over run; a bank of fog rolls more gently than crowns do
_MIN_DOME = 0.25  # metres that a flat crown falls for each metre from its centre
_MIN_DENSE_OPACITY = 0.5  # of a crown or canopy that shows no more than a dome or a sharp top
_MAX_ROOF_SCATTER = 0.2  # metres; so sharp a surface is solid, and is no noise
_MAX_SKEW = -0.5  # returns crowd at the top of foliage, and trail off downwards
_MIN_ALONE = 0.65  # of a roof, or of a canopy in photogrammetry, has nothing seen under it
_MAX_CANOPY_GAP = 15  # metres over the trees around it, up to which a flat body can be canopy
_MIN_FOREST_HEIGHT = 5  # metres


def find_floating(
    points: np.ndarray, elevations: np.ndarray, weights: np.ndarray, extent: Extent, spacing: float
) -> np.ndarray:
    """Return a mask of the noise among (n, 3) normalised points. A weight of 0 leaves one out."""
    is_noise = points[:, 2] > MAX_TREE_HEIGHT
    weights = weights * ~is_noise
    layers = find_layers(points, weights, extent, spacing)
    stays = _add_held(layers, np.zeros(layers.bodies.max(initial=-1) + 1, bool))
    if stays.all():
        return is_noise
    is_doubtful = np.zeros(len(layers.starts), bool)
    is_doubtful[layers.table[~stays[layers.bodies], COLUMN].astype(int)] = True
    nearby = np.flatnonzero(is_doubtful.take(layers.columns) & (weights > 0))
    bodies = layers.bodies.take(layers.of_points(points[:, 2], nearby))
    xyz = np.c_[points[nearby, :2], elevations.take(nearby)]
    doubtful = np.where(stays[bodies], -1, bodies)
    shapes = measure_shapes(xyz, weights[nearby], doubtful, len(stays), spacing)
    stays = _add_held(layers, stays | _are_crowns(shapes, _are_far_over_trees(layers, stays)))
    is_noise[nearby] = ~stays[bodies]
    return is_noise


def _add_held(layers: Layers, stays: np.ndarray) -> np.ndarray:
    """Return `stays` with the bodies that are mostly close over the ground or over those bodies."""
    bodies, lows, weights = layers.bodies, layers.table[:, LOW], layers.table[:, WEIGHT]
    sizes = np.bincount(bodies, weights)
    is_tip = (sizes >= _TIP_POINTS[0]) & (sizes <= _TIP_POINTS[1])
    needed = lows - np.where(is_tip, _MAX_TIP_GAP, _MAX_GAP)[bodies]
    needed[(sizes >= _MIN_CLUMP)[bodies] & (lows < _BARE_STEM)] = -1
    while True:
        held = np.bincount(bodies, weights * (_support(layers, stays) > needed)) > sizes / 2
        if not (held & ~stays).any():
            return stays
        stays = stays | held


def _support(layers: Layers, stays: np.ndarray) -> np.ndarray:
    """Return for each layer the top of the bodies that stay, in its column and those around."""
    columns, tops = layers.table[:, COLUMN].astype(int), np.zeros(layers.shape, np.float32)
    np.maximum.at(tops.ravel(), columns, (layers.table[:, HIGH] + 1) * stays[layers.bodies])
    return dilate(tops).take(columns)


def _are_far_over_trees(layers: Layers, stays: np.ndarray) -> np.ndarray:
    """Return whether each body is far over most of what is seen around it, and that is forest."""
    support = _support(layers, stays)
    is_far = (support > _MIN_FOREST_HEIGHT) & (layers.table[:, LOW] - support > _MAX_CANOPY_GAP)
    return np.bincount(layers.bodies, is_far) > np.bincount(layers.bodies, support > 0) / 2


def _are_crowns(shapes: Shapes, is_far_over_trees: np.ndarray) -> np.ndarray:
    is_crown = (shapes.opacity > _MIN_OPACITY) & (shapes.relief > _MIN_RELIEF)
    is_dense = shapes.opacity > _MIN_DENSE_OPACITY
    is_crown |= is_dense & ((shapes.dome > _MIN_DOME) | (shapes.scatter < _MAX_ROOF_SCATTER))
    is_canopy = (is_dense & (shapes.skew < _MAX_SKEW)) | (shapes.alone > _MIN_ALONE)
    is_crown |= is_canopy & ~is_far_over_trees
    return is_crown & (shapes.area > _MIN_CROWN_AREA)
