"""The `evaluate` job."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pc3d import __version__
from pc3d.errors import OptionError, Pc3dError
from pc3d.evaluation.matching import MatchOptions
from pc3d.evaluation.metrics import judge
from pc3d.evaluation.prediction import prediction_from_folder, prediction_from_result
from pc3d.evaluation.reference import read_reference
from pc3d.io.folder import EVALUATION_FILE, RUN_FILE, result_folder
from pc3d.io.inputs import Source, given_paths, list_inputs
from pc3d.io.options import InputOptions
from pc3d.jobs.ranking import method_names, rank
from pc3d.options import OutputOptions, PathLike, option, with_two_sources_and_options
from pc3d.result import Segmentation

_MATCHES = "matches.csv"
_MARKS = "trees.csv", RUN_FILE  # of a result
FILES = EVALUATION_FILE, _MATCHES


@dataclass(frozen=True, kw_only=True)
class CloudOptions(InputOptions):
    methods: str | Sequence[str] | None = option(
        None, "For a cloud: the methods to run and rank, with commas between. By default, all."
    )
    config: PathLike | None = option(
        None, "For a cloud: a TOML file with other options of `segment`, such as `dtm`."
    )


@dataclass(frozen=True)
class EvaluateOptions(MatchOptions, CloudOptions, OutputOptions):
    pass


@dataclass(frozen=True)
class Evaluation:
    """The result of `pc3d.evaluate`. Of several methods, it is that of the best."""

    scores: dict[str, Any]  # as in evaluation.json
    matches: pd.DataFrame = field(repr=False)  # as in matches.csv


@with_two_sources_and_options(EvaluateOptions)
def evaluate(
    result: Source | Segmentation, reference: PathLike, options: EvaluateOptions
) -> Evaluation:
    """Score a result, or its folder, against labelled points, crowns, boxes or field stems.

    Given a cloud instead, run several methods on it; `scores["ranking"]` has a row for each.
    """
    truth_in, ranked = cache(partial(read_reference, reference, options.kind)), {}
    given = {
        one.name: value
        for one in CloudOptions.declared()
        if not np.array_equal(value := getattr(options, one.name), one.default)
    }
    with ExitStack() as stack:
        if options.output is not None:
            place = options.output, FILES, options.overwrite, [reference]
            staging = stack.enter_context(result_folder(*place, last=EVALUATION_FILE))
        if isinstance(result, Segmentation) or _is_result(result):
            for name in given:
                raise OptionError(f"--{name.replace('_', '-')} is for a cloud, not for a result")
            found = (
                prediction_from_result(result)
                if isinstance(result, Segmentation)
                else prediction_from_folder(*given_paths(result))
            )
            figures, matches = judge(found, truth_in(found.frame), options)
        else:
            names = method_names(given.pop("methods", None))
            if options.output is not None and Path(options.output, RUN_FILE).exists():
                raise Pc3dError(
                    f"{options.output}: a ranking here would pass for the scores of this folder's "
                    "trees; choose another folder with -o"
                )
            read_reference(reference, options.kind)  # so that a bad file fails at once
            found, (figures, matches), ranked["ranking"] = rank(
                result, names, given, lambda one: judge(one, truth_in(one.frame), options)
            )
        truth = truth_in(found.frame)
        scores = {
            "pc3d_version": __version__,
            "reference_file": truth.name,
            "kind": truth.kind,
            "settings": options.of(MatchOptions),
            **ranked,
            **figures,
        }
        if options.output is not None:
            matches.to_csv(staging.path_for(_MATCHES), index=False)
            stored = json.dumps(scores | {"frame": found.frame.as_json(), "files": FILES}, indent=2)
            staging.path_for(EVALUATION_FILE).write_text(stored + "\n", encoding="utf-8")
    return Evaluation(scores, matches)


def _is_result(source: Source) -> bool:
    """A folder with neither results nor clouds is taken for a result, whose error says more."""
    paths = given_paths(source)
    if len(paths) != 1 or not paths[0].is_dir():
        return any(one.name in _MARKS for one in paths)
    try:
        return any((paths[0] / one).exists() for one in _MARKS) or not list_inputs(source)
    except Pc3dError:
        return True
