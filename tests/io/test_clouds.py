import contextlib
import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.geotiff import GeoKeyEntryStruct
from laspy.vlrs.vlrlist import VLRList

import pc3d
from tests.helpers import CORNER, TREES, cones, make_las, write_las


@pytest.mark.parametrize(
    ("version", "form"), [("1.1", 0), ("1.2", 3), ("1.3", 1), ("1.4", 2), ("1.4", 6), ("1.4", 8)]
)
@pytest.mark.parametrize("suffix", [".las", ".LAZ"])
def test_every_point_and_field_is_written_back(tmp_path, version, form, suffix):
    rng, las = np.random.default_rng(form), make_las(cones(density=3)[0], version, form)
    extra = [("before", "u2"), ("treeID", "f8"), ("after", "3i2")]
    las.add_extra_dims([laspy.ExtraBytesParams(*one) for one in extra])
    for name in "intensity", "user_data", "before", "treeID", "after", "synthetic", "return_number":
        las[name] = rng.integers(0, 2, np.shape(las[name]))
    las.classification = rng.choice([0, 1, 5, 20], len(las))
    las.vlrs.append(laspy.VLR("someone", 7, "kept", b"abc"))
    las.evlrs = VLRList([laspy.VLR("someone", 8, "kept", b"def")]) if version == "1.4" else None
    las.write(path := tmp_path / f"forêt 1{suffix}")
    before = path.read_bytes()

    result = pc3d.segment(path, tmp_path / "out")
    back = laspy.read(tmp_path / "out/points.laz")
    assert path.read_bytes() == before
    for name in set(las.point_format.dimension_names) - {"classification", "treeID"}:
        np.testing.assert_array_equal(back[name], las[name])
    names = list(back.point_format.extra_dimension_names)
    assert names == ["before", "after", "treeID", "HeightAboveGround"]
    assert back["treeID"].dtype == np.int32 and (back["treeID"] == result.labels).all()
    assert back.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[2].no_data == [0]
    old, new = np.asarray(las.classification), np.asarray(back.classification)
    assert (new[old > 2] == old[old > 2]).all() and set(new[old <= 2]) == {1, 2}
    assert back.vlrs.get_by_id("someone")[0].record_data == b"abc"
    assert [one.record_data for one in back.evlrs or []] == [b"def"] * (version == "1.4")
    np.testing.assert_allclose(back.header.maxs, las.xyz.max(0))
    assert back.header.number_of_points_by_return[0] == np.sum(las.return_number == 1)
    assert back.header.parse_crs().to_epsg() == 32632


def test_its_own_output_gives_the_same_trees(segmented, tmp_path):
    again = pc3d.segment(segmented.folder / "points.laz", tmp_path, ground="csf")
    assert len(again.trees) == pytest.approx(len(segmented.trees), abs=1)
    assert len(list(laspy.read(tmp_path / "points.laz").point_format.extra_dimensions)) == 2


@pytest.mark.parametrize("count", [0, 1, 5])
def test_next_to_no_points_give_valid_empty_results(tmp_path, count):
    result = pc3d.segment(write_las(tmp_path / "few.laz", cones()[0][:count]), tmp_path / "out")
    assert not len(result.trees) and result.run["notes"]
    assert len(laspy.read(tmp_path / "out/points.laz")) == count
    assert len(list((tmp_path / "out").iterdir())) == 7


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix, capfd):
    whole = write_las(tmp_path / f"whole{suffix}", cones(density=1)[0]).read_bytes()
    cuts = (
        5,
        100,
        230,
        300,
        len(whole) - 9,
        *np.random.default_rng(0).integers(4, len(whole) - 9, 12),
    )
    for size in cuts:
        (path := tmp_path / f"cut{suffix}").write_bytes(whole[:size])
        with pytest.raises(pc3d.Pc3dError, match=f"cut{suffix}: the file is cut short"):
            pc3d.segment(path, tmp_path / "out")
    assert not (tmp_path / "out").exists() and not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("offset", [96, 100, 107])
def test_a_header_that_claims_too_much_is_refused(tmp_path, suffix, offset):
    path = write_las(tmp_path / f"plot{suffix}", cones(density=1)[0])
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, offset, 4_000_000_000)
    path.write_bytes(content)
    with pytest.raises(pc3d.Pc3dError, match="cut short"):
        pc3d.info(path)


@pytest.mark.parametrize("bad", [np.zeros((5, 2)), np.full((5, 3), np.nan), np.array([["a"] * 3])])
def test_a_bad_array_is_refused(bad):
    with pytest.raises(pc3d.Pc3dError, match="the cloud"):
        pc3d.segment(bad)


def with_keys(las, **keys):
    directory = las.vlrs.get("GeoKeyDirectoryVlr")[0]
    directory.geo_keys += [
        GeoKeyEntryStruct(int(key[1:]), 0, 1, value) for key, value in keys.items()
    ]
    return las


def in_degrees():
    return (cones()[0] - CORNER) / [75_000, 111_000, 1] + [9, 48, 300]


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        (lambda: make_las(cones()[0], crs="EPSG:2992"), "coordinates are in feet"),
        (
            lambda: make_las(cones()[0], "1.4", 6, "EPSG:26910+6360"),
            "elevations are in US survey feet",
        ),
        (lambda: with_keys(make_las(cones()[0]), k3076=9003), "coordinates are in US survey feet"),
        (lambda: with_keys(make_las(cones()[0]), k4099=9002), "elevations are in feet"),
        (lambda: with_keys(make_las(cones()[0]), k4096=6360), "elevations are in US survey feet"),
        (lambda: make_las(in_degrees(), crs="EPSG:4326", scale=1e-7), "in degrees"),
        (lambda: make_las(in_degrees(), crs=None, scale=1e-7), "in degrees"),
        (in_degrees, "in degrees"),
        (lambda: make_las(cones()[0], crs="EPSG:3857"), "stretches lengths 1.38"),
        (lambda: cones(TREES * [1, 1, 1.5, 1])[0] / [1, 1, 0.3048], "looks like feet"),
    ],
)
def test_what_is_not_metres_is_refused(cloud, message):
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(cloud())


def test_a_local_plot_is_not_taken_for_degrees():
    result = pc3d.segment(cones()[0] - CORNER - [24, 24, 0])
    assert len(result.trees) == len(TREES) and "taken as metres" in result.run["notes"][0]


def test_the_user_can_overrule_the_file(tmp_path):
    cloud = make_las(cones()[0], crs="EPSG:2992")
    assert len(pc3d.segment(cloud, units="m").trees) == len(TREES)
    pc3d.ground(cloud, tmp_path, crs="EPSG:25832")
    assert laspy.read(tmp_path / "points.laz").header.parse_crs().to_epsg() == 25832
    assert cloud.header.parse_crs().to_epsg() == 2992


def test_awkward_real_files_are_segmented_or_refused(data, tmp_path, capfd):
    written = 0
    for path in sorted((data / "formats").iterdir()):
        with contextlib.suppress(pc3d.Pc3dError):
            pc3d.segment(path, tmp_path / path.name)
            back = laspy.read(tmp_path / path.name / "points.laz")
            assert (back.xyz == laspy.read(path).xyz).all()
            written += 1
    assert written >= 13 and not capfd.readouterr().err
    assert pc3d.info(data / "formats/pdal__mvk-thin.las")["xy_unit"] == "US survey foot"
