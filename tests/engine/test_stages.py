"""A feature needs only a stage in a job's list, and no change to the engine."""

import json
import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import shapely

import pc3d
from pc3d.canopy import Canopy
from pc3d.engine.run import run_job
from pc3d.engine.runners import Runner
from pc3d.engine.stage import TileStage
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import segment_stages
from pc3d.stages.attributes.stage import SummariseTrees
from pc3d.stages.classification import chips
from pc3d.stages.terrain.external import ReadTerrain
from tests.helpers import CORNER, TREES, cones, write_las, write_layer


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


def test_plots_elsewhere_are_refused_before_the_terrain_is_made(plot, tmp_path, monkeypatch):
    monkeypatch.setattr(ReadTerrain, "prepare", None)
    plots = write_layer(tmp_path / "plots.gpkg", [shapely.box(4e5, 5e6, 4e5 + 20, 5e6 + 20)])
    with pytest.raises(pc3d.Pc3dError, match=r"plots\.gpkg.*does not overlap"):
        pc3d.segment(plot, dtm=plot, plots=plots)


def test_chips_are_made_only_for_the_trees_in_the_area(plot, tmp_path, monkeypatch):
    calls, write_chip = [], chips.write_chip
    monkeypatch.setattr(chips, "write_chip", lambda *chip: calls.append(write_chip(*chip)))
    around_third = shapely.Point(CORNER[:2] + TREES[2, :2]).buffer(5)
    area = write_layer(tmp_path / "area.gpkg", [around_third])
    result = pc3d.segment(plot, area=area, chips=tmp_path / "chips")
    assert len(result.trees) == len(calls) == 1
    assert {file.name for file in (tmp_path / "chips").iterdir()} == {"1.laz", "chips.json"}
    assert result.run["imagery"]["pictures"] == []


def test_no_task_carries_the_names_of_other_files(survey, tmp_path, monkeypatch):
    sent, submit = [], Runner.submit

    def record(runner, call):
        sent.append(pickle.dumps(call))
        return submit(runner, call)

    monkeypatch.setattr(Runner, "submit", record)
    pc3d.ground(survey, tmp_path)
    assert max(sum(b"part %d.laz" % n in task for n in range(4)) for task in sent) == 1


def test_min_height_changes_nothing_in_a_cloud_too_sparse_for_trees():
    shrubs = cones(TREES * [1, 1, 0.05, 2], density=0.3, terrain=lambda x, y: 0 * x - 300)[0]
    usual, low = (pc3d.segment(shrubs, ground="none", min_height=height) for height in (2, 0.5))
    np.testing.assert_array_equal(usual.chm.read(), low.chm.read())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_single_point_is_described_without_a_warning(tmp_path):
    path = write_las(tmp_path / "point.laz", np.array([[500_000.0, 5_400_000, 20]]))
    assert pc3d.info(path)["points"] == 1
