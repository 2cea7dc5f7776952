"""Runs the `demo` job, which segments a simulated forest."""

from pathlib import Path

from pc3d.jobs.report import report
from pc3d.jobs.segment import segment
from pc3d.jobs.simulate import CLOUD_FILE, Forest, simulate
from pc3d.options import OutputOptions, with_options
from pc3d.result import Segmentation

_SEED = 3  # picks the forest that the demo shows


@with_options(OutputOptions)
def demo(options: OutputOptions) -> tuple[Forest, Segmentation]:
    """Simulate a hectare of forest in `output`/forest, segment it, and write its report."""
    if options.output is None:
        forest = simulate(seed=_SEED)
        return forest, segment(forest.cloud)
    folder = Path(options.output, "forest")
    forest = simulate(folder, overwrite=options.overwrite, seed=_SEED)
    result = segment(folder / CLOUD_FILE, options.output, overwrite=options.overwrite)
    report(options.output, title="A simulated forest")
    return forest, result
