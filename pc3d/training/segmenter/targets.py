"""The targets that the segmenter's network should predict, given the tree of each point."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import Raster, dilate, group_argmax, locate_tops, take_or
from pc3d.methods.learned import outputs
from pc3d.methods.learned.features import CELL, Features
from pc3d.methods.learned.outputs import HEAT, SEED_LOG_HEIGHT, SEED_LOG_RADIUS

CROP = 40  # metres along the side of a training crop

# A point's label is a tree counted from 1, or one of these codes.
UNLABELLED = 0  # nothing is known
NOT_TREE = -1  # a shrub, a roof, a wire or a rock
NO_CENTRE = -2  # outside every crown of a plot in which all crowns were drawn

_MIN_POINTS = 4  # a tree with fewer points in a crop is not taught
_OPEN_ABOVE = 0.88  # a top above this share of the surface at its centre is in the open
_OPEN_MARGIN = 0.5  # metres by which such a top may fall short of that share
_SHADED_BELOW = 0.85  # a top below this share of the canopy within 1 m is shaded; some are both
_MIN_SQUARED_RADIUS = 0.15  # square metres added to every crown, so that no radius is zero
_NOT_TREE_WEIGHT = 0.5  # of the points that are no tree, compared with a tree of as many points
_SIGMA = 0.2  # metres: the width of the Gaussian on the centre of the smallest crown
_SIGMA_PER_RADIUS = 0.14  # the metres by which that width grows for each metre of crown radius


@dataclass(frozen=True)
class CrownSizes:
    """The measurements of labelled trees, with one row for each label from 0."""

    centres: np.ndarray  # (m, 2)
    heights: np.ndarray
    radii: np.ndarray
    sizes: np.ndarray  # the number of points


def measure_crowns(points: np.ndarray, labels: np.ndarray) -> CrownSizes:
    """Return the centre, height and radius of each labelled tree."""
    tree, count = np.maximum(labels, 0), labels.max(initial=0) + 1
    heights = take_or(points[:, 2], group_argmax(tree, count, points[:, 2]), 1)
    # The upper crown fixes the centre, because the lower crown is lopsided and often hidden.
    weights = (points[:, 2] / heights[tree]) ** 2
    total = np.bincount(tree, weights, count).clip(1e-9)
    x, y = points[:, 0].astype(float), points[:, 1].astype(float)
    east, north, squares = (
        np.bincount(tree, weights * values, count) / total for values in (x, y, x * x + y * y)
    )
    radii = np.sqrt(2 * (squares - east**2 - north**2) + _MIN_SQUARED_RADIUS)
    return CrownSizes(np.c_[east, north], heights, radii, np.bincount(tree, minlength=count))


def point_weights(labels: np.ndarray, crowns: CrownSizes) -> np.ndarray:
    """Return each point's weight in the loss. Small trees count for more than their points."""
    weights = (crowns.sizes >= _MIN_POINTS) / np.sqrt(crowns.sizes.clip(1))
    not_trees = labels == NOT_TREE
    weights[UNLABELLED] = 0
    not_tree_weight = _NOT_TREE_WEIGHT / np.sqrt(not_trees.sum() + 10)
    return np.where(not_trees, not_tree_weight, weights[np.maximum(labels, 0)])


def point_targets(points: np.ndarray, labels: np.ndarray, crowns: CrownSizes) -> np.ndarray:
    """Return (n, POINT_OUTPUTS), with the offsets measured from the points themselves."""
    tree, targets = np.maximum(labels, 0), np.zeros((len(points), outputs.POINT_OUTPUTS), "f4")
    targets[:, :2] = crowns.centres[tree] - points[:, :2]
    targets[:, outputs.LOG_RISE] = np.log(crowns.heights[tree] / points[:, 2])
    targets[:, outputs.LOG_RADIUS] = np.log(crowns.radii[tree])
    targets[:, outputs.IS_TREE] = labels > 0
    return targets


def map_targets(crowns: CrownSizes, features: Features) -> np.ndarray:
    """Return (CELL_OUTPUTS, STOREYS, rows, columns): a Gaussian on each centre, with its sizes."""
    visible = np.flatnonzero(crowns.sizes[1:] >= _MIN_POINTS) + 1
    trees = np.c_[crowns.centres, crowns.heights, crowns.radii][visible].astype(np.float32)
    cover, near = (Raster(grid, CELL).nearest(trees) for grid in (features.surface, features.near))
    is_open = trees[:, 2] >= _OPEN_ABOVE * cover - _OPEN_MARGIN
    is_shaded = trees[:, 2] < _SHADED_BELOW * near
    maps = np.zeros((outputs.CELL_OUTPUTS, outputs.STOREYS, *features.near.shape), np.float32)
    _draw_gaussians(trees[is_open], outputs.OPEN, maps)
    _draw_gaussians(trees[is_shaded], outputs.SHADED, maps)
    maps[SEED_LOG_HEIGHT] -= np.log(features.near + outputs.LOWEST_CANOPY)
    return maps


def known_cells(
    points: np.ndarray, labels: np.ndarray, features: Features, shows_understory: bool
) -> np.ndarray:
    """Return (STOREYS, rows, columns): 1 where the labels say whether a centre is there."""
    known = np.ones((outputs.STOREYS, *features.near.shape), np.float32)
    if (labels == UNLABELLED).any():
        _, highest = locate_tops(points, (CROP, CROP), CELL)
        heights = take_or(points[:, 2], highest, 0)
        unlabelled = take_or(labels == UNLABELLED, highest, False)
        labelled_top = dilate(np.where(unlabelled, 0, heights))
        known[:] = dilate(np.where(unlabelled, heights, 0)) <= labelled_top
    if not shows_understory:
        known[outputs.SHADED] = 0
    return known


@serial
def _draw_gaussians(trees: np.ndarray, storey: int, maps: np.ndarray) -> None:
    rows, columns = maps.shape[2:]
    for tree in range(len(trees)):
        x, y, radius = trees[tree, 0] / CELL, trees[tree, 1] / CELL, trees[tree, 3]
        sigma = (_SIGMA + _SIGMA_PER_RADIUS * radius) / CELL
        for row in range(max(int(y - 3 * sigma), 0), min(int(y + 3 * sigma) + 1, rows)):
            for column in range(max(int(x - 3 * sigma), 0), min(int(x + 3 * sigma) + 1, columns)):
                heat = math.exp(-((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2) / (2 * sigma**2))
                if heat > maps[HEAT, storey, row, column]:
                    maps[HEAT, storey, row, column] = heat
                    maps[SEED_LOG_RADIUS, storey, row, column] = math.log(radius)
                    maps[SEED_LOG_HEIGHT, storey, row, column] = math.log(trees[tree, 2])
