"""The rows of the tree table."""

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy, are_covered
from pc3d.grid import NUDGE, Raster, take_or
from pc3d.methods.cleanup import Segments
from pc3d.stages.attributes.outlines import MIN_CROWN_HEIGHT_RATIO, outline_crowns
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

_BINS = 32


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
    owners = take_or(in_outlines, canopy.seen, -1)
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
    _add_up(canopy.points, weights, labels, heights, edge.nearest(canopy.points), profiles, at_edge)

    crowns = outline_crowns(canopy, segments, owners, wanted, covered, surface[:, 1], corner)
    if drawn is not None:
        crowns = np.where(
            shapely.is_missing(drawn[wanted]) | covered[wanted], crowns, drawn[wanted]
        )
    visible = take_or(np.where(covered, -1, np.arange(count, dtype=np.int32)), owners, -1)
    tops, heights, covered, surface = (one[wanted] for one in (tops, heights, covered, surface))
    area, below = shapely.area(crowns), profiles[wanted].cumsum(1)
    base = heights * (np.argmax(below > 0.1 * below[:, -1:], axis=1) + 0.5) / _BINS
    # A hidden crown's surface is taken for a paraboloid.
    depth = np.where(covered, (heights - base) / 2, surface[:, 0] / surface[:, 1].clip(1) - base)
    known = np.where(np.isnan(terrain.known.nearest(tops)), np.nan, 1)
    distance = terrain.distance.nearest(tops)
    return {
        "x": tops[:, 0] + corner[0] - NUDGE,
        "y": tops[:, 1] + corner[1] - NUDGE,
        "height_m": heights * known,
        "ground_z": terrain.z.bilinear(tops) * known,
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
            if chm[row, column] >= MIN_CROWN_HEIGHT_RATIO * heights[tree]:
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
            at_edge[tree] |= on_edge[i] and share >= MIN_CROWN_HEIGHT_RATIO
