"""Training examples for the terrain network: a scanned landscape, a terrain, and its errors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from cuda_ops.kernel import Cpu
from models.terrain import landscapes
from models.terrain.landscapes import HEIGHT, IS_FIRST, Field, log_uniform
from pc3d.grid import Raster, cell_indices, lowest_in_cells, raster_shape
from pc3d.profile import Profile
from pc3d.stages.terrain import uncertainty
from pc3d.stages.terrain.evidence import COLUMNS_PER_CELL, LowPoints, gather_low_points
from pc3d.stages.terrain.filters import filter_ground
from pc3d.stages.terrain.surface import Surface, fill_gaps, fit_surface
from pc3d.stages.terrain.uncertainty import MAX_ERROR, MAX_GROUND_ERROR, Assessment, Network
from pc3d.voxels import BLOCK, VOXEL, voxelize

Example = dict[str, np.ndarray]
# Rugged landscapes are mountains, quarries and terraces. Patchy ones are unevenly scanned.
Kind = Literal["usual", "rugged", "patchy"]

COLUMNS = 96  # along the side of every example
_MIN_POINTS = 100
_MAX_POINTS = 45_000  # in a scene of 1 point/m2; a denser scene is smaller, with a few more points
# For each kind of sensor: its share of the scenes, and its range of points per m2.
_SENSORS = {
    "sparse": (0.1, (0.02, 2.5)),
    "even": (0.12, (0.1, 2.5)),
    "airborne": (0.33, (2, 25)),
    "dense": (0.08, (25, 500)),
    "first": (0.04, (1, 15)),  # first returns only
    "photo": (0.15, (3, 80)),
    "noisy": (0.12, (3, 30)),  # photogrammetry that sees into bare or open crowns
    "raster": (0.06, (0.45, 16)),
}
_SURFACES = "photo", "noisy", "raster"


@dataclass(frozen=True)
class Scan:
    """A scanned landscape, with its true terrain."""

    points: LowPoints
    relief: Field
    size: float  # metres
    hides_ground: bool  # by the kind of sensor, or because the low points are missing


def draw_examples(
    seed: int, plots: list[np.ndarray], network: Network | None, kind: Kind
) -> list[Example]:
    """Return the examples of one landscape: its terrains, as found and as `network` mends them."""
    rng = np.random.default_rng(seed)
    while not (scan := _draw_scan(rng, plots, kind)):
        pass
    # Before the first round there is no network, and only the evidence is needed.
    points, judge = scan.points, network or (lambda evidence: evidence)
    extent, cell = points.extent, points.profile.terrain_cell
    filtered = filter_ground("ptd" if rng.random() < 0.1 else "csf", points, Cpu())
    grounds, examples = {"filter": filtered}, []
    if rng.random() < 0.45:
        grounds["class"] = _draw_class(rng, scan, filtered)
    elif rng.random() < 0.4:
        given = uncertainty.assess(judge, points, _draw_raster(rng, scan), "raster")
        examples.append(_label(scan, given, filtered[:0]))
    for source, ground in grounds.items():
        first = uncertainty.assess(judge, points, fit_surface(ground, extent, cell), source)
        examples.append(_label(scan, first, ground))
        if network and (mended := uncertainty.mend_ground(points, ground, first)):
            kept, rejected = mended
            second = uncertainty.assess(
                judge, points, fit_surface(kept, extent, cell), source, rejected
            )
            examples.append(_label(scan, second, kept))
    return examples


def _draw_scan(rng: np.random.Generator, plots: list[np.ndarray], kind: Kind) -> Scan | None:
    """Draw a landscape and scan it. Return None if too little is left of it."""
    sensor = rng.choice([*_SENSORS], p=[share for share, _ in _SENSORS.values()])
    is_rugged = kind == "rugged"
    if kind == "patchy" and rng.random() < 0.75:
        sensor = "airborne"
    if is_rugged and rng.random() < 0.5:  # sparse scans of such land look most like a canopy
        sensor = "even"
    density = log_uniform(rng, *_SENSORS[sensor][1])
    cell = Profile(density, 1, True, False, False).terrain_cell
    size = rng.choice([rng.uniform(20, 60), rng.uniform(60, 95), 95]) * cell
    size = min(size, (_MAX_POINTS / density**0.75) ** 0.5)
    relief = landscapes.random_relief(rng, COLUMNS * cell, cell, is_rugged)
    forest = _draw_forest(rng, plots, size, density, sensor, relief)
    if kind == "patchy" and sensor != "raster":
        forest = landscapes.drop_patches(rng, forest, size)
    if len(forest) < _MIN_POINTS:
        return None
    noise = {"noisy": (0.12, 0.55), "photo": (0.02, 0.25)}.get(sensor, (0.01, 0.1))
    forest[:, HEIGHT] += rng.normal(0, log_uniform(rng, *noise), len(forest))

    is_laser = sensor not in _SURFACES and rng.random() < 0.65  # many have no return numbers
    lowest_split = rng.uniform(0.4, 2.5)  # metres; nearer to the ground, a pulse gives one return
    is_cut = sensor not in _SURFACES and rng.random() < (0.33 if density > 2 else 0.06)
    if is_cut:  # the low points were removed, or dark water gave no returns
        level = rng.choice([2, 2.5, 3, 3, 4, 5, log_uniform(rng, 0.3, 10)])
        is_missing = forest[:, HEIGHT] < level
        lowest_split += level * (rng.random() < 0.2)
        if rng.random() < 0.55:
            is_missing &= landscapes.random_region(rng, size)(forest) > 0
        forest = forest[~is_missing]
    if rng.random() < 0.25:  # a lake, or a plot that is not square
        forest = forest[landscapes.random_region(rng, size)(forest) < 0]
    if rng.random() < 0.08:  # false echoes under the ground that the noise filter missed
        echoes = forest[rng.random(len(forest)) < log_uniform(rng, 0.001, 0.3) / density]
        echoes[:, HEIGHT] = -rng.exponential(log_uniform(rng, 1, 8), len(echoes))
        forest = np.r_[forest, echoes]
    if len(forest) < _MIN_POINTS:
        return None
    forest[:, :2] += rng.random(2) * (COLUMNS * cell - 0.5 - size) if size < 60 * cell else 0
    xyz = np.c_[forest[:, :2], forest[:, HEIGHT] + relief(forest)].astype(np.float32)
    chances = np.where(
        forest[:, HEIGHT] > lowest_split, rng.uniform(0.02, 0.85), rng.choice([0, 0, 0.01])
    )
    if rng.random() < 0.015:  # the return numbers mean nothing
        chances[:] = rng.choice([1, rng.random()])
    went_on = is_laser & (rng.random(len(xyz)) < chances)
    points = _low_points(xyz, went_on, cell, is_laser, is_lattice=sensor == "raster")
    return Scan(points, relief, size, hides_ground=is_cut or sensor in _SURFACES)


def _draw_forest(
    rng: np.random.Generator,
    plots: list[np.ndarray],
    size: float,
    density: float,
    sensor: str,
    relief: Field,
) -> np.ndarray:
    """Return a forest with fields and buildings, as a sensor sees it."""
    # Some sensors keep only part of the points, and a surface is resampled anyway.
    source_densities = {"even": 4 * density, "first": 1.4 * density, "photo": min(density, 12)}
    source_density = source_densities.get(sensor, density)
    if sensor in _SURFACES:
        source_density = max(source_density, 6)
    forest = landscapes.spread(rng, plots[rng.integers(len(plots))], size, source_density)
    if rng.random() < 0.3:
        region = landscapes.random_region(rng, size)
        other = landscapes.spread(rng, plots[rng.integers(len(plots))], size, source_density)
        forest = np.r_[forest[region(forest) < 0], other[region(other) >= 0]]
    if rng.random() < (0.5 if sensor == "noisy" else 0.2):
        landscapes.add_undergrowth(rng, forest, size)
    is_regional = density < 2 and sensor not in _SURFACES  # such scans cover all kinds of land
    is_town = rng.random() < (0.35 if is_regional else 0.12)
    for _ in range(rng.integers(1, 4) * (is_town or rng.random() < (0.5 if is_regional else 0.2))):
        landscapes.clear(rng, forest, landscapes.random_region(rng, size)(forest) > 0)
    for _ in range(rng.integers(1, 12) * is_town):
        landscapes.add_building(rng, forest, size, relief)
    if len(forest) < _MIN_POINTS:
        return forest
    if sensor in ("photo", "raster"):
        return landscapes.photograph(rng, forest, size, density, as_raster=sensor == "raster")
    if sensor == "even":
        return landscapes.scan_evenly(rng, forest, density)
    if sensor == "noisy" and rng.random() < 0.5:
        return landscapes.hide_shaded(rng, forest)
    return forest[forest[:, IS_FIRST] > 0] if sensor == "first" else forest


def _low_points(
    xyz: np.ndarray, went_on: np.ndarray, cell: float, is_laser: bool, is_lattice: bool
) -> LowPoints:
    """Thin the points as a job does."""
    blocks = (xyz[:, :2] / BLOCK).astype(np.int16)
    order = np.argsort(blocks[:, 0] + 100 * blocks[:, 1], kind="stable")
    xyz, went_on = xyz.take(order, axis=0), went_on[order]
    voxels, extent = voxelize(xyz, np.ones(len(xyz), np.float32), VOXEL), (int(COLUMNS * cell),) * 2
    side = COLUMNS_PER_CELL * cell
    area = len(np.unique(cell_indices(xyz, raster_shape(extent, side), side))) * side**2
    smallest, largest = (0.125, 1e4) if cell == 1 else (1 / 8 / cell**2, 1 / 2 / cell**2)
    # The density is held to the range that gives the scene's cell size.
    density = float(np.clip(len(xyz) / area, 1.01 * smallest, 0.99 * largest))
    profile = Profile(
        density,
        area,
        is_laser,
        ground_class=False,
        normalised=False,
        lattice=is_lattice,
        last_returns=is_laser,
    )
    return gather_low_points(
        xyz[voxels.bottom], voxels.weight, went_on[voxels.bottom], extent, profile
    )


def _draw_class(rng: np.random.Generator, scan: Scan, filtered: np.ndarray) -> np.ndarray:
    """Return the points that a file could have in its ground class."""
    points = scan.points
    heights = points.xyz[:, 2] - scan.relief(points.xyz)
    # A ground class is seldom wrong where a laser could have seen the ground.
    if rng.random() < (0.35 if scan.hides_ground else 0.85):
        share = rng.choice([1, log_uniform(rng, 0.05, 1)])
        is_ground = (abs(heights) < rng.uniform(0.1, 0.3)) & (rng.random(len(heights)) < share)
    elif scan.hides_ground and rng.random() < 0.45:  # the canopy's hollows pass for ground
        is_ground = heights < np.percentile(heights, rng.uniform(3, 45))
        is_ground &= landscapes.random_region(rng, scan.size)(points.xyz) > rng.choice([0, -1000])
        is_ground |= heights < 0.2
    else:  # another program's filter has classed a band of points
        surface = fit_surface(filtered, points.extent, points.profile.terrain_cell)
        is_ground = abs(points.xyz[:, 2] - surface.z.bilinear(points.xyz)) < rng.uniform(0.1, 0.6)
    return points.xyz[is_ground]


def _draw_raster(rng: np.random.Generator, scan: Scan) -> Surface:
    """Return a user's terrain model, which may be coarse, warped or full of gaps."""
    cell = scan.points.profile.terrain_cell
    z = _true_terrain(scan)
    if rng.random() < 0.3:
        z = ndimage.gaussian_filter(z, log_uniform(rng, 0.5, 8), mode="nearest")
    if rng.random() < (0.12 if scan.hides_ground else 0.3):
        z += log_uniform(rng, 0.5, 5) * landscapes.noise_grid(rng, COLUMNS, rng.uniform(60, 300))
    raster = Raster(z.astype(np.float32), cell)
    if rng.random() < 0.35:
        centres = raster.centres(np.arange(z.size))
        is_gap = landscapes.random_region(rng, COLUMNS * cell)(centres) > 0
        raster.values[is_gap.reshape(z.shape)] = np.nan
    return fill_gaps(raster, scan.points.extent)


def _true_terrain(scan: Scan) -> np.ndarray:
    grid = Raster(np.zeros((COLUMNS, COLUMNS), np.float32), scan.points.profile.terrain_cell)
    return scan.relief(grid.centres(np.arange(COLUMNS**2))).reshape(COLUMNS, COLUMNS)


def _label(scan: Scan, assessment: Assessment, ground: np.ndarray) -> Example:
    """Return the evidence, with each output's true share and the weight of that share."""
    points, terrain = scan.points, assessment.surface.z
    side = COLUMNS_PER_CELL * terrain.cell
    shape = raster_shape(points.extent, side)
    targets, weights = np.zeros((2, *shape, 3), np.float16)

    def add(output: int, xyz: np.ndarray, is_true: np.ndarray) -> None:
        cells = cell_indices(xyz, shape, side)
        counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        sums = np.bincount(cells, is_true, counts.size).reshape(shape)
        targets[:, :, output], weights[:, :, output] = sums / counts.clip(1), counts > 0

    minima = points.xyz[points.lowest[points.lowest >= 0]]
    errors = abs(terrain.bilinear(minima) - scan.relief(minima))
    add(uncertainty.WRONG_TERRAIN, minima, ~(errors <= MAX_ERROR))
    add(
        uncertainty.FALSE_GROUND, ground, abs(ground[:, 2] - scan.relief(ground)) > MAX_GROUND_ERROR
    )
    lowest = lowest_in_cells(minima, minima[:, 2], points.extent, side)
    floors = minima[lowest[lowest >= 0]]
    is_ground = abs(floors[:, 2] - scan.relief(floors)) < MAX_GROUND_ERROR / 2
    add(
        uncertainty.MISSED_GROUND,
        floors,
        is_ground & (floors[:, 2] - terrain.bilinear(floors) > MAX_ERROR),
    )
    return {
        "evidence": assessment.evidence.astype(np.float16),
        "targets": targets,
        "weights": weights,
    }
