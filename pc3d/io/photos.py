"""Plain photos and their masks, upright as their EXIF says."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pc3d.errors import DamagedError, Pc3dError, cause_of
from pc3d.io.frame import Frame

PHOTO_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"

_BITS = 258  # the TIFF tag
# For each EXIF orientation: whether to mirror, and then the quarter turns to the left.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


def list_files(given: Sequence[Path], suffixes: Sequence[str], what: str) -> list[Path]:
    """The files that are named, and those with `suffixes` in the folders that are. Each once."""
    once: dict[Path, Path] = {}
    for path in given:
        if not path.exists():
            raise Pc3dError(f"{path}: no such file or directory")
        files = [path]
        if path.is_dir():
            files = [
                one
                for one in sorted(path.iterdir(), key=_as_counted)
                if one.suffix.lower() in suffixes
            ]
            files = [one for one in files if one.name[0] != "." and not one.is_dir()]
        if not files:
            raise Pc3dError(f"{path}: no {what} in this folder; folders inside it are not searched")
        for one in files:
            once.setdefault(one.resolve(), one)
    return [*once.values()]


def _as_counted(path: Path) -> tuple[str, str]:
    """So that frame 9 comes before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name


def read_photo(path: Path, needs_colour: bool = False) -> np.ndarray:
    """(rows, columns, 4) in 8 bits, whatever the file's depth."""
    if _is_deep(path):
        return _read_deep(path)
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        if needs_colour and image.mode.startswith(("I", "F", "L", "1")):
            raise Pc3dError(f"{path}: this picture has no colour")
        if image.mode.startswith(("I", "F")):
            upright = Image.fromarray(_in_bytes(np.asarray(upright)[None])[0])
        return np.array(upright.convert("RGBA"))


def read_mask(path: Path) -> np.ndarray:
    """Whole numbers: a grey, a place in the palette, or a colour as 0xRRGGBB with a bit above."""
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        if len(image.getbands()) > 1:
            rgba = np.asarray(upright.convert("RGBA")).astype(np.int32)
            red, green, blue = rgba[..., :3].transpose(2, 0, 1) * (rgba[..., 3] > 127)
            coloured = (abs(red - green) > 24) | (abs(red - blue) > 24)
            values = np.where(coloured, 1 << 24 | red << 16 | green << 8 | blue, green)
        else:
            values = np.rint(np.nan_to_num(np.asarray(upright, np.float32))).astype(np.int32)
    # Black and white that JPEG or a soft brush has smeared.
    light = values[values > 32]
    smeared = len(np.unique(light)) > 4 and values.max() <= 255 and (light > 223).mean() > 0.5
    return (values > 127) * np.int32(255) if smeared else values.clip(0)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise DamagedError(f"{path}: {cause_of(error)}") from error
    except Image.DecompressionBombError as error:
        raise DamagedError(f"{path}: too large for a photo; cut it into parts") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise DamagedError(f"{path}: not a picture, or a damaged one") from error


def _is_deep(path: Path) -> bool:
    """Whether it has colours of over 8 bits, which Pillow refuses or cuts to their upper byte."""
    try:
        with _opened(path) as image:
            if image.format == "PNG":
                return image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0][3])
            bits = np.ravel(getattr(image, "tag_v2", {}).get(_BITS, 8))
            return len(bits) > 2 and bits[0] > 8
    except DamagedError:
        return path.suffix.lower() in (".tif", ".tiff") and path.is_file()


def _read_deep(path: Path) -> np.ndarray:
    from pc3d.io.orthos import Ortho
    from pc3d.io.rasters import open_raster

    try:
        bands = Ortho.checked(path, Frame(), None, placed=False).bands
        with open_raster(path, placed=False) as raster:
            values, opacity = raster.read(bands), raster.dataset_mask()
    except Pc3dError as error:
        raise DamagedError(f"{path}: not a picture, or a damaged one") from error
    opacity[~np.isfinite(values).all(0)] = 0
    rgba = np.dstack([*_in_bytes(values, opacity > 0), (opacity > 0) * np.uint8(255)])
    try:
        with _opened(path) as image:
            mirror, turns = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, 0))
    except DamagedError:
        return rgba
    return np.ascontiguousarray(np.rot90(rgba[:, :: 1 - 2 * mirror], turns))


def _in_bytes(values: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    from pc3d.io.orthos import to_bytes, white_of

    valid = np.isfinite(values).all(0) if valid is None else valid
    sample = values[:, valid][:, :: valid.size // 100_000 + 1]
    # One picture may be dark all over, so it is not stretched: its scale is the next usual one.
    return to_bytes(values, valid, white_of([sample], fill=0))
