import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pc3d
from pc3d.jobs import view
from pc3d.reporting.colours import PALETTE

# The command, with a window that takes its own picture and closes.
_VIEW_AND_CAPTURE = """
import open3d, pc3d.cli
open3d.visualization.Visualizer.run = lambda self: self.capture_screen_image("window.png", True)
pc3d.cli.run()
"""


@pytest.fixture
def no_window(monkeypatch):
    monkeypatch.setattr(view, "_import_open3d", lambda: None)
    monkeypatch.setattr(view, "_show", lambda *_: None)


def test_the_cloud_is_thinned_and_centred(five_trees, no_window):
    scene = pc3d.view(five_trees, max_points=5000)
    assert 4500 < len(scene.xyz) < 5500 < scene.total
    assert abs(scene.xyz[:, :2]).max() == pytest.approx(24, abs=0.2)
    assert len(np.unique(scene.rgb, axis=0)) == 6


def test_labels_get_named_colours(labelled_trees, no_window):
    scene = pc3d.view(labelled_trees, colour="health")
    assert scene.legend["alive"] == "green" and scene.legend["no label"] == "grey"
    shown = {f"#{bytes(rgb).hex()}" for rgb in np.unique(scene.rgb, axis=0)}
    assert shown > {PALETTE[colour] for colour in scene.legend.values()}
    assert len({*pc3d.view(labelled_trees, colour="species").legend.values()}) == 5


def test_each_missing_requirement_gets_a_one_line_error(run, five_trees, monkeypatch):
    def refusal(*words):
        result = run("view", five_trees, *words)
        (line,) = result.stderr.splitlines()
        assert result.exit_code == 1
        return line

    assert "--species" in refusal("--colour", "species")
    if sys.platform == "linux":
        for name in "DISPLAY", "WAYLAND_DISPLAY":
            monkeypatch.delenv(name, raising=False)
        assert "needs a display" in refusal()
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert "[open3d]" in refusal()
    (five_trees / "points.laz").unlink()
    assert "no points file" in refusal()


def test_the_window_shows_the_trees(labelled_trees, tmp_path):
    if not os.environ.get("CI"):
        pytest.importorskip("open3d")
        if not shutil.which("xvfb-run"):
            pytest.skip("no xvfb-run on the PATH")
    words = sys.executable, "-c", _VIEW_AND_CAPTURE, "view", labelled_trees, "--colour", "health"
    result = subprocess.run(
        ["xvfb-run", "-a", *words], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert result.returncode == 0 and b"green: alive" in result.stdout, result.stderr
    red, green, blue = np.asarray(Image.open(tmp_path / "window.png"), int).T[:3]
    assert (green > red + 60).sum() > 200 and (red > blue + 120).sum() > 100
