import numpy as np
import pytest
import rasterio
from rasterio.warp import Resampling, calculate_default_transform, reproject

import pc3d
from tests.helpers import (
    CORNER,
    TREES,
    closed_canopy,
    cones,
    make_las,
    share_found,
    slope,
    write_las,
)


def write_terrain(path, west=CORNER[0] - 10, lift=0):
    y, x = np.mgrid[70:-10:-0.5, -10:70:0.5] + np.array([-0.25, 0.25])[:, None, None]
    transform = rasterio.Affine(0.5, 0, west, 0, -0.5, CORNER[1] + 70)
    with rasterio.open(path, "w", "GTiff", 160, 160, 1, "EPSG:32632", transform, "float32") as out:
        out.write(slope(x, y) + CORNER[2] + lift, 1)
    return path


def test_a_terrain_model_gives_those_trees_heights(tmp_path):
    result = pc3d.segment(closed_canopy(), dtm=write_terrain(tmp_path / "dtm.tif"))
    assert result.trees.query("not at_edge")["height_m"].between(19, 26.1).all()


def test_gaps_in_a_terrain_model_give_blank_heights(tmp_path):
    with rasterio.open(write_terrain(tmp_path / "dtm.tif"), "r+") as raster:
        raster.write(np.full((160, 130), -9999, np.float32), 1, window=((0, 160), (30, 160)))
    result = pc3d.segment(cones()[0], dtm=tmp_path / "dtm.tif")
    assert result.trees["height_m"].isna().sum() >= 2 and (result.classes == 7).mean() < 0.001
    low = pc3d.ground(
        make_las(cones()[0], return_number=2), dtm=write_terrain(tmp_path / "low.tif", lift=-3)
    )
    assert "3.00 m above the terrain model" in low.run["notes"][0]


def has_true_heights(result):
    np.testing.assert_allclose(np.sort(result.trees["height_m"]), np.sort(TREES[:, 2]), atol=0.2)


@pytest.mark.parametrize("lift", [-47.3, -1, 0, 0.6, 300])
@pytest.mark.parametrize("returns", [1, 2])
def test_another_datum_is_measured_and_reported(tmp_path, lift, returns):
    cloud = make_las(cones()[0], number_of_returns=returns)
    result = pc3d.segment(cloud, dtm=write_terrain(tmp_path / "dtm.tif", lift=lift))
    has_true_heights(result)
    assert result.run["settings"]["dtm_offset"] == pytest.approx(-lift, abs=0.03)
    assert ["vertical datum" in note for note in result.run["notes"]] == [True] * bool(lift)


def test_a_closed_canopy_gives_no_offset(tmp_path):
    result = pc3d.ground(closed_canopy(), dtm=write_terrain(tmp_path / "dtm.tif"))
    assert not result.run["settings"]["dtm_offset"] and "No bare ground" in str(result.run["notes"])
    path = write_terrain(tmp_path / "dtm.tif", lift=50)
    with pytest.raises(pc3d.Pc3dError, match="give --dtm-offset"):
        pc3d.ground(closed_canopy(), dtm=path)
    given = pc3d.ground(closed_canopy(), dtm=path, dtm_offset=-50)
    np.testing.assert_allclose(given.heights, result.heights, atol=0.01)


@pytest.mark.parametrize(
    ("crs", "unit"), [(4326, 1), (25833, 0.3048), ("+proj=utm +zone=32 +units=ft", 0.3048)]
)
def test_another_system_and_unit_with_small_gaps(tmp_path, crs, unit):
    crs = rasterio.CRS.from_user_input(crs)
    with rasterio.open(write_terrain(tmp_path / "utm.tif")) as utm:
        transform, width, height = calculate_default_transform(utm.crs, crs, 160, 160, *utm.bounds)
        values = np.full((height, width), np.nan, np.float32)
        placed = {"dst_crs": crs, "dst_transform": transform, "dst_nodata": np.nan}
        reproject(rasterio.band(utm, 1), values, resampling=Resampling.bilinear, **placed)
    values[np.random.default_rng(0).random(values.shape) < 0.02] = np.nan
    values[height // 2 :][:10, width // 2 :][:, :10] = np.nan
    about = "GTiff", width, height, 1, crs, transform, "float32", np.nan
    with rasterio.open(tmp_path / "dtm.tif", "w", *about) as out:
        out.write(values / unit, 1)
    has_true_heights(pc3d.segment(make_las(cones()[0]), dtm=tmp_path / "dtm.tif"))


def test_a_lidar_cloud_gives_the_terrain(tmp_path):
    lidar = write_las(tmp_path / "lidar.laz", cones(size=200, density=2)[0], number_of_returns=2)
    photos = make_las(closed_canopy())
    result = pc3d.segment(photos, tmp_path / "out", dtm=lidar)
    wanted = pc3d.segment(photos, dtm=write_terrain(tmp_path / "dtm.tif")).trees
    assert share_found(wanted, result.trees) > 0.97 and not list(result.folder.glob(".*"))


@pytest.mark.parametrize("kind", ["raster", "cloud"])
def test_a_terrain_elsewhere_is_refused_with_both_extents(tmp_path, kind):
    raster = write_terrain(tmp_path / "dtm.tif", west=400_000)
    cloud = write_las(tmp_path / "lidar.laz", cones()[0] - [100_000, 0, 0])
    with pytest.raises(pc3d.Pc3dError, match=r"(?=.*x 400000 to 4000)(?=.*x \d+ to 500)"):
        pc3d.ground(make_las(cones()[0]), dtm=raster if kind == "raster" else cloud)


@pytest.mark.parametrize(
    ("unit", "metres"),
    [("dm", 0.1), ("cm", 0.01), ("Millimeters", 0.001), ("height in cm", 0.01), ("ftUS", 0.3048)],
)
def test_a_terrain_model_is_read_in_the_unit_that_it_states(tmp_path, unit, metres):
    with rasterio.open(write_terrain(tmp_path / "dtm.tif"), "r+") as raster:
        raster.write(raster.read() / metres)
        raster.units = [unit]
    result = pc3d.segment(make_las(cones()[0]), dtm=tmp_path / "dtm.tif")
    has_true_heights(result)
    assert not result.run["settings"]["dtm_offset"]


def test_a_terrain_model_on_another_datum_needs_a_known_shift(tmp_path):
    path = write_terrain(tmp_path / "dtm.tif")
    with pytest.raises(pc3d.Pc3dError, match=r"dtm\.tif: .* no shift between their datums"):
        pc3d.ground(cones()[0], crs="+proj=utm +zone=32 +ellps=intl", dtm=path)
