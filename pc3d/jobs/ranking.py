"""The ranking of several segmentation methods on one plot."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pc3d import progress
from pc3d.errors import OptionError, UnsuitedError
from pc3d.evaluation.metrics import Evaluation
from pc3d.evaluation.prediction import Prediction, prediction_from_result, preload
from pc3d.io.inputs import Source, given_paths
from pc3d.io.models import open_model
from pc3d.jobs.segment import segment
from pc3d.methods import METHODS
from pc3d.options import PathLike

_RANKED_SCORES = "f1", "precision", "recall", "reference", "found", "recalled", "chance_f1"


def parse_methods(methods: str | Sequence[str] | None) -> list[str]:
    """Return the names that `--methods` lists, or the names of all methods."""
    text = methods if isinstance(methods, str) else ",".join(methods or ())
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if names in ([], ["all"]):
        return list(METHODS)
    for name in names:
        if name not in METHODS:
            raise OptionError(f"--methods must be among {', '.join(METHODS)}, not {name!r}")
    return names


def rank_methods(
    source: Source,
    methods: list[str],
    settings: dict[str, Any],
    assess: Callable[[Prediction], Evaluation],
) -> tuple[Prediction, Evaluation]:
    """Run and score each method. Return the best one's results, with the ranking in its scores."""
    rows: list[dict[str, Any]] = []
    refusals, best = [], None
    cloud = preload(source) if len(methods) > 1 else source
    for index, method in enumerate(methods):
        progress.report(f"Trying {method}", index / len(methods))
        try:
            with progress.muted():
                result = segment(cloud, method=method, **settings)
        except UnsuitedError as error:
            refusals.append({"method": method, "refusal": str(error)})
            continue
        prediction = prediction_from_result(result, cloud)
        evaluation = assess(prediction)
        row = {"method": method, **{key: evaluation.scores[key] for key in _RANKED_SCORES}}
        row["height_rmse_m"] = (evaluation.scores["height_error_m"] or {}).get("rmse")
        model = result.run["settings"].get("model")
        row["trained_on_it"] = model is not None and was_trained_on(model, source)
        if all(row["f1"] > earlier["f1"] for earlier in rows):
            best = prediction, evaluation
        rows.append(row)
    if best is None:
        raise UnsuitedError(refusals[0]["refusal"])
    prediction, evaluation = best
    ranking = sorted(rows, key=lambda row: -row["f1"]) + refusals
    return prediction, replace(evaluation, scores={"ranking": ranking} | evaluation.scores)


def was_trained_on(model: PathLike, source: Source) -> bool:
    """Tell whether a segmenter model lists this plot among its training plots."""
    plots = open_model(model, "segmenter").card["split"]["train"]
    return any(path.name == plot["file"] for path in given_paths(source) for plot in plots)
