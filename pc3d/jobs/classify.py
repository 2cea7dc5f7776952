"""The `classify` job: labels for single-tree clouds, crown pictures or whole photos."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.folder import result_file
from pc3d.io.inputs import Source, given_paths, list_inputs
from pc3d.io.models import open_model
from pc3d.io.options import InputOptions
from pc3d.io.photos import PHOTO_SUFFIXES
from pc3d.io.tables import append_csv
from pc3d.jobs.options import MAX_ORTHOS
from pc3d.options import OutputOptions, PathLike, option, with_two_sources_and_options
from pc3d.parallel import count_cores, ordered_map
from pc3d.stages.classification.chips import picture_name, read_specimen
from pc3d.stages.classification.classifier import KINDS, Classifier
from pc3d.stages.classification.samples import INTENSITY, SHAPE, TreeSample, pooled_levels

_PART = 64  # files for a thread at a time
_SAMPLE = 200  # files whose intensities stand for all


@dataclass(frozen=True)
class ClassifyOptions(InputOptions, OutputOptions):
    output: PathLike | None = option(None, "The CSV file to write.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace that file.")


@with_two_sources_and_options(ClassifyOptions)
def classify(model: PathLike, files: Source, options: ClassifyOptions) -> pd.DataFrame:
    """A table of `file`, `label` and `confidence`, for files or folders of trees or photos."""
    classifier = Classifier(open_model(model, *KINDS))
    paths = [path for given in given_paths(files) for path in _expanded(given, classifier)]
    with result_file(options.output, options.overwrite, paths) as target:
        table = {"file": np.array([*map(str, paths)], object)} | _labels(classifier, paths, options)
        if target:
            append_csv(target, table)
    return pd.DataFrame(table)


def _expanded(path: Path, classifier: Classifier) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(one for one in path.iterdir() if one.name[0] != ".")
    pictures = [one for one in files if one.suffix.lower() in PHOTO_SUFFIXES]
    has_clouds = any(one.suffix.lower() in (".las", ".laz") for one in files)
    if pictures and not (has_clouds and SHAPE in classifier.inputs):
        return pictures
    clouds = [Path(one.name) for one in list_inputs(path)]
    theirs = {picture_name(one.stem, slot) for one in clouds for slot in range(MAX_ORTHOS)}
    return clouds + [one for one in pictures if one.name not in theirs and classifier.pictures]


def _labels(
    classifier: Classifier, paths: list[Path], options: InputOptions
) -> dict[str, np.ndarray]:
    def read(path: Path) -> TreeSample:
        specimen = read_specimen(path, options, SHAPE in classifier.inputs)
        is_picture = path.suffix.lower() in PHOTO_SUFFIXES
        if is_picture and not classifier.pictures:
            raise Pc3dError(f"{path}: {classifier.name} needs a tree's points, not its picture")
        if SHAPE not in classifier.inputs and not any(map(specimen.has, classifier.inputs)):
            raise Pc3dError(f"{path}: {classifier.name} needs a crown's picture, not its points")
        return specimen

    sampled = paths[:: len(paths) // _SAMPLE + 1] if INTENSITY in classifier.inputs else []
    ready = {path: read(path) for path in sampled}
    levels = classifier.levels_for(pooled_levels([*ready.values()]), len(ready))

    def label(start: int) -> tuple[np.ndarray, np.ndarray]:
        return classifier(
            [ready.get(one) or read(one) for one in paths[start : start + _PART]], levels
        )

    parts = []
    for part in ordered_map(label, range(0, len(paths), _PART), count_cores()):
        parts.append(part)
        progress.report("Classifying", min(len(parts) * _PART / len(paths), 1))
    labels, confidence = map(np.concatenate, zip(*parts, strict=True))
    return {"label": labels, "confidence": confidence.round(2)}
