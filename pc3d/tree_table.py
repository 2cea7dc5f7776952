"""Defines the columns that every tree table has."""

import numpy as np

Columns = dict[str, np.ndarray]

MAX_TREE_HEIGHT = 120  # metres; no tree is taller

COLUMNS = {
    "tree_id": "Trees are numbered from 1, north to south. A tree has one number in all files.",
    "x": "This is the easting of the tree's top, which is its point of highest elevation.",
    "y": "This is the northing of the tree's top, which is its point of highest elevation.",
    "height_m": "This is the height of the tree's top above the terrain under the top. It is blank "
    "where no ground was seen nearby.",
    "ground_z": "This is the elevation of the terrain under the tree's top. It is blank where no "
    "ground was seen nearby.",
    "crown_area_m2": "This is the area of the crown's polygon.",
    "crown_diameter_m": "This is the diameter of a circle with the same area as the crown.",
    "crown_base_m": "A tenth of the tree's points lie below this height. When pc3d looks for "
    "stems, a tenth of the space that the points fill lies below this height instead.",
    "crown_volume_m3": "This is the volume between the crown's upper surface and the crown's base.",
    "xmin": "This is the easting of the west side of the box around the crown.",
    "ymin": "This is the northing of the south side of the box around the crown.",
    "xmax": "This is the easting of the east side of the box around the crown.",
    "ymax": "This is the northing of the north side of the box around the crown.",
    "layer": "A tree is `understory` if another crown covers its top, and `canopy` otherwise.",
    "at_edge": "This is `True` if the edge of the data cuts the crown.",
    "ground_distance_m": "This is the horizontal distance from the tree's top to the nearest "
    "ground that was seen, accurate to a metre or two. It is blank beyond 50 m.",
    "points": "This is the number of points that belong to the tree.",
    "confidence": "This is the probability, from 0 to 1, that the row is one whole tree. Only the "
    "`learned` method fills in this column.",
}


def empty_tree_table() -> Columns:
    """Return a table with no rows, which has the usual columns and a `crown` column."""
    dtypes = {"layer": object, "at_edge": bool, "crown": object}
    return {name: np.empty(0, dtypes.get(name, float)) for name in (*COLUMNS, "crown")}
