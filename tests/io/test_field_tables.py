import numpy as np
import openpyxl
import pyogrio.raw
import pytest
import shapely

import pc3d
from pc3d.io.field_tables import read_table
from pc3d.io.layers import read_layer
from pc3d.io.tables import append_csv


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "stems.csv").write_bytes(text.encode(encoding))
    return read_table(path, [["x", "y"]], ["height_m"])[0]


@pytest.mark.parametrize(
    "text",
    [
        "x,y,height_m\n1234.5,20,7.25\n3,4,\n",
        "\ufeffEasting;Northing;Height (m)\r\n1234,5;20;7,25\r\n3;4;NA\r\n",
        "Plot 7, autumn\n\nid, X ,Y,H\n1, 1234.5, 20, 7.25\n,,,\n2,3,4\nTotal,,,7.25\n",
        'y\tx\theight_cm\n20\t"1.234,5"\t725\n4\t3\t-\n',
        'x,y,height\n"1,234.5",20,"7,25"\nx,y,height\n3,4,n/a',
        "x y h\n1234.5  20 7.25\n3 4 NaN\n",
        'x,y,Tree ht (m),note\n1234.5,20,7.25,"forked,\nand 5"" thick"\n3,4,,a 5" scar\n',
        '"x";"y";"Höhe";"note"\n1234.5;20;7.25;"dead\n"\n3;4;;\n',
        "X,x,y,height,h\n1,1234.5,20,,7.25\n2,3,4,,\n",
        "x,y,height\nm,m,(cm)\n1234.5,20,725\n3,4,\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    table = read(tmp_path, text)
    columns = [table[name] for name in ("x", "y", "height_m")]
    np.testing.assert_allclose(columns, [[1234.5, 3], [20, 4], [7.25, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no usable columns; it needs the columns .x, y"),
        ("", "the file is empty"),
        ("x,y\n1,2\n3,\n", "line 3: y is missing"),
        ("x,y,h\n1,2,tall\n", "line 2: h 'tall' is not a number"),
        ("x,y\n1,5,2,5\n", "line 2: there are more values than headings"),
        ('x,y\n"1,234",2\n', "thousands or decimals"),
        ("x;y\n830,5;2\n1.250;2\n", "line 3: x '1.250' has a point that could mark thousands"),
        ("x;y\n1.250;2\n830;2\n", "line 2: x '1.250' has a point that could mark thousands"),
        ("x,y,h\n1,2,inf\n", "line 2: h 'inf' is not a finite number"),
        ("x,y\nE12,N34\n", "line 2: x 'E12' is not a number"),
        ("x,y\n1.2.3,2\n", "not a number"),
        ("x,y,h,h\n1,2,3,4\n", "two columns are named 'h'"),
        ('x,y,note\n1,2,a\n3,4,"b\n5,6,c\n', "line 3: a quotation mark"),
        ('x,y,note,h\n1,2,"a,9', "line 2: a quotation mark"),
        ('x;y;note\n1;2;a\n3;4;"\n5;6;"\n7;8;b\n', "line 3: a quotation mark"),
        ('x,y,a,b,c\n1,2,"\n3,4,"\n', "line 2: a quotation mark"),
        ('x,y,a,b,h\n1,2,",",9\n', "line 2: a quotation mark"),
        pytest.param('x,y,a\n1,2,"\n' + "3,4,b\n" * 30_000, "line 2: a quotation", id="long"),
    ],
)
def test_a_faulty_table_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(pc3d.Pc3dError, match=message):
        read(tmp_path, text)


def test_a_spreadsheet_gives_what_its_csv_would(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet()
    for row in ["Plot 7"], [], ["Plot", "Easting", "Y", "DBH (mm)"], [7, 1.234, "20,5", 250], []:
        sheet.append(row)
    sheet.append(["=A", 3, 4, "31 cm"])
    sheet["A6"].data_type = "s"
    book.save(tmp_path / "stems.xlsx")
    table, _ = read_table(tmp_path / "stems.xlsx", [["x", "y"]], ["dbh_cm", "plot_id"])
    assert {name: values.tolist() for name, values in table.items()} == {
        "x": [1.234, 3],
        "y": [20.5, 4],
        "dbh_cm": [25, 31],
        "plot_id": ["7", "=A"],
    }
    (tmp_path / "stems.xlsx").write_text("x,y")
    with pytest.raises(pc3d.Pc3dError, match="not a spreadsheet"):
        read_table(tmp_path / "stems.xlsx", [["x", "y"]])


def test_three_decimals_are_not_taken_for_thousands(tmp_path):
    table = read(tmp_path, "x;y;h\n1.250;1.250;7,5\n12.125;830;8\n0;2.5;9\n")
    assert table["x"].tolist() == [1.25, 12.125, 0] and table["y"].tolist() == [1.25, 830, 2.5]


def test_a_row_that_lacks_only_its_file_is_refused(tmp_path):
    (path := tmp_path / "labels.csv").write_text("file,species,note\na.png,oak,\n,,a remark\n")
    table, notes = read_table(path, [["file", "species"]])
    assert table["file"].tolist() == ["a.png"] and "left out for lack of a file: line 3" in notes[1]
    path.write_text("file,species\na.png,oak\n,ash\n")
    with pytest.raises(pc3d.Pc3dError, match="line 3: file is missing"):
        read_table(path, [["file", "species"]])


def test_another_encoding_matters_only_where_it_is_read(tmp_path):
    text = "x,y,z,note\n1,2,3,Höhe\n"
    assert read(tmp_path, text, "cp1252")["y"].tolist() == [2]
    assert pc3d.info(tmp_path / "stems.csv")["points"] == 1
    with pytest.raises(pc3d.Pc3dError, match="save it as 'CSV UTF-8'"):
        read(tmp_path, text, "utf-16")
    with pytest.raises(pc3d.Pc3dError, match="save it as 'CSV UTF-8'"):
        pc3d.info(tmp_path / "stems.csv")


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="the limit is 5,000"):
        read(tmp_path, "x,y" + ",a" * 6000)


def layer_of(tmp_path, text, wanted=("height_m",), named=()):
    (path := tmp_path / "a.csv").write_text(text, encoding="utf-8")
    return read_layer(path, wanted, (), named=named)


def test_the_notes_say_which_column_served_as_what(tmp_path):
    text = "Rechts,y,H,Wuchs (dm),Art\n1,2,3,250,fir\n"
    layer = layer_of(tmp_path, text, named=[("x", "Rechts"), ("height_m", "Wuchs (dm)")])
    assert layer.columns["height_m"].tolist() == [25]
    assert (
        "'Rechts' as x, y, 'Wuchs (dm)' as height_m. It does not use 'H', 'Art'" in layer.notes[0]
    )
    with pytest.raises(pc3d.Pc3dError, match="names 'Top', but the file's columns are x, y"):
        layer_of(tmp_path, "x,y\n1,2\n", named=[("height_m", "Top")])


@pytest.mark.parametrize("heading", ["Height 2019", "ht_field", "Gesamthöhe"])
def test_a_column_that_may_hold_heights_is_not_passed_over(tmp_path, heading):
    text = f"x,y,crown base height,{heading}\n1,2,3,20\n"
    with pytest.raises(pc3d.Pc3dError, match=f"'{heading}' may hold the trees' heights"):
        layer_of(tmp_path, text)
    assert "height_m" not in layer_of(tmp_path, text, named=[("height_m", "")]).columns


def test_every_row_is_kept_or_named(tmp_path):
    rows = "A\xa01,1,1", "Mean,7,3", "lost,,", "B,2,5", "Mean,1.5,3", "Total,3,6", "Sum,,"
    layer = layer_of(tmp_path, "\n".join(["plot,x,y", *rows]), ["plot_id"])
    assert layer.columns["plot_id"].tolist() == ["A 1", "Mean", "B"]
    assert layer.notes[1:] == [
        "In a.csv, 1 row is left out for lack of coordinates: line 4.",
        "In a.csv, 3 rows are left out as a total or a mean: line 6, line 7, line 8.",
    ]


@pytest.mark.parametrize(
    ("file", "field", "names", "options"),
    [
        ("a.kml", "Name", ["South", "North"], {"driver": "KML"}),
        ("a.gpkg", "plot_id", [2, 105], {"FID": "plot_id"}),
        ("a.gpkg", "fid", [2, 105], {}),
        ("a.shp", "Abteilung", ["7a", "7b"], {}),
        ("a.gpkg", "compartment", [12, 7], {}),
    ],
)
def test_a_layer_keeps_its_names(tmp_path, file, field, names, options):
    wkb = shapely.to_wkb(shapely.box([0, 1], 0, [1, 2], 1))
    values = [np.array(names, object if isinstance(names[0], str) else int)]
    keywords = {"geometry_type": "Polygon", "crs": "EPSG:4326", **options}
    pyogrio.raw.write(tmp_path / file, wkb, values, [field], **keywords)
    layer = read_layer(tmp_path / file, ["plot_id"], ())
    assert layer.columns["plot_id"].tolist() == [*map(str, names)] and not layer.others


def test_a_feature_without_a_shape_is_named(tmp_path):
    wkb = shapely.to_wkb([shapely.Point(1, 2), None])
    pyogrio.raw.write(tmp_path / "a.gpkg", wkb, [], [], geometry_type="Point", crs="EPSG:4326")
    assert "lack of a shape: feature 2" in read_layer(tmp_path / "a.gpkg", (), ()).notes[0]


def test_a_carriage_return_stays_inside_its_cell(tmp_path):
    append_csv(path := tmp_path / "a.csv", {"=name": np.array(["a\r=1+1", "b"], object)})
    assert path.read_bytes() == b'\'=name\n"a\r=1+1"\nb\n'


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("min_height = 3", "utf-16", "not in UTF-8; save it as UTF-8"),
        ('method = "watershd"\nwindow = 3', "utf-8", "--method must be one of .* not 'watershd'"),
        ('methd = "watershed"\nwindow = 3', "utf-8", "no option 'methd'"),
        ('columns = "tall=Top"', "utf-8", "--columns needs pairs"),
    ],
)
def test_a_faulty_settings_file_is_named_with_its_cause(tmp_path, text, encoding, message):
    (path := tmp_path / "a.toml").write_text(text, encoding=encoding)
    with pytest.raises(pc3d.Pc3dError, match=f"a.toml: .*{message}"):
        pc3d.segment(np.zeros((1, 3)), config=path)
