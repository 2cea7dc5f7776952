"""The stage that turns a tile's segments into rows of the tree table."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from pc3d.canopy import Canopy
from pc3d.engine.stage import Job, Stage, TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import Raster, is_within
from pc3d.io.layers import BOX_COLUMNS
from pc3d.methods.cleanup import Segments
from pc3d.stages.attributes.measures import measure_trees
from pc3d.stages.segmentation import CanopyVoxels
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.thinning import VoxelCloud
from pc3d.tree_table import Columns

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
        terrain, edge = tile.get(Terrain), cloud.coverage.edge
        drawn = tile.get(DrawnOutlines, DrawnOutlines()).polygons
        tile.trees, crown_map = measure_trees(
            canopy, segments, terrain, edge, tile.owned, tile.corner, drawn
        )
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
