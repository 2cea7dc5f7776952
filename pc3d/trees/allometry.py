"""Stem diameter and biomass from height and crown diameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

COLUMNS = {
    "dbh_cm": "With `--allometry`: stem diameter at breast height. Blank at the edge, or with no height.",
    "dbh_source": "`modelled`: the diameter comes from an equation.",
    "biomass_kg": "Dry mass above ground. Blank where the diameter is.",
}

Equation = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of height and crown diameter
Allometry = tuple[Equation, Equation]  # diameter in cm, and biomass in kg


@dataclass(frozen=True)
class PowerLaw:
    """scale x (height x crown diameter)^power, corrected for the scatter of its fit to logs."""

    scale: float
    power: float
    scatter: float

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return self.scale * (height * crown) ** self.power * np.exp(self.scatter**2 / 2)


# Jucker et al. 2017.
_GLOBAL_DBH = PowerLaw(0.557, 0.809, 0.056)
ALLOMETRIES: dict[str, Allometry] = {
    "jucker-conifer": (_GLOBAL_DBH, PowerLaw(0.016 + 0.093, 2.013 - 0.223, 0.204)),
    "jucker-broadleaf": (_GLOBAL_DBH, PowerLaw(0.016, 2.013, 0.204)),
}


def usable_sizes(trees: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A crown that the edge cuts is too small, and would give too thin a stem."""
    return np.where(trees["at_edge"], np.nan, trees["height_m"]), trees["crown_diameter_m"]


def model_stems(allometry: Allometry, trees: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    dbh, biomass = (equation(*usable_sizes(trees)).round(2) for equation in allometry)
    source = np.full(len(dbh), "modelled", object)
    source[np.isnan(dbh)] = None
    return {"dbh_cm": dbh, "dbh_source": source, "biomass_kg": biomass}
