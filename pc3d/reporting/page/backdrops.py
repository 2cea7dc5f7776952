"""The pictures under the crowns: canopy model, orthophoto, and a comparison's difference."""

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
from pc3d.reporting.colours import ramp
from pc3d.reporting.page.wording import file_name

Backdrop = dict[str, Any]

_PIXELS, _LONGEST = 8_000_000, 8000
_NO_DATA = 233, 235, 230  # the map's own colour in page.css
_CANOPY = "#23282a", "#8b9290", "#fbfbf8"
_DIFFERENCE = "#a8420f", "#eeb37c", "#fafaf7", "#8fbcdb", "#1c5a9c"


def canopy(stored: StoredResult, title: str = "Canopy height") -> list[Backdrop]:
    if not (path := stored.folder / "chm.tif").is_file():
        return []
    values, box = _read(path, stored.frame)
    top = _round_end(values, 99.5, 5)
    return [_ramped(title, values, box, _CANOPY, (0, top))]


def difference(path: Path, frame: Frame) -> list[Backdrop]:
    if not path.is_file():
        return []
    values, box = _read(path, frame)
    end = _round_end(values, 95, 1)
    return [_ramped("Second less first", values, box, _DIFFERENCE, (-end, end))]


def orthophotos(stored: StoredResult, moved_to: Path | None, left_out: list[str]) -> list[Backdrop]:
    """`moved_to` stands for the first. Those that cannot be shown get a note in `left_out`."""
    pictures = (stored.run.get("imagery") or {}).get("pictures", ())
    orthos = [Ortho.from_json(one, stored.frame) for one in pictures if one["file"]]
    if moved_to:
        given = Ortho.checked(moved_to, stored.frame, orthos[0].bands if orthos else None)
        orthos[:1] = [replace(orthos[0], path=given.path) if orthos else given]
    found = []
    for number, ortho in enumerate(orthos, 1):
        title = "Orthophoto" + f" {number}" * (len(orthos) > 1)
        try:
            found.append(_photo(title, _traced(ortho, stored.folder), stored, len(orthos)))
        except Pc3dError as error:
            if moved_to and number == 1:
                raise
            left_out.append(f"The orthophoto is left out ({error}); give its place with --ortho.")
    return found


def _traced(ortho: Ortho, folder: Path) -> Ortho:
    """Its path is as the user typed it, perhaps in another folder or on another machine."""
    path, name, above = ortho.path, file_name(str(ortho.path)), folder.absolute().parent
    places = above / path, path, folder / name, above / name
    return replace(ortho, path=next((one for one in places if one.is_file()), path))


def _photo(title: str, ortho: Ortho, stored: StoredResult, of: int) -> Backdrop:
    detected = stored.run["detected"]
    box = _in_metres((*detected["min"][:2], *detected["max"][:2]), stored.frame)
    cell = max(_cell_for(box, _PIXELS / of), ortho.pixel_at(box[:2]))
    extent = np.ceil(box[2:] - box[:2] + cell).astype(int)
    seen = ortho.read(box[:2], (int(extent[1]), int(extent[0])), cell)[::-1]
    if not (valid := seen[..., 3:] > 127).any():
        raise Pc3dError(f"{ortho.path}: it shows nothing of the cloud")
    image = Image.fromarray(np.where(valid, seen[..., :3], np.array(_NO_DATA, np.uint8)))
    far = box[:2] + np.multiply(image.size, cell)
    return {"title": title, "box": [*box[:2], *far], "image": _address(image)}


def _read(path: Path, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Metres with row 0 in the north, no finer than the page can hold, and their box in metres."""
    with open_raster(path) as raster, rasterio.Env(GDAL_CACHEMAX=32_000_000):
        box = _in_metres(raster.bounds, frame)
        size = (box[2:] - box[:2])[::-1]
        cell = max(_cell_for(box, _PIXELS), (size / raster.shape).min())
        shape = tuple(np.rint(size / cell).clip(1).astype(int).tolist())
        if frame.local:
            values = read_terrain(raster, frame, box[:2], shape, cell)[::-1]
            box[2:] = box[:2] + np.multiply(shape[::-1], cell)
        else:
            values = raster.read(1, out_shape=shape)
            values[values == raster.nodata] = np.nan
        return values * np.float32(height_units(raster, frame)[0].metres), box


def _in_metres(bounds: Any, frame: Frame) -> np.ndarray:
    return np.array(frame.shapes_to_metres(shapely.box(*bounds)).bounds)


def _cell_for(box: np.ndarray, pixels: float) -> float:
    size = box[2:] - box[:2]
    return float(max((size.prod() / pixels) ** 0.5, size.max() / _LONGEST))


def _round_end(values: np.ndarray, percentile: float, step: int) -> int:
    some = abs(values.ravel()[:: values.size // 200_000 + 1])
    return step * int(np.ceil(np.percentile(np.append(some[some > 0], 1), percentile) / step))


def _ramped(
    title: str, values: np.ndarray, box: np.ndarray, stops: tuple[str, ...], ends: tuple[int, int]
) -> Backdrop:
    levels = ((values - ends[0]) * np.float32(254 / (ends[1] - ends[0]))).clip(0, 254)
    image = Image.fromarray(np.where(np.isnan(levels), 255, levels).astype(np.uint8))
    image.putpalette(ramp(stops, 255).tobytes() + bytes(_NO_DATA))
    legend = {"stops": stops, "ends": ends}
    return {"title": title, "box": box.tolist(), "image": _address(image), "ramp": legend}


def _address(image: Image.Image) -> str:
    """Without loss where that is cheap."""
    stream, is_small = io.BytesIO(), image.mode == "P" and image.width * image.height < 1e6
    if is_small:
        image.save(stream, "PNG", compress_level=3)
    else:
        image.convert("RGB").save(stream, "JPEG", quality=72)
    kind = "png" if is_small else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
