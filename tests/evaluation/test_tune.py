from dataclasses import replace

import numpy as np
import pytest

import pc3d
from pc3d.methods import METHODS
from tests.helpers import cones


def test_tuned_settings_give_the_tuned_score(forest, tmp_path):
    cloud, reference = forest.folder / "forest.laz", forest.folder / "forest.reference.csv"
    path = tmp_path / "settings.toml"
    tuning = pc3d.tune(cloud, reference, path, method="watershed", min_height=3)
    assert tuning.tuned_f1 >= tuning.default_f1 and 0 < tuning.held_out_f1 <= 1
    assert tuning.tuned_f1 >= max(f1 for _, f1 in tuning.sweeps["window"]) - 0.0051
    assert tuning.importance["window"] > 0.1
    result = pc3d.segment(cloud, config=path)
    assert result.run["settings"]["min_height"] == 3
    assert pc3d.evaluate(result, reference).scores["f1"] == tuning.tuned_f1
    assert pc3d.segment(cloud, config=path, min_height=9).trees["height_m"].min() >= 9
    assert "window" not in pc3d.segment(cloud, config=path, method="ams3d").run["settings"]
    with pytest.raises(pc3d.Pc3dError, match="--overwrite"):
        pc3d.tune(cloud, reference, path)


def test_a_given_setting_is_held(forest):
    tuning = pc3d.tune(forest.cloud, forest.folder / "forest.reference.laz", bandwidth=1.1)
    assert list(tuning.sweeps) == ["min_confidence"] and tuning.settings["bandwidth"] == 1.1


def test_the_held_out_score_uses_the_settings_of_the_other_half(tmp_path, monkeypatch):
    """Each of two windows finds one half of the plot, so tuning on the other half gains nothing."""
    x, y = np.mgrid[4:48:8, 4:36:8].reshape(2, -1)
    cloud = cones(np.c_[x, y, np.full(len(x), 12), np.full(len(x), 2.5)])[0]
    whole = pc3d.segment(cloud, method="watershed")
    trees = whole.trees
    trees[["x", "y", "height_m"]].to_csv(tmp_path / "stems.csv")
    windows = {option.name: option.tries for option in METHODS["watershed"].declared()}["window"]
    is_west = trees["x"] < trees["x"].median()
    halves = {windows[0]: trees[is_west], windows[-1]: trees[~is_west]}

    def segment(source, window=None, **options):
        return replace(whole, trees=halves.get(window, trees[:0]))

    monkeypatch.setattr("pc3d.jobs.tune.segment", segment)
    tuning = pc3d.tune(cloud, tmp_path / "stems.csv", method="watershed")
    assert tuning.tuned_f1 == pytest.approx(2 / 3, abs=0.01)
    assert tuning.default_f1 == tuning.held_out_f1 == 0


def test_too_few_trees_to_split(forest, tmp_path):
    forest.trees[:12].to_csv(tmp_path / "few.csv")
    with pytest.raises(pc3d.Pc3dError, match="12 trees are too few to split"):
        pc3d.tune(forest.cloud, tmp_path / "few.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-hieght = 3", "did you mean 'min_height'"),
        ("min_height = 'tall'", "must be a number"),
        ("method = ams3d", "not a TOML"),
        ("overwrite = true", "cannot be set in a file"),
    ],
)
def test_a_faulty_settings_file_is_named(plot, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=f"bad.toml: .*{message}"):
        pc3d.segment(plot, config=tmp_path / "bad.toml")
