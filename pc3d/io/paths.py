"""A local path stays a local path, whatever a library would read into its name.

GDAL and pandas take a relative path such as `s3:x/a.tif` for a remote address, so give them
`path.absolute()`. That is not enough for pyogrio, which also cuts a path at `!` and `;`.
"""

import glob
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pc3d.errors import Pc3dError
from pc3d.options import PathLike


def call_pyogrio(function: Callable[..., Any], path: PathLike, *args: Any, **keywords: Any) -> Any:
    """Call a function of pyogrio that reads or writes the local file at `path`."""
    from pyogrio.util import vsi_path

    path = path if str(path).startswith("/vsizip/") else Path(path).absolute()
    if vsi_path(str(path)) == str(path):
        return function(path, *args, **keywords)
    # pyogrio has no way to escape a name, so it gets links with plain names. A shapefile needs its
    # companion files, which have the same stem.
    path = Path(path)
    with tempfile.TemporaryDirectory() as folder:
        try:
            for file in {path, *path.parent.glob(f"{glob.escape(path.stem)}.*")}:
                Path(folder, f"layer{file.name.removeprefix(path.stem)}").symlink_to(file)
        except OSError as error:
            raise Pc3dError(
                f"{path}: a map layer cannot be opened by this path; use a path without ! or ;"
            ) from error
        return function(Path(folder, f"layer{path.suffix}"), *args, **keywords)
