"""The user's own layers beside the cloud: the area, the plots and the field stems."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from pc3d.engine.merge import Joined
from pc3d.engine.survey import Catalog, Survey, near
from pc3d.errors import Pc3dError
from pc3d.evaluation.field_stems import FieldStems
from pc3d.io.frame import Frame
from pc3d.io.layers import BOX_COLUMNS, Layer, read_layer
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.stages.allometry.calibration import check_diameters, fit_allometry
from pc3d.stages.allometry.equations import Allometries, parse_allometries
from pc3d.stages.plots.table import Plots

NEAR = 80  # metres around an area whose points have a say in its trees

_MARGIN = 10  # metres from a stem in which its top is sought


class FieldData:
    """Read before the cloud is, so that a fault in them costs no time."""

    def __init__(self, options: GroundOptions, area: Layer | None = None) -> None:
        self._area, self._plots, self._stems = area, None, None
        self._named: Allometries | None = None
        self._radius: float | None = None
        if options.area is not None:
            self._area = read_layer(options.area, (), ("area", "boundary", "stands"), [BOX_COLUMNS])
            if not self._area.has_polygons:
                raise Pc3dError(f"{options.area}: --area needs polygons, and it holds none")
        if not isinstance(options, SegmentOptions):
            return
        if options.plots is not None:
            named = "plot_id", "radius_m", "bare_radius"
            self._plots = read_layer(options.plots, named, ("plots", "stands"))
            self._radius = options.plot_radius
            self.plots_in(Frame())
        self._named = parse_allometries(str(options.allometry))
        if options.allometry is not None and not self._named:
            columns = "height_m", "dbh_cm", "biomass_kg", "species"
            self._stems = read_layer(options.allometry, columns, ("stems", "trees"))
            check_diameters(self._stems_in(Frame()))

    @property
    def paths(self) -> list[str]:
        return [one.name for one in (self._area, self._plots, self._stems) if one]

    def area_in(self, frame: Frame) -> shapely.Geometry | None:
        if self._area is None:
            return None
        area = shapely.union_all(shapely.make_valid(self._area.in_metres(frame)))
        shapely.prepare(area)
        return area

    def near(self, seen: Catalog, area: shapely.Geometry | None) -> Catalog:
        """Without the files that are far from the area."""
        if area is not None and not (seen := near(whole := seen, area, NEAR)).headings:
            raise self.area_missed(seen.frame, seen.name, whole.bounds)
        return seen

    def area_missed(
        self, frame: Frame, cloud: str, bounds: Sequence[float] | np.ndarray
    ) -> Pc3dError:
        if not self._area:
            return Pc3dError(f"{cloud}: it has no points where the first survey has")
        return self._area.elsewhere(frame, cloud, [*bounds])

    def plots_in(self, frame: Frame) -> Plots | None:
        return Plots(self._plots, frame, self._radius, self.area_in(frame)) if self._plots else None

    def check_overlap(self, survey: Survey) -> None:
        bounds = survey.bounds[:, :2].ravel()
        cloud = survey.frame.shapes_to_metres(shapely.box(*bounds))
        for layer in self._plots, self._stems:
            if layer and not shapely.dwithin(layer.in_metres(survey.frame), cloud, _MARGIN).any():
                raise layer.elsewhere(survey.frame, survey.name, [*bounds])

    def allometry(
        self, frame: Frame, joined: Joined
    ) -> tuple[Allometries | None, dict[str, Any] | None]:
        """The equations, and how well they fit if they were fitted."""
        if self._stems is None:
            return self._named, None
        stems = self._stems_in(frame)
        xy = stems.places[:, :2]
        return fit_allometry(stems, joined.within(np.c_[xy - _MARGIN, xy + _MARGIN]))

    def _stems_in(self, frame: Frame) -> FieldStems:
        assert self._stems
        shapes = shapely.centroid(self._stems.in_metres(frame))
        columns = {
            name: one[~shapely.is_empty(shapes)] for name, one in self._stems.columns.items()
        }
        return FieldStems.checked(self._stems.name, shapely.get_coordinates(shapes), columns)
