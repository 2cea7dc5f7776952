"""The catalog of a survey: what each file's header says, before the points are read."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pc3d.engine.runners import Runner, Task
from pc3d.engine.workspace import Workspace, atomic_path, cache_key, file_stamp
from pc3d.errors import DamagedError
from pc3d.io import formats
from pc3d.io.crs import cached_frame, common_frame, with_local_projection
from pc3d.io.frame import Frame
from pc3d.io.inputs import Input
from pc3d.io.las_reader import open_cloud
from pc3d.io.options import InputOptions

CONTEXT = 80  # metres around an area in which points can affect the area's trees


@dataclass(frozen=True)
class FileHeader:
    """What the header and the first points of one input say."""

    input: Input  # a LAS copy, if the user's file is in another format
    key: str  # changes when the file changes
    count: int
    record_size: int
    is_compressed: bool
    fields: set[str]
    frame: Frame
    first_xy: np.ndarray
    bounds: np.ndarray | None  # from the header, or None if the first points contradict them
    description: dict[str, Any]  # for `pc3d info`


@dataclass(frozen=True)
class Catalog:
    """The headers of a survey's files, and the frame that the files share."""

    name: str  # for messages
    headers: dict[int, FileHeader]  # by the input's number
    frame: Frame
    failures: dict[int, str]  # why an input has no header
    options: InputOptions  # that the files are read with

    @property
    def bounds(self) -> np.ndarray:
        """West, south, east and north on the map, according to the headers."""
        boxes = np.array([file.bounds for file in self.headers.values() if file.bounds is not None])
        return np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)]

    def near(self, area: shapely.Geometry) -> "Catalog":
        """Return the catalog without the files that cannot affect an area, given in metres."""

        def is_near(header: FileHeader) -> bool:
            if header.bounds is None or len(self.headers) == 1:
                return True
            box = self.frame.shapes_to_metres(shapely.box(*header.bounds))
            return not np.isfinite(box.bounds).all() or area.dwithin(box, CONTEXT)

        headers = {number: header for number, header in self.headers.items() if is_near(header)}
        return replace(self, headers=headers)


def build_catalog(
    name: str,
    inputs: list[Input],
    options: InputOptions,
    workspace: Workspace,
    runner: Runner,
    default_frame: Frame | None = None,
) -> Catalog:
    """Read every input's header. Files that state no frame take the `default_frame`, if given."""
    tasks = [Task(partial(read_header, item, options, workspace.folder)) for item in inputs]
    headers, failures = run_on_files("Opening", dict(enumerate(tasks)), runner)
    workspace.keep_only("converted", [header.input.path for header in headers.values()])
    filled = [header for header in headers.values() if header.count] or [*headers.values()]
    frame = common_frame({header.input.name: header.frame for header in filled})
    if default_frame and frame.is_unstated:
        frame = default_frame
    elif filled[0].count:
        centre = np.median([header.first_xy for header in filled], axis=0)
        frame = with_local_projection(name, frame, centre)
    return Catalog(name, headers, frame, failures, options)


def run_on_files(
    activity: str, tasks: dict[int, Task], runner: Runner
) -> tuple[dict[int, Any], dict[int, str]]:
    """Return each file's result, and each damaged file's error. Raise if all files are damaged."""
    results = runner.run_all(
        activity, tasks.values(), len(tasks), lambda error: isinstance(error, DamagedError)
    )
    by_number = dict(zip(tasks, results, strict=True))
    damaged = [number for number, result in by_number.items() if isinstance(result, DamagedError)]
    if len(damaged) == len(tasks):
        raise results[0]
    failures = {number: str(by_number.pop(number)) for number in damaged}
    return by_number, failures


def read_header(item: Input, options: InputOptions, work_folder: Path) -> FileHeader:
    """Read one input's header. An input in another format is first converted to LAS."""
    key, file_format = cache_key(item.path and _stamps(item.path)), None
    if item.path and formats.needs_conversion(item.path):
        converted, file_format = work_folder / f"converted-{key}.las", item.path.suffix[1:].upper()
        if not converted.exists():
            with atomic_path(converted) as draft:
                formats.convert(item.name, item.path, draft)
        item = Input(item.name, converted)
    item = replace(item, up=options.up)
    with open_cloud(item, batch=100) as cloud:
        header, first = cloud.header, next(cloud.batches, None)
    xy = np.zeros((1, 2)) if first is None else np.column_stack([first.x, first.y])
    bounds = np.r_[header.mins[:2] - header.scales[:2], header.maxs[:2] + header.scales[:2]]
    return FileHeader(
        input=item,
        key=key,
        count=header.point_count,
        record_size=header.point_format.size,
        is_compressed=header.are_points_compressed and item.path is not None,
        fields=set(header.point_format.dimension_names),
        frame=cached_frame(header, options.crs, options.units, options.z_units, item.name),
        first_xy=np.median(xy, axis=0),
        bounds=bounds if ((xy >= bounds[:2]) & (xy <= bounds[2:])).all() else None,
        description={
            "format": file_format or ("LAZ" if header.are_points_compressed else "LAS"),
            "version": None if file_format else str(header.version),
            "point_format": None if file_format else header.point_format.id,
            "extra_fields": list(header.point_format.extra_dimension_names),
        },
    )


def _stamps(path: Path) -> list[Any]:
    if path.suffix.lower() != ".json":
        return file_stamp(path)
    from pc3d.io.formats.pdal_reader import sources_of

    return [file_stamp(file) for file in (path, *sources_of(path))]
