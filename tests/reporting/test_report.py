import json
import shutil

import pytest

import pc3d
from pc3d.reporting.page.wording import without_folders


def test_only_its_own_report_is_replaced_unasked(run, five):
    assert "report.html" in run("report", five).stdout
    first = (five / "report.html").read_bytes()
    assert run("report", five).exit_code == 0 and (five / "report.html").read_bytes() == first
    assert [run("report", five, "-o", "sent.html").exit_code for _ in range(2)] == [0, 1]
    (five / "report.html").write_text("mine")
    assert "--overwrite" in run("report", five).stderr
    assert (five / "report.html").read_text() == "mine"
    assert run("report", five, "--overwrite").exit_code == 0
    assert "input" in run("report", five, "-o", five / "trees.csv", "--overwrite").stderr


@pytest.mark.parametrize("is_own", [True, False])
def test_new_results_remove_a_stale_report(five, plot, is_own):
    path = pc3d.report(five).path
    if not is_own:
        path.write_text("mine")
    pc3d.segment(plot, five, overwrite=True, method="watershed")
    assert path.exists() != is_own


def test_no_folder_is_named(five, five_once):
    stored = json.loads((five / "run.json").read_text())
    stored["failed"] = [r"C:\My private files\b.laz: the file is empty"]
    stored["settings"] |= {"dtm": "/srv/private/dtm.tif", "scheduler": "tcp://private:8786"}
    (five / "run.json").write_text(json.dumps(stored))
    text = pc3d.report(five).path.read_text("utf-8")
    assert "private" not in text and str(five_once.parent) not in text
    assert "incomplete" in text and "Missing: b.laz: the file is empty" in text


def test_sentences_lose_only_their_folders():
    lines = ["At 3 points/m2, see /a/b/c.tif (and ../d/e.tif).", "x y/f.laz is odd."]
    assert without_folders(lines, {"input": "x y/f.laz"}) == [
        "At 3 points/m2, see c.tif (and e.tif).",
        "f.laz is odd.",
    ]


def test_an_orthophoto_that_has_moved(pictured, tmp_path):
    ortho = shutil.copy(pictured / "forest.tif", tmp_path / "photo.tif")
    options = {"method": "watershed", "health": "none", "crowns": "none"}
    folder = pc3d.segment(pictured / "forest.laz", tmp_path / "a/b", ortho=ortho, **options).folder
    ortho.rename(tmp_path / "other.tif")
    (note,) = pc3d.report(folder).notes
    assert "--ortho" in note and "Orthophoto" not in (folder / "report.html").read_text("utf-8")
    assert not pc3d.report(folder, ortho=tmp_path / "other.tif").notes
    (tmp_path / "other.tif").rename(tmp_path / "a/photo.tif")
    assert '"Orthophoto"' in pc3d.report(folder).path.read_text("utf-8")


@pytest.mark.parametrize("command", ["report", "view"])
def test_folders_without_trees_are_refused(run, plot, tmp_path, command):
    pc3d.ground(plot, tmp_path / "terrain")
    causes = {"terrain": "pc3d ground", "nowhere": "no such", plot: "a file", ".": "run.json"}
    for folder, cause in causes.items():
        done = run(command, folder)
        (line,) = done.stderr.splitlines()
        assert done.exit_code == 1 and cause in line


@pytest.mark.parametrize("name", ["run.json", "trees.csv", "crowns.gpkg", "chm.tif", "points.laz"])
def test_a_damaged_file_is_named_and_nothing_is_written(run, five, name):
    (five / name).write_text("nonsense")
    before, done = {*five.iterdir()}, run("report", five)
    (line,) = done.stderr.splitlines()
    assert name in line and "unexpected" not in line and {*five.iterdir()} == before
