"""With real scheduler, worker and client processes, on loopback."""

import json
import shutil
import subprocess
import sys
import time

import pytest

import pc3d
from pc3d.engine import cluster
from pc3d.engine.workspace import WORK_FOLDER
from tests.helpers import contents

distributed = pytest.importorskip("distributed")

TILE = 20  # so that there are many


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self.start(
            *("-m", "dask", "scheduler", "--host", "127.0.0.1", "--port", "0", "--no-dashboard"),
            *("--dashboard-address", "127.0.0.1:0", "--scheduler-file", file),
        )
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, *words, **keywords):
        keywords.setdefault("stderr", subprocess.DEVNULL)
        command = [sys.executable, *map(str, words)]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, text=True, **keywords))
        return self.processes[-1]

    def add_worker(self, **keywords):
        words = "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"
        return self.start("-m", "dask", "worker", self.address, *words, **keywords)

    def segment(self, source, folder):
        """Start a client, and wait until some tiles are finished."""
        words = "-o", folder, "--scheduler", self.address, "--tile-size", TILE
        client = self.start("-m", "pc3d", "segment", source, *words, stderr=subprocess.PIPE)
        until(lambda: len(list(folder.glob(f"{WORK_FOLDER}/tiles-*/*_*"))) > 5 or client.poll())
        return client


@pytest.fixture
def dask(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        started.start_scheduler()
        yield started
    finally:
        for process in started.processes:
            process.kill()
            process.communicate()


@pytest.fixture(scope="module")
def calm(survey, tmp_path_factory):
    return contents(pc3d.segment(survey, tmp_path_factory.mktemp("calm"), tile_size=TILE).folder)


def test_workers_give_what_threads_do_and_the_client_reads_no_points(
    dask, survey, calm, tmp_path, run, monkeypatch
):
    dask.add_worker()
    monkeypatch.setattr("laspy.LasReader", None)
    monkeypatch.setattr("pc3d.engine.store.read_into", None)
    monkeypatch.setattr("pc3d.engine.point_labels.read_into", None)
    shutil.copytree(survey, tmp_path / "tiles")  # a path that holds only in the client's folder
    file = dask.folder / "scheduler.json"
    assert not run("segment", "tiles", "--scheduler", file, "--tile-size", TILE).exit_code
    assert contents(tmp_path / "tiles_pc3d") == calm


def test_a_worker_is_killed(dask, survey, calm, tmp_path):
    worker = dask.add_worker()
    client = dask.segment(survey, tmp_path)
    worker.kill()
    assert not (tmp_path / "run.json").exists()
    dask.add_worker()
    assert client.wait(90) == 0 and contents(tmp_path) == calm


def test_the_client_is_killed_and_started_again(dask, survey, calm, tmp_path):
    dask.add_worker()
    (client := dask.segment(survey, tmp_path)).kill()
    client.wait()
    assert not list(tmp_path.glob("[!.]*"))
    assert dask.segment(survey, tmp_path).wait(90) == 0 and contents(tmp_path) == calm
    assert json.loads((tmp_path / "run.json").read_text())["resumed_tiles"] > 5


def test_the_scheduler_is_killed_and_threads_finish_the_job(dask, survey, calm, tmp_path):
    dask.add_worker()
    client = dask.segment(survey, tmp_path)
    dask.scheduler.kill()
    line, *others = client.communicate(timeout=90)[1].splitlines()
    assert not others, "\n".join([line, *others])
    assert client.returncode == 1 and "was lost; the same command" in line
    assert pc3d.segment(survey, tmp_path, tile_size=TILE).run["resumed_tiles"] > 5
    assert contents(tmp_path) == calm


def test_a_worker_cannot_write_and_then_none_is_left(dask, survey, calm, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")

    def fill_disk():  # as near as a test can come without mounting one
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    full, options = (
        dask.add_worker(preexec_fn=fill_disk),
        {"scheduler": dask.address, "tile_size": TILE},
    )
    with pytest.raises(pc3d.Pc3dError, match="cannot write here"):
        pc3d.segment(survey, tmp_path, **options)
    assert not list(tmp_path.glob("[!.]*"))
    with monkeypatch.context() as patch, pytest.raises(pc3d.Pc3dError, match="no worker"):
        patch.setattr(cluster, "WORKER_TIMEOUT", 1)
        with pc3d.watching(lambda stage, _: stage == "Opening" and full.kill()):
            pc3d.segment(survey, tmp_path, **options)
    dask.add_worker()
    pc3d.segment(survey, tmp_path, **options)
    assert contents(tmp_path) == calm


def test_what_a_cluster_cannot_do_is_refused(plot, tmp_path, monkeypatch):
    with pytest.raises(pc3d.OptionError, match="output folder"):
        pc3d.segment(plot, scheduler="tcp://127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(pc3d.Pc3dError, match=r'pip install "\.\[dask\]"'):
        pc3d.segment(plot, tmp_path / "out", scheduler="tcp://127.0.0.1:1")
