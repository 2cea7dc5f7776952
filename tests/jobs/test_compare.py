import json
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely

import pc3d
from pc3d.jobs.compare.pairing import pair_trees
from tests.helpers import CORNER, TREES, closed_canopy, cones, make_las, write_las

SHIFT = np.array([2.3, -3.6, 47.2])


def moved(las, by):
    fields = {name: np.asarray(las[name]) for name in ("return_number", "number_of_returns")}
    return make_las(las.xyz + by, **fields)


@pytest.fixture(scope="module")
def stand():
    return [pc3d.simulate(size=80, slope=15, sensor=sensor) for sensor in ("als", "photo")]


@pytest.fixture(scope="module")
def compared(stand, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    stand[0].trees.to_csv(folder / "stems.csv")
    stand[0].cloud.write(folder / "lidar.laz")
    moved(stand[1].cloud, -SHIFT).write(folder / "photos.laz")
    paths = folder / "lidar.laz", folder / "photos.laz", folder / "out"
    return pc3d.compare(*paths, reference=folder / "stems.csv")


def test_lidar_against_photogrammetry(compared):
    scores = compared.scores
    np.testing.assert_allclose(scores["shift_m"], SHIFT, atol=0.2)
    assert scores["by_height"]["10 to 20 m"]["detected"] >= 0.9
    assert scores["errors"]["height_m"]["r2"] >= 0.95 and scores["canopy_model"]["r2"] > 0.7
    assert scores["own_terrain"]["rmse"] < 1.5 and scores["area_m2"] == pytest.approx(
        6400, rel=0.03
    )
    assert scores["reference"]["first"]["f1"] > scores["reference"]["second"]["f1"] > 0.7
    assert f"{scores['by_layer']['canopy']['first']} canopy trees" in scores["findings"][0]


def test_the_files_tell_one_story(compared):
    folder, scores = compared.folder, compared.scores
    pairs = pd.read_csv(folder / "pairs.csv")
    assert json.loads((folder / "comparison.json").read_text()) == scores
    assert (pairs["outcome"] == "matched").sum() == scores["matched"]
    for side, many in ("first", "split"), ("second", "merged"):
        trees = pd.read_csv(folder / side / "trees.csv").set_index("tree_id")
        listed = pairs.dropna(subset=f"{side}_tree_id")
        assert listed[listed["outcome"] != many][f"{side}_tree_id"].is_unique
        assert listed[f"{side}_tree_id"].nunique() >= len(trees) - 2
        assert (trees["x"][listed[f"{side}_tree_id"]].to_numpy() == listed[f"{side}_x"]).all()
    about, _, shapes, fields = pyogrio.raw.read(folder / "pairs.gpkg")
    assert about["crs"] == "EPSG:32632" and (fields[0] == pairs["outcome"]).all()
    assert shapely.dwithin(shapely.from_wkb(shapes), shapely.points(pairs[["x", "y"]]), 0.5).all()
    with rasterio.open(folder / "chm_difference.tif") as raster:
        mean = raster.read(1, masked=True).mean()
    assert mean == pytest.approx(scores["canopy_model"]["bias"], abs=0.01)
    assert (laspy.read(folder / "second/points.laz").xyz == laspy.read(scores["second"]).xyz).all()
    assert not list(folder.glob(".*"))


def test_results_stand_for_their_clouds_and_lend_their_settings(compared, tmp_path, run):
    lidar, photos = (Path(compared.scores[side]) for side in ("first", "second"))
    (tmp_path / "a.laz").write_bytes(lidar.read_bytes())
    run("segment", "a.laz", "--method", "watershed", "--min-height", 5)
    run("segment", photos, "-o", "b")
    done = run("compare", "a_pc3d", "b")
    assert "m east" in done.stdout and "match exactly one tree" in done.stdout
    first = Path("a_pc3d_compared/first/trees.csv")
    assert first.read_bytes() == Path("a_pc3d/trees.csv").read_bytes()
    assert (
        json.loads(Path("a_pc3d_compared/second/run.json").read_text())["settings"]["min_height"]
        == 5
    )
    Path("a.laz").unlink()
    assert "--overwrite" in run("compare", "a_pc3d", "b").stderr
    assert not run("compare", "a_pc3d", "b", "--overwrite").exit_code


def test_the_sides_of_a_comparison_can_be_compared_again(compared):
    again = pc3d.compare(compared.folder / "first", compared.folder / "second")
    assert again.scores["matched"] == compared.scores["matched"]


def test_growth_is_no_shift_and_a_felled_tree_is_missed():
    grown = (TREES + np.array([0, 0, 1.5, 0]))[1:]
    scores = pc3d.compare(cones()[0], cones(grown, seed=1)[0] - SHIFT).scores
    np.testing.assert_allclose(scores["shift_m"], SHIFT, atol=0.15)
    assert [scores[outcome] for outcome in ("matched", "only_first", "only_second")] == [4, 1, 0]
    assert scores["errors"]["height_m"]["bias"] == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize(
    ("crs", "unit"), [("EPSG:4326", 1), ("EPSG:25833", 1), ("EPSG:32632", 0.3048)]
)
@pytest.mark.parametrize("side", [0, 1])
def test_other_systems_and_units_are_converted(tmp_path, crs, unit, side):
    xyz = [cones()[0], cones(seed=1)[0] + np.array([0, 0, 20])]
    change = pyproj.Transformer.from_crs(32632, crs, always_xy=True)
    other = np.c_[*change.transform(*xyz[side].T[:2]), xyz[side][:, 2] / unit]
    paths = [write_las(tmp_path / f"{number}.laz", points) for number, points in enumerate(xyz)]
    system = crs + "+8228" * (unit != 1)
    write_las(
        paths[side],
        other,
        version="1.4",
        point_format=6,
        crs=system,
        scale=1e-8 if "4326" in crs else 1e-3,
    )
    scores = pc3d.compare(*paths).scores
    np.testing.assert_allclose(scores["shift_m"], [0, 0, -20], atol=0.15)
    assert scores["matched"] == 5 and scores["errors"]["height_m"]["rmse"] < 0.1


@pytest.mark.parametrize("larger", [0, 1])
def test_only_the_common_area_counts(tmp_path, larger):
    wide = cones(np.r_[TREES, TREES + np.array([140, 0, 0, 0])], size=190, density=4)[0]
    clouds = [write_las(tmp_path / "small.laz", cones()[0]), write_las(tmp_path / "wide.laz", wide)]
    comparison = pc3d.compare(*clouds[:: 1 if larger else -1])
    assert comparison.pairs["outcome"].tolist() == ["matched"] * 5
    assert len(comparison.first.trees) == len(comparison.second.trees) == 5


@pytest.mark.parametrize("on_disk", [False, True])
def test_surveys_apart_are_refused_with_both_extents(tmp_path, on_disk):
    clouds = [make_las(cones()[0] + np.array([east, 0, 0])) for east in (0, 7000)]
    paths = [write_las(tmp_path / f"{number}.laz", las.xyz) for number, las in enumerate(clouds)]
    with pytest.raises(
        pc3d.Pc3dError, match=r"does not overlap.*x 507000 to 50704.*x 500000 to 50004"
    ):
        pc3d.compare(*(paths if on_disk else clouds), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_shift_that_cannot_be_told_is_not_guessed():
    rows = np.array([(x, y, 9, 1.6) for x in range(2, 48, 4) for y in range(2, 48, 4)], float)
    other = TREES[:, [1, 0, 2, 3]] + np.array([9, 9, 0, 0])
    for first, second in (TREES, other), (rows, rows), (TREES[:0], TREES[:0]):
        with pytest.raises(pc3d.Pc3dError, match="--shift X,Y,Z"):
            pc3d.compare(cones(first)[0], cones(second, seed=1)[0])
    far = cones(seed=1)[0] + np.array([9, 0, 0])
    with pytest.raises(pc3d.Pc3dError, match="--shift"):
        pc3d.compare(cones()[0], far)
    assert pc3d.compare(cones()[0], far, shift="-9,0").scores["matched"] == 5
    with pytest.raises(pc3d.OptionError, match="X,Y,Z"):
        pc3d.compare(cones()[0], far, shift="west")


def test_a_closed_canopy_takes_the_lasers_terrain_once_its_height_is_given():
    canopy, ground = closed_canopy(), cones(TREES[:0], size=60, density=2)[0]
    lidar = make_las(np.r_[canopy[::2], ground], number_of_returns=2)
    with pytest.raises(pc3d.Pc3dError, match=r"bare ground.*--shift -?0[.\d]*,-?0[.\d]*,Z"):
        pc3d.compare(lidar, canopy[1::2] + np.array([0, 0, 30]))
    scores = pc3d.compare(lidar, canopy[1::2] + np.array([0, 0, 30]), shift=-30).scores
    assert scores["errors"]["height_m"]["rmse"] < 0.3 and not scores["own_terrain"]["trees"]
    assert "no height" in str(scores["findings"])


def side(*circles):
    x, y, radius, height = np.array(circles, float).T
    trees = pd.DataFrame({"x": x + CORNER[0], "y": y, "height_m": height, "layer": "canopy"})
    return trees, shapely.buffer(shapely.points(trees[["x", "y"]]), radius)


def test_each_outcome():
    first, ours = side(
        (0, 0, 3, 20), (20, 0, 5, 20), (38, 0, 2.5, 20), (43, 0, 2.5, 19), (60, 0, 3, 25)
    )
    second, theirs = side(
        (0.5, 0, 3, 21), (17.5, 0, 2.5, 20), (22.5, 0, 2.5, 19), (40, 0, 5, 20), (60, 0, 3, 4)
    )
    assert pair_trees(first, second, (ours, theirs)).drop(columns="group").to_numpy().tolist() == [
        ["matched", 0, 0],
        ["split", 1, 1],
        ["split", 1, 2],
        ["merged", 2, 3],
        ["merged", 3, 3],
        ["only_first", 4, -1],
        ["only_second", -1, 4],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_every_tree_is_listed_once_in_any_forest(seed):
    rng = np.random.default_rng(seed)
    (first, ours), (second, theirs) = (
        side(*rng.uniform([0, 0, 1, 15], [50, 50, 5, 22], (80, 4))) for _ in "ab"
    )
    pairs = pair_trees(first, second, (ours, theirs))
    for name, many in ("first", "split"), ("second", "merged"):
        listed = pairs[pairs[name] >= 0]
        assert {*listed[name]} == {*range(80)} and listed[listed["outcome"] != many][name].is_unique
        assert listed.groupby(name)["group"].nunique().max() == 1


def test_real_pairs(data):
    als, uav = (data / f"sensors/spanner_{sensor}.laz" for sensor in ("als", "uls"))
    scores = pc3d.compare(als, uav).scores
    assert (
        abs(np.array(scores["shift_m"])).max() < 0.3 and scores["errors"]["height_m"]["r2"] > 0.95
    )
    dates = [data / f"sensors/marburg_dap_{month}.laz" for month in ("november", "september")]
    there, back = (pc3d.compare(*dates[::way], shift=0).scores["shift_m"] for way in (1, -1))
    assert abs(np.add(there, back)).max() < 0.2


def test_a_large_side_keeps_a_sample_of_its_points(tmp_path, monkeypatch):
    monkeypatch.setattr("pc3d.jobs.compare.segmenting._SAMPLED_POINTS", 10_000)
    comparison = pc3d.compare(make_las(cones()[0], return_number=2), cones(seed=1)[0], tmp_path)
    sample = laspy.read(tmp_path / "first/sample.laz")
    assert (sample["treeID"] == comparison.first.labels[::3]).all()
    assert sample.header.number_of_points_by_return[1] == len(sample)
    assert (tmp_path / "report.html").exists() and not (tmp_path / "first/points.laz").exists()


def test_a_cloud_equals_itself_and_a_wrong_shift_is_named(forest):
    scores = pc3d.compare(forest.cloud, forest.cloud).scores
    assert scores["shift_m"] == [0, 0, 0] and scores["by_layer"]["canopy"]["detected"] > 0.97
    with pytest.raises(pc3d.Pc3dError, match="with that --shift"):
        pc3d.compare(forest.cloud, forest.cloud, shift=-40)
    with pytest.raises(pc3d.Pc3dError, match="before it was normalised"):
        pc3d.compare(forest.cloud, np.c_[forest.cloud.xyz[:, :2], forest.heights])
