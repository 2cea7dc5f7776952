import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from PIL import Image

import pc3d
from tests.pictures import BLUE, GRID, GROUND, MIDDLE, mask_model, stand, write_ortho, write_turned

SMALL, COUNT = stand((123, 205))


@pytest.fixture
def model(tmp_path):
    return mask_model(tmp_path / "model")


def grid(pixel):
    return rasterio.Affine(pixel, 0, GRID.c, 0, -pixel, GRID.f)


def mask_in(folder, name="mask.tif"):
    return np.asarray(Image.open(folder / name))


def test_crowns_that_touch_are_parted_and_windows_leave_no_seams(model, tmp_path):
    rgb, count = stand((943, 1025))
    ortho = write_ortho(tmp_path / "a.tif", rgb)
    result = pc3d.map(ortho, tmp_path / "out", model=model)
    assert len(result.table) == count and result.table["id"].tolist() == [*range(1, count + 1)]
    assert np.ptp(result.table["area_m2"]) < 0.15 * result.table["area_m2"].mean()
    assert shapely.is_valid(result.polygons).all()
    np.testing.assert_allclose(shapely.area(result.polygons), result.table["area_m2"], atol=1e-3)
    with rasterio.open(tmp_path / "out/mask.tif") as raster:
        assert (raster.crs, raster.transform) == ("EPSG:32632", GRID)
        np.testing.assert_array_equal(raster.read(1), rgb[..., 0] > 130)
    stored = pd.read_csv(tmp_path / "out/areas.csv")
    assert stored["area_px"].sum() == (rgb[..., 0] > 130).sum()
    pc3d.map(ortho, tmp_path / "serial", model=model, workers=1)
    assert stored.equals(pd.read_csv(tmp_path / "serial/areas.csv"))


def test_an_area_across_many_windows_is_one_polygon_with_its_hole(tmp_path):
    r = np.hypot(*np.indices((1000, 1000)) - 500)[..., None]
    rgb = np.where((r > 200) & (r < 480), MIDDLE, np.where(r < 100, BLUE, GROUND))
    model = mask_model(tmp_path / "model", shapes="areas", pixel_m=0.2)
    ortho = write_ortho(tmp_path / "a.tif", rgb.astype(np.uint8))
    result = pc3d.map(ortho, tmp_path / "out", model=mask_model(tmp_path / "fine", shapes="areas"))
    table = result.table.set_index("label")
    assert len(table) == 2 and sorted(shapely.get_num_interior_rings(result.polygons)) == [0, 1]
    assert table["area_m2"]["oak"] == pytest.approx(np.pi * (48**2 - 20**2), rel=0.002)
    assert table["area_m2"]["ash"] == pytest.approx(np.pi * 10**2, rel=0.005)
    assert table[["x", "y"]].to_numpy() == pytest.approx(
        np.tile([500_050, 5_399_950], (2, 1)), abs=0.1
    )
    coarse = pc3d.map(ortho, tmp_path / "coarse", model=model)
    assert coarse.run["images"][0]["worked_at"] == (500, 500)
    assert (mask_in(tmp_path / "coarse") == mask_in(tmp_path / "out")).mean() > 0.99


@pytest.mark.parametrize(
    ("values", "keywords"),
    [
        (SMALL.astype(np.uint16) * 257, {}),
        (SMALL.astype(np.float32) / 255, {}),
        (np.dstack([SMALL, SMALL[..., 1]]), {}),
        (SMALL.repeat(2, 0).repeat(2, 1), {"transform": grid(0.05)}),
        (SMALL, {"crs": "EPSG:2992", "transform": grid(0.1 / 0.3048)}),
        (SMALL, {"transform": rasterio.Affine(0.08, 0.06, 5e5, 0.06, -0.08, 5.4e6)}),
        (
            SMALL,
            {"crs": "EPSG:4326", "transform": rasterio.Affine(1.7921e-6, 0, 9, 0, -8.976e-7, 60)},
        ),
    ],
    ids=["16-bit", "float", "infrared", "finer", "feet", "turned", "degrees"],
)
def test_an_orthophoto_in_another_form_gives_the_same(model, tmp_path, values, keywords):
    table = pc3d.map(write_ortho(tmp_path / "a.tif", values, **keywords), model=model).table
    assert len(table) == COUNT
    assert table["area_m2"].sum() == pytest.approx((SMALL[..., 0] > 130).sum() / 100, rel=0.01)


def test_gaps_are_no_data(model, tmp_path):
    rgb = SMALL.copy()
    rgb[:, 123:] = 255
    result = pc3d.map(write_ortho(tmp_path / "a.tif", rgb), tmp_path / "out", model=model)
    assert len(result.table) == 9 and (mask_in(tmp_path / "out")[:, 123:] == 255).all()
    blank = pc3d.map(write_ortho(tmp_path / "b.tif", np.zeros_like(rgb)), model=model)
    assert blank.table.empty and [*blank.table] == [*result.table]
    assert "blank" in blank.run["notes"][-1]


def test_a_folder_of_photos_goes_on_past_a_damaged_one(model, tmp_path, run):
    (photos := tmp_path / "my photos").mkdir()
    Image.fromarray(SMALL).save(photos / "a.png")
    write_turned(photos / "b.PNG", SMALL)
    (photos / "c.jpg").write_bytes(b"\xff\xd8\xff")
    done = run("map", photos, "--model", model)
    assert done.exit_code == 1 and "c.jpg" in done.stderr and f"{2 * COUNT} crowns" in done.stdout
    out = tmp_path / "my photos_map"
    np.testing.assert_array_equal(mask_in(out, "masks/a.tif"), mask_in(out, "masks/b.tif"))
    assert pd.read_csv(out / "areas.csv")["area_m2"].isna().all()
    assert "--overwrite" in run("map", photos, "--model", model).stderr
    done = run(
        "map",
        photos / "a.png",
        "--model",
        model,
        "-o",
        out,
        "--overwrite",
        "--pixel-size",
        0.1,
        "--json",
    )
    assert json.loads(done.stdout)["classes"]["oak"]["area_m2"] == (SMALL[..., 0] > 130).sum() / 100
    assert not (out / "masks").exists()


def test_what_cannot_be_mapped_is_refused(model, tmp_path, run):
    coarse = write_ortho(tmp_path / "coarse.tif", SMALL, transform=grid(1))
    grey = write_ortho(tmp_path / "grey.tif", SMALL[..., :1])
    for words, status, message in (
        ([coarse], 2, "give --model"),
        ([coarse, "--model", "health"], 1, "a health model, but a mask model"),
        ([coarse, "--model", model], 1, "too coarse"),
        ([grey, "--model", model], 1, "1 band"),
        (["gone.tif", "--model", model], 1, "no such file"),
    ):
        done = run("map", *words, "-o", "out")
        assert done.exit_code == status and message in done.stderr, done.output
        assert not (tmp_path / "out").exists()


def test_map_needs_no_torch(model, tmp_path):
    Image.fromarray(SMALL).save(photo := tmp_path / "a.png")
    code = "import sys, pc3d; pc3d.inspect; pc3d.map(sys.argv[1], model=sys.argv[2]); "
    code += "assert not {'torch', 'onnx'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code, photo, model], check=True)
