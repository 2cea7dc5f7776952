"""Runs the `simulate` job, which scans a simulated stand and records the truth about it."""

import json
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pandas as pd
import pyproj

from pc3d import __version__, progress
from pc3d.cylinders import BREAST_HEIGHT
from pc3d.errors import OptionError
from pc3d.io.point_records import las_from_array
from pc3d.io.staging import RUN_FILE, result_folder
from pc3d.options import OutputOptions, option, with_options
from pc3d.simulation.plants import stem_xy
from pc3d.simulation.scene import GROUND, NOISE, ROCK, ROOF, WIRE, Scene
from pc3d.simulation.sensors import MAX_PHOTO_STEP, SENSORS, stray_returns
from pc3d.simulation.stands import FORMS, SHRUB, STANDS

CLOUD_FILE = "forest.laz"

_LABELLED_FILE = "forest.reference.laz"
_TABLE_FILE = "forest.reference.csv"
_PHOTO_FILE = "forest.tif"
_CRS = "EPSG:32632"
_CORNER = np.array([500_000, 5_400_000, 400])  # metres: where the plot lies in that system
_TREE_CLASS, _SHRUB_CLASS = 5, 3  # the LAS classes of high and of low vegetation
_LAS_CLASSES = {GROUND: 2, ROOF: 6, WIRE: 14, ROCK: 1, NOISE: 7}
_MAX_PULSES = 10_000_000  # the whole scan is held in memory
_ORTHO_DENSITY = 150  # pulses a m2 that the orthophoto is rendered from


@dataclass(frozen=True)
class SimulateOptions(OutputOptions):
    """The options of `pc3d simulate`."""

    _: KW_ONLY
    stand: str = option("mixed", "The kind of forest to grow.", choices=[*STANDS])
    sensor: str = option(
        "als",
        "The sensor: `als` is airborne LiDAR, `uav` is drone LiDAR, and `photo` is photogrammetry.",
        choices=[*SENSORS],
    )
    size: float = option(100.0, "The side of the square plot.", unit="m", within=(10, 2000))
    density: float | None = option(
        None,
        "Pulses per square metre. The default is 10 for `als`, 200 for `uav` and 50 for `photo`.",
        unit="/m2",
        within=(0.1, 2000),
    )
    slope: float = option(8.0, "The mean slope of the terrain.", unit="degrees", within=(0, 50))
    clutter: bool = option(False, "Add roofs, wires and rocks to the plot.")
    ortho: bool = option(
        False, "Also draw a 10 cm orthophoto. The `status` column says which trees are dead in it."
    )
    noise: float = option(
        0.0002, "The share of false returns above the canopy or below the ground.", within=(0, 0.05)
    )
    seed: int = option(
        0, "The random seed. The same seed gives the same trees to every sensor.", within=(0, 2**32)
    )


@dataclass(frozen=True)
class Forest:
    """The result of `pc3d.simulate`: a point cloud, and the truth about its points and trees.

    Attributes:
        cloud: The cloud as a sensor gives it, with no classes.
        labels: The true `tree_id` of each point, or 0 for a point that is not part of a tree.
        classes: The true LAS class of each point.
        heights: The true height of each point above the ground, in metres.
        trees: The true tree table, with a row for each tree that the sensor hit.
        run: The settings and counts, as in `run.json`.
        folder: The folder that holds the files, or None if no files were written.
        photo: The orthophoto as a (3, rows, columns) array, if `ortho` was set.
    """

    cloud: laspy.LasData = field(repr=False)
    labels: np.ndarray = field(repr=False)
    classes: np.ndarray = field(repr=False)
    heights: np.ndarray = field(repr=False)
    trees: pd.DataFrame = field(repr=False)
    run: dict[str, Any] = field(repr=False)
    folder: Path | None
    photo: np.ndarray | None = field(default=None, repr=False)


@with_options(SimulateOptions)
def simulate(options: SimulateOptions) -> Forest:
    """Grow a forest and scan it. Files are written only if `output` names a folder."""
    density = options.density or SENSORS[options.sensor].default_density
    surface_density = MAX_PHOTO_STEP**-2 if options.sensor == "photo" else 0
    pulses = options.size**2 * max(density, surface_density, _ORTHO_DENSITY if options.ortho else 0)
    if pulses > _MAX_PULSES:
        raise OptionError(
            f"This forest needs {pulses:,.0f} pulses, and the limit is {_MAX_PULSES:,}. "
            "Choose a smaller --size or --density, or leave out --ortho."
        )
    progress.report("Growing a forest", 0)
    rng = np.random.default_rng(options.seed)
    scene = Scene(STANDS[options.stand](rng), options.size, options.slope, options.clutter, rng)
    progress.report("Scanning the forest", 0)
    returns = SENSORS[options.sensor].scan(scene, density, rng)
    noise = stray_returns(scene, round(options.noise * len(returns)), rng)
    returns = np.concatenate([returns, noise])

    xyz, target = returns["xyz"], returns["target"]
    heights = (xyz[:, 2] - scene.terrain.z(xyz[:, 0], xyz[:, 1])).astype(np.float32)
    is_listed = (scene.plants["form"] != SHRUB) & np.isin(np.arange(len(scene.plants)), target)
    tree_ids = np.where(is_listed, np.cumsum(is_listed), 0)
    labels = np.append(tree_ids, 0)[target.clip(-1)].astype(np.int32)
    classes = np.where(labels > 0, _TREE_CLASS, _SHRUB_CLASS).astype(np.uint8)
    for code, las_class in _LAS_CLASSES.items():
        classes[target == code] = las_class
    trees = _true_trees(scene, is_listed, xyz, labels)
    files, photo = [CLOUD_FILE, _LABELLED_FILE, _TABLE_FILE], None
    if options.ortho:
        from pc3d.simulation.photo import photograph

        photo, dead = photograph(scene, rng)
        trees["status"] = np.where(dead[is_listed], "dead", "alive")
        files.append(_PHOTO_FILE)

    cloud = las_from_array(xyz + _CORNER)
    cloud.return_number, cloud.number_of_returns = returns["number"], returns["count"]
    cloud.header.add_crs(pyproj.CRS(_CRS))
    folder = None if options.output is None else Path(options.output)
    run = {
        "pc3d_version": __version__,
        "command": "simulate",
        "settings": {**options.as_json(), "density": density},
        "counts": {"points": len(xyz), "trees": len(trees)},
        "files": files if folder else [],
    }
    forest = Forest(cloud, labels, classes, heights, trees.round(3), run, folder, photo)
    if folder:
        _write(forest, folder, options.overwrite)
    return forest


def _true_trees(
    scene: Scene, is_listed: np.ndarray, xyz: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """Return the table of the listed plants, in map coordinates."""
    plants = scene.plants[is_listed]
    (x, y), (stem_x, stem_y) = stem_xy(plants, plants["height"]), stem_xy(plants, BREAST_HEIGHT)
    points = pd.DataFrame(xyz[labels > 0, :2]).groupby(labels[labels > 0])
    low, high = points.min().to_numpy(), points.max().to_numpy()
    boxes = np.hstack([low + _CORNER[:2], high + _CORNER[:2]])
    columns = {
        "tree_id": np.arange(1, len(plants) + 1),
        "x": x + _CORNER[0],
        "y": y + _CORNER[1],
        "height_m": scene.foot_z[is_listed] + plants["height"] - scene.terrain.z(x, y),
        "ground_z": scene.terrain.z(x, y) + _CORNER[2],
        "crown_diameter_m": (high - low).mean(1),
        **dict(zip(("xmin", "ymin", "xmax", "ymax"), boxes.T, strict=True)),
        "layer": np.where(scene.is_overtopped()[is_listed], "understory", "canopy"),
        "form": np.array(FORMS)[plants["form"]],
        "stem_x": stem_x + _CORNER[0],
        "stem_y": stem_y + _CORNER[1],
        "dbh_cm": 100 * scene.stem_diameters()[is_listed],
        "points": np.bincount(labels)[1:],
    }
    return pd.DataFrame(columns)


def _write(forest: Forest, folder: Path, overwrite: bool) -> None:
    """Write the cloud, a copy of the cloud with its true labels, the table and the orthophoto."""
    labelled = laspy.LasData(forest.cloud.header.copy(), forest.cloud.points.copy())
    extra = {"treeID": forest.labels, "HeightAboveGround": forest.heights}
    labelled.add_extra_dims([laspy.ExtraBytesParams(name, extra[name].dtype) for name in extra])
    for name, values in {**extra, "classification": forest.classes}.items():
        labelled[name] = values
    with result_folder(folder, forest.run["files"], overwrite) as staging:
        for name, las in (CLOUD_FILE, forest.cloud), (_LABELLED_FILE, labelled):
            with staging.path_for(name).open("wb") as stream:
                las.write(stream, do_compress=True)
        if forest.photo is not None:
            from pc3d.simulation.photo import write_photo

            write_photo(staging.path_for(_PHOTO_FILE), forest.photo, _CORNER, _CRS)
        forest.trees.to_csv(staging.path_for(_TABLE_FILE), index=False)
        staging.path_for(RUN_FILE).write_text(json.dumps(forest.run, indent=2) + "\n", "utf-8")
