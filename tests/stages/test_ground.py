import laspy
import numpy as np
import pytest

import pc3d
from pc3d.stages.terrain.surface import fit_surface
from tests.helpers import CORNER, TREES, closed_canopy, cones, make_las

FILTERS = pytest.mark.parametrize("ground", ["csf", "ptd"])


@pytest.mark.parametrize("seed", range(4))
def test_a_surface_keeps_to_a_plane_across_gaps_and_to_the_edge(seed):
    rng = np.random.default_rng(seed)
    xy, gradient = rng.uniform(5, 59, (1500, 2)), rng.uniform(-0.8, 0.8, 2)
    xy = xy[np.hypot(*(xy - 32).T) > 8]
    surface = fit_surface(np.c_[xy, 900 + xy @ gradient].astype(np.float32), (64, 64), 1.0)
    nodes = surface.z.centres(np.arange(64 * 64))
    within = (abs(nodes[:, :2] - 32) < 27).all(1)
    assert abs(nodes[:, 2] - 900 - nodes[:, :2] @ gradient)[within].max() < 0.15
    nearest = np.linalg.norm(nodes[:, None, :2] - xy, axis=2).min(1)
    assert abs(surface.distance.values.ravel() - nearest)[within].mean() < 0.1


@pytest.mark.parametrize(
    "scene",
    [
        {"stand": "closed", "slope": 35, "density": 4},
        {"stand": "layered", "slope": 20, "noise": 0.005},
        {"stand": "open", "clutter": True},
        {"stand": "conifer", "sensor": "uav", "density": 80, "noise": 0.002},
        {"stand": "orchard", "sensor": "photo", "slope": 15},
    ],
    ids=str,
)
@FILTERS
def test_the_filters_find_the_true_terrain(scene, ground):
    forest = pc3d.simulate(size=60, seed=1, **scene)
    heights = pc3d.ground(forest.cloud, ground=ground).heights
    error = abs(heights - forest.heights)[forest.classes != 7]
    assert np.isnan(error).mean() < 0.005
    assert np.nanmedian(error) < 0.12 and np.nanpercentile(error, 97) < 0.6


@FILTERS
def test_the_filters_misclassify_few_points_of_the_isprs_samples(data, ground):
    errors = []
    for path in sorted((data / "plots/ground").glob("*.reference.laz")):
        is_ground = pc3d.ground(str(path).replace(".reference", ""), ground=ground).classes == 2
        errors.append(np.mean(is_ground != (np.asarray(laspy.read(path).classification) == 2)))
    assert len(errors) == 10 and np.mean(errors) < {"csf": 0.045, "ptd": 0.04}[ground]


@FILTERS
def test_a_canopy_is_not_taken_for_ground(ground):
    result = pc3d.segment(
        closed_canopy(), ground=ground, crs="EPSG:32632", allometry="jucker-conifer"
    )
    assert len(result.trees) > 40 and (result.classes != 2).all()
    blank = ["height_m", "ground_z", "crown_base_m", "crown_volume_m3", "dbh_cm"]
    assert result.trees[blank].isna().all(axis=None)
    assert "--dtm" in result.run["notes"][0] and np.isnan(result.dtm.read()).all()


@pytest.mark.parametrize(
    ("classed", "expected"), [("right", "keep"), ("half", "csf"), ("all", "csf"), ("none", "csf")]
)
def test_a_ground_class_is_kept_only_if_usable(classed, expected):
    xyz, labels = cones(np.array([(x, y, 20, 4) for x in range(5, 48, 9) for y in range(5, 48, 9)]))
    west = xyz[:, 0] < CORNER[0] + 15
    ground = {"right": labels == 0, "half": (labels == 0) & west, "all": True, "none": False}
    result = pc3d.ground(make_las(xyz, classification=np.where(ground[classed], 2, 1)))
    assert result.run["settings"]["ground"] == expected
    assert ((result.classes == 2) == (labels == 0)).mean() > 0.999


def test_a_normalised_cloud_keeps_its_heights():
    xyz = cones(terrain=lambda x, y: np.full_like(x, -CORNER[2]))[0]
    result = pc3d.ground(xyz)
    assert result.run["settings"]["ground"] == "none"
    np.testing.assert_allclose(result.heights, xyz[:, 2], atol=0.001)


@pytest.mark.parametrize(("mode", "message"), [("keep", "class 2"), ("none", "Z is near")])
def test_a_ground_mode_that_cannot_apply_is_refused(mode, message):
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.ground(cones()[0], ground=mode)


@pytest.mark.parametrize("height", [3, 5, 8])
@pytest.mark.parametrize("run", [0.1, 5])
@FILTERS
def test_the_top_of_a_bank_is_ground(height, run, ground):
    xyz, labels = cones(
        size=90, density=6, terrain=lambda x, y: height * ((x - 50) / run).clip(0, 1)
    )
    result = pc3d.segment(xyz, method="watershed", ground=ground)
    assert result.trees["x"].max() < CORNER[0] + 45
    assert (result.classes[labels == 0] == 2).mean() > 0.995


@FILTERS
def test_a_hall_is_not_ground(ground):
    xyz = cones(TREES[:0], size=150, density=2)[0]
    roof = (abs(xyz[:, :2] - CORNER[:2] - 75) < [25, 15]).all(1)
    xyz[roof, 2] = xyz[roof, 2].max() + 7
    assert ((pc3d.ground(xyz, ground=ground).classes == 2) != roof).mean() > 0.995


def test_the_tin_does_not_depend_on_the_tiles(survey):
    whole, tiled = (pc3d.ground(survey, ground="ptd", tile_size=size) for size in (400, 60))
    assert tiled.run["settings"]["tiles"] > whole.run["settings"]["tiles"]
    assert (abs(whole.heights - tiled.heights) < 0.05).mean() > 0.99


@FILTERS
@pytest.mark.parametrize("count", [1, 2, 3, 40])
def test_a_few_points_in_a_line_all_get_a_class(ground, count):
    xyz = CORNER + np.arange(count)[:, None] * [1, 1, 0]
    classes = pc3d.ground(xyz, ground=ground).classes
    assert len(classes) == count and {*classes} <= {1, 2}


@pytest.mark.parametrize("from_x", [0, 45])
def test_tiles_with_no_usable_point(from_x):
    xyz = cones(size=200, density=3)[0]
    cloud = make_las(xyz, classification=np.where(xyz[:, 0] >= CORNER[0] + from_x, 6, 1))
    result = pc3d.segment(cloud, tile_size=60)
    assert (len(result.trees) > 0) == (from_x > 0) and (result.classes != 7).all()


@pytest.mark.parametrize("seed", range(3))
def test_lidar_without_return_numbers_keeps_its_heights(seed):
    forest = pc3d.simulate(stand="closed", size=50, density=4, slope=15, seed=seed)
    heights = pc3d.segment(forest.cloud.xyz).trees["height_m"]
    assert len(heights) > 10 and heights.notna().all()
