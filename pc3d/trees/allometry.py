"""Stem diameter and biomass from height and crown diameter."""

from dataclasses import dataclass

import numpy as np

COLUMNS = {
    "dbh_cm": "Stem diameter at breast height. Blank for crowns at the edge or without a height.",
    "dbh_source": "`modelled`: the diameter comes from an equation.",
    "biomass_kg": "Dry mass above ground. Blank where the diameter is.",
}


@dataclass(frozen=True)
class PowerLaw:
    """scale x (height x crown diameter)^power, corrected for the scatter of its fit to logs."""

    scale: float
    power: float
    scatter: float

    def __call__(self, size: np.ndarray) -> np.ndarray:
        return self.scale * size**self.power * np.exp(self.scatter**2 / 2)


# Jucker et al. 2017: (diameter in cm, biomass in kg).
_GLOBAL_DBH = PowerLaw(0.557, 0.809, 0.056)
ALLOMETRIES = {
    "jucker-conifer": (_GLOBAL_DBH, PowerLaw(0.016 + 0.093, 2.013 - 0.223, 0.204)),
    "jucker-broadleaf": (_GLOBAL_DBH, PowerLaw(0.016, 2.013, 0.204)),
}


def model_stems(name: str, trees: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # A crown that the edge cuts is too small, and would give too thin a stem.
    size = np.where(trees["at_edge"], np.nan, trees["height_m"] * trees["crown_diameter_m"])
    dbh, biomass = ALLOMETRIES[name]
    source = np.full(len(size), "modelled", object)
    source[np.isnan(size)] = None
    return {
        "dbh_cm": dbh(size).round(2),
        "dbh_source": source,
        "biomass_kg": biomass(size).round(2),
    }
