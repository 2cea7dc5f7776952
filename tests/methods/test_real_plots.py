"""The least scores on real forests, which are about 0.05 under those of the built-in model."""

import pytest

import pc3d
from pc3d.evaluation.scores import Score
from tools.sites import canopy_in_crowns, steadiness


def pooled_f1(clouds, suffix=".reference.csv"):
    total = Score()
    for cloud in clouds:
        result = pc3d.segment(cloud, health="none")
        total += Score.from_json(pc3d.evaluate(result, cloud.with_suffix(suffix)).scores)
    return total.f1


@pytest.mark.parametrize(
    ("pattern", "floor"),
    [
        ("plots/stems/chablais3.laz", 0.63),
        ("sites/stems/Lysva_01.laz", 0.58),
        ("sites/stems/Verc-0[13]-?.laz", 0.41),
    ],
)
def test_f1_on_plots_that_were_never_trained_on(data, pattern, floor):
    assert pooled_f1(data.glob(pattern)) > floor


@pytest.mark.parametrize(
    ("pattern", "suffix", "floor"),
    [
        ("sites/boxes/MLBS_06?.laz", ".reference.csv", 0.36),
        ("sites/boxes/SCBI_*.laz", ".reference.csv", 0.33),
        ("plots/points/LPine[37].laz", ".reference.laz", 0.82),
    ],
)
def test_f1_on_training_plots_does_not_slip(data, pattern, suffix, floor):
    """These scores guard the code around the model. They say nothing of its accuracy."""
    assert pooled_f1(data.glob(pattern), suffix) > floor


def test_a_closed_broadleaf_plot_is_not_one_crown(data):
    trees = pc3d.segment(data / "fusion/MLBS_1.laz", health="none").trees
    assert len(trees) >= 8 and trees["crown_area_m2"].max() < 120


def test_a_turned_cloud_keeps_its_trees(data):
    assert steadiness(data / "plots/stems/chablais3.laz", {}) > 0.86


def test_the_tall_canopy_belongs_to_crowns(data):
    assert canopy_in_crowns(pc3d.segment(data / "survey/bcts_2.laz")) > 0.97
