"""Settings for a process that runs one command and ends. The library leaves a user's alone."""

import gc
import os
import sys
import traceback

from pc3d.memory import tune_allocator

# Libraries import these only to offer what pc3d never uses. That takes half a second.
_UNNEEDED = {
    "pandas": "pyogrio._compat",
    "geopandas": "pyogrio._compat",
    "pyarrow": "pyogrio._compat",
    "scipy.linalg": "numba.np.linalg",
    "requests": "laspy.copc",
}


class _SkipUnneeded:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if name in _UNNEEDED and _UNNEEDED[name] in callers:
            raise ModuleNotFoundError(name)


def prepare_process() -> None:
    # A job makes few cycles, and looking for them among the libraries' objects costs a quarter of
    # a second. So does starting threads for BLAS, which is idle.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("CPL_LOG", os.devnull)  # what GDAL would print, pc3d says in one line
    sys.meta_path.insert(0, _SkipUnneeded())
    tune_allocator(tight=False)
