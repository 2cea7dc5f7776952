"""Chips, which are single trees as files: `<name>.laz` with `<name>.png`, `<name>_2.png`, ..."""

from pathlib import Path

import laspy
import numpy as np
import pyproj
from PIL import Image

from pc3d.errors import Pc3dError
from pc3d.io.crs import cached_frame, with_local_projection
from pc3d.io.las_reader import read_clouds
from pc3d.io.options import InputOptions
from pc3d.io.photos import PHOTO_SUFFIXES, read_photo
from pc3d.io.point_records import PointColumns, RecordLayout
from pc3d.point_classes import GROUND_CLASS
from pc3d.stages.classification.image_features import OUTSIDE_ALPHA
from pc3d.stages.classification.samples import PICTURES, TreeSample

_MAX_POINTS = 20_000  # a classifier gains nothing from more points of one tree
_MAX_SIDE = 160  # pixels; a classifier gains nothing from a larger picture
_MAX_TREE_WIDTH = 36  # metres; hardly any crown is wider


def picture_paths(cloud: Path) -> list[Path]:
    """Return the paths of a chip's pictures, one for each orthophoto that it may have."""
    endings = ["", *(f"_{number}" for number in range(2, len(PICTURES) + 1))]
    return [cloud.with_name(f"{cloud.stem}{ending}.png") for ending in endings]


def write_chip(
    folder: Path, stem: str, tree: TreeSample, points: PointColumns, crs: pyproj.CRS | None
) -> None:
    """Write one tree's points and pictures into a folder."""
    layout, cloud = RecordLayout(stem, points, crs), folder / f"{stem}.laz"
    las = laspy.LasData(layout.header, layout.records(points))
    las.write(cloud, laz_backend=laspy.LazBackend.Lazrs)
    for path, picture in zip(picture_paths(cloud), tree.pictures, strict=False):
        if picture is not None:
            Image.fromarray(picture).save(path, compress_level=1)


def read_chip(path: Path, options: InputOptions, with_points: bool = True) -> TreeSample:
    """Read a tree from its picture, or from its cloud and the pictures beside the cloud."""
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return TreeSample(pictures=[shrink(read_picture(path))])
    files = picture_paths(path)
    pictures = [shrink(read_picture(file)) if file.exists() else None for file in files]
    if not with_points and path.exists():
        return TreeSample(pictures=pictures)
    points, height = _read_points(path, options)
    return TreeSample(points, height, pictures)


def read_picture(path: Path) -> np.ndarray:
    """Read a picture as upright RGBA, in which full opacity marks the crown."""
    rgba = read_photo(path, needs_colour=True)
    rgba[..., 3] = rgba[..., 3].clip(OUTSIDE_ALPHA)
    return rgba


def shrink(rgba: np.ndarray) -> np.ndarray:
    """Reduce a picture by a whole factor, if it is larger than a classifier needs."""
    factor = min(rgba.shape[:2]) // _MAX_SIDE + 1
    return rgba if factor == 1 else np.asarray(Image.fromarray(rgba).reduce(factor))


def _read_points(path: Path, options: InputOptions) -> tuple[np.ndarray, float]:
    """Return a tree's (n, 4) x, y, z and intensity, and its height."""
    (las,) = read_clouds(path, options.up)
    frame = cached_frame(las.header, options.crs, options.units, options.z_units)
    is_ground = np.asarray(las.classification) == GROUND_CLASS
    is_ignored = np.isin(las.classification, options.ignore_classes)
    is_tree = ~(is_ground | is_ignored | np.asarray(las.withheld, bool))
    if not is_tree.any():
        return np.empty((0, 4)), np.nan
    xyz = las.xyz
    if not frame.is_metric or (frame.crs and "Mercator" in frame.crs.name):
        frame = with_local_projection(str(path), frame, xyz[0, :2])
    xyz = frame.xyz_to_metres(xyz)
    if (width := np.ptp(xyz[is_tree, :2], axis=0).max()) > _MAX_TREE_WIDTH:
        raise Pc3dError(
            f"{path}: the cloud is {width:.0f} m wide, which is too wide for a single tree. "
            "To classify the trees of a stand, use `pc3d segment --species`"
        )
    height = np.ptp(xyz[is_tree | is_ground, 2])
    if "HeightAboveGround" in las.point_format.extra_dimension_names:
        top = xyz[is_tree, 2].argmax()
        height = np.nan_to_num(las["HeightAboveGround"][is_tree][top], nan=height)
    points = np.c_[xyz, las.intensity][is_tree]
    if len(points) > _MAX_POINTS:
        # Sorting first makes the choice of points independent of their order in the file.
        stride = len(points) // _MAX_POINTS + 1
        points = points[np.lexsort(points.T[:3])][::-stride]
    return points, float(height)
