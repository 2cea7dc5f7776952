"""Settings for a process that runs one command and ends. The library never applies them."""

import gc
import glob
import os
import sys
import traceback

from pc3d.memory import tune_allocator

_GC_THRESHOLD = 200_000  # new objects between searches for reference cycles; the default is 700
# Each package, with the module that imports it only for a feature that pc3d never uses.
# These imports take half a second together.
_UNUSED_IMPORTS = {
    "pandas": "pyogrio._compat",
    "geopandas": "pyogrio._compat",
    "pyarrow": "pyogrio._compat",
    "scipy.linalg": "numba.np.linalg",
    "requests": "laspy.copc",
}


class _UnusedImportBlocker:
    """An import hook that hides each of `_UNUSED_IMPORTS` from the module that asks for it."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if name in _UNUSED_IMPORTS and _UNUSED_IMPORTS[name] in callers:
            raise ModuleNotFoundError(name)


def prepare_process() -> None:
    """Set up the process so that a command starts quickly and prints only pc3d's messages."""
    # A job makes few reference cycles, and searching the libraries' objects for them costs a
    # quarter of a second. Starting threads for BLAS costs as much, and a job leaves them idle.
    gc.set_threshold(_GC_THRESHOLD)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("CPL_LOG", os.devnull)  # pc3d reports GDAL's errors in its own words
    sys.meta_path.insert(0, _UnusedImportBlocker())
    tune_allocator(tight=False)


def expand_wildcards(words: list[str]) -> list[str]:
    """Expand `*`, `?` and `~`, which the shells of Windows leave to the program.

    click would also expand brackets and variables, and so take `plot[1].laz` for `plot1.laz`.
    """
    expanded = []
    for word in words:
        if word[:2] in ("~", "~/", "~\\"):
            word = os.path.expanduser(word)  # noqa: PTH111
        is_pattern = "*" in word or "?" in word
        matches = glob.glob(word.replace("[", "[[]"), recursive=True) if is_pattern else []  # noqa: PTH207
        expanded += sorted(matches) or [word]
    return expanded
