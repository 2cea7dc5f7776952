import json
import os
import shutil

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch")

import torch

import pc3d
from pc3d.grid import cells_of
from pc3d.io.models import open_model
from pc3d.learning import loop, plots, samples, segmenter, splits
from pc3d.learning.network import Segmenter
from pc3d.methods import features
from pc3d.methods.learned import Network
from pc3d.settings import InputOptions
from tests.helpers import canopy_of


def test_onnx_and_torch_say_the_same():
    model, points = open_model("segmenter", "segmenter"), canopy_of().points
    network, tops = segmenter.load(model), features.find_tops(points, (64, 64))
    rows, cells = features.describe_points(points, tops), cells_of(points, tops.wide.shape, 1)
    context = network.encoder(torch.from_numpy(features.describe_cells(points, tops))[None])
    said = network.head(context.flatten(0, 2)[cells], torch.from_numpy(rows)).detach()
    np.testing.assert_allclose(Network(model)(points, tops), said, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_crops_targets_lead_to_one_place_for_each_tree(seed):
    crop = samples.crop(samples.simulated_plot(seed), np.random.default_rng(seed))
    trees = crop["targets"][:, features.IS_TREE] > 0
    places = np.c_[crop["cells"] % 40, crop["cells"] // 40] + 0.5 + crop["rows"][:, :2] / 3
    votes, radii = (
        (places + crop["targets"][:, :2])[trees],
        crop["targets"][trees, features.LOG_RADIUS],
    )
    assert all(np.ptp(votes[radii == one], axis=0).max() < 1e-3 for one in radii)


def test_training_learns_and_resumes_exactly(tmp_path, monkeypatch):
    class Stop(Exception):
        pass

    def stop_half_way(stage, done):
        if done > 0.5:
            raise Stop

    def train(name):
        torch.manual_seed(0)
        network, groups = Segmenter(), [(1, [samples.simulated_plot(1)])]
        schedule = loop.Schedule(60, 2, 0.004)
        return segmenter.fit(network, groups, schedule, tmp_path / name, "same", "cpu")

    unbroken, steps = train("unbroken"), []
    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY", 0)
    with pytest.raises(Stop), pc3d.watching(stop_half_way):
        train("broken")
    with pc3d.watching(lambda stage, done: steps.append(done)):
        assert train("broken") == unbroken
    assert len(steps) == 30 and np.mean(unbroken[-10:]) < 0.7 * np.mean(unbroken[:10])


def test_a_split_shares_no_tree_and_no_neighbouring_site(forest):
    files = plots.find_files([forest.folder])
    assert [[one.name for one in pair] for pair in files] == [
        ["forest.laz", "forest.reference.laz"]
    ]
    site = plots.read_site(*files[0], InputOptions())
    how, (taught,), (tested,) = splits.split([site], 0)
    assert how == "by spatial block" and taught.trees + tested.trees == len(forest.trees)
    assert not {*taught.plot().labels} & {*tested.plot().labels} - {0, -1}
    assert splits.split([site, site], 0)[0] == "by spatial block"
    far = plots.Site(**{**vars(site), "points": site.points + np.array([500, 0, 0])})
    how, taught, tested = splits.split([far, site, site, site], 1)
    assert how == "by site" and [part.site for part in tested] == [far]


def test_boxes_label_most_points_rightly(forest, tmp_path):
    cloud = forest.folder / "forest.laz"
    exact = plots.read_site(cloud, forest.folder / "forest.reference.laz", InputOptions()).labels
    weak = plots.read_site(cloud, forest.folder / "forest.reference.csv", InputOptions()).labels
    assert (weak > 0).mean() > 0.5 and (weak == exact)[weak > 0].mean() > 0.8


def test_a_trained_model_segments_and_has_test_scores(forest, run, tmp_path):
    done = run("train", "segmenter", forest.folder, "-o", "mine", "--steps", 5)
    assert done.exit_code == 0 and "by spatial block" in done.stdout, done.output
    assert {one.name for one in (tmp_path / "mine").iterdir()} == set(
        open_model("mine", "segmenter").files()
    )
    card = json.loads((tmp_path / "mine/card.json").read_text())
    assert card["test"]["points"]["f1"] > 0.6 and card["test"]["points"]["reference"] < 0.4 * len(
        forest.trees
    )
    assert card["graphs"] != open_model("segmenter", "segmenter").card["graphs"]
    assert len(pc3d.segment(forest.cloud, model=tmp_path / "mine").trees) > 0.6 * len(forest.trees)


def test_too_few_trees_or_none_are_refused(forest, plot, tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="no treeID field"):
        pc3d.train("segmenter", plot, tmp_path / "model")
    shutil.copy(forest.folder / "forest.laz", tmp_path)
    forest.trees[:15].to_csv(tmp_path / "forest.reference.csv")
    with pytest.raises(pc3d.Pc3dError, match="15 trees are too few to split"):
        pc3d.train("segmenter", tmp_path / "forest.laz", tmp_path / "model")
    assert not (tmp_path / "model").exists()
