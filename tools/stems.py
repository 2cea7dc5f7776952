"""Score `--method stems` on simulated drone scans, with seeds that the trunk search never saw.

python -m tools.stems
"""

import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import pc3d
from pc3d.evaluation.scores import Score
from tools.accuracy import STANDS

_STEM_XY = ["stem_x", "stem_y"]
_PLOT_SIZE_M = 36
_SAME_STEM_M = 0.5  # a detected trunk this close to a true stem is that stem


def score_stand(folder: str, **scan: Any) -> tuple[pd.DataFrame, Score]:
    """Return what became of each true stem in a simulated plot, and the score of the points."""
    forest = pc3d.simulate(folder, overwrite=True, sensor="uav", size=_PLOT_SIZE_M, **scan)
    result = pc3d.segment(Path(folder, "forest.laz"), method="stems")
    detected = result.trees.dropna(subset=_STEM_XY)
    centre = forest.cloud.xyz[:, :2].min(0) + _PLOT_SIZE_M / 2
    stems = forest.trees[(abs(forest.trees[_STEM_XY] - centre) < _PLOT_SIZE_M / 2).all(axis=1)]
    distance, nearest = KDTree(detected[_STEM_XY]).query(stems[_STEM_XY])
    matches = pc3d.evaluate(result, Path(folder, "forest.reference.csv")).matches
    is_false = KDTree(forest.trees[_STEM_XY]).query(detected[_STEM_XY])[0] > _SAME_STEM_M
    seen = distance < _SAME_STEM_M
    stems = stems.assign(
        seen=seen,
        listed=np.isin(stems.index + 1, matches.query("outcome == 'matched'")["reference_number"]),
        error=np.where(seen, detected["dbh_cm"].to_numpy()[nearest] - stems["dbh_cm"], np.nan),
        false=is_false.sum() / len(stems),
    )
    scores = pc3d.evaluate(result, Path(folder, "forest.reference.laz")).scores
    return stems, Score.from_json(scores)


def describe(stems: pd.DataFrame, points: Score) -> str:
    """Return one line on the detection of these stems and the error of their DBH."""
    thick = stems.query("dbh_cm >= 10")
    return (
        f"{len(stems)} stems, listed {stems['listed'].mean():.2f}, trunk seen "
        f"{stems['seen'].mean():.2f}, false {stems['false'].mean():.2f}; {len(thick)} from 10 cm, "
        f"seen {thick['seen'].mean():.2f}, measured {thick['error'].notna().mean():.2f}; "
        f"DBH RMSE {(stems['error'] ** 2).mean() ** 0.5:.2f} cm; points F1 {points.f1:.2f}"
    )


@click.command(help=__doc__)
@click.option("--density", "densities", multiple=True, default=[300, 1000])
def main(densities: list[int]) -> None:
    """Score every kind of stand at each density."""
    for density in densities:
        tables, total = [], Score()
        for seed, stand in enumerate(STANDS, 100):
            try:
                with tempfile.TemporaryDirectory() as folder:
                    stems, points = score_stand(folder, stand=stand, density=density, seed=seed)
            except pc3d.Pc3dError as error:
                click.echo(f"{density}/m2, {stand}: {error}")
                continue
            tables.append(stems)
            total += points
            click.echo(f"{density}/m2, {stand}: {describe(stems, points)}")
        click.echo(f"{density}/m2, all: {describe(pd.concat(tables), total)}")


if __name__ == "__main__":
    main()
