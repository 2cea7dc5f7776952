"""Splitting a mask of touching crowns into single crowns."""

from functools import reduce

import numpy as np
from scipy import ndimage

from pc3d.grid import dilate

_COMPACTNESS = 0.002  # of the watershed; a higher value gives rounder crowns
_GROWTH = 12  # pixels that a crown can grow beyond its seed, if no probabilities guide it


def split_instances(
    mask: np.ndarray, seeds: np.ndarray, min_seed_area: float, interior: np.ndarray | None = None
) -> np.ndarray:
    """Return the number of the crown at each pixel of `mask`, or 0 where there is no crown.

    Each connected patch of `seeds` with at least `min_seed_area` pixels starts a crown. The crowns
    then grow over the mask, either evenly or from high to low probability of `interior`.
    """
    markers, _ = ndimage.label(mask & seeds)
    markers[(np.bincount(markers.ravel()) < min_seed_area)[markers]] = 0
    if interior is None:
        return _grow_evenly(markers, mask)
    from skimage.segmentation import watershed

    # The watershed's cost grows with its pixels, so it gets only the borders and the seeds' rims.
    borders = mask & dilate(mask & (markers == 0))
    flooded = watershed(-interior, markers, mask=borders, compactness=_COMPACTNESS)
    return np.maximum(markers, flooded)


def _grow_evenly(markers: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Steps to four neighbours alternate with steps to eight, which keeps the crowns round."""
    for step in range(_GROWTH):
        padded = np.pad(markers, 1)
        sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        grown = dilate(markers) if step % 2 else reduce(np.maximum, sides)
        np.copyto(markers, grown, where=mask & (markers == 0))
    return markers
