"""The `view` job: the labelled cloud in a window of Open3D."""

import colorsys
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pc3d import progress
from pc3d.errors import Pc3dError, missing_extra
from pc3d.io.folder import COMPARISON_FILE
from pc3d.io.results import StoredResult
from pc3d.options import Options, PathLike, option, with_source_and_options
from pc3d.reporting import colours

_NO_TREE, _BACKGROUND = (92, 86, 78), (0.07, 0.08, 0.09)
_NOISE = 7, 18
_INSTEAD = "without one, use `pc3d report`"


@dataclass(frozen=True, kw_only=True)
class ViewOptions(Options):
    colour: Literal["tree", "species", "health"] = option("tree", "What the colours show.")
    max_points: int = option(
        3_000_000, "A larger cloud is thinned to about this many.", within=(1000, 100_000_000)
    )


@dataclass(frozen=True)
class ViewerScene:
    xyz: np.ndarray  # metres from the middle of the cloud
    rgb: np.ndarray
    total: int  # points before thinning
    legend: dict[str, str]  # each label's colour


@with_source_and_options(ViewOptions)
def view(folder: PathLike, options: ViewOptions) -> ViewerScene:
    """Show the labelled cloud of a result folder, until its window is closed."""
    if Path(folder, COMPARISON_FILE).is_file():
        raise Pc3dError(
            f"{folder}: this is a comparison; view {Path(folder, 'first')} "
            f"or {Path(folder, 'second')}"
        )
    stored = StoredResult.read(Path(folder))
    if not stored.clouds:
        raise Pc3dError(
            f"{folder}: it has no points file; segment again, with points among the --outputs"
        )
    palette, legend = _palette(stored, options.colour)
    open3d = _open3d()
    scene = ViewerScene(*_thinned(stored, palette, options.max_points), legend)
    keys = ", ".join(f"{name}: {label}" for label, name in legend.items())
    progress.report("Close the window", 1)
    _show(open3d, scene, f"pc3d: {Path(folder).absolute().name}" + f" ({keys})" * bool(keys))
    return scene


def _palette(stored: StoredResult, colour: str) -> tuple[np.ndarray, dict[str, str]]:
    """A colour for each tree id, and the legend."""
    palette = np.full((stored.run["counts"]["trees"] + 1, 3), _NO_TREE, np.uint8)
    if colour == "tree":
        # Steps of the golden ratio keep trees with close ids far apart in hue.
        wheel = [
            colorsys.hsv_to_rgb(at * 0.618034 % 1, 0.5 + at % 3 * 0.17, 1 - at % 4 * 0.07)
            for at in range(997)
        ]
        palette[1:] = np.resize(np.multiply(wheel, 255), (len(palette) - 1, 3))
        return palette, {}
    trees = stored.trees()
    if colour not in trees:
        needed = "--species" if colour == "species" else "--ortho"
        raise Pc3dError(f"{stored.folder}: its trees have no {colour}; segment with {needed}")
    trees = trees[trees["tree_id"].between(1, len(palette) - 1)]
    colouring = colours.by_label(trees[colour])
    palette[trees["tree_id"].to_numpy(int)] = colours.as_rgb(colouring.colours)[colouring.codes]
    return palette, {label: name for label, name, _ in colouring.keys}


def _thinned(
    stored: StoredResult, palette: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, int]:
    total, seen, rng = stored.run["counts"]["points"], 0, np.random.default_rng(0)
    places, ids = [np.empty((0, 3))], [np.empty(0, np.int32)]
    for batch in stored.points():
        drawn = rng.random(len(batch)) * total < most
        kept = batch[drawn & ~np.isin(batch.classification, _NOISE)]
        places.append(stored.points_frame.xyz_to_metres(np.column_stack([kept.x, kept.y, kept.z])))
        ids.append(np.asarray(kept["treeID"]))
        seen += len(batch)
        progress.report("Reading", seen / max(total, seen))
    xyz = np.concatenate(places)
    if not len(xyz):
        raise Pc3dError(f"{stored.folder}: its cloud has no points to show")
    # Graphics cards work in float32, which cannot hold map coordinates.
    xyz -= (xyz.min(0) + xyz.max(0)) / 2
    return xyz, palette.take(np.concatenate(ids), axis=0, mode="clip"), seen


def _open3d() -> Any:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_display:
        raise Pc3dError(f"viewing needs a display, and DISPLAY is not set; {_INSTEAD}")
    try:
        import open3d
    except ModuleNotFoundError:
        raise missing_extra("viewing", "open3d") from None
    except ImportError as error:
        raise Pc3dError(f"Open3D lacks a system library: {error}") from error
    return open3d


def _show(open3d: Any, scene: ViewerScene, title: str) -> None:
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(scene.xyz))
    cloud.colors = open3d.utility.Vector3dVector(scene.rgb / 255)
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        window = open3d.visualization.Visualizer()
        if not window.create_window(title, 1280, 800):
            raise Pc3dError(f"viewing needs a display with OpenGL, and none opened; {_INSTEAD}")
    try:
        window.add_geometry(cloud)
        style, camera = window.get_render_option(), window.get_view_control()
        style.background_color, style.point_size = _BACKGROUND, 3 if len(scene.xyz) < 5e5 else 2
        camera.set_front([0.3, -0.8, 0.55])
        camera.set_up([0, 0, 1])
        camera.set_zoom(0.68)
        window.run()
    finally:
        window.destroy_window()
