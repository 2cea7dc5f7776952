import json
import os
import shutil
import subprocess
import sys

import laspy
import numpy as np
import pyproj
import pytest

import pc3d
from pc3d.engine import scan
from pc3d.engine.workspace import WORK_FOLDER, open_workspace
from pc3d.io.inputs import list_inputs
from pc3d.stages.thinning import Thin
from tests.helpers import TREES, cones, contents, make_las, write_las


@pytest.fixture(scope="module")
def merged(survey):
    return pc3d.segment(survey.parent / "merged.laz")


def share_identical(trees, others):
    same = trees.merge(others, on=["x", "y", "height_m", "crown_area_m2", "points"])
    return len(same) / max(len(trees), len(others))


def test_files_a_folder_and_a_vpc_are_one_survey(survey, merged, tmp_path):
    files = sorted(survey.iterdir())
    links = [{"assets": {"data": {"href": os.path.relpath(file, tmp_path)}}} for file in files]
    (tmp_path / "all.vpc").write_text(json.dumps({"features": links}))
    for source in survey, [*files, files[0]], tmp_path / "all.vpc":
        result = pc3d.segment(source, tmp_path / "out", overwrite=True)
        assert result.trees.equals(merged.trees) and (result.labels == merged.labels).all()
    written = [laspy.read(tmp_path / "out/points" / file.name) for file in files]
    assert (np.concatenate([las["treeID"] for las in written]) == merged.labels).all()
    assert pc3d.info(survey)["files"] == 4
    pc3d.segment(files[0], tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/points").exists()


def test_the_real_survey_in_three_forms(data, tmp_path):
    files = sorted((data / "survey").glob("*.laz"))
    parts = [laspy.read(file) for file in files]
    with laspy.open(tmp_path / "merged.laz", "w", header=parts[0].header) as writer:
        for part in parts:
            writer.write_points(part.points)
    first, *others = (
        pc3d.segment(source).trees
        for source in (files, data / "survey/bcts.vpc", tmp_path / "merged.laz")
    )
    assert all(share_identical(first, other) >= 0.995 for other in others)


def test_overlapping_and_empty_files_give_each_tree_once(tmp_path):
    xyz = cones()[0]
    for folder in "ab":
        (tmp_path / folder).mkdir()
    write_las(tmp_path / "a/tile.laz", xyz[xyz[:, 0] < 500_035])
    write_las(tmp_path / "b/tile.las", xyz[xyz[:, 0] > 500_012], version="1.4", point_format=6)
    write_las(tmp_path / "b/empty.laz", xyz[:0], crs="EPSG:2992")
    result = pc3d.segment([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert len(result.trees) == len(TREES)
    names = {file.name for file in (tmp_path / "out/points").iterdir()}
    assert names == {"tile.laz", "tile_2.laz", "empty.laz"}


def test_files_in_different_systems_are_refused(tmp_path):
    for name, crs in ("a", "EPSG:32632"), ("b", None), ("c", "EPSG:32633"):
        write_las(tmp_path / f"{name}.laz", cones()[0], crs=crs)
    with pytest.raises(pc3d.Pc3dError, match=r"a\.laz is in .*32N.*c\.laz is in .*33N"):
        pc3d.segment(tmp_path)
    assert pc3d.segment(tmp_path, crs="EPSG:32632").crs == pyproj.CRS(32632)
    (tmp_path / "c.laz").unlink()
    assert (
        "b.laz, so pc3d uses the system of the other files"
        in pc3d.segment(tmp_path).run["notes"][0]
    )


@pytest.mark.parametrize("fault", ["cut", "garbled"])
def test_a_damaged_file_is_named_and_the_others_finish(survey, tmp_path, run, fault):
    shutil.copytree(survey, tmp_path / "tiles")
    whole = (path := tmp_path / "tiles/part 2.laz").read_bytes()
    path.write_bytes(
        whole[:5000] if fault == "cut" else whole[:3000] + b"\xff" * 90_000 + whole[93_000:]
    )
    done, folder = run("segment", "tiles"), tmp_path / "tiles_pc3d"
    assert done.exit_code == 1 and "part 2.laz" in done.stderr and "Trees" in done.stdout
    stored = json.loads((folder / "run.json").read_text())
    assert not stored["complete"] and "part 2.laz" in (folder / "INCOMPLETE.txt").read_text()
    assert len(list((folder / "points").iterdir())) == 3
    with pytest.raises(pc3d.IncompleteError) as raised:
        pc3d.segment("tiles")
    assert len(raised.value.result.trees) == stored["counts"]["trees"]

    assert "--overwrite" in run("segment", "tiles", "--min-height", 9).stderr
    path.write_bytes(whole)
    assert run("segment", "tiles").exit_code == run("segment", "tiles", "-o", "new").exit_code == 0
    assert contents(folder) == contents(tmp_path / "new")


def failing_after(monkeypatch, count, error):
    calls, process = [], Thin.process_tile

    def counted(*arguments):
        calls.append(1)
        if len(calls) - 1 == count:
            raise error
        return process(*arguments)

    monkeypatch.setattr(Thin, "process_tile", counted)
    return calls


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (OSError(28, "No space left on device"), pc3d.Pc3dError),
        (ZeroDivisionError(), pc3d.IncompleteError),
    ],
)
def test_a_run_goes_on_from_its_finished_tiles(survey, tmp_path, monkeypatch, error, raised):
    options = {"tile_size": 48, "workers": 1}
    total = pc3d.segment(survey, tmp_path / "calm", **options).run["settings"]["tiles"]
    calls = failing_after(monkeypatch, 4, error)
    with pytest.raises(raised):
        pc3d.segment(survey, tmp_path / "out", **options)
    assert (tmp_path / "out/run.json").exists() == (raised is pc3d.IncompleteError)
    # One of them was being written when the power failed.
    first = min((tmp_path / "out" / WORK_FOLDER).glob("tiles-*/*_*"))
    first.write_bytes(first.read_bytes()[:-1])
    monkeypatch.setattr(scan.FileScanner, "_scan", None)
    result = pc3d.segment(survey, tmp_path / "out", **options)
    assert len(calls) == total + 2 and result.run["resumed_tiles"] >= 3
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


@pytest.mark.parametrize("change", ["setting", "input"])
def test_work_from_other_settings_or_inputs_is_not_reused(plot, tmp_path, monkeypatch, change):
    failing_after(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        pc3d.segment(plot, tmp_path / "out", tile_size=30, workers=1)
    if change == "input":
        write_las(plot, cones(TREES[2::2])[0])
    lowest = 20 if change == "setting" else 2
    result = pc3d.segment(plot, tmp_path / "out", tile_size=30, min_height=lowest)
    assert len(result.trees) == 2 and not result.run["resumed_tiles"]


def test_two_runs_do_not_share_a_folder(plot, tmp_path):
    with open_workspace(tmp_path / "out"), pytest.raises(pc3d.Pc3dError, match="another run"):
        pc3d.segment(plot, tmp_path / "out")


def test_small_chunks_and_a_tight_disk_change_nothing(survey, tmp_path, monkeypatch):
    pc3d.segment(survey.parent / "merged.laz", tmp_path / "roomy")
    monkeypatch.setattr(scan, "batch_size_for", lambda size: 7000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 0))
    pc3d.segment(survey.parent / "merged.laz", tmp_path / "tight")
    assert contents(tmp_path / "tight") == contents(tmp_path / "roomy")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and Wine adds its own memory")
def test_the_memory_budget_is_kept(tmp_path):
    xyz = cones(density=160)[0]
    steps = [np.array([48 * (at % 4), 48 * (at // 4), 0]) for at in range(16)]
    make_las(np.concatenate([xyz + step for step in steps])).write(tmp_path / "a.las")
    pc3d.segment(xyz[::10], tmp_path / "warm")  # compiling is not within the budget
    script = (
        "import sys, pc3d\n"
        "pc3d.segment(*sys.argv[1:], memory='520MB', workers=8)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    words = [sys.executable, "-c", script, tmp_path / "a.las", tmp_path / "out"]
    assert 1024 * int(subprocess.run(words, capture_output=True, check=True).stdout) < 520e6
    with pytest.raises(pc3d.Pc3dError, match=r"smaller --tile-size, or allow --memory \d"):
        pc3d.segment(tmp_path / "a.las", memory="0.52 g", tile_size=400)


@pytest.mark.parametrize(("size", "message"), [("800", "its unit"), ("1MB", "at least 500MB")])
def test_a_budget_that_cannot_be_meant_is_refused(plot, size, message):
    with pytest.raises(pc3d.OptionError, match=message):
        pc3d.segment(plot, memory=size)


def test_a_normalised_file_beside_a_raw_one_is_refused(tmp_path):
    write_las(tmp_path / "raw.laz", cones()[0])
    write_las(
        tmp_path / "level.laz", cones(terrain=lambda x, y: 0 * x - 300)[0] + np.array([48, 0, 0])
    )
    with pytest.raises(pc3d.Pc3dError, match=r"level\.laz.*raw\.laz.*normalised"):
        pc3d.segment(tmp_path)


def test_an_input_rewritten_with_its_size_and_time_is_read_again(tmp_path, monkeypatch):
    path = write_las(tmp_path / "plot.las", cones()[0])
    before = path.stat()
    failing_after(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        pc3d.segment(path, tmp_path / "out", tile_size=30, workers=1)
    las = laspy.read(path)
    las.Z[400] += 1  # between the samples of the content
    las.write(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    result = pc3d.segment(path, tmp_path / "out", tile_size=30)
    assert not result.run["resumed_tiles"]


@pytest.mark.parametrize(
    ("link", "path"),
    [
        ("file:///C:/my%20tiles/a.laz", "C:/my tiles/a.laz"),
        ("file://localhost/C:/a.laz", "C:/a.laz"),
        ("file:///tiles/a.laz", "/tiles/a.laz"),
        ("file:/tiles/a.laz", "/tiles/a.laz"),
        ("file://./a.laz", "a.laz"),
    ],
)
def test_a_file_address_in_a_vpc_is_a_path(tmp_path, link, path):
    features = [{"assets": {"data": {"href": link}}}]
    (tmp_path / "all.vpc").write_text(json.dumps({"features": features}))
    assert [cloud.path for cloud in list_inputs(tmp_path / "all.vpc")] == [tmp_path / path]
