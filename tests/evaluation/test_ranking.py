import json

import pytest

import pc3d
from pc3d.methods import METHODS


def test_every_method_is_ranked_or_explained(run, forest, segmented, tmp_path):
    reference = forest.folder / "forest.reference.laz"
    done = run("evaluate", forest.folder / "forest.laz", reference, "-o", "ranked")
    scores = json.loads((tmp_path / "ranked/evaluation.json").read_bytes())
    *ran, refused = scores["ranking"]
    f1 = {row["method"]: row["f1"] for row in ran}
    assert {*f1, refused["method"]} == {*METHODS} and "trunks" in refused["refusal"]
    assert refused["refusal"].startswith(f"{forest.folder / 'forest.laz'}: ")
    assert [*f1.values()] == sorted(f1.values(), reverse=True) and scores["f1"] == ran[0]["f1"]
    assert f1["learned"] == pc3d.evaluate(segmented, reference).scores["f1"]
    assert not any(row["trained_on_it"] for row in ran)
    assert {*METHODS} <= {*done.output.split()}
    assert run("report", "ranked").exit_code == 0
    assert "layer-stacking" in (tmp_path / "ranked/report.html").read_text("utf-8")


def test_settings_reach_every_method(forest, tmp_path):
    (config := tmp_path / "tall.toml").write_text('min_height = 99\nmethod = "li"\nspacing = 2')
    options = {"methods": ["Watershed", "li"], "config": config}
    scores = pc3d.evaluate(forest.cloud, forest.folder / "forest.reference.csv", **options).scores
    assert {row["method"]: row["found"] for row in scores["ranking"]} == {"watershed": 0, "li": 0}


def test_a_training_plot_is_named(run, data):
    plot = data / "plots/points/SMaple"
    done = run("evaluate", f"{plot}.laz", f"{plot}.reference.laz", "--methods", "learned, li")
    assert "learned was trained on this plot" in done.output
    assert "li was trained" not in done.output


def test_options_that_do_not_fit_are_refused(forest, segmented):
    reference = forest.folder / "forest.reference.csv"
    with pytest.raises(pc3d.OptionError, match="not 'lee'"):
        pc3d.evaluate(forest.cloud, reference, methods="li,lee")
    with pytest.raises(pc3d.OptionError, match="for a cloud"):
        pc3d.evaluate(segmented.folder, reference, methods="li")
    with pytest.raises(pc3d.Pc3dError, match="trunks"):
        pc3d.evaluate(forest.cloud, reference, methods="stems")
    with pytest.raises(pc3d.Pc3dError, match="another folder"):
        pc3d.evaluate(forest.cloud, reference, segmented.folder, methods="li")
