"""A local path stays a local path, whatever a library or Windows would make of it.

GDAL and pandas take a relative path such as `s3:x/a.tif` for a remote address, so give them
`path.absolute()`. That is not enough for pyogrio, which also cuts a path at `!` and `;`.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pc3d.errors import Pc3dError, cause_of
from pc3d.options import PathLike

_LAYER_PARTS = ".shx", ".dbf", ".prj", ".cpg", ".gpkg-wal"  # the other files of a map layer
_WINDOWS_PAUSES = 0.01, 0.03, 0.1, 0.3, 1, 2  # seconds between attempts to move a file
_FILE_BASIC_INFO = 0  # the class of a file's times, for GetFileInformationByHandleEx


def call_pyogrio(function: Callable[..., Any], path: PathLike, *args: Any, **keywords: Any) -> Any:
    """Call a function of pyogrio that reads or writes the local file at `path`."""
    import pyogrio.raw
    from pyogrio.util import vsi_path

    path = path if str(path).startswith("/vsizip/") else Path(path).absolute()
    if vsi_path(str(path)) == str(path):
        return function(path, *args, **keywords)
    # pyogrio has no way to escape a name, so it gets a copy with a plain name. A link would be
    # quicker, but Windows lets few users make one.
    path = Path(path)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"layer{path.suffix}")
        for suffix in path.suffix, *_LAYER_PARTS, *map(str.upper, _LAYER_PARTS):
            if path.with_suffix(suffix).is_file():
                shutil.copyfile(path.with_suffix(suffix), copy.with_suffix(suffix))
        result = function(copy, *args, **keywords)
        if function is pyogrio.raw.write:
            shutil.copyfile(copy, path)
        return result


def check_readable(path: Path) -> None:
    """Name the cause if a file cannot be opened, since a library would call the file damaged."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise Pc3dError(f"{path}: {cause_of(error)}") from error


def move(source: Path, target: Path) -> None:
    """Rename a file or folder, and replace a file of that name.

    Windows moves no file that is open. Virus scanners, search indexes and OneDrive open every new
    file for a moment, so they are waited for.
    """
    for pause in _WINDOWS_PAUSES if sys.platform == "win32" else ():
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def change_time(path: Path) -> int:
    """Return when a file was last changed. Unlike its time of modification, no tool sets this."""
    if sys.platform != "win32":
        return path.stat().st_ctime_ns
    # There `st_ctime` is the time of creation. The change time stays 0 on a FAT drive.
    import ctypes
    import msvcrt

    times = (ctypes.c_int64 * 5)()  # of creation, access, writing and change, and the attributes
    with path.open("rb") as stream:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        query = ctypes.windll.kernel32.GetFileInformationByHandleEx
        query(handle, _FILE_BASIC_INFO, times, ctypes.sizeof(times))
    return times[3]
