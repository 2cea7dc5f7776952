import json
import stat
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import shapely

import pc3d
from pc3d.io import staging, tables
from pc3d.io.paths import call_pyogrio
from tests.helpers import with_colon, write_layer

OLD = "trees.csv", "plots.csv", "crowns.gpkg", "chm.tif", "points/a.laz"
NEW = "trees.csv", "crowns.gpkg", "chm.tif", "points.laz"


def write(folder, names, overwrite=True, last="run.json", record=None):
    with staging.result_folder(folder, names, overwrite, last=last) as staged:
        for name in names:
            staged.path_for(name).write_text(f"{name} of {names}")
        record = record or {"pc3d_version": "0", "files": names}
        staged.path_for(last).write_text(json.dumps(record))
    return folder


def files_in(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def fail_at_move(monkeypatch, number, error):
    moves, replace = [], Path.replace

    def failing(source, target):
        if source != target:  # as it is in the check for open files
            moves.append(source)
            if len(moves) == number:
                raise error
        return replace(source, target)

    monkeypatch.setattr(staging, "move", failing)


@pytest.mark.parametrize("name", ["crowns.gpkg-wal", "chm.tif.ovr", "points/a.lax"])
def test_sidecars_go_with_their_file(tmp_path, name):
    (write(tmp_path, OLD) / name).write_text("stale")
    (tmp_path / "chm.qml").write_text("my style")
    assert files_in(write(tmp_path, NEW)).keys() == {*NEW, "run.json", "chm.qml"}


def test_the_sidecar_of_a_deleted_file_goes_too(tmp_path):
    (tmp_path / "crowns.gpkg-wal").write_text("stale")
    assert files_in(write(tmp_path, NEW, overwrite=False)).keys() == {*NEW, "run.json"}


@pytest.mark.parametrize("number", range(1, len(OLD) + len(NEW) + 3))
@pytest.mark.parametrize("error", [PermissionError(13, "Access is denied"), KeyboardInterrupt()])
def test_a_swap_that_fails_leaves_the_old_result(tmp_path, monkeypatch, number, error):
    before = files_in(write(tmp_path, OLD))
    fail_at_move(monkeypatch, number, error)
    with pytest.raises((pc3d.Pc3dError, KeyboardInterrupt), match=r"^$|close any program"):
        write(tmp_path, NEW)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("number", [2, len(OLD) + 4])
def test_the_next_run_undoes_a_swap_that_was_killed(tmp_path, monkeypatch, number):
    before = files_in(write(tmp_path, OLD))
    with monkeypatch.context() as killed:
        fail_at_move(killed, number, SystemExit())
        killed.setattr(staging, "_discard", lambda _: None)
        with pytest.raises(SystemExit):
            write(tmp_path, NEW)
    assert not (tmp_path / "run.json").exists()
    with pytest.raises(pc3d.Pc3dError, match="--overwrite"):
        write(tmp_path, NEW, overwrite=False)
    assert before.items() <= files_in(tmp_path).items()
    assert files_in(write(tmp_path, NEW)).keys() == {*NEW, "run.json"}


@pytest.mark.parametrize(
    ("last", "name", "text"),
    [
        ("run.json", "run.json", '{"files": ["thesis.doc"]}'),
        ("run.json", "run.json", '{"pc3d_version": "0", "fil'),
        ("run.json", "chm.tif", "mine"),
        ("run.json", "trees.csv/inside.txt", "mine"),
        ("chips.json", "chips.json", '{"files": ["thesis.doc"]}'),
        ("card.json", "card.json", '{"graphs": {"thesis.doc": ""}}'),
    ],
)
def test_the_files_of_others_are_never_replaced(tmp_path, last, name, text):
    (tmp_path / "thesis.doc").write_text("mine")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    before = files_in(tmp_path)
    with pytest.raises(pc3d.Pc3dError, match=f"{name.split('/')[0]}: .* will not replace"):
        write(tmp_path, NEW, last=last)
    assert files_in(tmp_path) == before


def test_only_pc3ds_records_and_only_names_inside_the_folder_count(tmp_path):
    folder = write(tmp_path / "out", [], record={"pc3d_version": "0", "files": ["../a", "..", ""]})
    (folder / "evaluation.json").write_text('{"files": ["a"]}')
    for path in tmp_path / "a", folder / "a":
        path.write_text("mine")
    write(folder, NEW)
    assert {"a", "out/a", "out/evaluation.json"} <= files_in(tmp_path).keys()


def test_a_new_model_replaces_all_graphs_of_the_old(tmp_path):
    for graph in "a.onnx", "b.onnx":
        write(tmp_path, [graph], last="card.json", record={"pc3d_version": "0", "graphs": [graph]})
    assert files_in(tmp_path).keys() == {"b.onnx", "card.json"}


def test_results_are_staged_with_the_folders_rights(tmp_path):
    with staging.result_folder(tmp_path / "out", [], False) as staged:
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (staged.folder, tmp_path / "out")}
    assert len(modes) == 1


@pytest.mark.parametrize(
    "name", [with_colon("s3:x/a.gpkg"), "new!/a.gpkg", "x.zip!/a!b.shp", "x.zip!/a;b.gpkg"]
)
def test_a_layer_with_an_odd_path_is_a_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).parent.mkdir()
    plain = write_layer(tmp_path / f"plain{Path(name).suffix}", [shapely.Point(1, 2)], plot=["A"])
    for file in list(tmp_path.glob("plain.*")):
        file.rename(Path(name).with_suffix(file.suffix))
    assert not plain.exists() and call_pyogrio(pyogrio.raw.read, name)[3][0] == ["A"]
    written = Path(name).with_stem("new!").with_suffix(".gpkg")
    point = shapely.to_wkb([shapely.Point(1, 2)])
    for append in False, True:
        tables.write_layer(written, "a", "Point", point, {"n": np.ones(1)}, None, append)
    assert call_pyogrio(pyogrio.raw.read, written)[3][0].tolist() == [1, 1]
