"""Reproduce the accuracy figures for point clouds in docs/measurements.md, one table a command.

    python -m tools.accuracy methods DATA WORK

DATA is the folder of reference data. `tools.sites` scores the default method on more sites, and
`tools.images` scores the models that work from images alone.
"""

import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click
import laspy
import numpy as np
import pandas as pd
import pyproj
from scipy.spatial import KDTree

import pc3d
from pc3d.evaluation.scores import Score
from pc3d.io.frame import FOOT
from pc3d.io.point_records import las_from_array
from pc3d.jobs.ranking import was_trained_on
from pc3d.methods import METHODS
from pc3d.point_classes import GROUND_CLASS
from pc3d.reporting.training_summary import describe_training
from pc3d.stages.terrain.filters import FILTERS
from pc3d.training.plots import find_files
from tools.benchmark import EXISTING_PATH
from tools.sites import score_sites

_STANDS = "mixed", "conifer", "broadleaf", "layered", "closed", "open", "plantation", "orchard"
_STEM_XY = ["stem_x", "stem_y"]
_STEM_PLOT_M = 36  # the side of a simulated drone scan
_SAME_STEM_M = 0.5  # a detected trunk this close to a true stem is that stem
_CONVERTED_CLOUDS = {
    "formats/lidR__MixedConifer.laz": "EPSG:26912",
    "plots/stems/chablais3.laz": "EPSG:2154",
    "survey/bcts_1.laz": "EPSG:3005",
}
_LABELLED_SETS = "olympic", "trentino", "MLBS", "OSBS", "larch"
_MIN_CROWNS = 40  # a species with fewer crowns at a site is left out

main = click.Group(help=__doc__)


@main.command()
@click.argument("data", type=EXISTING_PATH)
@click.argument("work", type=EXISTING_PATH)
def methods(data: Path, work: Path) -> None:
    """Score every method. WORK is the folder that models/segmenter/recipe.py wrote."""
    models: list[Any] = ["segmenter", *sorted(work.glob("without_?"))]

    def settings(method: str, cloud: Path) -> dict[str, Any]:
        if method != "learned":
            return {"method": method}
        return {"model": next(model for model in models if not was_trained_on(model, cloud))}

    for method, kind in product(METHODS, ["points", "boxes", "stems"]):
        if not METHODS[method].needs_trunks:
            score_sites(f"{method}, {kind}", data / "plots" / kind, partial(settings, method))


@main.command()
@click.argument("data", type=EXISTING_PATH)
def ground(data: Path) -> None:
    """Print the mean share of a plot's points that each ground filter classes wrongly."""
    name: Any
    for name in FILTERS:
        errors = []
        for cloud, reference in find_files([data / "plots/ground"]):
            predicted = pc3d.ground(cloud, ground=name).classes == GROUND_CLASS
            true = laspy.read(reference).classification == GROUND_CLASS
            errors.append(np.mean(predicted != true))
        print(f"{name}: error {np.mean(errors):.2%}")


@main.command()
def stems() -> None:
    """Score `--method stems` on simulated drone scans that the trunk search was not tuned on."""
    for density in 300, 1000:
        tables, total = [], Score()
        for seed, stand in enumerate(_STANDS, 100):
            table, score = _score_stems(stand=stand, density=density, seed=seed)
            tables.append(table)
            total += score
        trunks = pd.concat(tables)
        thick, rmse = trunks.query("dbh_cm >= 10"), (trunks["error"] ** 2).mean() ** 0.5
        print(
            f"{density}/m2: {len(trunks)} trunks, found {trunks['found'].mean():.2f}, false "
            f"{trunks['false'].mean():.2f}; {len(thick)} from 10 cm, found "
            f"{thick['found'].mean():.2f}, measured {thick['error'].notna().mean():.2f}; "
            f"DBH RMSE {rmse:.2f} cm; points F1 {total.f1:.2f}"
        )


def _score_stems(**scan: Any) -> tuple[pd.DataFrame, Score]:
    """Return what became of each true stem in a simulated plot, and the score of the points."""
    with tempfile.TemporaryDirectory() as folder:
        forest = pc3d.simulate(folder, sensor="uav", size=_STEM_PLOT_M, **scan)
        result = pc3d.segment(Path(folder, "forest.laz"), method="stems")
        scores = pc3d.evaluate(result, Path(folder, "forest.reference.laz")).scores
    detected = result.trees.dropna(subset=_STEM_XY)
    centre = forest.cloud.xyz[:, :2].min(0) + _STEM_PLOT_M / 2
    true = forest.trees[(abs(forest.trees[_STEM_XY] - centre) < _STEM_PLOT_M / 2).all(axis=1)]
    distance, nearest = KDTree(detected[_STEM_XY]).query(true[_STEM_XY])
    is_found = distance < _SAME_STEM_M
    is_false = KDTree(forest.trees[_STEM_XY]).query(detected[_STEM_XY])[0] > _SAME_STEM_M
    error = np.where(is_found, detected["dbh_cm"].to_numpy()[nearest] - true["dbh_cm"], np.nan)
    table = true.assign(found=is_found, error=error, false=is_false.sum() / len(true))
    return table, Score.from_json(scores)


@main.command()
def sensors() -> None:
    """Print canopy trees found over canopy trees present, in stands that no model has seen."""
    scans: list[Any] = [{"sensor": "als", "density": 10}, {"sensor": "photo", "density": 50}]
    for scan, stand in product(scans, _STANDS):
        found = present = 0
        for seed in range(3):
            forest = pc3d.simulate(stand=stand, size=60, seed=seed, **scan)
            found += (pc3d.segment(forest.cloud).trees["layer"] == "canopy").sum()
            present += (forest.trees["layer"] == "canopy").sum()
        print(f"{scan['sensor']}, {stand}: {found / present:.2f}")


@main.command()
@click.argument("data", type=EXISTING_PATH)
def conversions(data: Path) -> None:
    """Print the share of canopy tops that stay in place when a cloud is in feet or degrees.

    A top stays in place if it moves by at most 1 m across and 0.2 m in height.
    """
    for name, crs in _CONVERTED_CLOUDS.items():
        las = laspy.read(data / name)
        original = _segment_copy(las, las.xyz).query("layer == 'canopy'")
        feet = _segment_copy(las, (las.xyz / FOOT.metres).round(2), units="ft")
        feet[["x", "y"]] *= FOOT.metres
        transform = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
        geographic = np.c_[*np.round(transform(las.x, las.y), 7), las.z]
        degrees = _segment_copy(las, geographic, crs="EPSG:4326")
        degrees["x"], degrees["y"] = transform(degrees["x"], degrees["y"], direction="INVERSE")
        for unit, trees in ("feet", feet), ("degrees", degrees):
            distance, nearest = KDTree(trees[["x", "y"]]).query(original[["x", "y"]])
            height_change = abs(trees["height_m"].to_numpy()[nearest] - original["height_m"])
            print(f"{name}, in {unit}: {np.mean((distance <= 1) & (height_change <= 0.2)):.3f}")


def _segment_copy(las: laspy.LasData, xyz: np.ndarray, **options: Any) -> pd.DataFrame:
    """Return the trees of a copy of `las` that has the coordinates `xyz`."""
    copy = las_from_array(xyz)
    for field in "classification", "return_number", "number_of_returns":
        copy[field] = las[field]
    return pc3d.segment(copy, **options).trees


@main.command()
def comparisons() -> None:
    """Compare airborne LiDAR with photogrammetry of each stand on a slope, with a known shift."""
    for seed, stand in enumerate(_STANDS, 20):
        laser = pc3d.simulate(stand=stand, sensor="als", size=80, slope=15, seed=seed).cloud
        camera = pc3d.simulate(stand=stand, sensor="photo", size=80, slope=15, seed=seed).cloud
        shift = np.random.default_rng(seed).uniform(-1, 1, 3) * [3.5, 3.5, 80]
        comparison = pc3d.compare(laser, camera.xyz - shift)
        scores: Any = comparison.scores
        wide = comparison.pairs.query("first_layer == 'canopy' and first_crown_diameter_m >= 3")
        wide_matched = wide.drop_duplicates("first_tree_id")["outcome"] == "matched"
        print(
            f"{stand}: shift within {abs(scores['shift_m'] - shift).max():.2f} m; matched "
            f"{scores['by_layer']['canopy']['detected']:.2f} of canopy trees, "
            f"{wide_matched.mean():.2f} of those 3 m wide; "
            f"height R2 {scores['errors']['height_m']['r2']:.3f}"
        )


@main.command()
@click.argument("data", type=EXISTING_PATH)
@click.argument("work", type=Path)
@click.argument("names", nargs=-1, type=click.Choice(_LABELLED_SETS))
def classifiers(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Train and test a species or health model on each data set, in about 15 minutes in all."""
    work.mkdir(parents=True, exist_ok=True)
    for name in names or _LABELLED_SETS:
        began = time.perf_counter()
        kind, files = _training_data(name, data, work)
        card = pc3d.train(kind, files, work / name, overwrite=True)
        print(f"{name}, in {time.perf_counter() - began:.0f} s")
        print(*describe_training(card, str(work / name)), sep="\n")
        print(f"On trees with every input: {card['compared_on_whole_trees']}\n")


def _training_data(name: str, data: Path, work: Path) -> tuple[str, list[Path]]:
    """Return the kind of model and the training files of one data set."""
    if name == "larch":
        return "health", [data / "health/larch/boxes.csv"]
    if name in ("olympic", "trentino"):
        return "species", [data / "species" / name / "labels.csv"]
    crowns = pd.read_csv(data / "fusion/crowns.csv")
    crowns = crowns[crowns["plot"].str.startswith(name)]
    crowns = crowns[crowns.groupby("species")["plot"].transform("size") >= _MIN_CROWNS]
    crowns.to_csv(work / f"{name}.csv", index=False)
    return "species", [*sorted(data.glob(f"fusion/{name}_*.laz")), work / f"{name}.csv"]


if __name__ == "__main__":
    main()
