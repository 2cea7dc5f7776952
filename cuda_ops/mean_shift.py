"""Mean shift in a cylinder that grows with height (Ferraz et al. 2012, 2016)."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import HALF, ONE, ZERO, Device, Kernel, shared
from cuda_ops.strips import sort_into_strips, unsort, window
from cuda_ops.union_find import label_sets

_STRIP_WIDTH = 2.0  # metres
_MAX_STEPS = 30
_CONVERGED_SQUARE = np.float32(0.01**2)  # a path ends at a step shorter than 0.01 m
_MIN_SIZE = np.float32(0.5)  # metres: a cylinder's least radius, and its least half length
_FALL_OFF = np.float32(5 / 16)  # (1 - 5 d^2 / 16)^16 is about exp(-5 d^2), and vectorises
_GRAIN = np.float32(1024)  # steps are whole 1/1024 m, so a path is the same from any tile's origin
_MEETING_RADIUS = np.float32(0.4)  # metres within which a path meets a point
_MEETING_Z_SCALE = np.float32(1 / 3)  # a path meets points three times as far up or down


@dataclass(frozen=True)
class Cylinder:
    """The size of the mean shift's window, in shares of the height at which the window stands."""

    radius: np.ndarray  # (n,) for the path from each point
    below: float
    above: float


@shared
def _mean_of_cylinder(
    cloud: np.ndarray,
    starts: np.ndarray,
    x: np.float32,
    y: np.float32,
    z: np.float32,
    radius: np.float32,
    half_length: np.float32,
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return the weighted mean's offset from the cylinder's centre, and the sum of the weights."""
    per_square, per_length = ONE / (radius * radius), ONE / half_length
    total = sum_x = sum_y = sum_z = ZERO
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, radius)
    for strip in range(south, north):
        for j in range(np.uint64(starts[strip, west]), np.uint64(starts[strip, east])):
            dx, dy, dz = cloud[0, j] - x, cloud[1, j] - y, cloud[2, j] - z
            across, along = (dx * dx + dy * dy) * per_square, dz * per_length
            weight = ONE - _FALL_OFF * across if across < ONE else ZERO
            weight *= weight
            weight *= weight
            weight *= weight
            taper = ONE - along * along
            weight *= weight * cloud[3, j] * (taper if taper > ZERO else ZERO)
            total += weight
            sum_x += weight * dx
            sum_y += weight * dy
            sum_z += weight * dz
    if total == ZERO:
        return ZERO, ZERO, ZERO, ZERO
    return sum_x / total, sum_y / total, sum_z / total, total


@shared
def _point_met(
    cloud: np.ndarray, starts: np.ndarray, x: np.float32, y: np.float32, z: np.float32, origin: int
) -> int:
    """Return the nearest point that a path meets and that is higher than its `origin`, or -1."""
    nearest, min_square = -1, _MEETING_RADIUS * _MEETING_RADIUS
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, _MEETING_RADIUS)
    for strip in range(south, north):
        for j in range(starts[strip, west], starts[strip, east]):
            dx, dy, dz = cloud[0, j] - x, cloud[1, j] - y, (cloud[2, j] - z) * _MEETING_Z_SCALE
            square = dx * dx + dy * dy + dz * dz
            if square < min_square and cloud[2, j] > cloud[2, origin]:
                nearest, min_square = j, square
    return nearest


@shared
def _round_to_grain(offset: np.float32) -> np.float32:
    return np.float32(math.floor(offset * _GRAIN + HALF)) / _GRAIN


@Kernel
def seek_mode(
    i: int,
    cloud: np.ndarray,
    starts: np.ndarray,
    radii: np.ndarray,
    below: np.float32,
    above: np.float32,
    parents: np.ndarray,
    modes: np.ndarray,
) -> None:
    """Shift one point until it converges, or meets a higher point whose path it would repeat.

    `cloud` is (4, n): x, y, height and weight.
    """
    x, y, z, density = cloud[0, i], cloud[1, i], cloud[2, i], ZERO
    met = -1
    for _ in range(_MAX_STEPS):
        middle = z + z * (above - below) * HALF
        half_length = max(z * (above + below) * HALF, _MIN_SIZE)
        radius = max(z * radii[i], _MIN_SIZE)
        dx, dy, dz, density = _mean_of_cylinder(cloud, starts, x, y, middle, radius, half_length)
        dz += middle - z
        if density == ZERO or dx * dx + dy * dy + dz * dz < _CONVERGED_SQUARE:
            break
        x, y, z = x + _round_to_grain(dx), y + _round_to_grain(dy), z + _round_to_grain(dz)
        met = _point_met(cloud, starts, x, y, z, i)
        if met >= 0:
            break
    parents[i] = met if met >= 0 else i
    modes[i, 0], modes[i, 1], modes[i, 2], modes[i, 3] = x, y, z, density


@Kernel
def join_mode(
    i: int,
    modes: np.ndarray,
    starts: np.ndarray,
    reach: np.ndarray,
    depth: np.float32,
    parents: np.ndarray,
) -> None:
    """Make the densest mode within reach the parent of one mode."""
    x, y, z, best = modes[i, 0], modes[i, 1], modes[i, 2], i
    south, north, west, east = window(starts, _STRIP_WIDTH, x, y, reach[i])
    for strip in range(south, north):
        for j in range(starts[strip, west], starts[strip, east]):
            dx, dy = modes[j, 0] - x, modes[j, 1] - y
            near = dx * dx + dy * dy <= reach[i] * reach[i] and abs(modes[j, 2] - z) <= depth * z
            denser = modes[j, 3] > modes[best, 3] or (modes[j, 3] == modes[best, 3] and j < best)
            if near and denser:
                best = j
    parents[i] = best


def cluster(
    device: Device,
    points: np.ndarray,
    weights: np.ndarray,
    extent: tuple[int, int],
    cylinder: Cylinder,
    join: float,
) -> np.ndarray:
    """Label (n, 3) points, from 0, by the mode that each point reaches.

    Modes within `join` times their cylinder's radius of each other count as one mode.
    """
    order, starts = sort_into_strips(points, extent, _STRIP_WIDTH)
    put, count = device.put, len(points)
    cloud = np.empty((4, count), np.float32)
    cloud[:3], cloud[3] = points.take(order, axis=0).T, weights.take(order)
    radii = cylinder.radius.astype(np.float32).take(order)
    parents, modes = device.empty(count, np.int32), device.empty((count, 4), np.float32)
    below, above = np.float32(cylinder.below), np.float32(cylinder.above)
    device.run(seek_mode, count, put(cloud), put(starts), put(radii), below, above, parents, modes)

    labels, roots = label_sets(device.get(parents))
    modes = device.get(modes).take(roots, axis=0)
    reach = join * np.maximum(radii[roots] * modes[:, 2], _MIN_SIZE)
    return unsort(join_modes(device, modes, reach, cylinder.above, extent).take(labels), order)


def join_modes(
    device: Device, modes: np.ndarray, reach: np.ndarray, depth: float, extent: tuple[int, int]
) -> np.ndarray:
    """Return a group, from 0, for each of the (m, 4) modes: x, y, height and density.

    Each mode joins the densest mode that is within `reach` (m,) horizontally, and within `depth`
    times its height vertically.
    """
    order, starts = sort_into_strips(modes, extent, _STRIP_WIDTH)
    modes, reach = device.put(modes[order]), device.put(reach.astype(np.float32)[order])
    parents = device.empty(len(order), np.int32)
    device.run(join_mode, len(order), modes, device.put(starts), reach, np.float32(depth), parents)
    return unsort(label_sets(device.get(parents))[0], order)
