import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import pc3d
from pc3d.cli import main
from tests.helpers import cones, write_las


@pytest.fixture(scope="session")
def data():
    """The public reference data. See docs/measurements.md."""
    folder = Path(os.environ.get("PC3D_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir() and not os.environ.get("CI"):
        pytest.skip("no reference data; set PC3D_DATA")
    return folder.absolute()  # on Windows, a test may change to another drive


@pytest.fixture(scope="session")
def forest(tmp_path_factory):
    return pc3d.simulate(tmp_path_factory.mktemp("forest"), size=70, seed=3)


@pytest.fixture(scope="session")
def segmented(forest, tmp_path_factory):
    return pc3d.segment(forest.folder / "forest.laz", tmp_path_factory.mktemp("segmented"))


@pytest.fixture
def plot(tmp_path):
    return write_las(tmp_path / "plot.laz", cones()[0])


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a pc3d command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, [str(word) for word in words])


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """A folder of four files, and beside it their points in one."""
    folder = tmp_path_factory.mktemp("survey") / "tiles"
    folder.mkdir()
    las = pc3d.simulate(size=130, density=5, seed=7).cloud
    quarter = (las.x > np.median(las.x)) * 2 + (las.y > np.median(las.y))
    for number in range(4):
        las[quarter == number].write(folder / f"part {number}.laz")
    las[np.argsort(quarter, kind="stable")].write(folder.parent / "merged.laz")
    return folder


@pytest.fixture(scope="session")
def pictured(tmp_path_factory):
    """The folder of a forest with an orthophoto."""
    return pc3d.simulate(tmp_path_factory.mktemp("pictured"), size=90, ortho=True).folder
