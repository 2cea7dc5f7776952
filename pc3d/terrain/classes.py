"""From voxels back to every point: height above ground, class and tree."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.terrain.ground import Terrain
from pc3d.voxels import GROUND, UNUSED

# LAS classes. KEPT is not one: it marks a point whose class stays as the file has it.
KEPT, OTHER, GROUND_CLASS, NOISE = 0, 1, 2, 7

_BURIED = 0.7  # metres, beyond twice the ground's band, that make a point an echo


def classify(
    points: np.ndarray,
    voxel: np.ndarray,
    roles: np.ndarray,
    floating: np.ndarray,
    label_of: np.ndarray,
    terrain: Terrain,
    anew: bool,
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Heights, classes and labels of (n, 3) points, given those of the voxels that they lie in.

    Only if `anew` does the terrain decide which points are ground. No tree reaches below `floor`.
    """
    heights = points[:, 2] - terrain.z.under(points)
    bands = terrain.band.at(points)
    classes, labels = np.empty(len(points), np.uint8), np.empty(len(points), np.int32)
    _decide(voxel, roles, floating, label_of, bands, anew, float(floor), heights, classes, labels)
    return heights, classes, labels


@serial
def _decide(
    voxel: np.ndarray,
    roles: np.ndarray,
    floating: np.ndarray,
    label_of: np.ndarray,
    bands: np.ndarray,
    anew: bool,
    floor: float,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
) -> None:
    for i in range(len(voxel)):
        role, height, band = roles[voxel[i]], heights[i], bands[i]
        noise = floating[voxel[i]] | (height < -2 * band - _BURIED)
        found = NOISE if noise else GROUND_CLASS if anew & (height < band) else OTHER
        classes[i] = KEPT if (role == UNUSED) | ((role == GROUND) & (not anew)) else found
        labels[i] = label_of[voxel[i]] if (found == OTHER) & (height > floor) else -1
        heights[i] = height if band == band else np.nan
