import pytest

import pc3d
from pc3d.training.options import TRAIN_OPTIONS


@pytest.mark.parametrize("kind", TRAIN_OPTIONS)
def test_the_help_of_a_kind_shows_only_its_options(run, kind):
    lines = run("train", kind, "--help").stdout.splitlines()
    shown = {line.removeprefix("  -o,").split()[0] for line in lines if line.startswith("  -")}
    declared = {option.flag for option in TRAIN_OPTIONS[kind].declared()}
    assert shown == declared | {"--json", "--debug", "-h,"}
    assert f"\n  {kind} " in run("train", "--help").stdout


def test_an_option_of_another_kind_is_refused(run):
    done = run("train", "species", "labels.csv", "-o", "model", "--frame-size", 256)
    assert done.exit_code == 2 and "--frame-size does not apply" in done.stderr
    with pytest.raises(pc3d.OptionError, match=r"--model does not apply .* only for: segmenter"):
        pc3d.train("mask", "labels.csv", "model", model="segmenter")
    with pytest.raises(pc3d.OptionError, match="did you mean 'steps'"):
        pc3d.train("mask", "labels.csv", "model", step=1)


def test_options_may_stand_before_the_kind(run):
    done = run("train", "-o", "mask", "--json", "health", "labels.csv", "--shapes", "areas")
    assert "does not apply to `pc3d train health`" in done.stderr
    assert "one of segmenter, species" in run("train", "labels.csv", "-o", "mask").stderr
