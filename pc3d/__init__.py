"""Turn a forest point cloud into a table of trees."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# ONNX Runtime would store a device id and report to its maker. It reads this variable as it starts,
# and every process that runs pc3d's code, a Dask worker too, passes here first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PROJ_NETWORK"] = "OFF"  # conda turns it on, and PROJ then downloads datum grids

if TYPE_CHECKING:
    from pc3d.errors import IncompleteError as IncompleteError
    from pc3d.errors import OptionError as OptionError
    from pc3d.errors import Pc3dError as Pc3dError
    from pc3d.jobs.classify import classify as classify
    from pc3d.jobs.compare.job import Comparison as Comparison
    from pc3d.jobs.compare.job import compare as compare
    from pc3d.jobs.demo import demo as demo
    from pc3d.jobs.evaluate import Evaluation as Evaluation
    from pc3d.jobs.evaluate import evaluate as evaluate
    from pc3d.jobs.ground import ground as ground
    from pc3d.jobs.info import info as info
    from pc3d.jobs.inspect.job import Inspection as Inspection
    from pc3d.jobs.inspect.job import inspect as inspect
    from pc3d.jobs.map.job import Map as Map
    from pc3d.jobs.map.job import map as map
    from pc3d.jobs.report import Report as Report
    from pc3d.jobs.report import report as report
    from pc3d.jobs.segment import segment as segment
    from pc3d.jobs.simulate import Forest as Forest
    from pc3d.jobs.simulate import simulate as simulate
    from pc3d.jobs.tune import Tuning as Tuning
    from pc3d.jobs.tune import tune as tune
    from pc3d.jobs.view import view as view
    from pc3d.progress import watching as watching
    from pc3d.result import Ground as Ground
    from pc3d.result import Segmentation as Segmentation
    from pc3d.training.job import train as train

# Each name is imported on first use, so that `pc3d --help` does not wait for NumPy and Numba.
_NAMES_BY_MODULE = {
    "jobs.ground": ("ground",),
    "jobs.info": ("info",),
    "jobs.segment": ("segment",),
    "jobs.evaluate": ("Evaluation", "evaluate"),
    "jobs.tune": ("Tuning", "tune"),
    "jobs.classify": ("classify",),
    "jobs.inspect.job": ("Inspection", "inspect"),
    "jobs.map.job": ("Map", "map"),
    "training.job": ("train",),
    "jobs.compare.job": ("Comparison", "compare"),
    "errors": ("IncompleteError", "OptionError", "Pc3dError"),
    "progress": ("watching",),
    "jobs.report": ("Report", "report"),
    "jobs.view": ("view",),
    "result": ("Ground", "Segmentation"),
    "jobs.demo": ("demo",),
    "jobs.simulate": ("Forest", "simulate"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"pc3d.{module}"), name)
    raise AttributeError(f"module 'pc3d' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _NAMES_BY_MODULE.values() for name in names)
