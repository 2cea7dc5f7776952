"""The stage that puts each tree in a plot, and sums the trees of each plot."""

from pc3d.engine.stage import Job
from pc3d.io.column_names import Named
from pc3d.io.frame import Frame
from pc3d.io.layers import read_layer
from pc3d.options import PathLike
from pc3d.stages.field_layers import FieldLayerStage
from pc3d.stages.plots.table import Plots
from pc3d.tree_table import Columns

_MAX_NAMED = 5  # plots in one note


class SummarisePlots(FieldLayerStage):
    """Adds `plot_id` to the tree table, and leaves the table of plots in the job's `tables`."""

    def __init__(self, path: PathLike, radius: float | None, named: Named = ()) -> None:
        columns = "plot_id", "radius_m", "bare_radius"
        self.layer = read_layer(path, columns, ("plots", "stands"), named=named)
        self.radius = radius
        self.plots = Plots(self.layer, Frame(), radius)  # so that a missing radius shows at once

    def merge(self, job: Job) -> None:
        self.plots = Plots(self.layer, job.survey.frame, self.radius, job.area)

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        return trees | {"plot_id": self.plots.add_trees(trees)}

    def finish(self, job: Job) -> None:
        table = job.tables["plots"] = self.plots.table(job.merged.mosaic("scanned"))
        if partial := [*dict.fromkeys(table["plot_id"][table["scanned_ha"] < table["area_ha"]])]:
            names = ", ".join(partial[:_MAX_NAMED]) + (", ..." if len(partial) > _MAX_NAMED else "")
            job.notes.append(
                f"The result does not wholly cover these plots, so see their scanned_ha: {names}."
            )
