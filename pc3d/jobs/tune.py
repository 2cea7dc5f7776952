"""The `tune` job: a search that changes one setting of a method at a time."""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from pc3d import progress
from pc3d.engine.options import MACHINE_OPTIONS
from pc3d.errors import OptionError
from pc3d.evaluation.blocks import Strips
from pc3d.evaluation.matching import MatchOptions, match_trees
from pc3d.evaluation.metrics import check_overlap
from pc3d.evaluation.prediction import prediction_from_result, preload
from pc3d.evaluation.reference import read_reference
from pc3d.evaluation.scores import Score, score_matching
from pc3d.io.config import config_text
from pc3d.io.inputs import Source, given_paths
from pc3d.io.staging import result_file
from pc3d.jobs.options import SegmentOptions
from pc3d.jobs.segment import segment
from pc3d.options import PathLike, option, with_two_sources_and_options

Settings = dict[str, Any]

_ROUNDS = 3  # the number of passes over all the settings
_MIN_F1_GAIN = 0.005  # a smaller gain is no reason to leave a default


@dataclass(frozen=True)
class TuneOptions(MatchOptions, SegmentOptions):
    """The options of `pc3d.tune`."""

    output: PathLike | None = option(None, "The settings file to write.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace the settings file if it exists.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Return the options, if they leave at least one setting of the method to tune."""
        options = super().from_keywords(keywords)
        if not _search_space(options):
            raise OptionError(
                f"every setting of {options.segmenter.name} has been given, so there is nothing "
                "to tune; leave out the settings that you want tuned"
            )
        return options


@dataclass(frozen=True)
class Tuning:
    """The result of `pc3d.tune`.

    Attributes:
        settings: The best settings, as keywords for `pc3d.segment`.
        default_f1: The F1 of the method before tuning.
        tuned_f1: The F1 of the best settings. This score is too high, since the settings were
            chosen for these very trees.
        held_out_f1: The F1 when each half of the plot is scored with the settings that were tuned
            on the other half.
        sweeps: For each setting, the values that were tried and the F1 of each value, with the
            other settings at their best.
        importance: For each setting, the difference between the highest and lowest F1 of its sweep.
        trials: The number of combinations of settings that were run.
        notes: Which columns of the reference were read, and which rows were left out.
    """

    settings: dict[str, Any]
    default_f1: float
    tuned_f1: float
    held_out_f1: float
    sweeps: dict[str, list[tuple[Any, float]]]
    importance: dict[str, float]
    trials: int
    notes: list[str]


@with_two_sources_and_options(TuneOptions)
def tune(source: Source, reference: PathLike, options: TuneOptions) -> Tuning:
    """Search for the settings of a method that score the best F1 against a reference.

    A setting that is given a value other than its default keeps that value.
    """
    inputs = [reference, *given_paths(source)]
    with result_file(options.output, options.overwrite, inputs) as target:
        tuning = _tune(source, reference, options)
        comments = [
            f"Tuned against {Path(reference).name}, for `pc3d segment --config`.",
            f"F1 {tuning.default_f1:.3f} by default, {tuning.held_out_f1:.3f} tuned (held out).",
        ]
        if target:
            target.write_text(config_text(tuning.settings, comments), encoding="utf-8")
    return tuning


def _tune(source: Source, reference_path: PathLike, options: TuneOptions) -> Tuning:
    fixed, space = _fixed_settings(options), _search_space(options)
    defaults = {name: values[0] for name, values in space.items()}
    read = partial(read_reference, reference_path, options.kind, named=options.named_columns)
    read()  # so that a bad file fails at once
    cloud = preload(source)
    baseline = prediction_from_result(segment(cloud, **fixed), cloud)
    reference = read(baseline.frame)
    check_overlap(baseline, reference)
    halves = Strips.with_shares(reference.name, reference.trees, [0.5, 0.5])
    expected_trials = 2 * sum(map(len, space.values()))
    trials: dict[tuple[Any, ...], list[Score]] = {}

    def score_halves(settings: Settings) -> list[Score]:
        key = tuple(settings.values())
        if key not in trials:
            progress.report("Trying settings", min(len(trials) / expected_trials, 1))
            prediction = baseline
            if settings != defaults:
                with progress.muted():
                    prediction = prediction_from_result(segment(cloud, **fixed, **settings), cloud)
            matching = match_trees(prediction, reference, options)
            true, predicted = halves.of(reference.trees), halves.of(prediction.trees)
            trials[key] = [
                score_matching(matching, true == half, predicted == half) for half in (0, 1)
            ]
        return trials[key]

    def overall_f1(settings: Settings) -> float:
        return sum(score_halves(settings), Score()).f1

    best = _search(defaults, space, overall_f1)
    best_on_first = _search(defaults, space, lambda settings: score_halves(settings)[0].f1)
    best_on_second = _search(defaults, space, lambda settings: score_halves(settings)[1].f1)
    held_out = score_halves(best_on_first)[1] + score_halves(best_on_second)[0]
    sweeps, importance = {}, {}
    for name, values in space.items():
        ascending = sorted(values, key=lambda value: value or 0)
        sweeps[name] = [(value, round(overall_f1(best | {name: value}), 4)) for value in ascending]
        importance[name] = round(float(np.ptp([f1 for _, f1 in sweeps[name]])), 4)
    portable = {name: value for name, value in fixed.items() if name not in MACHINE_OPTIONS}
    return Tuning(
        settings=portable | {name: value for name, value in best.items() if value is not None},
        default_f1=round(overall_f1(defaults), 4),
        tuned_f1=round(overall_f1(best), 4),
        held_out_f1=round(held_out.f1, 4),
        sweeps=sweeps,
        importance=importance,
        trials=len(trials),
        notes=[*reference.notes],
    )


def _fixed_settings(options: TuneOptions) -> Settings:
    """Return the options of `segment` that are not at their defaults, with absolute paths."""
    declarations = *SegmentOptions.declared(), *options.segmenter.declared()
    kinds = {declared.name: declared.kind for declared in declarations}
    settings = {"method": options.segmenter.name} | options.non_default()
    if not (options.plots or options.allometry):  # then the columns are only the reference's
        settings.pop("columns", None)
    return {
        name: _absolute(value) if kinds[name] is os.PathLike else value
        for name, value in settings.items()
        if name in kinds and name != "chips"
    }


def _absolute(path: str | list[str]) -> Any:
    if isinstance(path, list):
        return [_absolute(item) for item in path]
    return str(Path(path).resolve()) if Path(path).exists() else path


def _search_space(options: TuneOptions) -> dict[str, list[Any]]:
    """Return the values to try for each setting that is not fixed, its default first."""
    fixed = _fixed_settings(options)
    return {
        declared.name: list(dict.fromkeys([declared.default, *declared.tries]))
        for declared in options.segmenter.declared()
        if declared.tries and declared.name not in fixed
    }


def _search(
    defaults: Settings, space: dict[str, list[Any]], f1: Callable[[Settings], float]
) -> Settings:
    """Return the settings that coordinate ascent reaches from the defaults."""
    best = defaults
    for _ in range(_ROUNDS):
        for name, values in space.items():
            candidate = max((best | {name: value} for value in values), key=f1)
            if f1(candidate) > f1(best) + _MIN_F1_GAIN:
                best = candidate
    return best
