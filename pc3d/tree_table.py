"""The columns that every tree table has."""

import numpy as np

Columns = dict[str, np.ndarray]

MAX_TREE_HEIGHT = 120  # metres; no tree is taller

COLUMNS = {
    "tree_id": "The tree's number, 1 to N, the same in every file. It runs from north to south.",
    "x": "Easting of the top: the tree's point of highest elevation.",
    "y": "Northing of the top.",
    "height_m": "Height of the top over the terrain under it. Blank where the terrain is a guess.",
    "ground_z": "Elevation of the terrain under the top. Blank where it is a guess.",
    "crown_area_m2": "Area of the crown's polygon.",
    "crown_diameter_m": "Diameter of a circle of that area.",
    "crown_base_m": "Height below which a tenth of the tree's returns lie; where stems are sought, "
    "a tenth of the space that they fill.",
    "crown_volume_m3": "Volume between the crown's upper surface and its base.",
    "xmin": "West side of the box around the crown's polygon.",
    "ymin": "South side.",
    "xmax": "East side.",
    "ymax": "North side.",
    "layer": "`understory` where another crown covers the top, else `canopy`.",
    "at_edge": "`True` for a crown that the end of the data cuts.",
    "ground_distance_m": "From the top to real ground, to a metre or two. Blank beyond 50 m.",
    "points": "How many points carry the tree's id.",
    "confidence": "The chance, 0 to 1, that this is one whole tree. Only `learned` fills it in.",
}


def empty_tree_table() -> Columns:
    kinds = {"layer": object, "at_edge": bool, "crown": object}
    return {name: np.empty(0, kinds.get(name, float)) for name in (*COLUMNS, "crown")}
