"""Splitting a mask of touching crowns into single crowns."""

import cv2
import numpy as np

from pc3d.grid import dilate

_COMPACTNESS = 0.002  # of the watershed; a higher value gives rounder crowns


def split_instances(
    mask: np.ndarray, seeds: np.ndarray, interior: np.ndarray, min_seed_area: float
) -> np.ndarray:
    """Return the number of the crown at each pixel of `mask`, or 0 where there is no crown.

    Each connected patch of `seeds` with at least `min_seed_area` pixels starts a crown. A watershed
    then grows the crowns over the mask, from high to low probability of `interior`.
    """
    from skimage.segmentation import watershed

    seeds = (mask & seeds).astype(np.uint8)
    _, markers, stats, _ = cv2.connectedComponentsWithStats(seeds, connectivity=4)
    markers[(stats[:, cv2.CC_STAT_AREA] < min_seed_area)[markers]] = 0
    # The watershed's cost grows with its pixels, so it gets only the borders and the seeds' rims.
    borders = mask & dilate(mask & (markers == 0))
    flooded = watershed(-interior, markers, mask=borders, compactness=_COMPACTNESS)
    return np.maximum(markers, flooded)
