import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

import pc3d
from pc3d.methods.paths import nearest_source
from pc3d.stages.stems.tops import find_axis
from tests.helpers import (
    CORNER,
    TREES,
    cones,
    cones_with_trunks,
    make_las,
    share_found,
    trunk,
    write_layer,
)

STEM = ["stem_x", "stem_y"]


@pytest.fixture(scope="module")
def dense():
    return pc3d.simulate(stand="closed", sensor="uav", density=400, size=30, seed=40)


@pytest.mark.parametrize("seed", range(4))
def test_paths_are_the_shortest(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 9, (600, 3)).astype(np.float32)
    starts, costs = np.arange(5), rng.random(5)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    lengths = dijkstra(np.where(distances < 1.2, distances, 0), indices=starts) + costs[:, None]
    nearest_start = nearest_source(points, (32, 32), starts, starts, costs, np.ones(5), 1.2)
    assert (nearest_start == np.where(np.isinf(lengths.min(0)), -1, lengths.argmin(0))).all()


@pytest.mark.parametrize("options", [{"method": "stems"}, {"method": "li", "measure_stems": True}])
def test_trunks_are_placed_and_measured(options):
    trees = pc3d.segment(cones_with_trunks(), **options).trees.sort_values("height_m")
    expected = TREES[np.argsort(TREES[:, 2])]
    np.testing.assert_allclose(trees[STEM] - CORNER[:2], expected[:, :2], atol=0.015)
    np.testing.assert_allclose(trees["dbh_cm"], 2 * expected[:, 2], atol=0.7)
    np.testing.assert_allclose(trees["height_m"], expected[:, 2], atol=0.2)
    assert {*trees["dbh_source"]} == {"measured"}


@pytest.mark.parametrize(
    ("view", "source"),
    [
        ({"arc": 180}, "measured"),
        ({"lean": 0.15}, "measured"),
        ({"arc": 60}, "modelled"),
        ({"count": 16}, "modelled"),
    ],
    ids=str,
)
def test_a_poor_view_of_a_trunk_leaves_it_modelled(view, source):
    xyz = np.r_[cones(TREES[4:], density=30)[0], trunk(*TREES[4, :2], 0.6, **view)]
    tree = pc3d.segment(xyz, measure_stems=True, allometry="jucker-conifer").trees
    tree = tree.loc[tree["height_m"].idxmax()]
    assert tree["dbh_source"] == source
    modelled = 0.558 * (tree["height_m"] * tree["crown_diameter_m"]) ** 0.809
    assert tree["dbh_cm"] == pytest.approx(60 if source == "measured" else modelled, abs=1.5)


def test_the_stems_of_a_dense_stand_are_found_and_measured_without_bias(dense, tmp_path):
    result = pc3d.segment(dense.cloud, method="stems")
    inside = (abs(dense.trees[STEM] - [500_015, 5_400_015]) < 15).all(axis=1)
    distances, _ = KDTree(result.trees[STEM].dropna()).query(dense.trees[STEM][inside])
    assert (distances < 0.3).mean() > 0.9
    dense.trees.to_csv(tmp_path / "field.csv")
    error = pc3d.evaluate(result, tmp_path / "field.csv").scores["measured_dbh_error_cm"]
    assert error["trees"] > 10 and abs(error["bias"]) < 1


def test_tiles_and_order_change_no_stem(dense):
    whole = pc3d.segment(dense.cloud, method="stems").trees
    assert whole["dbh_cm"].notna().sum() > 10
    shuffled = dense.cloud[np.random.default_rng(0).permutation(len(dense.cloud))]
    tiled = pc3d.segment(shuffled, method="stems", tile_size=20).trees
    assert min(share_found(whole, tiled, 0.1), share_found(tiled, whole, 0.1)) > 0.95
    assert sorted(tiled["dbh_cm"].dropna()) == pytest.approx(
        sorted(whole["dbh_cm"].dropna()), abs=0.2
    )


def test_stems_are_on_the_map_of_a_cloud_in_feet(tmp_path):
    cloud = make_las(cones_with_trunks() / 0.3048, crs=None)
    pc3d.segment(cloud, tmp_path, method="stems", units="ft")
    trees = pd.read_csv(tmp_path / "trees.csv").sort_values("stem_x")
    expected = TREES[np.argsort(TREES[:, 0])]
    np.testing.assert_allclose(trees[STEM] * 0.3048 - CORNER[:2], expected[:, :2], atol=0.02)
    np.testing.assert_allclose(trees["dbh_cm"], 2 * expected[:, 2], atol=0.7)


@pytest.mark.parametrize("scan", [{"density": 2}, {}, {"sensor": "photo"}], ids=str)
def test_a_cloud_without_trunks_is_refused(tmp_path, scan):
    with pytest.raises(pc3d.Pc3dError, match=r"trunks.*--method learned"):
        pc3d.segment(pc3d.simulate(size=40, **scan).cloud, tmp_path / "out", method="stems")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_axis_of_a_broken_crown(power, seed):
    rng = np.random.default_rng(seed)
    axis, xy = rng.uniform(-1, 1, 2), rng.uniform(-4, 4, (200, 2))
    z = np.minimum(-6 * (np.hypot(*xy.T) / 4) ** power, -1.5) + rng.normal(0, 0.08, 200)
    assert np.hypot(*(find_axis(np.c_[xy + axis, z + 1.5]) - axis)) < 0.15


def test_plots_and_biomass_follow_measured_diameters(tmp_path):
    path = write_layer(tmp_path / "plots.gpkg", [shapely.box(*CORNER[:2], *CORNER[:2] + 48)])
    plots = pc3d.segment(cones_with_trunks(), method="stems", plots=path).plots
    basal = np.pi * ((TREES[:, 2] / 100) ** 2).sum() / 0.2304
    assert plots["basal_area_m2_per_ha"][0] == pytest.approx(basal, rel=0.03)
    trees = pc3d.segment(cones_with_trunks(), method="stems", allometry="jucker-conifer").trees
    assert trees["dbh_source"].tolist() == ["measured"] * len(TREES)
    expected = 0.0673 * (0.5 * trees["dbh_cm"] ** 2 * trees["height_m"]) ** 0.976
    np.testing.assert_allclose(trees["biomass_kg"], expected, rtol=0.01, equal_nan=False)


@pytest.mark.parametrize("options", [{"method": "stems"}, {"measure_stems": True}])
def test_thick_trunks_of_a_mobile_scan_carry_tall_trees(data, options):
    trees = pc3d.segment(data / "sensors/spanner_mls.laz", **options).trees.query("dbh_cm > 25")
    assert len(trees) > 14 and (trees["height_m"] > 18).mean() > 0.85
    assert trees["crown_base_m"].median() > 5
