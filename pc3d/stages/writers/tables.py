"""The stages that write the table of trees, the crowns and the table of plots."""

import numpy as np
import shapely

from pc3d.engine.stage import Job, Stage
from pc3d.io.layers import BOX_COLUMNS
from pc3d.tree_table import Columns

_POSITIONS = ("x", "y"), ("stem_x", "stem_y")


class FileWriter(Stage):
    """A stage that writes one file of the result."""

    file: str
    module = "pc3d.io.tables"  # imported only when it is needed, because it is slow to import

    def start(self, job: Job) -> None:
        job.output_files.append(self.file)
        job.slow_imports.append(self.module)


class ToMapCoordinates(Stage):
    """Converts the positions in the tree table from metres to the survey's own coordinates."""

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        frame = job.survey.frame
        trees = trees | {"ground_z": (trees["ground_z"] / frame.z.metres).round(2)}
        if frame.is_metric:
            return trees
        crowns = frame.shapes_to_map(shapely.from_wkb(trees["crown"]))
        bounds = shapely.bounds(crowns).reshape(-1, 4).round(frame.decimals)
        trees |= {"crown": shapely.to_wkb(crowns), **dict(zip(BOX_COLUMNS, bounds.T, strict=True))}
        for x, y in _POSITIONS:
            if x in trees:
                on_map = np.round(frame.to_map(trees[x], trees[y]), frame.decimals)
                trees[x], trees[y] = np.where(np.isnan(trees[x]), np.nan, on_map)
        return trees


class WriteTrees(FileWriter):
    """Writes the table of trees."""

    file = "trees.csv"

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        from pc3d.io.tables import append_csv

        append_csv(job.staging.path_for(self.file), without_crowns(trees))
        return trees


class WriteCrowns(FileWriter):
    """Writes the crowns and the tops as map layers."""

    file = "crowns.gpkg"

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        from pc3d.io.tables import append_crowns

        path = job.staging.path_for(self.file).absolute()
        append_crowns(path, without_crowns(trees), trees["crown"], job.survey.frame.crs)
        return trees


class WritePlots(FileWriter):
    """Writes the table of plots."""

    file = "plots.csv"

    def finish(self, job: Job) -> None:
        from pc3d.io.tables import append_csv

        append_csv(job.staging.path_for(self.file), job.tables["plots"])


def without_crowns(trees: Columns) -> Columns:
    """Return the tree table without its column of polygons."""
    return {name: values for name, values in trees.items() if name != "crown"}
