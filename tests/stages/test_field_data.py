import laspy
import numpy as np
import pandas as pd
import pytest
import shapely

import pc3d
from pc3d.io.frame import Frame
from pc3d.io.layers import Layer, read_layer
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.stages.allometry.calibration import fit_power_law
from pc3d.stages.plots.table import Plots
from tests.helpers import cones, moved, write_layer


@pytest.fixture(scope="module")
def whole(survey):
    return pc3d.segment(survey, allometry="jucker-conifer")


@pytest.fixture(scope="module")
def corner(whole):
    return np.array(whole.run["detected"]["min"][:2])


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_an_area_keeps_its_own_trees_whole(survey, whole, corner, tmp_path, suffix):
    area = shapely.Point(corner + 62).buffer(40) - shapely.Point(corner + 50).buffer(12)
    path = write_layer(tmp_path / f"area{suffix}", [moved(area, 4326)], "EPSG:4326")
    result = pc3d.segment(survey, area=path, tile_size=40)
    wanted = whole.trees[shapely.contains_xy(area, whole.trees[["x", "y"]])]
    for column in "x", "height_m", "crown_area_m2", "points":
        assert np.mean(result.trees[column] == wanted[column].to_numpy()) > 0.97
    assert (np.bincount(result.labels)[1:] == result.trees["points"]).all()
    assert result.run["area_m2"] == pytest.approx(area.area, rel=0.02)
    assert np.isfinite(result.chm.read()).sum() / 4 == pytest.approx(area.area, rel=0.02)
    xy = np.concatenate([laspy.read(file).xyz[:, :2] for file in sorted(survey.iterdir())])
    outside = ~shapely.contains_xy(area.buffer(1), xy) & (result.labels == 0)
    assert np.isnan(result.heights[outside]).all() and not result.classes[outside].any()


def test_files_far_from_the_area_are_not_read(survey, corner, tmp_path):
    far = laspy.read(survey / "part 0.laz")
    far.x += 1000
    far.write(tmp_path / "far.laz")
    path = write_layer(tmp_path / "area.gpkg", [shapely.Point(corner + 60).buffer(20)])
    result = pc3d.segment([survey, tmp_path / "far.laz"], area=path)
    assert len(result.run["inputs"]) == 4


@pytest.mark.parametrize("option", ["area", "plots"])
@pytest.mark.parametrize("part", ["", "part 0.laz"])
def test_a_layer_elsewhere_is_refused_with_both_extents(survey, tmp_path, option, part):
    path = write_layer(tmp_path / "far.gpkg", [shapely.box(400_000, 5_000_000, 400_100, 5_000_100)])
    with pytest.raises(pc3d.Pc3dError, match=r"x 400000 to 400100.*x 50\d+ to 50\d+"):
        pc3d.segment(survey / part, **{option: path})


def test_plots_against_the_tree_table(survey, whole, corner, tmp_path):
    centres = corner + np.array([[40, 50], [90, 80], [65, 0], [900, 0]])
    lon_lat = shapely.get_coordinates(moved(shapely.points(centres), 4326))
    table = pd.DataFrame(
        {"Plot": ["=SUM(A1)", "<b>", "edge", "far"], "Radius (m)": [20, None, 15, 9]}
    )
    table[["Longitude", "Latitude"]] = lon_lat
    table.to_csv(path := tmp_path / "centres.csv", sep=";", decimal=",", index=False)
    with pytest.raises(pc3d.Pc3dError, match="--plot-radius"):
        pc3d.segment(survey, plots=path)
    options = {"plots": path, "plot_radius": 12.62, "allometry": "jucker-conifer"}
    result = pc3d.segment(survey, tmp_path / "out", **options)

    trees, plots = result.trees, result.plots
    for (_, row), centre, radius in zip(plots.iterrows(), centres, (20, 12.62), strict=False):
        inside, hectares = (
            np.hypot(*(trees[["x", "y"]].to_numpy() - centre).T) < radius,
            np.pi * radius**2 / 1e4,
        )
        own = trees[inside]
        assert ((trees["plot_id"] == row["plot_id"]) == inside).all()
        assert row["stems_per_ha"] == pytest.approx(len(own) / hectares, abs=0.1)
        top = own["height_m"].nlargest(round(100 * hectares)).mean()
        assert row["top_height_m"] == pytest.approx(top, abs=0.01)
        basal = (np.pi * (own["dbh_cm"] / 200) ** 2).sum() / hectares
        assert row["basal_area_m2_per_ha"] == pytest.approx(basal, abs=0.01)
        assert row["biomass_t_per_ha"] == pytest.approx(
            own["biomass_kg"].sum() / 1e3 / hectares, abs=0.01
        )
        under = shapely.union_all(whole.crowns) & shapely.Point(centre).buffer(radius)
        assert row["cover"] == pytest.approx(under.area / 1e4 / hectares, abs=0.03)
    assert plots["scanned_ha"][2] / plots["area_ha"][2] == pytest.approx(0.5, abs=0.05)
    assert plots.loc[3, ["stems_per_ha", "cover"]].isna().all()
    assert "edge, far" in result.run["notes"][-1]
    assert pd.read_csv(tmp_path / "out/plots.csv")["plot_id"][:2].tolist() == ["'=SUM(A1)", "<b>"]
    assert ",=" not in (tmp_path / "out/trees.csv").read_text()


def test_plots_by_species_and_a_tree_on_their_border():
    layer = Layer("plots", shapely.box([0, 10], 0, [10, 20], 10), {}, None)
    x, plots = np.array([2.0, 5, 10, 15]), Plots(layer, Frame(), None)
    trees = {
        "x": x,
        "y": x * 0 + 5,
        "xmin": x - 1,
        "xmax": x + 1,
        "ymin": x * 0 + 4,
        "ymax": x * 0 + 6,
    }
    trees |= {"height_m": x + 10, "crown_area_m2": x * 0 + 4, "layer": np.full(4, "canopy", object)}
    trees |= {"crown": shapely.to_wkb(shapely.box(x - 1, 4, x + 1, 6))}
    trees["species"] = np.array(["oak", "ash", "oak", None])
    assert plots.add_trees(trees).tolist() == ["1", "1", "1", "2"]
    table = pd.DataFrame(plots.table(Mosaic(1, [Patch.of(0, 0, np.ones((10, 20)))]))).fillna(
        {"species": ""}
    )
    assert table[["plot_id", "species", "trees", "cover"]].to_numpy().tolist() == [
        ["1", "", 3, 0.1],
        ["1", "ash", 1, 0.04],
        ["1", "oak", 2, 0.06],
        ["2", "", 1, 0.06],
        ["2", "oak", 0, 0.02],
    ]


def stems_of(trees, scatter=0.05):
    rng = np.random.default_rng(0)
    true = 1.1 * trees["height_m"] ** 0.9 * trees["crown_diameter_m"] ** 0.4
    stems = trees[["x", "y"]] + rng.normal(0, 0.3, (len(trees), 2))
    return stems.assign(dbh_cm=true * rng.lognormal(0, scatter, len(trees))), true


def test_diameters_are_fitted_to_field_stems(survey, whole, tmp_path):
    stems, true = stems_of(whole.trees)
    saplings = (stems[::2] + np.array([0.5, 0, 0])).assign(dbh_cm=4)
    pd.concat([saplings[::8], stems[::2]]).to_csv(path := tmp_path / "stems.csv")
    result = pc3d.segment(survey, allometry=path)
    fit, unseen = result.run["allometry_fit"], (result.trees["dbh_cm"] / true)[1::2].dropna()
    assert abs(unseen - 1).median() < 0.03 and fit["held_out_rmse_cm"] < fit["global_rmse_cm"]
    assert (result.trees["dbh_cm"].isna() == result.trees["at_edge"]).all()
    assert 0.3 < (result.trees["biomass_kg"] / whole.trees["biomass_kg"]).median() < 5


def test_the_error_is_of_stems_left_out(survey, whole, tmp_path):
    stems = stems_of(whole.trees.query("not at_edge")[:200:14])[0]
    stems["dbh_cm"] = np.random.default_rng(1).uniform(15, 60, len(stems))
    stems.to_csv(path := tmp_path / "stems.csv")
    assert pc3d.segment(survey, allometry=path).run["allometry_fit"]["held_out_r2"] < 0


def test_a_fit_withstands_wrong_pairs():
    rng = np.random.default_rng(0)
    height, crown = rng.uniform(8, 35, 200), rng.uniform(2, 9, 200)
    true = 0.9 * height * crown**0.3
    fit = fit_power_law(
        height, crown, np.where(np.arange(200) % 10, true, 6) * rng.lognormal(0, 0.05, 200)
    )
    np.testing.assert_allclose(fit(height, crown), true, rtol=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stems: stems.drop(columns="dbh_cm"), "column of stem diameters"),
        (lambda stems: stems[:5], "a fit needs 12"),
        (lambda stems: stems.assign(dbh_cm=stems["dbh_cm"] / 100), "dbh_mm or dbh_m"),
        (lambda stems: stems.assign(x=stems["x"] + 5000), "does not overlap"),
        (lambda stems: stems.assign(height_m=1.5 * stems["dbh_cm"] + 9), "dbh_in"),
        (lambda stems: stems.assign(biomass=0.4), "biomass_t"),
        (lambda stems: stems.assign(height_m=70, dbh_cm=80), "0 of its .* stems match"),
    ],
)
def test_stems_that_cannot_be_fitted_are_refused(survey, whole, tmp_path, change, message):
    change(stems_of(whole.trees)[0]).to_csv(path := tmp_path / "stems.csv")
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(survey, tmp_path / "out", allometry=path)
    assert not (tmp_path / "out").exists()


def test_plots_of_one_name_stay_apart(tmp_path):
    (path := tmp_path / "plots.csv").write_text("name,x,y,r\nA,1,1,5\nA,9,9,5\n,1,9,5\nSum,4,4,5")
    layer = read_layer(path, ("plot_id", "radius_m"), ())
    assert Plots(layer, Frame(), None).names.tolist() == [
        "A (row 1)",
        "A (row 2)",
        "(row 3)",
        "Sum",
    ]
    for row, message in ("B,,,5", "is missing"), ("Höhe,1,1,5", "UTF-8"):
        path.write_text(f"name,x,y,r\n{row}", encoding="cp1252")
        with pytest.raises(pc3d.Pc3dError, match=message):
            read_layer(path, ("plot_id", "radius_m"), ())


def test_cover_holds_where_the_plots_are_the_area(survey, tmp_path):
    centres = np.mgrid[20:120:30, 20:120:30].reshape(2, -1).T + np.array([500_000, 5_400_000])
    path = write_layer(tmp_path / "plots.gpkg", shapely.buffer(shapely.points(centres), 11))
    whole, alone = (pc3d.segment(survey, plots=path, area=area).plots for area in (None, path))
    assert alone["cover"].mean() == pytest.approx(whole["cover"].mean(), rel=0.06)


def test_a_radius_beside_feet_needs_its_unit(tmp_path):
    xyz, path = cones()[0] / 0.3048, tmp_path / "plots.csv"
    path.write_text("x,y,radius\n{},{},37.2".format(*xyz[:, :2].mean(0)))
    with pytest.raises(pc3d.Pc3dError, match="radius_ft"):
        pc3d.segment(xyz, units="ft", plots=path)
    path.write_text(path.read_text().replace("radius", "radius_ft"))
    assert pc3d.segment(xyz, units="ft", plots=path).plots["area_ha"][0] == 0.0404


def test_the_plots_keep_their_other_attributes(tmp_path):
    xyz, path = cones()[0], tmp_path / "units.csv"
    path.write_text("Unit,x,y,r,owner,trees\n07,{},{},9,=Ann,31".format(*xyz[:, :2].mean(0)))
    result = pc3d.segment(xyz, tmp_path / "out", plots=path, columns="plot_id=Unit")
    row = pd.read_csv(tmp_path / "out/plots.csv", dtype=str).iloc[0]
    assert row[["plot_id", "owner", "input_trees"]].tolist() == ["07", "'=Ann", "31"]
    assert any("'Unit' as plot_id" in note for note in result.run["notes"])
    assert "=Ann" in pc3d.report(result.folder).path.read_text(encoding="utf-8")
