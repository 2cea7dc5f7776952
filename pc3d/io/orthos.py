"""Orthophotos, read by window as 8-bit colour on a grid in metres."""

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
from pc3d.io.frame import Frame
from pc3d.io.rasters import open_raster, systems_of

_WHITES = 1, 255, 1023, 4095, 16383, 65535  # the usual ends of a scale
_SPECK = 3  # pixels; black or white that is narrower than twice this is shade or glare


@dataclass(frozen=True)
class Ortho:
    path: Path
    frame: Frame
    bands: tuple[int, ...]  # red, green and blue, from 1
    is_named: bool  # whether the file or the user says that those are what they are
    white: float = 255
    shift: tuple[float, float] = (0.0, 0.0)  # metres east and north that lay it on the cloud

    @classmethod
    def checked(
        cls, path: Path, frame: Frame, bands: tuple[int, ...] | None, placed: bool = True
    ) -> "Ortho":
        with open_raster(path, placed) as raster:
            if raster.count < max(bands or (3,)):
                raise Pc3dError(
                    f"{path}: it has {raster.count} band{'s' * (raster.count > 1)}; "
                    + (
                        f"--ortho-bands names band {max(bands)}"
                        if bands
                        else "an orthophoto needs red, green and blue"
                    )
                )
            named = bands or _colour_bands(raster)
            return cls(path.absolute(), frame, named or (1, 2, 3), bool(named) or raster.count == 3)

    def as_json(self) -> dict[str, Any]:
        return {"shift_m": [*self.shift], "bands": [*self.bands], "white": self.white}

    @classmethod
    def from_json(cls, stored: dict[str, Any], frame: Frame) -> "Ortho":
        shift = tuple(stored["shift_m"])
        return cls(
            Path(stored["file"]), frame, tuple(stored["bands"]), True, stored["white"], shift
        )

    def pixel_at(self, place: np.ndarray) -> float:
        """The side of a pixel, in metres."""
        with open_raster(self.path) as raster:
            return float(abs(np.linalg.det(self._to_pixels(raster, place, 64)[:, :2])) ** -0.5)

    def read(self, corner: np.ndarray, extent: tuple[int, int], cell: float) -> np.ndarray:
        """(rows, columns, 4) with row 0 in the south. Alpha is 255 where there is data."""
        size = round(extent[1] / cell), round(extent[0] / cell)
        if not (found := self._window(corner, extent, cell)):
            return np.zeros((size[1], size[0], 4), np.uint8)
        values, valid, to_pixels = found
        layers = (*to_bytes(values, valid, self.white), valid * np.uint8(255))
        # As CMYK, the fourth band is resampled like the others, and is not taken for opacity.
        image = Image.merge("CMYK", [Image.fromarray(one) for one in layers])
        placing = (to_pixels * [cell, cell, 1]).ravel().tolist()
        turned = image.transform(size, Image.Transform.AFFINE, placing, Image.Resampling.BILINEAR)
        return np.asarray(turned)

    def white_in(self, windows: list[tuple[np.ndarray, tuple[int, int]]]) -> float:
        found = [one for corner, extent in windows if (one := self._window(corner, extent, 0.5))]
        return white_of([values[:, valid] for values, valid, _ in found])

    def _window(
        self, corner: np.ndarray, extent: tuple[int, int], cell: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The file's own pixels, where they are valid, and the map from metres to those pixels."""
        with open_raster(self.path) as raster, rasterio.Env(GDAL_CACHEMAX=32_000_000):
            to_pixels = self._to_pixels(raster, corner - self.shift, max(extent))
            if not np.isfinite(to_pixels).all():
                return None
            ends = to_pixels @ [[0, extent[1]] * 2, [0, 0, extent[0], extent[0]], [1] * 4]
            # Fine pixels are averaged in blocks that start at the file's corner, in any window.
            step = max(int(cell * abs(np.linalg.det(to_pixels[:, :2])) ** 0.5 + 1e-3), 1)
            low = np.maximum(ends.min(1) // step - 2 * _SPECK, 0).astype(int)
            whole = raster.width // step, raster.height // step
            high = np.minimum(ends.max(1) // step + 2 * _SPECK, whole).astype(int)
            if (low >= high).any():
                return None
            window, shape = Window(*low * step, *(high - low) * step), tuple(high - low)[::-1]
            values, valid = self.values_in(raster, window, shape)
        to_pixels = (to_pixels - np.c_[np.zeros((2, 2)), low * step]) / step
        return values, valid, to_pixels

    def values_in(
        self, raster: Any, window: Window, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A window's (3, rows, columns) at `shape`, and where they are valid."""
        finer = shape[1] > window.width + 0.5
        how = {"window": window, "resampling": Resampling.bilinear if finer else Resampling.average}
        values = raster.read(self.bands, out_shape=(3, *shape), **how)
        blank = np.zeros(shape, bool)
        for fill in {0, 255, 65535, self.white, raster.nodata} - {None}:
            blank |= (values == fill).all(0)
        if blank.any():
            blank = dilate(~dilate(~blank, _SPECK), _SPECK + 1)
        if values.dtype.kind != "u":  # no light is so dark or so bright
            blank |= ~((values > -1) & (values < 1e9 if values.dtype.kind == "f" else True)).all(0)
        how = {"out_shape": shape, "window": window}
        # Only zero, since a fourth band that is said to be alpha is often infrared.
        if ColorInterp.alpha in raster.colorinterp:
            blank |= raster.read(raster.colorinterp.index(ColorInterp.alpha) + 1, **how) == 0
        elif MaskFlags.per_dataset in raster.mask_flag_enums[self.bands[0] - 1]:
            blank |= raster.read_masks(self.bands[0], **how) == 0
        return values, ~blank

    def _to_pixels(self, raster: Any, corner: np.ndarray, side: float) -> np.ndarray:
        """(2, 3), from metres beyond `corner`. Over a tile, any projection is as good as linear."""
        x, y = self.frame.to_map(*(corner + side * np.array([[0.0, 0], [1, 0], [0, 1]])).T)
        own, cloud = systems_of(raster, self.frame)
        if own != cloud:
            x, y = pyproj.Transformer.from_crs(cloud, own, always_xy=True).transform(x, y)
        pixels = np.reshape((~raster.transform)[:6], (2, 3)) @ [x, y, np.ones(3)]
        return np.c_[(pixels[:, 1:] - pixels[:, :1]) / side, pixels[:, 0]]


def white_of(samples: list[np.ndarray], fill: float = 0.5) -> float:
    """The end of a usual scale of which the values reach `fill`, or else their own brightest."""
    values = np.concatenate([np.empty(0), *(one.ravel() for one in samples)])
    if not len(values) or samples[0].dtype == np.uint8:
        return 255
    brightest = max(float(np.percentile(values, 99.9)), 1e-9)
    return next((one for one in _WHITES if fill * one < brightest <= one), 1.1 * brightest)


def to_bytes(values: np.ndarray, valid: np.ndarray, white: float) -> np.ndarray:
    if values.dtype != np.uint8 or white != 255:
        values = (np.where(valid, values, 0) * np.float32(255 / white) + 0.5).clip(0, 255)
    return values.astype(np.uint8, copy=False)


def _colour_bands(raster: Any) -> tuple[int, ...] | None:
    described = [(one or "").strip().lower() for one in raster.descriptions]
    for names, wanted in (
        (described, ("red", "green", "blue")),
        (raster.colorinterp, (ColorInterp.red, ColorInterp.green, ColorInterp.blue)),
    ):
        if all(one in names for one in wanted):
            return tuple(names.index(one) + 1 for one in wanted)
    return None
