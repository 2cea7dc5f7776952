import numpy as np
import pytest
from scipy import ndimage

import pc3d
from pc3d.grid import Raster
from pc3d.methods import DEFAULT_METHOD
from pc3d.methods.basins import find_basins, join_basins
from tests.helpers import BY_CROWNS, CORNER, TREES, cones, make_las, share_found

EACH_METHOD = pytest.mark.parametrize("method", BY_CROWNS)


@pytest.mark.parametrize("seed", range(4))
def test_every_cell_climbs_to_a_local_maximum(seed):
    values = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).random((30, 30)), 1), 1)
    surface = Raster(values.astype(np.float32), 1.0)
    basins = find_basins(surface, 0.1)
    peaks = (values == ndimage.maximum_filter(values, 3)) & (values > 0.1)
    assert basins.peaks.tolist() == np.flatnonzero(peaks).tolist()
    for number, peak in enumerate(basins.peaks):
        inside = basins.labels == number
        assert (
            ndimage.label(inside, np.ones((3, 3)))[1] == 1
            and values[inside].max() == values.flat[peak]
        )
    ones = np.ones(len(basins.peaks))
    assert join_basins(basins, surface, 99 * ones, ones, 99 * ones).peaks.tolist() == [
        values.argmax()
    ]
    assert (join_basins(basins, surface, ones, ones, ones).labels == basins.labels).all()


@EACH_METHOD
@pytest.mark.parametrize("density", [7, 12, 150])
def test_separate_trees_are_found_whole(method, density):
    xyz, truth = cones(density=density)
    result = pc3d.segment(xyz, method=method)
    trees = result.trees.sort_values("height_m")
    expected = TREES[np.argsort(TREES[:, 2])]
    np.testing.assert_allclose(trees[["x", "y"]] - CORNER[:2], expected[:, :2], atol=0.3)
    np.testing.assert_allclose(trees["height_m"], expected[:, 2], atol=0.2)
    np.testing.assert_allclose(trees["crown_diameter_m"], 2 * expected[:, 3], rtol=0.2)
    for number in range(1, 6):
        ids, counts = np.unique(result.labels[truth == number], return_counts=True)
        assert counts[ids > 0].max() > 0.95 * counts.sum()


@EACH_METHOD
def test_a_simulated_forest(forest, tmp_path, method):
    result = pc3d.segment(forest.folder / "forest.laz", method=method)
    f1 = pc3d.evaluate(result, forest.folder / "forest.reference.laz").scores["f1"]
    assert f1 > (0.8 if method == DEFAULT_METHOD else 0.55)


@EACH_METHOD
def test_order_and_duplicates_do_not_matter(forest, method):
    xyz = forest.cloud.xyz
    clean = pc3d.segment(xyz, method=method).trees
    mixed = pc3d.segment(np.random.default_rng(0).permutation(np.r_[xyz, xyz]), method=method).trees
    assert min(share_found(clean, mixed), share_found(mixed, clean)) >= 0.97


@EACH_METHOD
def test_bare_ground_has_no_trees(method):
    result = pc3d.segment(cones(TREES[:0])[0], method=method)
    assert not len(result.trees) and "Nothing" in result.run["notes"][-1]


def test_min_height():
    assert len(pc3d.segment(cones()[0], min_height=16).trees) == 3


def test_withheld_points_and_ignored_classes_are_not_trees():
    xyz, truth = cones()
    classes = np.choose(truth, [0, 6, 15, 14, 1, 5])
    cloud = make_las(xyz, classification=classes, withheld=truth == 4)
    result = pc3d.segment(cloud)
    assert set(truth[result.labels > 0]) == {2, 5}
    assert (result.classes[truth > 0] == classes[truth > 0]).all()
    assert set(truth[pc3d.segment(cloud, ignore_classes=[5]).labels > 0]) == {1, 2, 3}


@EACH_METHOD
def test_a_house_and_a_wire_with_no_class_are_not_trees(method):
    xyz, rng = cones(size=72)[0], np.random.default_rng(0)
    x, y, _ = (xyz - CORNER).T
    house = (abs(x - 58) < 8) & (abs(y - 20) < 5)
    xyz[house, 2] = CORNER[2] + 22 - 0.5 * abs(y[house] - 20) + rng.normal(0, 0.02, house.sum())
    along = rng.uniform(0, 72, 150)
    wire = np.c_[along, 55 + 0.1 * along, 20 + 0.2 * along] + CORNER
    assert len(pc3d.segment(np.r_[xyz, wire], method=method).trees) == len(TREES)


@EACH_METHOD
def test_a_smooth_and_shallow_crown_is_no_roof(method):
    xy = np.random.default_rng(0).uniform(0, 30, (30_000, 2))
    out = np.hypot(*(xy - 15).T) / 6
    assert len(pc3d.segment(np.c_[xy, (out < 1) * (16 - 3 * out**2)], method=method).trees) >= 1
