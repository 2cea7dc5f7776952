"""Diameter at breast height, where enough of a trunk is seen."""

import numpy as np

from pc3d.cylinders import BARK, RADIUS, THICKEST, offsets, refine
from pc3d.stages.stems.sampling import Slice

FEWEST = 15  # points
NARROWEST = 110  # degrees of arc
_UNSURE = 0.008  # metres: the greatest standard error of a radius
_ENOUGH = 80  # points; the stretch of trunk is the shortest that has them
_MOST = 400
_LEAFY = 0.12  # the greatest share of the points on the bark that may be foliage
_AIR = 0.3  # metres


def measure_diameters(low: Slice, cylinders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cylinders, fitted again about breast height, and their diameters or NaN."""
    top = np.full(len(cylinders), 0.3)
    for _ in range(8):
        samples, counts = low.around(cylinders, 2 * BARK, top, _MOST)
        top[counts < _ENOUGH] *= 1.5
    scatter, before = np.full(len(cylinders), BARK / 2), cylinders
    for _ in range(4):
        reach = 3.5 * scatter.clip(0.005, BARK / 2 * 1.2)
        cylinders, unsure = refine(samples, cylinders, reach, 0.02, 2)
        across, out = offsets(samples, cylinders)
        on = abs(out) < reach[:, None]
        counts = on.sum(1)
        scatter = np.sqrt(np.where(on, out**2, 0).sum(1) / (counts - 4).clip(1))
    radius = cylinders[:, RADIUS]
    seen = (counts >= FEWEST) & (_arcs(across, on) >= NARROWEST) & (unsure * scatter < _UNSURE)
    # A pole thinner than the scanner's noise shows no circle.
    seen &= (scatter < 0.45 * radius) & (radius < THICKEST)
    seen &= _foliage_share(low, cylinders, top, reach) < _LEAFY
    # Noise puts more points outside a circle than inside.
    diameters = np.where(seen, 2 * radius - scatter**2 / radius, np.nan)
    return np.where(seen[:, None], cylinders, before), diameters


def _foliage_share(
    low: Slice, cylinders: np.ndarray, top: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Of the points within `reach` of the bark, going by how many are inside it and around it."""
    out, radius = (
        offsets(low.around(cylinders, _AIR, top, _MOST)[0], cylinders)[1],
        cylinders[:, RADIUS],
    )
    air = (radius + _AIR) ** 2 - (radius + 1.6 * BARK) ** 2
    leaves = (out > 1.6 * BARK).sum(1) * 4 * reach * radius / air + (out < -1.6 * BARK).sum(1)
    return leaves / (abs(out) < reach[:, None]).sum(1).clip(1)


def _arcs(across: np.ndarray, on: np.ndarray) -> np.ndarray:
    """Degrees that the points cover, without gaps of over 40 degrees."""
    angles = np.sort(np.where(on, np.angle(across, deg=True), np.nan), axis=1)
    last = np.take_along_axis(angles, (on.sum(1, keepdims=True) - 1).clip(0), 1)
    gaps = np.diff(angles, prepend=last - 360)
    return np.where(gaps < 40, gaps, 0).sum(1)
