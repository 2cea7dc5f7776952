import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pc3d.cli import COMMANDS, main
from pc3d.cli.start import expand_wildcards


def test_segment(run, plot):
    result = run("segment", plot)
    assert result.exit_code == 0 and re.search(r"Trees    5 .* learned method", result.stdout)
    assert Path("plot_pc3d/trees.csv").exists()
    result = run("segment", plot, "-o", "other", "--json", "--method", "watershed", "--window", 4)
    assert json.loads(result.stdout) == json.loads(Path("other/run.json").read_text())
    assert json.loads(result.stdout)["settings"]["window"] == 4


def test_ground_and_info(run, plot):
    assert "cloth simulation" in run("ground", plot).stdout
    written = {path.name for path in Path("plot_pc3d").iterdir()}
    assert written == {"points.laz", "dtm.tif", "run.json"}
    assert "UTM zone 32N (metres)" in run("info", plot).stdout
    assert json.loads(run("info", "plot_pc3d/points.laz", "--json").stdout)["ground"] == "keep"


def test_demo_evaluate_and_tune(run):
    assert "report.html" in run("demo").stdout and Path("demo_pc3d/report.html").exists()
    reference = "demo_pc3d/forest/forest.reference.csv"
    assert "Chance" in run("evaluate", "demo_pc3d", reference).stdout
    result = run("tune", "demo_pc3d/forest/forest.laz", reference, "--method", "watershed")
    assert "<- chosen" in result.stdout and Path("forest_settings.toml").exists()
    assert run("demo").exit_code == 1 and run("demo", "--overwrite").exit_code == 0


@pytest.mark.parametrize("command", ["segment", "ground", "info"])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"x,y\n1,2\n", "not a LAS")]
)
def test_bad_data_gets_one_line_and_status_1(run, command, content, cause):
    if content is not None:
        Path("bad.laz").write_bytes(content)
    result = run(command, "bad.laz")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and "bad.laz" in line and cause in line
    assert not result.stdout and not Path("bad_pc3d").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--min-height", "-1"], "--min-height must be from 0.5 to 100 m"),
        (["--min-height", "nan"], "--min-height must be from"),
        (["--method", "magic"], "watershed"),
        (["--window", "3"], "--window is for --method watershed, not learned"),
        (["--ignore-classes", "six"], "numbers such as"),
        (["--ignore-classes", "300"], "0 to 255"),
        (["--crs", "nowhere"], "not a known coordinate system"),
        (["--dtm", "a.tif", "--ground", "csf"], "choose one"),
    ],
)
def test_bad_usage_gets_status_2(run, plot, words, message):
    result = run("segment", plot, *words)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help(run, command):
    assert COMMANDS[command] in run(command, "--help").stdout
    assert re.search(rf"^  {command} +{COMMANDS[command]}$", run("--help").stdout, re.M)


@pytest.mark.parametrize(
    ("words", "unwanted"), [(["--help"], "numpy"), (["segment", "plot.laz"], "torch")]
)
def test_nothing_slow_is_imported_without_need(plot, words, unwanted):
    script = "import atexit, sys, pc3d.cli; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{script}; pc3d.cli.run()", *words]
    result = subprocess.run(command, cwd=plot.parent, capture_output=True, text=True, check=True)
    modules = result.stdout.splitlines()[-1].split()
    assert "click" in modules and unwanted not in modules


def test_a_name_that_the_code_page_lacks_is_escaped(plot, tmp_path):
    words = ["ground", str(plot.rename(tmp_path / "łąka.laz")), "-o", str(tmp_path / "łąka")]
    result = CliRunner(charset="cp1252").invoke(main, words)
    assert result.exit_code == 0 and r"\u0142\u0105ka" in result.stdout


def test_only_the_wildcards_of_windows_are_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "plot1.laz", "plot[1].laz":
        Path(name).touch()
    assert expand_wildcards(["p*.laz", "plot[?].laz"]) == ["plot1.laz", *["plot[1].laz"] * 2]
    literal = ["plot[1].laz", "$PATH", "Is it oak?", "~plot.laz"]
    assert expand_wildcards([*literal, "~"]) == [*literal, str(Path.home())]
