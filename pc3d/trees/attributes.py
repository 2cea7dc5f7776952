"""The rows of the tree table."""

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy, are_covered
from pc3d.grid import NUDGE, Raster, pick
from pc3d.methods.cleanup import Segments
from pc3d.terrain.ground import Terrain
from pc3d.trees.outlines import SKIRT, outline_crowns

Columns = dict[str, np.ndarray]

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

_BINS = 32


def no_trees() -> Columns:
    kinds = {"layer": object, "at_edge": bool, "crown": object}
    return {name: np.empty(0, kinds.get(name, float)) for name in (*COLUMNS, "crown")}


def measure_trees(
    canopy: Canopy,
    segments: Segments,
    terrain: Terrain,
    edge: Raster,
    wanted: np.ndarray,
    corner: np.ndarray,
    drawn: np.ndarray | None = None,
) -> tuple[Columns, np.ndarray]:
    """Columns for the `wanted` trees, with polygons as `crown`; and each cell's canopy tree, or -1.

    A canopy tree that has an outline in `drawn` takes it.
    """
    count, labels = len(segments.tops), segments.labels
    tops = canopy.points[segments.tops]
    heights = np.ascontiguousarray(tops[:, 2])
    in_outlines = labels if segments.fringe is None else np.where(segments.fringe, -1, labels)
    owners = pick(in_outlines, canopy.seen, -1)
    covered = are_covered(canopy, labels, canopy.cells[segments.tops], heights)
    # Of two tops in one cell, only one can be seen.
    first = np.unique(canopy.cells[segments.tops] * ~covered, return_index=True)[1]
    covered |= ~np.isin(np.arange(count), first)
    owners.put(canopy.cells[segments.tops[~covered]], np.flatnonzero(~covered))
    surface = np.zeros((count, 2))
    _keep_crowns(owners, canopy.chm.values, heights, surface)
    profiles, at_edge = np.zeros((count, _BINS), np.float32), np.zeros(count, np.bool_)
    # Where trunks are seen, they take many returns but fill few voxels.
    weights = np.ones_like(canopy.weights) if canopy.trunks else canopy.weights
    _add_up(canopy.points, weights, labels, heights, edge.at(canopy.points), profiles, at_edge)

    crowns = outline_crowns(canopy, segments, owners, wanted, covered, surface[:, 1], corner)
    if drawn is not None:
        crowns = np.where(
            shapely.is_missing(drawn[wanted]) | covered[wanted], crowns, drawn[wanted]
        )
    visible = pick(np.where(covered, -1, np.arange(count, dtype=np.int32)), owners, -1)
    tops, heights, covered, surface = (one[wanted] for one in (tops, heights, covered, surface))
    area, below = shapely.area(crowns), profiles[wanted].cumsum(1)
    base = heights * (np.argmax(below > 0.1 * below[:, -1:], axis=1) + 0.5) / _BINS
    # A hidden crown's surface is taken for a paraboloid.
    depth = np.where(covered, (heights - base) / 2, surface[:, 0] / surface[:, 1].clip(1) - base)
    known = np.where(np.isnan(terrain.known.at(tops)), np.nan, 1)
    distance = terrain.distance.at(tops)
    return {
        "x": tops[:, 0] + corner[0] - NUDGE,
        "y": tops[:, 1] + corner[1] - NUDGE,
        "height_m": heights * known,
        "ground_z": terrain.z.under(tops) * known,
        "crown_area_m2": area,
        "crown_diameter_m": 2 * np.sqrt(area / np.pi),
        "crown_base_m": base * known,
        "crown_volume_m3": area * np.maximum(depth, (heights - base) / 4) * known,
        **dict(zip(("xmin", "ymin", "xmax", "ymax"), shapely.bounds(crowns).T, strict=True)),
        "layer": np.where(covered, "understory", "canopy").astype(object),
        "at_edge": at_edge[wanted],
        "ground_distance_m": np.where(distance <= 50, distance, np.nan).astype(float),
        "confidence": segments.confidence[wanted],
        "crown": crowns,
    }, visible


@serial
def _keep_crowns(
    owners: np.ndarray, chm: np.ndarray, heights: np.ndarray, surface: np.ndarray
) -> None:
    """Clears the skirts from `owners`; sums and counts the heights that remain."""
    rows, columns = owners.shape
    for row in range(rows):
        for column in range(columns):
            tree = owners[row, column]
            if tree < 0:
                continue
            if chm[row, column] >= SKIRT * heights[tree]:
                surface[tree, 0] += chm[row, column]
                surface[tree, 1] += 1
            else:
                owners[row, column] = -1


@serial
def _add_up(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    on_edge: np.ndarray,
    profiles: np.ndarray,
    at_edge: np.ndarray,
) -> None:
    for i in range(len(points)):
        tree = labels[i]
        if tree >= 0:
            share = points[i, 2] / heights[tree]
            profiles[tree, min(int(share * _BINS), _BINS - 1)] += weights[i]
            at_edge[tree] |= on_edge[i] and share >= SKIRT
