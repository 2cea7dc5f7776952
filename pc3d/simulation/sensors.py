"""What a laser scanner or a camera makes of a scene."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pc3d.simulation.scene import GROUND, NOISE, Scene

# `what` is as in `Hits`. `number` counts a pulse's returns, from 1 to `of`.
RETURN = np.dtype([("xyz", "f8", 3), ("what", "i4"), ("number", "u1"), ("of", "u1")])


@dataclass(frozen=True)
class Beam:
    penetration: float  # the chance that a pulse goes on after meeting foliage
    most_returns: int
    dead_zone: float  # metres behind a return in which no other is told apart
    error: float  # metres


def airborne(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    beam = Beam(rng.uniform(0.4, 0.75), rng.choice([2, 4, 4, 5]), rng.uniform(0.8, 2.5), 0.04)
    passes = int(np.clip(rng.integers(1, 4), 1, density / 1.5 + 1))
    return _fly(scene, density, beam, rng.uniform(0, 18, passes), rng)


def drone(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    beam = Beam(rng.uniform(0.35, 0.65), rng.choice([2, 3, 5]), rng.uniform(0.5, 1.5), 0.02)
    return _fly(scene, density, beam, rng.uniform(5, 38, 6), rng)


def camera(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    """A photogrammetric surface: nothing under it, narrow gaps bridged, sharp tops rounded."""
    step = min(density**-0.5, 0.25)
    side = int(np.ceil(scene.size / step))
    y, x = (np.mgrid[:side, :side] + 0.5) * step
    ground = scene.terrain.z(x, y)
    z, what = ground.copy(), np.full((side, side), GROUND, np.int32)
    hits = scene.hits(1 / step**2, np.zeros(2), rng)
    order = np.flatnonzero(_inside(hits.xyz, scene.size))
    order = order[np.argsort(hits.xyz[order, 2])]
    column, row = (hits.xyz[order, :2] / step).astype(int).T
    z[row, column], what[row, column] = hits.xyz[order, 2], hits.what[order]  # the highest stays
    height = np.maximum(z - ground, 0)
    bridged = ndimage.grey_closing(height, 2 * round(rng.uniform(0.25, 0.6) / step) + 1)
    surface = ndimage.gaussian_filter(bridged, rng.uniform(0.1, 0.3) / step)
    unseen = (what == GROUND) | (height < surface - 2)
    if not unseen.all():
        what = what[tuple(ndimage.distance_transform_edt(unseen, return_indices=True)[1])]
    what[surface < 0.15] = GROUND
    xyz = np.c_[x.ravel(), y.ravel(), (ground + surface).ravel()]
    xyz += rng.normal(0, [0.2 * step, 0.2 * step, 0.03], xyz.shape)
    # Matching images of foliage is less exact than of the ground.
    xyz[:, 2] += rng.normal(0, 0.7 * rng.random() ** 2, len(xyz)) * (surface.ravel() / 10).clip(
        0, 1
    )
    kept = _inside(xyz, scene.size) & (rng.random(len(xyz)) < density * step**2)
    return _returns(xyz[kept], what.ravel()[kept])


SENSORS: dict[str, tuple[Callable[[Scene, float, np.random.Generator], np.ndarray], float]] = {
    "als": (airborne, 10),  # with the usual pulses a m2
    "uav": (drone, 200),
    "photo": (camera, 50),
}


def stray_returns(scene: Scene, count: int, rng: np.random.Generator) -> np.ndarray:
    """Birds and haze over the canopy, and echoes from under the ground."""
    x, y = rng.uniform(0, scene.size, (2, count))
    high = scene.plants["height"].max(initial=0) + rng.uniform(8, 200, count)
    height = np.where(rng.random(count) < 0.6, high, -rng.uniform(1.5, 25, count))
    return _returns(np.c_[x, y, scene.terrain.z(x, y) + height], np.full(count, NOISE))


def _fly(
    scene: Scene, density: float, beam: Beam, angles: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return np.concatenate([_one_pass(scene, density / len(angles), beam, a, rng) for a in angles])


def _one_pass(
    scene: Scene, density: float, beam: Beam, degrees: float, rng: np.random.Generator
) -> np.ndarray:
    """Parallel pulses on a lattice of scan lines, each followed down through what it meets."""
    heading = np.exp(1j * rng.uniform(0, 2 * np.pi))
    drift = np.tan(np.radians(degrees)) * heading
    stretch = rng.uniform(1, 1.6)
    steps = density**-0.5 * np.array([1 / stretch, stretch])

    hits = scene.hits(density, np.array([drift.real, drift.imag]), rng)
    place = hits.xyz[:, 0] + 1j * hits.xyz[:, 1]
    height = hits.xyz[:, 2] - scene.terrain.z(place.real, place.imag)
    # A pulse is named by the lattice node where it would reach the ground.
    foot = (place + drift * height - scene.size * (0.5 + 0.5j)) / heading
    node = np.round(np.c_[foot.real, foot.imag] / steps)
    to_axis = ((node[:, 0] * steps[0] + 1j * node[:, 1] * steps[1]) - foot) * heading
    place += np.where(hits.solid & (hits.what >= 0), 0, to_axis)  # stems keep their true outline

    reach = np.ceil(0.71 * scene.size / steps)
    lattice = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1].reshape(2, -1).T
    floor = (lattice * steps) @ [1, 1j] * heading + scene.size * (0.5 + 0.5j)
    on_plot = _inside(np.c_[floor.real, floor.imag], scene.size)
    above = height > 0
    node, place = np.r_[node[above], lattice[on_plot]], np.r_[place[above], floor[on_plot]]
    height = np.r_[height[above], np.zeros(on_plot.sum())]
    what = np.r_[hits.what[above], np.full(on_plot.sum(), GROUND)]
    solid = np.r_[hits.solid[above], np.ones(on_plot.sum(), bool)]

    pulse = node @ [2**20, 1]
    order = np.argsort(pulse * 256 - height)
    first = np.diff(pulse[order], prepend=-np.inf) > 0
    stops = solid[order] | (rng.random(len(order)) > beam.penetration)
    seen = _count_within(stops, first) == stops
    seen &= first | (np.diff(height[order], prepend=0) < -beam.dead_zone * rng.random(len(order)))
    number = _count_within(seen, first)
    seen &= number <= beam.most_returns
    pulse_of = np.cumsum(first)[seen]

    order = order[seen]
    # Pulses wander about their nodes, all of their returns together.
    wander = rng.normal(0, 0.2 * density**-0.5, (len(first) + 1, 2))[pulse_of]
    xy = np.c_[place.real[order], place.imag[order]]
    z = scene.terrain.z(*xy.T) + height[order]
    xy += wander * (~solid[order] | (what[order] == GROUND))[:, None]
    z = np.where(what[order] == GROUND, scene.terrain.z(*xy.T), z)
    xyz = np.c_[xy, z] + rng.normal(0, beam.error, (len(z), 3))
    returns = _returns(xyz, what[order])
    returns["number"], returns["of"] = number[seen], np.bincount(pulse_of)[pulse_of]
    return returns[_inside(xyz, scene.size)]


def _count_within(flags: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A running count of `flags` that starts again wherever `first` is set."""
    total = np.cumsum(flags)
    return total - np.maximum.accumulate(np.where(first, total - flags, 0))


def _inside(xyz: np.ndarray, size: float) -> np.ndarray:
    return (np.minimum(xyz[:, 0], xyz[:, 1]) >= 0) & (np.maximum(xyz[:, 0], xyz[:, 1]) < size)


def _returns(xyz: np.ndarray, what: np.ndarray) -> np.ndarray:
    returns = np.ones(len(xyz), RETURN)
    returns["xyz"], returns["what"] = xyz, what
    return returns
