"""Plain photos and their masks are read, and turned upright as their EXIF data says."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io.frame import Frame
from pc3d.io.inputs import unique_files

PHOTO_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"

_WHITE_SAMPLE = 100_000  # about how many pixels the white level is estimated from
_GREY_TOLERANCE = 24  # of 255; in a mask, channels that differ more than this make a colour
_MAX_BLACK = 32  # of 255; the lightest grey that is smeared black
_MIN_WHITE = 224  # of 255; the darkest grey that is smeared white
_MAX_GREY_CLASSES = 4  # a mostly white mask with more greys than this is smeared


def list_files(paths: Sequence[Path], suffixes: Sequence[str], noun: str) -> list[Path]:
    """Return once each named file, and each file with one of the `suffixes` in a named folder."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise Pc3dError(f"{path}: no such file or directory")
        matches = [path]
        if path.is_dir():
            visible = (file for file in path.iterdir() if file.name[0] != "." and not file.is_dir())
            matches = [file for file in visible if file.suffix.lower() in suffixes]
        if not matches:
            raise Pc3dError(f"{path}: there are no {noun} here; subfolders are not searched")
        files += sorted(matches, key=_natural_order)
    return unique_files(files)


def read_photo(path: Path, needs_colour: bool = False) -> np.ndarray:
    """Return a photo as (rows, columns, 4) RGBA in 8 bits, whatever the file's bit depth."""
    if _has_deep_colour(path):
        return _read_deep_colour(path)
    with _open_photo(path) as image:
        upright = ImageOps.exif_transpose(image)
        if needs_colour and image.mode.startswith(("I", "F", "L", "1")):
            raise Pc3dError(f"{path}: this picture has no colour")
        if image.mode.startswith(("I", "F")):
            grey = np.asarray(upright)
            upright = Image.fromarray(_to_8_bits(grey[None], np.isfinite(grey))[0])
        return np.array(upright.convert("RGBA"))


def read_mask(path: Path) -> np.ndarray:
    """Return a mask as whole numbers: a grey, a palette index, or a colour as 0x1RRGGBB."""
    with _open_photo(path) as image:
        upright = ImageOps.exif_transpose(image)
        if len(image.getbands()) > 1:
            rgba = np.asarray(upright.convert("RGBA")).astype(np.int32)
            red, green, blue = np.where(rgba[..., 3] > 127, rgba[..., :3].transpose(2, 0, 1), 0)
            is_colour = np.maximum(abs(red - green), abs(red - blue)) > _GREY_TOLERANCE
            values = np.where(is_colour, 1 << 24 | red << 16 | green << 8 | blue, green)
        else:
            values = np.rint(np.nan_to_num(np.asarray(upright, np.float32))).astype(np.int32)
    # JPEG or a soft brush smears a black and white mask into many greys.
    light = values[values > _MAX_BLACK]
    has_many_greys = len(np.unique(light)) > _MAX_GREY_CLASSES and values.max() <= 255
    if has_many_greys and (light >= _MIN_WHITE).mean() > 0.5:
        return np.where(values > 127, np.int32(255), np.int32(0))
    return values.clip(0)


def _natural_order(path: Path) -> tuple[str, str]:
    """Return a sort key that puts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name


@contextmanager
def _open_photo(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DamagedError(f"{path}: {cause_of(error)}") from error
    except Image.DecompressionBombError as error:
        raise DamagedError(f"{path}: the photo is too large; cut it into parts") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise DamagedError(f"{path}: not a picture, or the file is damaged") from error


def _has_deep_colour(path: Path) -> bool:
    """Return whether colours have over 8 bits, which Pillow refuses or cuts to the upper byte."""
    try:
        with _open_photo(path) as image:
            if image.format == "PNG":
                return image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0][3])
            bits = np.ravel(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 8))
            return len(bits) > 2 and bits[0] > 8
    except DamagedError:
        return path.suffix.lower() in (".tif", ".tiff") and path.is_file()


def _read_deep_colour(path: Path) -> np.ndarray:
    from pc3d.io.orthos import Ortho

    try:
        ortho = Ortho.from_file(path, Frame(), None, placed=False)
        with ortho.open() as raster:
            values, opacity = raster.read(ortho.bands), raster.dataset_mask()
    except Pc3dError as error:
        raise DamagedError(f"{path}: not a picture, or the file is damaged") from error
    bands = _to_8_bits(values, (opacity > 0) & np.isfinite(values).all(0))
    rgba, tag = Image.fromarray(np.dstack(bands)), ExifTags.Base.Orientation
    with suppress(DamagedError), _open_photo(path) as image:
        rgba.getexif()[tag] = image.getexif().get(tag, 1)
    return np.array(ImageOps.exif_transpose(rgba))


def _to_8_bits(values: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
    from pc3d.io.orthos import to_rgba_bands, white_level

    sample = values[:, valid][:, :: valid.size // _WHITE_SAMPLE + 1]
    # A photo may be dark all over, so it is not stretched: white is the next usual level.
    return to_rgba_bands(values, valid, white_level([sample], min_share=0))
