"""The stage that decides whether a survey's class for transmission towers really holds towers."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pc3d.engine.sampling import sample_blocks
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.store import USABLE, Store, block_corners
from pc3d.engine.tile import Tile
from pc3d.grid import power_of_two
from pc3d.point_classes import FREE, TOWER, TOWER_CLASSES, UNUSED
from pc3d.voxels import BLOCK

_SAMPLED_POINTS = 500_000
_SAMPLED_BLOCKS = 9, 200  # at least and at most
_CELL_SPACINGS = 3  # the size of a cell, in point spacings
_MAX_TOWER_COVER = 0.2  # the share of a survey's cells that towers can stand in


@dataclass
class JudgeTowers(TileStage):
    """Leaves out the points that are classed as towers, unless those classes are widespread.

    Some surveys give the same class to the returns of the canopy.
    """

    timer = "noise"
    role: int = field(default=UNUSED, init=False)

    def prepare(self, job: Job) -> None:
        store, files = job.survey.store, job.survey.files.values()
        count = sum(file.class_counts[code] for file in files for code in TOWER_CLASSES)
        runs = store.runs[store.runs[:, USABLE] > 0]
        self.skipped = not count
        if self.skipped or not len(runs):
            return
        sample = store.subset(sample_blocks(runs, _SAMPLED_POINTS, *_SAMPLED_BLOCKS))
        cover = job.runner.run(partial(_tower_cover, sample, job.survey.profile.spacing))
        self.role = FREE if cover > _MAX_TOWER_COVER else UNUSED

    def process_tile(self, tile: Tile) -> None:
        tile.points.roles[tile.points.roles == TOWER] = self.role


def _tower_cover(store: Store, spacing: float) -> float:
    """Return the share of the scanned cells that hold a point of a tower."""
    cell, scanned, towers = power_of_two(_CELL_SPACINGS * spacing, 1, BLOCK), 0, 0
    for corner in np.unique(block_corners(store.runs), axis=0):
        points = store.fetch_square(corner, BLOCK)
        cells = (points.xyz[:, :2] // cell).astype(int) @ [1, BLOCK]
        scanned += len(np.unique(cells))
        towers += len(np.unique(cells[points.roles == TOWER]))
    return towers / scanned
