"""Running several methods on one plot, to score each."""

from collections.abc import Callable, Sequence
from typing import Any

from pc3d import progress
from pc3d.errors import OptionError, UnsuitedError
from pc3d.evaluation.metrics import Judged
from pc3d.evaluation.prediction import Prediction, prediction_from_result, preload
from pc3d.io.inputs import Source, given_paths
from pc3d.io.models import open_model
from pc3d.jobs.segment import segment
from pc3d.methods import METHODS

_SHOWN = "f1", "precision", "recall", "reference", "found", "recalled", "chance_f1"


def method_names(given: str | Sequence[str] | None) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given or ())
    names = [*dict.fromkeys(text.lower().replace(",", " ").split())]
    if names in ([], ["all"]):
        return [*METHODS]
    for name in names:
        if name not in METHODS:
            raise OptionError(f"--methods are among {', '.join(METHODS)}; not {name!r}")
    return names


def rank(
    source: Source,
    names: list[str],
    settings: dict[str, Any],
    judge: Callable[[Prediction], Judged],
) -> tuple[Prediction, Judged, list[dict[str, Any]]]:
    """The best method's result and its scores, and a row for each method, best first."""
    rows: list[dict[str, Any]] = []
    refused, best, cloud = [], None, source
    for at, name in enumerate(names):
        progress.report(f"Trying {name}", at / len(names))
        cloud = preload(source) if at == 1 else cloud  # the first run's errors name the file
        try:
            with progress.muted():
                result = segment(cloud, method=name, **settings)
        except UnsuitedError as error:
            refused.append({"method": name, "refusal": str(error)})
            continue
        found = prediction_from_result(result, cloud)
        scores, matches = judge(found)
        row = {"method": name, **{key: scores[key] for key in _SHOWN}}
        row["height_rmse_m"] = (scores["height_error_m"] or {}).get("rmse")
        row["trained_on_it"] = _has_seen(result.run["settings"], source)
        if all(row["f1"] > one["f1"] for one in rows):
            best = found, (scores, matches)
        rows.append(row)
    if best is None:
        raise UnsuitedError(refused[0]["refusal"])
    return *best, sorted(rows, key=lambda row: -row["f1"]) + refused


def _has_seen(settings: dict[str, Any], source: Source) -> bool:
    """Whether the method's model names this plot among those that it was trained on."""
    if "model" not in settings:
        return False
    card = open_model(settings["model"], "segmenter").card
    trained = {one["file"] for one in card["split"]["train"]}
    return any(path.name in trained for path in given_paths(source))
