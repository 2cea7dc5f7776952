import importlib.util
import json

import laspy
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely

import pc3d
from tests.helpers import CORNER, TREES, cones, make_las


@pytest.fixture
def five(plot, tmp_path):
    return pc3d.segment(plot, tmp_path / "five", method="watershed")


def reference_trees():
    """Four of the five cones, the first a metre taller, and a tree that is not in the cloud."""
    trees = pd.DataFrame(
        np.r_[TREES[[0, 2, 3, 4]], [(24, 22, 9, 2)]], columns=["x", "y", "height_m", "r"]
    )
    trees.loc[0, "height_m"] += 1
    trees[["x", "y"]] += CORNER[:2]
    return trees


def write_reference(folder, kind):
    trees = reference_trees()
    discs = shapely.buffer(shapely.points(trees[["x", "y"]]), trees["r"].to_numpy())
    if kind == "stems":
        trees.to_csv(path := folder / "stems.csv")
    elif kind == "boxes":
        boxes = pd.DataFrame(shapely.bounds(discs), columns=["xmin", "ymin", "xmax", "ymax"])
        boxes.to_csv(path := folder / "boxes.csv")
    else:
        change = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform
        wkb = shapely.to_wkb(shapely.transform(discs, change, interleaved=False))
        path = folder / "crowns.geojson"
        pyogrio.raw.write(path, wkb, [], [], geometry_type="Polygon", crs="EPSG:4326")
    return path


@pytest.mark.parametrize("kind", ["stems", "boxes", "crowns"])
def test_hits_misses_and_extras_are_counted(five, tmp_path, kind):
    reference = write_reference(tmp_path, kind)
    evaluation = pc3d.evaluate(five.folder, reference, five.folder)
    scores = evaluation.scores
    assert scores["kind"] == kind
    assert scores["precision"] == scores["recall"] == scores["f1"] == 0.8
    assert scores["chance_f1"] < 0.3
    assert sorted(evaluation.matches["outcome"]) == ["extra", *["matched"] * 4, "missed"]
    assert sum(group["reference"] for group in scores["by_height"].values()) == 5
    assert scores == pc3d.evaluate(five, reference).scores
    files = {path.name for path in five.folder.iterdir()}
    assert {"evaluation.json", "matches.csv", "run.json"} < files
    if kind == "stems":
        assert scores["height_error_m"]["bias"] == pytest.approx(-0.25, abs=0.1)
    else:
        assert scores["height_error_m"] is None and scores["crown_diameter_error_m"]["rmse"] < 1


def test_points_in_any_order_with_a_merged_and_an_unlabelled_tree(five, tmp_path):
    xyz, labels = cones()
    order = np.random.default_rng(0).permutation(len(xyz))
    las = make_las(xyz[order])
    las.add_extra_dim(laspy.ExtraBytesParams("tree_id", "f8"))
    las.tree_id = np.array([np.nan, 70, 0, 9, 70, 70])[labels[order]]
    las.write(tmp_path / "labelled.laz")
    scores = pc3d.evaluate(five.folder, tmp_path / "labelled.laz").scores
    assert (scores["reference"], scores["found"], scores["recalled"]) == (2, 4, 1)


def test_stems_without_heights_are_matched_on_the_map(five, tmp_path):
    reference_trees()[["x", "y"]].to_csv(tmp_path / "stems.csv")
    assert pc3d.evaluate(five, tmp_path / "stems.csv").scores["recalled"] == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n10,20\n", "does not overlap the cloud.* covers x 10.*the cloud covers x 500000"),
        ("species,dbh\nfir,20\n", "no usable columns"),
        ("x,y\n", "no trees"),
    ],
)
def test_a_useless_reference_is_refused(five, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.evaluate(five.folder, tmp_path / "bad.csv")


def test_a_cloud_without_labels_is_refused(five, plot):
    with pytest.raises(pc3d.Pc3dError, match="no treeID field"):
        pc3d.evaluate(five.folder, plot)


@pytest.mark.parametrize("method", ["learned", "watershed"])
def test_it_agrees_with_the_independent_scorer(data, tmp_path, method):
    script = data.parent / "tools/score.py"
    if not script.exists():
        pytest.skip("no independent scorer beside the data")
    spec = importlib.util.spec_from_file_location("score", script)
    spec.loader.exec_module(scorer := importlib.util.module_from_spec(spec))
    for reference in sorted(data.glob("plots/[bps]*/*.reference.*")):
        cloud = reference.with_name(reference.name.split(".")[0] + ".laz")
        folder = pc3d.segment(cloud, tmp_path / cloud.stem, method=method).folder
        scores = pc3d.evaluate(folder, reference).scores
        expected = scorer.SCORERS[cloud.parent.name](cloud, folder)
        assert (scores["found"], scores["reference"]) == expected[1:], cloud.name
        # Rounding lets the scorer count a box whose IoU is exactly 0.4.
        assert 0 <= expected[0] - scores["recalled"] <= (cloud.parent.name == "boxes"), cloud.name


@pytest.mark.parametrize("kind", ["stems", "boxes", "crowns"])
def test_a_result_with_no_trees_scores_zero_and_old_scores_go(five, plot, tmp_path, kind):
    reference = write_reference(tmp_path, kind)
    pc3d.evaluate(five.folder, reference, five.folder)
    pc3d.segment(plot, five.folder, min_height=50, overwrite=True)
    assert not (five.folder / "evaluation.json").exists()
    assert not (five.folder / "matches.csv").exists()
    assert pc3d.evaluate(five.folder, reference).scores["f1"] == 0


def test_unmeasured_heights_are_skipped_and_impossible_ones_refused(five, tmp_path):
    reference_trees().assign(height_m=[-9999, 0, 15, 25, 9]).to_csv(path := tmp_path / "stems.csv")
    assert pc3d.evaluate(five, path).scores["height_error_m"]["trees"] == 2
    reference_trees().eval("height_m = 10 * height_m").to_csv(path)
    with pytest.raises(pc3d.Pc3dError, match="no tree is 250 m tall"):
        pc3d.evaluate(five, path)


def test_stems_of_other_plots_are_left_out(forest, segmented, tmp_path):
    stems = forest.trees[["x", "y", "height_m"]]
    pd.concat([stems, stems.assign(x=stems["x"] + 500)]).to_csv(tmp_path / "all.csv")
    scores = pc3d.evaluate(segmented, tmp_path / "all.csv").scores
    assert scores["reference"] == scores["reference_outside"] == len(stems)


@pytest.mark.parametrize("kind", ["stems", "boxes"])
@pytest.mark.parametrize("kept", [{"trees.csv"}, {"run.json", "crowns.gpkg"}])
def test_a_folder_needs_only_its_trees(five, tmp_path, kind, kept):
    for path in five.folder.iterdir():
        if path.name not in kept:
            path.unlink()
    assert pc3d.evaluate(five.folder, write_reference(tmp_path, kind)).scores["recalled"] == 4


def test_crowns_follow_the_ids_of_an_edited_table(five, tmp_path):
    reference = write_reference(tmp_path, "crowns")
    five.trees[::-1].to_csv(five.folder / "trees.csv", index=False)
    assert pc3d.evaluate(five.folder, reference).scores["f1"] == 0.8
    five.trees.eval("tree_id = tree_id + 1").to_csv(five.folder / "trees.csv", index=False)
    with pytest.raises(pc3d.Pc3dError, match=r"crowns\.gpkg: .*no crown for tree 6"):
        pc3d.evaluate(five.folder, reference)


@pytest.mark.filterwarnings("ignore:.*crs.*")
def test_a_result_in_feet_scores_the_same_from_its_folder(tmp_path):
    foot = 0.3048
    result = pc3d.segment(cones()[0] / foot, tmp_path / "feet", method="watershed", units="ft")
    trees = result.trees
    trees[["x", "y", "height_m"]].eval("x = x + 6").to_csv(tmp_path / "stems.csv")
    wkb = shapely.to_wkb(result.crowns)
    pyogrio.raw.write(tmp_path / "crowns.gpkg", wkb, [], [], geometry_type="Polygon", crs=None)
    for name in "stems.csv", "crowns.gpkg":  # 6 feet are within the tolerance, but 6 m are not
        scores = pc3d.evaluate(result.folder, tmp_path / name).scores
        assert scores["f1"] == 1 and scores == pc3d.evaluate(result, tmp_path / name).scores


def test_the_summary_says_which_column_holds_the_heights(five, tmp_path, run):
    reference_trees().rename(columns={"height_m": "Pituus"}).to_csv(tmp_path / "a.csv", index=False)
    summary = run("evaluate", "five", "a.csv").stdout
    assert "does not use 'Pituus'" in summary and "matched by position alone" in summary
    summary = run("evaluate", "five", "a.csv", "--columns", "height_m=Pituus").stdout
    assert "'Pituus' as height_m" in summary and "for 4 matched trees" in summary


def test_an_incomplete_result_is_refused(five, tmp_path):
    five.run["complete"] = False
    (five.folder / "run.json").write_text(json.dumps(five.run))
    for result in five, five.folder:
        with pytest.raises(pc3d.Pc3dError, match="five: this result is incomplete"):
            pc3d.evaluate(result, write_reference(tmp_path, "stems"))
