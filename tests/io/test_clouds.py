import struct
from importlib import metadata

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

import pc3d
from tests.helpers import TREES, cones, make_las, share_found, write_las


@pytest.mark.parametrize(
    ("version", "point_format"),
    [("1.1", 0), ("1.2", 3), ("1.3", 1), ("1.4", 2), ("1.4", 6), ("1.4", 8)],
)
@pytest.mark.parametrize("suffix", [".las", ".LAZ"])
def test_every_point_and_field_is_written_back(tmp_path, version, point_format, suffix):
    rng, las = (
        np.random.default_rng(point_format),
        make_las(cones(density=3)[0], version, point_format),
    )
    extra = [("before", "u2"), ("treeID", "f8"), ("after", "3i2")]
    las.add_extra_dims([laspy.ExtraBytesParams(name, dtype) for name, dtype in extra])
    for name in "intensity", "user_data", "before", "treeID", "after", "synthetic", "return_number":
        las[name] = rng.integers(0, 2, np.shape(las[name]))
    las.classification = rng.choice([0, 1, 5, 20], len(las))
    las.vlrs.append(laspy.VLR("someone", 7, "kept", b"abc"))
    las.evlrs = VLRList([laspy.VLR("someone", 8, "kept", b"def")]) if version == "1.4" else None
    las.write(path := tmp_path / f"forêt 1{suffix}")
    before = path.read_bytes()

    result = pc3d.segment(path, tmp_path / "out")
    written = laspy.read(tmp_path / "out/points.laz")
    assert path.read_bytes() == before
    for name in set(las.point_format.dimension_names) - {"classification", "treeID"}:
        np.testing.assert_array_equal(written[name], las[name])
    names = list(written.point_format.extra_dimension_names)
    assert names == ["before", "after", "treeID", "HeightAboveGround"]
    assert written["treeID"].dtype == np.int32 and (written["treeID"] == result.labels).all()
    assert written.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[2].no_data == [0]
    old, new = np.asarray(las.classification), np.asarray(written.classification)
    assert (new[old > 2] == old[old > 2]).all() and set(new[old <= 2]) == {1, 2}
    assert written.vlrs.get_by_id("someone")[0].record_data == b"abc"
    assert [vlr.record_data for vlr in written.evlrs or []] == [b"def"] * (version == "1.4")
    np.testing.assert_allclose(written.header.maxs, las.xyz.max(0))
    assert written.header.number_of_points_by_return[0] == np.sum(las.return_number == 1)
    assert written.header.parse_crs().to_epsg() == 32632


def test_its_own_output_gives_the_same_trees(segmented, tmp_path):
    again = pc3d.segment(segmented.folder / "points.laz", tmp_path, ground="csf")
    assert len(again.trees) == pytest.approx(len(segmented.trees), abs=1)
    assert share_found(segmented.trees.query("layer == 'canopy'"), again.trees) >= 0.97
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


@pytest.mark.parametrize("seed", range(40))
def test_any_version_format_unit_and_order_gives_the_same_trees(tmp_path, seed):
    rng, (xyz, _) = np.random.default_rng(seed), cones(density=5)
    version = f"1.{rng.integers(1, 5)}"
    point_format = int(rng.integers({"1.1": 2, "1.2": 4, "1.3": 6, "1.4": 11}[version]))
    crs, factor = [("EPSG:32632", 1), (None, 1), ("EPSG:2992", 0.3048)][rng.integers(3)]
    if crs == "EPSG:2992":
        xyz -= [100_000, 5_200_000, 0]
    stored = np.r_[xyz, xyz[: rng.integers(2) * 3000]]  # some of them twice
    path = tmp_path / f"plot{rng.choice(['.las', '.laz'])}"
    write_las(
        path, rng.permutation(stored) / factor, version=version, point_format=point_format, crs=crs
    )
    trees = pc3d.segment(path, tmp_path / "out", outputs="points").trees
    np.testing.assert_allclose(np.sort(trees["height_m"]), np.sort(TREES[:, 2]), atol=0.2)
    assert (laspy.read(tmp_path / "out/points.laz").xyz == laspy.read(path).xyz).all()

    path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size - 20)])
    with pytest.raises(pc3d.Pc3dError, match=r"plot\.la"):
        pc3d.segment(path)


@pytest.mark.parametrize(("suffix", "version"), [(".las", "1.2"), (".laz", "1.2"), (".laz", "1.4")])
def test_garbled_bytes_give_a_result_or_an_error_of_pc3ds_own(tmp_path, suffix, version):
    rng, path = np.random.default_rng(0), tmp_path / f"plot{suffix}"
    whole = write_las(path, cones(size=12, density=2)[0], version=version).read_bytes()
    refused = 0
    for _ in range(60):
        content = bytearray(whole)
        for offset in rng.integers(-24, 620, 2):
            content[offset] = rng.integers(256)
        path.write_bytes(content)
        try:
            pc3d.ground(path, tmp_path / "out", overwrite=True, outputs="points")
        except pc3d.Pc3dError:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize(("brightest", "bits"), [(0, None), (255, 8), (65280, 16)])
def test_the_depth_of_colour_follows_the_brightest_point(brightest, bits):
    xyz = cones()[0]
    las = make_las(xyz, point_format=2, green=np.linspace(0, brightest, len(xyz)).astype(int))
    assert pc3d.info(las)["colour_bits"] == bits


def test_wrong_header_bounds_count_for_nothing(plot):
    content = bytearray(plot.read_bytes())
    struct.pack_into("<6d", content, 179, 1e12, -1e12, 5, 4, 0, 0)
    plot.write_bytes(content)
    result = pc3d.segment(plot)
    assert len(result.trees) == len(TREES) and max(result.chm.shape) < 110


def test_withheld_points_are_passed_through_and_other_flags_count(tmp_path):
    xyz, labels = cones()
    las = make_las(xyz, "1.4", 6, overlap=1, return_number=0, withheld=labels == 1)
    result = pc3d.segment(las, tmp_path)
    assert len(result.trees) == len(TREES) - 1 and not result.labels[labels == 1].any()
    assert (laspy.read(tmp_path / "points.laz").withheld == (labels == 1)).all()


def test_awkward_real_files_are_segmented_or_refused(data, tmp_path, run, capfd):
    refused = []
    for path in sorted((data / "formats").iterdir()):
        assert "unexpected" not in run("info", path).output
        if (done := run("segment", path, "-o", path.name)).exit_code:
            assert "unexpected" not in done.stderr
            refused.append(path.name)
            continue
        written = laspy.read(tmp_path / path.name / "points.laz")
        assert path.suffix == ".ply" or (written.xyz == laspy.read(path).xyz).all()
    assert refused == [
        "pdal__1.2-with-color-clipped.las",
        "pdal__simple-laszip-compressor-version-1.2r0.laz",
    ]
    assert not capfd.readouterr().err
    assert pc3d.info(data / "formats/pdal__mvk-thin.las")["xy_unit"] == "US survey foot"


def patched(path, layout, offset, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


def written_back(path):
    return laspy.read(pc3d.ground(path, path.parent / "out").folder / "points.laz")


@pytest.mark.parametrize("size", [1, 8, 24, 300])
def test_extra_bytes_without_a_description_are_written_back(tmp_path, size):
    las = make_las(cones(density=2)[0])
    las.add_extra_dims([laspy.ExtraBytesParams(f"byte{i}", "u1") for i in range(size)])
    las[f"byte{size - 1}"] = np.arange(len(las)) % 256
    las.vlrs.extract("ExtraBytesVlr")
    las.write(path := tmp_path / "plot.las")
    old, new = (
        cloud.points.array.view("u1").reshape(len(las), -1)[:, 28 : 28 + size]
        for cloud in (las, written_back(path))
    )
    np.testing.assert_array_equal(new, old)


def test_records_keep_long_and_accented_names(tmp_path):
    las = make_las(cones(density=2)[0], "1.4", 6)
    las.vlrs.append(laspy.VLR("u" * 15, 1, "d" * 31, b"abc"))
    las.evlrs = VLRList([laspy.VLR("Foret1", 2, "Hoehe", b"def")])
    las.write(path := tmp_path / "plot.las")
    content = path.read_bytes().replace(b"u" * 15 + b"\0", b"u" * 16)
    content = content.replace(b"d" * 31 + b"\0", b"d" * 32).replace(b"Hoehe", "Höhe".encode())
    path.write_bytes(content.replace(b"Foret1", "Forêt".encode()))
    written = written_back(path)
    assert written.vlrs.get_by_id("u" * 16)[0].description == "d" * 32
    assert written.evlrs.get_by_id("Forêt")[0].description == "Höhe".encode()


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_fields_that_are_described_after_the_points_keep_their_names(tmp_path, suffix):
    las = make_las(cones(density=2)[0], "1.4", 6)
    las.add_extra_dim(laspy.ExtraBytesParams("Reflectance", "f4"))
    las["Reflectance"] = np.arange(len(las))
    las.evlrs = VLRList(las.vlrs.extract("ExtraBytesVlr"))
    las.write(path := tmp_path / f"plot{suffix}")
    assert pc3d.info(path)["extra_fields"] == ["Reflectance"]
    np.testing.assert_array_equal(written_back(path)["Reflectance"], las["Reflectance"])


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_14_with_only_the_older_count_is_read(tmp_path, suffix):
    xyz = cones(density=2)[0]
    path = write_las(tmp_path / f"plot{suffix}", xyz, version="1.4")
    patched(patched(path, "<I", 107, len(xyz)), "<Q", 247, 0)
    assert len(written_back(path)) == len(xyz)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("missing", [1, 2000, 10_000, 55_000])
def test_a_header_that_counts_too_few_points_is_refused(tmp_path, suffix, point_format, missing):
    las = make_las(cones(density=30)[0][:55_000], "1.4", point_format)
    las.evlrs = VLRList([laspy.VLR("someone", 8, "kept", b"def")])
    las.write(path := tmp_path / f"plot{suffix}")
    with pytest.raises(pc3d.Pc3dError, match=r"plot\.la.: the file is unfinished"):
        pc3d.ground(patched(path, "<Q", 247, len(las) - missing))


@pytest.mark.parametrize("padding", [bytes(28 * 100), b"end of file"], ids=["zeros", "text"])
def test_padding_is_not_taken_for_points(tmp_path, padding):
    xyz = cones(density=2)[0]
    path = write_las(tmp_path / "plot.las", xyz)
    path.write_bytes(path.read_bytes() + padding)
    assert len(written_back(path)) == len(xyz)


def test_a_layer_that_claims_gigabytes_is_refused_before_decompression(tmp_path, monkeypatch):
    path = write_las(tmp_path / "plot.laz", cones(density=1)[0], version="1.4", point_format=6)
    first_layer = laspy.read(path).header.offset_to_point_data + 8 + 30 + 4
    started = []
    monkeypatch.setattr(laspy.LasReader, "read_points", lambda *_: started.append(1) or 1 / 0)
    with pytest.raises(pc3d.Pc3dError, match="damaged"):
        pc3d.info(patched(path, "<I", first_layer, 2**31))
    assert not started


@pytest.mark.skipif(
    metadata.version("lazrs").startswith("0.8"), reason="pyproject.toml asks for lazrs 0.9"
)
@pytest.mark.parametrize("point_format", [9, 10])
def test_waveform_fields_of_several_channels_are_unchanged(tmp_path, point_format):
    rng, las = np.random.default_rng(0), make_las(cones(density=2)[0], "1.4", point_format)
    fields = "scanner_channel", "wavepacket_index", "wavepacket_offset", "wavepacket_size", "x_t"
    for name in fields:
        las[name] = rng.integers(0, 4, len(las))
    las.write(path := tmp_path / "plot.las")
    written = written_back(path)
    for name in fields:
        np.testing.assert_array_equal(written[name], las[name])


def test_a_waveform_file_goes_with_its_points(tmp_path, plot):
    path = write_las(tmp_path / "a.las", cones(density=2)[0], version="1.3", point_format=4)
    path.with_suffix(".wdp").write_bytes(b"waveforms")
    pc3d.ground(path, tmp_path / "out")
    assert (tmp_path / "out/points.wdp").read_bytes() == b"waveforms"
    pc3d.ground(plot, tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/points.wdp").exists()
