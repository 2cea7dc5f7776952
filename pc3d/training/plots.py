"""Finding and reading a user's labelled plots, and turning references into labels for points."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely
from scipy.spatial import KDTree

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.evaluation.reference import (
    CLOUD_SUFFIXES,
    SAME_POINT,
    Reference,
    label_field,
    read_reference,
)
from pc3d.io.column_names import Named
from pc3d.io.field_tables import list_some
from pc3d.io.frame import Frame
from pc3d.io.inputs import list_inputs
from pc3d.io.las_reader import open_cloud, read_clouds
from pc3d.io.layers import LAYER_SUFFIXES, TABLE_SUFFIXES
from pc3d.io.options import InputOptions
from pc3d.jobs.ground import ground
from pc3d.options import PathLike
from pc3d.training.segmenter.outlines import label_inside_outlines
from pc3d.training.segmenter.targets import NOT_TREE, UNLABELLED

_STRUCTURE_CLASSES = {6, 13, 14, 15, 16, 17}  # buildings, wires, towers and bridges
_SKIPPED_CLASSES = 2, 7, 9, 18  # ground, low noise, water and high noise
_MIN_HEIGHT = 1  # metres above ground, below which a job does not look for trees by default
_STEM_REACH = 3  # metres; a cloud must have vegetation this near to at least one stem


@dataclass(frozen=True)
class Site:
    """A cloud with its reference trees."""

    path: Path
    cloud: laspy.LasData
    reference: Reference
    points: np.ndarray  # (n, 3) x and y in metres and height above ground, of the vegetation
    labels: np.ndarray  # (n,) a row of the reference counted from 1, UNLABELLED or NOT_TREE

    @property
    def footprint(self) -> shapely.Polygon:
        """The rectangle around the site's points."""
        return shapely.box(*self.points[:, :2].min(0), *self.points[:, :2].max(0))

    def stems(self) -> np.ndarray:
        """Return the (m, 3) x, y and height of the reference trees. A height may be NaN."""
        return self.reference.trees.reindex(columns=["x", "y", "height_m"]).to_numpy(float)


def find_files(data: Iterable[PathLike], outlines_first: bool = False) -> list[tuple[Path, Path]]:
    """Pair each cloud with its `<name>.reference.*` file, or with itself if it has none."""
    pairs: dict[Path, tuple[Path, Path]] = {}
    outlines = *LAYER_SUFFIXES, *TABLE_SUFFIXES
    suffixes = (*outlines, *CLOUD_SUFFIXES) if outlines_first else (*CLOUD_SUFFIXES, *outlines)
    for path in map(Path, data):
        if path.is_dir():
            clouds = [file for file in path.iterdir() if file.suffix.lower() in CLOUD_SUFFIXES]
            clouds.sort()
        else:
            clouds = [Path(cloud.name) for cloud in list_inputs(path)]
        if not clouds:
            raise Pc3dError(f"{path}: the folder has no LAS or LAZ files")
        for cloud in clouds:
            candidates = (cloud.with_suffix(f".reference{suffix}") for suffix in suffixes)
            pairs[cloud.resolve()] = cloud, next(filter(Path.exists, candidates), cloud)
    # A labelled copy of a cloud is that cloud's reference, and is not a plot of its own.
    references = {reference.resolve() for cloud, reference in pairs.values() if reference != cloud}
    references |= {cloud.with_suffix(".reference.laz").resolve() for cloud, _ in pairs.values()}
    return [pair for resolved, pair in pairs.items() if resolved not in references]


def has_labels(cloud: Path, reference: Path) -> bool:
    """Return whether a pair from `find_files` has a reference file or a field of tree ids."""
    if reference != cloud:
        return True
    with open_cloud(list_inputs(cloud)[0], batch=1) as reader:
        return label_field(reader.header.point_format) is not None


@dataclass(frozen=True)
class Vegetation:
    """The points of a cloud that stand above the ground, in metres."""

    cloud: laspy.LasData
    frame: Frame
    xyz: np.ndarray
    points: np.ndarray  # x, y and height above ground
    classes: np.ndarray


def read_vegetation(cloud: Path, options: InputOptions) -> Vegetation:
    """Find a cloud's ground, and return the points that could belong to trees."""
    with progress.muted():
        terrain = ground(cloud, **options.subset(InputOptions))
    (las,) = read_clouds(cloud, options.up)
    frame = Frame.from_json(terrain.run["frame"])
    skipped = np.isin(terrain.classes, _SKIPPED_CLASSES) | np.asarray(las.withheld, bool)
    usable = (terrain.heights > _MIN_HEIGHT) & ~skipped
    xyz = frame.xyz_to_metres(las.xyz[usable])
    points = np.column_stack([xyz[:, :2], terrain.heights[usable]])
    return Vegetation(las, frame, xyz, points, terrain.classes[usable])


def read_site(cloud: Path, reference_path: Path, options: InputOptions, named: Named = ()) -> Site:
    """Read a cloud and its reference. Field stems label no points until a `Teacher` does so."""
    vegetation = read_vegetation(cloud, options)
    points, labels = vegetation.points, np.full(len(vegetation.points), UNLABELLED)
    reference = read_reference(
        reference_path, "auto", vegetation.frame, boxes_first=True, named=named
    )
    if reference.points:
        distance, nearest = KDTree(reference.points.xyz).query(vegetation.xyz)
        labels = np.where(distance < SAME_POINT, reference.points.labels[nearest], UNLABELLED)
    elif reference.shapes is not None and len(points):
        labels = label_inside_outlines(points, reference.shapes)
    is_covered = labels != UNLABELLED
    if reference.kind == "stems":
        is_covered = KDTree(reference.trees[["x", "y"]]).query(points[:, :2])[0] < _STEM_REACH
    if not is_covered.any():
        raise Pc3dError(
            f"{reference_path}: the reference trees do not overlap the vegetation in {cloud.name}. "
            "Check that both files have the same place and coordinate system"
        )
    # Some surveys use these classes for foliage, so they count only if a job would ignore them.
    is_structure = np.isin(vegetation.classes, [*_STRUCTURE_CLASSES & {*options.ignore_classes}])
    labels[is_structure & (labels == UNLABELLED)] = NOT_TREE
    return Site(cloud, vegetation.cloud, reference, points, labels.astype(np.int32))


def reference_notes(sites: list[Site]) -> list[str]:
    """Return the notes on how the references were read. Files with the same note share one."""
    files: dict[tuple[str, str], list[str]] = {}
    for site in sites:
        name = Path(site.reference.name).name
        for note in site.reference.notes:
            before, file, after = note.partition(name)
            files.setdefault((before, after), []).append(file)
    return [
        before + list_some([*filter(None, names)]) + after
        for (before, after), names in files.items()
    ]
