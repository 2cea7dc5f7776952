"""A stand on its terrain, and the places where it would meet a sensor's pulses."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pc3d.simulation.closed_canopy import grow_closed_canopy
from pc3d.simulation.crowns import grow_foliage
from pc3d.simulation.stands import SHRUB, Stand, plant

GROUND, ROOF, WIRE, ROCK, NOISE = range(-1, -6, -1)  # what was hit, where it is not a plant

_SOLID = 7  # hits a pulse, on average, so that hardly any passes through


@dataclass(frozen=True)
class Hits:
    xyz: np.ndarray  # (n, 3)
    what: np.ndarray  # a plant's index, or one of the codes above
    solid: np.ndarray  # whether the pulse ends here


@dataclass(frozen=True)
class Terrain:
    gradient: np.ndarray  # (2,)
    waves: np.ndarray  # (4, n): wave numbers in x and y, phase, amplitude

    @classmethod
    def draw(cls, degrees: float, rng: np.random.Generator) -> "Terrain":
        aspect, slope = rng.uniform(0, 2 * np.pi), np.tan(np.radians(degrees))
        length = np.array([130, 60, 25, 9, 3])
        turn, phase = rng.uniform(0, 2 * np.pi, (2, len(length)))
        numbers = 2 * np.pi / length * [np.cos(turn), np.sin(turn)]
        waves = np.vstack([numbers, phase, length * (0.005 + 0.018 * slope)])
        return cls(slope * np.array([np.cos(aspect), np.sin(aspect)]), waves)

    def z(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        z = self.gradient[0] * x + self.gradient[1] * y
        for kx, ky, phase, amplitude in self.waves.T:
            z = z + amplitude * np.sin((kx * x + ky * y + phase).astype(np.float32))
        return z


class Scene:
    """Everything in a square of `size` metres. `clutter` adds roofs, wires and rocks."""

    def __init__(
        self, stand: Stand, size: float, slope: float, clutter: bool, rng: np.random.Generator
    ) -> None:
        self.size, self.terrain = size, Terrain.draw(slope, rng)
        plants = plant(stand, size, rng)
        count = clutter * max(1, round(size**2 / 2500))
        # Rows of: x, y, half length, half width, heading, eaves height, pitch.
        smallest, largest = (0, 0, 2, 1.5, 0, 2.5, -0.3), (size, size, 11, 6, np.pi, 11, 0.9)
        self.roofs = rng.uniform(smallest, largest, (count, 7))
        # Rows of: x, y, radius.
        self.rocks = rng.uniform((0, 0, 0.6), (size, size, 3), (2 * count, 3))
        # Rows of: x, y, heading, height at the poles.
        low, high = (0.2 * size, 0.2 * size, 0, 7), (0.8 * size, 0.8 * size, np.pi, 24)
        self.lines = rng.uniform(low, high, (int(clutter), 4))
        self.plants = plants[self._clear_of_clutter(plants)]
        self.feet = self.terrain.z(self.plants["x"], self.plants["y"])
        if stand.fills_gaps:
            self.clumps = grow_closed_canopy(self.plants, size, rng)
        else:
            self.clumps = grow_foliage(self.plants, rng)
        self._bark = rng.uniform(0.4, 1.6)  # how readily stems give returns

    def stem_diameters(self) -> np.ndarray:
        """At breast height, in metres."""
        return 0.00557 * (self.plants["height"] * 2 * self.plants["radius"]) ** 0.809

    def is_overtopped(self) -> np.ndarray:
        """Whether another plant's foliage is over each plant's top."""
        plants, clumps = self.plants, self.clumps
        tops = np.c_[plants["lean_x"], plants["lean_y"]] * plants["height"][:, None]
        tops += np.c_[plants["x"], plants["y"]]
        near = KDTree(np.c_[clumps["x"], clumps["y"]]).sparse_distance_matrix(
            KDTree(tops), clumps["r"].max(initial=0), output_type="ndarray"
        )
        over = (near["v"] < clumps["r"][near["i"]]) & (clumps["plant"][near["i"]] != near["j"])
        over &= clumps["z"][near["i"]] > plants["height"][near["j"]]
        return np.bincount(near["j"][over], minlength=len(plants)) > 0

    def hits(self, density: float, tilt: np.ndarray, rng: np.random.Generator) -> Hits:
        """Where `density` pulses a m2 would meet something, if nothing stopped them.

        A pulse drifts by `tilt` (2,) metres for each metre that it falls.
        """
        parts = [self._foliage(density, rng), self._stems(density, tilt, rng)]
        parts += [self._roof(roof, density, rng) for roof in self.roofs]
        parts += [self._rock(rock, density, rng) for rock in self.rocks]
        parts += [self._wires(line, density, rng) for line in self.lines]
        return Hits(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0]))
        )

    def _clear_of_clutter(self, plants: np.ndarray) -> np.ndarray:
        place, room = plants["x"] + 1j * plants["y"], 0.7 * plants["radius"]
        clear = np.ones(len(plants), bool)
        for x, y, length, width, heading, *_ in self.roofs:
            turned = (place - complex(x, y)) * np.exp(-1j * heading)
            clear &= (abs(turned.real) > length + room) | (abs(turned.imag) > width + room)
        for x, y, radius in self.rocks:
            clear &= abs(place - complex(x, y)) > radius
        for x, y, heading, height in self.lines:
            aside = abs(((place - complex(x, y)) * np.exp(-1j * heading)).imag)
            clear &= (aside > 3 + room) | (plants["height"] < height - 5)
        return clear

    def _foliage(self, density: float, rng: np.random.Generator) -> Hits:
        expected = density * self.clumps["hits"] * np.pi * self.clumps["r"] ** 2
        counts = rng.poisson(expected)
        owner, x, y, z, r, rz = (
            self.clumps[name].repeat(counts) for name in ("plant", "x", "y", "z", "r", "rz")
        )
        offset = rng.standard_normal((3, len(owner)), np.float32)
        offset *= np.cbrt(rng.random(len(owner), np.float32)) / np.linalg.norm(offset, axis=0)
        xyz = np.c_[x + r * offset[0], y + r * offset[1], self.feet[owner] + z + rz * offset[2]]
        return Hits(xyz, owner, np.zeros(len(owner), bool))

    def _stems(self, density: float, tilt: np.ndarray, rng: np.random.Generator) -> Hits:
        plants, diameter = self.plants, self.stem_diameters()
        # Even an upright beam is wide enough to graze a stem.
        exposed = (np.hypot(*tilt) + 0.04) * (diameter + 0.1) * plants["height"] * self._bark
        counts = rng.poisson(density * exposed * (plants["form"] != SHRUB))
        owner = np.arange(len(plants), dtype=np.int32).repeat(counts)
        tree = plants[owner]
        up = 0.9 * tree["height"] * rng.random(len(owner)) ** 1.3
        above_breast = np.maximum(tree["height"] - 1.3, tree["height"] / 2)  # seedlings have none
        radius = diameter[owner] / 2 * ((tree["height"] - up) / above_breast) ** 0.7
        facing = np.arctan2(-tilt[1], -tilt[0]) + np.arcsin(rng.uniform(-1, 1, len(owner)))
        x = tree["x"] + tree["lean_x"] * up + radius * np.cos(facing)
        y = tree["y"] + tree["lean_y"] * up + radius * np.sin(facing)
        return Hits(np.c_[x, y, self.feet[owner] + up], owner, np.ones(len(owner), bool))

    def _roof(self, roof: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        x, y, length, width, heading, eaves, pitch = roof
        along, across = rng.uniform(-1, 1, (2, int(_SOLID * density * 4 * length * width)))
        place = complex(x, y) + (along * length + 1j * across * width) * np.exp(1j * heading)
        z = self.terrain.z(x, y) + eaves + max(pitch, 0) * width * (1 - abs(across))
        return _of(ROOF, place, z, solid=True)

    def _rock(self, rock: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        x, y, radius = rock
        square, turn = rng.random((2, int(_SOLID * density * np.pi * radius**2)))
        place = complex(x, y) + radius * np.sqrt(square) * np.exp(2j * np.pi * turn)
        z = self.terrain.z(place.real, place.imag) + 1.1 * radius * np.sqrt(1 - square)
        return _of(ROCK, place, z, solid=True)

    def _wires(self, line: np.ndarray, density: float, rng: np.random.Generator) -> Hits:
        x, y, heading, height = line
        along = rng.uniform(-self.size, self.size, int(3 * 2 * self.size * 0.12 * density))
        place = complex(x, y) + (along + 1.5j * rng.integers(-1, 2, len(along))) * np.exp(
            1j * heading
        )
        gradient = self.terrain.gradient
        level = (
            self.terrain.z(x, y) + gradient[0] * (place.real - x) + gradient[1] * (place.imag - y)
        )
        sag = 2 * (1 - (along / 40 % 2 - 1) ** 2)
        return _of(WIRE, place, level + height - sag, solid=False)


def _of(what: int, place: np.ndarray, z: np.ndarray, solid: bool) -> Hits:
    xyz = np.c_[place.real, place.imag, z]
    return Hits(xyz, np.full(len(z), what, np.int32), np.full(len(z), solid))
