"""The `view` job: the labelled point cloud of a result, in an Open3D window."""

import colorsys
import os
import sys
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError, missing_extra
from pc3d.io.results import StoredResult
from pc3d.io.staging import COMPARISON_FILE
from pc3d.options import Options, PathLike, option, with_source_and_options
from pc3d.point_classes import HIGH_NOISE, NOISE
from pc3d.reporting.colours import colour_by_label, to_rgb

_NO_TREE_RGB = 92, 86, 78
_BACKGROUND = 0.07, 0.08, 0.09  # red, green and blue, from 0 to 1
_TREE_COLOURS = 997  # after this many trees, the colours repeat
_HUE_STEP = 0.618034  # the golden ratio, which keeps trees with close ids far apart in hue
_DENSE_POINTS = 500_000  # a scene with this many points gets smaller dots
_USE_REPORT = "use `pc3d report` instead"


@dataclass(frozen=True, kw_only=True)
class ViewOptions(Options):
    """The options of `pc3d view`."""

    colour: Literal["tree", "species", "health"] = option("tree", "What the colours show.")
    max_points: int = option(
        3_000_000, "A larger cloud is thinned to about this many points.", within=(1000, 10**8)
    )


@dataclass(frozen=True)
class ViewerScene:
    """The points that `pc3d.view` showed."""

    xyz: np.ndarray  # metres from the middle of the cloud
    rgb: np.ndarray
    total: int  # the number of points before thinning
    legend: dict[str, str]  # the name of each label's colour


@with_source_and_options(ViewOptions)
def view(folder: PathLike, options: ViewOptions) -> ViewerScene:
    """Show the labelled point cloud in a folder of results, until the user closes the window."""
    if ((folder := Path(folder)) / COMPARISON_FILE).is_file():
        first, second = folder / "first", folder / "second"
        raise Pc3dError(f"{folder}: this folder holds a comparison; view {first} or {second}")
    result = StoredResult.read(folder)
    if not result.clouds:
        remedy = "segment again, with points among the --outputs"
        raise Pc3dError(f"{folder}: the results have no points file; {remedy}")
    palette, legend = _tree_colours(result, options.colour)
    open3d = _import_open3d()
    xyz, tree_ids, total = _read_thinned(result, options.max_points)
    scene = ViewerScene(xyz, palette.take(tree_ids, axis=0, mode="clip"), total, legend)
    title = f"pc3d: {folder.absolute().name}"
    progress.report("Close the window", 1)
    _show(open3d, scene, f"{title} ({format_legend(legend)})" if legend else title)
    return scene


def format_legend(legend: dict[str, str]) -> str:
    """Return the legend of a scene as text, such as "green: alive, grey: no label"."""
    return ", ".join(f"{colour}: {label}" for label, colour in legend.items())


def _tree_colours(result: StoredResult, column: str) -> tuple[np.ndarray, dict[str, str]]:
    """Return an RGB colour for each tree id, and the legend."""
    tree_count = result.run["counts"]["trees"]
    palette = np.full((tree_count + 1, 3), _NO_TREE_RGB, np.uint8)
    if column == "tree":
        hues = np.arange(_TREE_COLOURS) * _HUE_STEP % 1
        saturations, brightnesses = cycle([0.5, 0.67, 0.84]), cycle([1, 0.93, 0.86, 0.79])
        wheel = list(map(colorsys.hsv_to_rgb, hues, saturations, brightnesses))
        palette[1:] = np.resize(np.multiply(wheel, 255), (tree_count, 3))
        return palette, {}
    trees = result.trees()
    if column not in trees:
        flag = "--species" if column == "species" else "--ortho"
        raise Pc3dError(f"{result.folder}: the trees have no {column}; segment again with {flag}")
    trees = trees[trees["tree_id"].between(1, tree_count)]
    scheme = colour_by_label(trees[column])
    palette[trees["tree_id"].to_numpy(int)] = to_rgb(scheme.colours)[scheme.indices]
    return palette, {label: colour for label, colour, _ in scheme.legend}


def _read_thinned(result: StoredResult, max_points: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return a random sample of the points, their tree ids, and the number of points read."""
    total, read_count, rng = result.run["counts"]["points"], 0, np.random.default_rng(0)
    parts, tree_ids = [np.empty((0, 3))], []
    for batch in result.points():
        is_drawn = rng.random(len(batch)) * total < max_points
        sample = batch[is_drawn & ~np.isin(batch.classification, (NOISE, HIGH_NOISE))]
        parts.append(result.points_frame.xyz_to_metres(np.c_[sample.x, sample.y, sample.z]))
        tree_ids.append(np.asarray(sample["treeID"]))
        read_count += len(batch)
        progress.report("Reading", read_count / max(total, read_count))
    if not len(xyz := np.concatenate(parts)):
        raise Pc3dError(f"{result.folder}: the cloud has no points to show")
    # Graphics cards work in float32, which cannot hold map coordinates precisely.
    xyz -= (xyz.min(0) + xyz.max(0)) / 2
    return xyz, np.concatenate(tree_ids), read_count


def _import_open3d() -> Any:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_display:
        raise Pc3dError(f"the 3D view needs a display, but DISPLAY is not set; {_USE_REPORT}")
    try:
        import open3d
    except ModuleNotFoundError:
        raise missing_extra("the 3D view", "open3d") from None
    except ImportError as error:
        raise Pc3dError(f"Open3D cannot start without a system library: {error}") from error
    return open3d


def _show(open3d: Any, scene: ViewerScene, title: str) -> None:
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(scene.xyz))
    cloud.colors = open3d.utility.Vector3dVector(scene.rgb / 255)
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        window = open3d.visualization.Visualizer()
        if not window.create_window(title, width=1280, height=800):
            raise Pc3dError(f"the 3D view could not open a display with OpenGL; {_USE_REPORT}")
    try:
        window.add_geometry(cloud)
        style, camera = window.get_render_option(), window.get_view_control()
        style.background_color = _BACKGROUND
        style.point_size = 3 if len(scene.xyz) < _DENSE_POINTS else 2
        camera.set_front([0.3, -0.8, 0.55])  # the camera looks down from the south-east
        camera.set_up([0, 0, 1])
        camera.set_zoom(0.68)
        window.run()
    finally:
        window.destroy_window()
