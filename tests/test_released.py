"""Results, settings and models that a released version wrote must still open.

tests/methods/test_format1.py also scores the released segmenter against labelled points.
"""

import json
import shutil
import tomllib

import pandas as pd
import pytest
from scipy.spatial import KDTree

import pc3d
from pc3d.io.results import StoredResult, read_evaluation_record

REMOVED = object()


@pytest.fixture
def released(data):
    return data / "released/format1"


@pytest.fixture
def result(released, tmp_path):
    """A copy of the released result that a test may change."""
    (tmp_path / "result").mkdir()
    for path in (released / "result").iterdir():
        shutil.copyfile(path, tmp_path / "result" / path.name)
    return tmp_path / "result"


def read_json(path):
    return json.loads(path.read_bytes())


def change(path, keys, value):
    """Set or remove the value at keys such as "detected.min" in a JSON file."""
    content = parent = read_json(path)
    *parents, last = (int(key) if key.isdigit() else key for key in keys.split("."))
    for key in parents:
        parent = parent[key]
    if value is REMOVED:
        del parent[last]
    else:
        parent[last] = value
    path.write_text(json.dumps(content))


def error_of(job, *arguments):
    with pytest.raises(pc3d.Pc3dError) as raised:
        job(*arguments)
    (line,) = str(raised.value).splitlines()
    return line


def errors_of_every_reader(folder, released):
    return {
        error_of(pc3d.report, folder),
        error_of(pc3d.view, folder),
        error_of(pc3d.evaluate, folder, released / "stand/forest.reference.csv"),
        error_of(pc3d.compare, folder, released / "photo/forest.laz"),
    }


def test_the_result_has_its_trees_crowns_and_points(released):
    stored = StoredResult.read(released / "result")
    trees = stored.trees()
    assert len(trees) == 41 and trees["height_m"].max() == pytest.approx(31.18, abs=0.01)
    assert trees["species"].value_counts().to_dict() == stored.run["labels"]["species"]
    areas = [crown.area for crown in stored.crowns(trees["tree_id"].to_numpy())]
    assert areas == pytest.approx(trees["crown_area_m2"], abs=0.05)
    assert sum(map(len, stored.points())) == 40_626 and stored.frame.crs.to_epsg() == 32632


def test_the_result_gets_its_report(released, tmp_path):
    report = pc3d.report(released / "result", tmp_path / "report.html")
    page = report.path.read_text("utf-8")
    assert not report.notes  # so the orthophoto was found
    assert all(text in page for text in ("40,626", "31.2 m", "pc3d 0.2.0", "forest.reference.csv"))


def test_the_result_scores_as_it_did(released):
    evaluation = pc3d.evaluate(released / "result", released / "stand/forest.reference.csv")
    stored = read_evaluation_record(released / "result")
    for key in stored.keys() - {"pc3d_version", "reference_file", "frame", "files"}:
        assert evaluation.scores[key] == stored[key], key
    matches = pd.read_csv(released / "result/matches.csv")
    pd.testing.assert_frame_equal(evaluation.matches, matches, check_dtype=False)


def test_the_result_compares_as_its_cloud_did(released, result):
    change(result / "run.json", "settings.model", str(released / "segmenter"))  # it was relative
    scores = pc3d.compare(result, released / "photo/forest.laz").scores
    stored = read_json(released / "comparison/comparison.json")
    for key in "trees_first", "trees_second", "matched":
        assert scores[key] == pytest.approx(stored[key], abs=2), key


def test_the_comparison_gets_its_report(released, tmp_path):
    page = pc3d.report(released / "comparison", tmp_path / "report.html").path.read_text("utf-8")
    assert "39 canopy trees one for one" in page and "14,400 cells" in page
    assert "40,626" in page and "43,178" in page


@pytest.mark.parametrize(("side", "count"), [("first", 41), ("second", 38)])
def test_each_side_of_the_comparison_scores_as_a_result(released, side, count):
    reference = released / "stand/forest.reference.csv"
    scores = pc3d.evaluate(released / "comparison" / side, reference).scores
    assert scores["found"] == count and scores["f1"] > 0.8


def test_the_settings_file_is_applied(released):
    settings = tomllib.loads((released / "settings.toml").read_text())
    result = pc3d.segment(released / "stand/forest.laz", config=released / "settings.toml")
    assert settings.items() <= result.run["settings"].items() and len(settings) == 3


def test_the_segmenter_and_the_species_model_give_the_stored_trees(released):
    models = {"model": released / "segmenter", "species": released / "species"}
    ortho = released / "stand/forest.tif"
    trees = pc3d.segment(released / "stand/forest.laz", ortho=ortho, **models).trees
    stored = pd.read_csv(released / "result/trees.csv")
    distance, nearest = KDTree(trees[["x", "y"]]).query(stored[["x", "y"]])
    assert len(trees) == pytest.approx(len(stored), abs=2) and (distance < 1).mean() > 0.9
    assert (trees["species"].to_numpy()[nearest] == stored["species"]).mean() > 0.9


def test_the_crown_model_improves_the_crowns_of_its_site(data, released):
    plot = data / "plots/boxes/TEAK_052"
    options = {"ortho": f"{plot}.tif", "method": "watershed", "health": "none"}

    def f1(crowns):
        result = pc3d.segment(f"{plot}.laz", crowns=crowns, **options)
        return pc3d.evaluate(result, f"{plot}.reference.csv").scores["f1"]

    assert f1(released / "crowns") > f1("none") + 0.05


def test_a_result_of_the_first_version_scores_the_same(released, result):
    reference = released / "stand/forest.reference.laz"
    expected = pc3d.evaluate(result, reference).scores
    run = read_json(result / "run.json")
    keys = "pc3d_version", "command", "date", "input", "settings", "detected", "counts", "files"
    (result / "run.json").write_text(json.dumps({key: run[key] for key in keys}))
    assert pc3d.evaluate(result, reference).scores == expected
    assert StoredResult.read(result).frame.crs.to_epsg() == 32632


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        ("command", REMOVED, "command"),
        ("settings", REMOVED, "settings"),
        ("counts.trees", REMOVED, "trees"),
        ("detected.min", REMOVED, "min"),
        ("frame.z_unit", REMOVED, "z_unit"),
        ("inputs.0.output", REMOVED, "output"),
        ("imagery.pictures.0.bands", REMOVED, "bands"),
        ("counts", [41], "counts"),
        ("detected.area", "large", "area"),
        ("detected.max", [1], "max"),
        ("failed", None, "failed"),
        ("frame.wkt", "nonsense", "coordinate system"),
    ],
)
def test_every_reader_gives_one_error_for_a_changed_key(released, result, keys, value, cause):
    change(result / "run.json", keys, value)
    (error,) = errors_of_every_reader(result, released)
    file, _, message = error.partition(": ")
    assert file == str(result / "run.json") and cause in message


@pytest.mark.parametrize("content", [b"", b'{"command": "segm', b"[]", b"\xff\xfe\xfd"])
def test_every_reader_gives_one_error_for_a_damaged_record(released, result, content):
    (result / "run.json").write_bytes(content)
    (error,) = errors_of_every_reader(result, released)
    assert error.startswith(f"{result / 'run.json'}: ")


def test_every_reader_points_from_a_simulation_to_its_cloud(released, tmp_path):
    shutil.copyfile(released / "stand/run.json", tmp_path / "run.json")
    (error,) = errors_of_every_reader(tmp_path, released)
    assert str(tmp_path / "forest.laz") in error


@pytest.mark.parametrize(
    ("name", "value"), [("method", "unknown"), ("method", []), ("bandwidth", "wide"), ("dtm", 3)]
)
def test_compare_names_the_file_of_a_faulty_setting(released, result, name, value):
    change(result / "run.json", f"settings.{name}", value)
    error = error_of(pc3d.compare, result, released / "photo/forest.laz")
    file, _, message = error.partition(": ")
    assert file == str(result / "run.json") and name in message


@pytest.mark.parametrize(
    ("keys", "value"),
    [("by_layer.canopy.f1", REMOVED), ("ranking", [{"f1": 1}]), ("frame.wkt", "nonsense")],
)
def test_a_changed_evaluation_is_named(result, keys, value):
    change(result / "evaluation.json", keys, value)
    assert error_of(read_evaluation_record, result).startswith(f"{result / 'evaluation.json'}: ")
