"""A feature needs only a stage in a job's list, and no change to the engine."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from pc3d.canopy import Canopy
from pc3d.engine.run import run_job
from pc3d.engine.stage import TileStage
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import segment_stages
from pc3d.stages.attributes.stage import SummariseTrees
from tests.helpers import TREES


@dataclass
class AddCanopyHeight(TileStage):
    timer = "example"
    factor: float = 1

    def prepare(self, job):
        self.cell = job.survey.profile.canopy_cell

    def process_tile(self, tile):
        chm = tile.get(Canopy).chm
        assert chm.cell == self.cell
        tops = tile.points.xyz[tile.tops[tile.owned]]
        tile.trees["chm_m"] = self.factor * chm.nearest(tops).astype(float)

    def process_trees(self, job, trees):
        return trees | {"is_tall": trees["chm_m"] > 15}

    def finish(self, job):
        job.notes.append(f"{job.merged.valid_rows('chm_m')} trees were looked up.")


class Interrupt(SummariseTrees):
    def merge(self, job):
        raise KeyboardInterrupt


def run_with(plot, folder, *added):
    options = SegmentOptions(folder, tile_size=30)
    stages = segment_stages(options)
    index = next(i for i, stage in enumerate(stages) if isinstance(stage, SummariseTrees))
    stages[index:index] = added
    run_job("segment", plot, options, stages)
    return pd.read_csv(folder / "trees.csv"), json.loads((folder / "run.json").read_text())


def test_a_new_stage_reaches_the_table_and_the_record(plot, tmp_path):
    trees, record = run_with(plot, tmp_path / "out", AddCanopyHeight())
    assert record["settings"]["tiles"] > 1 and "example" in record["tile_seconds"]
    assert record["notes"] == [f"{len(TREES)} trees were looked up."]
    np.testing.assert_allclose(trees["chm_m"], trees["height_m"], atol=0.3)
    assert (trees["is_tall"] == (trees["height_m"] > 15)).all() and trees["is_tall"].any()


@pytest.mark.parametrize("factor", [1, 2])
def test_tiles_are_reused_only_if_every_stage_has_the_same_fields(plot, tmp_path, factor):
    with pytest.raises(KeyboardInterrupt):
        run_with(plot, tmp_path / "out", AddCanopyHeight(), Interrupt())
    trees, record = run_with(plot, tmp_path / "out", AddCanopyHeight(factor))
    assert record["resumed_tiles"] == (record["settings"]["tiles"] if factor == 1 else 0)
    np.testing.assert_allclose(trees["chm_m"], factor * trees["height_m"], atol=0.6)
