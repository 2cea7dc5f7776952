import json
import shutil

import numpy as np
import pytest

import pc3d
from cuda_ops.kernel import Cpu
from pc3d.io.models import SHIPPED
from pc3d.methods import features
from pc3d.methods.votes import gather_votes
from tests.helpers import TREES, canopy_of, cones


def test_features_match_their_definitions():
    points = canopy_of().points
    tops = features.find_tops(points, (64, 64))
    raster, rows = (
        features.describe_cells(points, tops),
        features.describe_points(points, tops),
    )
    halves = (2 * points[:, :2]).astype(int)
    for i in range(0, len(points), 37):
        own = points[(halves == halves[i]).all(1), 2]
        wide = points[(abs(halves // 2 - halves[i] // 2) <= 2).all(1), 2].max()
        cell = raster.reshape(64, 64, 2, 2, 8)[
            halves[i, 1] // 2, halves[i, 0] // 2, halves[i, 1] % 2, halves[i, 0] % 2
        ]
        bands = np.histogram(own / wide, [0, 0.4, 0.65, 0.85, 2])[0][::-1]
        np.testing.assert_allclose(
            cell[[0, 3]], [own.max() ** 0.5 / 3, 1 - own.min() / own.max()], atol=1e-5
        )
        np.testing.assert_allclose(cell[4:], 2 * (1 - 0.6**bands), atol=1e-5)
        around = np.c_[halves, points[:, 2].astype(int)] - [*halves[i], int(points[i, 2])]
        layers = np.unique(around[(abs(around[:, :2]) <= 1).all(1)], axis=0)[:, 2]
        below, level, above, higher = np.histogram(layers, [-3, 0, 1, 3, 7.5])[0]
        expected = 4 / (2 + above) - 1, 4 / (2 + higher) - 1, 6 / (3 + below) - 1, level / 3 - 1
        np.testing.assert_allclose(rows[i, 8:12], expected, atol=1e-5)
        assert rows[i, 6] == pytest.approx(4 * points[i, 2] / wide - 2.5, abs=1e-5)


def test_true_votes_give_the_true_trees():
    points = canopy_of().points
    tree = np.linalg.norm(points[:, None, :2] - 4 - TREES[:, :2], axis=2).argmin(1)
    said = np.zeros((len(points), features.OUTPUTS), np.float32)
    said[:, :2] = TREES[tree, :2] + 4 - np.floor(points[:, :2]) - 0.5
    said[:, 2:5] = np.log(np.c_[TREES[tree, 2] / points[:, 2], TREES[tree, 3], 0.2 + 0 * tree])
    said[:, features.IS_TREE] = np.where(tree == 0, -5, 5)
    labels = gather_votes(points, said, features.find_tops(points, (64, 64)), 0.7, Cpu()).labels
    assert ((labels == -1) == (tree == 0)).all()
    assert ((labels[:, None] == labels) == (tree[:, None] == tree)).all()


def test_roofs_wires_and_rocks_are_not_trees():
    labelled, total = 0, 0
    for seed in range(8):
        forest = pc3d.simulate(stand="conifer", clutter=True, size=80, seed=seed)
        clutter = np.isin(forest.classes, (1, 6, 14)) & (forest.heights > 2)
        labelled += (pc3d.segment(forest.cloud).labels[clutter] > 0).sum()
        total += clutter.sum()
    assert total > 1000 and labelled < 0.05 * total


@pytest.mark.parametrize("sensor", [("als", 10), ("uav", 500), ("photo", 50)], ids=str)
def test_every_sensor_counts_the_canopy_alike(sensor):
    forest = pc3d.simulate(size=60, seed=3, sensor=sensor[0], density=sensor[1])
    found = pc3d.segment(forest.cloud).trees["layer"] == "canopy"
    assert found.sum() == pytest.approx((forest.trees["layer"] == "canopy").sum(), rel=0.12)


def test_understory_is_found_and_confidence_means_something(tmp_path):
    forest = pc3d.simulate(tmp_path, stand="layered", density=25, size=80, seed=2)
    result = pc3d.segment(tmp_path / "forest.laz", min_confidence=0)
    evaluation = pc3d.evaluate(result, tmp_path / "forest.reference.laz")
    assert evaluation.scores["by_layer"]["understory"]["recalled"] >= 10
    assert (result.trees["layer"] == "understory").sum() >= 10 < len(forest.trees)
    rows = evaluation.matches.dropna(subset="tree_id").merge(
        result.trees[["tree_id", "confidence"]]
    )
    right = (rows["outcome"] == "matched").groupby(rows["confidence"] > 0.6).mean()
    assert right[True] > 0.75 and right[False] < 0.5


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(SHIPPED / "segmenter", tmp_path / "model")


def test_a_model_is_named_by_its_folder_or_its_card(model):
    for name in model, model / "card.json", "segmenter":
        assert len(pc3d.segment(cones()[0], model=name).trees) == len(TREES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a pc3d model"),
        ({"format_version": 99}, "newer pc3d"),
        ({"kind": "species"}, "a species model"),
        ({"graphs": {"encoder.onnx": "0"}}, "missing or damaged"),
        ({"confidence": [1]}, "incomplete"),
    ],
)
def test_a_wrong_model_is_refused(model, change, message):
    card = json.loads((model / "card.json").read_text())
    (model / "card.json").write_text(json.dumps(card | change))
    with pytest.raises(pc3d.Pc3dError, match=message):
        pc3d.segment(cones()[0], model=model)


def test_another_file_is_not_a_model(model, plot):
    shutil.copy(plot, model / "other.onnx")
    for name in plot, model / "other.onnx":
        with pytest.raises(pc3d.Pc3dError, match="not a pc3d model"):
            pc3d.segment(plot, model=name)


def test_the_shipped_model_is_small():
    assert sum(one.stat().st_size for one in (SHIPPED / "segmenter").glob("*.onnx")) < 5e6
