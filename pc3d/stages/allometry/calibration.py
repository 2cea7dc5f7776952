"""Fitting diameter and biomass to field stems."""

from typing import Any

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import FieldStems
from pc3d.stages.allometry.equations import (
    ALLOMETRIES,
    Allometries,
    PowerLaw,
    model_stems,
    usable_sizes,
)
from pc3d.tree_table import Columns

FEWEST = 12  # matched stems to fit to

_FOLDS = 5
_THICKEST = 1200  # cm
_PRIOR = 0.3  # how firmly a few stems' exponents are held to each other


def fit_power_law(height: np.ndarray, crown: np.ndarray, values: np.ndarray) -> PowerLaw:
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
    shape = PowerLaw(1.0, *powers[1:].round(4).tolist())
    scale = (weights**2 @ values) / (weights**2 @ shape(height, crown))
    return PowerLaw(float(f"{scale:.5g}"), shape.height_power, shape.crown_power)


def check_diameters(stems: FieldStems) -> None:
    if "dbh_cm" not in stems.columns:
        raise Pc3dError(f"{stems.name}: it needs a column of stem diameters, such as dbh_cm")
    dbh = stems.columns["dbh_cm"]
    dbh, heights = dbh[dbh > 0], stems.places[dbh > 0, 2]
    if len(dbh) < FEWEST:
        raise Pc3dError(f"{stems.name}: {len(dbh)} stems have a diameter; a fit needs {FEWEST}")
    slender = (100 * heights / dbh)[np.isfinite(heights)]
    usual = np.median(dbh)
    odd = len(slender) and not 15 < np.median(slender) < 150
    if odd or dbh.max() > _THICKEST or not 2 < usual < 150:
        beside = f" beside heights of about {np.nanmedian(heights):g}" if odd else ""
        raise Pc3dError(
            f"{stems.name}: diameters of about {usual:g}, up to {dbh.max():g}, are unlikely in cm"
            f"{beside}; name columns by their units, as in dbh_mm or dbh_m, dbh_in, height_ft"
        )
    masses = stems.columns.get("biomass_kg", np.zeros(len(stems.places)))[
        stems.columns["dbh_cm"] > 0
    ]
    if (masses > 0).any() and not 0.01 < np.median((masses / dbh**2.4)[masses > 0]) < 1:
        raise Pc3dError(
            f"{stems.name}: its biomass is unlikely in kg; name the column so, as in biomass_t"
        )


def fit_allometry(stems: FieldStems, trees: Columns) -> tuple[Allometries, dict[str, Any]]:
    """The equations, and what `run.json` says of them.

    Where trees and stems both have species, each one with enough stems gets its own.
    """
    partner, (height, crown) = stems.paired_with(trees), usable_sizes(trees)
    used = np.isfinite(np.append(height, np.nan)[partner]) & (stems.columns["dbh_cm"] > 0)
    if used.sum() < FEWEST:
        raise Pc3dError(
            f"{stems.name}: {used.sum()} of its {len(used)} stems match a whole tree that has a "
            f"height; a fit needs {FEWEST}. Check their positions with `pc3d evaluate`"
        )
    found = {name: values[partner[used]] for name, values in trees.items() if name != "dbh_cm"}
    pairs = {name: values[used] for name, values in stems.columns.items()}
    pairs |= {"height": height[partner[used]], "crown": crown[partner[used]]}
    classes = {*trees.get("species", ())} - {None}
    # Strips of neighbours are left out in turn, since neighbours are alike.
    xy, errors = stems.places[used, :2], -pairs["dbh_cm"]
    for strip in np.array_split(np.argsort(xy[:, np.ptp(xy, axis=0).argmax()]), _FOLDS):
        fits = _fit_all({name: np.delete(one, strip) for name, one in pairs.items()}, classes)
        errors[strip] += model_stems(fits, found)["dbh_cm"][strip]
    fits, dbh = _fit_all(pairs, classes), pairs["dbh_cm"]
    general = ALLOMETRIES["jucker-conifer"][0](pairs["height"], pairs["crown"]) - dbh
    equations = {
        name: {
            "dbh_cm": vars(diameter),
            "biomass_kg": mass and vars(mass),
        }
        for name, (diameter, mass) in fits.items()
    }
    return fits, {
        "stems": len(used),
        "matched": len(dbh),
        **equations.pop(None),
        "by_species": equations,
        "held_out_rmse_cm": round(float(np.sqrt(np.mean(errors**2))), 2),
        "held_out_bias_cm": round(float(errors.mean()), 2),
        "held_out_r2": round(float(1 - np.mean(errors**2) / max(dbh.var(), 1e-9)), 3),
        "global_rmse_cm": round(float(np.sqrt(np.mean(general**2))), 2),
        "height_range_m": np.round([pairs["height"].min(), pairs["height"].max()], 1).tolist(),
    }


def _fit_all(pairs: Columns, classes: set[str]) -> Allometries:
    count = len(pairs["dbh_cm"])
    species = np.array([one.casefold() for one in pairs.get("species", [""] * count)])
    groups: dict[str | None, np.ndarray] = {None: np.ones(count, bool)}
    groups |= {name: species == name.casefold() for name in sorted(classes)}
    fits: Allometries = {}
    for name, own in groups.items():
        if name is None or own.sum() >= FEWEST:
            dbh = fit_power_law(*(pairs[one][own] for one in ("height", "crown", "dbh_cm")))
            weighed = own & (pairs.get("biomass_kg", np.zeros(count)) > 0)
            masses = (pairs[one][weighed] for one in ("height", "crown", "biomass_kg"))
            fits[name] = (dbh, fit_power_law(*masses) if weighed.sum() >= FEWEST else None)
    return fits
