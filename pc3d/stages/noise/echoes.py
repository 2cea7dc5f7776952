"""Measures how many false echoes lie under a survey's ground, before the ground is known.

A Hough transform finds the lowest thin sheet of points in small squares from all over the survey.
That sheet may be foliage. The points under it are false echoes only if they lie at random, which
neither ground nor plants do.
"""

from functools import partial

import numpy as np

from pc3d.engine.runners import Runner
from pc3d.engine.sampling import sample_blocks
from pc3d.engine.store import USABLE, Store, block_corners
from pc3d.engine.survey import Survey
from pc3d.grid import power_of_two
from pc3d.point_classes import UNUSED
from pc3d.voxels import BLOCK

_SQUARES = 32  # that are searched at most
_CLEAN_SHEETS = 14  # if so many sheets have no echoes under them, the search ends
_MIN_NOISY = 4, 0.15  # the number and the share of the sheets that must have echoes under them
_SQUARE_SPACINGS = 16  # the side of a square, in point spacings
_MAX_POINTS = 500  # of a square that take part in the search
_SLOPES = np.linspace(-1, 1, 17, dtype=np.float32)  # rise over run, eastwards and northwards
_SLICE = 0.25  # metres; a sheet is two slices thick
_SEARCHED = 48  # metres over and under a square's median elevation
_FLANK = 8  # slices over and under a sheet, with which the sheet is compared
_MIN_CONTRAST = 7  # standard deviations by which a sheet exceeds its denser flank
_ECHO_DEPTHS = 1.25, 32  # metres under a sheet; nearer points may be hollows in the ground
_MIN_SPREAD = 3  # metres of depth that the echoes are taken to fill at least
_MIN_ECHOES = 6  # in a square; fewer cannot show that they lie at random
_BINS = 3  # along a square's side, in which pairs of echoes are counted; a bin is 1 m deep
_MAX_CLUMPING = 1.4  # times the pairs that points at random would have


def measure_echo_rate(survey: Survey, runner: Runner) -> float:
    """Return the usual number of points per m3 under the ground, which is 0 in a clean survey."""
    store = survey.store
    if not len(runs := store.runs[store.runs[:, USABLE] > 0]):
        return 0.0
    sample = store.subset(sample_blocks(runs, 0, _SQUARES, _SQUARES))
    return runner.run(partial(_rate_of_sample, sample, survey.profile.spacing))


def _rate_of_sample(store: Store, spacing: float) -> float:
    side = int(power_of_two(_SQUARE_SPACINGS * spacing, 8, BLOCK))
    offsets = np.mgrid[:BLOCK:side, :BLOCK:side].reshape(2, -1).T
    corners = (np.unique(block_corners(store.runs), axis=0)[:, None] + offsets).reshape(-1, 2)
    rates, searched = [], 0
    for corner in np.random.default_rng(0).permutation(corners):
        points = store.fetch_square(corner, side)
        xyz = _distinct(points.xyz[points.roles != UNUSED])
        if len(xyz) < (side / spacing) ** 2 / 4:  # the square lies on the survey's edge
            continue
        searched += 1
        if (depths := _depths_under_sheet(xyz)) is not None:
            rates.append(_rate_if_random(xyz, depths, side))
        if searched == _SQUARES or (len(rates) == _CLEAN_SHEETS and not any(rates)):
            break
    noisy = [rate for rate in rates if rate]
    is_noisy = len(noisy) >= max(_MIN_NOISY[0], _MIN_NOISY[1] * len(rates))
    return float(np.median(noisy)) if is_noisy else 0.0


def _distinct(xyz: np.ndarray) -> np.ndarray:
    """Return the distinct points, sorted. `np.unique` on rows is several times slower."""
    xyz = xyz.take(np.lexsort(xyz.T[::-1]), axis=0)
    return xyz[np.diff(xyz, axis=0, prepend=np.float32("nan")).any(1)]


def _depths_under_sheet(points: np.ndarray) -> np.ndarray | None:
    """Return each point's depth under the lowest sheet, or None if the points have no sheet."""
    points = points - np.append(points[:, :2].mean(0), np.median(points[:, 2]))
    x, y, z = points[:: len(points) // _MAX_POINTS + 1].T
    tilts = np.stack(np.meshgrid(_SLOPES, _SLOPES), -1).reshape(-1, 2)
    rises = (z - tilts[:, :1] * x - tilts[:, 1:] * y).clip(-_SEARCHED, _SEARCHED)
    lowest, margin = np.floor(rises.min()), _FLANK + 2
    levels = ((rises - lowest) / _SLICE).astype(int) + margin
    size = levels.max() + margin + 1
    bins = (levels + size * np.arange(len(tilts))[:, None]).ravel()
    sums = np.bincount(bins, minlength=size * len(tilts)).reshape(-1, size).cumsum(1, np.float32)
    bottoms, tops = sums[:, _FLANK:-margin], sums[:, margin:-_FLANK]
    flanks = np.maximum(bottoms - sums[:, : -margin - _FLANK], sums[:, margin + _FLANK :] - tops)
    flanks *= 2 / _FLANK
    contrast = (tops - bottoms - flanks) / np.sqrt(flanks + 1)
    if not len(found := np.flatnonzero(contrast.max(0) > _MIN_CONTRAST)):
        return None
    nearby = contrast[:, found[0] : found[0] + _FLANK]
    tilt, level = np.unravel_index(nearby.argmax(), nearby.shape)
    return lowest + (found[0] + level) * _SLICE + points[:, :2] @ tilts[tilt] - points[:, 2]


def _rate_if_random(points: np.ndarray, depths: np.ndarray, side: int) -> float:
    """Return the points per m3 under a square's sheet, or 0 if they are few or clumped."""
    is_deep = (depths > _ECHO_DEPTHS[0]) & (depths < _ECHO_DEPTHS[1])
    depths, count = depths[is_deep] - _ECHO_DEPTHS[0], is_deep.sum()
    if count < _MIN_ECHOES:
        return 0.0
    spread = max(2 * depths.mean(), _MIN_SPREAD)
    bins = np.c_[points[is_deep, :2] * (_BINS / side), depths].astype(int)
    sizes = np.bincount(bins @ [1, _BINS, _BINS**2])
    pairs_by_chance = count * (count - 1) / (_BINS**2 * spread)
    is_random = (sizes * (sizes - 1)).sum() < _MAX_CLUMPING * pairs_by_chance
    return float(count / (side**2 * spread)) if is_random else 0.0
