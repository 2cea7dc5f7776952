"""The stages that measure each tree's position, height and crown, for the tree table."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import shapely

from cuda_ops.kernel import serial
from pc3d.canopy import Canopy, are_covered
from pc3d.engine.stage import Job, Stage, TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import NUDGE, Raster, is_within, take_or
from pc3d.io.layers import BOX_COLUMNS
from pc3d.methods.cleanup import Segments
from pc3d.stages.attributes.outlines import MIN_CROWN_HEIGHT_RATIO, outline_crowns
from pc3d.stages.segmentation import CanopyVoxels
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.thinning import VoxelCloud
from pc3d.tree_table import Columns

_PROFILE_BINS = 32  # equal parts of a tree's height, in which its points are counted
_CROWN_BASE_SHARE = 0.1  # of a tree's points, that lie below its crown base
_MIN_DEPTH_RATIO = 0.25  # a crown's mean depth is at least this share of its length
_MAX_GROUND_DISTANCE = 50  # metres; the terrain model does not see ground that is farther away
# Columns whose names start with these words keep three decimals, and the others keep two.
_FINE_COLUMNS = "x", "y", "stem", *BOX_COLUMNS, "gcc", "exg", "ngrdi"


@dataclass(frozen=True)
class DrawnOutlines:
    """Outlines that take the place of those from the points, such as outlines from a photo."""

    polygons: np.ndarray | None = None  # a polygon or None for each segment
    shift: tuple[float, float] = (0, 0)  # metres from the aligned photo to the polygons


@dataclass(frozen=True)
class CrownMap:
    """The canopy tree that is seen from above in each cell, or -1."""

    trees: Raster


class MeasureTrees(TileStage):
    """Fills in the tile's trees from its `Segments`, labels the voxels, and puts a `CrownMap`."""

    timer = "crowns"

    def process_tile(self, tile: Tile) -> None:
        canopy, segments, cloud = tile.get(Canopy), tile.get(Segments), tile.get(VoxelCloud)
        voxels = tile.get(CanopyVoxels).indices
        cloud.labels[voxels] = segments.labels
        tile.tops = cloud.voxels.top[voxels[segments.tops]]
        tile.owned = np.flatnonzero(is_within(canopy.points[segments.tops], tile.core))
        tile.trees, crown_map = _measure_trees(tile, canopy, segments)
        tile.put(CrownMap(Raster(crown_map, canopy.chm.cell)))


@dataclass
class SummariseTrees(Stage):
    """Rounds the merged tree table, and adds the counts and heights of the trees to the record."""

    heights: list[np.ndarray] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        trees = {name: _rounded(name, values) for name, values in trees.items()}
        self.heights.append(trees["height_m"].astype(np.float32))
        self.counts["understory_trees"] += int((trees["layer"] == "understory").sum())
        self.counts["trees_at_edge"] += int(trees["at_edge"].sum())
        return trees

    def finish(self, job: Job) -> None:
        heights = np.concatenate(self.heights)
        known = heights[~np.isnan(heights)]
        counts = {"trees": len(heights), "trees_without_height": len(heights) - len(known)}
        job.record["counts"] |= counts | self.counts
        if len(known):
            median, tallest = float(np.median(known)), float(known.max())
            job.record["height_m"] = {"median": round(median, 2), "max": round(tallest, 2)}


def _rounded(name: str, values: np.ndarray) -> np.ndarray:
    decimals = 3 if name.partition("_")[0] in _FINE_COLUMNS else 2
    return values.round(decimals) if values.dtype.kind == "f" else values


def _measure_trees(tile: Tile, canopy: Canopy, segments: Segments) -> tuple[Columns, np.ndarray]:
    """Return the columns of the tile's own trees, and a raster of each cell's canopy tree, or -1.

    The column `crown` holds polygons. A canopy tree that has a drawn outline takes that outline.
    """
    terrain, wanted, corner = tile.get(Terrain), tile.owned, tile.corner
    count, tops = len(segments.tops), canopy.points[segments.tops]
    heights = np.ascontiguousarray(tops[:, 2])
    owners, covered = _view_from_above(canopy, segments, heights)
    chm_sums, cell_counts = np.zeros((2, count))
    _clear_undergrowth(owners, canopy.chm.values, heights, chm_sums, cell_counts)
    profiles, at_edge = np.zeros((count, _PROFILE_BINS), np.float32), np.zeros(count, np.bool_)
    # Where trunks are seen, they take many returns but fill few voxels, so voxels are counted.
    weights = np.ones_like(canopy.weights) if canopy.trunks else canopy.weights
    on_edge = tile.get(VoxelCloud).coverage.edge.nearest(canopy.points)
    _sum_profiles(canopy.points, weights, segments.labels, heights, on_edge, profiles, at_edge)

    crowns = outline_crowns(tile, owners, covered, cell_counts)
    if (drawn := tile.get(DrawnOutlines, DrawnOutlines()).polygons) is not None:
        is_drawn = ~shapely.is_missing(drawn[wanted]) & ~covered[wanted]
        crowns[is_drawn] = drawn[wanted][is_drawn]
    visible = take_or(np.where(covered, -1, np.arange(count, dtype=np.int32)), owners, -1)
    tops, heights, covered = tops[wanted], heights[wanted], covered[wanted]
    area, below = shapely.area(crowns), profiles[wanted].cumsum(1)
    base_bin = np.argmax(below > _CROWN_BASE_SHARE * below[:, -1:], axis=1)
    base = heights * (base_bin + 0.5) / _PROFILE_BINS
    mean_surface = chm_sums[wanted] / cell_counts[wanted].clip(1)
    # A hidden crown is taken for a paraboloid, whose mean depth is half of its length.
    depth = np.where(covered, (heights - base) / 2, mean_surface - base)
    distance = terrain.distance.nearest(tops).astype(float)
    columns = {
        "x": tops[:, 0] + corner[0] - NUDGE,
        "y": tops[:, 1] + corner[1] - NUDGE,
        "height_m": heights.astype(float),
        "ground_z": terrain.z.bilinear(tops).astype(float),
        "crown_area_m2": area,
        "crown_diameter_m": 2 * np.sqrt(area / np.pi),
        "crown_base_m": base,
        "crown_volume_m3": area * np.maximum(depth, _MIN_DEPTH_RATIO * (heights - base)),
        **dict(zip(("xmin", "ymin", "xmax", "ymax"), shapely.bounds(crowns).T, strict=True)),
        "layer": np.where(covered, "understory", "canopy").astype(object),
        "at_edge": at_edge[wanted],
        "ground_distance_m": np.where(distance <= _MAX_GROUND_DISTANCE, distance, np.nan),
        "confidence": segments.confidence[wanted],
        "crown": crowns,
    }
    for name in "height_m", "ground_z", "crown_base_m", "crown_volume_m3":
        columns[name][np.isnan(terrain.known.nearest(tops))] = np.nan  # the terrain is a guess
    return columns, visible


def _view_from_above(
    canopy: Canopy, segments: Segments, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tree that is seen in each cell, or -1, and whether each tree's top is covered."""
    labels, top_cells = segments.labels, canopy.cells[segments.tops]
    outlined = labels if segments.fringe is None else np.where(segments.fringe, -1, labels)
    owners = take_or(outlined, canopy.visible_points, -1)
    covered = are_covered(canopy, labels, top_cells, heights)
    # Of two tops in one cell, only the first is seen.
    first = np.unique(np.where(covered, 0, top_cells), return_index=True)[1]
    covered |= ~np.isin(np.arange(len(heights)), first)
    owners.put(top_cells[~covered], np.flatnonzero(~covered))
    return owners, covered


@serial
def _clear_undergrowth(
    owners: np.ndarray, chm: np.ndarray, heights: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> None:
    """Clear the cells that are too low for their tree's crown. Sum and count the other cells."""
    for row in range(owners.shape[0]):
        for column in range(owners.shape[1]):
            tree = owners[row, column]
            if tree < 0:
                continue
            if chm[row, column] >= MIN_CROWN_HEIGHT_RATIO * heights[tree]:
                sums[tree] += chm[row, column]
                counts[tree] += 1
            else:
                owners[row, column] = -1


@serial
def _sum_profiles(
    points: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    heights: np.ndarray,
    on_edge: np.ndarray,
    profiles: np.ndarray,
    at_edge: np.ndarray,
) -> None:
    """Sum each tree's vertical profile, and mark the trees that have crown points on the edge."""
    for i in range(len(points)):
        tree = labels[i]
        if tree >= 0:
            ratio = points[i, 2] / heights[tree]
            profiles[tree, min(int(ratio * _PROFILE_BINS), _PROFILE_BINS - 1)] += weights[i]
            at_edge[tree] |= on_edge[i] and ratio >= MIN_CROWN_HEIGHT_RATIO
