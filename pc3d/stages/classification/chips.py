"""Single trees as files: `<name>.laz`, with `<name>.png` beside it, `<name>_2.png` and so on."""

from pathlib import Path

import laspy
import numpy as np
import pyproj
from PIL import Image

from pc3d.errors import Pc3dError
from pc3d.io.columns import Layout, PointColumns
from pc3d.io.crs import cached_frame, with_local_projection
from pc3d.io.options import InputOptions
from pc3d.io.photos import PHOTO_SUFFIXES, read_photo
from pc3d.io.reading import read_clouds
from pc3d.jobs.options import MAX_ORTHOS
from pc3d.stages.classification.image_features import OUTSIDE_ALPHA
from pc3d.stages.classification.samples import TreeSample

_KEPT_POINTS, _KEPT_PIXELS = 20_000, 160  # beyond these, a classifier sees no more
_WIDEST = 36  # metres; hardly a tree is


def picture_name(stem: str, slot: int) -> str:
    return f"{stem}{f'_{slot + 1}' * bool(slot)}.png"


def write_chip(
    folder: Path, stem: str, tree: TreeSample, points: PointColumns, crs: pyproj.CRS | None
) -> None:
    layout = Layout(stem, points, crs)
    laspy.LasData(layout.header, layout.records(points)).write(
        folder / f"{stem}.laz", laz_backend=laspy.LazBackend.Lazrs
    )
    for slot, picture in enumerate(tree.pictures):
        if picture is not None:
            Image.fromarray(picture).save(folder / picture_name(stem, slot), compress_level=1)


def read_specimen(path: Path, options: InputOptions, with_points: bool = True) -> TreeSample:
    """A picture, or a cloud with the pictures beside it."""
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return TreeSample(pictures=[shrunk(read_picture(path))])
    beside = [path.with_name(picture_name(path.stem, slot)) for slot in range(MAX_ORTHOS)]
    pictures = [shrunk(read_picture(one)) if one.exists() else None for one in beside]
    if not with_points and path.exists():
        return TreeSample(pictures=pictures)
    return TreeSample(*_read_points(path, options), pictures)


def read_picture(path: Path) -> np.ndarray:
    """RGBA, upright. Opacity marks the crown."""
    rgba = read_photo(path, needs_colour=True)
    rgba[..., 3] = rgba[..., 3].clip(OUTSIDE_ALPHA)
    return rgba


def shrunk(rgba: np.ndarray) -> np.ndarray:
    if (step := min(rgba.shape[:2]) // _KEPT_PIXELS + 1) == 1:
        return rgba
    return np.asarray(Image.fromarray(rgba).reduce(step))


def _read_points(path: Path, options: InputOptions) -> tuple[np.ndarray, float]:
    (las,) = read_clouds(path)
    frame = cached_frame(las.header, options.crs, options.units, options.z_units)
    wood = ~np.isin(las.classification, [2, *options.ignore_classes]) & (
        np.asarray(las.withheld) == 0
    )
    if not wood.any():
        return np.empty((0, 4)), np.nan
    xyz = las.xyz
    if not frame.is_metric or (frame.crs and "Mercator" in frame.crs.name):
        frame = with_local_projection(str(path), frame, xyz[0, :2])
    xyz = frame.xyz_to_metres(xyz)
    if (width := np.ptp(xyz[wood, :2], axis=0).max()) > _WIDEST:
        raise Pc3dError(
            f"{path}: it is {width:.0f} m wide, so it is no single tree; for a stand, use "
            "`pc3d segment --species`"
        )
    height = np.ptp(xyz[wood | (np.asarray(las.classification) == 2), 2])
    if "HeightAboveGround" in las.point_format.extra_dimension_names:
        height = np.nan_to_num(las["HeightAboveGround"][wood][xyz[wood, 2].argmax()], nan=height)
    points = np.c_[xyz, las.intensity][wood]
    if len(points) > _KEPT_POINTS:
        points = points[np.lexsort(points.T[:3])][:: -(len(points) // _KEPT_POINTS + 1)]
    return points, float(height)
