"""Users' labelled plots: finding their files, and turning references into labels for points."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely
from scipy.spatial import KDTree

from pc3d.api import ground
from pc3d.assess.reference import CLOUDS, SAME_POINT, Reference, read_reference
from pc3d.errors import Pc3dError
from pc3d.grid import highest_in
from pc3d.io.frame import Frame
from pc3d.io.layers import MAPS
from pc3d.io.reading import read_clouds
from pc3d.learning.samples import NOT_TREE, UNLABELLED
from pc3d.options import PathLike
from pc3d.settings import InputOptions

_BUILT = 6, 13, 14, 15, 16, 17  # classes of buildings, wires, towers and bridges


@dataclass(frozen=True)
class Site:
    path: Path
    cloud: laspy.LasData
    reference: Reference
    points: np.ndarray  # (n, 3) x and y in metres, and height above ground, of what is over 1 m
    labels: np.ndarray  # (n,) a row of the reference from 1, UNLABELLED or NOT_TREE


def find_files(data: Iterable[PathLike], outlines_first: bool = False) -> list[tuple[Path, Path]]:
    """Each cloud, with its `<name>.reference.*` file, or with itself if it has none."""
    pairs: dict[Path, tuple[Path, Path]] = {}
    suffixes = (*MAPS, ".csv", *CLOUDS) if outlines_first else (*CLOUDS, *MAPS, ".csv")
    for given in map(Path, data):
        if not given.exists():
            raise Pc3dError(f"{given}: no such file or directory")
        clouds = (
            sorted(one for one in given.iterdir() if one.suffix.lower() in CLOUDS)
            if given.is_dir()
            else [given]
        )
        if not clouds:
            raise Pc3dError(f"{given}: no LAS or LAZ files here")
        for cloud in clouds:
            beside = (cloud.with_suffix(f".reference{suffix}") for suffix in suffixes)
            pairs[cloud.resolve()] = cloud, next((one for one in beside if one.exists()), cloud)
    used = {reference.resolve() for cloud, reference in pairs.values() if reference != cloud}
    used |= {cloud.with_suffix(".reference.laz").resolve() for cloud, _ in pairs.values()}
    return [pair for key, pair in pairs.items() if key not in used]


def read_site(cloud: Path, labelled: Path, options: InputOptions) -> Site:
    terrain, (las,) = ground(cloud, **options.of(InputOptions)), read_clouds(cloud)
    frame = Frame.from_json(terrain.run["frame"])
    reference = read_reference(labelled, "boxes" if labelled.suffix == ".csv" else "auto", frame)
    usable = (
        (terrain.heights > 1)
        & ~np.isin(terrain.classes, (2, 7, 9, 18))
        & ~np.asarray(las.withheld, bool)
    )
    xyz = frame.xyz_to_metres(las.xyz[usable])
    points = np.column_stack([xyz[:, :2], terrain.heights[usable]])
    if reference.points:
        distance, nearest = KDTree(reference.points.xyz).query(xyz)
        labels = np.where(distance < SAME_POINT, reference.points.labels[nearest], UNLABELLED)
    elif reference.shapes is not None:
        labels = _inside_outlines(points, reference)
    else:
        raise Pc3dError(
            f"{labelled}: stems do not show crowns; give labelled points, crowns or boxes"
        )
    if not labels.any():
        raise Pc3dError(
            f"{labelled}: its trees do not overlap the points above ground in {cloud.name}"
        )
    # Surveys reuse these codes for foliage, so they count only where the job would ignore them.
    built = np.isin(
        terrain.classes[usable], [code for code in _BUILT if code in options.ignore_classes]
    )
    labels[built & (labels == UNLABELLED)] = NOT_TREE
    return Site(cloud, las, reference, points, labels.astype(np.int32))


def _inside_outlines(points: np.ndarray, reference: Reference) -> np.ndarray:
    """A point goes to the outline that it is most central in, if in that crown's storey."""
    assert reference.shapes is not None
    inside, tree = shapely.STRtree(reference.shapes).query(
        shapely.points(points[:, :2]), "intersects"
    )
    bounds, height = shapely.bounds(reference.shapes)[tree], points[inside, 2].astype(np.float32)
    middle, half = (bounds[:, 2:] + bounds[:, :2]) / 2, (bounds[:, 2:] - bounds[:, :2]) / 2
    outward = np.hypot(*((points[inside, :2] - middle) / half).T)
    # The top is sought near the middle, since a taller neighbour may reach into the outline.
    central = np.where(outward < 0.6, height, np.float32(0))
    top = central[highest_in(tree.astype(np.int32), len(reference.shapes), central)[tree]]
    fits = (height < 1.1 * top + 0.5) & (height > 0.3 * top)
    best = highest_in(inside[fits].astype(np.int32), len(points), -outward[fits].astype(np.float32))
    return np.append(tree[fits] + 1, UNLABELLED)[best]
