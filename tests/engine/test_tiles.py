import numpy as np
import pytest

import pc3d
from pc3d.engine import devices
from pc3d.engine.store import OFFSET_BITS, BlockSorter, Store, sort_runs
from pc3d.grid import NUDGE
from tests.helpers import BY_CROWNS, TREES, cones, make_las


@pytest.mark.parametrize("seed", range(4))
def test_the_store_gives_back_any_rectangle(seed, tmp_path):
    rng = np.random.default_rng(seed)
    xyz, sorter, runs = (
        np.round(rng.uniform(-70, 70, (3, 6000)) * 1024) / 1024,
        BlockSorter(2000),
        [],
    )
    with (tmp_path / "points").open("wb") as stream:
        for slab in np.split(xyz - [[NUDGE], [NUDGE], [0]], 3, axis=1):
            roles = np.zeros(1000, np.uint8)
            parts = [
                sorter.add(at, slab[:, at : at + 1000].copy(), roles, slab[2, at : at + 1000] > 0)
                for at in (0, 1000)
            ]
            runs.append(sorter.flush(parts, stream))
    store = Store({0: tmp_path / "points"}, sort_runs(np.concatenate(runs)))
    low = rng.integers(-80, 20, 2)
    box = (*low, *(low + rng.integers(30, 90, 2)))
    points = store.fetch(store.runs_in(box), box, np.array([-96, -96]))
    slabs, places = np.divmod(points.keys(np.s_[:]), 1 << OFFSET_BITS)
    inside = ((box[:2] <= xyz[:2].T) & (box[2:] > xyz[:2].T)).all(1)
    assert sorted(2000 * slabs + places) == np.flatnonzero(inside).tolist()
    assert (points.xyz - [96, 96, 0] == xyz.T[2000 * slabs + places]).all()
    assert (points.went_on == (points.xyz[:, 2] > 0)).all() and not points.roles.any()


@pytest.fixture(scope="module")
def hillside():
    return pc3d.simulate(stand="layered", size=170, slope=20, density=6, seed=5).cloud


@pytest.mark.parametrize("method", BY_CROWNS)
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


def test_what_is_past_a_limit_is_refused(tmp_path):
    xyz = cones()[0]
    with pytest.raises(pc3d.Pc3dError, match="the limit is 2,000 km"):
        pc3d.segment(make_las(np.r_[xyz, xyz + np.array([3e6, 0, 0])], scale=0.01))
    apart = np.r_[xyz, xyz + np.array([400_000, 400_000, 0])]
    with pytest.raises(pc3d.Pc3dError, match="cells, and the limit"):
        pc3d.segment(apart, tmp_path)
    assert len(pc3d.segment(apart, tmp_path, outputs="trees,preview").trees) == 2 * len(TREES)
    with pytest.raises(pc3d.Pc3dError, match="scattered"):
        pc3d.segment(np.random.default_rng(0).uniform(0, 1e5, (5000, 3)))


def test_a_diagonal_corridor_costs_only_its_own_tiles():
    xyz = cones(density=2)[0]
    result = pc3d.ground(np.concatenate([xyz + np.array([48, 48, 0]) * at for at in range(60)]))
    across = 60 * 48 / result.run["settings"]["tile_size"]
    assert result.run["settings"]["tiles"] <= 3 * across + 3 < across**2 / 2


def test_auto_looks_for_a_gpu_only_for_long_jobs(monkeypatch):
    asked = []
    monkeypatch.setattr(devices, "why_no_gpu", lambda: asked.append(1) or "none here")
    assert devices.choose("auto", 1, 1)[0] == "cpu" and not asked
    assert devices.choose("auto", 1000, 1)[0] == "cpu" and asked
    with pytest.raises(pc3d.Pc3dError, match="--device cuda: none here"):
        pc3d.segment(cones()[0], device="cuda")
