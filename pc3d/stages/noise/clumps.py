"""Finds dense clumps of false points under the ground, such as mirror images and false matches.

The lowest points of the columns around a place say where the ground should be. If a sheet of points
is really there, with next to nothing just under it, then all that lies deeper is false.
"""

import math

import numpy as np

from cuda_ops.kernel import serial
from pc3d.stages.noise.background import Histogram, slice_of

_DISTANCES = 2, 4, 8, 12  # metres to the columns that predict the ground
_PASSES = 4  # in each pass, a wide clump loses its rim
_MAX_COLUMN = 16  # metres; the wider columns of a sparse cloud predict nothing
_MIN_DEPTH = 1.5  # metres from the predicted ground down to a column's lowest point
_CLEARANCE = 0.75  # metres under the predicted ground at which the false points start
_TOLERANCE = 0.25  # metres within which two predictions agree
_TOLERANCE_PER_METRE = 0.05  # metres more for each metre to the columns that predict
_MIN_AGREEING = 3, 0.45  # the number and the share of the predictions that must agree
_MIN_DEEP_SHARE = 0.6  # of the predictions, that must be so high; at a cliff half of them are
_MIN_SHEET = 5  # points in the two slices from the predicted ground up
_MAX_UNDER_SHEET = 0.2  # times the sheet's points, in the slice under the sheet
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)


def find_sunken(histogram: Histogram, floors: np.ndarray) -> np.ndarray:
    """Return a mask of the histogram's points that lie under a sheet of ground."""
    if histogram.cell > _MAX_COLUMN:
        return np.zeros(len(histogram.points), bool)
    z, ground = histogram.points[:, 2], floors
    steps = np.unique([math.ceil(distance / histogram.cell) for distance in _DISTANCES])
    tolerances = _TOLERANCE + _TOLERANCE_PER_METRE * histogram.cell * steps
    margin, predictions = 2 * steps[-1], np.empty(2 * len(_DIRECTIONS), np.float32)
    for _ in range(_PASSES):
        padded, ground = np.pad(ground, margin, constant_values=np.nan), ground.copy()
        if not _raise_floors(histogram.counts, padded, steps, tolerances, predictions, ground):
            break
    if not (is_raised := ground > floors).any():
        return np.zeros(len(z), bool)
    return z < np.where(is_raised, ground - _CLEARANCE, -np.inf).take(histogram.columns)


@serial
def _raise_floors(
    counts: np.ndarray,
    padded: np.ndarray,
    steps: np.ndarray,
    tolerances: np.ndarray,
    predictions: np.ndarray,
    floors: np.ndarray,
) -> bool:
    """Raise each column's floor to a sheet at the predicted ground. Return whether any rose."""
    margin, any_rose = 2 * steps[-1], False
    for row in range(floors.shape[0]):
        for column in range(floors.shape[1]):
            r, c, least = row + margin, column + margin, floors[row, column] + _MIN_DEPTH
            for i in range(0 if np.isnan(least) else len(steps)):
                count = deep = 0
                for north, east in _DIRECTIONS:
                    dr, dc = north * steps[i], east * steps[i]
                    near = padded[r + dr, c + dc]
                    between = (near + padded[r - dr, c - dc]) / 2
                    for z in between, 2 * near - padded[r + 2 * dr, c + 2 * dc]:
                        predictions[deep] = z
                        count, deep = count + (not np.isnan(z)), deep + (z > least)
                if deep <= _MIN_DEEP_SHARE * count:
                    continue
                needed = max(_MIN_AGREEING[0], _MIN_AGREEING[1] * count)
                ground = _consensus(predictions[:deep], tolerances[i], needed)
                if not np.isnan(ground) and _is_sheet(counts[row, column], ground):
                    floors[row, column], any_rose = ground, True
                    break
    return any_rose


@serial
def _consensus(values: np.ndarray, tolerance: float, needed: float) -> float:
    """Return the mean of the most values that agree with one value, or NaN if they are too few."""
    most, mean = 0, np.nan
    for value in values:
        count, total = 0, 0.0
        for other in values:
            if abs(other - value) < tolerance:
                count, total = count + 1, total + other
        if count > most and count >= needed:
            most, mean = count, total / count
    return mean


@serial
def _is_sheet(counts: np.ndarray, z: float) -> bool:
    sheet = int(counts[slice_of(z)]) + counts[slice_of(z + 1)]
    return sheet >= _MIN_SHEET and counts[slice_of(z - 1 - _TOLERANCE)] < _MAX_UNDER_SHEET * sheet
