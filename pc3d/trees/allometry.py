"""Stem diameter and biomass from height and crown diameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

COLUMNS = {
    "dbh_cm": "With `--allometry`: diameter at breast height. Blank at the edge or with no height.",
    "dbh_source": "`modelled`: the diameter comes from an equation.",
    "biomass_kg": "Dry mass above ground. Blank where the diameter is.",
}

Equation = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of height and crown diameter
Allometry = tuple[Equation, Equation]  # diameter in cm, and biomass in kg
Allometries = dict[str | None, Allometry]  # by species; None serves all the others


@dataclass(frozen=True)
class PowerLaw:
    scale: float
    height_power: float
    crown_power: float

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return self.scale * height**self.height_power * crown**self.crown_power


def _jucker(scale: float, power: float, scatter: float) -> PowerLaw:
    """Jucker et al. 2017, corrected for the scatter of their fit to logs."""
    return PowerLaw(scale * np.exp(scatter**2 / 2), power, power)


_GLOBAL_DBH = _jucker(0.557, 0.809, 0.056)
ALLOMETRIES: dict[str, Allometry] = {
    "jucker-conifer": (_GLOBAL_DBH, _jucker(0.016 + 0.093, 2.013 - 0.223, 0.204)),
    "jucker-broadleaf": (_GLOBAL_DBH, _jucker(0.016, 2.013, 0.204)),
}


def usable_sizes(trees: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A crown that the edge cuts is too small, and would give too thin a stem."""
    return np.where(trees["at_edge"], np.nan, trees["height_m"]), trees["crown_diameter_m"]


def parse_allometries(text: str) -> Allometries | None:
    """From a name, or such as `PIAB=jucker-conifer,jucker-broadleaf`. None for anything else."""
    pairs = [part.rpartition("=")[::2] for part in text.split(",")]
    if any(name.strip().lower() not in ALLOMETRIES for _, name in pairs):
        return None
    return {species.strip() or None: ALLOMETRIES[name.strip().lower()] for species, name in pairs}


def model_stems(allometries: Allometries, trees: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    height, crown = usable_sizes(trees)
    species, (dbh, biomass) = trees.get("species"), np.full((2, len(height)), np.nan)
    for name in sorted(allometries, key=bool):
        own = np.s_[:] if name is None else species == name
        dbh[own], biomass[own] = (
            one(height[own], crown[own]).round(2) for one in allometries[name]
        )
    source = np.full(len(dbh), "modelled", object)
    source[np.isnan(dbh)] = None
    return {"dbh_cm": dbh, "dbh_source": source, "biomass_kg": biomass}
