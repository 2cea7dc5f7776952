import numpy as np
import pytest

import pc3d
from pc3d.stages.noise.background import Histogram
from pc3d.stages.noise.support import find_unsupported, sort_into_columns
from tests.helpers import CORNER, TREES, cones, make_las, share_found, slope

SIZE = 48  # metres, of the plot that `cones` makes


def on_slope(xy, heights):
    return np.c_[xy, slope(*xy.T) + heights] + CORNER


def strays(rate, low, high, seed=0, size=SIZE):
    """Points at random between two heights, at a rate per m3."""
    rng, count = np.random.default_rng(seed), int(rate * size**2 * (high - low))
    return on_slope(rng.uniform(0, size, (count, 2)), rng.uniform(low, high, count))


def assert_same_trees(xyz, noise, across=0.01, up=0.2):
    """Check that the noise changes no tree, and return the classes of the noise."""
    noisy = pc3d.segment(np.r_[xyz, noise], units="m")
    assert len(noisy.trees) == len(TREES)
    assert share_found(pc3d.segment(xyz, units="m").trees, noisy.trees, across, up) == 1
    return noisy.classes[len(xyz) :]


@pytest.mark.parametrize("seed", range(3))
def test_birds_haze_and_echoes_change_no_tree(seed):
    rng, (xyz, _) = np.random.default_rng(seed), cones()
    xy = np.r_[rng.uniform(0, SIZE, (460, 2)), rng.normal(24, 0.7, (25, 2))]
    up = np.r_[rng.uniform(35, 400, 60), -rng.uniform(3, 40, 60), rng.normal(70, 2, 365)]
    assert (assert_same_trees(xyz, on_slope(xy, up)) == 7).all()


@pytest.mark.parametrize("rate", [0.0002, 0.002, 0.02])
def test_stray_photons_change_no_tree(rate):
    classes = assert_same_trees(cones()[0], strays(rate, -50, 110), across=1, up=2)
    assert (classes == 7).mean() > 0.9


@pytest.mark.parametrize("rate", [0, 0.002, 0.02])
def test_the_background_is_measured(rate):
    points = (np.r_[cones()[0], strays(rate, -50, 110)] - CORNER).astype(np.float32)
    histogram = Histogram(points, np.ones(len(points), np.float32), (64, 64), 12**-0.5)
    assert histogram.measure_background().nearest(points) == pytest.approx(rate, rel=0.5)


def test_the_test_of_foliage_agrees_with_all_pairs():
    points = np.random.default_rng(0).uniform(0, 32, (1500, 3)).astype(np.float32)
    rates, spacings = np.full(1500, 0.001), np.full(1500, 1.0)
    found = find_unsupported(sort_into_columns(points, (32, 32)), rates, spacings)
    x, y, z = (points[None] - points[:, None]).transpose(2, 0, 1) / (0.52 * 10**0.5)
    around = (x**2 + y**2 + (z / 2) ** 2 < 1).sum(1) - 1
    overhead = ((x**2 + y**2 < 1) & (z > 0) & (z < 12)).sum(1)
    assert 0.1 < found.mean() < 0.9 and (found == ((around < 2) & (overhead < 5))).all()


def test_a_sparse_cloud_that_is_mostly_noise_is_refused():
    xyz = cones(size=96, density=1)[0]
    with pytest.raises(pc3d.Pc3dError, match="too few to tell crowns from that noise"):
        pc3d.segment(np.r_[xyz, strays(0.012, 0, 110, size=96)], units="m")


@pytest.mark.parametrize(("low", "high"), [(-25, -1.5), (-6, -0.5)])
def test_an_echo_under_each_square_metre_changes_no_height(low, high):
    classes = assert_same_trees(cones(density=5)[0], strays(1 / (high - low), low, high), up=0.5)
    assert (classes == 7).mean() > 0.75


@pytest.mark.parametrize(("depth", "scatter"), [(4, 0.05), (12, 1)])
def test_a_clump_under_the_ground_changes_no_height(depth, scatter):
    rng = np.random.default_rng(0)
    clump = on_slope(rng.normal((28, 24), 1.5, (400, 2)), rng.normal(-depth, scatter, 400))
    assert (assert_same_trees(cones()[0], clump) == 7).all()


@pytest.mark.parametrize(
    ("height", "scatter", "radius", "hidden"),
    [(37, 1, 40, 0.3), (50, 2, 12, 0.05), (50, 0.4, 5, 0.7), (90, 4, 16, 0.6), (125, 2, 16, 0.3)],
)
def test_fog_is_no_tree(height, scatter, radius, hidden):
    rng, (xyz, _) = np.random.default_rng(0), cones()
    xy = xyz[:, :2] - CORNER[:2]
    is_hidden = (np.hypot(*(xy - 24).T) < radius) & (rng.random(len(xy)) < hidden)
    xy = xy[is_hidden]
    fog = on_slope(xy, rng.normal(height + 3 * np.sin(xy[:, 0] / 6), scatter))
    assert (assert_same_trees(xyz[~is_hidden], fog) == 7).all()


@pytest.mark.parametrize(("density", "radius", "length"), [(8, 8, 18), (2, 8, 18), (8, 5, 8)])
def test_a_crown_far_over_a_lower_storey_stays(density, radius, length):
    lower = np.array([(x, y, 18, 4) for x in range(3, SIZE, 7) for y in range(3, SIZE, 7)])
    rng, (xyz, _) = np.random.default_rng(0), cones(lower, density=density)
    out = np.hypot(*(xyz[:, :2] - CORNER[:2] - 24).T) / radius
    xy, out = xyz[out < 1, :2] - CORNER[:2], out[out < 1]
    crown = on_slope(xy, 85 - length * (out**2.5 + rng.exponential(0.04, len(out))))
    result = pc3d.segment(np.r_[xyz, crown], units="m", min_height=50)
    assert result.trees["height_m"].tolist() == [pytest.approx(85, abs=1)]
    assert (result.classes == 7).mean() < 0.001


def test_the_tallest_trees_are_not_noise():
    result = pc3d.segment(cones(TREES * [1, 1, 4, 1.3])[0], units="m")
    assert (result.classes == 7).mean() < 0.001
    assert result.trees["height_m"].max() == pytest.approx(100, abs=0.3)


def test_the_few_returns_of_a_snag_stay():
    snag = on_slope(np.full((5, 2), 42.0), [3, 7, 11, 17, 18])
    assert (pc3d.ground(np.r_[cones()[0], snag]).classes != 7).all()


def test_noise_does_not_depend_on_the_tiles():
    xyz = np.r_[cones(size=128, density=4)[0], strays(0.002, -30, 80, size=128)]
    whole, tiled = (pc3d.ground(xyz, tile_size=size) for size in (400, 64))
    assert tiled.run["settings"]["tiles"] > whole.run["settings"]["tiles"]
    assert ((whole.classes == 7) != (tiled.classes == 7)).mean() < 0.0005


def test_class_15_is_a_tower_unless_it_is_widespread():
    rng, (xyz, _) = np.random.default_rng(0), cones()
    up, turn = rng.uniform(0, 40, 900), rng.uniform(0, 2 * np.pi, 900)
    tower = on_slope(np.c_[np.cos(turn), np.sin(turn)] * (3 - up[:, None] / 25) + (22, 40), up)
    classes = np.repeat([1, 15], [len(xyz), len(tower)])
    result = pc3d.segment(make_las(np.r_[xyz, tower], classification=classes))
    assert len(result.trees) == len(TREES) and (result.classes[len(xyz) :] == 15).all()

    xyz, labels = cones(np.array([(x, y, 20, 4) for x in range(5, 48, 9) for y in range(5, 48, 9)]))
    assert len(pc3d.segment(make_las(xyz, classification=np.where(labels, 15, 2))).trees) == 25


@pytest.mark.parametrize("method", ["learned", "watershed"])
def test_a_rough_roof_and_a_draped_wire_are_no_trees(method):
    rng, (xyz, _) = np.random.default_rng(0), cones(size=64, density=30)
    x, y = (xyz - CORNER)[:, :2].T
    roof = (abs(x - 54) < 2.5) & (abs(y - 20) < 8)
    xyz[roof, 2] = CORNER[2] + slope(54, 20) + 9 - 0.6 * abs(x[roof] - 54)
    xyz[roof, 2] += rng.normal(0, 0.4, roof.sum())
    wire = abs(y - 45 - 0.2 * x) < 0.3
    xyz[wire, 2] += rng.uniform(0, 10, wire.sum())
    assert len(pc3d.segment(xyz, method=method, units="m").trees) == len(TREES)
