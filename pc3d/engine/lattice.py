"""Recognising a canopy height model among clouds whose points lie on a regular lattice.

A closed canopy shows too little ground for the usual test of whether Z is already a height. A
canopy height model must also be told from a surface model of low land, whose values are alike.
"""

import numpy as np

from pc3d.tree_table import MAX_TREE_HEIGHT

_LOWEST = -3  # metres; a canopy height model holds no lower value
_HIGHEST_VALLEY = 35  # metres; if the lowest points of most cells are higher, they are on a hill
_FLAT = 0.5  # metres of relief in a cell of bare ground
_LEVEL = 1  # metres from zero within which bare ground must lie
_PATCH = 400  # neighbouring points whose spacing is measured
_UNEVEN = 0.02  # the share by which the distance between neighbours varies on a lattice
_ROUNDING = 0.004  # metres by which that distance varies in a file that stores millimetres


def is_canopy_height_model(
    xyz: np.ndarray, sizes: np.ndarray, bottoms: np.ndarray, tops: np.ndarray
) -> bool:
    """Judge a sample of a lattice, given the count, least Z and greatest Z in each of its cells."""
    low, high = np.percentile(xyz[:, 2], [0.05, 99.95])
    if low < _LOWEST or high > MAX_TREE_HEIGHT:
        return False
    bare = bottoms[(tops - bottoms < _FLAT) & (sizes > sizes.max() / 2)]
    is_level = not len(bare) or np.percentile(abs(bare), 75) < _LEVEL
    return bool(is_level and np.median(bottoms) < _HIGHEST_VALLEY)


def is_lattice(xy: np.ndarray) -> bool:
    """Return whether (n, 2) points are evenly spaced, as the cells of a raster are."""
    if len(xy) < 2:
        return False
    squares = ((xy - xy[len(xy) // 2]) ** 2).sum(1)
    nearby = xy[np.argpartition(squares, min(_PATCH, len(xy) - 1))[:_PATCH]] @ np.array([1, 1j])
    distances = np.partition(abs(nearby[:, None] - nearby), 1, axis=1)[:, 1]
    low, high = np.percentile(distances, [10, 80])
    return bool(high < (1 + _UNEVEN) * low + _ROUNDING and low > 2 * _ROUNDING)
