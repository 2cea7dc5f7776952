"""The `segment` job: from a point cloud to a table of trees."""

from pc3d.engine.run import run_job
from pc3d.engine.stage import Stage
from pc3d.errors import OptionError, raise_if_incomplete
from pc3d.io.inputs import Source
from pc3d.io.layers import Layer
from pc3d.jobs.ground import terrain_stage, writer_stages
from pc3d.jobs.options import SegmentOptions
from pc3d.options import with_source_and_options
from pc3d.result import Segmentation
from pc3d.stages.allometry.equations import parse_allometries
from pc3d.stages.allometry.stage import ApplyAllometry, FitAllometry
from pc3d.stages.attributes.stage import MeasureTrees, SummariseTrees
from pc3d.stages.checks.stage import CheckForest
from pc3d.stages.classification.classifier import HEALTH, SPECIES
from pc3d.stages.classification.stage import ClassifyHealthIfVisible, ClassifyTrees
from pc3d.stages.imagery.crown_views import MeasureColours
from pc3d.stages.imagery.stage import ReadImagery, RefineCrowns
from pc3d.stages.noise.stage import CheckNoise, FindStrays
from pc3d.stages.noise.structures import DropStructures
from pc3d.stages.noise.towers import JudgeTowers
from pc3d.stages.normalisation import LabelPoints, Normalise
from pc3d.stages.plots.stage import SummarisePlots
from pc3d.stages.reading import ReadSurvey, read_area
from pc3d.stages.segmentation import ModelCanopy, SegmentTrees
from pc3d.stages.stems.stage import FindTrunks, MeasureGrownStems, MeasureStems
from pc3d.stages.thinning import Thin
from pc3d.stages.writers.chips import WriteChips
from pc3d.stages.writers.memory import KeepSegmentation
from pc3d.stages.writers.tables import ToMapCoordinates, WritePlots


@with_source_and_options(SegmentOptions)
def segment(source: Source, options: SegmentOptions) -> Segmentation:
    """Find the trees in a point cloud or a survey, and measure each tree.

    The source is a file, a list of files, a folder, a `.vpc`, an (n, 3) array or a `laspy.LasData`.
    The keywords are the options of `pc3d segment`. Files are written only if `output` is given.
    """
    return run_segmentation(source, options, segment_stages(options))


def run_segmentation(source: Source, options: SegmentOptions, stages: list[Stage]) -> Segmentation:
    """Run the stages of a `segment` job, and return the result."""
    keeper = KeepSegmentation()
    job = run_job("segment", source, options, [*stages, keeper])
    raise_if_incomplete(job.record["failed"], result := keeper.result(job))
    return result


def segment_stages(options: SegmentOptions, area: Layer | None = None) -> list[Stage]:
    """Return the stages of the `segment` job. `area` applies if the options name no area."""
    method, min_height = options.segmenter, options.min_height
    imagery = ReadImagery(options.orthos, options.ortho_shifts, tuple(options.ortho_bands or ()))
    stems, species = _stems_stage(options), _species_stage(options, imagery)
    named = options.named_columns
    stages = [
        ReadSurvey(read_area(options.area) or area),
        CheckForest(),
        JudgeTowers(),
        Thin(),
        FindStrays(),
        terrain_stage(options),
        imagery,
        Normalise(min_height),
        ModelCanopy(),
        FindTrunks() if stems else None,
        SegmentTrees(method, min_height),
        DropStructures(),
        RefineCrowns(imagery, options.crowns, min_height) if options.crowns != "none" else None,
        MeasureTrees(),
        stems,
        LabelPoints(),
        CheckNoise(),  # after the checks of the terrain, since a wrong terrain makes noise too
        species,
        _health_stage(options, imagery),
        MeasureColours(imagery),
        WriteChips(options.chips, imagery) if options.chips else None,
        SummariseTrees(),
        _allometry_stage(options, species),
        SummarisePlots(options.plots, options.plot_radius, named) if options.plots else None,
        ToMapCoordinates(),
        *writer_stages(options, ["treeID", "HeightAboveGround"]),
        WritePlots() if options.plots and options.output is not None else None,
    ]
    return [stage for stage in stages if stage]


def _stems_stage(options: SegmentOptions) -> Stage | None:
    if options.segmenter.needs_trunks:
        return MeasureGrownStems()
    return MeasureStems() if options.measure_stems else None


def _species_stage(options: SegmentOptions, imagery: ReadImagery) -> ClassifyTrees | None:
    if options.species is None or options.species in ("auto", "none"):
        return None
    return ClassifyTrees(SPECIES, options.species, imagery)


def _health_stage(options: SegmentOptions, imagery: ReadImagery) -> Stage | None:
    if options.health == "auto":
        return ClassifyHealthIfVisible(imagery)
    return None if options.health == "none" else ClassifyTrees(HEALTH, options.health, imagery)


def _allometry_stage(options: SegmentOptions, species: ClassifyTrees | None) -> Stage | None:
    if options.allometry is None:
        return None
    if not (equations := parse_allometries(str(options.allometry))):
        return FitAllometry(options.allometry, options.named_columns)
    classes = species.load().card["classes"] if species else []
    for name in equations:
        if name and name not in classes:
            remedy = f"the classes are {', '.join(classes)}" if species else "give --species"
            raise OptionError(
                f"--allometry names {name}, which is no class of the species model; {remedy}"
            )
    return ApplyAllometry(equations)
