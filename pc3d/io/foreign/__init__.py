"""Clouds in other formats. Each is made into a LAS file, so that all the rest knows one format."""

import importlib
import itertools
from pathlib import Path

import laspy
import numpy as np

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io.columns import Layout, PointColumns

# Each module has `read(name, path)`, which gives a system, or None, and batches of columns.
READERS = {
    **dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"), "text"),
    **dict.fromkeys((".ply", ".pcd"), "by_open3d"),
    **dict.fromkeys((".e57", ".bpf", ".json"), "by_pdal"),
    **dict.fromkeys((".tif", ".tiff", ".vrt", ".img"), "raster"),
}
_COARSEST = 0.13  # the widest step between two 32-bit coordinates that still shows crowns


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in READERS


def convert(name: str, path: Path, target: Path) -> None:
    try:
        with path.open("rb") as stream:
            if not (start := stream.read(5)):
                raise DamagedError(f"{name}: the file is empty")
    except OSError as error:
        raise DamagedError(f"{name}: {cause_of(error)}") from error
    # Esri's text rasters share the suffix .asc with clouds.
    reader = "raster" if start.lower() == b"ncols" else READERS[path.suffix.lower()]
    crs, batches = importlib.import_module(f"{__name__}.{reader}").read(name, path)
    first = next(batches, dict.fromkeys("xyz", np.empty(0)))
    if reader not in ("text", "raster"):
        _refuse_coarse(name, first)
    layout = Layout(name, first, crs)
    with laspy.open(target, "w", header=layout.header, do_compress=False) as writer:
        for columns in itertools.chain([first], batches):
            writer.write_points(layout.records(columns))


def _refuse_coarse(name: str, columns: PointColumns) -> None:
    xy = np.r_[columns["x"], columns["y"]]
    step = np.spacing(np.float32(abs(xy).max(initial=0)))
    # On a grid, both would be whole numbers of that step.
    if step > _COARSEST and (xy == xy.astype(np.float32)).all() and (xy % step).any():
        raise Pc3dError(
            f"{name}: its 32-bit coordinates are only good to {step:g} m here; "
            "export it as LAS, with 64-bit coordinates, or shifted to a local origin"
        )
