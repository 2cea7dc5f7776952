"""Simulates the point cloud that a laser scanner or a camera makes of a scene."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pc3d.simulation.scene import GROUND, NOISE, Hits, Scene

# `target` is the same as in `Hits`. `number` counts a pulse's returns, from 1 to `count`.
RETURN = np.dtype([("xyz", "f8", 3), ("target", "i4"), ("number", "u1"), ("count", "u1")])
MAX_PHOTO_STEP = 0.25  # metres between the cells of a photogrammetric surface

_MAX_BRIDGED_DEPTH = 2  # metres under that surface; a deeper target is hidden by its neighbours
_GROUND_HEIGHT = 0.15  # metres; a lower photogrammetric surface counts as ground
_FULL_NOISE_HEIGHT = 10  # metres from which foliage has the full error of image matching
_JITTER = 0.2  # point spacings: the standard deviation of a point from its place on the lattice
_HIGH_NOISE_SHARE = 0.6  # of the stray returns, that are over the canopy
_HALF_DIAGONAL = 0.71  # of a unit square, rounded up, so that a turned lattice covers the plot


class Flight(NamedTuple):
    """The laser scanner of one survey, and the passes that it flies."""

    penetration: float  # the chance that a pulse goes on after meeting foliage
    max_returns: int
    dead_zone: float  # metres behind a return in which no other return is told apart
    error: float  # metres: the standard deviation of each coordinate
    scan_angles: np.ndarray  # degrees from the vertical, one for each pass


def airborne(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    """Return the `RETURN` records of airborne LiDAR, with `density` pulses a m2."""
    max_passes = int(density / 1.5 + 1)  # a sparse survey has fewer overlapping passes
    flight = Flight(
        penetration=rng.uniform(0.4, 0.75),
        max_returns=rng.choice([2, 4, 4, 5]),
        dead_zone=rng.uniform(0.8, 2.5),
        error=0.04,
        scan_angles=rng.uniform(0, 18, min(int(rng.integers(1, 4)), max_passes)),
    )
    return _fly(scene, density, flight, rng)


def drone(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    """Return the `RETURN` records of drone LiDAR, with `density` pulses a m2."""
    flight = Flight(
        penetration=rng.uniform(0.35, 0.65),
        max_returns=rng.choice([2, 3, 5]),
        dead_zone=rng.uniform(0.5, 1.5),
        error=0.02,
        scan_angles=rng.uniform(5, 38, 6),
    )
    return _fly(scene, density, flight, rng)


def camera(scene: Scene, density: float, rng: np.random.Generator) -> np.ndarray:
    """Return the `RETURN` records of a photogrammetric surface, with `density` points a m2.

    Nothing lies under the surface. It bridges narrow gaps, and rounds sharp tops.
    """
    step = min(density**-0.5, MAX_PHOTO_STEP)
    side = int(np.ceil(scene.size / step))
    y, x = (np.mgrid[:side, :side] + 0.5) * step
    ground = scene.terrain.z(x, y)
    z, target = view_from_above(scene.hits(1 / step**2, np.zeros(2), rng), ground, step, scene.size)
    height = np.maximum(z - ground, 0)
    bridge_radius, blur = rng.uniform(0.25, 0.6), rng.uniform(0.1, 0.3)  # metres
    bridged = ndimage.grey_closing(height, 2 * round(bridge_radius / step) + 1)
    surface = ndimage.gaussian_filter(bridged, blur / step)
    hidden = (target == GROUND) | (height < surface - _MAX_BRIDGED_DEPTH)
    if not hidden.all():  # a hidden cell takes the target of the nearest cell that is seen
        target = target[tuple(ndimage.distance_transform_edt(hidden, return_indices=True)[1])]
    target[surface < _GROUND_HEIGHT] = GROUND
    xyz = np.c_[x.ravel(), y.ravel(), (ground + surface).ravel()]
    xyz += rng.normal(0, [_JITTER * step, _JITTER * step, 0.03], xyz.shape)
    # Images of foliage match less exactly than images of the ground.
    foliage_error = rng.normal(0, 0.7 * rng.random() ** 2, len(xyz))
    xyz[:, 2] += foliage_error * (surface.ravel() / _FULL_NOISE_HEIGHT).clip(0, 1)
    sampled = _is_inside(xyz, scene.size) & (rng.random(len(xyz)) < density * step**2)
    return _single_returns(xyz[sampled], target.ravel()[sampled])


class Sensor(NamedTuple):
    """A kind of sensor that can scan a scene."""

    scan: Callable[[Scene, float, np.random.Generator], np.ndarray]
    default_density: float  # pulses a m2


SENSORS = {"als": Sensor(airborne, 10), "uav": Sensor(drone, 200), "photo": Sensor(camera, 50)}


def stray_returns(scene: Scene, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `RETURN` records of birds and haze over the canopy, and of echoes under the ground."""
    x, y = rng.uniform(0, scene.size, (2, count))
    high = scene.plants["height"].max(initial=0) + rng.uniform(8, 200, count)
    height = np.where(rng.random(count) < _HIGH_NOISE_SHARE, high, -rng.uniform(1.5, 25, count))
    return _single_returns(np.c_[x, y, scene.terrain.z(x, y) + height], np.full(count, NOISE))


def view_from_above(
    hits: Hits, ground: np.ndarray, cell: float, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return rasters of the elevation and the target of each cell's highest hit.

    `ground` is the terrain's raster, whose cells of `cell` metres cover a square of `size` metres.
    """
    z, target = ground.copy(), np.full(ground.shape, GROUND, np.int32)
    order = np.flatnonzero(_is_inside(hits.xyz, size))
    order = order[np.argsort(hits.xyz[order, 2])]  # the highest hit is written last, and stays
    column, row = (hits.xyz[order, :2] / cell).astype(int).T
    z[row, column], target[row, column] = hits.xyz[order, 2], hits.target[order]
    return z, target


def _fly(scene: Scene, density: float, flight: Flight, rng: np.random.Generator) -> np.ndarray:
    """Return the returns of all the flight's passes, which share the `density` equally."""
    share = density / len(flight.scan_angles)
    return np.concatenate([_scan(scene, share, flight, angle, rng) for angle in flight.scan_angles])


def _scan(
    scene: Scene, density: float, flight: Flight, scan_angle: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the returns of one pass, whose parallel pulses lie on a lattice of scan lines."""
    heading, centre = np.exp(1j * rng.uniform(0, 2 * np.pi)), scene.size * (0.5 + 0.5j)
    drift = np.tan(np.radians(scan_angle)) * heading
    stretch = rng.uniform(1, 1.6)  # scan lines lie farther apart than the pulses along a line
    steps = density**-0.5 * np.array([1 / stretch, stretch])

    # Each hit moves on to the nearest pulse, which is named by its lattice node on the ground.
    hits = scene.hits(density, np.array([drift.real, drift.imag]), rng)
    position = hits.xyz[:, 0] + 1j * hits.xyz[:, 1]
    height = hits.xyz[:, 2] - scene.terrain.z(position.real, position.imag)
    foot = (position + drift * height - centre) / heading
    node = np.round(np.c_[foot.real, foot.imag] / steps)
    to_pulse = ((node[:, 0] * steps[0] + 1j * node[:, 1] * steps[1]) - foot) * heading
    position += np.where(hits.solid & (hits.target >= 0), 0, to_pulse)  # stems keep their outline

    # Every pulse that is aimed at the plot would also hit the ground.
    reach = np.ceil(_HALF_DIAGONAL * scene.size / steps)
    lattice = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1].reshape(2, -1).T
    aim = (lattice * steps) @ [1, 1j] * heading + centre
    on_plot, above = _is_inside(np.c_[aim.real, aim.imag], scene.size), height > 0
    node, position = np.r_[node[above], lattice[on_plot]], np.r_[position[above], aim[on_plot]]
    height = np.r_[height[above], np.zeros(on_plot.sum())]
    target = np.r_[hits.target[above], np.full(on_plot.sum(), GROUND)]
    solid = np.r_[hits.solid[above], np.ones(on_plot.sum(), bool)]

    # Follow each pulse down through its hits, until something stops it.
    pulse = node @ [2**20, 1]
    order = np.argsort(pulse * 256 - height)  # by pulse, and then from the top
    first = np.diff(pulse[order], prepend=-np.inf) > 0
    stops = solid[order] | (rng.random(len(order)) > flight.penetration)
    recorded = _running_count(stops, first) == stops
    dead_zone = flight.dead_zone * rng.random(len(order))
    recorded &= first | (np.diff(height[order], prepend=0) < -dead_zone)
    number = _running_count(recorded, first)
    recorded &= number <= flight.max_returns
    pulse, order = np.cumsum(first)[recorded], order[recorded]

    # A pulse strays from its node with all of its returns, except those from solid objects.
    jitter = rng.normal(0, _JITTER * density**-0.5, (len(first) + 1, 2))[pulse]
    xy, is_ground = np.c_[position.real[order], position.imag[order]], target[order] == GROUND
    z = scene.terrain.z(*xy.T) + height[order]
    xy += np.where((is_ground | ~solid[order])[:, None], jitter, 0)
    z = np.where(is_ground, scene.terrain.z(*xy.T), z)
    xyz = np.c_[xy, z] + rng.normal(0, flight.error, (len(z), 3))
    returns = _single_returns(xyz, target[order])
    returns["number"], returns["count"] = number[recorded], np.bincount(pulse)[pulse]
    return returns[_is_inside(xyz, scene.size)]


def _running_count(flags: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return a running count of `flags` that starts again wherever `first` is set."""
    total = np.cumsum(flags)
    return total - np.maximum.accumulate(np.where(first, total - flags, 0))


def _is_inside(xyz: np.ndarray, size: float) -> np.ndarray:
    return (np.minimum(xyz[:, 0], xyz[:, 1]) >= 0) & (np.maximum(xyz[:, 0], xyz[:, 1]) < size)


def _single_returns(xyz: np.ndarray, target: np.ndarray) -> np.ndarray:
    returns = np.ones(len(xyz), RETURN)
    returns["xyz"], returns["target"] = xyz, target
    return returns
