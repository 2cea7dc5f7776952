"""Train and test species and health models on the reference data (docs/measurements.md).

    python tools/classifiers.py DATA WORK              # all of them: about a quarter of an hour
    python tools/classifiers.py DATA WORK olympic

The scores of the built-in health model come from models/health/recipe.py.
"""

import time
from pathlib import Path

import click
import pandas as pd

import pc3d
from pc3d.reporting.training_summary import describe_training

SETS = "olympic", "trentino", "MLBS", "OSBS", "larch"

_MIN_CROWNS = 40  # a species with fewer crowns at a site is left out


def data_for(name: str, data: Path, work: Path) -> tuple[str, list[Path]]:
    """Return the kind of model and the training data of one data set."""
    if name == "larch":
        return "health", [data / "health/larch/boxes.csv"]
    if name in ("olympic", "trentino"):
        return "species", [data / "species" / name / "labels.csv"]
    crowns = pd.read_csv(data / "fusion/crowns.csv")
    crowns = crowns[crowns["plot"].str.startswith(name)]
    crowns = crowns[crowns.groupby("species")["plot"].transform("size") >= _MIN_CROWNS]
    crowns.to_csv(work / f"{name}.csv", index=False)
    return "species", [*sorted(data.glob(f"fusion/{name}_*.laz")), work / f"{name}.csv"]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(SETS))
def main(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Train on each data set, and print its scores."""
    work.mkdir(parents=True, exist_ok=True)
    for name in names or SETS:
        began = time.perf_counter()
        kind, files = data_for(name, data, work)
        card = pc3d.train(kind, files, work / name, overwrite=True)
        lines = describe_training(card, str(work / name))
        for part, scores in card["compared_on_whole_trees"].items():
            lines.append(f"On trees with every input, {part}: {scores}")
        click.echo("\n".join([f"{name}, in {time.perf_counter() - began:.0f} s", *lines, ""]))


if __name__ == "__main__":
    main()
