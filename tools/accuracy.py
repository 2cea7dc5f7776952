"""Score the methods on the reference plots, with `pc3d evaluate`'s rules.

    python tools/accuracy.py DATA [--folds FOLDER]

DATA holds plots/points, plots/boxes, plots/stems and plots/ground; see docs/measurements.md.
FOLDER holds the models that models/segmenter/recipe.py trains with one fold left out each. Without
it `learned` is not scored on plots that the shipped model was trained on.
"""

import json
from pathlib import Path
from typing import Any

import click
import laspy
import numpy as np

import pc3d
from pc3d.assess.scores import Score
from pc3d.io.models import CARD, SHIPPED
from pc3d.learning.plots import find_files
from pc3d.methods import METHODS


def score_plots(folder: Path, method: str, models: list[Path]) -> str:
    total, each, chance = Score(), [], []
    for cloud, reference in find_files([folder]):
        options: dict[str, Any] = {"method": method}
        if method == "learned":
            unseen = [one for one in models if cloud.name not in _trained_on(one)]
            if not unseen:
                continue
            options["model"] = unseen[0]
        scores = pc3d.evaluate(pc3d.segment(cloud, **options), reference).scores
        total += Score.from_json(scores)
        each.append(f"{cloud.stem} {scores['f1']:.2f}")
        chance.append(scores["chance_f1"])
    if not each:
        return "no plot that it was not trained on"
    return f"F1 {total.f1:.3f} (chance {np.mean(chance):.2f}): {', '.join(each)}"


def _trained_on(model: Path) -> list[str]:
    return [one["file"] for one in json.loads((model / CARD).read_bytes())["split"]["train"]]


def ground_error(folder: Path) -> float:
    errors = [
        np.mean((pc3d.ground(cloud).classes == 2) != (laspy.read(reference).classification == 2))
        for cloud, reference in find_files([folder])
    ]
    return float(np.mean(errors))


def count_error(sensor: str, density: float) -> str:
    """Canopy trees found over canopy trees present, on stands that no model has seen."""
    ratios = {}
    for stand in (
        "mixed",
        "conifer",
        "broadleaf",
        "layered",
        "closed",
        "open",
        "plantation",
        "orchard",
    ):
        counts = np.zeros(2)
        for seed in range(3):
            forest = pc3d.simulate(stand=stand, sensor=sensor, density=density, size=60, seed=seed)
            tables = pc3d.segment(forest.cloud).trees, forest.trees
            counts += [(table["layer"] == "canopy").sum() for table in tables]
        ratios[stand] = counts[0] / counts[1]
    return ", ".join(f"{stand} {ratio:.2f}" for stand, ratio in ratios.items())


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--folds", type=click.Path(exists=True, path_type=Path))
def main(data: Path, folds: Path | None) -> None:
    click.echo(f"ground: error {ground_error(data / 'plots/ground'):.2%}")
    models = [SHIPPED / "segmenter", *(sorted(folds.glob("without_?")) if folds else [])]
    for method in METHODS:
        for kind in "points", "boxes", "stems":
            click.echo(f"{method}, {kind}: {score_plots(data / 'plots' / kind, method, models)}")
    for sensor, density in ("als", 10), ("uav", 500), ("photo", 50):
        click.echo(f"canopy count, {sensor} at {density}/m2: {count_error(sensor, density)}")


if __name__ == "__main__":
    main()
