"""From voxels back to every point: height above ground, class and tree."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.point_classes import GROUND, GROUND_CLASS, KEPT, NOISE, OTHER, UNUSED
from pc3d.stages.terrain.ground import Terrain

_BATCH = 100_000  # points, few enough to stay in the cache
_BURIED = 0.7  # metres, beyond twice the ground's band, that make a point an echo


def classify_points(
    points: np.ndarray,
    own: np.ndarray,
    voxel_of: np.ndarray,
    verdicts: tuple[np.ndarray, np.ndarray, np.ndarray],
    terrain: Terrain,
    anew: bool,
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Heights, classes and labels of `points[own]`.

    `verdicts` are each voxel's role, whether it floats, and its label. Only if `anew` does the
    terrain decide which points are ground. No tree reaches below `floor`.
    """
    heights, classes, labels = (np.empty(len(own), kind) for kind in ("f4", "u1", "i4"))
    for start in range(0, len(own), _BATCH):
        part = np.s_[start : start + _BATCH]
        some = points.take(own[part], axis=0)
        heights[part] = some[:, 2] - terrain.z.bilinear(some)
        given = voxel_of.take(own[part]), *verdicts, terrain.band.nearest(some), anew, float(floor)
        _decide(*given, heights[part], classes[part], labels[part])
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
