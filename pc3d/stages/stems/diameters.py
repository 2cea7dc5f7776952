"""Measures the diameter at breast height (DBH), where enough of a trunk is seen."""

import numpy as np

from pc3d.cylinders import BARK, MAX_RADIUS, RADIUS, radial_offsets, refine
from pc3d.stages.stems.sampling import StemSlice

_HALF_LENGTH = 0.3  # metres above and below breast height that the shortest section of trunk spans
_LENGTHENING = 1.5  # the factor by which a section with too few points grows
_LENGTHENING_STEPS = 8
_ENOUGH_POINTS = 80  # the section is the shortest that has this many
_SAMPLE_SIZE = 400  # points, at most
_FITS = 4  # each fit takes its cutoff from the scatter that the fit before left
_CUTOFF = 3.5  # times the scatter; points farther from the surface are not on the bark
_SCATTER_LIMITS = 0.005, BARK / 2 * 1.2  # metres; scatter beyond these moves the cutoff no further
_LEAN_SPREAD = 0.02  # metres across for each metre up, by which a fit may change the lean
_MIN_POINTS = 15  # on the bark
_MIN_ARC = 110  # degrees of the trunk's circle that the points must cover
_MAX_ARC_GAP = 40  # degrees; a wider gap between two points does not count as covered
_MAX_RADIUS_ERROR = 0.008  # metres of standard error
_MAX_SCATTER = 0.45  # of the radius; a pole thinner than the scanner's noise shows no circle
_MAX_FOLIAGE_SHARE = 0.12  # of the points on the bark, that may really be foliage
_FOLIAGE_START = 1.6 * BARK  # metres from the surface, beyond which a point is foliage
_FOLIAGE_END = 0.3  # metres outside the surface, up to which foliage is counted


def measure_diameters(cloud: StemSlice, cylinders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cylinders, refitted around breast height, and their diameters in metres.

    A trunk that is seen too poorly keeps its cylinder, and its diameter is NaN.
    """
    half_length = np.full(len(cylinders), _HALF_LENGTH)
    for _ in range(_LENGTHENING_STEPS):
        samples, counts = cloud.sample(cylinders, 2 * BARK, half_length, _SAMPLE_SIZE)
        half_length[counts < _ENOUGH_POINTS] *= _LENGTHENING
    scatter, fitted = np.full(len(cylinders), BARK / 2), cylinders
    for _ in range(_FITS):
        cutoff = _CUTOFF * scatter.clip(*_SCATTER_LIMITS)
        fitted, relative_error = refine(samples, fitted, cutoff, _LEAN_SPREAD, steps=2)
        offsets, residuals = radial_offsets(samples, fitted)
        on_bark = abs(residuals) < cutoff[:, None]
        counts = on_bark.sum(1)
        scatter = np.sqrt(np.where(on_bark, residuals**2, 0).sum(1) / (counts - 4).clip(1))
    radius = fitted[:, RADIUS]
    reliable = (counts >= _MIN_POINTS) & (_covered_arcs(offsets, on_bark) >= _MIN_ARC)
    reliable &= (relative_error * scatter < _MAX_RADIUS_ERROR) & (scatter < _MAX_SCATTER * radius)
    surroundings = cloud.sample(fitted, _FOLIAGE_END, half_length, _SAMPLE_SIZE)[0]
    reliable &= _foliage_share(surroundings, fitted, cutoff) < _MAX_FOLIAGE_SHARE
    reliable &= radius < MAX_RADIUS
    # Noise puts more points outside a circle than inside, which this correction undoes.
    diameters = np.where(reliable, 2 * radius - scatter**2 / radius, np.nan)
    return np.where(reliable[:, None], fitted, cylinders), diameters


def _foliage_share(samples: np.ndarray, cylinders: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    """Estimate the share of foliage on the bark, from the points inside and around the trunk."""
    residuals, radius = radial_offsets(samples, cylinders)[1], cylinders[:, RADIUS]
    outside, inside = (residuals > _FOLIAGE_START).sum(1), (residuals < -_FOLIAGE_START).sum(1)
    # The ring of bark and the ring around it have these areas, both divided by pi.
    bark_area = 4 * cutoff * radius
    outside_area = (radius + _FOLIAGE_END) ** 2 - (radius + _FOLIAGE_START) ** 2
    on_bark = (abs(residuals) < cutoff[:, None]).sum(1)
    return (outside * bark_area / outside_area + inside) / on_bark.clip(1)


def _covered_arcs(offsets: np.ndarray, on_bark: np.ndarray) -> np.ndarray:
    """Return the degrees of each trunk's circle that the points on its bark cover."""
    angles = np.sort(np.where(on_bark, np.angle(offsets, deg=True), np.nan), axis=1)
    last = np.take_along_axis(angles, (on_bark.sum(1, keepdims=True) - 1).clip(0), 1)
    gaps = np.diff(angles, prepend=last - 360)
    return np.where(gaps < _MAX_ARC_GAP, gaps, 0).sum(1)
