"""Mean shift in a cylinder that grows with height (Ferraz et al. 2012, 2016)."""

import math
from dataclasses import dataclass

import numpy as np

from cuda_ops.kernel import Device, Kernel, serial, shared
from cuda_ops.strips import sort_into_strips, window

_STRIP = 2.0
_MOST_STEPS = 30
_ZERO, _ONE = np.float32(0), np.float32(1)
_SETTLED = np.float32(0.01**2)  # a step's square, in metres
_NARROWEST = np.float32(0.5)  # a cylinder's least radius and half length
_FALL_OFF = np.float32(5 / 16)
_GRAIN = np.float32(1024)
_MEETING = np.float32(0.4)  # a path meets a seed this near, and three times as far up or down


@dataclass(frozen=True)
class Cylinder:
    """Its reach from a point, in shares of that point's height."""

    radius: np.ndarray  # (n,) for the path from each point
    below: float
    above: float


@shared
def _mean_of_cylinder(
    cloud: np.ndarray,
    starts: np.ndarray,
    x: np.float32,
    y: np.float32,
    middle: np.float32,
    radius: np.float32,
    half: np.float32,
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """The weighted mean's offset from the cylinder's centre, and the sum of the weights."""
    per_area, per_half = _ONE / (radius * radius), _ONE / half
    total = east = north = up = _ZERO
    first, last, left, right = window(starts, _STRIP, x, y, radius)
    for strip in range(first, last):
        for j in range(np.uint64(starts[strip, left]), np.uint64(starts[strip, right])):
            dx, dy, dz = cloud[0, j] - x, cloud[1, j] - y, cloud[2, j] - middle
            across, along = (dx * dx + dy * dy) * per_area, dz * per_half
            # exp(-5 d^2) as (1 - 5 d^2 / 16)^16, which vectorises.
            weight = _ONE - _FALL_OFF * across if across < _ONE else _ZERO
            weight *= weight
            weight *= weight
            weight *= weight
            ends = _ONE - along * along
            weight *= weight * cloud[3, j] * (ends if ends > _ZERO else _ZERO)
            total += weight
            east += weight * dx
            north += weight * dy
            up += weight * dz
    if total == _ZERO:
        return _ZERO, _ZERO, _ZERO, _ZERO
    return east / total, north / total, up / total, total


@shared
def _seed_met(
    cloud: np.ndarray, starts: np.ndarray, x: np.float32, y: np.float32, z: np.float32, seed: int
) -> int:
    """The nearest point that is higher than `seed` and within meeting distance, or -1."""
    met, nearest = -1, _MEETING * _MEETING
    first, last, left, right = window(starts, _STRIP, x, y, _MEETING)
    for strip in range(first, last):
        for j in range(starts[strip, left], starts[strip, right]):
            dx, dy, dz = cloud[0, j] - x, cloud[1, j] - y, (cloud[2, j] - z) * np.float32(1 / 3)
            square = dx * dx + dy * dy + dz * dz
            if square < nearest and cloud[2, j] > cloud[2, seed]:
                met, nearest = j, square
    return met


@shared
def _on_grain(offset: np.float32) -> np.float32:
    """Steps are whole millimetres, so that a path is the same from any tile's origin."""
    return np.float32(math.floor(offset * _GRAIN + np.float32(0.5))) / _GRAIN


@Kernel
def climb(
    i: int,
    cloud: np.ndarray,
    starts: np.ndarray,
    radii: np.ndarray,
    below: np.float32,
    above: np.float32,
    follows: np.ndarray,
    modes: np.ndarray,
) -> None:
    """Shift a seed until it settles, or meets a higher seed, whose path it would then repeat."""
    x, y, z, density = cloud[0, i], cloud[1, i], cloud[2, i], _ZERO
    met = -1
    for _ in range(_MOST_STEPS):
        middle = z + z * (above - below) * np.float32(0.5)
        half = max(z * (above + below) * np.float32(0.5), _NARROWEST)
        radius = max(z * radii[i], _NARROWEST)
        dx, dy, dz, density = _mean_of_cylinder(cloud, starts, x, y, middle, radius, half)
        dz += middle - z
        if density == _ZERO or dx * dx + dy * dy + dz * dz < _SETTLED:
            break
        x, y, z = x + _on_grain(dx), y + _on_grain(dy), z + _on_grain(dz)
        met = _seed_met(cloud, starts, x, y, z, i)
        if met >= 0:
            break
    follows[i] = met if met >= 0 else i
    modes[i, 0], modes[i, 1], modes[i, 2], modes[i, 3] = x, y, z, density


@Kernel
def join_mode(
    i: int,
    modes: np.ndarray,
    starts: np.ndarray,
    reach: np.ndarray,
    depth: np.float32,
    follows: np.ndarray,
) -> None:
    """Follow the densest mode within reach."""
    x, y, z, best = modes[i, 0], modes[i, 1], modes[i, 2], i
    first, last, left, right = window(starts, _STRIP, x, y, reach[i])
    for strip in range(first, last):
        for j in range(starts[strip, left], starts[strip, right]):
            dx, dy = modes[j, 0] - x, modes[j, 1] - y
            near = dx * dx + dy * dy <= reach[i] * reach[i] and abs(modes[j, 2] - z) <= depth * z
            denser = modes[j, 3] > modes[best, 3] or (modes[j, 3] == modes[best, 3] and j < best)
            if near and denser:
                best = j
    follows[i] = best


def cluster(
    device: Device,
    points: np.ndarray,
    weights: np.ndarray,
    extent: tuple[int, int],
    cylinder: Cylinder,
    join: float,
) -> np.ndarray:
    """Label (n, 3) points, from 0, by the mode that each reaches.

    Modes within `join` times their cylinder's radius of each other count as one.
    """
    order, starts = sort_into_strips(points, extent, _STRIP)
    cloud = np.empty((4, len(order)), np.float32)
    cloud[:3], cloud[3] = points.take(order, axis=0).T, weights.take(order)
    radii = cylinder.radius.astype(np.float32).take(order)
    follows, modes = device.empty(len(order), np.int32), device.empty((len(order), 4), np.float32)
    given = map(device.put, (cloud, starts, radii))
    below, above = np.float32(cylinder.below), np.float32(cylinder.above)
    device.run(climb, len(order), *given, below, above, follows, modes)
    mode_of, ends = follow_chains(device.get(follows))

    modes = device.get(modes).take(ends, axis=0)
    reach = join * np.maximum(radii[ends] * modes[:, 2], _NARROWEST)
    labels = np.empty(len(order), np.int32)
    labels[order] = join_modes(device, modes, reach, cylinder.above, extent).take(mode_of)
    return labels


def join_modes(
    device: Device, modes: np.ndarray, reach: np.ndarray, depth: float, extent: tuple[int, int]
) -> np.ndarray:
    """Group (m, 4) modes: x, y, height, density. Returns each one's group, from 0.

    Each follows the densest within `reach` (m,) across, and `depth` times its height up or down.
    """
    order, starts = sort_into_strips(modes, extent, _STRIP)
    given = map(device.put, (modes[order], starts, reach.astype(np.float32)[order]))
    follows, groups = device.empty(len(modes), np.int32), np.empty(len(modes), np.int32)
    device.run(join_mode, len(modes), *given, np.float32(depth), follows)
    groups[order] = follow_chains(device.get(follows))[0]
    return groups


def follow_chains(follows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each element, the number of the end that its chain leads to; and those ends."""
    is_end = follows == np.arange(len(follows), dtype=np.int32)
    shorten_chains(follows)
    return (np.cumsum(is_end, dtype=np.int32) - 1).take(follows), np.flatnonzero(is_end)


@serial
def shorten_chains(follows: np.ndarray) -> None:
    for i in range(len(follows)):
        end = follows[i]
        while follows[end] != end:
            end = follows[end]
        follows[i] = end
