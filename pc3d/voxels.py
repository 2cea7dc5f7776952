"""The thinning of a tile's points to weighted voxels."""

from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import NUDGE

VOXEL = 0.25, 0.5  # metres of width and height, for all the work on a tile
BLOCK = 16  # metres. Points are stored in squares of this side, so thinning stays in the cache.

_HASH_FACTOR = 0x9E3779B97F4A7C1  # Fibonacci hashing, with a factor that fits a signed integer


class Voxels(NamedTuple):
    """Voxels that keep their highest and their lowest point, so that tops and ground stay exact."""

    top: np.ndarray  # (m,) the index of each voxel's highest point
    bottom: np.ndarray  # (m,) the index of its lowest point
    weight: np.ndarray  # (m,) float32: the sum of its points' weights
    point_voxels: np.ndarray  # (n,) the index of each point's voxel


def voxelize(
    points: np.ndarray,
    weights: np.ndarray,
    size: tuple[float, float],
    kinds: np.ndarray | None = None,
    origins: np.ndarray | None = None,
) -> Voxels:
    """Gather (n, 3) points into voxels whose `size` is a width and a height in metres.

    Points of different `kinds`, from 0 to 3, never share a voxel. The points must be ordered block
    by block. If they have been moved since they were ordered, `origins` has their earlier places.
    """
    kinds = np.zeros(len(points), np.uint8) if kinds is None else kinds
    origins = points if origins is None else origins
    labels, keys = np.empty(len(points), np.int32), np.empty(len(points), np.int64)
    table = np.empty(4 * len(points) + 4, np.int32)  # only the start is ever touched
    count = _label_voxels(points, origins, kinds, 1 / size[0], 1 / size[1], table, keys, labels)
    top, bottom = np.empty((2, count), np.int32)
    voxels = Voxels(top, bottom, np.empty(count, np.float32), labels)
    _summarise(points, weights, voxels)
    return voxels


@serial
def _label_voxels(
    points: np.ndarray,
    origins: np.ndarray,
    kinds: np.ndarray,
    per_width: float,
    per_height: float,
    table: np.ndarray,
    keys: np.ndarray,
    labels: np.ndarray,
) -> int:
    """Number the voxels as they appear, and return their count. Each block has a new hash table."""
    count = start = 0
    while start < len(points):
        stop, slots = start, 2
        east, north = int(origins[start, 0]) // BLOCK, int(origins[start, 1]) // BLOCK
        while (
            stop < len(points)
            and int(origins[stop, 0]) // BLOCK == east
            and int(origins[stop, 1]) // BLOCK == north
        ):
            stop += 1
        while slots < 2 * (stop - start):
            slots *= 2
        for slot in range(slots):
            table[slot] = -1
        for i in range(start, stop):
            # A key has 8 bits for the column, 8 for the row, 2 for the kind, and then the layer.
            column, row = int(points[i, 0] * per_width) & 255, int(points[i, 1] * per_width) & 255
            layer = int(np.floor((points[i, 2] + NUDGE) * per_height))
            key = layer << 18 | kinds[i] << 16 | row << 8 | column
            slot = (key * _HASH_FACTOR >> 32) & (slots - 1)
            while table[slot] >= 0 and keys[table[slot]] != key:
                slot = (slot + 1) & (slots - 1)
            if table[slot] < 0:
                table[slot], keys[count] = count, key
                count += 1
            labels[i] = table[slot]
        start = stop
    return count


@serial
def _summarise(points: np.ndarray, weights: np.ndarray, voxels: Voxels) -> None:
    """Fill in each voxel's highest point, lowest point and weight."""
    top, bottom, weight, labels = voxels
    next_new = 0
    for i in range(len(points)):
        voxel = labels[i]
        if voxel == next_new:
            top[voxel], bottom[voxel], weight[voxel] = i, i, weights[i]
            next_new += 1
            continue
        high, low = top[voxel], bottom[voxel]
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        # A point that was stored twice counts once.
        duplicate = (z == points[high, 2]) & (x == points[high, 0]) & (y == points[high, 1])
        duplicate |= (z == points[low, 2]) & (x == points[low, 0]) & (y == points[low, 1])
        weight[voxel] += 0 if duplicate else weights[i]
        top[voxel] = i if z > points[high, 2] else high
        bottom[voxel] = i if z < points[low, 2] else low
