import laspy
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import pc3d
from pc3d.simulation.plants import draw_plants
from pc3d.simulation.scanned_trees import ScannedTree, copy_foliage
from pc3d.simulation.sensors import SENSORS
from pc3d.simulation.stands import STANDS


@pytest.mark.parametrize("stand", STANDS)
@pytest.mark.parametrize("sensor", SENSORS)
def test_the_truth_describes_the_cloud(stand, sensor):
    forest = pc3d.simulate(stand=stand, sensor=sensor, size=40, density=20, noise=0, seed=2)
    trees, labels = forest.trees, forest.labels
    assert len(trees) and (np.bincount(labels)[1:] == trees["points"]).all()
    assert abs(forest.heights[forest.classes == 2]).max() < 0.35
    first = np.asarray(forest.cloud.return_number) == 1
    # Slanting pulses meet very tall trees in the plot, though aimed at ground outside it.
    assert first.sum() / 40**2 == pytest.approx(20, rel=0.3 if stand == "giants" else 0.2)
    inner = trees[(trees["layer"] == "canopy") & (trees["points"] > 30)]
    highest = pd.Series(forest.heights).groupby(labels).max()[inner["tree_id"]]
    assert abs(np.median(highest.to_numpy() - inner["height_m"])) < 1.5


def test_a_seed_gives_one_stand_to_every_sensor():
    sensors = "als", "als", "uav"
    als, again, uav = (pc3d.simulate(size=30, sensor=sensor, seed=4) for sensor in sensors)
    assert len(als.trees) > 0
    assert (als.cloud.xyz == again.cloud.xyz).all()
    assert set(als.trees["stem_x"]) <= set(uav.trees["stem_x"])
    assert set(als.trees["stem_x"]).isdisjoint(pc3d.simulate(size=30, seed=5).trees["stem_x"])


@pytest.mark.parametrize("seed", range(12))
def test_the_smallest_plots_work(seed):
    stand, sensor = [*STANDS][seed % len(STANDS)], [*SENSORS][seed % 3]
    forest = pc3d.simulate(size=10, density=1, stand=stand, sensor=sensor, clutter=True, seed=seed)
    assert len(forest.labels) == len(forest.cloud) > 0


def test_the_cloud_gives_nothing_away(forest):
    cloud = laspy.read(forest.folder / "forest.laz")
    assert not np.any(cloud.classification) and not list(cloud.point_format.extra_dimensions)
    assert (laspy.read(forest.folder / "forest.reference.laz")["treeID"] == forest.labels).all()


def test_too_large_a_forest_is_refused():
    with pytest.raises(pc3d.OptionError, match="limit"):
        pc3d.simulate(size=2000, density=100)


def test_broadleaf_canopies_are_as_closed_and_smooth_as_real_ones():
    """NEON's six broadleaf sites have medians of 0.5 to 0.93 and of 0.18 to 0.37 m."""
    covers, roughnesses = [], []
    for seed in range(9):
        forest = pc3d.simulate(stand="broadleaf", size=40, density=4, noise=0, seed=seed)
        cells, chm = (forest.cloud.xyz[:, :2] % 100).astype(int).clip(0, 39), np.zeros((40, 40))
        np.maximum.at(chm, tuple(cells.T), forest.heights)
        covers.append((chm > 0.6 * np.percentile(chm, 90)).mean())
        roughnesses.append(np.median(abs(chm - ndimage.median_filter(chm, 3))))
    assert 0.6 < np.median(covers) < 0.95 and 0.15 < np.median(roughnesses) < 0.4


def test_copied_foliage_fills_the_plants_own_space():
    rng = np.random.default_rng(0)
    ball = rng.normal(size=(4000, 3))
    scan = ScannedTree.from_cloud(
        np.r_[3 * ball / np.linalg.norm(ball, axis=1)[:, None], [[0, 0, -9]]]
    )
    plants = draw_plants(STANDS["orchard"](rng), 30, rng)
    clumps = pd.DataFrame(copy_foliage(plants, [scan], rng)).groupby("plant")
    np.testing.assert_allclose(clumps["z"].max(), plants["height"], rtol=0.02)
    assert np.median((clumps["x"].max() - clumps["x"].min()) / plants["radius"]) == pytest.approx(
        2, abs=0.3
    )
