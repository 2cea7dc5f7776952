"""Gives every point its height above ground, and the class and the tree of its voxel."""

import numpy as np

from cuda_ops.kernel import serial
from pc3d.point_classes import GROUND, GROUND_CLASS, KEPT, NOISE, OTHER, UNUSED
from pc3d.stages.terrain.ground import Terrain

_BATCH_SIZE = 100_000  # points, few enough to stay in the processor's cache
_LOW_NOISE_DEPTH = 0.7  # metres under twice the ground's band; a deeper point is noise


def classify_points(
    points: np.ndarray,
    indices: np.ndarray,
    voxel_of: np.ndarray,
    roles: np.ndarray,
    floating: np.ndarray,
    label_of: np.ndarray,
    terrain: Terrain,
    classifies_ground: bool,
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the height above ground, the LAS class and the tree label of `points[indices]`.

    `roles`, `floating` and `label_of` have a value for each voxel. The terrain decides which points
    are ground only if `classifies_ground` is set. No tree reaches below `floor` metres.
    """
    heights, classes, labels = (np.empty(len(indices), dtype) for dtype in ("f4", "u1", "i4"))
    floor = float(floor)  # an integer would compile the kernel a second time
    for start in range(0, len(indices), _BATCH_SIZE):
        batch = np.s_[start : start + _BATCH_SIZE]
        xyz, voxels = points.take(indices[batch], axis=0), voxel_of.take(indices[batch])
        heights[batch], bands = xyz[:, 2] - terrain.z.bilinear(xyz), terrain.band.nearest(xyz)
        height, las_class, label = heights[batch], classes[batch], labels[batch]
        _classify(
            voxels,
            roles,
            floating,
            label_of,
            bands,
            classifies_ground,
            floor,
            height,
            las_class,
            label,
        )
    return heights, classes, labels


@serial
def _classify(
    voxels: np.ndarray,
    roles: np.ndarray,
    floating: np.ndarray,
    label_of: np.ndarray,
    bands: np.ndarray,
    reclassify: bool,
    floor: float,
    heights: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fill in `classes` and `labels`, and blank the `heights` where the terrain is a guess."""
    for i in range(len(voxels)):
        role, height, band = roles[voxels[i]], heights[i], bands[i]
        is_noise = floating[voxels[i]] | (height < -2 * band - _LOW_NOISE_DEPTH)
        new_class = NOISE if is_noise else GROUND_CLASS if reclassify & (height < band) else OTHER
        classes[i] = KEPT if (role == UNUSED) | ((role == GROUND) & (not reclassify)) else new_class
        labels[i] = label_of[voxels[i]] if (new_class == OTHER) & (height > floor) else -1
        heights[i] = np.nan if np.isnan(band) else height
