"""A height is right within 2 m, or blank."""

from dataclasses import replace

import numpy as np
import pytest

import pc3d
from pc3d.grid import Raster
from pc3d.profile import Profile
from pc3d.stages.terrain import evidence
from pc3d.stages.terrain.surface import fit_surface
from tests.helpers import CORNER, closed_canopy, cones, make_las, slope
from tests.stages.test_given_terrain import write_terrain


def stand(kind="mixed", seed=0, **scene):
    return pc3d.simulate(**{"stand": kind, "size": 70, "noise": 0, "seed": seed} | scene)


def blank_and_wrong(heights, true):
    """The shares of the crowns' points whose height is blank, and over 2 m wrong."""
    errors = abs(heights - true)[true > 5]
    assert len(errors) > 100
    return np.isnan(errors).mean(), (errors > 2).mean()


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_counts_what_a_slow_count_does(seed):
    rng = np.random.default_rng(seed)
    xyz = np.c_[rng.uniform(0, 30, (3000, 2)), rng.exponential(3, 3000) - 1].astype(np.float32)
    weights, went_on = rng.integers(1, 4, 3000).astype(np.float32), rng.random(3000) < 0.3
    profile = Profile(3.3, 900, True, False, False)
    points = evidence.gather_low_points(xyz, weights, went_on, (32, 32), profile)
    level = Raster(np.zeros((32, 32), np.float32), 1.0)
    surface = replace(fit_surface(xyz[:50], (32, 32), 1.0), z=level)
    described = evidence.describe_fit(points, surface, "class", rejected=xyz[:40])
    for row, column in rng.integers(0, 7, (6, 2)):
        inside = (xyz[:, :2] // 4 == [column, row]).all(1)
        z, columns, cell = xyz[inside, 2], xyz[inside, :2] // 1 @ [1, 99], described[row, column]
        layers = np.histogram(z, [-99, *evidence._LAYER_TOPS, 99], weights=weights[inside])[0]
        lowest = np.array([z[columns == key].min() for key in np.unique(columns)])
        assert cell[: len(layers)].tolist() == layers.tolist()
        assert cell[evidence._WENT_THROUGH] == (went_on[inside] & (z < 0.3)).sum()
        assert cell[evidence._SCANNED] == len(lowest)
        assert cell[evidence._ON_TERRAIN] == (abs(lowest) < 0.3).sum()
        assert cell[evidence._FLOOR] == (lowest < z.min() + 0.3).sum()
        assert cell[evidence._REJECTED] == len(np.unique(columns[: inside[:40].sum()]))
        assert (cell[evidence._FLOOR_HEIGHT], cell[evidence._CANOPY_HEIGHT]) == (z.min(), z.max())
    assert np.isfinite(described).all()


@pytest.mark.parametrize(
    ("kind", "cut"), [("mixed", 3), ("conifer", 2), ("layered", 5), ("open", 1.3)]
)
def test_a_normalised_cloud_without_low_points_keeps_its_heights(kind, cut):
    forest = stand(kind)
    xyz = np.c_[forest.cloud.xyz[:, :2], forest.heights][forest.heights > cut]
    result = pc3d.ground(xyz)
    assert result.run["settings"]["ground"] == "none"
    np.testing.assert_allclose(result.heights, xyz[:, 2], atol=0.002)


@pytest.mark.parametrize("tilt", [0, 0.02])
@pytest.mark.parametrize("kind", ["mixed", "closed", "layered"])
def test_flat_land_near_sea_level_is_not_taken_for_normalised(kind, tilt):
    forest = stand(kind, size=50)
    x, y = (forest.cloud.xyz[:, :2] - CORNER[:2]).T
    heights = pc3d.ground(np.c_[x, y, forest.heights + 3 + tilt * x] + CORNER * [1, 1, 0]).heights
    assert blank_and_wrong(heights, forest.heights) == (0, 0)


@pytest.mark.parametrize("has_returns", [True, False])
@pytest.mark.parametrize(
    ("kind", "ground"), [("mixed", "csf"), ("closed", "csf"), ("conifer", "ptd")]
)
def test_crown_bases_are_not_ground(kind, ground, has_returns):
    forest = stand(kind, seed=1)
    is_kept = forest.heights > 3
    cloud = forest.cloud[is_kept]
    result = pc3d.ground(cloud if has_returns else cloud.xyz, ground=ground)
    assert blank_and_wrong(result.heights, forest.heights[is_kept])[1] < 0.02
    assert (result.classes == 2).mean() < 0.005 and "--dtm" in str(result.run["notes"])


@pytest.mark.parametrize("seed", range(3))
def test_trees_over_water_that_gives_no_returns(seed):
    forest = stand(seed=seed)
    is_ashore = forest.cloud.x < CORNER[0] + 25
    is_kept = (forest.heights > 3) | is_ashore
    heights, true = pc3d.ground(forest.cloud[is_kept]).heights, forest.heights[is_kept]
    assert blank_and_wrong(heights, true)[1] < 0.02
    assert blank_and_wrong(heights[is_ashore[is_kept]], true[is_ashore[is_kept]])[0] < 0.05


def test_hollows_of_a_canopy_that_are_classed_as_ground():
    xyz = closed_canopy()
    true = xyz[:, 2] - CORNER[2] - slope(*(xyz - CORNER)[:, :2].T)
    cloud = make_las(xyz, classification=np.where(true < np.percentile(true, 15), 2, 1))
    result = pc3d.segment(cloud, ground="keep")
    assert len(result.trees) > 40 and result.trees["height_m"].isna().all()


@pytest.mark.parametrize(("cliff", "width"), [(15, 20), (6, 14), (25, 28)])
@pytest.mark.parametrize("ground", ["csf", "ptd"])
def test_trees_on_a_terrace_above_a_cliff(cliff, width, ground):
    forest = stand(size=90, seed=2)
    cloud = forest.cloud
    cloud.z = cloud.z + cliff * (cloud.x > CORNER[0] + 90 - width)
    on_terrace = np.asarray(cloud.x) > CORNER[0] + 91 - width
    heights = pc3d.ground(cloud, ground=ground).heights
    assert (
        blank_and_wrong(heights[on_terrace], forest.heights[on_terrace])[1]
        < {"csf": 0.06, "ptd": 0.12}[ground]
    )
    assert blank_and_wrong(heights, forest.heights)[0] < 0.2


def test_a_terrain_model_that_the_bare_ground_contradicts(tmp_path):
    xyz = cones(size=60, terrain=lambda x, y: slope(x, y) + 0.3 * (x - 35).clip(0))[0]
    heights = pc3d.ground(xyz, dtm=write_terrain(tmp_path / "dtm.tif")).heights
    x = xyz[:, 0] - CORNER[0]
    assert np.isnan(heights[x > 45]).mean() > 0.95 and np.isnan(heights[x < 32]).mean() < 0.02


def test_ordinary_lidar_keeps_its_heights(data):
    for cloud, ground in (
        ("plots/stems/chablais3.laz", "csf"),
        ("survey/bcts_1.laz", "csf"),
        ("formats/lidR__Topography.laz", "keep"),
        ("formats/laspy__autzen_trim.laz", "keep"),  # a river gives few returns
        ("sites/stems/Lysva_05.laz", "csf"),  # the side of a drone's strip is patchy
    ):
        assert pc3d.segment(data / cloud, ground=ground).trees["height_m"].isna().mean() < 0.005


def test_leaf_on_photogrammetry_has_no_heights_over_its_undergrowth(data):
    september, november = (
        pc3d.segment(data / f"sensors/marburg_dap_{month}.laz").trees["height_m"]
        for month in ("september", "november")
    )
    assert september.isna().mean() > 0.75 and november.isna().mean() < 0.25
