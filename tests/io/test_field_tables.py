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
    found = [table[name] for name in ("x", "y", "height_m")]
    np.testing.assert_allclose(found, [[1234.5, 3], [20, 4], [7.25, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no usable columns: it needs x, y"),
        ("x,y\n1,2\n3,\n", "line 3: y '' is missing"),
        ("x,y,h\n1,2,tall\n", "line 2: h 'tall' is not a number"),
        ("x,y\n1,5,2,5\n", "line 2: more values than headings"),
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


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="the limit is 5,000"):
        read(tmp_path, "x,y" + ",a" * 6000)
