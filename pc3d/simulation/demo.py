"""The `demo` job: the main job, run on a simulated forest."""

from pathlib import Path

from pc3d.api import segment
from pc3d.options import OutputOptions, taking
from pc3d.reporting.page.job import report
from pc3d.result import Segmentation
from pc3d.simulation.forest import CLOUD, Forest, simulate

_SEED = 3


@taking(OutputOptions)
def demo(options: OutputOptions) -> tuple[Forest, Segmentation]:
    """Simulate a hectare of forest in `output`/forest, segment it, and write its report."""
    if options.output is None:
        forest = simulate(seed=_SEED)
        return forest, segment(forest.cloud)
    folder = Path(options.output, "forest")
    forest = simulate(folder, overwrite=options.overwrite, seed=_SEED)
    result = segment(folder / CLOUD, options.output, overwrite=options.overwrite)
    report(options.output, overwrite=options.overwrite, title="A simulated forest")
    return forest, result
