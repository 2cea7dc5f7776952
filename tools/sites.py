"""Score the default method on real sites, each with a model that saw nothing of that site.

    python -m tools.sites DATA WORK

DATA is the reference data (docs/measurements.md). WORK holds the models that
models/segmenter/recipe.py trains with one fold left out each. Plots that are in no fold are
scored with the built-in model, which was not trained on them.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import laspy
import numpy as np
import pandas as pd
import shapely

import pc3d
from models.segmenter.folds import fold_of, site_of
from pc3d.evaluation.scores import Score
from pc3d.training.plots import find_files
from tools.benchmark import EXISTING_PATH

BROADLEAF = "BLAN", "CLBJ", "HARV", "LENO", "MLBS", "SCBI"
FOLDERS = "sites/boxes", "sites/stems", "plots/points", "plots/stems"
STEADY = (
    "plots/stems/chablais3", "sensors/marburg_dap_november", "sites/stems/Lysva_01",
    "sites/boxes/MLBS_061", "sites/boxes/NIWO_001",
)  # fmt: skip

_TURN = 0.6  # radians by which a cloud is turned, to see whether its trees stay the same
_SHIFT = 0.37 + 1.21j  # metres east and north by which the cloud is also moved
_CANOPY_HEIGHT = 10  # metres above which a cell should lie in a crown


def score_sites(title: str, folder: Path, settings: Callable[[Path], Any]) -> pd.DataFrame:
    """Print the F1 of each site in a folder, and return the trees that a reference could judge.

    `settings` returns the keywords of `pc3d.segment` for a cloud.
    """
    scores: dict[str, Score] = defaultdict(Score)
    tables, chance = [], []
    for cloud, reference in find_files([folder]):
        result = pc3d.segment(cloud, health="none", **settings(cloud))
        evaluation = pc3d.evaluate(result, reference)
        scores[site_of(cloud)] += Score.from_json(evaluation.scores)
        chance.append(evaluation.scores["chance_f1"])
        outcomes = evaluation.matches.query("outcome in ('matched', 'extra')")
        trees = result.trees[["tree_id", "confidence", "layer"]]
        tables.append(trees.merge(outcomes[["tree_id", "outcome"]]))
    f1 = pd.Series({site: score.f1 for site, score in scores.items()})
    means = f"mean {f1.mean():.3f}, pooled {sum(scores.values(), Score()).f1:.3f}"
    if (is_broadleaf := f1.index.isin(BROADLEAF)).any():
        means += f", broadleaf {f1[is_broadleaf].mean():.3f}, others {f1[~is_broadleaf].mean():.3f}"
    print(f"{title}: {means}, chance {np.mean(chance):.2f}")
    print("  " + ", ".join(f"{site} {value:.3f}" for site, value in f1.items()))
    return pd.concat(tables)


def print_confidence(title: str, trees: pd.DataFrame) -> None:
    """Print how often trees are right in five bands of confidence, and in the understory."""
    trees = trees.assign(right=trees["outcome"] == "matched")
    print(f"{title}, share right at each confidence:")
    for _, band in trees.groupby((5 * trees["confidence"]).astype(int).clip(upper=4)):
        print(f"  {band['confidence'].mean():.2f}: {band['right'].mean():.2f} of {len(band)}")
    understory = trees.query("layer == 'understory'")["right"]
    print(f"  understory: {understory.sum()} of {len(understory)}")


def steadiness(cloud: Path, settings: dict[str, Any]) -> float:
    """Return the F1 of a cloud's trees against those of the same cloud, moved and turned."""
    las = laspy.read(cloud)
    first = pc3d.segment(las, health="none", **settings).labels.astype(np.int64)
    places = las.xyz[:, :2] @ [1, 1j]
    turned = (places - places.mean()) * np.exp(1j * _TURN) + places.mean() + _SHIFT
    las.x, las.y = turned.real, turned.imag
    second = pc3d.segment(las, health="none", **settings).labels
    pairs, shared = np.unique(first * (second.max() + 1) + second, return_counts=True)
    before, after = np.divmod(pairs, second.max() + 1)
    iou = shared / (np.bincount(first)[before] + np.bincount(second)[after] - shared)
    return 2 * ((iou > 0.5) & (before > 0) & (after > 0)).sum() / (first.max() + second.max())


def canopy_in_crowns(result: Any) -> float:
    """Return the share of the canopy height model's cells over 10 m that lie in some crown."""
    rows, columns = np.nonzero(result.chm.read() > _CANOPY_HEIGHT)
    west, north, cell = result.chm.bounds[0], result.chm.bounds[3], result.chm.cell
    centres = shapely.points(west + (columns + 0.5) * cell, north - (rows + 0.5) * cell)
    inside = shapely.STRtree(centres).query(np.asarray(result.crowns), "intersects")[1]
    return len(np.unique(inside)) / len(centres)


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_PATH)
@click.argument("work", type=EXISTING_PATH)
@click.option("--method", default="learned", help="Another method, to compare with.")
def main(data: Path, work: Path, method: str) -> None:
    """Print the scores on each folder of sites, the steadiness, and the canopy in crowns."""

    def settings(cloud: Path) -> dict[str, Any]:
        fold = fold_of(cloud) if method == "learned" else None
        return {"model": work / f"without_{fold}"} if fold else {"method": method}

    tables = {folder: score_sites(folder, data / folder, settings) for folder in FOLDERS}
    if method == "learned":
        for title, trees in (tables | {"all": pd.concat(tables.values())}).items():
            print_confidence(title, trees)
    clouds = [data / f"{name}.laz" for name in STEADY]
    steady = [steadiness(cloud, settings(cloud)) for cloud in clouds]
    print(f"moved and turned: mean {np.mean(steady):.3f} of {np.round(steady, 2)}")
    survey = pc3d.segment(data / "survey", method=method)
    print(f"canopy in crowns: {canopy_in_crowns(survey):.3f}")


if __name__ == "__main__":
    main()
