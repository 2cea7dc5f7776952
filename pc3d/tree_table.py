"""Defines the columns that every tree table has."""

import numpy as np

Columns = dict[str, np.ndarray]

MAX_TREE_HEIGHT = 120  # metres; no tree is taller

COLUMNS = {
    "tree_id": "Trees are numbered from 1, north to south. A tree has one number in all files.",
    "x": "The easting of the tree's top, which is its point of highest elevation. With "
    "`--method stems`, the top of a flat or broken crown lies on the crown's fitted axis.",
    "y": "The northing of the tree's top.",
    "height_m": "The height of the tree's top above the terrain under the top. It is blank "
    "where the terrain may be more than 2 m wrong.",
    "ground_z": "The elevation of the terrain under the tree's top. It is blank where the "
    "terrain may be more than 2 m wrong.",
    "crown_area_m2": "The area of the crown's polygon.",
    "crown_diameter_m": "The diameter of a circle with the same area as the crown.",
    "crown_base_m": "The height below which a tenth of the tree's points lie. With `--method "
    "stems` or `--measure-stems`, the volume that the points fill counts, and not their number.",
    "crown_volume_m3": "The volume between the crown's upper surface and the crown's base.",
    "xmin": "The easting of the west side of the box around the crown.",
    "ymin": "The northing of the south side of the box around the crown.",
    "xmax": "The easting of the east side of the box around the crown.",
    "ymax": "The northing of the north side of the box around the crown.",
    "layer": "A tree is `understory` if another crown covers its top, and `canopy` otherwise.",
    "at_edge": "`True` if the edge of the data cuts the crown.",
    "ground_distance_m": "The horizontal distance from the tree's top to the nearest "
    "ground that was seen, accurate to a metre or two. It is blank beyond 50 m.",
    "points": "The number of points that belong to the tree.",
    "confidence": "The probability, from 0 to 1, that this tree matches one real tree. Only "
    "the `learned` method fills in this column.",
}


def empty_tree_table() -> Columns:
    """Return a table with no rows, which has the usual columns and a `crown` column."""
    dtypes = {"layer": object, "at_edge": bool, "crown": object}
    return {name: np.empty(0, dtypes.get(name, float)) for name in (*COLUMNS, "crown")}
