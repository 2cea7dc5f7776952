import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial import KDTree

if not os.environ.get("CI"):
    pytest.importorskip("torch")

import torch

import pc3d
from cuda_ops.kernel import Cpu
from pc3d.io.models import open_model
from pc3d.io.options import InputOptions
from pc3d.methods.learned import features, outputs
from pc3d.methods.learned.network import StoredSegmenter
from pc3d.methods.learned.seeds import find_seeds
from pc3d.reporting.training_summary import describe_training
from pc3d.training import loop, plots, splits
from pc3d.training.segmenter import fine_tuning, fitting, outlines, samples, teacher
from pc3d.training.segmenter.network import SegmenterNetwork, _disagreement
from pc3d.training.segmenter.simulated import simulate_plot
from tests.helpers import CORNER, TREES, canopy_of, cones, write_las


def has_new_weights(folder):
    """The digests of the graphs cannot tell, as quantising again changes the files too."""
    new, old = (fitting.load(open_model(name, "segmenter")) for name in (folder, "segmenter"))
    return not any(map(torch.equal, new.parameters(), old.parameters()))


def test_the_stored_graphs_predict_what_torch_does():
    model, points = open_model("segmenter", "segmenter"), canopy_of().points
    network, canopy = fitting.load(model), features.describe_canopy(points, (64, 64))
    with torch.no_grad():
        context = network.encoder(torch.from_numpy(canopy.raster)[None])[0].contiguous()
        heat = network.cell_head(context)[..., :8].sigmoid().numpy()
        rows = features.describe_points(points, canopy, context.numpy())
        votes = (
            np.floor(points[:, :2]) + 0.5 + network.point_head(torch.tensor(rows))[:, :2].numpy()
        )
    stored = StoredSegmenter(model).predict(points, (64, 64))
    stored_heat = 1 / (1 + np.exp(-stored.maps[..., :8]))
    assert heat.max() > 0.5 and abs(stored_heat - heat)[heat > 0.05].mean() < 0.04
    assert np.median(abs(stored.votes[:, :2] - votes)) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_a_crops_votes_lead_to_the_peaks_of_its_heat_maps(seed):
    crop = samples.draw_views(simulate_plot(seed), 1, np.random.default_rng(seed))
    cells, rows, targets, maps = (crop[name][0] for name in ("cells", "rows", "targets", "maps"))
    places = np.c_[cells % 40, cells // 40] + 0.5 + rows[:, :2] / 3
    votes = (places + targets[:, :2])[targets[:, outputs.IS_TREE] > 0]
    column, row = (2 * votes).astype(int).T
    assert len(votes) > 100 and (maps[outputs.HEAT].max(0)[row, column] > 0.35).mean() > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_two_views_of_a_crop_agree_once_one_is_warped(seed):
    views = samples.draw_views(simulate_plot(seed), 2, np.random.default_rng(seed))
    logits = torch.logit(torch.tensor(views["maps"][:, outputs.HEAT]), 1e-4)
    warp = torch.tensor(views["warp"])
    assert _disagreement(logits, warp[1:]) < 0.3 * _disagreement(logits, warp[:1])


def test_the_teachers_average_is_close_to_a_single_view():
    network, canopy = StoredSegmenter(open_model("segmenter", "segmenter")), canopy_of()
    seeds = find_seeds(teacher.average_views(network, canopy), 0.55, Cpu())
    seeds = seeds[seeds[:, outputs.SEED_HEAT] > 0.3]
    expected = TREES[np.argsort(TREES[:, 0])] + [4, 4, 0, 0]
    np.testing.assert_allclose(seeds[np.argsort(seeds[:, 0]), :2], expected[:, :2], atol=0.5)
    np.testing.assert_allclose(seeds[np.argsort(seeds[:, 0]), 2], expected[:, 2], rtol=0.2)


def test_stems_label_their_own_trees_even_if_the_map_is_shifted(forest, tmp_path):
    cloud, stems = forest.folder / "forest.laz", tmp_path / "stems.csv"
    (forest.trees[["x", "y", "height_m"]] + np.array([2, -1.5, 0])).to_csv(stems, index=False)
    exact = plots.read_site(cloud, forest.folder / "forest.reference.laz", InputOptions())
    labeller = teacher.Teacher(open_model("segmenter", "segmenter"))
    site = labeller.label_by_stems(plots.read_site(cloud, stems, InputOptions()))
    true = exact.labels[KDTree(exact.points).query(site.points)[1]]
    table = pd.crosstab(site.labels[site.labels > 0], true[site.labels > 0]).to_numpy()
    assert (site.labels > 0).mean() > 0.85 and table.max(1).sum() > 0.85 * table.sum()
    assert len(table) > 0.75 * len(forest.trees)


def test_training_learns_and_resumes_exactly(tmp_path, monkeypatch):
    class Stop(Exception):
        pass

    def stop_half_way(stage, done):
        if done > 0.5:
            raise Stop

    def train(name):
        torch.manual_seed(0)
        network, groups = SegmenterNetwork(), [fitting.PlotGroup(1, [simulate_plot(1)])]
        schedule = loop.Schedule(60, 2, 0.004)
        return fitting.fit(network, groups, schedule, tmp_path / name, "same", "cpu")

    unbroken, steps = train("unbroken"), []
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(Stop), pc3d.watching(stop_half_way):
        train("broken")
    with pc3d.watching(lambda stage, done: steps.append(done)):
        assert train("broken") == unbroken
    assert len(steps) == 30 and np.mean(unbroken[-10:]) < 0.8 * np.mean(unbroken[:10])


def test_a_split_shares_no_tree_and_no_neighbouring_site(forest):
    files = plots.find_files([forest.folder])
    assert [[path.name for path in pair] for pair in files] == [
        ["forest.laz", "forest.reference.laz"]
    ]
    site = plots.read_site(*files[0], InputOptions())
    how, (train,), (test,) = splits.split_sites([site], 0)
    assert how == "by spatial block" and train.trees + test.trees == len(forest.trees)
    assert not {*train.plot().labels} & {*test.plot().labels} - {0, -1}
    assert splits.split_sites([site, site], 0)[0] == "by spatial block"
    far = plots.Site(**{**vars(site), "points": site.points + np.array([500, 0, 0])})
    how, train, test = splits.split_sites([far, site, site, site], 1)
    assert how == "by site" and [part.site for part in test] == [far]


def test_boxes_label_most_points_rightly(forest, tmp_path):
    cloud = forest.folder / "forest.laz"
    exact = plots.read_site(cloud, forest.folder / "forest.reference.laz", InputOptions()).labels
    weak = plots.read_site(cloud, forest.folder / "forest.reference.csv", InputOptions()).labels
    assert (weak > 0).mean() > 0.5 and (weak == exact)[weak > 0].mean() > 0.8


@pytest.mark.filterwarnings("error")
def test_a_box_of_zero_width_labels_no_points():
    points = np.array([[1.0, 1, 10], [5, 1, 10]])
    boxes = shapely.box([1, 4], 0, [1, 6], 2)
    assert outlines.label_inside_outlines(points, boxes).tolist() == [0, 2]


def test_a_trained_model_segments_and_has_test_scores(forest, run, tmp_path):
    done = run("train", "segmenter", forest.folder, "-o", "mine", "--steps", 5)
    assert done.exit_code == 0 and "by spatial block" in done.stdout, done.output
    assert {path.name for path in (tmp_path / "mine").iterdir()} == set(
        open_model("mine", "segmenter").files()
    )
    card = json.loads((tmp_path / "mine/card.json").read_text())
    scores = card["test"]["points"]
    assert scores["f1"] > 0.6 and scores["reference"] < 0.4 * len(forest.trees)
    assert has_new_weights("mine")
    assert len(pc3d.segment(forest.cloud, model=tmp_path / "mine").trees) > 0.6 * len(forest.trees)


def test_training_on_stems_gains_where_the_model_was_wrong(tmp_path):
    """Each tree has two tops, which the shipped model takes for two trees."""
    rng = np.random.default_rng(0)
    for number in range(2):
        places = np.indices((10, 10)).reshape(2, -1).T * 10 + rng.uniform(5, 7, (100, 2))
        aside = np.exp(2j * np.pi * rng.random((100, 1))).view(float) * 2.5
        heights = rng.uniform(16, 20, 100)
        tops = np.r_[np.c_[places, heights], np.c_[places + aside, heights - 2]]
        xyz = cones(np.c_[tops, np.full(200, 2.6)], size=104, density=6, seed=number)[0]
        east = np.array([1000 * number, 0, 0])
        write_las(tmp_path / f"{number}.laz", xyz + east)
        stems = pd.DataFrame(places + (CORNER + east)[:2], columns=["x", "y"])
        stems.assign(Top=heights).to_csv(tmp_path / f"{number}.reference.csv", index=False)
    card = pc3d.train("segmenter", tmp_path, tmp_path / "model", steps=150, columns="height_m=Top")
    note = "From 0.reference.csv, 1.reference.csv, pc3d reads x, y, 'Top' as height_m."
    assert note in " ".join(" ".join(describe_training(card, "model")).split())
    assert card["test"]["stems"]["f1"] > card["test_before"]["stems"]["f1"] + 0.05


def test_a_survey_without_labels_trains_a_model_that_is_called_untested(plot, run):
    done = run("train", "segmenter", plot, "-o", "mine", "--steps", 2)
    assert done.exit_code == 0 and "could not be tested" in done.stdout, done.output
    assert has_new_weights("mine") and len(pc3d.segment(plot, model="mine").trees) == len(TREES)


def test_both_stages_of_training_share_their_simulated_forests(forest, tmp_path, monkeypatch):
    seeds, simulated = [], simulate_plot(1)
    monkeypatch.setattr(fine_tuning, "simulate_plot", lambda seed: seeds.append(seed) or simulated)
    survey = write_las(tmp_path / "survey.laz", cones()[0] + np.array([1000, 0, 0]))
    card = pc3d.train("segmenter", [forest.folder, survey], tmp_path / "model", steps=2)
    assert card["unlabelled"]["windows"] == 1 and len(seeds) == len({*seeds}) > 0


def test_a_released_model_is_not_trained_further(data, plot, tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="Leave out --model"):
        pc3d.train("segmenter", plot, tmp_path / "new", model=data / "released/format1/segmenter")


def test_too_few_trees_or_none_are_refused(forest, tmp_path):
    bare = write_las(tmp_path / "bare.laz", cones(TREES[:0])[0])
    with pytest.raises(pc3d.Pc3dError, match="no vegetation"):
        pc3d.train("segmenter", bare, tmp_path / "model")
    shutil.copy(forest.folder / "forest.laz", tmp_path)
    forest.trees[:15].to_csv(tmp_path / "forest.reference.csv")
    with pytest.raises(pc3d.Pc3dError, match="15 trees are too few to split"):
        pc3d.train("segmenter", tmp_path / "forest.laz", tmp_path / "model")
    assert not (tmp_path / "model").exists()
