import laspy
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from laspy.vlrs.geotiff import GeoKeyEntryStruct

import pc3d
from tests.helpers import CORNER, TREES, cones, make_las, share_found, write_layer

FOOT, US_FOOT = 0.3048, 1200 / 3937


def with_keys(las, **keys):
    directory = las.vlrs.get("GeoKeyDirectoryVlr")[0]
    directory.geo_keys += [
        GeoKeyEntryStruct(int(key[1:]), 0, 1, value) for key, value in keys.items()
    ]
    return las


def projected(crs):
    transformer = pyproj.Transformer.from_crs(32632, crs, always_xy=True)
    return lambda xyz: np.column_stack([*transformer.transform(*xyz.T[:2]), xyz[:, 2]])


def scaled(across, up):
    return lambda xyz: xyz / [across, across, up]


IN_FEET = "+proj=utm +zone=32 +datum=WGS84 +units=ft"
CASES = {  # from UTM in metres; the file; the options
    "feet": (scaled(FOOT, FOOT), lambda xyz: make_las(xyz, "1.4", 6, IN_FEET), {}),
    "z in feet": (scaled(1, US_FOOT), lambda xyz: make_las(xyz, "1.4", 6, "EPSG:32632+6360"), {}),
    "unit key": (scaled(US_FOOT, US_FOOT), lambda xyz: with_keys(make_las(xyz), k3076=9003), {}),
    "z unit key": (scaled(1, FOOT), lambda xyz: with_keys(make_las(xyz), k4099=9002), {}),
    "z system key": (scaled(1, US_FOOT), lambda xyz: with_keys(make_las(xyz), k4096=6360), {}),
    "--units": (scaled(FOOT, FOOT), make_las, {"units": "ft"}),
    "--z-units": (scaled(1, FOOT), make_las, {"z_units": "ft"}),
    "degrees": (projected(4326), lambda xyz: make_las(xyz, crs=4326, scale=1e-8), {}),
    "array in degrees": (projected(4326), lambda xyz: xyz, {"crs": "EPSG:4326"}),
    "web mercator": (projected(3857), lambda xyz: make_las(xyz, crs=3857), {}),
}


@pytest.fixture(scope="module")
def clean(forest):
    xyz = forest.cloud.xyz.round(2)
    return xyz, pc3d.segment(xyz, crs="EPSG:32632")


@pytest.mark.parametrize("case", CASES)
def test_the_same_trees_in_the_files_own_coordinates(clean, tmp_path, case):
    (xyz, expected), (convert, store, options) = clean, CASES[case]
    result = pc3d.segment(store(convert(xyz)), tmp_path, **options)
    trees = pd.read_csv(tmp_path / "trees.csv")
    # The system that is written puts them where they stand.
    metadata, _, wkb, _ = pyogrio.raw.read(tmp_path / "crowns.gpkg", layer="crowns")
    to_utm = pyproj.Transformer.from_crs(metadata["crs"], 32632, always_xy=True)
    placed = trees.assign(**dict(zip("xy", to_utm.transform(trees["x"], trees["y"]), strict=True)))
    assert share_found(expected.trees.query("layer == 'canopy'"), placed) >= 0.97
    crowns = shapely.from_wkb(wkb)
    areas = shapely.area(shapely.transform(crowns, to_utm.transform, interleaved=False))
    np.testing.assert_allclose(areas, trees["crown_area_m2"], rtol=1e-3, atol=0.01)
    np.testing.assert_allclose(shapely.bounds(crowns)[:, 0], trees["xmin"], rtol=1e-8)
    ground = convert(expected.trees[["x", "y", "ground_z"]].to_numpy())[:, 2]
    assert trees["ground_z"].median() == pytest.approx(np.median(ground), abs=1)

    canopy = trees.query("layer == 'canopy'")
    for name, column in ("chm", "height_m"), ("dtm", "ground_z"):
        with rasterio.open(tmp_path / f"{name}.tif") as raster:
            values = np.ravel(list(raster.sample(canopy[["x", "y"]].to_numpy())))
        assert np.median(abs(values - canopy[column])) < 0.3
        in_memory = getattr(result, name).nearest(canopy["x"].to_numpy(), canopy["y"].to_numpy())
        assert np.mean(abs(in_memory - values) < 0.01) > 0.9  # some tops lie between two cells
    heights = laspy.read(tmp_path / "points.laz")["HeightAboveGround"]
    assert np.nanmedian(abs(heights - expected.heights)) < 0.02


@pytest.mark.parametrize("case", ["feet", "degrees"])
def test_field_data_is_scored_and_summed_in_metres(clean, forest, tmp_path, case):
    (xyz, expected), (convert, store, _) = clean, CASES[case]
    middle = shapely.Point(xyz.mean(0)[:2])
    plots = write_layer(tmp_path / "plots.gpkg", [middle], radius_m=[20.0])
    result = pc3d.segment(store(convert(xyz)), tmp_path / "out", plots=plots)
    assert result.plots["area_ha"][0] == pytest.approx(np.pi * 0.04, abs=1e-4)
    inside = shapely.dwithin(middle, shapely.points(expected.trees[["x", "y"]]), 20)
    assert result.plots["trees"][0] == pytest.approx(inside.sum(), abs=1)

    stems = forest.trees[["x", "y", "height_m"]].copy()
    stems.to_csv(tmp_path / "metres.csv")
    stems[["x", "y"]] = convert(stems.to_numpy())[:, :2]
    stems.to_csv(tmp_path / "own.csv")
    f1 = pc3d.evaluate(expected, tmp_path / "metres.csv").scores["f1"]
    for scored in result, result.folder:
        evaluation = pc3d.evaluate(scored, tmp_path / "own.csv")
        assert evaluation.scores["f1"] == pytest.approx(f1, abs=0.02)
        assert evaluation.matches["reference_x"].max() == pytest.approx(stems["x"].max())


def in_degrees():
    return projected(4326)(cones()[0])


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        (lambda: make_las(in_degrees(), crs=None, scale=1e-7), "--crs EPSG:4326"),
        (in_degrees, "--crs EPSG:4326"),
        (lambda: cones(TREES * [1, 1, 1.5, 1])[0] / FOOT, "--units ft"),
        (lambda: make_las(cones()[0], crs=4326), "claims to be in degrees"),
        (lambda: make_las(cones()[0], "1.4", 6, 4978), "not a map projection"),
    ],
)
def test_what_cannot_be_metres_is_refused_with_the_flag_to_use(cloud, message):
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(cloud())


def test_a_local_plot_is_not_taken_for_degrees():
    result = pc3d.segment(cones()[0] - CORNER - [24, 24, 0])
    assert len(result.trees) == len(TREES) and "taken as metres" in result.run["notes"][0]


def test_the_user_can_overrule_the_file(tmp_path):
    cloud = make_las(cones()[0], crs="EPSG:2992")
    assert len(pc3d.segment(cloud, units="m").trees) == len(TREES)
    pc3d.ground(cloud, tmp_path, crs="EPSG:25832")
    assert laspy.read(tmp_path / "points.laz").header.parse_crs().to_epsg() == 25832
    assert cloud.header.parse_crs().to_epsg() == 2992
