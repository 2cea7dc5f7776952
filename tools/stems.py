"""Score `--method stems` on simulated drone scans, with seeds that the trunk search never saw.

python -m tools.stems
"""

import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import pc3d
from pc3d.evaluation.scores import Score
from tools.accuracy import STANDS

STEM = ["stem_x", "stem_y"]
_SIZE = 36


def score_stand(stand: str, density: int, seed: int, folder: Path) -> tuple[pd.DataFrame, Score]:
    """The stems that stand in the plot, and the score of the trees' points."""
    scan = {"stand": stand, "density": density, "size": _SIZE, "seed": seed}
    forest = pc3d.simulate(folder, overwrite=True, sensor="uav", **scan)  # type: ignore[arg-type]
    result = pc3d.segment(folder / "forest.laz", method="stems")
    found, true = result.trees.dropna(subset=STEM), forest.trees
    true = true[
        (abs(true[STEM] - forest.cloud.xyz[:, :2].min(0) - _SIZE / 2) < _SIZE / 2).all(axis=1)
    ]
    apart, nearest = KDTree(found[STEM]).query(true[STEM])
    matches = pc3d.evaluate(result, folder / "forest.reference.csv").matches
    listed = np.isin(true.index + 1, matches.query("outcome == 'matched'")["reference_number"])
    error = np.where(apart < 0.5, found["dbh_cm"].to_numpy()[nearest] - true["dbh_cm"], np.nan)
    false = (KDTree(forest.trees[STEM]).query(found[STEM])[0] > 0.5).sum() / len(true)
    stems = true.assign(seen=apart < 0.5, listed=listed, error=error, false=false)
    points = pc3d.evaluate(result, folder / "forest.reference.laz").scores
    return stems, Score.from_json(points)


def describe(stems: pd.DataFrame, points: Score) -> str:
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
    with tempfile.TemporaryDirectory() as folder:
        for density in densities:
            tables: list[pd.DataFrame] = []
            total = Score()
            for seed, stand in enumerate(STANDS, 100):
                try:
                    stems, points = score_stand(stand, density, seed, Path(folder))
                except pc3d.Pc3dError as error:
                    click.echo(f"{density}/m2, {stand}: {error}")
                    continue
                tables, total = [*tables, stems], total + points
                click.echo(f"{density}/m2, {stand}: {describe(stems, points)}")
            click.echo(f"{density}/m2, all: {describe(pd.concat(tables), total)}")


if __name__ == "__main__":
    main()
