"""The `simulate` job: a scanned stand, with the truth about it."""

import json
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pandas as pd
import pyproj

from pc3d import __version__, progress
from pc3d.errors import OptionError
from pc3d.io.columns import las_from_array
from pc3d.io.folder import RUN_FILE, result_folder
from pc3d.options import OutputOptions, option, with_options
from pc3d.simulation.scene import GROUND, NOISE, ROCK, ROOF, WIRE, Scene
from pc3d.simulation.sensors import SENSORS, stray_returns
from pc3d.simulation.stands import FORMS, SHRUB, STANDS

FILES = CLOUD, _LABELLED, _TABLE = "forest.laz", "forest.reference.laz", "forest.reference.csv"

_PHOTO = "forest.tif"
_CORNER, _CRS = np.array([500_000, 5_400_000, 400]), "EPSG:32632"
_CLASSES = {GROUND: 2, ROOF: 6, WIRE: 14, ROCK: 1, NOISE: 7}
_MOST_PULSES = 10_000_000


@dataclass(frozen=True)
class SimulateOptions(OutputOptions):
    _: KW_ONLY
    stand: str = option("mixed", "The kind of forest.", choices=[*STANDS])
    sensor: str = option(
        "als", "Airborne LiDAR, drone LiDAR or a photogrammetric surface.", choices=[*SENSORS]
    )
    size: float = option(100.0, "Side of the square plot.", unit="m", within=(10, 2000))
    density: float | None = option(
        None,
        "Pulses. By default 10, 200 and 50 for the three sensors.",
        unit="/m2",
        within=(0.1, 2000),
    )
    slope: float = option(8.0, "Mean slope of the terrain.", unit="degrees", within=(0, 50))
    clutter: bool = option(False, "Add roofs, wires and rocks.")
    ortho: bool = option(
        False,
        "Also draw a 10 cm orthophoto, with dead trees, and list their `status`.",
    )
    noise: float = option(
        0.0002, "Share of stray returns, above the canopy and below the ground.", within=(0, 0.05)
    )
    seed: int = option(
        0, "Picks the stand. One seed gives the same trees to every sensor.", within=(0, 2**32)
    )


@dataclass(frozen=True)
class Forest:
    """The result of `pc3d.simulate`. Arrays have one value for each point."""

    cloud: laspy.LasData = field(repr=False)  # as a sensor gives it, with no classes
    labels: np.ndarray = field(repr=False)  # the true tree_id, or 0
    classes: np.ndarray = field(repr=False)
    heights: np.ndarray = field(repr=False)
    trees: pd.DataFrame = field(repr=False)
    run: dict[str, Any] = field(repr=False)
    folder: Path | None
    photo: np.ndarray | None = field(default=None, repr=False)  # (3, rows, columns)


@with_options(SimulateOptions)
def simulate(options: SimulateOptions) -> Forest:
    """Grow a forest and scan it. Files are written only if `output` names a folder."""
    sense, usual = SENSORS[options.sensor]
    density = options.density or usual
    if (
        options.size**2 * max(density, 16 * (options.sensor == "photo"), 150 * options.ortho)
        > _MOST_PULSES
    ):
        raise OptionError(
            f"--size, with --density or --ortho, gives over the limit of {_MOST_PULSES:,} pulses"
        )
    progress.report("Growing a forest", 0)
    rng = np.random.default_rng(options.seed)
    scene = Scene(STANDS[options.stand](rng), options.size, options.slope, options.clutter, rng)
    progress.report("Scanning it", 0)
    returns = sense(scene, density, rng)
    returns = np.concatenate(
        [returns, stray_returns(scene, round(options.noise * len(returns)), rng)]
    )

    xyz, what = returns["xyz"], returns["what"]
    heights = (xyz[:, 2] - scene.terrain.z(xyz[:, 0], xyz[:, 1])).astype(np.float32)
    labels, trees = true_trees(scene, xyz, what)
    photo = None
    if options.ortho:
        from pc3d.simulation.photo import photograph

        photo, dead = photograph(scene, rng)
        trees["status"] = np.where(dead[_listed(scene, what)], "dead", "alive")
    trees[["x", "xmin", "xmax", "stem_x"]] += _CORNER[0]
    trees[["y", "ymin", "ymax", "stem_y"]] += _CORNER[1]
    trees["ground_z"] += _CORNER[2]
    classes = np.where(labels > 0, 5, 3).astype(np.uint8)
    for code, value in _CLASSES.items():
        classes[what == code] = value

    cloud = las_from_array(xyz + _CORNER)
    cloud.return_number, cloud.number_of_returns = returns["number"], returns["of"]
    cloud.header.add_crs(pyproj.CRS(_CRS))
    run = {
        "pc3d_version": __version__,
        "command": "simulate",
        "settings": {**options.as_json(), "density": density},
        "counts": {"points": len(xyz), "trees": len(trees)},
        "files": [*FILES, *[_PHOTO] * options.ortho] if options.output is not None else [],
    }
    folder = None if options.output is None else Path(options.output)
    forest = Forest(cloud, labels, classes, heights, trees.round(3), run, folder, photo)
    if folder:
        _write(forest, folder, options.overwrite)
    return forest


def true_trees(scene: Scene, xyz: np.ndarray, what: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Each point's tree, and a row for each tree that was hit."""
    hit = np.bincount(what[what >= 0], minlength=len(scene.plants))
    listed = _listed(scene, what)
    labels = np.where(what >= 0, np.append(np.cumsum(listed) * listed, np.zeros(5))[what], 0)
    plants = scene.plants[listed]
    x, y = (plants[axis] + plants[f"lean_{axis}"] * plants["height"] for axis in "xy")
    top = scene.feet[listed] + plants["height"]
    points = pd.DataFrame(xyz[labels > 0, :2]).groupby(labels[labels > 0])
    low, high = points.min().to_numpy(), points.max().to_numpy()
    trees = {
        "tree_id": np.arange(1, len(plants) + 1),
        "x": x,
        "y": y,
        "height_m": top - scene.terrain.z(x, y),
        "ground_z": scene.terrain.z(x, y),
        "crown_diameter_m": (high - low).mean(1),
        **dict(zip(("xmin", "ymin", "xmax", "ymax"), np.hstack([low, high]).T, strict=True)),
        "layer": np.where(scene.is_overtopped()[listed], "understory", "canopy"),
        "form": np.array(FORMS)[plants["form"]],
        "stem_x": plants["x"] + 1.3 * plants["lean_x"],
        "stem_y": plants["y"] + 1.3 * plants["lean_y"],
        "dbh_cm": 100 * scene.stem_diameters()[listed],
        "points": hit[listed],
    }
    return labels.astype(np.int32), pd.DataFrame(trees)


def _listed(scene: Scene, what: np.ndarray) -> np.ndarray:
    return (scene.plants["form"] != SHRUB) & np.isin(np.arange(len(scene.plants)), what)


def _write(forest: Forest, folder: Path, overwrite: bool) -> None:
    labelled = laspy.LasData(forest.cloud.header.copy(), forest.cloud.points.copy())
    extra = {"treeID": forest.labels, "HeightAboveGround": forest.heights}
    labelled.add_extra_dims(
        [laspy.ExtraBytesParams(name, one.dtype) for name, one in extra.items()]
    )
    for name, values in {**extra, "classification": forest.classes}.items():
        labelled[name] = values
    with result_folder(folder, forest.run["files"], overwrite) as staging:
        for name, las in (CLOUD, forest.cloud), (_LABELLED, labelled):
            with staging.path_for(name).open("wb") as stream:
                las.write(stream, do_compress=True)
        if forest.photo is not None:
            from pc3d.simulation.photo import write_photo

            write_photo(staging.path_for(_PHOTO), forest.photo, _CORNER, _CRS)
        forest.trees.to_csv(staging.path_for(_TABLE), index=False)
        staging.path_for(RUN_FILE).write_text(
            json.dumps(forest.run, indent=2) + "\n", encoding="utf-8"
        )
