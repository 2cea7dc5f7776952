import json
import shutil

import pytest

import pc3d
from pc3d.reporting.page.formatting import strip_folders


def test_only_its_own_report_is_replaced_unasked(run, five_trees):
    assert "report.html" in run("report", five_trees).stdout
    first = (five_trees / "report.html").read_bytes()
    assert (
        run("report", five_trees).exit_code == 0
        and (five_trees / "report.html").read_bytes() == first
    )
    assert [run("report", five_trees, "-o", "sent.html").exit_code for _ in range(2)] == [0, 1]
    (five_trees / "report.html").write_text("mine")
    assert "--overwrite" in run("report", five_trees).stderr
    assert (five_trees / "report.html").read_text() == "mine"
    assert run("report", five_trees, "--overwrite").exit_code == 0
    assert (
        "input" in run("report", five_trees, "-o", five_trees / "trees.csv", "--overwrite").stderr
    )


@pytest.mark.parametrize("is_own", [True, False])
def test_new_results_remove_a_stale_report(five_trees, plot, is_own):
    path = pc3d.report(five_trees).path
    if not is_own:
        path.write_text("mine")
    pc3d.segment(plot, five_trees, overwrite=True, method="watershed")
    assert path.exists() != is_own


def test_no_folder_is_named(five_trees, shared_five_trees):
    stored = json.loads((five_trees / "run.json").read_text())
    stored["failed"] = [r"C:\My private files\b.laz: the file is empty"]
    stored["settings"] |= {"dtm": "/srv/private/dtm.tif", "scheduler": "tcp://private:8786"}
    (five_trees / "run.json").write_text(json.dumps(stored))
    text = pc3d.report(five_trees).path.read_text("utf-8")
    assert "private" not in text and str(shared_five_trees.parent) not in text
    assert "incomplete" in text and "Missing: b.laz: the file is empty" in text


def test_sentences_lose_only_their_folders():
    lines = ["At 3 points/m2, see /a/b/c.tif (and ../d/e.tif).", "x y/f.laz is odd."]
    assert strip_folders(lines, {"input": "x y/f.laz"}) == [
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
        result = run(command, folder)
        (line,) = result.stderr.splitlines()
        assert result.exit_code == 1 and cause in line


@pytest.mark.parametrize("name", ["run.json", "trees.csv", "crowns.gpkg", "chm.tif", "points.laz"])
def test_a_damaged_file_is_named_and_nothing_is_written(run, five_trees, name):
    (five_trees / name).write_text("nonsense")
    before, result = {*five_trees.iterdir()}, run("report", five_trees)
    (line,) = result.stderr.splitlines()
    assert name in line and "unexpected" not in line and {*five_trees.iterdir()} == before
