"""What the stages that use the user's field data have in common."""

import shapely

from pc3d.engine.stage import Job, Stage
from pc3d.io.layers import Layer

STEM_MARGIN = 10  # metres from a field stem within which the stem's top is sought


class FieldLayerStage(Stage):
    """A stage that uses a layer of plots or stems, which must overlap the survey.

    The layer is read before the cloud, so that a fault in the layer costs no time.
    """

    layer: Layer

    def start(self, job: Job) -> None:
        job.protected_paths.append(self.layer.name)

    def check(self, job: Job) -> None:
        frame, bounds = job.survey.frame, job.survey.bounds
        cloud = frame.shapes_to_metres(shapely.box(*bounds))
        if not shapely.dwithin(self.layer.in_metres(frame), cloud, STEM_MARGIN).any():
            raise self.layer.no_overlap_error(frame, job.name, bounds)
        job.notes += self.layer.notes_in(frame)
