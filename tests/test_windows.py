"""What only Windows can show. `make test-windows` runs these tests under Wine."""

import contextlib
import json
import os
import subprocess
import sysconfig
import threading
from pathlib import Path

import pytest

import pc3d
from pc3d.engine.workspace import WORK_FOLDER
from pc3d.stages.thinning import Thin
from tests.helpers import TREES, contents

_winapi = pytest.importorskip("_winapi", reason="needs Windows")


def hold(path, sharing=0):
    """Open a file as Excel does, and return what closes it. Sharing 1 lets others read."""
    handle = _winapi.CreateFile(
        str(path), _winapi.GENERIC_READ, sharing, 0, _winapi.OPEN_EXISTING, 0, 0
    )
    closer = contextlib.ExitStack()
    closer.callback(_winapi.CloseHandle, handle)
    return closer


def cmd(line, folder):
    """Type a line into cmd.exe, with the installed pc3d.exe on the path."""
    path = f"{sysconfig.get_path('scripts')};{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    return subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True)


@pytest.mark.parametrize(("name", "sharing"), [("trees.csv", 1), ("chm.tif", 0), ("run.json", 0)])
def test_an_open_result_file_is_named_before_any_work(plot, tmp_path, monkeypatch, name, sharing):
    before = contents(pc3d.segment(plot, tmp_path / "out").folder)
    monkeypatch.setattr(Thin, "process_tile", None)
    message = f"{name}: .*close any program"
    with hold(tmp_path / "out" / name, sharing), pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(plot, tmp_path / "out", overwrite=True, min_height=20)
    assert contents(tmp_path / "out") == before


def test_a_result_file_that_is_opened_during_the_job_costs_no_work(plot, tmp_path):
    folder = pc3d.segment(plot, tmp_path / "out").folder
    before, held = contents(folder), []

    def open_in_excel(stage, _):
        held.extend([hold(folder / "trees.csv", 1)] if stage == "Writing" and not held else [])

    with pc3d.watching(open_in_excel), pytest.raises(pc3d.Pc3dError, match="close any program"):
        pc3d.segment(plot, folder, overwrite=True, min_height=20)
    held[0].close()
    assert before.items() <= contents(folder).items()
    result = pc3d.segment(plot, folder, overwrite=True, min_height=20)
    assert result.run["resumed_tiles"] == 1 and len(result.trees) == 2
    assert not list(folder.glob(".*"))


def test_a_virus_scanner_that_opens_every_new_file_is_waited_for(plot, tmp_path, monkeypatch):
    replace, scanned = os.replace, set()

    def scan_and_replace(source, target):
        if Path(source).is_file() and source not in scanned:
            scanned.add(source)
            threading.Timer(0.05, hold(source, 1).close).start()
        replace(source, target)

    monkeypatch.setattr(os, "replace", scan_and_replace)
    assert len(pc3d.segment(plot, tmp_path / "out").trees) == len(TREES) and len(scanned) > 7


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.gpkg", "a.tif", "plot.laz"])
def test_an_input_that_another_program_has_locked_is_named(plot, tmp_path, name):
    (tmp_path / name).touch()
    options = {} if name == plot.name else {"dtm" if ".tif" in name else "plots": tmp_path / name}
    with hold(tmp_path / name), pytest.raises(pc3d.Pc3dError, match=f"{name}: .*another program"):
        pc3d.segment(plot, tmp_path / "out", **options)


def test_a_result_keeps_no_file_open(plot, tmp_path):
    result = pc3d.segment(plot, tmp_path / "out")
    assert result.labels.any() and len(result.crowns) and result.chm.read().size
    pc3d.segment(plot, tmp_path / "out", overwrite=True)
    plot.unlink()
    assert not ((tmp_path / "out").rename(tmp_path / "moved") / WORK_FOLDER).exists()


def test_cmd_with_wildcards_a_code_page_and_a_name_that_it_lacks(plot, tmp_path):
    (tmp_path / "tiles [2024]").mkdir()
    plot.rename(tmp_path / "tiles [2024]/łąka.laz")
    done = cmd(r'pc3d segment "tiles [2024]\*.LAZ" > log.txt', tmp_path)
    assert done.returncode == 0, done.stderr
    assert r"\u0142\u0105ka_pc3d" in (tmp_path / "log.txt").read_text("cp1252")
    assert (tmp_path / "łąka_pc3d/trees.csv").exists()


def test_a_vpc_with_drive_letters_and_backslashes(survey, tmp_path):
    files = sorted(survey.iterdir())
    links = files[0].as_uri(), f"file://{files[1]}", str(files[2]), files[3].as_posix()
    features = [{"assets": {"data": {"href": link}}} for link in links]
    (tmp_path / "all.vpc").write_text(json.dumps({"features": features}))
    survey = pc3d.info(tmp_path / "all.vpc")
    assert survey["files"] == 4 and not survey["failed"]


def test_a_path_that_is_too_long_is_named(plot, tmp_path, monkeypatch):
    """Wine, and Windows with long paths turned on, have no limit, so the test supplies it."""
    make_folder = os.mkdir

    def limited(path, *arguments):
        if len(str(path)) > 247:
            raise OSError(None, "The filename or extension is too long", str(path), 206)
        make_folder(path, *arguments)

    monkeypatch.setattr(os, "mkdir", limited)
    with pytest.raises(pc3d.Pc3dError, match="too long for Windows"):
        pc3d.segment(plot, tmp_path / ("a" * (220 - len(str(tmp_path)))))


def test_an_input_is_known_by_another_spelling(plot, tmp_path):
    cloud = pc3d.segment(plot, tmp_path / "out").folder / "points.laz"
    with pytest.raises(pc3d.Pc3dError, match="would replace this input"):
        pc3d.segment(str(cloud).upper(), tmp_path / "Out", overwrite=True)
