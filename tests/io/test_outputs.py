import json
import shutil

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image

import pc3d
from pc3d.engine import run as engine
from pc3d.io.models import BUILT_IN_MODELS
from pc3d.stages.writers import memory, points
from tests.helpers import with_colon, write_layer


def test_the_files_tell_one_story(segmented):
    folder, trees = segmented.folder, segmented.trees
    pd.testing.assert_frame_equal(pd.read_csv(folder / "trees.csv"), trees, check_dtype=False)
    for layer, shapes in ("crowns", segmented.crowns), ("tops", shapely.points(trees[["x", "y"]])):
        about, _, wkb, fields = pyogrio.raw.read(folder / "crowns.gpkg", layer=layer)
        assert about["crs"] == "EPSG:32632" and (fields[0] == trees["tree_id"]).all()
        assert shapely.equals(shapely.from_wkb(wkb), shapes).all()
    canopy = trees.query("layer == 'canopy'")
    for name, column in ("chm.tif", "height_m"), ("dtm.tif", "ground_z"):
        with rasterio.open(folder / name) as raster:
            assert raster.crs.to_epsg() == 32632 and raster.nodata == -9999
            assert raster.profile["tiled"] and raster.compression
            values = np.ravel(list(raster.sample(canopy[["x", "y"]].to_numpy())))
        assert np.percentile(abs(values - canopy[column]), 90) < 0.15
    assert np.asarray(Image.open(folder / "preview.png")).std() > 30
    run = json.loads((folder / "run.json").read_text())
    assert run == segmented.run and run["counts"]["trees"] == len(trees)
    assert sorted(path.name for path in folder.iterdir()) == sorted([*run["files"], "run.json"])


def test_results_are_replaced_only_when_asked_and_only_pc3ds_own(plot, tmp_path):
    folder = pc3d.segment(plot, tmp_path / "out").folder
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(pc3d.Pc3dError, match="--overwrite"):
        pc3d.ground(plot, folder)
    pc3d.ground(plot, folder, overwrite=True)
    assert {path.name for path in folder.iterdir()} == {
        "notes.txt",
        "points.laz",
        "dtm.tif",
        "run.json",
    }


def test_an_input_is_never_replaced(plot, tmp_path):
    shutil.copy(plot, tmp_path / "points.laz")
    with pytest.raises(pc3d.Pc3dError, match="would replace this input"):
        pc3d.segment(tmp_path / "points.laz", tmp_path, overwrite=True)
    assert (tmp_path / "points.laz").read_bytes() == plot.read_bytes()


def test_a_failed_run_keeps_the_old_results(plot, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    folder = pc3d.segment(plot, tmp_path / "out").folder
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(points, "write_points", fail)
    with pytest.raises(pc3d.Pc3dError, match="no space left"):
        pc3d.segment(plot, folder, overwrite=True, min_height=20)
    assert {path.name: path.read_bytes() for path in folder.glob("[!.]*")} == before


def test_only_the_chosen_files_are_written(plot, tmp_path):
    result = pc3d.segment(plot, tmp_path / "out", outputs="Trees, chm.tif")
    assert {path.name for path in result.folder.iterdir()} == {"trees.csv", "chm.tif", "run.json"}
    assert result.labels.max() == len(result.crowns) == 5
    with pytest.raises(pc3d.OptionError, match="among points, dtm; not 'trees'"):
        pc3d.ground(plot, outputs=["trees"])


def test_a_table_that_is_written_in_parts_is_the_same(segmented, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_MAX_BATCH_ROWS", 17)
    monkeypatch.setattr(memory, "_MAX_ARRAY_BYTES", 0)
    result = pc3d.segment(segmented.run["input"], tmp_path)
    assert (tmp_path / "trees.csv").read_bytes() == (segmented.folder / "trees.csv").read_bytes()
    crowns = shapely.from_wkb(pyogrio.raw.read(tmp_path / "crowns.gpkg", layer="crowns")[2])
    assert (crowns == segmented.crowns).all() and (result.crowns == crowns).all()
    assert (result.labels == segmented.labels).all()
    np.testing.assert_array_equal(result.chm.read(), segmented.chm.read())


def test_a_report_a_comparison_and_labels_never_replace_their_inputs(plot, tmp_path):
    compared, before = pc3d.compare(plot, plot, tmp_path / "c").folder, plot.read_bytes()
    record = (compared / "first/run.json").read_bytes()
    with pytest.raises(pc3d.Pc3dError, match="input"):
        pc3d.report(compared / "first", plot, overwrite=True)
    with pytest.raises(pc3d.Pc3dError, match="would replace this input"):
        pc3d.compare(compared / "first", plot, compared, overwrite=True)
    with pytest.raises(pc3d.Pc3dError, match="would replace this input"):
        pc3d.compare(plot, plot, compared, overwrite=True, dtm=compared / "first/dtm.tif")
    model = shutil.copytree(BUILT_IN_MODELS / "health", tmp_path / "model")
    with pytest.raises(pc3d.Pc3dError, match="would replace this input"):
        pc3d.classify(model, plot, model / "card.json", overwrite=True)
    assert plot.read_bytes() == before and (compared / "first/run.json").read_bytes() == record


# `zip:` is parsed as `s3:` is, but is local.
@pytest.mark.parametrize("name", ["łąka #1 100%;new!", with_colon("zip:x")])
def test_an_odd_folder_name_is_a_local_path(run, plot, name):
    assert run("segment", plot, "-o", name).exit_code == 0
    given = "--dtm", f"{name}/dtm.tif", "--area", f"{name}/area.gpkg"
    write_layer(plot.with_name("area.gpkg"), [shapely.box(5e5, 54e5, 6e5, 55e5)]).rename(given[3])
    assert "Trees    5" in run("segment", plot, *given, "-o", f"{name}/again").stdout
    assert (
        run("report", name).exit_code == run("evaluate", name, f"{name}/crowns.gpkg").exit_code == 0
    )
