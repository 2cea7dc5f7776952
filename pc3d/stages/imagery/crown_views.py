"""Each tree of a tile on its own: its colours, its pictures and its points."""

from dataclasses import dataclass
from functools import cached_property
from weakref import proxy

import numpy as np

from cuda_ops.strips import sort_by
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import Raster
from pc3d.io.layers import BOX_COLUMNS
from pc3d.stages.attributes.stage import CrownMap, DrawnOutlines
from pc3d.stages.classification.image_features import OUTSIDE_ALPHA
from pc3d.stages.classification.samples import TreeSample
from pc3d.stages.imagery.colour import COLUMNS, MIN_COVERAGE, measure_colours
from pc3d.stages.imagery.stage import ReadImagery, TilePictures
from pc3d.stages.thinning import VoxelCloud
from pc3d.tree_table import Columns
from pc3d.vision.picture import Picture

_MARGIN = 0.06  # of a crown's box, on each side of the crown's picture
_MIN_MARGIN = 0.1  # metres


@dataclass
class CrownViews:
    """The trees that a tile owns, in the order of its table. Each view is made on first use."""

    tile: Tile
    imagery: ReadImagery

    @classmethod
    def of(cls, tile: Tile, imagery: ReadImagery) -> "CrownViews":
        """Return a tile's views, which the stages share."""
        # A weak reference, so that no cycle keeps the arrays of a finished tile in memory.
        tile.put(views := tile.get(cls, cls(proxy(tile), imagery)))
        return views

    @cached_property
    def colours(self) -> list[Columns]:
        """The columns of colour measures, from each picture."""
        crown_map, pictures = self.tile.get(CrownMap).trees, self.tile.get(TilePictures).pictures
        return [
            measure_colours(picture, crown_map, self.tile.owned, source.sunlit)
            for picture, source in zip(pictures, self.imagery.sources, strict=True)
        ]

    @cached_property
    def crops(self) -> list[list[np.ndarray | None]]:
        """Each tree's crop from each picture, or None where the picture hardly shows the tree."""
        tile, crown_map = self.tile, self.tile.get(CrownMap).trees
        boxes = np.column_stack([tile.trees[side] for side in BOX_COLUMNS])
        boxes -= np.tile(tile.corner, 2)
        if (drawn := tile.get(DrawnOutlines, DrawnOutlines())).polygons is not None:
            boxes[drawn.polygons[tile.owned].astype(bool)] -= np.tile(drawn.shift, 2)
        crops: list[list[np.ndarray | None]] = [[] for _ in tile.owned]
        for picture, colours in zip(tile.get(TilePictures).pictures, self.colours, strict=True):
            for row, tree in enumerate(tile.owned):
                is_shown = colours["pixel_coverage"][row] >= MIN_COVERAGE
                crop = crop_crown(picture, crown_map, boxes[row], tree) if is_shown else None
                crops[row].append(crop)
        return crops

    @cached_property
    def points(self) -> list[np.ndarray]:
        """Each tree's (n, 4) x, y, z and intensity."""
        cloud, points = self.tile.get(VoxelCloud), self.tile.points
        labels = cloud.labels.take(cloud.voxels.point_voxels)
        order, starts = sort_by(labels + 1, cloud.labels.max() + 2)
        trees = []
        for tree in self.tile.owned:
            indices = order[starts[tree + 1] : starts[tree + 2]]
            trees.append(np.zeros((len(indices), 4)))
            trees[-1][:, :3] = points.xyz.take(indices, axis=0)
            if points.intensities is not None:
                trees[-1][:, 3] = points.intensities[indices]
        return trees

    def samples(self, with_points: bool, with_pictures: bool) -> list[TreeSample]:
        """Return the trees in the form that a classifier takes."""
        heights = self.tile.trees["height_m"]
        points = self.points if with_points else [None] * len(heights)
        crops = self.crops if with_pictures else [()] * len(heights)
        return list(map(TreeSample, points, heights, crops))


@dataclass
class MeasureColours(TileStage):
    """Adds each crown's colour in each picture to the tree table."""

    timer = "classify"
    imagery: ReadImagery

    def prepare(self, job: Job) -> None:
        self.skipped = not self.imagery.sources

    def process_tile(self, tile: Tile) -> None:
        for index, colours in enumerate(CrownViews.of(tile, self.imagery).colours):
            tile.trees |= {_column_name(name, index): values for name, values in colours.items()}

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        if job.merged.tiles:
            return trees
        indices = range(len(self.imagery.paths))  # a cloud without points gets the same columns
        return trees | {_column_name(name, i): np.empty(0) for i in indices for name in COLUMNS}


def crop_crown(picture: Picture, crown_map: Raster, box: np.ndarray, tree: int) -> np.ndarray:
    """Return a crown's picture with north at the top, opaque where `crown_map` shows the tree."""
    margin = np.maximum(_MARGIN * (box[2:] - box[:2]), _MIN_MARGIN)
    west, south = np.maximum((box[:2] - margin) // picture.cell, 0).astype(int)
    east, north = ((box[2:] + margin) // picture.cell + 1).astype(int)
    rgba, step = picture.rgba[south:north, west:east].copy(), round(crown_map.cell / picture.cell)
    rows = (np.arange(rgba.shape[0]) + south) // step
    columns = (np.arange(rgba.shape[1]) + west) // step
    is_blank = rgba[..., 3] < 255
    if is_blank.any():
        rgba[is_blank] = 0 if is_blank.all() else rgba[~is_blank].mean(0)
    is_crown = (crown_map.values[rows[:, None], columns] == tree) & ~is_blank
    rgba[..., 3] = np.where(is_crown, 255, OUTSIDE_ALPHA)
    return rgba[::-1]


def _column_name(measure: str, picture: int) -> str:
    return f"{measure}_{picture + 1}" if picture else measure
