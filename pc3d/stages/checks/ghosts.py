"""Recognising two clouds of one stand that do not line up, by correlating their foliage in 3D.

If one cloud holds both, every crown has a ghost at the same offset, so the cloud's autocorrelation
has one pair of peaks beside its centre. The rows of a plantation give many peaks.
"""

import itertools
import math

import numpy as np

from pc3d.stages.checks.cells import covered_area, fit_floor, point_spacing

WINDOW = 48  # metres along the side of the square that is matched

_MIN_SHIFT = 1.5  # metres across; many surveys are no more accurate, and no crown splits in two
_MIN_REPEAT = 2  # metres; within one crown, branches and sides repeat at smaller steps

_VOXEL = 0.5  # metres
_SHAPE = 96, 96, 48  # voxels; the foliage is folded into this box, which is quick to transform
_FINE, _COARSE = 0.7, 2  # voxels: the standard deviations that bound the detail which is matched
_FLOOR_CELL = 8  # metres
_FOLIAGE = 2  # metres above the floor; the ground matches itself at any shift
_MIN_COVER = 400  # m2 of crowns; two trees alone may be alike by chance
_MIN_FOLIAGE = 1500  # points; fewer may be no more than parallel wires
_SCAN_PATTERN = 4  # point spacings, within which the lines of a scan repeat the crowns' surface
_NOISE = 2.5  # standard deviations of the correlation, under which a peak is not looked at
_PEAK_RADIUS = 2  # metres
_MIN_LEAD = 2.3  # times as high as any other peak
_MIN_GHOST = 0.6  # of the central peak, less the voxels' matches with themselves; real stands: 0.35
_MIN_STACKED_GHOST = 0.8  # the same straight above, where tiers of branches reach 0.5

Shift = np.ndarray  # metres east, north and up


def shift_between(first: np.ndarray, second: np.ndarray) -> Shift | None:
    """Return how far one cloud lies across from another, unless they line up or do not match."""
    fixed, moved = _spectrum(first), _spectrum(second)
    if fixed is None or moved is None:
        return None
    shifts, heights = _peaks(_correlate(moved * fixed.conj()))
    best = _clear_best(shifts, heights, signs=[1])
    return shifts[best] if best is not None and _is_across(shifts)[best] else None


def ghost_shift(xyz: np.ndarray, multiple_returns: bool) -> Shift | None:
    """Return the offset at which a cloud holds every crown a second time, if it does."""
    if (spectrum := _spectrum(xyz)) is None:
        return None
    power = spectrum.real**2 + spectrum.imag**2
    # Each voxel matches itself, which adds the number of voxels to the power at every frequency.
    scores = _correlate(power - spectrum[0, 0, 0].real)
    shifts, heights = _peaks(scores)
    least = max(_MIN_REPEAT, _SCAN_PATTERN * point_spacing(xyz))
    is_across = np.hypot(shifts[:, 0], shifts[:, 1]) >= least
    searches = [(is_across, _MIN_GHOST)]
    # The returns of one pulse lie above each other, at a distance that the laser favours.
    if not multiple_returns:
        searches.append((is_across | (abs(shifts[:, 2]) >= least), _MIN_STACKED_GHOST))
    for is_apart, share in searches:
        best = _clear_best(shifts[is_apart], heights[is_apart], signs=[1, -1])
        if best is not None and heights[is_apart][best] > share * scores[0, 0, 0]:
            return shifts[is_apart][best]
    return None


def _is_across(shifts: np.ndarray) -> np.ndarray:
    return np.hypot(shifts[:, 0], shifts[:, 1]) >= _MIN_SHIFT


def _spectrum(xyz: np.ndarray) -> np.ndarray | None:
    """Return the Fourier transform of the voxels that hold foliage, or None if there are few."""
    if not len(xyz):
        return None
    foliage = xyz[fit_floor(xyz, _FLOOR_CELL).heights > _FOLIAGE]
    if len(foliage) < _MIN_FOLIAGE or covered_area(foliage) < _MIN_COVER:
        return None
    x, y, z = np.floor(foliage / _VOXEL).astype(np.int64).T
    columns = x % _SHAPE[0] * _SHAPE[1] + y % _SHAPE[1]
    voxels = np.sort(z * 2**16 + columns)
    z, columns = np.divmod(voxels[np.r_[True, np.diff(voxels) > 0]], 2**16)
    counts = np.bincount(columns * _SHAPE[2] + z % _SHAPE[2], minlength=math.prod(_SHAPE))
    # NumPy transforms in single precision, at twice the speed, only if it scales the result.
    return np.fft.rfftn(counts.astype(np.float32).reshape(_SHAPE), norm="forward") * counts.size


def _correlate(product: np.ndarray) -> np.ndarray:
    """Return the correlation whose spectrum is given, with a difference of Gaussians applied."""
    axes = np.ix_(*map(np.fft.fftfreq, _SHAPE[:2]), np.fft.rfftfreq(_SHAPE[2]))
    fine, coarse = (
        math.prod(np.exp(-2 * (np.pi * deviation * axis) ** 2).astype(np.float32) for axis in axes)
        for deviation in (_FINE, _COARSE)
    )
    return np.fft.irfftn(product * (fine - coarse), _SHAPE, (0, 1, 2))


def _peaks(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shifts and the heights of the local maxima that stand out of the noise."""
    high = np.flatnonzero(scores > _NOISE * scores[::3, ::3].std())
    places, heights = np.array(np.unravel_index(high, _SHAPE)), scores.take(high)
    for step in itertools.product((0, 1, -1), repeat=3):
        beside = np.ravel_multi_index(tuple(places + np.c_[[*step]]), _SHAPE, mode="wrap")
        is_peak = heights >= scores.take(beside)
        places, heights = places[:, is_peak], heights[is_peak]
    half = np.array(_SHAPE) // 2
    return ((places.T + half) % _SHAPE - half) * _VOXEL, heights


def _clear_best(shifts: np.ndarray, heights: np.ndarray, signs: list[int]) -> int | None:
    """Return the highest peak, unless another comes near to it in height."""
    if not len(heights):
        return None
    best = int(heights.argmax())
    # A peak that lies across has echoes above and below it, as the centre has.
    places = shifts[:, :2] if _is_across(shifts)[best] else shifts
    distances = [np.linalg.norm(places - sign * places[best], axis=1) for sign in signs]
    rivals = heights[np.min(distances, axis=0) > _PEAK_RADIUS]
    return best if heights[best] > _MIN_LEAD * rivals.max(initial=heights.min()) else None
