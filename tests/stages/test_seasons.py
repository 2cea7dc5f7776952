"""Several clouds of one stand."""

import laspy
import numpy as np
import pytest

import pc3d
from tests.helpers import CORNER, TREES, cones, cones_with_trunks, slope, write_las


def test_leaf_on_gives_the_crowns_and_leaf_off_the_stems(tmp_path):
    xyz = cones_with_trunks()
    low = xyz[:, 2] - CORNER[2] - slope(*(xyz - CORNER).T[:2]) < 8
    on = write_las(tmp_path / "on.laz", cones(seed=1)[0])
    off = write_las(tmp_path / "off.laz", xyz[low], version="1.4", point_format=6, scale=0.002)
    result = pc3d.segment([on, off], tmp_path / "out", method="stems")
    trees = result.trees.sort_values("height_m")
    np.testing.assert_allclose(trees["height_m"], np.sort(TREES[:, 2]), atol=0.2)
    np.testing.assert_allclose(trees["dbh_cm"], 2 * np.sort(TREES[:, 2]), atol=1)
    for name in "on", "off":
        assert {*laspy.read(tmp_path / f"out/points/{name}.laz").treeID} == {*range(6)}
    assert not result.run["notes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terrain": lambda x, y: slope(x, y) + 2.5}, r"b.laz lies 2.5 m above .*a.laz"),
        ({"terrain": lambda x, y: 0 * x - CORNER[2]}, "normalised"),
        ({"terrain": lambda x, y: 0 * x - 12}, "normalised"),
    ],
)
def test_clouds_on_different_levels_are_refused(tmp_path, change, message):
    write_las(tmp_path / "a.laz", cones()[0])
    write_las(tmp_path / "b.laz", cones(seed=1, **change)[0])
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(tmp_path)


def test_a_small_step_is_noted(tmp_path):
    write_las(tmp_path / "a.laz", cones()[0])
    write_las(tmp_path / "b.laz", cones(seed=1)[0] - [0, 0, 0.6])
    assert "0.6 m below" in pc3d.segment(tmp_path).run["notes"][0]


def test_a_season_that_hides_the_ground_is_no_step(tmp_path):
    xyz, labels = cones(np.array([(x, y, 20, 5) for x in range(3, 48, 7) for y in range(3, 48, 7)]))
    write_las(tmp_path / "on.laz", xyz[labels > 0])
    write_las(tmp_path / "off.laz", xyz[labels == 0])
    result = pc3d.segment(tmp_path)
    assert result.trees["height_m"].median() == pytest.approx(20, abs=0.3)
