import numpy as np
import pytest

import pc3d
from pc3d.methods import METHODS
from pc3d.survey import devices
from pc3d.survey.store import Store
from tests.helpers import TREES, cones


@pytest.mark.parametrize("seed", range(4))
def test_the_store_gives_back_any_rectangle(seed):
    rng = np.random.default_rng(seed)
    xyz, store = np.round(rng.uniform(-70, 70, (3, 5000)) * 1024) / 1024, Store(5000)
    pieces = (np.s_[at : at + 1000] for at in range(0, 5000, 1000))
    store.close(
        [store.add(one.start, xyz[:, one].copy(), np.zeros(1000, np.uint8)) for one in pieces]
    )
    low = rng.integers(-80, 20, 2)
    box = (*low, *(low + rng.integers(30, 90, 2)))
    points = store.fetch(store.runs_in(box), box, np.array([-96, -96]))
    inside = ((box[:2] <= xyz[:2].T) & (box[2:] > xyz[:2].T)).all(1)
    assert sorted(points.index) == np.flatnonzero(inside).tolist()
    assert (points.xyz - [96, 96, 0] == xyz.T[points.index]).all()


@pytest.fixture(scope="module")
def hillside():
    return pc3d.simulate(stand="layered", size=170, slope=20, density=6, seed=5).cloud


@pytest.mark.parametrize("method", METHODS)
def test_the_cut_does_not_change_the_trees(hillside, method):
    whole, cut = (pc3d.segment(hillside, method=method, tile_size=size) for size in (1000, 60))
    assert whole.run["settings"]["tiles"] == 1 and cut.run["settings"]["tiles"] >= 9
    same = whole.trees.merge(cut.trees, on=["x", "y", "height_m", "crown_area_m2", "points"])
    assert len(same) >= 0.99 * max(len(whole.trees), len(cut.trees))
    assert (np.bincount(cut.labels)[1:] == cut.trees["points"]).all()
    assert np.isclose(whole.chm.read(), cut.chm.read(), atol=0.01, equal_nan=True).mean() > 0.995


def test_threads_do_not_change_a_byte(forest, tmp_path):
    for workers in 1, 3:
        pc3d.segment(forest.cloud, tmp_path / str(workers), workers=workers, tile_size=40)
    for name in "trees.csv", "points.laz", "chm.tif", "dtm.tif", "preview.png":
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


def test_a_point_far_away_is_noise_and_costs_nothing():
    xyz = cones()[0]
    result = pc3d.segment(np.r_[xyz, xyz[:1] + np.array([900_000, 300_000, 0])])
    assert len(result.trees) == len(TREES) and result.classes[-1] == 7
    assert max(result.chm.shape) < 110


def test_distant_plots_in_one_file(tmp_path):
    xyz = cones()[0]
    result = pc3d.segment(np.r_[xyz, xyz + np.array([20_000, 15_000, 80])], tmp_path)
    assert len(result.trees) == 2 * len(TREES) and result.run["settings"]["tiles"] <= 5
    assert (tmp_path / "chm.tif").stat().st_size < 1e6
    with pytest.raises(pc3d.Pc3dError, match="the limit is 200 km"):
        pc3d.segment(np.r_[xyz, xyz + np.array([300_000, 0, 0])])


def test_auto_looks_for_a_gpu_only_for_long_jobs(monkeypatch):
    asked = []
    monkeypatch.setattr(devices, "why_no_gpu", lambda: asked.append(1) or "none here")
    assert devices.choose("auto", 1, 1)[0] == "cpu" and not asked
    assert devices.choose("auto", 1000, 1)[0] == "cpu" and asked
    with pytest.raises(pc3d.Pc3dError, match="--device cuda: none here"):
        pc3d.segment(cones()[0], device="cuda")
