"""An orthophoto or a plain photo in its own rows and columns, read by window at any scale."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyproj
import rasterio
import shapely
from rasterio import windows
from rasterio.transform import Affine

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.crs import parse_crs, units_of, with_local_projection
from pc3d.io.frame import METRE, Frame
from pc3d.io.orthos import Ortho, to_bytes, white_of
from pc3d.io.photos import PHOTO_SUFFIXES, read_photo
from pc3d.io.rasters import open_raster

IMAGE_SUFFIXES = *PHOTO_SUFFIXES, ".vrt", ".jp2", ".img"

_WHOLE = 50_000_000  # pixels; a larger picture is read by window, like an orthophoto
_WHOLE_JPEG = 160_000_000  # more than any camera has, since windows take no notice of EXIF
_SAMPLES, _SAMPLE = 6, 128  # windows each way, and their side, that show a file's scale of light
_FINEST = 1e-4  # metres; a smaller pixel is in degrees

Shape = tuple[int, int]  # rows and columns


class Window(NamedTuple):
    """In pixels. The last two are not part of it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    def widened(self, margin: int, shape: tuple[int, ...]) -> "Window":
        low = max(self.left - margin, 0), max(self.top - margin, 0)
        return Window(*low, min(self.right + margin, shape[1]), min(self.bottom + margin, shape[0]))

    def within(self, outer: "Window | None" = None) -> tuple[slice, slice]:
        """Its part of an array that holds `outer`, or the whole picture."""
        left, top = outer[:2] if outer else (0, 0)
        return np.s_[self.top - top : self.bottom - top, self.left - left : self.right - left]


def windows_over(shape: tuple[int, ...], height: int, width: int) -> Iterator[Window]:
    for top in range(0, shape[0], height):
        for left in range(0, shape[1], width):
            yield Window(left, top, min(left + width, shape[1]), min(top + height, shape[0]))


def resize_image(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape[:2] == shape[:2]:
        return values
    how = cv2.INTER_AREA if shape[1] < values.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(values, (shape[1], shape[0]), interpolation=how)


def moved(shapes: np.ndarray, transform: Affine) -> np.ndarray:
    matrix = np.reshape(transform[:6], (2, 3))
    return shapely.transform(shapes, lambda xy: xy @ matrix[:, :2].T + matrix[:, 2])


@dataclass(frozen=True)
class RasterImage:
    path: Path
    shape: Shape
    pixel: tuple[float, float] | None  # metres down and across
    transform: Affine = Affine.identity()  # noqa: RUF009, it is immutable
    frame: Frame | None = None  # None without map coordinates
    ortho: Ortho | None = None  # None for a photo, which is read whole
    rgba: np.ndarray | None = None  # a photo's pixels, while they are needed

    @property
    def pixel_m(self) -> float | None:
        return self.pixel and float(np.sqrt(np.prod(self.pixel)))

    def grid(self, pixel: float | None, shrink: float) -> Shape:
        """Its shape in pixels of that size; if either size is unknown, `shrink` times smaller."""
        steps = np.divide(pixel, self.pixel) if pixel and self.pixel else np.full(2, shrink)
        # Resampling by a hair would only blur it.
        rows, columns = np.divide(self.shape, 1 if (abs(steps - 1) < 0.02).all() else steps)
        return max(round(rows), 1), max(round(columns), 1)

    def from_grid(self, grid: Shape) -> Affine:
        """To its own pixels."""
        return Affine.scale(self.shape[1] / grid[1], self.shape[0] / grid[0])

    def read(self, grid: Shape, box: Window) -> np.ndarray:
        """(rows, columns, 4) of the scene at the shape `grid`. Alpha is 255 where it has data."""
        if not self.ortho:
            rgba = read_photo(self.path) if self.rgba is None else self.rgba
            return resize_image(rgba, grid)[box.within()]
        across, down = self.from_grid(grid)[0:5:4]
        window = windows.Window(
            box.left * across, box.top * down, *np.multiply(box.shape, (down, across))[::-1]
        )
        with open_raster(self.path, placed=False) as raster, rasterio.Env(GDAL_CACHEMAX=32_000_000):
            values, valid = self.ortho.values_in(raster, window, box.shape)
        return np.dstack([*to_bytes(values, valid, self.ortho.white), valid * np.uint8(255)])


def open_image(
    path: Path, crs: str | None, pixel: float | None, bands: tuple[int, ...] | None = None
) -> RasterImage:
    """`pixel` is the size of a pixel, for a picture that has no map coordinates."""
    stated, transform, shape = None, Affine.identity(), (0, 0)
    try:
        with open_raster(path, placed=False) as raster:
            stated, transform, shape = raster.crs, raster.transform, raster.shape
    except Pc3dError:
        pass  # it may yet be a photo
    sides = (pixel, pixel) if pixel else None
    suffix = path.suffix.lower()
    fits = np.prod(shape) < (_WHOLE_JPEG if suffix in (".jpg", ".jpeg") else _WHOLE)
    if transform.is_identity and not bands and fits and (suffix in PHOTO_SUFFIXES or not shape[0]):
        rgba = read_photo(path)
        return RasterImage(path, (len(rgba), rgba.shape[1]), sides, rgba=rgba)
    frame = None
    if not transform.is_identity:
        system = parse_crs(crs) if crs else pyproj.CRS(stated) if stated else None
        middle = np.array(shape[::-1]) / 2
        corners = moved(shapely.points(middle + np.array([[0, 0], [0, 1], [1, 0]])), transform)
        frame = Frame(system and system.to_2d(), units_of(system)[0] or METRE)
        frame = with_local_projection(str(path), frame, shapely.get_coordinates(corners)[0])
        corners = frame.shapes_to_metres(corners)
        sides = corners[0].distance(corners[1]), corners[0].distance(corners[2])
        if not min(sides) > _FINEST:
            raise Pc3dError(f"{path}: its coordinates seem to be degrees; name them with --crs")
    try:
        ortho = Ortho.checked(path, frame or Frame(), bands, placed=False)
        return RasterImage(
            path, shape, sides, transform, frame, replace(ortho, white=_white(ortho))
        )
    except Pc3dError as error:
        raise DamagedError(str(error)) from error


def _white(ortho: Ortho) -> float:
    with open_raster(ortho.path, placed=False) as raster, rasterio.Env(GDAL_CACHEMAX=32_000_000):
        if raster.dtypes[0] == "uint8":
            return 255
        samples, (rows, columns) = [], (-(-one // _SAMPLES) for one in raster.shape)
        for box in windows_over(raster.shape, rows, columns):
            shape = tuple(np.minimum(box.shape, _SAMPLE))
            values, valid = ortho.values_in(raster, windows.Window(*box[:2], *shape[::-1]), shape)
            samples.append(values[:, valid])
    return white_of(samples)
