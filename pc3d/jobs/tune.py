"""The `tune` job: one setting at a time, until none helps."""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from pc3d import progress
from pc3d.errors import OptionError
from pc3d.evaluation.blocks import Strips
from pc3d.evaluation.matching import MatchOptions, matcher_for
from pc3d.evaluation.metrics import check_overlap
from pc3d.evaluation.prediction import prediction_from_result, preload
from pc3d.evaluation.reference import read_reference
from pc3d.evaluation.scores import Score, score
from pc3d.io.config import config_text
from pc3d.io.folder import result_file
from pc3d.io.inputs import Source, given_paths
from pc3d.jobs.options import MACHINE_OPTIONS, SegmentOptions
from pc3d.jobs.segment import segment
from pc3d.options import PathLike, option, with_two_sources_and_options

Setting = tuple[tuple[str, Any], ...]

_ROUNDS = 3
_NOISE = 0.005  # of F1; a smaller gain is no reason to leave a default


@dataclass(frozen=True)
class TuneOptions(MatchOptions, SegmentOptions):
    output: PathLike | None = option(None, "The settings file to write.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace that file.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        options = super().from_keywords(keywords)
        if not _ranges(options):
            raise OptionError(
                f"every setting of {options.segmenter.name} is given: none is left to tune"
            )
        return options


@dataclass(frozen=True)
class Tuning:
    """The result of `pc3d.tune`."""

    settings: dict[str, Any]  # keywords for `pc3d.segment`
    default_f1: float
    tuned_f1: float  # on the trees that it was tuned on, so too high
    held_out_f1: float  # tuned on each half of the plot, and scored on the other
    sweeps: dict[str, list[tuple[Any, float]]]  # each setting's values and their F1, others at best
    importance: dict[str, float]  # the range of F1 in each sweep
    trials: int


@with_two_sources_and_options(TuneOptions)
def tune(source: Source, reference: PathLike, options: TuneOptions) -> Tuning:
    """Search the method's settings. One that is given a value of its own is held at it."""
    inputs = [reference, *given_paths(source)]
    with result_file(options.output, options.overwrite, inputs) as target:
        tuning = _tune(source, reference, options)
        remarks = [
            f"Tuned against {Path(reference).name}, for `pc3d segment --config`.",
            f"F1 {tuning.default_f1:.3f} by default, {tuning.held_out_f1:.3f} tuned (held out).",
        ]
        if target:
            target.write_text(config_text(tuning.settings, remarks), encoding="utf-8")
    return tuning


def _tune(source: Source, reference: PathLike, options: TuneOptions) -> Tuning:
    fixed, ranges = _stored(options), _ranges(options)
    read_reference(reference, options.kind)  # so that a bad file fails at once
    first = prediction_from_result(segment(source, **fixed), source)
    truth = read_reference(reference, options.kind, first.frame)
    check_overlap(first, truth)
    cloud = preload(source)
    halves = Strips.sharing(truth.name, truth.trees, [0.5, 0.5])
    start = tuple((name, values[0]) for name, values in ranges.items())
    expected = 2 * sum(map(len, ranges.values()))

    @cache
    def trial(setting: Setting) -> tuple[Score, Score]:
        progress.report("Trying settings", min(trial.cache_info().currsize / expected, 1))
        found = first
        if setting != start:
            with progress.muted():
                found = prediction_from_result(segment(cloud, **fixed, **dict(setting)), cloud)
        matching = matcher_for(found, truth, options)(None)
        trees, rows = halves.of(truth.trees), halves.of(found.trees)
        return score(matching, trees == 0, rows == 0), score(matching, trees == 1, rows == 1)

    def overall(setting: Setting) -> float:
        return sum(trial(setting), Score()).f1

    best = _search(start, ranges, overall)
    west = _search(start, ranges, lambda setting: trial(setting)[0].f1)
    east = _search(start, ranges, lambda setting: trial(setting)[1].f1)
    sweeps = {
        name: [
            (value, round(overall(_with(best, name, value)), 4))
            for value in sorted(values, key=lambda value: value or 0)
        ]
        for name, values in ranges.items()
    }
    stored = {name: value for name, value in fixed.items() if name not in MACHINE_OPTIONS}
    return Tuning(
        settings=stored | {name: value for name, value in best if value is not None},
        default_f1=round(overall(start), 4),
        tuned_f1=round(overall(best), 4),
        held_out_f1=round((trial(west)[1] + trial(east)[0]).f1, 4),
        sweeps=sweeps,
        importance={
            name: round(float(np.ptp([f1 for _, f1 in one])), 4) for name, one in sweeps.items()
        },
        trials=trial.cache_info().currsize,
    )


def _stored(options: TuneOptions) -> dict[str, Any]:
    """The options of `segment` that are not at their defaults, with paths made absolute."""
    own = {one.name: one for one in (*SegmentOptions.declared(), *options.segmenter.declared())}
    given = {"method": options.segmenter.name} | options.given()
    return {
        name: _resolved(value) if own[name].kind is os.PathLike else value
        for name, value in given.items()
        if name in own and name != "chips"
    }


def _resolved(path: str | list[str]) -> Any:
    if isinstance(path, list):
        return [*map(_resolved, path)]
    return str(Path(path).resolve()) if Path(path).exists() else path


def _ranges(options: TuneOptions) -> dict[str, list[Any]]:
    """The values to try of each setting that is left open, its default first."""
    given = _stored(options)
    return {
        one.name: list(dict.fromkeys([one.default, *one.tries]))
        for one in options.segmenter.declared()
        if one.tries and one.name not in given
    }


def _search(
    start: Setting, ranges: dict[str, list[Any]], f1: Callable[[Setting], float]
) -> Setting:
    best = start
    for _ in range(_ROUNDS):
        for name, values in ranges.items():
            rival = max((_with(best, name, value) for value in values), key=f1)
            best = rival if f1(rival) > f1(best) + _NOISE else best
    return best


def _with(setting: Setting, name: str, value: Any) -> Setting:
    return tuple((key, value if key == name else old) for key, old in setting)
