"""One tile of a survey: its points, the values that stages pass on, and its results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import shapely

from cuda_ops.kernel import Device
from pc3d.engine.store import Points, Store, block_corners
from pc3d.grid import LARGEST_CELL, NUDGE, Box, Extent, Raster, buffer_box, is_within, raster_shape
from pc3d.point_classes import KEPT
from pc3d.profile import Profile
from pc3d.tree_table import Columns, empty_tree_table
from pc3d.voxels import BLOCK

Value = TypeVar("Value")


@dataclass
class Tile:
    """A core with a buffer around it. Coordinates are metres from the tile's `corner`."""

    points: Points
    profile: Profile  # of the whole survey
    corner: np.ndarray  # (2,) in the survey's metres
    extent: Extent  # of the tile's rasters
    core: Box
    buffered: Box  # the core and its buffer
    core_points: np.ndarray  # the indices of the points in the core
    device: Device
    path: Path  # of the file that will hold the results
    area: shapely.Geometry | None = None  # in the survey's metres; None is the whole tile

    # The results for each point of the core:
    heights: np.ndarray = field(init=False)  # NaN where there is no terrain
    is_guess: np.ndarray = field(init=False)  # the height may be wrong, so it is stored as NaN
    classes: np.ndarray = field(init=False)
    labels: np.ndarray = field(init=False)  # an index into `tops`, or -1
    # The index of each tree's highest point, for the trees of the buffer too.
    tops: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # The trees whose tops are in the core, and their rows of the tree table.
    owned: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    trees: Columns = field(default_factory=empty_tree_table)
    rasters: dict[str, Raster] = field(default_factory=dict)  # NaN where there are no data

    _values: dict[type, Any] = field(default_factory=dict)

    def put(self, value: object) -> None:
        """Keep a value for later stages, in place of any earlier value of the same type."""
        self._values[type(value)] = value

    def get(self, value_type: type[Value], default: Value | None = None) -> Value:
        """Return the value of a type that an earlier stage has put, or else the default."""
        if default is None:
            return self._values[value_type]
        return self._values.get(value_type, default)

    def in_area(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of the (n, 3) points lies in the area that the job is limited to."""
        if self.area is None:
            return np.ones(len(points), bool)
        shapely.prepare(self.area)
        return shapely.intersects_xy(self.area, points[:, :2] + self.corner - NUDGE)

    def clip(self) -> None:
        """Drop the results outside the area. A tree whose top is in the area stays whole."""

        def mask(cell: float) -> Raster:
            grid = Raster(np.empty(raster_shape(self.extent, cell), bool), cell)
            centres = grid.centres(np.arange(grid.values.size))
            return Raster(self.in_area(centres).reshape(grid.values.shape), cell)

        cells = {self.profile.canopy_cell, *(raster.cell for raster in self.rasters.values())}
        masks = {cell: mask(cell) for cell in cells}
        for name, raster in self.rasters.items():
            values = np.where(masks[raster.cell].values, raster.values, np.float32("nan"))
            self.rasters[name] = Raster(values, raster.cell)

        is_listed = self.in_area(self.points.xyz[self.tops])
        is_kept = masks[self.profile.canopy_cell].nearest(self.points.xyz[self.core_points])
        is_kept |= np.append(is_listed, False)[self.labels]
        self.heights = np.where(is_kept, self.heights, np.float32("nan"))
        self.classes = np.where(is_kept, self.classes, np.uint8(KEPT))
        self.trees = {name: values[is_listed[self.owned]] for name, values in self.trees.items()}
        self.owned = self.owned[is_listed[self.owned]]


def fetch_tile(
    store: Store, profile: Profile, core: Box, buffer: int, device: Device, path: Path
) -> Tile:
    """Read the points of a core and its buffer from a store that holds only that tile's blocks."""
    box, blocks = buffer_box(core, buffer), block_corners(store.runs)
    # The rasters end a little beyond the points, on multiples of the largest cell.
    margin = int(np.ceil(profile.canopy_cell))
    low = np.maximum(blocks.min(0), box[:2]) - margin
    high = np.minimum(blocks.max(0) + BLOCK, box[2:]) + margin
    corner = low // LARGEST_CELL * LARGEST_CELL
    width, height = (np.ceil((high - corner) / LARGEST_CELL).astype(int) * LARGEST_CELL).tolist()
    points = store.fetch(store.runs, box, corner)
    core = tuple((core - np.tile(corner, 2)).tolist())
    in_core, buffered = np.flatnonzero(is_within(points.xyz, core)), buffer_box(core, buffer)
    return Tile(points, profile, corner, (height, width), core, buffered, in_core, device, path)
