"""Measure how often tree heights are blank or wrong, on real plots that are damaged in known ways.

    python -m tools.terrain DATA

DATA is the folder of reference data. The terrain network was trained on none of these sites. A
plot's true terrain comes from its ground class, and a normalised plot is put on a hillside.
"""

from collections.abc import Iterator
from pathlib import Path

import click
import laspy
import numpy as np
import pandas as pd
from scipy.interpolate import NearestNDInterpolator

import pc3d
from models.segmenter.folds import fold_of, site_of
from models.terrain.landscapes import photograph
from pc3d.io.point_records import las_from_array
from pc3d.point_classes import GROUND_CLASS, HIGH_NOISE, NOISE
from tools.benchmark import EXISTING_PATH

_LEFT_OUT_FOLD = "C"
_OTHER_CLOUDS = "sites/stems/*.laz", "survey/*.laz", "plots/stems/*.laz", "formats/lidR__*.laz"
_MAX_SIDE = 120  # metres of a cloud that are used
_CUT = 3  # metres under which points are removed
_MAX_ERROR = 2  # metres


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_PATH)
@click.option("--every", default=1, help="Use only every so many plots.")
def main(data: Path, every: int) -> None:
    """Print the shares of blank and wrong heights, as the mean of the sites and the worst site."""
    neon = [path for path in data.glob("sites/boxes/*.laz") if fold_of(path) == _LEFT_OUT_FOLD]
    paths = sorted([*neon, *(path for pattern in _OTHER_CLOUDS for path in data.glob(pattern))])
    rows = []
    for seed, path in enumerate(paths):
        if seed % every and site_of(path) == site_of(paths[seed - 1]):
            continue
        for case, errors in _height_errors(path, np.random.default_rng(seed)):
            site = path.stem if path.parent.name == "formats" else site_of(path)
            rows += [(case, site, np.isnan(error), abs(error) > _MAX_ERROR) for error in errors]
    trees = pd.DataFrame(rows, columns=["case", "site", "blank", "wrong"])
    for case, group in trees.groupby("case", sort=False):
        sites = group.groupby("site")[["blank", "wrong"]].mean()
        shares = (
            f"{name} {share.mean():.1%} (worst {share.idxmax()} {share.max():.1%})"
            for name, share in sites.items()
        )
        print(f"{case}: {len(group)} trees at {len(sites)} sites;", ", ".join(shares))


def _height_errors(path: Path, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each case's name, and the error of each tree's height."""
    las = laspy.read(path)
    xyz = las.xyz - [*las.xyz[:, :2].min(0), 0]
    is_used = (xyz[:, :2] < _MAX_SIDE).all(1) & ~np.isin(las.classification, [NOISE, HIGH_NOISE])
    las, xyz = las[is_used], xyz[is_used]
    is_ground = np.asarray(las.classification) == GROUND_CLASS
    if not is_ground.any():
        return
    if abs(np.median(xyz[is_ground, 2])) < 1:
        x, y = xyz[:, :2].T
        xyz[:, 2] += 300 + 0.2 * x + 0.1 * y + 1.5 * np.sin(x / 9) * np.cos(y / 12)
    terrain = NearestNDInterpolator(xyz[is_ground, :2], xyz[is_ground, 2])
    heights, side = xyz[:, 2] - terrain(xyz[:, :2]), xyz[:, :2].max(0)

    def cloud(chosen: np.ndarray | slice, z: np.ndarray = xyz[:, 2]) -> laspy.LasData:
        copy = las_from_array(np.c_[xyz[chosen, :2], z[chosen]])
        copy.return_number = np.asarray(las.return_number)[chosen]
        copy.number_of_returns = np.asarray(las.number_of_returns)[chosen]
        return copy

    def errors(source: laspy.LasData, is_normalised: bool = False) -> np.ndarray:
        trees = pc3d.segment(source, units="m").trees
        return trees["ground_z"].to_numpy() - (0 if is_normalised else terrain(trees[["x", "y"]]))

    classified = cloud(np.s_[:])
    classified.classification = np.where(is_ground, GROUND_CLASS, 1)
    yield "With its ground class", errors(classified)
    yield "Without classes", errors(cloud(np.s_[:]))
    if (is_high := heights > _CUT).mean() < 0.1:
        return
    yield "Normalised, low points removed", errors(cloud(is_high, heights), is_normalised=True)
    yield "Low points removed", errors(cloud(is_high))
    yield "Low points only in a quarter", errors(cloud(is_high | (xyz[:, 0] < side[0] / 4)))
    square = np.c_[xyz[:, :2], heights][xyz[:, :2].max(1) < side.min()]
    photo = photograph(rng, square, side.min(), density=20)
    photo[:, 2] += terrain(photo[:, :2])
    yield "Only the canopy's surface", errors(las_from_array(photo[:, :3]))


if __name__ == "__main__":
    main()
