"""Turn a forest point cloud into a table of trees."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from pc3d.api import ground as ground
    from pc3d.api import info as info
    from pc3d.api import segment as segment
    from pc3d.assess.evaluation import Evaluation as Evaluation
    from pc3d.assess.evaluation import evaluate as evaluate
    from pc3d.assess.tuning import Tuning as Tuning
    from pc3d.assess.tuning import tune as tune
    from pc3d.comparing.comparison import Comparison as Comparison
    from pc3d.comparing.comparison import compare as compare
    from pc3d.errors import IncompleteError as IncompleteError
    from pc3d.errors import OptionError as OptionError
    from pc3d.errors import Pc3dError as Pc3dError
    from pc3d.inspecting.job import Inspection as Inspection
    from pc3d.inspecting.job import inspect as inspect
    from pc3d.labelling.files import classify as classify
    from pc3d.learning.training import train as train
    from pc3d.mapping.job import Map as Map
    from pc3d.mapping.job import map as map
    from pc3d.progress import watching as watching
    from pc3d.reporting.page.job import Report as Report
    from pc3d.reporting.page.job import report as report
    from pc3d.reporting.viewer import view as view
    from pc3d.result import Ground as Ground
    from pc3d.result import Segmentation as Segmentation
    from pc3d.simulation.demo import demo as demo
    from pc3d.simulation.forest import Forest as Forest
    from pc3d.simulation.forest import simulate as simulate

# Imported on first use, so that `pc3d --help` does not wait for NumPy and Numba.
_HOMES = {
    "api": ("ground", "info", "segment"),
    "assess.evaluation": ("Evaluation", "evaluate"),
    "assess.tuning": ("Tuning", "tune"),
    "labelling.files": ("classify",),
    "inspecting.job": ("Inspection", "inspect"),
    "mapping.job": ("Map", "map"),
    "learning.training": ("train",),
    "comparing.comparison": ("Comparison", "compare"),
    "errors": ("IncompleteError", "OptionError", "Pc3dError"),
    "progress": ("watching",),
    "reporting.page.job": ("Report", "report"),
    "reporting.viewer": ("view",),
    "result": ("Ground", "Segmentation"),
    "simulation.demo": ("demo",),
    "simulation.forest": ("Forest", "simulate"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"pc3d.{home}"), name)
    raise AttributeError(f"module 'pc3d' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)
