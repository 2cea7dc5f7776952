"""Clouds in other formats are converted to LAS files, so that the rest of pc3d knows one format."""

import importlib
import itertools
from pathlib import Path

import laspy
import numpy as np

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io.point_records import PointColumns, RecordLayout

BATCH_POINTS = 500_000  # how many points a reader hands over at a time

# Each module has `read(name, path)`, which returns a coordinate system and batches of columns.
_READERS = {
    **dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"), "text"),
    **dict.fromkeys((".ply", ".pcd"), "ply_pcd"),
    **dict.fromkeys((".e57", ".bpf", ".json"), "pdal_reader"),
    **dict.fromkeys((".tif", ".tiff", ".vrt", ".img"), "height_raster"),
}
_MAX_FLOAT32_STEP = 0.13  # metres; the widest step between 32-bit values that still shows crowns


def needs_conversion(path: Path) -> bool:
    """Return whether a file's suffix names a format that must be converted to LAS."""
    return path.suffix.lower() in _READERS


def convert(name: str, path: Path, target: Path) -> None:
    """Write the cloud at `path` as the LAS file `target`. Messages call the cloud `name`."""
    try:
        with path.open("rb") as stream:
            if not (signature := stream.read(5)):
                raise DamagedError(f"{name}: the file is empty")
    except OSError as error:
        raise DamagedError(f"{name}: {cause_of(error)}") from error
    # Esri's text rasters share the suffix .asc with text clouds.
    reader = "height_raster" if signature.lower() == b"ncols" else _READERS[path.suffix.lower()]
    crs, batches = importlib.import_module(f"{__name__}.{reader}").read(name, path)
    first_batch = next(batches, dict.fromkeys("xyz", np.empty(0)))
    if reader not in ("text", "height_raster"):
        _check_precision(name, first_batch)
    layout = RecordLayout(name, first_batch, crs)
    with laspy.open(target, "w", header=layout.header, do_compress=False) as writer:
        for columns in itertools.chain([first_batch], batches):
            writer.write_points(layout.records(columns))


def _check_precision(name: str, columns: PointColumns) -> None:
    xy = np.r_[columns["x"], columns["y"]]
    step = np.spacing(np.float32(abs(xy).max(initial=0)))
    # In a cloud that was made on a grid, both x and y would be multiples of the step.
    if step > _MAX_FLOAT32_STEP and (xy == xy.astype(np.float32)).all() and (xy % step).any():
        raise Pc3dError(
            f"{name}: the 32-bit coordinates are only good to {step:g} m at this location; "
            "export the cloud as LAS, with 64-bit coordinates, or shifted to a local origin"
        )
