"""The stage that writes each tree's points and pictures to files of their own, for `--chips`."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyproj

from pc3d.canopy import Canopy
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.engine.workspace import atomic_path
from pc3d.io.staging import CHIPS_FILE, Staging, result_folder
from pc3d.options import PathLike
from pc3d.stages.attributes.stage import CrownMap
from pc3d.stages.classification.stage import FINE_PIXEL
from pc3d.stages.imagery.crown_views import CrownViews
from pc3d.stages.imagery.stage import ReadImagery, TilePictures
from pc3d.stages.terrain.ground import Terrain
from pc3d.tree_table import Columns

_VISIBLE_DEPTH = 1.0  # metres under the canopy's surface at which a point takes a pixel's colour


@dataclass
class WriteChips(TileStage):
    """Writes each tile's trees to the work folder, and copies them under their ids at the end."""

    timer = "classify"
    folder: PathLike
    imagery: ReadImagery
    crs: pyproj.CRS | None = None
    staging: Staging = field(init=False, repr=False)

    def start(self, job: Job) -> None:
        job.point_fields.add("intensity")
        inputs = [item.path for item in job.inputs]
        folder = result_folder(self.folder, ["1.laz"], job.overwrite, inputs, CHIPS_FILE)
        self.staging = job.cleanup.enter_context(folder)

    def prepare(self, job: Job) -> None:
        self.crs = job.survey.frame.working_crs
        self.imagery.use(FINE_PIXEL)

    def process_tile(self, tile: Tile) -> None:
        from pc3d.stages.classification.chips import write_chip

        views = CrownViews.of(tile, self.imagery)
        samples = views.samples(with_points=True, with_pictures=True)
        is_listed = tile.in_area(tile.points.xyz[tile.tops[tile.owned]])
        with atomic_path(_chips_folder(tile.path)) as folder:
            folder.mkdir()
            for row, tree in zip(np.flatnonzero(is_listed), tile.owned[is_listed], strict=True):
                columns = _point_columns(tile, tree, views.points[row])
                write_chip(folder, str(tree), samples[row], columns, self.crs)

    def finish(self, job: Job) -> None:
        for tile in job.merged.tiles:
            ids = job.merged.ids[tile.path].read()
            for path in sorted(_chips_folder(tile.path).glob("*")):
                tree, ending = re.split(r"(?=\D)", path.name, maxsplit=1)
                shutil.copyfile(path, self.staging.path_for(f"{ids[int(tree)]}{ending}"))
        listing = json.dumps({"files": sorted(self.staging.files)}, indent=0)
        self.staging.path_for(CHIPS_FILE).write_text(listing + "\n", encoding="utf-8")


def _chips_folder(tile_path: Path) -> Path:
    return tile_path.with_name(f"{tile_path.name}.chips")


def _point_columns(tile: Tile, tree: int, points: np.ndarray) -> Columns:
    """Return a tree's points. A point that is seen from above gets its pixel's colour."""
    xyz, (x, y, z, intensity) = points[:, :3].astype(np.float32), points.T
    heights = xyz[:, 2] - tile.get(Terrain).known.bilinear(xyz)
    columns = {"x": x + tile.corner[0], "y": y + tile.corner[1], "z": z, "intensity": intensity}
    for picture in tile.get(TilePictures).pictures[:1]:
        rgba = picture.rgba[(y / picture.cell).astype(int), (x / picture.cell).astype(int)]
        is_deep = heights < tile.get(Canopy).chm.nearest(xyz) - _VISIBLE_DEPTH
        is_on_top = tile.get(CrownMap).trees.nearest(xyz) == tree
        is_visible = is_on_top & ~is_deep & (rgba[:, 3] == 255)
        colours = np.where(is_visible, rgba[:, :3].T.astype(np.uint16) * 257, np.uint16(0))
        columns |= zip(("red", "green", "blue"), colours, strict=True)
    return columns | {"HeightAboveGround": heights}
