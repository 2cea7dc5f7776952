"""An orthophoto or a plain photo is read in its own rows and columns, by window at any scale."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio.windows
import shapely
from rasterio.transform import Affine

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.crs import parse_crs, units_of, with_local_projection
from pc3d.io.frame import METRE, Frame
from pc3d.io.orthos import Ortho, to_rgba_bands, white_level
from pc3d.io.photos import PHOTO_SUFFIXES, read_photo
from pc3d.io.rasters import crs_of, open_raster

IMAGE_SUFFIXES = *PHOTO_SUFFIXES, ".vrt", ".jp2", ".img"

_MAX_PHOTO_PIXELS = 50_000_000  # a larger picture is read by window, like an orthophoto
_MAX_JPEG_PIXELS = 160_000_000  # more than any camera has, since reading by window ignores EXIF
_WHITE_SAMPLES = 6  # windows across and down, from which the white level is estimated
_WHITE_SAMPLE_SIDE = 128  # pixels
_MIN_PIXEL_SIZE = 1e-4  # metres; a smaller size must be in degrees
_MIN_RESCALING = 0.02  # a smaller change of scale would only blur the image

Shape = tuple[int, int]  # rows and columns


class Window(NamedTuple):
    """A rectangle of pixels. The column `right` and the row `bottom` lie outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> Shape:
        """Return the number of rows and of columns."""
        return self.bottom - self.top, self.right - self.left

    def widened(self, margin: int, shape: tuple[int, ...]) -> "Window":
        """Return the window with a margin on each side, clipped to an image of that `shape`."""
        right, bottom = min(self.right + margin, shape[1]), min(self.bottom + margin, shape[0])
        return Window(max(self.left - margin, 0), max(self.top - margin, 0), right, bottom)

    def rescaled(self, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> "Window":
        """Return the window's place once an image of `shape` has been resized to `new_shape`."""
        scale = np.tile(np.divide(new_shape[1::-1], shape[1::-1]), 2)
        return Window._make(np.rint(self * scale).astype(int).tolist())

    def within(self, outer: "Window | None" = None) -> tuple[slice, slice]:
        """Return the window's slices of an array that holds `outer`, or the whole image."""
        left, top = outer[:2] if outer else (0, 0)
        return np.s_[self.top - top : self.bottom - top, self.left - left : self.right - left]


def sliding_windows(
    shape: tuple[int, ...], size: Shape, offset: Shape = (0, 0)
) -> Iterator[Window]:
    """Yield windows of `size` that cover an image without overlap, row by row.

    A network is shown each window `widened` by a margin, and only its output for the window itself
    is used, so there are no seams. The first window starts `offset` rows and columns before the
    image, which lets a caller anchor the windows to the map. Windows are clipped to the image.
    """
    for top in range(-offset[0], shape[0], size[0]):
        for left in range(-offset[1], shape[1], size[1]):
            yield Window(left, top, left + size[1], top + size[0]).widened(0, shape)


def resize_image(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an image at another shape, averaged if it shrinks and interpolated if it grows."""
    import cv2  # slow to import, and `pc3d segment` needs only the windows of this module

    if values.shape[:2] == shape[:2]:
        return values
    interpolation = cv2.INTER_AREA if shape[1] < values.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(values, (shape[1], shape[0]), interpolation=interpolation)


def transform_shapes(shapes: Any, transform: Affine) -> Any:
    """Apply an affine transform to a shapely geometry, or to an array of geometries."""
    matrix = np.reshape(transform[:6], (2, 3))
    return shapely.transform(shapes, lambda xy: xy @ matrix[:, :2].T + matrix[:, 2])


@dataclass(frozen=True)
class RasterImage:
    """An orthophoto or a plain photo, with its scale and its place on the map where known."""

    path: Path
    shape: Shape
    grid: Shape  # the shape at which the image is read
    pixel: tuple[float, float] | None  # the height and the width of a pixel, in metres
    transform: Affine = Affine.identity()  # noqa: RUF009, it is immutable
    frame: Frame | None = None  # None without map coordinates
    ortho: Ortho | None = None  # None for a photo, which is read whole
    rgba: np.ndarray | None = None  # a photo's pixels, while they are needed

    @property
    def pixel_m(self) -> float | None:
        """Return the side in metres of a square with a pixel's area, if the scale is known."""
        return self.pixel and float(np.sqrt(np.prod(self.pixel)))

    @property
    def from_grid(self) -> Affine:
        """Return the transform from cells of the grid to the image's own pixels."""
        return Affine.scale(self.shape[1] / self.grid[1], self.shape[0] / self.grid[0])

    def resampled(self, pixel: float | None, shrink: float) -> "RasterImage":
        """Return the image on a grid of `pixel` metres, or of `shrink` pixels if unscaled."""
        factors = np.divide(pixel, self.pixel) if pixel and self.pixel else np.full(2, shrink)
        if (abs(factors - 1) < _MIN_RESCALING).all():
            return replace(self, grid=self.shape)
        rows, columns = np.divide(self.shape, factors)
        return replace(self, grid=(max(round(rows), 1), max(round(columns), 1)))

    def read(self, box: Window) -> np.ndarray:
        """Return a window of the grid as RGBA. Alpha 255 marks valid data."""
        if not self.ortho:
            rgba = read_photo(self.path) if self.rgba is None else self.rgba
            return resize_image(rgba, self.grid)[box.within()]
        scale, (height, width) = self.from_grid, box.shape
        left, top = box.left * scale.a, box.top * scale.e
        window = rasterio.windows.Window(left, top, width * scale.a, height * scale.e)
        with self.ortho.open() as raster:
            values, valid = self.ortho.read_window(raster, window, box.shape)
        return np.dstack(to_rgba_bands(values, valid, self.ortho.white))


def open_image(
    path: Path, crs: str | None, pixel: float | None, bands: tuple[int, ...] | None = None
) -> RasterImage:
    """Open an image. `pixel` is its pixel size in metres, if it has no map coordinates."""
    file_crs, transform, shape = None, Affine.identity(), (0, 0)
    # A file that GDAL cannot open may still be a photo.
    with suppress(Pc3dError), open_raster(path, placed=False) as raster:
        file_crs, transform, shape = crs_of(raster), raster.transform, raster.shape
    frame, pixel_size = None, (pixel, pixel) if pixel else None
    suffix = path.suffix.lower()
    fits = np.prod(shape) < (_MAX_JPEG_PIXELS if suffix in (".jpg", ".jpeg") else _MAX_PHOTO_PIXELS)
    if not transform.is_identity:
        map_crs = parse_crs(crs) if crs else file_crs
        centre = np.array(shape[::-1]) / 2
        in_pixels = shapely.points(centre + np.array([[0, 0], [0, 1], [1, 0]]))
        corners = transform_shapes(in_pixels, transform)
        frame = Frame(map_crs and map_crs.to_2d(), units_of(map_crs)[0] or METRE)
        frame = with_local_projection(str(path), frame, shapely.get_coordinates(corners)[0])
        origin, below, right = frame.shapes_to_metres(corners)
        pixel_size = origin.distance(below), origin.distance(right)
        if not min(pixel_size) > _MIN_PIXEL_SIZE:
            raise Pc3dError(
                f"{path}: the coordinates seem to be degrees; give the system with --crs"
            )
    elif fits and not bands and (suffix in PHOTO_SUFFIXES or not shape[0]):
        rgba = read_photo(path)
        return RasterImage(path, rgba.shape[:2], rgba.shape[:2], pixel_size, rgba=rgba)
    try:
        ortho = Ortho.from_file(path, frame or Frame(), bands, placed=False)
        ortho = replace(ortho, white=_estimate_white(ortho))
    except Pc3dError as error:
        raise DamagedError(str(error)) from error
    return RasterImage(path, shape, shape, pixel_size, transform, frame, ortho)


def _estimate_white(ortho: Ortho) -> float:
    samples = []
    with ortho.open() as raster:
        if raster.dtypes[0] == "uint8":
            return 255
        rows, columns = (math.ceil(side / _WHITE_SAMPLES) for side in raster.shape)
        for box in sliding_windows(raster.shape, (rows, columns)):
            height, width = np.minimum(box.shape, _WHITE_SAMPLE_SIDE)
            window = rasterio.windows.Window(box.left, box.top, width, height)
            values, valid = ortho.read_window(raster, window, (height, width))
            samples.append(values[:, valid])
    return white_level(samples)
