"""Random landscapes for training the terrain network: real forests on made-up relief.

A forest is an (n, 4) array of x, y, height above the ground, and whether the point is a first
return. Its points are put on the relief last, so that their true heights stay known.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

Field = Callable[[np.ndarray], np.ndarray]  # a value for each row of x, y and other columns

X, Y, HEIGHT, IS_FIRST = range(4)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_grid(grid: np.ndarray, cell: float) -> Field:
    """Return the field that interpolates a grid, whose first axis is x."""
    return lambda rows: ndimage.map_coordinates(
        grid, rows[:, :2].T / cell - 0.5, order=1, mode="nearest"
    )


def noise_grid(rng: np.random.Generator, cells: int, wavelength: float) -> np.ndarray:
    """Return smooth noise with a deviation near 1, and a wavelength in cells."""
    coarse = rng.normal(size=(int(2 * cells / wavelength) + 4,) * 2)
    places = np.mgrid[:cells, :cells] * 2 / wavelength + rng.random((2, 1, 1))
    return ndimage.map_coordinates(coarse, places, order=2, mode="nearest")


def random_region(rng: np.random.Generator, size: float) -> Field:
    """Return a field that is positive on part of a scene: blobs, a strip or one side."""
    cells, angle = 48, rng.uniform(0, 2 * np.pi)
    x, y = np.mgrid[:cells, :cells] - cells / 2
    across = x * np.cos(angle) + y * np.sin(angle) + rng.uniform(-16, 16)
    across += rng.uniform(0, 3) * noise_grid(rng, cells, 30)
    blobs = 6 * (noise_grid(rng, cells, rng.uniform(15, 60)) - rng.uniform(-0.3, 1))
    grid = (across, rng.uniform(3, 14) - abs(across), blobs)[rng.choice(3, p=[0.5, 0.15, 0.35])]
    return sample_grid(grid * size / cells, size / cells)  # about metres from the region's edge


def random_relief(rng: np.random.Generator, size: float, cell: float, is_rugged: bool) -> Field:
    """Return a terrain with a slope, bumps of every size, and sometimes banks or cliffs."""
    cells, angle = int(size / cell) + 1, rng.uniform(0, 2 * np.pi)
    x, y = np.mgrid[:cells, :cells] * cell
    slope = rng.uniform(0.1, 0.9) if is_rugged else min(rng.exponential(0.25), 1.2)
    grid = slope * (x * np.cos(angle) + y * np.sin(angle))
    roughness = log_uniform(rng, *((0.03, 0.14) if is_rugged else (0.006, 0.08))) * (1 + 2 * slope)
    exponent = rng.uniform(0.7, 1.1)
    for wavelength in 3, 6, 12, 24, 48, 96:
        grid += roughness * (wavelength * cell / 3) ** exponent * noise_grid(rng, cells, wavelength)
    fields = [sample_grid(grid, cell)]
    flights = rng.integers(5) if is_rugged else rng.choice(3, p=[0.68, 0.22, 0.1])
    fields += [_random_steps(rng, size) for _ in range(flights)]
    return lambda rows: 500 + np.sum([field(rows) for field in fields], axis=0)


def _random_steps(rng: np.random.Generator, size: float) -> Field:
    """Return a bank or a cliff, or a flight of them as in a quarry or on a terraced hill."""
    region, count = random_region(rng, size), rng.choice([1, 1, int(rng.integers(2, 8))])
    rise, run_per_rise = log_uniform(rng, 1, 30 if count == 1 else 12), log_uniform(rng, 0.1, 2)
    period = rise * run_per_rise + rng.uniform(3, 20)

    def steps(rows: np.ndarray) -> np.ndarray:
        below, beyond = np.divmod(
            region(rows).clip(0, count * period if count > 1 else period), period
        )
        return below * rise + (beyond / run_per_rise).clip(0, rise)

    return steps


def spread(rng: np.random.Generator, plot: np.ndarray, size: float, density: float) -> np.ndarray:
    """Cover a square with mirrored copies of part of a plot, stretched and at a given density."""
    plot = plot * [*[rng.uniform(0.8, 1.25)] * 2, rng.uniform(0.75, 1.35), 1]
    sides = plot[:, :2].max(0)
    copies = int(size / sides.min()) + 1  # along each side of the square
    side = size / copies
    plot[:, :2] -= rng.random(2) * (sides - side)
    plot = plot[((plot[:, :2] > 0) & (plot[:, :2] < side)).all(1)]
    available = copies**2 * len(plot)
    count = int(density * size**2) if available else 0
    place, index = np.divmod(rng.choice(available, count, replace=count > available), len(plot))
    forest, place = plot[index], np.c_[np.divmod(place, copies)]
    if count > available:  # repeated points are scattered, but those of the ground stay on it
        forest[:, :2] = (forest[:, :2] + rng.normal(0, 0.25, (count, 2))) % side
        forest[:, HEIGHT] += rng.normal(0, 0.15, count) * forest[:, HEIGHT].clip(0, 1)
    forest[:, :2] = np.where(place % 2, side - forest[:, :2], forest[:, :2]) + place * side
    return forest


def clear(rng: np.random.Generator, forest: np.ndarray, where: np.ndarray) -> None:
    """Turn part of a forest into a field, with grass of a random height."""
    grass = log_uniform(rng, 0.01, 0.3)
    forest[where, HEIGHT], forest[where, IS_FIRST] = rng.exponential(grass, where.sum()), 1


def add_undergrowth(rng: np.random.Generator, forest: np.ndarray, size: float) -> None:
    """Let a layer of herbs or shrubs stop most of the pulses that reached the ground."""
    tops = log_uniform(rng, 0.4, 4) * (1 + 0.35 * noise_grid(rng, 48, rng.uniform(3, 20))).clip(0)
    is_stopped = (forest[:, HEIGHT] < 0.2) & (rng.random(len(forest)) > log_uniform(rng, 0.06, 0.7))
    if rng.random() < 0.5:
        is_stopped &= random_region(rng, size)(forest) > 0
    depth = rng.beta(rng.uniform(1, 3), 1.3, is_stopped.sum())
    forest[is_stopped, HEIGHT] = sample_grid(tops, size / 48)(forest[is_stopped]) * depth


def add_building(rng: np.random.Generator, forest: np.ndarray, size: float, relief: Field) -> None:
    """Put up a building with a flat or pitched roof. Crowns may hang over its eaves."""
    centre, angle = rng.random((1, 2)) * size, rng.uniform(0, np.pi)
    half = np.array([log_uniform(rng, 3, 25), log_uniform(rng, 3, 15)])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    inset = half - abs((forest[:, :2] - centre) @ turn)
    where = np.flatnonzero((inset > 0).all(1))
    if not len(where):
        return
    ground = relief(forest[where])
    pitch = rng.choice([0, rng.uniform(0.1, 0.9)])
    roof = ground.max() + log_uniform(rng, 2.5, 20) + pitch * inset[where, 1] - ground
    roof += 2 * (rng.random(len(where)) < rng.choice([0, 0.01]))  # chimneys and aerials
    is_roof = (forest[where, HEIGHT] < roof) | (inset[where].min(1) > rng.uniform(0, 3))
    forest[where[is_roof], HEIGHT], forest[where[is_roof], IS_FIRST] = roof[is_roof], 1


def photograph(
    rng: np.random.Generator,
    forest: np.ndarray,
    size: float,
    density: float,
    as_raster: bool = False,
) -> np.ndarray:
    """Return the surface of a forest as photogrammetry sees it, with narrow gaps closed."""
    cell = 0.5 if size < 130 else size / 256
    cells = (forest[:, :2] / cell).astype(int)
    tops = np.full((int(size / cell) + 1,) * 2, -np.inf)
    np.maximum.at(tops, tuple(cells.T), forest[:, HEIGHT])
    nearest = ndimage.distance_transform_edt(np.isinf(tops), None, False, True)
    tops = ndimage.grey_closing(tops[tuple(nearest)], rng.choice([2, 3, 3, 5, 7]))
    surface = sample_grid(ndimage.gaussian_filter(tops, rng.uniform(0.2, 1.3)), cell)
    xy = rng.random((int(density * size**2), 2)) * size
    if as_raster:
        xy = np.mgrid[0.1 : size : density**-0.5, 0.1 : size : density**-0.5].reshape(2, -1).T
    heights = surface(xy)
    photo = np.c_[xy, heights, np.ones(len(xy))]
    if not as_raster and rng.random() < 0.5:  # cameras see few points on the walls of gaps
        rise = np.maximum(*(abs(surface(xy + step) - heights) for step in cell * np.eye(2)))
        photo = photo[rise < cell * rng.uniform(2, 8)]
    return photo


def scan_evenly(rng: np.random.Generator, forest: np.ndarray, density: float) -> np.ndarray:
    """Keep evenly spaced pulses, each with one return or two, as older scanners gave."""
    keys = (forest[:, :2] * density**0.5).astype(int) @ [1, 2**20]
    lasts = forest[:, HEIGHT] + rng.exponential(log_uniform(rng, 2, 40), len(forest))
    order = np.argsort(lasts)
    last = order[np.unique(keys[order], return_index=True)[1]]
    first = np.unique(keys, return_index=True)[1]
    is_split = (forest[first, HEIGHT] > forest[last, HEIGHT] + 3) & (rng.random() < 0.6)
    return forest[np.r_[last, first[is_split]]]


def drop_patches(rng: np.random.Generator, forest: np.ndarray, size: float) -> np.ndarray:
    """Lose returns in patches, as at the side of a drone's strip, in shadows or on water."""
    cells = 96
    clumps = noise_grid(rng, cells, max(log_uniform(rng, 2, 12) * cells / size, 2))
    chances = np.exp(rng.uniform(0, 2) * (sample_grid(clumps, size / cells)(forest) - 1))
    beyond = random_region(rng, size)(forest).clip(0)
    floor = log_uniform(rng, 0.02, 0.5)
    chances *= floor + (1 - floor) * np.exp(-beyond / log_uniform(rng, 1, 25))
    chances[forest[:, HEIGHT] < 0.2] *= rng.uniform(0.3, 1)  # the ground returns less light
    return forest[rng.random(len(forest)) < chances]


def hide_shaded(rng: np.random.Generator, forest: np.ndarray) -> np.ndarray:
    """Keep the points near the top of each narrow column, as in noisy photogrammetry."""
    keys = (forest[:, :2] // rng.uniform(0.4, 1.3)).astype(int) @ [1, 2**20]
    columns = np.unique(keys, return_inverse=True)[1]
    tops = np.full(len(forest), -np.inf)
    np.maximum.at(tops, columns, forest[:, HEIGHT])
    return forest[tops[columns] - forest[:, HEIGHT] < rng.exponential(1.5, len(forest))]
