"""An orthophoto is read by window, as 8-bit colour on a grid in metres."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
from PIL import Image
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.windows import Window

from pc3d.errors import Pc3dError
from pc3d.grid import dilate
from pc3d.io.crs import make_transformer
from pc3d.io.frame import Frame
from pc3d.io.rasters import crs_pair, open_raster

GDAL_CACHE = 32_000_000  # bytes

_WHITE_LEVELS = 1, 255, 1023, 4095, 16383, 65535  # floats, and 8, 10, 12, 14 and 16 bits
_WHITE_PERCENTILE = 99.9  # of the values, which stands for the brightest
_WHITE_HEADROOM = 1.1  # white is this much above the brightest value, if no usual level fits
_WHITE_SAMPLE_CELL = 0.5  # metres; the resolution at which the white level is estimated
_MAX_BRIGHTNESS = 1e9  # a larger float is a no-data mark
_SPECK_RADIUS = 3  # pixels; a smaller black or white speck is shade or glare, not missing data
_PIXEL_BASELINE = 64  # metres over which the size of a pixel is measured


@dataclass(frozen=True)
class Ortho:
    """An orthophoto, with what is needed to lay it over a cloud."""

    path: Path
    frame: Frame
    bands: tuple[int, ...]  # the numbers of the red, green and blue bands, from 1
    has_known_bands: bool  # False if neither the file nor the user identifies those bands
    white: float = 255  # the value of full brightness
    shift: tuple[float, float] = (0.0, 0.0)  # metres east and north that align it with the cloud

    @classmethod
    def from_file(
        cls, path: Path, frame: Frame, bands: tuple[int, ...] | None, placed: bool = True
    ) -> "Ortho":
        """Open an orthophoto and find its colour bands. If `placed`, it needs map coordinates."""
        with open_raster(path, placed) as raster:
            count, bands = raster.count, bands or _find_colour_bands(raster)
        if count < max(bands or (3,)):
            has = "1 band" if count == 1 else f"{count} bands"
            need = f"--ortho-bands names band {max(bands)}" if bands else "colour needs three"
            raise Pc3dError(f"{path}: the image has {has}, but {need}")
        return cls(path.absolute(), frame, bands or (1, 2, 3), bool(bands) or count == 3)

    def as_json(self) -> dict[str, Any]:
        """Return the shift, bands and white level as `run.json` stores them."""
        return {"shift_m": list(self.shift), "bands": list(self.bands), "white": self.white}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], frame: Frame) -> "Ortho":
        """Return the orthophoto that an entry of `run.json` describes."""
        bands, shift = tuple(stored["bands"]), tuple(stored["shift_m"])
        return cls(Path(stored["file"]), frame, bands, True, stored["white"], shift)

    @contextmanager
    def open(self) -> Iterator[rasterio.DatasetReader]:
        """Open the file with a small block cache."""
        with open_raster(self.path, placed=False) as raster, rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE):
            yield raster

    def pixel_size_at(self, place: np.ndarray) -> float:
        """Return the side of a pixel in metres, near an x and y in working metres."""
        with open_raster(self.path) as raster:
            to_pixels = self._metres_to_pixels(raster, place, _PIXEL_BASELINE)
        return float(abs(np.linalg.det(to_pixels[:, :2])) ** -0.5)

    def read(self, corner: np.ndarray, extent: tuple[int, int], cell: float) -> np.ndarray:
        """Return (rows, columns, 4) RGBA with row 0 in the south. Alpha 255 marks valid data."""
        size = round(extent[1] / cell), round(extent[0] / cell)
        if not (native := self._read_native(corner, extent, cell)):
            return np.zeros((size[1], size[0], 4), np.uint8)
        values, valid, to_pixels = native
        # As CMYK, the fourth band is resampled like the others, and is not taken for opacity.
        bands = [Image.fromarray(band) for band in to_rgba_bands(values, valid, self.white)]
        image, affine = Image.merge("CMYK", bands), (to_pixels * [cell, cell, 1]).ravel().tolist()
        warped = image.transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
        return np.asarray(warped)

    def estimate_white(self, windows: list[tuple[np.ndarray, tuple[int, int]]]) -> float:
        """Estimate the white level from some windows, each given by its corner and extent."""
        samples = (self._read_native(corner, size, _WHITE_SAMPLE_CELL) for corner, size in windows)
        return white_level([values[:, valid] for values, valid, _ in filter(None, samples)])

    def read_window(
        self, raster: rasterio.DatasetReader, window: Window, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a window's (3, rows, columns) values resampled to `shape`, and their validity."""
        method = Resampling.bilinear if shape[1] > window.width + 0.5 else Resampling.average
        values = raster.read(self.bands, out_shape=(3, *shape), window=window, resampling=method)
        blank = np.zeros(shape, bool)
        for fill in {0, 255, 65535, self.white, raster.nodata} - {None}:
            blank |= (values == fill).all(0)
        if blank.any():
            blank = dilate(~dilate(~blank, _SPECK_RADIUS), _SPECK_RADIUS + 1)
        if values.dtype.kind != "u":  # no light is so dark or so bright
            ceiling = _MAX_BRIGHTNESS if values.dtype.kind == "f" else np.inf
            blank |= ~((values > -1) & (values < ceiling)).all(0)
        # Only zero counts as transparent, since a band that claims to be alpha is often infrared.
        if ColorInterp.alpha in raster.colorinterp:
            alpha_band = raster.colorinterp.index(ColorInterp.alpha) + 1
            blank |= raster.read(alpha_band, out_shape=shape, window=window) == 0
        elif MaskFlags.per_dataset in raster.mask_flag_enums[self.bands[0] - 1]:
            blank |= raster.read_masks(self.bands[0], out_shape=shape, window=window) == 0
        return values, ~blank

    def _read_native(
        self, corner: np.ndarray, extent: tuple[int, int], cell: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return pixels on the file's grid, their validity, and the matrix from metres to them."""
        with self.open() as raster:
            to_pixels = self._metres_to_pixels(raster, corner - self.shift, max(extent))
            if not np.isfinite(to_pixels).all():
                return None
            corners = to_pixels @ [[0, extent[1]] * 2, [0, 0, extent[0], extent[0]], [1] * 4]
            # Fine pixels are averaged in blocks that start at the file's corner, in any window.
            block = max(int(cell * abs(np.linalg.det(to_pixels[:, :2])) ** 0.5 + 1e-3), 1)
            low = np.maximum(corners.min(1) // block - 2 * _SPECK_RADIUS, 0).astype(int)
            limit = raster.width // block, raster.height // block
            high = np.minimum(corners.max(1) // block + 2 * _SPECK_RADIUS, limit).astype(int)
            if (low >= high).any():
                return None
            (left, top), (width, height) = low * block, high - low
            window = Window(left, top, width * block, height * block)
            values, valid = self.read_window(raster, window, (height, width))
        return values, valid, (to_pixels - [[0, 0, left], [0, 0, top]]) / block

    def _metres_to_pixels(self, raster: Any, corner: np.ndarray, side: float) -> np.ndarray:
        """Return the (2, 3) matrix from metres beyond `corner` to the file's pixels.

        Over a tile, any projection is as good as linear.
        """
        points = corner + side * np.array([[0.0, 0], [1, 0], [0, 1]])
        x, y = self.frame.to_map(points[:, 0], points[:, 1])
        raster_crs, cloud_crs = crs_pair(raster, self.frame)
        if raster_crs != cloud_crs:
            systems = pyproj.CRS(raster_crs), pyproj.CRS(cloud_crs)
            x, y = make_transformer(str(self.path), *systems).transform(x, y, direction="INVERSE")
        pixels = np.reshape((~raster.transform)[:6], (2, 3)) @ [x, y, np.ones(3)]
        return np.c_[(pixels[:, 1:] - pixels[:, :1]) / side, pixels[:, 0]]


def white_level(samples: list[np.ndarray], min_share: float = 0.5) -> float:
    """Return the usual white level that the samples reach `min_share` of, or else their own."""
    values = np.concatenate([np.empty(0), *(sample.ravel() for sample in samples)])
    if not len(values) or samples[0].dtype == np.uint8:
        return 255
    brightest = max(float(np.percentile(values, _WHITE_PERCENTILE)), 1e-9)
    fitting = (level for level in _WHITE_LEVELS if min_share * level < brightest <= level)
    return next(fitting, _WHITE_HEADROOM * brightest)


def to_rgba_bands(values: np.ndarray, valid: np.ndarray, white: float) -> list[np.ndarray]:
    """Return each band in 8 bits, followed by an alpha band that is 255 where `valid`."""
    if values.dtype != np.uint8 or white != 255:
        values = (np.where(valid, values, 0) * np.float32(255 / white) + 0.5).clip(0, 255)
    return [*values.astype(np.uint8, copy=False), valid * np.uint8(255)]


def _find_colour_bands(raster: rasterio.DatasetReader) -> tuple[int, ...] | None:
    descriptions = [(text or "").strip().lower() for text in raster.descriptions]
    for names in descriptions, [colour.name for colour in raster.colorinterp]:
        if {"red", "green", "blue"} <= set(names):
            return tuple(names.index(colour) + 1 for colour in ("red", "green", "blue"))
    return None
