"""A tile's points, and their thinning to weighted voxels."""

from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import serial
from pc3d.grid import NUDGE

VOXEL = 0.25, 0.5  # metres across and up, for all the work on a tile
BLOCK = 16  # metres. Points come square by square, so thinning stays within the cache.


@dataclass(frozen=True)
class Voxels:
    """Each voxel is known by its highest and its lowest point, so tops and ground stay exact."""

    top: np.ndarray  # (m,) index of a point
    bottom: np.ndarray  # (m,)
    weight: np.ndarray  # (m,) float32
    of_point: np.ndarray  # (n,) index of a voxel


def voxelize(
    points: np.ndarray,
    weights: np.ndarray,
    size: tuple[float, float],
    kinds: np.ndarray | None = None,
    homes: np.ndarray | None = None,
) -> Voxels:
    """Gather (n, 3) points into voxels of `size`, across and up, that hold one of `kinds` each.

    Points must come block by block. If they have been moved since, `homes` is where they were.
    """
    kinds = np.zeros(len(points), np.uint8) if kinds is None else kinds
    homes = points if homes is None else homes
    count = len(points)
    top, bottom, of_point = (np.empty(count, np.int32) for _ in range(3))
    weight, keys = np.empty(count, np.float32), np.empty(count, np.int64)
    table = np.empty(4 * count + 4, np.int32)  # only the start is ever touched
    found = _group(points, homes, kinds, 1 / size[0], 1 / size[1], table, keys, of_point)
    _summarise(points, weights, of_point, top, bottom, weight)
    return Voxels(top[:found], bottom[:found], weight[:found], of_point)


@serial
def _group(
    points: np.ndarray,
    homes: np.ndarray,
    kinds: np.ndarray,
    per_width: float,
    per_depth: float,
    table: np.ndarray,
    keys: np.ndarray,
    of_point: np.ndarray,
) -> int:
    """Numbers voxels as they appear, with a hash table that is emptied for each block."""
    found = start = 0
    while start < len(points):
        stop, size = start, 2
        east, north = int(homes[start, 0]) // BLOCK, int(homes[start, 1]) // BLOCK
        while (
            stop < len(points)
            and int(homes[stop, 0]) // BLOCK == east
            and int(homes[stop, 1]) // BLOCK == north
        ):
            stop += 1
        while size < 2 * (stop - start):
            size *= 2
        for slot in range(size):
            table[slot] = -1
        for i in range(start, stop):
            column, row = int(points[i, 0] * per_width) & 255, int(points[i, 1] * per_width) & 255
            layer = int(np.floor((points[i, 2] + NUDGE) * per_depth))
            key = layer << 18 | kinds[i] << 16 | row << 8 | column
            slot = (key * 0x9E3779B97F4A7C1 >> 32) & (size - 1)
            while table[slot] >= 0 and keys[table[slot]] != key:
                slot = (slot + 1) & (size - 1)
            if table[slot] < 0:
                table[slot], keys[found] = found, key
                found += 1
            of_point[i] = table[slot]
        start = stop
    return found


@serial
def _summarise(
    points: np.ndarray,
    weights: np.ndarray,
    of_point: np.ndarray,
    top: np.ndarray,
    bottom: np.ndarray,
    weight: np.ndarray,
) -> None:
    seen = 0
    for i in range(len(points)):
        voxel = of_point[i]
        if voxel == seen:
            top[voxel], bottom[voxel], weight[voxel] = i, i, weights[i]
            seen += 1
            continue
        high, low = top[voxel], bottom[voxel]
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        # A point that was stored twice counts once.
        repeat = (z == points[high, 2]) & (x == points[high, 0]) & (y == points[high, 1])
        repeat |= (z == points[low, 2]) & (x == points[low, 0]) & (y == points[low, 1])
        weight[voxel] += 0 if repeat else weights[i]
        top[voxel] = i if z > points[high, 2] else high
        bottom[voxel] = i if z < points[low, 2] else low
