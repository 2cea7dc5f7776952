"""Clouds that cannot be a forest as declared are refused, and odd but real scenes are not."""

import laspy
import numpy as np
import pytest

import pc3d
from pc3d.engine import sampling
from pc3d.engine.catalog import build_catalog
from pc3d.engine.runners import thread_runner
from pc3d.engine.survey import scan_survey
from pc3d.engine.workspace import open_workspace
from pc3d.io.inputs import list_inputs
from pc3d.io.options import InputOptions
from pc3d.stages.checks.cells import fit_floor
from tests.helpers import CORNER, TREES, cones, make_las, share_found, write_las

FOOT = 0.3048
LYING = {  # the columns of an upright cloud, as a file with that axis up holds them
    "y": ([0, 2, 1], [1, 1, -1]),
    "-y": ([0, 2, 1], [1, -1, 1]),
    "x": ([2, 1, 0], [1, 1, -1]),
    "-x": ([2, 1, 0], [-1, 1, 1]),
    "-z": ([0, 1, 2], [1, 1, -1]),
}


def scan(stand, size=64, density=8, seed=1, **options):
    """A simulated forest, measured from its corner."""
    xyz = pc3d.simulate(stand=stand, size=size, density=density, seed=seed, **options).cloud.xyz
    return xyz - np.floor([*xyz[:, :2].min(0), np.median(xyz[:, 2]) - 50])


def planted(gap, heights, radius, size=64):
    rng = np.random.default_rng(0)
    places = np.mgrid[gap / 2 : size : gap, gap / 2 : size : gap].reshape(2, -1).T
    places = places + rng.uniform(-0.2, 0.2, places.shape) * gap
    trees = np.c_[places, rng.uniform(*heights, len(places)), np.full(len(places), radius)]
    return cones(trees, size, density=8)[0] - CORNER


def refusal(xyz, **options):
    return pc3d.info(make_las(xyz + CORNER), **options)["refusal"]


def halves(xyz):
    return np.random.default_rng(0).random(len(xyz)) < 0.5


def with_strips(xyz, offset, west, east):
    """The second strip starts at `west`, and the first ends at `east`."""
    is_second = xyz[:, 0] > np.where(halves(xyz), west, east)
    return xyz + np.outer(is_second, [0, 0, offset])


@pytest.fixture(scope="module")
def stand():
    return scan("conifer")


@pytest.fixture(scope="module")
def crowded():
    return scan("layered", density=10, seed=2)


@pytest.mark.parametrize(
    ("unit", "metres"), [("ft", FOOT), ("dm", 0.1), ("cm", 0.01), ("mm", 1e-3)]
)
def test_z_in_a_small_unit_is_refused_with_that_unit(crowded, unit, metres):
    stretched = crowded / [1, 1, metres]
    assert f"--z-units {unit} for trees of 2" in refusal(stretched)
    assert refusal(stretched, z_units=unit) is None
    assert refusal(stretched, z_units="m", up="z") is None


@pytest.mark.parametrize("form", ["as scanned", "enlarged", "in feet"])
def test_the_shape_of_a_canopy_tells_feet_from_height(crowded, form):
    """The enlarged stand is as tall as the one in feet."""
    scales = {"as scanned": 1, "enlarged": 1 / FOOT, "in feet": [1, 1, 1 / FOOT]}
    assert (refusal(crowded * scales[form]) is not None) == (form == "in feet")


def test_the_remedy_for_centimetres_gives_the_true_heights(tmp_path):
    cloud = write_las(tmp_path / "cm.laz", cones()[0] * [1, 1, 100])
    with pytest.raises(pc3d.Pc3dError, match=r"cm\.laz: the trees would be.*--z-units cm"):
        pc3d.ground(cloud)
    trees = pc3d.segment(cloud, tmp_path / "out", z_units="cm", method="watershed").trees
    assert sorted(trees["height_m"]) == pytest.approx(sorted(TREES[:, 2]), abs=0.3)


def test_a_high_canopy_without_a_system_needs_its_unit(crowded):
    with pytest.raises(pc3d.Pc3dError, match="--units ft"):
        pc3d.segment(crowded / FOOT)
    assert pc3d.info(crowded / FOOT, units="m")["refusal"] is None


def _fog(stand):
    veil = stand[halves(stand)] * [1, 1, 0]
    veil[:, 2] = np.random.default_rng(1).normal(stand[:, 2].min() + 150, 2, len(veil))
    return np.r_[stand, veil]


def _photons(stand):
    strays = np.random.default_rng(1).uniform([0, 0, -50], [64, 64, 200], (len(stand) // 3, 3))
    return np.r_[stand, strays]


def _cliff(stand):
    face = np.random.default_rng(1).uniform([30, 0, 0], [32, 64, 150], (20_000, 3))
    return np.r_[stand + np.outer(stand[:, 0] > 32, [0, 0, 150]), np.add(face, [0, 0, 40])]


def _terrace(stand):
    return stand + np.outer(stand[:, 0] > 30, [0, 0, 2.4])


def _wall(stand):
    return np.random.default_rng(1).uniform(0, [60, 0.3, 40], (30_000, 3))


SOUND = {
    "redwoods": lambda stand: planted(12, (75, 100), 6),
    "Douglas-fir": lambda stand: planted(7.5, (55, 65), 4),
    "simulated giants": lambda stand: scan("giants", seed=8),
    "giants in sparse photos": lambda stand: scan("giants", density=3, seed=150, sensor="photo"),
    "redwoods in stray photons": lambda stand: _photons(planted(12, (75, 100), 6)),
    "plantation": lambda stand: scan("plantation"),
    "orchard in photos": lambda stand: scan("orchard", sensor="photo"),
    "corridor": lambda stand: stand[stand[:, 1] < 9],
    "steep": lambda stand: stand + np.outer(stand[:, 1], [0, 0, 1.2]),
    "one tree": lambda stand: cones(TREES[:1], 20, 100)[0] - CORNER,
    **{make.__name__[1:]: make for make in (_fog, _photons, _cliff, _terrace, _wall)},
}


@pytest.mark.parametrize("scene", SOUND)
def test_odd_but_real_scenes_are_not_refused(stand, scene):
    assert refusal(SOUND[scene](stand)) is None


@pytest.mark.parametrize("up", LYING)
def test_a_lying_cloud_is_refused_with_its_axis(stand, up):
    order, signs = LYING[up]
    lying = stand[:, order] * signs
    assert f"{up.upper()} is up, and not Z; pass --up {up} " in pc3d.info(lying)["refusal"]
    turned = pc3d.info(lying, up=up)
    assert turned["refusal"] is None
    assert [turned["min"], turned["max"]] == pytest.approx(np.array([stand.min(0), stand.max(0)]))
    assert pc3d.info(lying, up="z", units="m")["refusal"] is None


def test_a_long_lying_survey_is_not_taken_for_a_stretched_one(stand):
    survey = np.concatenate([np.add(stand, [0, 64 * row, 3 * row]) for row in range(10)])
    assert "Y is up" in pc3d.info(survey[:, [0, 2, 1]] * [1, 1, -1])["refusal"]


@pytest.mark.parametrize("form", ["columns swapped", "put on the map while lying"])
def test_a_turned_cloud_has_the_same_trees_in_the_same_places(tmp_path, form):
    xyz = cones()[0]
    lying = xyz[:, [0, 2, 1]]
    if form != "columns swapped":
        lying = (lying - [0, 0, CORNER[1]]) * [1, 1, -1] + [0, CORNER[1], 0]
    cloud = write_las(tmp_path / "lying.laz", lying)
    trees = pc3d.segment(cloud, tmp_path / "out", up="y", method="watershed").trees
    assert share_found(pc3d.segment(xyz, method="watershed").trees, trees) == 1
    assert laspy.read(tmp_path / "out/points.laz").xyz == pytest.approx(xyz, abs=0.002)


@pytest.mark.parametrize(
    ("offset", "west", "east", "slope"), [(2.4, 20, 44, 0), (1.3, 0, 64, 0), (9, 28, 38, 0.6)]
)
def test_strips_at_two_levels_are_refused_with_the_offset(stand, offset, west, east, slope):
    strips = with_strips(stand, offset, west, east) + np.outer(stand[:, 1], [0, 0, slope])
    words = refusal(strips).split(" m apart in height, so flight strips")[0].split()
    assert float(words[-1]) == pytest.approx(offset, abs=0.15)
    assert refusal(strips, allow_misaligned=True) is None


def test_strips_are_found_where_few_pulses_reach_the_ground(stand):
    plot = stand[(stand[:, :2] < 40).all(1)]
    is_low = fit_floor(plot.astype(np.float32), 4).heights < 1
    plot = plot[~is_low | (np.random.default_rng(2).random(len(plot)) < 0.3)]
    assert refusal(plot) is None
    assert "flight strips" in refusal(with_strips(plot, 2.4, 12, 28))


def test_strips_are_found_in_a_small_part_of_a_large_survey(stand):
    plots = [np.add(stand, [64 * column, 64 * row, 0]) for column in range(6) for row in range(6)]
    assert refusal(np.concatenate(plots)) is None
    plots[27:29] = [with_strips(plot, 3, 256, 320) for plot in plots[27:29]]
    place = refusal(np.concatenate(plots)).split("near x ")[1].split(" appears")[0].split(", y ")
    assert np.array(place, float) - CORNER[:2] == pytest.approx([288, 256], abs=64)


def test_a_stand_that_is_merged_with_a_shifted_scan_is_refused(stand):
    merged = stand + np.outer(halves(stand), [3, -4, 0])
    assert "appears twice, with a shift of about 5.0 m (x +3.0 m, y -4.0 m)" in refusal(merged)


@pytest.mark.parametrize("shift", [0, 0.5, 4])
def test_overlapping_files_must_line_up(tmp_path, stand, shift):
    write_las(tmp_path / "a.laz", stand[halves(stand)] + CORNER)
    write_las(tmp_path / "b.laz", stand[~halves(stand)] + CORNER + [0, shift, 0])
    cause = pc3d.info(tmp_path)["refusal"]
    assert cause is None if shift < 1 else "b.laz is shifted about 4.0 m (x +0.0 m, y +4.0" in cause


def test_compare_names_the_fault_and_not_a_shift(crowded):
    first, second = (make_las(xyz + CORNER) for xyz in (crowded, crowded / [1, 1, FOOT]))
    with pytest.raises(pc3d.Pc3dError, match="--z-units ft"):
        pc3d.compare(first, second, method="watershed")


def test_the_floor_follows_a_slope_under_foliage():
    rng = np.random.default_rng(0)
    xy, heights = rng.uniform(0, 32, (5000, 2)), rng.choice([0, 0, 7], 5000)
    heights[(xy // 4 == [3, 3]).all(1)] = 7  # a cell without ground
    floor = fit_floor(np.c_[xy, xy @ [0.5, -0.2] + heights].astype(np.float32), 4)
    has_ground = floor.support.take(floor.cells) > 1
    assert (floor.support < 2).sum() == 1
    assert floor.heights[has_ground] == pytest.approx(heights[has_ground], abs=0.01)


def test_points_that_are_read_in_parts_are_the_same(monkeypatch, stand):
    with open_workspace(None) as workspace, thread_runner(1, None) as runner:
        catalog = build_catalog("", list_inputs(stand), InputOptions(), workspace, runner)
        store = scan_survey(catalog, workspace, runner).store
        whole = sampling.fetch_thinned(store, 1000)
        assert len(whole) == len(stand)
        assert 0.5 < len(sampling.fetch_thinned(store, 2)) / (2 * 64**2) < 1.1
        monkeypatch.setattr(sampling, "_PART", 700)
        assert np.array_equal(sampling.fetch_thinned(store, 1000), whole)
