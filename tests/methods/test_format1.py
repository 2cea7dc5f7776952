import numpy as np
import pandas as pd
import pytest

import pc3d
from cuda_ops.kernel import Cpu
from pc3d.grid import Raster
from pc3d.methods.format1 import features
from pc3d.methods.format1.segmenter import cluster_votes
from pc3d.methods.learned import outputs
from tests.helpers import TREES, canopy_of


def test_features_match_their_definitions():
    points = canopy_of().points
    grids = features.rasterise(points, (64, 64))
    raster, rows = features.describe_cells(points, grids), features.describe_points(points, grids)
    halves = (2 * points[:, :2]).astype(int)
    for i in range(0, len(points), 37):
        heights = points[(halves == halves[i]).all(1), 2]
        wide = points[(abs(halves // 2 - halves[i] // 2) <= 2).all(1), 2].max()
        cell = raster.reshape(64, 64, 2, 2, 8)[
            halves[i, 1] // 2, halves[i, 0] // 2, halves[i, 1] % 2, halves[i, 0] % 2
        ]
        bands = np.histogram(heights / wide, [0, 0.4, 0.65, 0.85, 2])[0][::-1]
        np.testing.assert_allclose(
            cell[[0, 3]], [heights.max() ** 0.5 / 3, 1 - heights.min() / heights.max()], atol=1e-5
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
    predicted = np.zeros((len(points), outputs.POINT_OUTPUTS), np.float32)
    predicted[:, :2] = TREES[tree, :2] + 4 - np.floor(points[:, :2]) - 0.5
    predicted[:, 2:4] = np.log(np.c_[TREES[tree, 2] / points[:, 2], TREES[tree, 3]])
    predicted[:, outputs.LOG_ERROR] = np.log(0.2)
    predicted[:, outputs.IS_TREE] = np.where(tree == 0, -5, 5)
    canopy_top = Raster(features.rasterise(points, (64, 64)).wide, 1)
    labels = cluster_votes(points, predicted, canopy_top, 0.7, Cpu())[0]
    assert ((labels == -1) == (tree == 0)).all()
    assert ((labels[:, None] == labels) == (tree[:, None] == tree)).all()


def test_a_released_segmenter_still_finds_its_trees(data):
    released = data / "released/format1"
    cloud, model = released / "stand/forest.laz", released / "segmenter"
    scores = pc3d.evaluate(
        pc3d.segment(cloud, model=model), released / "stand/forest.reference.laz"
    )
    assert (scores.scores["recalled"], scores.scores["found"]) == (39, 40)  # as pc3d 0.2 found


def test_released_settings_still_run(data):
    released = data / "released/format1"
    result = pc3d.segment(released / "stand/forest.laz", config=released / "settings.toml")
    assert result.run["settings"]["bandwidth"] == 0.35
    stored = pd.read_csv(released / "result/trees.csv")
    assert len(result.trees) == pytest.approx(len(stored), rel=0.2)
