"""The `evaluate` job: score a result, or rank the methods on a cloud."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pc3d import __version__
from pc3d.errors import OptionError, Pc3dError
from pc3d.evaluation.matching import MatchOptions
from pc3d.evaluation.metrics import Evaluation, assess
from pc3d.evaluation.prediction import (
    Prediction,
    check_complete,
    prediction_from_folder,
    prediction_from_result,
)
from pc3d.evaluation.reference import read_reference
from pc3d.io.frame import Frame
from pc3d.io.inputs import Source, given_paths, list_inputs
from pc3d.io.options import InputOptions
from pc3d.io.results import TREES_FILE
from pc3d.io.staging import EVALUATION_FILE, RUN_FILE, result_folder
from pc3d.jobs.ranking import parse_methods, rank_methods
from pc3d.options import OutputOptions, PathLike, option, with_two_sources_and_options
from pc3d.result import Segmentation

_MATCHES_FILE = "matches.csv"
_OUTPUT_FILES = EVALUATION_FILE, _MATCHES_FILE
_RESULT_FILES = TREES_FILE, RUN_FILE  # either shows that a folder is a result


@dataclass(frozen=True, kw_only=True)
class CloudOptions(InputOptions):
    """The options of `evaluate` that apply only when it ranks the methods on a cloud."""

    methods: str | Sequence[str] | None = option(
        None, "The methods to run and rank on a cloud, separated by commas. The default is all."
    )
    config: PathLike | None = option(
        None, "A TOML file with other options of `segment`, such as `dtm`, for ranking on a cloud."
    )


@dataclass(frozen=True)
class EvaluateOptions(MatchOptions, CloudOptions, OutputOptions):
    """The options of `pc3d.evaluate`."""


@with_two_sources_and_options(EvaluateOptions)
def evaluate(
    result: Source | Segmentation, reference: PathLike, options: EvaluateOptions
) -> Evaluation:
    """Score a result, or its folder, against labelled points, crowns, boxes or field stems.

    If `result` is a cloud, run several methods on it. `scores["ranking"]` has a row for each.
    """
    if options.output is None:
        return _evaluate(result, reference, options)[0]
    with result_folder(
        options.output, _OUTPUT_FILES, options.overwrite, [reference], last=EVALUATION_FILE
    ) as staging:
        evaluation, frame = _evaluate(result, reference, options)
        evaluation.matches.to_csv(staging.path_for(_MATCHES_FILE), index=False)
        record = evaluation.scores | {"frame": frame.as_json(), "files": _OUTPUT_FILES}
        staging.path_for(EVALUATION_FILE).write_text(json.dumps(record, indent=2) + "\n", "utf-8")
    return evaluation


def _evaluate(
    source: Source | Segmentation, reference_path: PathLike, options: EvaluateOptions
) -> tuple[Evaluation, Frame]:
    read = partial(read_reference, reference_path, options.kind, named=options.named_columns)
    reference_in = cache(read)

    def assess_prediction(prediction: Prediction) -> Evaluation:
        return assess(prediction, reference_in(prediction.frame), options)

    cloud_settings = {
        declared.name: getattr(options, declared.name)
        for declared in CloudOptions.declared()
        if not np.array_equal(getattr(options, declared.name), declared.default)
    }
    if isinstance(source, Segmentation) or _is_result(source):
        prediction = _open_result(source, cloud_settings)
        evaluation = assess_prediction(prediction)
    else:
        methods = parse_methods(cloud_settings.pop("methods", None))
        if options.output is not None and Path(options.output, RUN_FILE).exists():
            raise Pc3dError(
                f"{options.output}: this folder holds a result, and a ranking could be mistaken "
                "for that result's scores; choose another folder with -o"
            )
        read()  # so that a bad file fails at once
        prediction, evaluation = rank_methods(source, methods, cloud_settings, assess_prediction)
    reference = reference_in(prediction.frame)
    settings = options.subset(MatchOptions)
    del settings["columns"]  # the notes say which columns were read
    header = {
        "pc3d_version": __version__,
        "reference_file": reference.name,
        "kind": reference.kind,
        "settings": settings,
        "notes": [*reference.notes],
    }
    return replace(evaluation, scores=header | evaluation.scores), prediction.frame


def _open_result(result: Source | Segmentation, cloud_settings: dict[str, Any]) -> Prediction:
    if cloud_settings:
        flag = "--" + next(iter(cloud_settings)).replace("_", "-")
        raise OptionError(f"{flag} is only for a cloud; leave it out when you score a result")
    if isinstance(result, Segmentation):
        check_complete(str(result.folder or "the segmentation"), result.run)
        return prediction_from_result(result)
    return prediction_from_folder(given_paths(result)[0])


def _is_result(source: Source) -> bool:
    """Tell a result from a cloud. An empty folder counts as a result, whose error says more."""
    paths = given_paths(source)
    if len(paths) != 1 or not paths[0].is_dir():
        return any(path.name in _RESULT_FILES for path in paths)
    try:
        return any((paths[0] / name).exists() for name in _RESULT_FILES) or not list_inputs(source)
    except Pc3dError:
        return True
