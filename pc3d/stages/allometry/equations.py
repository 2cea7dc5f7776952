"""Estimates stem diameter (DBH) and biomass from tree height and crown diameter."""

from dataclasses import dataclass

import numpy as np

from pc3d.tree_table import Columns

COLUMNS = {
    "dbh_cm": "The diameter at breast height (DBH) is measured on the trunk, or else estimated "
    "with `--allometry`. A tree at the edge of the data or without a height gets no estimate.",
    "dbh_source": "The DBH was either `measured` on the trunk or `modelled` by an equation.",
    "biomass_kg": "With `--allometry`, this is the tree's dry mass above the ground. It is blank "
    "if the tree has no DBH or no height.",
}

_WOOD_DENSITY = 0.5  # g/cm3, taken for every tree in Chave's equation


@dataclass(frozen=True)
class PowerLaw:
    """The equation scale * height ** height_power * crown_diameter ** crown_power."""

    scale: float
    height_power: float
    crown_power: float

    def __call__(self, height: np.ndarray, crown: np.ndarray) -> np.ndarray:
        return self.scale * height**self.height_power * crown**self.crown_power


# The laws of the DBH in cm and of the biomass in kg. Without a law, biomass follows from the DBH.
Allometry = tuple[PowerLaw, PowerLaw | None]
Allometries = dict[str | None, Allometry]  # by species; None serves all the others


def _jucker(scale: float, power: float, scatter: float) -> PowerLaw:
    """Return a law of Jucker et al. 2017, corrected for the scatter of their fit to logs."""
    return PowerLaw(scale * np.exp(scatter**2 / 2), power, power)


_JUCKER_BIOMASS = {
    "conifer": _jucker(0.016 + 0.093, 2.013 - 0.223, 0.204),
    "broadleaf": _jucker(0.016, 2.013, 0.204),
}
# Scale and power of the diameter, by realm and biome, as the R package itcSegment lists them.
_REGIONAL_DBH = {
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
GLOBAL_DBH = _jucker(0.557, 0.809, 0.056)
ALLOMETRIES: dict[str, Allometry] = {
    f"jucker-{group}": (GLOBAL_DBH, biomass) for group, biomass in _JUCKER_BIOMASS.items()
} | {
    f"jucker-{region}-{group}": (_jucker(scale, power, 0), _JUCKER_BIOMASS[group])
    for region, groups in _REGIONAL_DBH.items()
    for group, (scale, power) in groups.items()
}


def usable_sizes(trees: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return the trees' heights and crown diameters, with no height for a tree at the edge.

    A crown that the edge of the data cuts is too small, and would give too thin a stem.
    """
    return np.where(trees["at_edge"], np.nan, trees["height_m"]), trees["crown_diameter_m"]


def parse_allometries(text: str) -> Allometries | None:
    """Parse an equation's name, or a list such as `PIAB=jucker-conifer,jucker-broadleaf`.

    Returns None for any other text, which may be the name of a file.
    """
    pairs = [part.rpartition("=") for part in text.split(",")]
    if any(name.strip().lower() not in ALLOMETRIES for _, _, name in pairs):
        return None
    return {key.strip() or None: ALLOMETRIES[name.strip().lower()] for key, _, name in pairs}


def model_stems(allometries: Allometries, trees: Columns) -> Columns:
    """Return the trees' DBH, its source and their biomass. A measured DBH in `trees` is kept."""
    height, crown = usable_sizes(trees)
    dbh, biomass = np.full((2, len(height)), np.nan)
    if "dbh_cm" in trees:
        dbh[:] = trees["dbh_cm"]
    is_measured = ~np.isnan(dbh)
    for species in sorted(allometries, key=bool):  # the general equation first
        dbh_law, biomass_law = allometries[species]
        rows = np.s_[:] if species is None else trees.get("species") == species
        dbh[rows] = np.where(is_measured[rows], dbh[rows], dbh_law(height[rows], crown[rows]))
        biomass[rows] = _chave(dbh[rows], trees["height_m"][rows])
        if biomass_law:
            by_crown = biomass_law(height[rows], crown[rows])
            # A measured DBH says more than a published law of crowns, but less than a local fit.
            is_published = biomass_law in _JUCKER_BIOMASS.values()
            by_trunk = is_measured[rows] & (np.isnan(by_crown) | is_published)
            biomass[rows] = np.where(by_trunk, biomass[rows], by_crown)
    source = np.where(is_measured, "measured", "modelled").astype(object)
    source[np.isnan(dbh)] = None
    return {"dbh_cm": dbh.round(2), "dbh_source": source, "biomass_kg": biomass.round(2)}


def _chave(dbh: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Return the biomass in kg by equation 4 of Chave et al. 2014."""
    return 0.0673 * (_WOOD_DENSITY * dbh**2 * height) ** 0.976
