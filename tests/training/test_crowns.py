import os

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("segmentation_models_pytorch")

import pc3d
from pc3d.io.models import package_model
from pc3d.vision.network import StoredNetwork


def test_a_crown_model_finds_more_than_the_points_alone(tmp_path):
    # With one point a square metre, the orthophoto shows crowns that the points do not.
    forest = pc3d.simulate(tmp_path / "forest", stand="conifer", size=90, density=1, ortho=True)
    cloud, model = forest.folder / "forest.laz", tmp_path / "model"
    card = pc3d.train("crowns", cloud, model, steps=90)
    assert card["split"]["how"] == "by spatial block"
    assert card["test"]["boxes"]["f1"] > card["test_before"]["boxes"]["f1"] + 0.05
    with pytest.raises(pc3d.Pc3dError, match=r"needs an orthophoto.*--ortho"):
        pc3d.segment(cloud, crowns=model)


def test_the_stored_graph_gives_the_probabilities_that_were_trained():
    import torch
    from scipy.special import expit

    from pc3d.training.encoders import RESNET18
    from pc3d.training.images import network

    config = network.NetworkConfig(RESNET18, borders=True, depth=3, heights=True)
    module = network.SegmentationNetwork(config).eval()
    model = package_model("crowns", {"graph": network.export_graph(module)}, {})
    layers = np.random.default_rng(0).normal(0, 1, (4, 96, 160)).astype(np.float32)
    parts = module(torch.from_numpy(layers[None]))[0][0].softmax(0).detach().numpy()
    background, interior, _ = parts
    output = expit(StoredNetwork(model, "graph").run(layers))
    assert output.shape == (2, 48, 80)
    np.testing.assert_allclose(output, [1 - background, interior], atol=1e-4)


def test_a_cloud_without_an_orthophoto_is_refused(forest, tmp_path):
    with pytest.raises(pc3d.Pc3dError, match="has no orthophoto"):
        pc3d.train("crowns", forest.folder / "forest.laz", tmp_path / "model")
    assert not (tmp_path / "model").exists()
