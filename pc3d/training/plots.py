"""Users' labelled plots: finding their files, and turning references into labels for points."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely
from scipy.spatial import KDTree

from pc3d.errors import Pc3dError
from pc3d.evaluation.reference import (
    CLOUD_SUFFIXES,
    SAME_POINT,
    Reference,
    label_field,
    read_reference,
)
from pc3d.io.frame import Frame
from pc3d.io.inputs import list_inputs
from pc3d.io.layers import LAYER_SUFFIXES, TABLE_SUFFIXES
from pc3d.io.options import InputOptions
from pc3d.io.reading import open_cloud, read_clouds
from pc3d.jobs.segment import ground
from pc3d.options import PathLike
from pc3d.training.segmenter.outlines import label_inside_outlines
from pc3d.training.segmenter.samples import Plot
from pc3d.training.segmenter.targets import NOT_TREE, UNLABELLED

_BUILT = 6, 13, 14, 15, 16, 17  # classes of buildings, wires, towers and bridges
_STEM_REACH = 3  # metres from some stem within which a cloud must have vegetation


@dataclass(frozen=True)
class Site:
    path: Path
    cloud: laspy.LasData
    reference: Reference
    points: np.ndarray  # (n, 3) x and y in metres, and height above ground, of what is over 1 m
    labels: np.ndarray  # (n,) a row of the reference from 1, UNLABELLED or NOT_TREE

    @property
    def footprint(self) -> shapely.Polygon:
        """The rectangle around the site's points."""
        return shapely.box(*self.points[:, :2].min(0), *self.points[:, :2].max(0))

    def stems(self) -> np.ndarray:
        """(m, 3): the x, y and height of the reference's trees. A height may be NaN."""
        return self.reference.trees.reindex(columns=["x", "y", "height_m"]).to_numpy(float)


def local_plot(site: str, points: np.ndarray, labels: np.ndarray) -> Plot:
    """Return points on the map as a plot, which counts from its own corner."""
    return Plot(site, (points - corner_of(points)).astype(np.float32), labels.astype(np.int32))


def corner_of(points: np.ndarray) -> np.ndarray:
    return np.append(points[:, :2].min(0) if len(points) else (0, 0), 0)


def find_files(data: Iterable[PathLike], outlines_first: bool = False) -> list[tuple[Path, Path]]:
    """Each cloud, with its `<name>.reference.*` file, or with itself if it has none."""
    pairs: dict[Path, tuple[Path, Path]] = {}
    suffixes = (
        (*LAYER_SUFFIXES, *TABLE_SUFFIXES, *CLOUD_SUFFIXES)
        if outlines_first
        else (*CLOUD_SUFFIXES, *LAYER_SUFFIXES, *TABLE_SUFFIXES)
    )
    for given in map(Path, data):
        if not given.exists():
            raise Pc3dError(f"{given}: no such file or directory")
        clouds = (
            sorted(one for one in given.iterdir() if one.suffix.lower() in CLOUD_SUFFIXES)
            if given.is_dir()
            else [Path(listed.name) for listed in list_inputs(given)]
        )
        if not clouds:
            raise Pc3dError(f"{given}: no LAS or LAZ files here")
        for cloud in clouds:
            beside = (cloud.with_suffix(f".reference{suffix}") for suffix in suffixes)
            pairs[cloud.resolve()] = cloud, next((one for one in beside if one.exists()), cloud)
    used = {reference.resolve() for cloud, reference in pairs.values() if reference != cloud}
    used |= {cloud.with_suffix(".reference.laz").resolve() for cloud, _ in pairs.values()}
    return [pair for key, pair in pairs.items() if key not in used]


def has_labels(cloud: Path, labelled: Path) -> bool:
    """Whether a pair from `find_files` has a reference file, or a field of tree ids."""
    if labelled != cloud:
        return True
    with open_cloud(list_inputs(cloud)[0], batch=1) as opened:
        return label_field(opened.header.point_format) is not None


@dataclass(frozen=True)
class Vegetation:
    """The points of a cloud that stand over 1 m above the ground, in metres."""

    cloud: laspy.LasData
    frame: Frame
    xyz: np.ndarray
    points: np.ndarray  # x, y and height above ground
    classes: np.ndarray


def read_vegetation(cloud: Path, options: InputOptions) -> Vegetation:
    terrain, (las,) = ground(cloud, **options.of(InputOptions)), read_clouds(cloud)
    frame = Frame.from_json(terrain.run["frame"])
    usable = (
        (terrain.heights > 1)
        & ~np.isin(terrain.classes, (2, 7, 9, 18))
        & ~np.asarray(las.withheld, bool)
    )
    xyz = frame.xyz_to_metres(las.xyz[usable])
    points = np.column_stack([xyz[:, :2], terrain.heights[usable]])
    return Vegetation(las, frame, xyz, points, terrain.classes[usable])


def read_site(cloud: Path, labelled: Path, options: InputOptions) -> Site:
    """Read a cloud and its reference. Field stems label no points until a `Teacher` does."""
    vegetation = read_vegetation(cloud, options)
    points = vegetation.points
    reference = read_reference(labelled, "auto", vegetation.frame, boxes_first=True)
    labels = np.full(len(points), UNLABELLED)
    if reference.points:
        distance, nearest = KDTree(reference.points.xyz).query(vegetation.xyz)
        labels = np.where(distance < SAME_POINT, reference.points.labels[nearest], UNLABELLED)
    elif reference.shapes is not None and len(points):
        labels = label_inside_outlines(points, reference.shapes)
    if reference.kind == "stems":
        apart = KDTree(reference.trees[["x", "y"]]).query(points[:, :2])[0]
        overlaps = (apart < _STEM_REACH).any()
    else:
        overlaps = labels.any()
    if not overlaps:
        raise Pc3dError(
            f"{labelled}: its trees do not overlap the points above ground in {cloud.name}"
        )
    # Surveys reuse these codes for foliage, so they count only where the job would ignore them.
    built = np.isin(vegetation.classes, [code for code in _BUILT if code in options.ignore_classes])
    labels[built & (labels == UNLABELLED)] = NOT_TREE
    return Site(cloud, vegetation.cloud, reference, points, labels.astype(np.int32))
