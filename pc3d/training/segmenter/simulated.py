"""Simulated plots of every kind of stand and sensor, whose points have exact labels."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from pc3d import progress
from pc3d.parallel import count_cores
from pc3d.simulation.scanned_trees import ScannedTree, copy_foliage
from pc3d.simulation.scene import GROUND, Scene
from pc3d.simulation.sensors import SENSORS
from pc3d.simulation.stands import SHRUB, STANDS, Stand
from pc3d.training.segmenter.samples import SIMULATED, TrainingPlot, voxel_tops
from pc3d.training.segmenter.targets import NOT_TREE

_STAND_SHARES = {
    "mixed": 0.09, "conifer": 0.13, "broadleaf": 0.24, "layered": 0.19, "closed": 0.15,
    "open": 0.07, "plantation": 0.03, "orchard": 0.015, "giants": 0.06, "seedlings": 0.025,
}  # fmt: skip
_CROWDED_STANDS = "mixed", "conifer", "broadleaf", "layered", "closed"
_DENSITIES = {"als": (1.2, 30), "photo": (2, 50), "uav": (40, 400)}  # points per square metre
_PLOT_POINTS = 2e5  # that a plot should have, if its side can stay within the limits
_MAX_SLOPE = 38  # degrees; most plots are much flatter
_CLUTTER_SHARE = 0.14  # of the plots, which have roofs, wires and rocks
_SCANNED_SHARE = 0.15  # of the plots, whose crowns are copied from real trees


def simulate_plot(seed: int, scans: Sequence[ScannedTree] = ()) -> TrainingPlot:
    """Grow a random kind of stand and scan it with a random sensor. Some copy the `scans`."""
    rng = np.random.default_rng([seed, 1])
    kind = rng.choice(list(_STAND_SHARES), p=list(_STAND_SHARES.values()))
    sensor_shares = [0.3, 0.1, 0.6] if kind == "seedlings" else [0.8, 0.12, 0.08]
    sensor = rng.choice(list(_DENSITIES), p=sensor_shares)
    sparsest, densest = _DENSITIES[sensor]
    density = np.exp(rng.uniform(np.log(sparsest), np.log(densest)))
    min_side, max_side = 24, 72 if kind == "giants" else 52  # metres
    side = float(np.clip((_PLOT_POINTS / density) ** 0.5, min_side, max_side))
    stand = _crowd(STANDS[kind](rng), rng) if kind in _CROWDED_STANDS else STANDS[kind](rng)
    scene = Scene(stand, side, _MAX_SLOPE * rng.random() ** 2.5, rng.random() < _CLUTTER_SHARE, rng)
    if scans and kind != "seedlings" and rng.random() < _SCANNED_SHARE:
        scene.clumps = copy_foliage(scene.plants, scans, rng)
    returns = SENSORS[sensor].scan(scene, density, rng)
    returns = returns[returns["target"] != GROUND]
    (x, y, z), plant = returns["xyz"].T, returns["target"]
    points = np.c_[x, y, z - scene.terrain.z(x, y)].astype(np.float32)
    trees = np.flatnonzero(scene.plants["form"] != SHRUB)
    labels = np.where(np.isin(plant, trees), plant + 1, NOT_TREE).astype(np.int32)
    # A job looks below 1 m only when --min-height asks for it.
    low_share = 0.85 if kind == "seedlings" else 0.08
    min_height = rng.uniform(0.25, 0.7) if rng.random() < low_share else 1
    rows = np.flatnonzero(points[:, 2] > min_height)
    rows = rows[voxel_tops(points[rows])]
    return TrainingPlot(SIMULATED, points[rows], labels[rows], shows_understory=True)


def _crowd(stand: Stand, rng: np.random.Generator) -> Stand:
    """Make a stand denser. Real stems stand close together, and real gaps seldom stay open."""
    return replace(
        stand,
        spacing=stand.spacing * rng.uniform(0.7, 1.05),
        cover=stand.cover * rng.uniform(1, 1.4),
        broadleaf_width=stand.broadleaf_width * rng.uniform(0.7, 1),
        fills_gaps=stand.fills_gaps or rng.random() < 0.4,
    )


def simulate_plots(seeds: range, simulate: Callable[[int], TrainingPlot]) -> list[TrainingPlot]:
    """Call `simulate` for each seed on all cores, and report the progress."""
    plots = []
    with ThreadPoolExecutor(count_cores()) as pool:
        for plot in pool.map(simulate, seeds):
            plots.append(plot)
            progress.report("Simulating forests", len(plots) / len(seeds))
    return plots
