"""Fits the equations of stem diameter (DBH) and biomass to stems measured in the field."""

from typing import Any

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import FieldStems
from pc3d.stages.allometry import equations
from pc3d.stages.allometry.equations import Allometries, Allometry, PowerLaw
from pc3d.tree_table import Columns

_MIN_STEMS = 12  # matched stems that a fit needs
_FOLDS = 5  # of the cross-validation
_REWEIGHTINGS = 8  # rounds of the robust fit
_EXPONENT_PRIOR = 0.3  # how firmly the two exponents are held together, which steadies a small fit
# Field data beyond these limits are probably in another unit.
_MAX_DBH = 1200  # cm, of the thickest stem
_MEDIAN_DBH = 2, 150  # cm
_MEDIAN_SLENDERNESS = 15, 150  # height over DBH
_MEDIAN_MASS_RATIO = 0.01, 1  # biomass in kg over (DBH in cm) ** _MASS_POWER
_MASS_POWER = 2.4  # biomass grows with about this power of the DBH


def fit_power_law(height: np.ndarray, crown: np.ndarray, values: np.ndarray) -> PowerLaw:
    """Fit a power law to the logs, with little weight on stems that matched the wrong tree."""
    weights = np.ones(len(values))
    design = np.c_[np.ones(len(values)), np.log(height), np.log(crown)]
    for _ in range(_REWEIGHTINGS):
        rows = np.r_[design * weights[:, None], [[0, _EXPONENT_PRIOR, -_EXPONENT_PRIOR]]]
        coefficients = np.linalg.lstsq(rows, np.r_[np.log(values) * weights, 0])[0]
        errors = abs(np.log(values) - design @ coefficients) + 1e-9
        weights = np.minimum(2 * np.median(errors) / errors, 1) ** 0.5  # Huber's weights
    height_power, crown_power = coefficients[1:].round(4).tolist()
    # The scale is chosen to make the sum right, which a fit to logs does not do.
    unscaled = PowerLaw(1.0, height_power, crown_power)(height, crown)
    scale = (weights**2 @ values) / (weights**2 @ unscaled)
    return PowerLaw(float(f"{scale:.5g}"), height_power, crown_power)


def check_diameters(stems: FieldStems) -> None:
    """Refuse field stems that have too few diameters, or whose numbers suggest a wrong unit."""
    if "dbh_cm" not in stems.columns:
        raise Pc3dError(f"{stems.name}: the file needs a column of stem diameters, such as dbh_cm")
    has_dbh = stems.columns["dbh_cm"] > 0
    dbh, heights = stems.columns["dbh_cm"][has_dbh], stems.positions[has_dbh, 2]
    if len(dbh) < _MIN_STEMS:
        raise Pc3dError(
            f"{stems.name}: only {len(dbh)} stems have a diameter, and a fit needs {_MIN_STEMS}. "
            "Add stems, or give --allometry the name of a published equation."
        )
    odd_heights = _has_odd_median((100 * heights / dbh)[np.isfinite(heights)], _MEDIAN_SLENDERNESS)
    if odd_heights or dbh.max() > _MAX_DBH or _has_odd_median(dbh, _MEDIAN_DBH):
        beside = f" for trees about {np.nanmedian(heights):g} m tall" if odd_heights else ""
        raise Pc3dError(
            f"{stems.name}: diameters of about {np.median(dbh):g} cm, and up to {dbh.max():g} cm, "
            f"are unlikely{beside}. If the file has other units, put them in the column names, "
            "as in dbh_mm or dbh_m, dbh_in, height_ft."
        )
    biomass = stems.columns.get("biomass_kg", np.zeros(len(has_dbh)))[has_dbh]
    if _has_odd_median((biomass / dbh**_MASS_POWER)[biomass > 0], _MEDIAN_MASS_RATIO):
        raise Pc3dError(
            f"{stems.name}: the biomass does not suit the diameters if it is in kg. "
            "Put its unit in the column name, as in biomass_t."
        )


def _has_odd_median(values: np.ndarray, limits: tuple[float, float]) -> bool:
    return len(values) > 0 and not limits[0] < np.median(values) < limits[1]


def fit_allometry(stems: FieldStems, trees: Columns) -> tuple[Allometries, dict[str, Any]]:
    """Return the equations that fit the field stems, and their description for `run.json`.

    Where both trees and stems have species, each species with enough stems gets its own equations.
    """
    tree_of_stem, (height, crown) = stems.paired_with(trees), equations.usable_sizes(trees)
    matched = np.isfinite(np.append(height, np.nan)[tree_of_stem]) & (stems.columns["dbh_cm"] > 0)
    if matched.sum() < _MIN_STEMS:
        raise Pc3dError(
            f"{stems.name}: only {matched.sum()} of its {len(matched)} stems match a whole tree "
            f"that has a height, and a fit needs {_MIN_STEMS}. Check the positions of the stems "
            "with `pc3d evaluate`."
        )
    rows = tree_of_stem[matched]
    matched_trees = {name: values[rows] for name, values in trees.items() if name != "dbh_cm"}
    pairs = {name: values[matched] for name, values in stems.columns.items()}
    pairs |= {"height": height[rows], "crown": crown[rows]}
    dbh, species = pairs["dbh_cm"], {*trees.get("species", ())} - {None}
    # The cross-validation leaves out whole strips of the plot, since neighbours are alike.
    xy, errors = stems.positions[matched, :2], np.empty(len(dbh))
    for strip in np.array_split(np.argsort(xy[:, np.ptp(xy, axis=0).argmax()]), _FOLDS):
        training = {name: np.delete(values, strip) for name, values in pairs.items()}
        predicted = equations.model_stems(_fit_by_species(training, species), matched_trees)
        errors[strip] = predicted["dbh_cm"][strip] - dbh[strip]
    fits = _fit_by_species(pairs, species)
    global_errors = equations.GLOBAL_DBH(pairs["height"], pairs["crown"]) - dbh
    laws = {
        name: {"dbh_cm": vars(dbh_law), "biomass_kg": vars(biomass_law) if biomass_law else None}
        for name, (dbh_law, biomass_law) in fits.items()
    }
    return fits, {
        "stems": len(matched),
        "matched": len(dbh),
        **laws.pop(None),
        "by_species": laws,
        "held_out_rmse_cm": round(float(np.sqrt(np.mean(errors**2))), 2),
        "held_out_bias_cm": round(float(errors.mean()), 2),
        "held_out_r2": round(float(1 - np.mean(errors**2) / max(dbh.var(), 1e-9)), 3),
        "global_rmse_cm": round(float(np.sqrt(np.mean(global_errors**2))), 2),
        "height_range_m": np.round([pairs["height"].min(), pairs["height"].max()], 1).tolist(),
    }


def _fit_by_species(pairs: Columns, species: set[str]) -> Allometries:
    """Fit equations to all the matched stems, and to each of the `species` that has enough."""
    height, crown, dbh = pairs["height"], pairs["crown"], pairs["dbh_cm"]
    biomass = pairs.get("biomass_kg", np.zeros(len(dbh)))
    field_species = np.array([name.casefold() for name in pairs.get("species", [""] * len(dbh))])

    def fit(rows: np.ndarray) -> Allometry:
        dbh_law, weighed = fit_power_law(height[rows], crown[rows], dbh[rows]), rows & (biomass > 0)
        if weighed.sum() < _MIN_STEMS:
            return dbh_law, None
        return dbh_law, fit_power_law(height[weighed], crown[weighed], biomass[weighed])

    fits: Allometries = {None: fit(np.ones(len(dbh), bool))}
    for name in sorted(species):
        if (rows := field_species == name.casefold()).sum() >= _MIN_STEMS:
            fits[name] = fit(rows)
    return fits
