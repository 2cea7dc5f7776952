"""Puts a stand on its terrain, and finds the places where it would meet a sensor's pulses.

A position on the map is often a complex number here, x + iy, which makes rotations short.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pc3d.cylinders import BREAST_HEIGHT
from pc3d.simulation.closed_canopy import grow_closed_canopy
from pc3d.simulation.crowns import grow_foliage
from pc3d.simulation.plants import draw_plants, stem_xy
from pc3d.simulation.stands import SHRUB, Stand

GROUND, ROOF, WIRE, ROCK, NOISE = range(-1, -6, -1)  # the targets that are not plants

_WAVELENGTHS = np.array([130, 60, 25, 9, 3])  # metres, of the waves in the terrain
_AMPLITUDE = 0.005  # wavelengths, on level ground
_AMPLITUDE_PER_SLOPE = 0.018  # wavelengths more for each unit of slope, as steep ground is rough
_AREA_PER_ROOF = 2500  # m2, which also hold two rocks
_SOLID_HITS = 7  # for each pulse, on average, so that hardly any pulse passes through
_MIN_GRAZING = 0.04  # the tilt that an upright beam counts as, since it is wide enough to graze
_BEAM_WIDTH = 0.1  # metres added to the width of a stem
_WIRE_WIDTH = 0.12  # metres within which a pulse meets a wire
_WIRE_SPAN = 80  # metres between poles
_WIRE_SAG = 2  # metres


class Hits(NamedTuple):
    """The places where pulses would meet something."""

    xyz: np.ndarray  # (n, 3)
    target: np.ndarray  # a plant's index, or one of the codes above
    solid: np.ndarray  # whether the pulse ends here


class Landform:
    """A sloping plane with waves on it, which face in random directions."""

    def __init__(self, degrees: float, rng: np.random.Generator) -> None:
        aspect, slope = rng.uniform(0, 2 * np.pi), np.tan(np.radians(degrees))
        self.gradient = slope * np.array([np.cos(aspect), np.sin(aspect)])
        headings, phases = rng.uniform(0, 2 * np.pi, (2, len(_WAVELENGTHS)))
        wavenumbers = 2 * np.pi / _WAVELENGTHS * [np.cos(headings), np.sin(headings)]
        amplitudes = _WAVELENGTHS * (_AMPLITUDE + _AMPLITUDE_PER_SLOPE * slope)
        self._waves = np.vstack([wavenumbers, phases, amplitudes]).T

    def z(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the elevation of the ground at each x and y."""
        z = self.gradient[0] * x + self.gradient[1] * y
        for kx, ky, phase, amplitude in self._waves:
            z = z + amplitude * np.sin((kx * x + ky * y + phase).astype(np.float32))
        return z


class Scene:
    """Everything in a square of `size` metres. `clutter` adds roofs, power lines and rocks."""

    def __init__(
        self, stand: Stand, size: float, slope: float, clutter: bool, rng: np.random.Generator
    ) -> None:
        self.size, self.terrain = size, Landform(slope, rng)
        plants = draw_plants(stand, size, rng)
        count = max(1, round(size**2 / _AREA_PER_ROOF)) if clutter else 0
        # A roof is a row of x, y, half length, half width, heading, height of the eaves and pitch.
        low, high = (0, 0, 2, 1.5, 0, 2.5, -0.3), (size, size, 11, 6, np.pi, 11, 0.9)
        self._roofs = rng.uniform(low, high, (count, 7))
        # A rock is a row of x, y and radius.
        self._rocks = rng.uniform((0, 0, 0.6), (size, size, 3), (2 * count, 3))
        # A power line is a row of x, y, heading and height at the poles.
        near, far = 0.2 * size, 0.8 * size
        self._lines = rng.uniform((near, near, 0, 7), (far, far, np.pi, 24), (min(count, 1), 4))
        self.plants = plants[self._are_clear_of_clutter(plants)]
        self.foot_z = self.terrain.z(self.plants["x"], self.plants["y"])
        if stand.fills_gaps:
            self.clumps = grow_closed_canopy(self.plants, size, rng)
        else:
            self.clumps = grow_foliage(self.plants, rng)
        self._bark_response = rng.uniform(0.4, 1.6)  # how readily stems give returns

    def stem_diameters(self) -> np.ndarray:
        """Return each plant's DBH in metres, by the global equation of Jucker et al. 2017."""
        return 0.00557 * (self.plants["height"] * 2 * self.plants["radius"]) ** 0.809

    def is_overtopped(self) -> np.ndarray:
        """Return, for each plant, whether another plant's foliage is over its top."""
        heights, clumps = self.plants["height"], self.clumps
        tops = KDTree(np.column_stack(stem_xy(self.plants, heights)))
        centres = KDTree(np.c_[clumps["x"], clumps["y"]])
        reach = clumps["r"].max(initial=0)
        pairs = centres.sparse_distance_matrix(tops, reach, output_type="ndarray")
        clump, plant = clumps[pairs["i"]], pairs["j"]
        over = (pairs["v"] < clump["r"]) & (clump["plant"] != plant) & (clump["z"] > heights[plant])
        return np.bincount(plant[over], minlength=len(heights)) > 0

    def hits(self, density: float, tilt: np.ndarray, rng: np.random.Generator) -> Hits:
        """Return where `density` pulses a m2 would meet something, if nothing stopped them.

        A pulse drifts by `tilt` (2,) metres for each metre that it falls.
        """
        parts = [self._foliage_hits(density, rng), self._stem_hits(density, tilt, rng)]
        parts += [self._roof_hits(roof, density, rng) for roof in self._roofs]
        parts += [self._rock_hits(rock, density, rng) for rock in self._rocks]
        parts += [self._wire_hits(line, density, rng) for line in self._lines]
        return Hits._make(map(np.concatenate, zip(*parts, strict=True)))

    def _are_clear_of_clutter(self, plants: np.ndarray) -> np.ndarray:
        """Return False for the plants that stand in a roof or a rock, or would touch the wires."""
        position, room = plants["x"] + 1j * plants["y"], 0.7 * plants["radius"]
        clear = np.ones(len(plants), bool)
        for x, y, length, width, heading, *_ in self._roofs:
            local = (position - complex(x, y)) * np.exp(-1j * heading)
            clear &= (abs(local.real) > length + room) | (abs(local.imag) > width + room)
        for x, y, radius in self._rocks:
            clear &= abs(position - complex(x, y)) > radius
        for x, y, heading, height in self._lines:
            local = (position - complex(x, y)) * np.exp(-1j * heading)
            clear &= (abs(local.imag) > 3 + room) | (plants["height"] < height - 5)
        return clear

    def _foliage_hits(self, density: float, rng: np.random.Generator) -> Hits:
        """Scatter hits evenly through each clump."""
        counts = rng.poisson(density * self.clumps["hits"] * np.pi * self.clumps["r"] ** 2)
        fields = "plant", "x", "y", "z", "r", "rz"
        owner, x, y, z, r, rz = (self.clumps[name].repeat(counts) for name in fields)
        offset = rng.standard_normal((3, len(owner)), np.float32)
        offset *= np.cbrt(rng.random(len(owner), np.float32)) / np.linalg.norm(offset, axis=0)
        xyz = np.c_[x + r * offset[0], y + r * offset[1], self.foot_z[owner] + z + rz * offset[2]]
        return Hits(xyz, owner, np.zeros(len(owner), bool))

    def _stem_hits(self, density: float, tilt: np.ndarray, rng: np.random.Generator) -> Hits:
        """Scatter hits over the side of each tapering stem that faces the sensor."""
        plants, diameter = self.plants, self.stem_diameters()
        exposed = (np.hypot(*tilt) + _MIN_GRAZING) * (diameter + _BEAM_WIDTH) * plants["height"]
        exposed[plants["form"] == SHRUB] = 0
        counts = rng.poisson(density * (exposed * self._bark_response))
        owner = np.arange(len(plants), dtype=np.int32).repeat(counts)
        tree, height = plants[owner], plants["height"][owner]
        up = 0.9 * height * rng.random(len(owner)) ** 1.3  # most hits are low on the stem
        taper_length = np.maximum(height - BREAST_HEIGHT, height / 2)  # a seedling may be shorter
        radius = diameter[owner] / 2 * ((height - up) / taper_length) ** 0.7
        angle = np.arctan2(-tilt[1], -tilt[0]) + np.arcsin(rng.uniform(-1, 1, len(owner)))
        x, y = stem_xy(tree, up)
        xyz = np.c_[x + radius * np.cos(angle), y + radius * np.sin(angle), self.foot_z[owner] + up]
        return Hits(xyz, owner, np.ones(len(owner), bool))

    def _roof_hits(self, roof: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        """Scatter hits over a gabled roof, or over a flat roof if the pitch is negative."""
        x, y, length, width, heading, eaves, pitch = roof
        along, across = rng.uniform(-1, 1, (2, int(_SOLID_HITS * density * 4 * length * width)))
        position = complex(x, y) + (along * length + 1j * across * width) * np.exp(1j * heading)
        z = self.terrain.z(x, y) + eaves + max(pitch, 0) * width * (1 - abs(across))
        return _hits_on(ROOF, position, z, solid=True)

    def _rock_hits(self, rock: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        """Scatter hits over a dome, which is a little higher than a hemisphere."""
        x, y, radius = rock
        area_share, turn = rng.random((2, int(_SOLID_HITS * density * np.pi * radius**2)))
        position = complex(x, y) + radius * np.sqrt(area_share) * np.exp(2j * np.pi * turn)
        z = self.terrain.z(position.real, position.imag) + 1.1 * radius * np.sqrt(1 - area_share)
        return _hits_on(ROCK, position, z, solid=True)

    def _wire_hits(self, line: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        """Scatter hits along three sagging wires, 1.5 m apart, that follow the mean slope."""
        x, y, heading, height = line
        along = rng.uniform(-self.size, self.size, int(3 * 2 * self.size * _WIRE_WIDTH * density))
        across = 1.5j * rng.integers(-1, 2, len(along))
        position = complex(x, y) + (along + across) * np.exp(1j * heading)
        east, north = self.terrain.gradient
        ground = self.terrain.z(x, y) + east * (position.real - x) + north * (position.imag - y)
        sag = _WIRE_SAG * (1 - (along / (_WIRE_SPAN / 2) % 2 - 1) ** 2)
        return _hits_on(WIRE, position, ground + height - sag, solid=False)


def _hits_on(target: int, position: np.ndarray, z: np.ndarray, solid: bool) -> Hits:
    xyz = np.c_[position.real, position.imag, z]
    return Hits(xyz, np.full(len(z), target, np.int32), np.full(len(z), solid))
