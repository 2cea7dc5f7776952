"""Field stems: pairing them with trees, and fitting diameter and biomass to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.terrain.noise import TALLEST
from pc3d.trees.allometry import ALLOMETRIES, Allometry, usable_sizes
from pc3d.trees.attributes import Columns

TOLERANCE, TOLERANCE_SLOPE = 1.5, 0.1  # metres from top to stem, and more for each of height
FEWEST = 12  # matched stems to fit to

_FOLDS = 5
_THICKEST = 1200  # cm
_WOOD_DENSITY = 0.5  # g/cm3
_PRIOR = 0.3  # how firmly a few stems' exponents are held to each other


def measured_heights(name: str, heights: np.ndarray) -> np.ndarray:
    if (heights > TALLEST).any():
        raise Pc3dError(
            f"{name}: no tree is {np.nanmax(heights):g} m tall; if heights are not in metres, "
            "name the column so, as in height_dm"
        )
    return np.where(heights > 0, heights, np.nan)  # 0 and -9999 mean not measured


def pair_stems(
    stems: np.ndarray,
    tops: np.ndarray,
    tolerance: float = TOLERANCE,
    slope: float = TOLERANCE_SLOPE,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    """For each of the (n, 3) stems, a row of the (m, 3) tops, or -1. Heights may be NaN.

    Nearest first, in 3D where both heights are known, within a reach that grows with height.
    Given the stems' `sizes`, of those without a height the thickest goes with the tallest top.
    """
    from scipy.spatial import KDTree

    farthest = tolerance + slope * np.nanmax(np.r_[stems[:, 2], tops[:, 2], 0])
    near = KDTree(stems[:, :2]).sparse_distance_matrix(
        KDTree(tops[:, :2]), farthest, output_type="ndarray"
    )
    true, own = stems[near["i"], 2], tops[near["j"], 2]
    height = np.nan_to_num(np.where(np.isnan(true), own, true))
    ratio = np.hypot(near["v"], np.nan_to_num(true - own)) / (tolerance + slope * height)
    cost = ratio
    if sizes is not None:
        cost = ratio - np.isnan(true) * np.log(np.fmax(sizes[near["i"]], 1) * np.fmax(own, 1))
    return pair_greedily(near["i"][ratio < 1], near["j"][ratio < 1], cost[ratio < 1], len(stems))


def pair_greedily(trees: np.ndarray, rows: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    partner, taken = np.full(count, -1), set()
    for pair in np.lexsort((rows, trees, costs)):
        if partner[trees[pair]] < 0 and rows[pair] not in taken:
            partner[trees[pair]] = rows[pair]
            taken.add(rows[pair])
    return partner


@dataclass(frozen=True)
class Stems:
    name: str
    places: np.ndarray  # (n, 3) x, y and height, in metres
    columns: Columns

    @classmethod
    def checked(cls, name: str, xy: np.ndarray, columns: Columns) -> "Stems":
        heights = measured_heights(name, columns.get("height_m", np.full(len(xy), np.nan)))
        return cls(name, np.c_[xy, heights], columns)

    def paired_with(self, trees: Columns) -> np.ndarray:
        tops, sizes = np.c_[trees["x"], trees["y"], trees["height_m"]], self.columns.get("dbh_cm")
        return pair_stems(
            self.places, tops, sizes=np.ones(len(self.places)) if sizes is None else sizes
        )


@dataclass(frozen=True)
class Fit:
    """scale x height^height_power x crown diameter^crown_power"""

    scale: float
    height_power: float
    crown_power: float

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return self.scale * height**self.height_power * crown**self.crown_power

    @classmethod
    def to(cls, height: np.ndarray, crown: np.ndarray, values: np.ndarray) -> "Fit":
        """To logs, giving little weight to stems that were paired with the wrong tree."""
        logs, weights = (
            np.c_[np.ones(len(values)), np.log(height), np.log(crown)],
            np.ones(len(values)),
        )
        for _ in range(8):
            rows = np.r_[logs * weights[:, None], [[0, _PRIOR, -_PRIOR]]]
            powers = np.linalg.lstsq(rows, np.r_[np.log(values) * weights, 0])[0]
            errors = abs(np.log(values) - logs @ powers) + 1e-9
            weights = np.minimum(2 * np.median(errors) / errors, 1) ** 0.5
        # The scale makes the sum right, which a fit to logs does not.
        shape = cls(1.0, *powers[1:].round(4).tolist())
        scale = (weights**2 @ values) / (weights**2 @ shape(height, crown))
        return cls(float(f"{scale:.5g}"), shape.height_power, shape.crown_power)


@dataclass(frozen=True)
class _FromDiameter:
    """Chave et al. 2014, equation 4."""

    dbh: Fit

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return 0.0673 * (_WOOD_DENSITY * self.dbh(height, crown) ** 2 * height) ** 0.976


def check_diameters(stems: Stems) -> None:
    if "dbh_cm" not in stems.columns:
        raise Pc3dError(f"{stems.name}: it needs a column of stem diameters, such as dbh_cm")
    dbh = stems.columns["dbh_cm"]
    dbh, heights = dbh[dbh > 0], stems.places[dbh > 0, 2]
    if len(dbh) < FEWEST:
        raise Pc3dError(f"{stems.name}: {len(dbh)} stems have a diameter; a fit needs {FEWEST}")
    slender = (100 * heights / dbh)[np.isfinite(heights)]
    usual = np.median(dbh)
    if dbh.max() > _THICKEST or not 2 < usual < 150 or (len(slender) and np.median(slender) < 15):
        raise Pc3dError(
            f"{stems.name}: diameters of about {usual:g}, and up to {dbh.max():g}, are unlikely in "
            "cm; name the column by its unit, as in dbh_mm or dbh_m"
        )


def fit_allometry(stems: Stems, trees: Columns) -> tuple[Allometry, dict[str, Any]]:
    """The equations, and what `run.json` says of them."""
    partner, (height, crown) = stems.paired_with(trees), usable_sizes(trees)
    height, crown = (np.append(one, np.nan)[partner] for one in (height, crown))
    used = np.isfinite(height) & (stems.columns["dbh_cm"] > 0)
    if used.sum() < FEWEST:
        raise Pc3dError(
            f"{stems.name}: {used.sum()} of its {len(used)} stems match a whole tree that has a "
            f"height; a fit needs {FEWEST}. Check their positions with `pc3d evaluate`"
        )
    height, crown, dbh = height[used], crown[used], stems.columns["dbh_cm"][used]
    # Strips of neighbours are left out in turn, since neighbours are alike.
    xy, predicted = stems.places[used, :2], np.empty(len(dbh))
    for strip in np.array_split(np.argsort(xy[:, np.ptp(xy, axis=0).argmax()]), _FOLDS):
        others = (np.delete(one, strip) for one in (height, crown, dbh))
        predicted[strip] = Fit.to(*others)(height[strip], crown[strip])
    diameter, errors = Fit.to(height, crown, dbh), predicted - dbh
    mass = stems.columns.get("biomass_kg", np.zeros(len(used)))[used]
    weighed = mass > 0
    biomass = (
        Fit.to(height[weighed], crown[weighed], mass[weighed]) if weighed.sum() >= FEWEST else None
    )
    general = ALLOMETRIES["jucker-conifer"][0](height, crown) - dbh
    about = {
        "stems": len(used),
        "matched": len(dbh),
        "dbh_cm": vars(diameter),
        "biomass_kg": biomass and vars(biomass),
        "held_out_rmse_cm": round(float(np.sqrt(np.mean(errors**2))), 2),
        "held_out_bias_cm": round(float(errors.mean()), 2),
        "held_out_r2": round(float(1 - np.mean(errors**2) / max(dbh.var(), 1e-9)), 3),
        "global_rmse_cm": round(float(np.sqrt(np.mean(general**2))), 2),
        "height_range_m": [round(float(height.min()), 1), round(float(height.max()), 1)],
    }
    return (diameter, biomass or _FromDiameter(diameter)), about
