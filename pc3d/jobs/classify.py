"""The `classify` job, which labels single-tree clouds, crown pictures or whole photos."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pc3d import progress
from pc3d.errors import Pc3dError
from pc3d.io.inputs import Source, given_paths, list_inputs
from pc3d.io.models import CARD_FILE, find_folder, open_model
from pc3d.io.options import InputOptions
from pc3d.io.photos import PHOTO_SUFFIXES
from pc3d.io.staging import result_file
from pc3d.io.tables import append_csv
from pc3d.options import OutputOptions, PathLike, option, with_two_sources_and_options
from pc3d.parallel import count_cores, ordered_map
from pc3d.stages.classification.chips import picture_paths, read_chip
from pc3d.stages.classification.classifier import KINDS, Classifier
from pc3d.stages.classification.samples import INTENSITY, SHAPE, TreeSample, pooled_levels

_BATCH = 64  # files that a thread takes at a time
_INTENSITY_FILES = 200  # files whose intensities stand for those of all files


@dataclass(frozen=True)
class ClassifyOptions(InputOptions, OutputOptions):
    """The options of `classify`."""

    output: PathLike | None = option(None, "The CSV file to write the labels to.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace the output file if it exists.")


@with_two_sources_and_options(ClassifyOptions)
def classify(model: PathLike, files: Source, options: ClassifyOptions) -> pd.DataFrame:
    """Label trees or photos with a species or health model.

    `files` are clouds or pictures of single trees, whole photos, or folders of them. The returned
    table has the columns `file`, `label` and `confidence`.
    """
    classifier = Classifier(open_model(model, *KINDS))
    paths = [file for path in given_paths(files) for file in _list_files(path, classifier)]
    inputs = [*paths, *(picture for path in paths for picture in picture_paths(path))]
    inputs += [find_folder(model) / CARD_FILE, *find_folder(model).glob("*.onnx")]
    with result_file(options.output, options.overwrite, inputs) as target:
        labels, confidence = _predict(classifier, paths, options)
        names = np.array([str(path) for path in paths], object)
        table = {"file": names, "label": labels, "confidence": confidence.round(2)}
        if target:
            append_csv(target, table)
    return pd.DataFrame(table)


def _list_files(path: Path, classifier: Classifier) -> list[Path]:
    """Return one file for each tree in a folder. A cloud stands for the pictures beside it."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    pictures = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    has_clouds = any(file.suffix.lower() in (".las", ".laz") for file in files)
    if pictures and not (has_clouds and SHAPE in classifier.inputs):
        return pictures
    clouds = [Path(cloud.name) for cloud in list_inputs(path)]
    paired = {picture.name for cloud in clouds for picture in picture_paths(cloud)}
    return clouds + [file for file in pictures if file.name not in paired and classifier.pictures]


def _predict(
    classifier: Classifier, paths: list[Path], options: InputOptions
) -> tuple[np.ndarray, np.ndarray]:
    def read(path: Path) -> TreeSample:
        tree = read_chip(path, options, SHAPE in classifier.inputs)
        model = f"the model {classifier.name}"
        if path.suffix.lower() in PHOTO_SUFFIXES and not classifier.pictures:
            raise Pc3dError(f"{path}: {model} needs a tree's points, but this file is a picture")
        if SHAPE not in classifier.inputs and not any(map(tree.has, classifier.inputs)):
            raise Pc3dError(f"{path}: {model} needs a crown's picture, but this tree has none")
        return tree

    sampled = paths[:: len(paths) // _INTENSITY_FILES + 1] if INTENSITY in classifier.inputs else []
    cached = {path: read(path) for path in sampled}
    levels = classifier.levels_for(pooled_levels([*cached.values()]), len(cached))

    def predict_batch(start: int) -> tuple[np.ndarray, np.ndarray]:
        trees = [cached.get(path) or read(path) for path in paths[start : start + _BATCH]]
        return classifier(trees, levels)

    batches = []
    for batch in ordered_map(predict_batch, range(0, len(paths), _BATCH), count_cores()):
        batches.append(batch)
        progress.report("Classifying", min(len(batches) * _BATCH / len(paths), 1))
    labels, confidence = zip(*batches, strict=True)
    return np.concatenate(labels), np.concatenate(confidence)
