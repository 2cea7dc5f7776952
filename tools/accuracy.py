"""Score the methods on the reference plots, with `pc3d evaluate`'s rules.

    python tools/accuracy.py DATA [--folds FOLDER]

DATA holds plots/points, plots/boxes, plots/stems and plots/ground; see docs/measurements.md.
FOLDER holds the models that models/segmenter/recipe.py trains with one fold left out each. Without
it `learned` is not scored on plots that the shipped model was trained on. tools/sites.py scores
`learned` on more sites.
"""

import json
from pathlib import Path
from typing import Any

import click
import laspy
import numpy as np
import pyproj
from scipy.spatial import KDTree

import pc3d
from pc3d.evaluation.scores import Score
from pc3d.io.columns import las_from_array
from pc3d.io.models import BUILT_IN_MODELS, CARD_FILE
from pc3d.methods import METHODS
from pc3d.stages.terrain.ground import FILTERS
from pc3d.training.plots import find_files

STANDS = "mixed", "conifer", "broadleaf", "layered", "closed", "open", "plantation", "orchard"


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
    return [one["file"] for one in json.loads((model / CARD_FILE).read_bytes())["split"]["train"]]


def ground_error(folder: Path, ground: Any) -> float:
    errors = [
        np.mean(
            (pc3d.ground(cloud, ground=ground).classes == 2)
            != (laspy.read(reference).classification == 2)
        )
        for cloud, reference in find_files([folder])
    ]
    return float(np.mean(errors))


def count_error(sensor: str, density: float) -> str:
    """Canopy trees found over canopy trees present, on stands that no model has seen."""
    ratios = {}
    for stand in STANDS:
        counts = np.zeros(2)
        for seed in range(3):
            forest = pc3d.simulate(stand=stand, sensor=sensor, density=density, size=60, seed=seed)
            tables = pc3d.segment(forest.cloud).trees, forest.trees
            counts += [(table["layer"] == "canopy").sum() for table in tables]
        ratios[stand] = counts[0] / counts[1]
    return ", ".join(f"{stand} {ratio:.2f}" for stand, ratio in ratios.items())


def compare_sensors(stand: str, seed: int) -> str:
    """Airborne LiDAR against photogrammetry of one stand, on a slope and with a known shift."""
    laser, camera = (
        pc3d.simulate(stand=stand, sensor=one, size=80, slope=15, seed=seed).cloud
        for one in ("als", "photo")
    )
    shift = np.random.default_rng(seed).uniform(-1, 1, 3) * [3.5, 3.5, 80]
    try:
        comparison = pc3d.compare(laser, camera.xyz - shift)
    except pc3d.Pc3dError as error:
        return str(error)
    scores, canopy = comparison.scores, comparison.pairs.query("first_layer == 'canopy'")
    wide = canopy.query("first_crown_diameter_m >= 3").drop_duplicates("first_tree_id")
    return (
        f"shift within {abs(scores['shift_m'] - shift).max():.2f} m; matched "
        f"{scores['by_layer']['canopy']['detected']:.2f} of canopy trees, "
        f"{(wide['outcome'] == 'matched').mean():.2f} of those 3 m wide; "
        f"height R2 {scores['errors']['height_m']['r2']:.3f}"
    )


def same_trees(cloud: Path, crs: str) -> str:
    """The share of canopy trees whose top stays within 1 m, and 0.2 m in height, in other forms."""
    las = laspy.read(cloud)

    def trees_of(xyz: np.ndarray, **options: Any) -> Any:
        copy = las_from_array(xyz)
        for field in "classification", "return_number", "number_of_returns":
            copy[field] = las[field]
        return pc3d.segment(copy, **options).trees

    clean = trees_of(las.xyz).query("layer == 'canopy'")
    feet = trees_of((las.xyz / 0.3048).round(2), units="ft")
    feet[["x", "y"]] *= 0.3048
    change = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    degrees = trees_of(np.c_[*np.round(change.transform(las.x, las.y), 7), las.z], crs="EPSG:4326")
    degrees["x"], degrees["y"] = change.transform(degrees["x"], degrees["y"], direction="INVERSE")
    shares = []
    for name, trees in ("feet", feet), ("degrees", degrees):
        apart, nearest = KDTree(trees[["x", "y"]]).query(clean[["x", "y"]])
        rise = abs(trees["height_m"].to_numpy()[nearest] - clean["height_m"])
        shares.append(f"{name} {np.mean((apart <= 1) & (rise <= 0.2)):.3f}")
    return ", ".join(shares)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--folds", type=click.Path(exists=True, path_type=Path))
def main(data: Path, folds: Path | None) -> None:
    for ground in FILTERS:
        click.echo(f"{ground}: error {ground_error(data / 'plots/ground', ground):.2%}")
    models = [BUILT_IN_MODELS / "segmenter", *(sorted(folds.glob("without_?")) if folds else [])]
    for method in (name for name, one in METHODS.items() if not one.needs_trunks):
        for kind in "points", "boxes", "stems":
            click.echo(f"{method}, {kind}: {score_plots(data / 'plots' / kind, method, models)}")
    for sensor, density in ("als", 10), ("uav", 500), ("photo", 50):
        click.echo(f"canopy count, {sensor} at {density}/m2: {count_error(sensor, density)}")
    for name, crs in (
        ("formats/lidR__MixedConifer", "EPSG:26912"),
        ("plots/stems/chablais3", "EPSG:2154"),
        ("survey/bcts_1", "EPSG:3005"),
    ):
        click.echo(f"same trees, {name}: {same_trees(data / f'{name}.laz', crs)}")
    for seed, stand in enumerate(STANDS, 20):
        click.echo(f"compare, {stand}: {compare_sensors(stand, seed)}")


if __name__ == "__main__":
    main()
