"""A first glance at each input: what its header says, and where its first points are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pc3d.engine.workspace import key_of, making, stamp
from pc3d.io import foreign
from pc3d.io.crs import cached_frame
from pc3d.io.frame import Frame
from pc3d.io.inputs import Input
from pc3d.io.options import InputOptions
from pc3d.io.reading import open_cloud


@dataclass(frozen=True)
class FileHeader:
    given: Input  # in LAS or LAZ, if the user's was not
    key: str  # changes when the file does
    count: int
    record_size: int
    is_compressed: bool
    may_have_colour: bool
    frame: Frame
    place: np.ndarray  # the x, y of its first points
    bounds: np.ndarray | None  # the header's, unless those points belie them
    about: dict[str, Any]  # for `info`


def read_header(given: Input, options: InputOptions, work: Path) -> FileHeader:
    key, form = key_of(given.path and _stamps(given.path)), None
    if given.path and foreign.is_foreign(given.path):
        converted, form = work / f"converted-{key}.las", given.path.suffix[1:].upper()
        if not converted.exists():
            with making(converted) as draft:
                foreign.convert(given.name, given.path, draft)
        given = Input(given.name, converted)
    with open_cloud(given, batch=100) as cloud:
        header, first = cloud.header, next(cloud.batches, None)
    xy = np.zeros((1, 2)) if first is None else np.column_stack([first.x, first.y])
    bounds = np.r_[header.mins[:2] - header.scales[:2], header.maxs[:2] + header.scales[:2]]
    about = {
        "format": form or ("LAZ" if header.are_points_compressed else "LAS"),
        "version": None if form else str(header.version),
        "point_format": None if form else header.point_format.id,
        "extra_fields": list(header.point_format.extra_dimension_names),
    }
    return FileHeader(
        given,
        key,
        header.point_count,
        header.point_format.size,
        header.are_points_compressed and given.path is not None,
        "red" in header.point_format.dimension_names,
        cached_frame(header, options.crs, options.units, options.z_units),
        np.median(xy, axis=0),
        bounds if ((xy >= bounds[:2]) & (xy <= bounds[2:])).all() else None,
        about,
    )


def _stamps(path: Path) -> list[Any]:
    if path.suffix.lower() != ".json":
        return stamp(path)
    from pc3d.io.foreign.by_pdal import sources_of

    return [stamp(one) for one in (path, *sources_of(path))]
