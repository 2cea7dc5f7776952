"""The stages that add stem diameter and biomass to the tree table."""

from typing import cast

import numpy as np
import shapely

from pc3d.engine.stage import Job, Stage
from pc3d.evaluation.field_stems import FieldStems
from pc3d.io.column_names import Named
from pc3d.io.frame import Frame
from pc3d.io.layers import read_layer
from pc3d.io.records import AllometryFitRecord
from pc3d.options import PathLike
from pc3d.stages.allometry.calibration import check_diameters, fit_allometry
from pc3d.stages.allometry.equations import Allometries, model_stems
from pc3d.stages.field_layers import STEM_MARGIN, FieldLayerStage
from pc3d.tree_table import COLUMNS, Columns

_MIN_R2 = 0.15  # a fit that explains less is hardly better than the mean


class ApplyAllometry(Stage):
    """Estimates each tree's diameter and biomass from given equations."""

    def __init__(self, equations: Allometries) -> None:
        self.equations = equations

    def process_trees(self, job: Job, trees: Columns) -> Columns:
        estimates = model_stems(self.equations, trees)
        trees = trees | estimates
        return {name: trees[name] for name in (*COLUMNS, *estimates, *trees)}


class FitAllometry(FieldLayerStage, ApplyAllometry):
    """Fits the equations to the user's field stems, and then applies them."""

    def __init__(self, path: PathLike, named: Named = ()) -> None:
        columns = "height_m", "dbh_cm", "biomass_kg", "species"
        self.layer = read_layer(path, columns, ("stems", "trees"), named=named)
        check_diameters(self._stems_in(Frame()))

    def merge(self, job: Job) -> None:
        stems = self._stems_in(job.survey.frame)
        xy = stems.positions[:, :2]
        trees = job.merged.trees_near(np.c_[xy - STEM_MARGIN, xy + STEM_MARGIN])
        self.equations, fit = fit_allometry(stems, trees)
        job.record["allometry_fit"] = cast(AllometryFitRecord, fit)
        if not fit["held_out_r2"] > _MIN_R2:
            job.notes.append(
                "The fitted diameters are hardly better than the mean of the field stems. Check "
                "the stems' positions."
            )

    def _stems_in(self, frame: Frame) -> FieldStems:
        points = shapely.centroid(self.layer.in_metres(frame))
        has_position = ~shapely.is_empty(points)
        columns = {name: values[has_position] for name, values in self.layer.columns.items()}
        return FieldStems.from_columns(self.layer.name, shapely.get_coordinates(points), columns)
