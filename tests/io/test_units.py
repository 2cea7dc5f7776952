import laspy
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from laspy.vlrs.geotiff import GeoKeyEntryStruct
from laspy.vlrs.known import WktCoordinateSystemVlr

import pc3d
from pc3d.io.crs import cached_frame, check_datum_shift
from pc3d.io.frame import Frame
from tests.helpers import CORNER, TREES, cones, make_las, moved, share_found, write_las, write_layer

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


def has_true_heights(result):
    np.testing.assert_allclose(np.sort(result.trees["height_m"]), np.sort(TREES[:, 2]), atol=0.2)


@pytest.mark.parametrize("crs", ["EPSG:25832", "+proj=tmerc +lon_0=9.1 +x_0=5e5 +ellps=GRS80"])
@pytest.mark.parametrize("case", ["z in feet", "z unit key", "z system key"])
def test_a_horizontal_crs_keeps_the_files_z_unit(tmp_path, case, crs):
    convert, store, _ = CASES[case]
    has_true_heights(pc3d.segment(store(convert(cones()[0])), tmp_path, crs=crs))
    assert "foot" in pc3d.info(tmp_path / "points.laz")["z_unit"]


def test_a_crs_in_another_unit_leaves_z_in_doubt(tmp_path):
    path = write_las(
        tmp_path / "a.las", cones()[0], point_format=6, version="1.4", crs="EPSG:2927+6360"
    )
    with pytest.raises(pc3d.Pc3dError, match=r"a\.las: .* --z-units"):
        pc3d.info(path, crs="EPSG:25832")
    assert pc3d.info(path, crs="EPSG:25832", z_units="m")["z_unit"] == "metre"


def test_any_epsg_unit_in_a_key_counts():
    has_true_heights(pc3d.segment(with_keys(make_las(scaled(1, 0.01)(cones()[0])), k4099=1033)))


@pytest.mark.parametrize(("bit", "unit"), [(True, "metre"), (False, "US survey foot")])
def test_the_wkt_bit_chooses_between_the_wkt_and_the_keys(bit, unit):
    las = with_keys(make_las(cones()[0], "1.4", 1, crs=2927), k3076=9003, k4099=9003)
    las.vlrs.append(WktCoordinateSystemVlr(pyproj.CRS(26910).to_wkt()))
    las.header.global_encoding.wkt = bit
    described = pc3d.info(las)
    assert described["xy_unit"] == described["z_unit"] == unit
    assert ("UTM" in described["crs"]) == bit


@pytest.mark.parametrize(
    ("version", "crs", "written_version"),
    [
        ("1.2", "EPSG:25832+7837", "1.2"),
        ("1.2", "+proj=tmerc +lon_0=9.1 +x_0=5e5 +ellps=bessel +towgs84=598,74,418", "1.4"),
        ("1.4", "EPSG:25832", "1.4"),
        ("1.4", "EPSG:25832+7837", "1.4"),
    ],
)
def test_any_crs_is_written_as_the_las_version_requires(tmp_path, version, crs, written_version):
    pc3d.ground(make_las(cones()[0], version, crs=None), tmp_path, crs=crs)
    header = laspy.read(tmp_path / "points.laz").header
    assert header.version == written_version
    assert header.global_encoding.wkt == (written_version == "1.4")
    if header.global_encoding.wkt:
        assert header.vlrs.get("WktCoordinateSystemVlr")[0].string.startswith(("PROJCS", "COMPD_"))
        assert header.parse_crs().equals(pyproj.CRS(crs))
    else:
        keys = {
            key.id: key.value_offset for key in header.vlrs.get("GeoKeyDirectoryVlr")[0].geo_keys
        }
        assert (keys[3072], keys[4096]) == (25832, 7837)


@pytest.mark.parametrize(("z_units", "terrain_axes"), [("auto", 3), ("m", 2)])
def test_a_raster_states_only_a_vertical_system_that_its_values_are_in(
    tmp_path, z_units, terrain_axes
):
    xyz = scaled(1, US_FOOT if z_units == "auto" else 1)(cones()[0])
    pc3d.segment(make_las(xyz, "1.4", 6, "EPSG:32632+6360"), tmp_path, z_units=z_units)
    for name, axes in ("chm", 2), ("dtm", terrain_axes):
        with rasterio.open(tmp_path / f"{name}.tif") as raster:
            assert len(pyproj.CRS(raster.crs).axis_info) == axes


NO_SHIFT = "+proj=utm +zone=32 +ellps=bessel"


def test_degrees_are_not_put_on_a_datum_without_a_known_shift(tmp_path):
    lon, lat, _ = in_degrees().mean(0)
    (plots := tmp_path / "plots.csv").write_text(f"longitude,latitude\n{lon},{lat}\n")
    options = {"plots": plots, "plot_radius": 15}
    with pytest.raises(pc3d.Pc3dError, match=r"plots\.csv: .* no shift between their datums"):
        pc3d.segment(cones()[0], crs=NO_SHIFT, **options)
    result = pc3d.segment(cones()[0], crs="+proj=utm +zone=32 +ellps=GRS80", **options)
    assert result.plots["trees"][0] > 0


def test_a_datum_shift_is_judged_where_the_cloud_lies():
    def check(crs, *place):
        return check_datum_shift("a.csv", pyproj.CRS(4326), Frame(pyproj.CRS(crs)), place, 2)

    assert check(32632, 500_000, 5_300_000) == check(25832, 500_000, 5_300_000) == []
    assert "only accurate to" in check(26710, 500_000, 5_000_000)[0]
    with pytest.raises(pc3d.Pc3dError, match="no shift"):
        check(23032, 500_000, 1_000_000)  # a European datum, in Nigeria


def test_a_coarse_datum_shift_of_a_layer_is_named(tmp_path):
    circle = [shapely.Point(500_024, 5_400_024).buffer(40)]
    for crs, count in ("EPSG:23032", 2), ("EPSG:32632", 0):
        layer = write_layer(tmp_path / f"{count}.gpkg", moved(circle, 4326, crs), "EPSG:4326")
        notes = pc3d.segment(cones()[0], crs=crs, area=layer, plots=layer).run["notes"]
        assert sum("only accurate to" in note for note in notes) == count


def test_a_datum_shift_survives_a_change_of_unit():
    assert cached_frame(laspy.LasHeader(), f"{NO_SHIFT} +towgs84=9,7,4", "ft", "auto").crs.is_bound
