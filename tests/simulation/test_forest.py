import laspy
import numpy as np
import pandas as pd
import pytest

import pc3d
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
    assert first.sum() / 40**2 == pytest.approx(20, rel=0.2)
    inner = trees[(trees["layer"] == "canopy") & (trees["points"] > 30)]
    highest = pd.Series(forest.heights).groupby(labels).max()[inner["tree_id"]]
    assert abs(np.median(highest.to_numpy() - inner["height_m"])) < 1.5


def test_a_seed_gives_one_stand_to_every_sensor():
    als, again, uav = (pc3d.simulate(size=30, sensor=one, seed=4) for one in ("als", "als", "uav"))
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
