"""The images under the crowns on the map: canopy height, orthophotos and height differences."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from PIL import Image

from pc3d.errors import Pc3dError
from pc3d.io.frame import Frame
from pc3d.io.orthos import Ortho
from pc3d.io.rasters import height_units, open_raster, read_terrain
from pc3d.io.results import StoredResult
from pc3d.reporting.colours import ramp_limit, sample_ramp
from pc3d.reporting.page.formatting import file_name

Basemap = dict[str, Any]  # a title, a box in metres, an image as a data URL, and perhaps a ramp

_MAX_PIXELS = 8_000_000  # of one basemap, or of all orthophotos together
_MAX_SIDE_PX = 8000
_MAX_PNG_PIXELS = 1_000_000  # a larger image is stored as a JPEG, which is smaller and faster
_SAMPLE_CELLS = 200_000  # are enough to choose the limits of a colour ramp
_GDAL_CACHE_BYTES = 32_000_000  # a raster is read only once, so a larger cache would not help
_NO_DATA_INDEX = 255  # in the palette, after the colours of the ramp
_NO_DATA_RGB = 233, 235, 230  # the background of the map in page.css
_CANOPY_RAMP = "#23282a", "#8b9290", "#fbfbf8"
_DIFFERENCE_RAMP = "#a8420f", "#eeb37c", "#fafaf7", "#8fbcdb", "#1c5a9c"


def height_raster(path: Path, frame: Frame, title: str, signed: bool = False) -> list[Basemap]:
    """Return a list with the basemap of a raster of heights, or no basemap if the file is absent.

    A `signed` raster holds differences, and gets a colour ramp that is centred on zero.
    """
    if not path.is_file():
        return []
    heights, box = _read_heights(path, frame)
    sample = abs(heights.ravel()[:: heights.size // _SAMPLE_CELLS + 1])
    sample = sample[sample > 0]
    high = ramp_limit(sample, percentile=95, step=1) if signed else ramp_limit(sample)
    low, stops = (-high, _DIFFERENCE_RAMP) if signed else (0, _CANOPY_RAMP)
    top_index = _NO_DATA_INDEX - 1
    indices = ((heights - low) * np.float32(top_index / (high - low))).clip(0, top_index)
    image = Image.fromarray(np.nan_to_num(indices, copy=False, nan=_NO_DATA_INDEX).astype(np.uint8))
    palette = sample_ramp(stops, _NO_DATA_INDEX).round().astype(np.uint8)
    image.putpalette(palette.tobytes() + bytes(_NO_DATA_RGB))
    ramp = {"stops": stops, "limits": (low, high)}
    return [{"title": title, "box": box.tolist(), "image": _data_url(image), "ramp": ramp}]


def orthophotos(result: StoredResult, new_path: Path | None) -> tuple[list[Basemap], list[str]]:
    """Return the basemaps of a result's orthophotos, and a note on each that cannot be shown.

    `new_path` replaces the stored path of the first orthophoto.
    """
    records = imagery["pictures"] if (imagery := result.run.get("imagery")) else []
    orthos = [Ortho.from_json(record, result.frame) for record in records if record["file"]]
    if new_path:
        moved = Ortho.from_file(new_path, result.frame, orthos[0].bands if orthos else None)
        orthos[:1] = [replace(orthos[0], path=moved.path) if orthos else moved]
    basemaps, notes = [], []
    for number, ortho in enumerate(orthos, 1):
        title = f"Orthophoto {number}" if len(orthos) > 1 else "Orthophoto"
        located = replace(ortho, path=_locate(ortho.path, result.folder))
        try:
            basemaps.append(_read_orthophoto(located, result, title, _MAX_PIXELS / len(orthos)))
        except Pc3dError as error:
            if new_path and number == 1:
                raise
            notes.append(f"The orthophoto is left out ({error}). Give its path with --ortho.")
    return basemaps, notes


def _locate(path: Path, folder: Path) -> Path:
    """Find a file whose path the user typed in another folder, or on another machine."""
    name, parent = file_name(str(path)), folder.absolute().parent
    candidates = parent / path, path, folder / name, parent / name
    return next(filter(Path.is_file, candidates), path)


def _read_orthophoto(ortho: Ortho, result: StoredResult, title: str, max_pixels: float) -> Basemap:
    detected = result.run["detected"]
    box = _box_in_metres(detected["min"][:2] + detected["max"][:2], result.frame)
    cell = max(_smallest_cell(box, max_pixels), ortho.pixel_size_at(box[:2]))
    width, height = np.ceil(box[2:] - box[:2] + cell).astype(int).tolist()
    rgba = ortho.read(box[:2], (height, width), cell)[::-1]
    if not (opaque := rgba[..., 3:] > 127).any():
        raise Pc3dError(f"{ortho.path}: the orthophoto does not overlap the point cloud")
    image = Image.fromarray(np.where(opaque, rgba[..., :3], np.array(_NO_DATA_RGB, np.uint8)))
    box[2:] = box[:2] + np.multiply(image.size, cell)
    return {"title": title, "box": box.tolist(), "image": _data_url(image)}


def _read_heights(path: Path, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Return a raster's heights and box in metres, with north up, at a size that fits the page."""
    with open_raster(path) as raster, rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        box = _box_in_metres(raster.bounds, frame)
        size = (box[2:] - box[:2])[::-1]
        cell = max(_smallest_cell(box, _MAX_PIXELS), (size / raster.shape).min())
        shape = tuple(np.rint(size / cell).clip(1).astype(int).tolist())
        if frame.local_crs:
            values = read_terrain(raster, frame, box[:2], shape, cell)[::-1]
            box[2:] = box[:2] + np.multiply(shape[::-1], cell)
        else:
            values = raster.read(1, out_shape=shape)
            values[values == raster.nodata] = np.nan
        return values * np.float32(height_units(raster, frame)[0].metres), box


def _box_in_metres(bounds: list[float], frame: Frame) -> np.ndarray:
    return np.array(frame.shapes_to_metres(shapely.box(*bounds)).bounds)


def _smallest_cell(box: np.ndarray, max_pixels: float) -> float:
    size = box[2:] - box[:2]
    return float(max((size.prod() / max_pixels) ** 0.5, size.max() / _MAX_SIDE_PX))


def _data_url(image: Image.Image) -> str:
    stream, is_png = io.BytesIO(), image.mode == "P" and np.prod(image.size) < _MAX_PNG_PIXELS
    if is_png:
        image.save(stream, "PNG", compress_level=3)
    else:
        image.convert("RGB").save(stream, "JPEG", quality=72)
    encoded = base64.b64encode(stream.getvalue()).decode()
    return f"data:image/{'png' if is_png else 'jpeg'};base64,{encoded}"
