import numpy as np
import openpyxl
import pytest

import pc3d
from pc3d.io.field_tables import read_table


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "stems.csv").write_bytes(text.encode(encoding))
    return read_table(path, [["x", "y"]], ["height_m"])


@pytest.mark.parametrize(
    "text",
    [
        "x,y,height_m\n1234.5,20,7.25\n3,4,\n",
        "\ufeffEasting;Northing;Height (m)\r\n1234,5;20;7,25\r\n3;4;NA\r\n",
        "Plot 7, autumn\n\nid, X ,Y,H\n1, 1234.5, 20, 7.25\n,,,\n2,3,4\nTotal,,,7.25\n",
        'y\tx\theight_cm\n20\t"1.234,5"\t725\n4\t3\t-\n',
        'x,y,height\n"1,234.5",20,"7,25"\nx,y,height\n3,4,n/a',
        "x y h\n1234.5  20 7.25\n3 4 NaN\n",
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
        ("x,y\nE12,N34\n", "line 2: x 'E12' is not a number"),
        ("x,y\n1.2.3,2\n", "not a number"),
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
    table = read_table(tmp_path / "stems.xlsx", [["x", "y"]], ["dbh_cm", "plot_id"])
    assert {name: values.tolist() for name, values in table.items()} == {
        "x": [1.234, 3],
        "y": [20.5, 4],
        "dbh_cm": [25, 31],
        "plot_id": ["7", "=A"],
    }
    (tmp_path / "stems.xlsx").write_text("x,y")
    with pytest.raises(pc3d.Pc3dError, match="not a spreadsheet"):
        read_table(tmp_path / "stems.xlsx", [["x", "y"]])


def test_a_row_that_lacks_only_its_file_is_refused(tmp_path):
    (path := tmp_path / "labels.csv").write_text("file,species,note\na.png,oak,\n,,a remark\n")
    assert read_table(path, [["file", "species"]])["file"].tolist() == ["a.png"]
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
