import json
import shutil
import subprocess
import sys

import laspy
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pc3d
from pc3d.io.models import BUILT_IN_MODELS
from pc3d.stages.classification import point_features
from pc3d.stages.classification.classifier import Classifier
from pc3d.stages.classification.samples import intensity_quantiles, rank
from tests.helpers import cones, with_truth, write_las

pytest.importorskip("torch_geometric")

STEPS = 12  # the linear models carry these easy cases


@pytest.fixture(scope="module")
def model(pictured, tmp_path_factory):
    """Species from field stems, as in the manual."""
    folder = tmp_path_factory.mktemp("species")
    data = pictured / "forest.laz", pictured / "forest.reference.csv"
    pc3d.train("species", data, folder, label="form", steps=STEPS)
    return folder


@pytest.fixture(scope="module")
def chips(pictured, tmp_path_factory):
    """A folder of single trees, and a table of their true forms and health."""
    folder = tmp_path_factory.mktemp("chips")
    result = pc3d.segment(pictured / "forest.laz", ortho=pictured / "forest.tif", chips=folder)
    trees = with_truth(result.trees, pictured).query("form != 'snag'")
    return folder, trees.assign(
        file=[f"{tree_id}.laz" for tree_id in trees["tree_id"]], site=trees["x"] // 30
    )


def test_the_card_has_the_split_and_the_scores(model):
    card = json.loads((model / "card.json").read_text())
    test = card["test"]
    assert card["split"]["how"] == "by spatial block"
    assert [*card["inputs"]] == ["points", "picture1"]
    assert test["accuracy"] > 0.85 and test["kappa"] > 0.6 and test["calibration_error"] < 0.15
    assert np.trace(test["confusion"]) == round(test["accuracy"] * test["trees"])
    assert card["compared"].keys() >= {"points alone", "pictures alone", "random forest"}
    assert "labels match no tree" in card["notes"][0] and not list(model.glob(".*"))


def test_each_tree_is_scored_by_a_model_that_did_not_see_it(chips, tmp_path, monkeypatch):
    from pc3d.training.classifier.fitting import Fitter

    fit, run_branches, trained, tested = Fitter.fit, Classifier.run_branches, [], []

    def record_training(fitter, is_train, checkpoints):
        trained.append({id(fitter.trees[row]) for row in np.flatnonzero(is_train)})
        return fit(fitter, is_train, checkpoints)

    def record_test(classifier, trees, levels, device):
        tested.append({id(tree) for tree in trees})
        return run_branches(classifier, trees, levels, device)

    monkeypatch.setattr(Fitter, "fit", record_training)
    monkeypatch.setattr(Classifier, "run_branches", record_test)
    files = sorted(chips[0].glob("*.png"))[:40]
    table = pd.DataFrame({"file": files, "label": [*"ab"] * 20, "site": [*"sstt"] * 10})
    table.to_csv(tmp_path / "labels.csv")
    pc3d.train("health", tmp_path, tmp_path / "model", steps=1)
    assert trained == [tested[1], tested[0], tested[0] | tested[1]]
    assert len(tested[0]) == len(tested[1]) == 20 and not tested[0] & tested[1]


def test_species_with_and_without_a_picture(model, pictured, tmp_path):
    cloud = pictured / "forest.laz"
    result = pc3d.segment(cloud, ortho=pictured / "forest.tif", species=model)
    trees = with_truth(result.trees, pictured)
    assert (trees["species"] == trees["form"]).mean() > 0.85  # its own training trees
    assert result.trees.query("layer == 'understory' and points > 30")["species"].notna().all()
    alone = pc3d.segment(cloud, species=model)
    assert "--ortho" in alone.run["notes"][0]
    assert alone.trees["species_confidence"].mean() < result.trees["species_confidence"].mean()
    cut = pc3d.segment(cloud, species=model, tile_size=40).trees
    assert (cut["species"].fillna("") == alone.trees["species"].fillna("")).mean() > 0.98


def test_allometry_and_plots_follow_the_species(model, pictured, tmp_path):
    cloud, options = pictured / "forest.laz", {"species": model, "ortho": pictured / "forest.tif"}
    (tmp_path / "plots.csv").write_text("x,y,radius\n500045,5400045,30")
    result = pc3d.segment(
        cloud, allometry="conifer=jucker-conifer", plots=tmp_path / "plots.csv", **options
    )
    trees = result.trees.query("not at_edge")
    assert (trees["dbh_cm"].notna() == (trees["species"] == "conifer")).all()
    assert {"conifer", "broadleaf"} <= {*result.plots["species"]}
    with pytest.raises(pc3d.OptionError, match="names oak"):
        pc3d.segment(cloud, allometry="oak=jucker-broadleaf", **options)

    stems = trees.assign(dbh_cm=trees["height_m"] * np.where(trees["species"] == "conifer", 1, 2))
    stems.to_csv(tmp_path / "stems.csv")
    fitted = pc3d.segment(cloud, allometry=tmp_path / "stems.csv", **options)
    assert abs(fitted.trees["dbh_cm"] / stems["dbh_cm"] - 1).median() < 0.03
    assert fitted.run["allometry_fit"]["by_species"].keys() == {"conifer", "broadleaf"}


def test_classify_agrees_with_segment_and_needs_no_torch(model, chips, pictured, tmp_path):
    words = "-X", "importtime", "-m", "pc3d", "classify", model, chips[0], "-o", tmp_path / "a.csv"
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    assert " torch\n" not in done.stderr
    table = pd.read_csv(tmp_path / "a.csv")
    assert [*table] == ["file", "label", "confidence"]
    table.index = table["file"].str.extract(r"(\d+)\.laz")[0].astype(int)
    trees = pc3d.segment(
        pictured / "forest.laz", ortho=pictured / "forest.tif", species=model
    ).trees
    assert (
        table["label"][trees["tree_id"]].fillna("").to_numpy() == trees["species"].fillna("")
    ).mean() > 0.97
    with pytest.raises(pc3d.Pc3dError, match="--overwrite"):
        pc3d.classify(model, chips[0], tmp_path / "a.csv")


def test_no_label_is_guessed(model, tmp_path):
    rng = np.random.default_rng(0)
    box = write_las(tmp_path / "box.laz", rng.uniform(0, [30, 30, 1], (4000, 3)))
    few = write_las(tmp_path / "few.laz", rng.uniform(0, 3, (5, 3)))
    table = pc3d.classify(model, [box, few])
    assert table["label"][0] == "unknown" and table.isna().sum().tolist() == [0, 1, 2]


def test_a_model_that_lacks_its_input_says_so(model, chips, tmp_path):
    shutil.copy(chips[0] / "1.laz", tmp_path)
    (tmp_path / "bad.png").write_text("no picture")
    wide = write_las(tmp_path / "plot.laz", cones(size=80, density=1)[0])
    for name, path, message in (
        ("health", tmp_path / "1.laz", "needs a crown's picture"),
        ("health", tmp_path / "bad.png", "not a picture"),
        (model, wide, "too wide for a single tree"),
        ("segmenter", wide, "species or health model"),
    ):
        with pytest.raises(pc3d.Pc3dError, match=message):
            pc3d.classify(name, path)


def test_species_from_a_table_of_clouds_with_intensity(chips, tmp_path):
    folder, trees = chips
    rng, labels = np.random.default_rng(0), []
    for number, file in enumerate(trees["file"][:90]):
        las = laspy.read(folder / file)
        labels.append(["Épicéa", "=SUM(A1)"][number % 2] if number > 2 else "yew")
        las.intensity = rng.normal(100 + 15 * (number % 2), 20, len(las)).clip(1)
        las.write(tmp_path / file)
    trees[:90].assign(label=labels)[["file", "label", "site"]].to_csv(
        tmp_path / "labels.csv", sep=";"
    )
    card = pc3d.train("species", tmp_path, tmp_path / "model", steps=STEPS)
    assert card["split"]["how"] == "by site" and "yew (3)" in str(card["notes"])
    assert (
        card["test"]["accuracy"]
        > 0.85
        > 0.7
        > card["compared"]["points without intensity"]["accuracy"]
    )

    # A pure batch is ranked as in training; another scanner's, among its own.
    files = [tmp_path / file for file in trees["file"][3:90]]
    assert (pc3d.classify(tmp_path / "model", files[::2])["label"] == "=SUM(A1)").mean() > 0.85
    for path in files:
        las = laspy.read(path)
        las.intensity *= 200
        las.write(path)
    table = pc3d.classify(tmp_path / "model", files, tmp_path / "a.csv")
    assert (table["label"] == labels[3:]).mean() > 0.85
    assert "'=SUM" in (tmp_path / "a.csv").read_text("utf-8")
    with pytest.raises(pc3d.Pc3dError, match="needs a tree's points"):
        pc3d.classify(tmp_path / "model", next(folder.glob("*.png")))


def test_health_from_boxes_on_a_picture(pictured, chips, tmp_path, run):
    trees = chips[1]
    Image.open(pictured / "forest.tif").save(tmp_path / "photo.jpg", quality=95)
    boxes = pd.DataFrame({"file": "photo.jpg", "status": trees["status"], "site": trees["site"]})
    boxes[["xmin", "xmax"]] = (trees[["xmin", "xmax"]] - 500_000) * 10
    boxes[["ymin", "ymax"]] = (5_400_090 - trees[["ymax", "ymin"]]).to_numpy() * 10
    boxes.to_csv(tmp_path / "boxes.csv")
    done = run("train", "health", "boxes.csv", "-o", "model", "--steps", STEPS, "--min-count", 4)
    assert "random forest" in done.stdout and "--health model" in done.stdout
    done = run(
        "segment", pictured / "forest.laz", "--ortho", pictured / "forest.tif", "--health", "model"
    )
    assert " dead" in done.stdout and " alive" in done.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stems: stems.assign(species="oak"), r"two classes .* data has oak \(\d+\)"),
        (lambda stems: stems, "no column of species"),
        (lambda stems: stems.assign(species=stems["form"], x=stems["x"] + 900), "does not overlap"),
        (lambda stems: stems.assign(species=stems["form"], height_m=90), "none of its .* matches"),
    ],
)
def test_labels_that_cannot_teach_are_refused(pictured, tmp_path, change, message):
    change(pd.read_csv(pictured / "forest.reference.csv")).to_csv(tmp_path / "stems.csv")
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.train("species", [pictured / "forest.laz", tmp_path / "stems.csv"], tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("seed", range(3))
def test_features_ignore_order_place_and_a_neighbours_branch(seed):
    rng, (xyz, labels) = np.random.default_rng(seed), cones(density=60, seed=seed)
    tree = np.c_[xyz, rng.random(len(xyz))][labels == 5]
    branch = tree[0] + np.array([0.5, 0, 3, 0]) + rng.normal(0, 0.1, (20, 4))
    other = rng.permutation(np.r_[tree, branch]) + np.array([700, -30, 9, 0])
    narrow = tree * [0.5, 0.5, 1, 0.5]
    samples = np.stack([*map(point_features.sample_tree, (tree, other, narrow), (25, 28.3, 25))])
    for features in point_features.describe_trees(samples, np.full(3, 25.0)):
        np.testing.assert_allclose(features[0], features[1], atol=0.02)
        assert abs(features[0] - features[2]).max() > 0.2


def test_pair_features_match_a_loop():
    sample = np.random.default_rng(0).normal(0, 0.5, (point_features.POINTS, 4)).astype(np.float32)
    sample = sample[np.argsort(-sample[:, 2])]
    sums = np.zeros((1, 3, 3, 7), np.float32)
    point_features._sum_pairs(sample.T[None].copy(), np.empty(200, np.float32), sums)
    first, second = np.triu_indices(len(sample), 1)
    steps = (sample[second] - sample[first])[second - first <= 200]
    squares = (steps[:, :3] ** 2).sum(1)
    near = squares <= 0.64
    wanted = near.sum(), (steps[near, 2] ** 2 / squares[near]).sum(), abs(steps[near, 3]).sum()
    np.testing.assert_allclose(sums.sum((0, 1, 2))[[0, 2, 4]], wanted, rtol=1e-3)


def test_ranks_do_not_depend_on_the_scale():
    values = np.random.default_rng(0).integers(0, 9, 500)
    ranks = [rank(scale, intensity_quantiles(scale)) for scale in (values, values**2 * 300.0)]
    np.testing.assert_allclose(*ranks, atol=0.02)
    np.testing.assert_allclose(ranks[0], pd.Series(values).rank(pct=True), atol=0.04)


@pytest.mark.parametrize(("name", "most"), [("health", 10e6), ("crowns", 15e6)])
def test_the_shipped_models_are_small(name, most):
    assert sum(path.stat().st_size for path in (BUILT_IN_MODELS / name).glob("*.*")) < most


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n1.png,a\n1.png,b", "1.png is both a and b"),
        ("file,label\n,a", "line 2: file ('' )?is missing"),
        ("file,label,xmin,ymin\n1.png,a,1,1", "a box needs all"),
        ("file,label,xmin,ymin,xmax,ymax\n1.png,a,,,9,9", "not in the picture"),
        ("file,label\n2.png,a", "2.png: no such file"),
    ],
)
def test_a_faulty_table_of_files_is_refused(tmp_path, text, message):
    Image.new("RGB", (20, 20)).save(tmp_path / "1.png")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.train("health", tmp_path, tmp_path / "model")
