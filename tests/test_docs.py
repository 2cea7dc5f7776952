"""The manual's examples run. `mkdocs build`, which `make lint` runs, checks its links."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from PIL import Image

import pc3d
from pc3d.methods import METHODS
from tests.helpers import TREES, cones, rewrite_raster, write_layer
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# These examples need a display or a cluster, and have tests of their own.
TESTED_ELSEWHERE = "view ", "--scheduler"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.S)


def commands(page):
    return re.findall(r"^pc3d (.*)", "".join(blocks(page, "sh")), re.M)


@pytest.fixture(scope="module")
def files(tmp_path_factory, pictured):
    """Return a folder that holds one stand under every file name that the examples use."""
    folder, truth = tmp_path_factory.mktemp("files"), pd.read_csv(pictured / "forest.reference.csv")
    copies = {
        "forest.laz": "plot.laz forest.laz survey.laz photos.laz "
        "tiles/a.laz lidar/a.laz plots/a.laz survey/a.laz",
        "forest.tif": "ortho.tif survey.tif plots/a.tif",
        "forest.reference.csv": "stems.csv plots/a.reference.csv",
    }
    for source, names in copies.items():
        for name in names.split():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(pictured / source, folder / name)
    listing = {"features": [{"assets": {"data": {"href": "tiles/a.laz"}}}]}
    (folder / "survey.vpc").write_text(json.dumps(listing))
    for name in "estate.gpkg", "plots.gpkg":
        write_layer(folder / name, [shapely.Point(500_045, 5_400_045).buffer(25)])
    pc3d.segment(folder / "plot.laz", folder / "earlier")
    shutil.copy(folder / "earlier/dtm.tif", folder / "terrain.tif")
    shutil.copy(folder / "earlier/chm.tif", folder / "chm.tif")
    with rasterio.open(folder / "terrain.tif") as terrain:
        ground = terrain.read(1, masked=True).mean()
    rewrite_raster(folder / "chm.tif", folder / "dsm.tif", lambda z: z + ground * (z > -9999))
    crowns = shapely.buffer(shapely.points(truth[["x", "y"]]), truth["crown_diameter_m"] / 2)
    species = np.where(truth["form"] == "conifer", "fir", "oak").tolist()
    write_layer(folder / "crowns.gpkg", crowns, species=species)
    boxes = truth.query("layer == 'canopy'")[["xmin", "ymin", "xmax", "ymax"]]
    write_photos(folder, boxes)
    return folder


def write_photos(folder, boxes):
    import cv2

    rng, rows = np.random.default_rng(0), []
    video = cv2.VideoWriter(folder / "trunk.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (128, 128))
    for number in range(8):
        mask = np.zeros((128, 128), np.uint8)
        mask[20:50, 20 + number : 50 + number], mask[70:120, 80:88] = 1, 2
        photo = (rng.integers(120, 200, (128, 128, 3)) // (1 + 2 * mask[..., None])).astype("u1")
        for name, pixels in ("photo", photo), ("mask", mask), ("burnt", mask.clip(0, 1)):
            Image.fromarray(pixels).save(folder / f"{name}{number}.png")
        rows.append({"file": f"photo{number}.png", "site": number % 4})
        video.write(photo)
    video.release()
    for page, name in ("inspect", "mask"), ("map", "burnt"):
        table = pd.DataFrame(rows).assign(mask=[f"{name}{number}.png" for number in range(8)])
        table.to_csv(folder / f"labels-{page}.csv", index=False)
    corners = rng.integers(0, 90, (32, 2))
    boxes = pd.DataFrame(np.c_[corners, corners + 30], columns=boxes.columns)
    pd.concat([pd.DataFrame(rows * 4), boxes], axis=1).to_csv(folder / "boxes.csv", index=False)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_run(run, files, tmp_path, page):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    if (table := Path(f"labels-{page}.csv")).exists():
        table.rename("labels.csv")
    if page == "report":
        Path("earlier").rename("plot_pc3d")
    for line in commands(page):
        words = shlex.split(line, comments=True)
        if any(word in line for word in TESTED_ELSEWHERE):
            continue
        if words[0] == "train":
            pytest.importorskip("torch_geometric")
            words += ["--steps", "2"]
        if words[0] == "segment" and "-o" not in words:  # such examples are alternatives
            words += ["--overwrite"]
        result = run(*words)
        assert result.exit_code == 0, f"{line}\n{result.output}"


def test_the_python_examples_run(run, plot):
    exec("\n".join(blocks("python", "python")), names := {})
    assert len(names["result"].trees) == 5


def test_the_example_of_a_new_method_works(monkeypatch):
    exec(blocks("extend", "python")[0], names := {"__name__": __name__})
    method = names["NearestTop"]
    assert len(pc3d.segment(cones()[0], method=method(reach=3)).trees) == len(TREES)
    monkeypatch.setitem(METHODS, method.name, method)
    assert pc3d.segment(cones()[0], method=method.name, reach=3).run["settings"]["reach"] == 3


def test_the_reference_is_current():
    assert PAGES["reference"].read_text("utf-8") == reference.render_reference(), "run: make docs"
