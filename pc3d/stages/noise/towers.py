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
_MIN_SLENDERNESS = 1.2  # the vertical spread of a tower's points, over their horizontal spread


@dataclass
class JudgeTowers(TileStage):
    """Leaves out the points that are classed as towers, unless they are widespread or squat.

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
        are_towers = job.runner.run(partial(_are_towers, sample, job.survey.profile.spacing))
        self.role = UNUSED if are_towers else FREE

    def process_tile(self, tile: Tile) -> None:
        tile.points.roles[tile.points.roles == TOWER] = self.role


def _are_towers(store: Store, spacing: float) -> bool:
    """Return whether the points that are classed as towers cover little, and stand upright."""
    cell = power_of_two(_CELL_SPACINGS * spacing, 1, BLOCK)
    scanned, covered, variances = 0, 0, np.zeros(3)
    for corner in np.unique(block_corners(store.runs), axis=0):
        points = store.fetch_square(corner, BLOCK)
        cells = (points.xyz[:, :2] // cell).astype(int) @ [1, BLOCK]
        scanned += len(np.unique(cells))
        if (is_tower := points.roles == TOWER).any():
            covered += len(np.unique(cells[is_tower]))
            variances += points.xyz[is_tower].var(0) * is_tower.sum()
    is_upright = variances[2] >= _MIN_SLENDERNESS**2 * variances[:2].sum()
    return bool(is_upright and covered < _MAX_TOWER_COVER * scanned)
