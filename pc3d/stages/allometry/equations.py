"""Stem diameter and biomass from height and crown diameter."""

from dataclasses import dataclass

import numpy as np

COLUMNS = {
    "dbh_cm": "Diameter at breast height: measured on the trunk, else from `--allometry`, which "
    "leaves it blank at the edge or with no height.",
    "dbh_source": "`measured` on the trunk, or `modelled` by an equation.",
    "biomass_kg": "With `--allometry`: dry mass above ground. Blank with no DBH or no height.",
}

_WOOD_DENSITY = 0.5  # g/cm3


@dataclass(frozen=True)
class PowerLaw:
    scale: float
    height_power: float
    crown_power: float

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return self.scale * height**self.height_power * crown**self.crown_power


# Diameter in cm, and biomass in kg. Without a law of its own, biomass follows from the diameter.
Allometry = tuple[PowerLaw, PowerLaw | None]
Allometries = dict[str | None, Allometry]  # by species; None serves all the others


def _jucker(scale: float, power: float, scatter: float) -> PowerLaw:
    """Jucker et al. 2017, corrected for the scatter of their fit to logs."""
    return PowerLaw(scale * np.exp(scatter**2 / 2), power, power)


_BIOMASS = {
    "conifer": _jucker(0.016 + 0.093, 2.013 - 0.223, 0.204),
    "broadleaf": _jucker(0.016, 2.013, 0.204),
}
# Scale and power of the diameter, by realm and biome, as the R package itcSegment lists them.
_REGIONAL = {
    "afrotropic-tropical": {"broadleaf": (0.428, 0.821)},
    "afrotropic-savanna": {"broadleaf": (1.268, 0.75)},
    "australasia-temperate-mixed": {"broadleaf": (0.769, 0.811), "conifer": (0.603, 0.891)},
    "australasia-savanna": {"broadleaf": (0.519, 0.89)},
    "indomalaya-tropical": {"broadleaf": (0.486, 0.802)},
    "nearctic-boreal": {"broadleaf": (0.286, 0.865), "conifer": (0.815, 0.771)},
    "nearctic-temperate-coniferous": {"broadleaf": (0.343, 0.844), "conifer": (0.589, 0.817)},
    "nearctic-temperate-mixed": {"broadleaf": (0.367, 0.887), "conifer": (0.861, 0.755)},
    "nearctic-savanna": {"broadleaf": (0.617, 0.79), "conifer": (1.133, 0.745)},
    "neotropic-tropical": {"broadleaf": (0.591, 0.781)},
    "palearctic-boreal": {"broadleaf": (0.467, 0.839), "conifer": (1.43, 0.649)},
    "palearctic-temperate-coniferous": {"broadleaf": (0.273, 0.927), "conifer": (0.974, 0.748)},
    "palearctic-temperate-mixed": {"broadleaf": (0.694, 0.73), "conifer": (1.004, 0.73)},
    "palearctic-tropical": {"broadleaf": (0.54, 0.791)},
    "palearctic-savanna": {"broadleaf": (0.91, 0.738), "conifer": (1.373, 0.717)},
}
ALLOMETRIES: dict[str, Allometry] = {
    f"jucker-{group}": (_jucker(0.557, 0.809, 0.056), mass) for group, mass in _BIOMASS.items()
} | {
    f"jucker-{region}-{group}": (_jucker(*law, 0), _BIOMASS[group])
    for region, groups in _REGIONAL.items()
    for group, law in groups.items()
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
    """A diameter that `trees` have already was measured, and stays."""
    height, crown = usable_sizes(trees)
    measured = trees.get("dbh_cm", np.full(len(height), np.nan))
    species, (dbh, biomass) = trees.get("species"), np.full((2, len(height)), np.nan)
    for name in sorted(allometries, key=bool):
        own, (diameter, mass) = np.s_[:] if name is None else species == name, allometries[name]
        dbh[own] = np.where(
            np.isnan(measured[own]), diameter(height[own], crown[own]), measured[own]
        )
        biomass[own] = _chave(dbh[own], trees["height_m"][own])
        if mass:  # a trunk that was measured says more than a published law of crowns
            by_crown = mass(height[own], crown[own])
            by_trunk = np.isfinite(measured[own]) & (
                np.isnan(by_crown) | (mass in _BIOMASS.values())
            )
            biomass[own] = np.where(by_trunk, biomass[own], by_crown)
    source = np.where(np.isnan(measured), "modelled", "measured").astype(object)
    dbh = np.where(np.isnan(measured), dbh, measured)
    source[np.isnan(dbh)] = None
    return {"dbh_cm": dbh.round(2), "dbh_source": source, "biomass_kg": biomass.round(2)}


def _chave(dbh: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Chave et al. 2014, equation 4."""
    return 0.0673 * (_WOOD_DENSITY * dbh**2 * height) ** 0.976
