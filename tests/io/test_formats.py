import sys

import laspy
import numpy as np
import pytest

import pc3d
from pc3d.io.formats.text import read as read_text_cloud
from tests.helpers import CORNER, TREES, cones

XYZ = cones(density=5)[0].round(3)
SCANS = XYZ[:100], XYZ[100:]


def lines(template, xyz=XYZ):
    return "".join(template.format(*point, row % 200, row) for row, point in enumerate(xyz))


def check_trees(path, folder, xyz=XYZ):
    result = pc3d.segment(path, folder / "out")
    np.testing.assert_allclose(np.sort(result.trees["height_m"]), np.sort(TREES[:, 2]), atol=0.2)
    written = laspy.read(folder / "out/points.laz")
    np.testing.assert_allclose(written.xyz, xyz, atol=1e-3, rtol=0)
    return written


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xyz", lambda: lines("{} {} {}\n")),
        ("a.csv", lambda: "x ,y ,z \n" + lines("{},{},{}\n")),
        ("a.csv", lambda: "X, Y, Z\n" + lines("{}, {}, {}\n")),
        ("a.txt", lambda: "X\tY\tZ\n" + lines("{} {} {}\n")),
        ("a.csv", lambda: "name,N,E,H\n" + lines("p{4},{1},{0},{2}\n")),
        ("a.XYZ", lambda: lines("  {:14.3f}\t{:14.3f}  {:9.3f} \r\n") + "\r\n"),
        ("a.csv", lambda: '"Plot 7\nx,y,z,note\n' + lines('{},{},{},"a, b"\n')),
        ("a.pts", lambda: f"{len(XYZ)}\n" + lines("{} {} {} {}\n")),
        ("a.pts", lambda: "".join(f"{len(xyz)}\n" + lines("{} {} {}\n", xyz) for xyz in SCANS)),
        ("a.txt", lambda: "".join("Strip 2\n# 0.5\n" + lines("{} {} {}\n", xyz) for xyz in SCANS)),
        ("a.txt", lambda: "//X,Y,Z,Intensity\n" + lines("{}, {}, {}, {}\n")),
        ("a.txt", lambda: "# from the scanner\n" + lines("{} {} {}\n").replace(".", ",")),
        ("a.csv", lambda: '\ufeff"X","Y","Z"\n' + lines("{},{},{},\n") + ",,\n"),
        ("a.csv", lambda: "Plot 7\n\nid;Northing;Easting;Elevation (m)\n" + swapped()),
        ("a.csv", lambda: "x,y,z,note\n" + lines("{},{},{},fine\n") + "x,y,z,note\nend\n"),
    ],
)
def test_text_as_people_save_it(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text().encode())
    check_trees(path, tmp_path)


def swapped():
    return lines("{4};{1};{0};{2}\n").replace(".", ",")


def test_text_is_read_in_batches_and_an_error_names_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr("pc3d.io.formats.text._BATCH_CELLS", 30)
    (path := tmp_path / "a.csv").write_text("x,y,z\n" + lines("{},{},{}\n", XYZ[:25]) + "1,2,tall")
    _, batches = read_text_cloud("a.csv", path)
    np.testing.assert_allclose([next(batches)["z"], next(batches)["z"]], XYZ[:20, 2].reshape(2, 10))
    with pytest.raises(pc3d.Pc3dError, match="line 27: z 'tall'"):
        next(batches)


def test_other_columns_are_written_back(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "x,y,z,intensity,class,tilt\n" + lines("{},{},{},{},5,-{}.5\n")
    )
    written, count = check_trees(path, tmp_path), np.arange(len(XYZ))
    assert (written.intensity == count % 200).all() and (written.classification == 5).all()
    assert (written["tilt"] == -count - 0.5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Dear forester,\nhello\n", "not a point cloud"),
        ("x,y,dbh\n1,2,3\n", "needs columns named x, y and z"),
        ("1 2 3\n4 5 6\n7 8", "line 3: a coordinate is missing"),
        ("x,y,z\n1,2,3\n1,5,2,5\n", "line 3"),
        ("x,y,z\n1,2,3\n1,2,tall\n", "line 3: z 'tall' is not a number"),
        ("x,y,z\n1,2,tall\n1,2,3\n", "line 2: z 'tall' is not a number"),
        ("1,2,tall\n1,2,3\n", "line 1: z 'tall' is not a number"),
        ("x,y,z\n1,2,3\n1.5,lost,lost\n4,5,6\n", "line 3: y 'lost' is not a number"),
        ("x,y,z\n1,2,3\nlost,lost,3.5\n4,5,6\n", "line 3: x 'lost' is not a number"),
        ("x,y,z\n1,2,3\n,,3\n4,5,6\nend\n", "line 3: a coordinate is missing"),
        ("x,y,z\n1,2,3\n7,,\n4,5,6\n", "line 3: a coordinate is missing"),
        ("x,y,z\nNA,2,NA\n4,5,6\n", "line 2: a coordinate is missing"),
        ("Plot 7\n1.5 2.5\n1 2 3\n", "line 2: a coordinate is missing"),
        ('x,y,z,a\n1,2,3,b\n1,2,3,"\n4,5,6,"\n7,8,9,b\n', "line 3: a quotation mark"),
        ('x,y,z,a\n1,2,3,b\n1,2,3,"c\n4,5,6,b\n', "line 3: a quotation mark"),
        ("x,y,z,i\n#DIV/0!,2,3,4\n1,2,3,4\n", "line 2: x '#DIV/0!' is not a number"),
        ('x,y,z\n"1,000.5","2,000.5",3\n', "without thousands separators"),
        (lines("9.{4:05} {0} {1} {2}\n", XYZ[:9]), "first column"),
        (lines("{4} {0} {1} {2}\n", XYZ[:9]), "first column counts the rows"),
        ("1.000,5;2.000,5;3\n" * 2, "without thousands separators"),
        ("#DIV/0!,2,3,4\n" + lines("{},{},{},{}\n", XYZ[:9]), "line 1: x '#DIV/0!' is not"),
        ("1 2 3" + " 4" * 300, "the limit is 250"),
    ],
)
def test_faulty_text_is_named_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=f"a.txt.*{message}"):
        pc3d.segment(path)


def write_with_open3d(path, xyz, **keywords):
    open3d = pytest.importorskip("open3d")
    cloud = open3d.t.geometry.PointCloud(xyz)
    cloud.point.colors = np.full((len(xyz), 3), [10, 200, 30], np.uint8)
    plain = path.with_stem("plain")  # on Windows, Open3D garbles an accent in a name
    assert open3d.t.io.write_point_cloud(str(plain), cloud, **keywords)
    return plain.rename(path)


@pytest.mark.parametrize("keywords", [{}, {"write_ascii": True}, {"compressed": True}])
@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_ply_and_pcd(tmp_path, suffix, keywords, capfd):
    xyz = XYZ - CORNER if keywords else XYZ
    path = write_with_open3d(tmp_path / f"forêt łąka{suffix}", xyz, **keywords)
    assert (check_trees(path, tmp_path, xyz).green == 200).all()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(pc3d.Pc3dError, match="cut short"):
        pc3d.segment(path)
    assert capfd.readouterr() == ("", "")


def test_map_coordinates_in_32_bits_are_refused(tmp_path):
    with pytest.raises(pc3d.Pc3dError, match=r"only good to 0\.5 m"):
        pc3d.segment(write_with_open3d(tmp_path / "a.ply", XYZ.astype(np.float32)))


def test_a_claim_is_refused_before_open3d_is_needed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    header = "ply\nformat binary_little_endian 1.0\nelement vertex {}\n{}end_header\n" + "0" * 12
    fields = "".join(f"property float {axis}\n" for axis in "xyz")
    for count, message in (10**12, "no room for"), (1, r'pip install "\.\[open3d\]"'):
        (path := tmp_path / "a.ply").write_text(header.format(count, fields))
        with pytest.raises(pc3d.Pc3dError, match=message):
            pc3d.info(path)


def test_without_pdal_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pdal", None)
    (path := tmp_path / "a.e57").write_text("ASTM-E57")
    with pytest.raises(pc3d.Pc3dError, match="conda install -c conda-forge python-pdal"):
        pc3d.info(path)


def test_headings_alone_are_an_empty_cloud(tmp_path, run):
    (tmp_path / "a.csv").write_text("x,y,z\n")
    assert "has no points" in run("segment", "a.csv").stdout


@pytest.mark.parametrize("header", ["", "x,y,z,\n"])
def test_a_separator_at_the_end_of_each_line_is_no_column(tmp_path, header):
    (path := tmp_path / "a.csv").write_text(header + "1,2,3,\n4,5,6,\n")
    assert [*next(read_text_cloud("a.csv", path)[1])] == ["x", "y", "z"]
