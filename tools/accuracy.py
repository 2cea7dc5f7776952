"""Score the methods on the reference plots, with the rules of `pc3d evaluate`.

    python tools/accuracy.py DATA [--folds FOLDER]

DATA holds plots/points, plots/boxes, plots/stems and plots/ground; see docs/measurements.md.
FOLDER holds the models that models/segmenter/recipe.py trains, each with one fold left out. Without
FOLDER, `learned` is not scored on the plots that the built-in model was trained on. tools/sites.py
scores `learned` on more sites.
"""

from pathlib import Path
from typing import Any

import click
import laspy
import numpy as np
import pyproj
from scipy.spatial import KDTree

import pc3d
from pc3d.evaluation.scores import Score
from pc3d.io.frame import FOOT
from pc3d.io.point_records import las_from_array
from pc3d.jobs.ranking import was_trained_on
from pc3d.methods import METHODS
from pc3d.stages.terrain.ground import FILTERS
from pc3d.training.plots import find_files

STANDS = "mixed", "conifer", "broadleaf", "layered", "closed", "open", "plantation", "orchard"

_GROUND_CLASS = 2
_CONVERTED_CLOUDS = {
    "formats/lidR__MixedConifer": "EPSG:26912",
    "plots/stems/chablais3": "EPSG:2154",
    "survey/bcts_1": "EPSG:3005",
}


def score_plots(folder: Path, method: str, models: list[Any]) -> str:
    """Describe a method's F1 on the plots in a folder. No model is scored on its training plots."""
    total, by_plot, chance = Score(), [], []
    for cloud, reference in find_files([folder]):
        options: dict[str, Any] = {"method": method}
        if method == "learned":
            unseen = [model for model in models if not was_trained_on(model, cloud)]
            if not unseen:
                continue
            options["model"] = unseen[0]
        scores = pc3d.evaluate(pc3d.segment(cloud, **options), reference).scores
        total += Score.from_json(scores)
        by_plot.append(f"{cloud.stem} {scores['f1']:.2f}")
        chance.append(scores["chance_f1"])
    if not by_plot:
        return "every model was trained on all of these plots"
    return f"F1 {total.f1:.3f} (chance {np.mean(chance):.2f}): {', '.join(by_plot)}"


def ground_error(folder: Path, ground: Any) -> float:
    """Return the share of points that a ground filter classes wrongly, averaged over the plots."""
    errors = []
    for cloud, reference in find_files([folder]):
        predicted = pc3d.ground(cloud, ground=ground).classes == _GROUND_CLASS
        errors.append(np.mean(predicted != (laspy.read(reference).classification == _GROUND_CLASS)))
    return float(np.mean(errors))


def count_ratio(**scan: Any) -> float:
    """Return canopy trees found over canopy trees present, in stands that no model has seen."""
    counts = np.zeros(2)
    for seed in range(3):
        forest = pc3d.simulate(size=60, seed=seed, **scan)
        tables = pc3d.segment(forest.cloud).trees, forest.trees
        counts += [(table["layer"] == "canopy").sum() for table in tables]
    return counts[0] / counts[1]


def compare_sensors(stand: str, seed: int) -> str:
    """Compare airborne LiDAR with photogrammetry of a stand on a slope, with a known shift."""
    laser = pc3d.simulate(stand=stand, sensor="als", size=80, slope=15, seed=seed).cloud
    camera = pc3d.simulate(stand=stand, sensor="photo", size=80, slope=15, seed=seed).cloud
    shift = np.random.default_rng(seed).uniform(-1, 1, 3) * [3.5, 3.5, 80]
    try:
        comparison = pc3d.compare(laser, camera.xyz - shift)
    except pc3d.Pc3dError as error:
        return str(error)
    scores: Any = comparison.scores
    wide = comparison.pairs.query("first_layer == 'canopy' and first_crown_diameter_m >= 3")
    wide_matched = wide.drop_duplicates("first_tree_id")["outcome"] == "matched"
    return (
        f"shift within {abs(scores['shift_m'] - shift).max():.2f} m; matched "
        f"{scores['by_layer']['canopy']['detected']:.2f} of canopy trees, "
        f"{wide_matched.mean():.2f} of those 3 m wide; "
        f"height R2 {scores['errors']['height_m']['r2']:.3f}"
    )


def same_trees(cloud: Path, crs: str) -> str:
    """Describe the share of canopy tops that stay in place when a cloud is in feet or degrees.

    A top stays in place if it moves by at most 1 m across and 0.2 m in height.
    """
    las = laspy.read(cloud)

    def segment(xyz: np.ndarray, **options: Any) -> Any:
        copy = las_from_array(xyz)
        for field in "classification", "return_number", "number_of_returns":
            copy[field] = las[field]
        return pc3d.segment(copy, **options).trees

    original = segment(las.xyz).query("layer == 'canopy'")
    feet = segment((las.xyz / FOOT.metres).round(2), units="ft")
    feet[["x", "y"]] *= FOOT.metres
    transform = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    degrees = segment(np.c_[*np.round(transform(las.x, las.y), 7), las.z], crs="EPSG:4326")
    degrees["x"], degrees["y"] = transform(degrees["x"], degrees["y"], direction="INVERSE")
    shares = []
    for name, trees in ("feet", feet), ("degrees", degrees):
        distance, nearest = KDTree(trees[["x", "y"]]).query(original[["x", "y"]])
        height_change = abs(trees["height_m"].to_numpy()[nearest] - original["height_m"])
        shares.append(f"{name} {np.mean((distance <= 1) & (height_change <= 0.2)):.3f}")
    return ", ".join(shares)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--folds", type=click.Path(exists=True, path_type=Path))
def main(data: Path, folds: Path | None) -> None:
    """Print every accuracy figure."""
    for ground in FILTERS:
        click.echo(f"{ground}: error {ground_error(data / 'plots/ground', ground):.2%}")
    models = ["segmenter", *(sorted(folds.glob("without_?")) if folds else [])]
    for method in (name for name in METHODS if not METHODS[name].needs_trunks):
        for kind in "points", "boxes", "stems":
            click.echo(f"{method}, {kind}: {score_plots(data / 'plots' / kind, method, models)}")
    for sensor, density in ("als", 10), ("uav", 500), ("photo", 50):
        for stand in STANDS:
            ratio = count_ratio(stand=stand, sensor=sensor, density=density)
            click.echo(f"canopy count, {sensor} at {density}/m2, {stand}: {ratio:.2f}")
    for name, crs in _CONVERTED_CLOUDS.items():
        click.echo(f"same trees, {name}: {same_trees(data / f'{name}.laz', crs)}")
    for seed, stand in enumerate(STANDS, 20):
        click.echo(f"compare, {stand}: {compare_sensors(stand, seed)}")


if __name__ == "__main__":
    main()
