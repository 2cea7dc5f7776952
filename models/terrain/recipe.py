"""Train the built-in terrain network.

    python -m models.terrain.recipe DATA WORK

DATA is the reference data (docs/measurements.md). WORK gets the examples and the checkpoints, from
which a broken run resumes. The model itself is written beside this file.
"""

import sys
from itertools import product
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import torch
from torch import Tensor, nn

import pc3d
from models.segmenter.folds import fold_of
from models.terrain.examples import Example, Kind, draw_examples
from pc3d import progress
from pc3d.cli.common import progress_bar
from pc3d.io.models import package_model
from pc3d.point_classes import GROUND_CLASS
from pc3d.simulation.stands import STANDS
from pc3d.stages.terrain.evidence import CHANNELS
from pc3d.stages.terrain.surface import fit_surface
from pc3d.stages.terrain.uncertainty import GRAPH, KIND, Network, as_network
from pc3d.training import loop
from pc3d.training.export import to_onnx

# Each round draws so many scenes of each kind, and then trains on all scenes so far, for so many
# steps at a learning rate. After the first round, the network also sees terrains that it mended.
ROUNDS: list[tuple[dict[Kind, int], int, float]] = [
    ({"usual": 1500}, 1500, 0.006),
    ({"usual": 4000}, 4000, 0.006),
    ({"usual": 7000, "rugged": 2500}, 24_000, 0.006),
    ({"patchy": 3000}, 6000, 0.002),
]
BATCH = 32
WIDTH = 16
DILATIONS = 1, 2, 2, 1  # the network sees 24 m around a cell, which is as far as a tile's buffer
LEFT_OUT_FOLD = "C"
CREDIT = "Clouds: NEON; Weinstein et al. 2021, NeonTreeEvaluation (CC BY 4.0)"


class TerrainNetwork(nn.Module):
    """A few residual convolutions, from (batch, rows, columns, channels) evidence to log odds."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(CHANNELS, 3 * WIDTH), nn.ReLU(), nn.Linear(3 * WIDTH, WIDTH)
        )
        self.blocks = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, 1, step, step) for step in DILATIONS)
        self.head = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, 3))

    def forward(self, evidence: Tensor) -> Tensor:
        logs = torch.log(evidence.abs() + 1) * evidence.sign()
        features = self.embed(logs / 2 - 0.5).permute(0, 3, 1, 2)
        for block in self.blocks:
            features = features + block(features).relu()
        return self.head(features.permute(0, 2, 3, 1))


class _Loss(nn.Module):
    def __init__(self, network: TerrainNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        log_odds, weights = (
            self.network(batch["evidence"].float()).float(),
            batch["weights"].float(),
        )
        losses = nn.functional.binary_cross_entropy_with_logits(
            log_odds, batch["targets"].float(), weights, reduction="sum"
        )
        return losses / weights.sum()


def real_plots(data: Path) -> list[np.ndarray]:
    """Return the NEON plots outside the fold that is left out, with heights over their ground."""
    plots = []
    for path in sorted([*data.glob("sites/boxes/*.laz"), *data.glob("sites/species/*.laz")]):
        if fold_of(path) == LEFT_OUT_FOLD:
            continue
        las = laspy.read(path)
        las = las[~np.isin(las.classification, [7, 18])]
        xyz = (las.xyz - [*las.xyz[:, :2].min(0), 0]).astype(np.float32)
        ground = xyz[las.classification == GROUND_CLASS]
        if len(ground) > 100 and xyz[:, :2].max() < 64:
            xyz[:, 2] -= fit_surface(ground, (64, 64), 1.0).z.bilinear(xyz)
            plots.append(np.c_[xyz, np.asarray(las.return_number) <= 1][abs(xyz[:, 2] - 40) < 41])
    return plots


def simulated_plots() -> list[np.ndarray]:
    """Return simulated stands of every kind, as each sensor sees them."""
    plots, sensors = [], [("als", 12), ("als", 25), ("uav", 60), ("uav", 250), ("photo", 25)]
    for seed, (stand, (sensor, density)) in enumerate(product(STANDS, sensors), 7000):
        settings: dict[str, Any] = {"stand": stand, "sensor": sensor, "density": density}
        forest = pc3d.simulate(
            size=45 if density < 100 else 25, noise=0, clutter=seed % 3 == 0, seed=seed, **settings
        )
        xy = forest.cloud.xyz[:, :2] - forest.cloud.xyz[:, :2].min(0)
        plots.append(np.c_[xy, forest.heights, np.asarray(forest.cloud.return_number) <= 1])
    return plots


def round_examples(
    path: Path, scenes: dict[int, Kind], plots: list[np.ndarray], network: Network | None
) -> list[Example]:
    """Return the examples of some scenes by seed, which are drawn once and kept at `path`."""
    if not path.exists():
        drawn = []
        for done, seed in enumerate(scenes):
            drawn += draw_examples(seed, plots, network, scenes[seed])
            progress.report("Drawing landscapes", done / len(scenes))
        stacks: dict[str, Any] = {name: np.stack([row[name] for row in drawn]) for name in drawn[0]}
        np.savez(path, **stacks)
    arrays = dict(np.load(path))
    return [dict(zip(arrays, rows, strict=True)) for rows in zip(*arrays.values(), strict=True)]


def main(data: Path, work: Path) -> None:
    """Train round by round, and store the network after each round."""
    work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    plots, network = real_plots(data) + simulated_plots(), TerrainNetwork()
    examples: list[Example] = []
    first_seed, judge = 0, None

    def draw(rng: np.random.Generator) -> Example:
        example, turns = examples[rng.integers(len(examples))], int(rng.integers(8))
        arrays = {name: np.rot90(array, turns) for name, array in example.items()}
        return {name: array[::-1] if turns > 3 else array for name, array in arrays.items()}

    for number, (counts, steps, rate) in enumerate(ROUNDS):
        kinds = [kind for kind, count in counts.items() for _ in range(count)]
        scenes, first_seed = dict(enumerate(kinds, first_seed)), first_seed + len(kinds)
        examples += round_examples(work / f"examples_{number}.npz", scenes, plots, judge)
        schedule = loop.Schedule(steps, BATCH, rate, seed=number)
        losses = loop.fit(_Loss(network), draw, schedule, work / f"round_{number}", KIND)
        graph = to_onnx(network, {"evidence": torch.zeros(1, 8, 8, CHANNELS)}, [1, 2])
        model = package_model(KIND, {GRAPH: graph}, {"scenes": first_seed, "credits": [CREDIT]})
        model.save(Path(__file__).parent)
        judge = as_network(model)
        print(f"Round {number + 1}: loss {np.mean(losses[-300:]):.4f}", flush=True)


if __name__ == "__main__":
    with progress_bar():
        main(*map(Path, sys.argv[1:]))
