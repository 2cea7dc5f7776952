"""All the scores of a prediction against a reference, and the table of their matches."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import shapely

from pc3d.errors import Pc3dError
from pc3d.evaluation import scores
from pc3d.evaluation.matching import Matcher, Matching, MatchOptions, is_outside, matcher_for
from pc3d.evaluation.prediction import Prediction
from pc3d.evaluation.reference import Reference
from pc3d.io.frame import Frame, describe_box

_TREE_COLUMNS = ["x", "y", "height_m", "crown_diameter_m", "layer"]
_COVER_RATIO = 1.15  # a stem is understory if the canopy over it is this many times its height,
_COVER_MARGIN_M = 1  # and this much more
_CHANCE_SHIFTS = 12  # the number of random shifts that the chance score is averaged over
_CHANCE_SHIFTS_IF_LARGE = 2  # for a reference with more than the trees or points below
_LARGE_TREES = 2000
_LARGE_POINTS = 500_000
_SHIFT_RANGE = 0.15, 0.85  # shares of the result's extent; smaller shifts leave trees in place


@dataclass(frozen=True)
class Evaluation:
    """The result of `pc3d.evaluate`. If methods were ranked, it describes the best method.

    Attributes:
        scores: The scores, such as `f1`, `precision` and `recall`, as in `evaluation.json`.
        matches: A row for each matched, missed or extra tree, as in `matches.csv`.
    """

    scores: dict[str, Any]
    matches: pd.DataFrame = field(repr=False)


def assess(prediction: Prediction, reference: Reference, options: MatchOptions) -> Evaluation:
    """Match the predicted trees with the reference trees, and compute every score."""
    outside_count = check_overlap(prediction, reference)
    matcher = matcher_for(prediction, reference, options)
    matching = matcher(None)
    true = _with_heights_and_layers(reference, prediction)
    predicted = prediction.trees.reindex(columns=["tree_id", *_TREE_COLUMNS])
    if reference.kind in ("boxes", "points"):  # such a reference measures a crown by its box
        predicted["crown_diameter_m"] = prediction.trees.eval("(xmax - xmin + ymax - ymin) / 2")
    diameters = prediction.trees.reindex(columns=["dbh_cm", "dbh_source"])
    true_heights = scores.height_class(true["height_m"].to_numpy())
    predicted_heights = scores.height_class(predicted["height_m"].to_numpy())
    true_layers = true["layer"].to_numpy()
    predicted_layers = np.where(predicted["layer"] == "understory", "understory", "canopy")
    record = {
        **scores.score_matching(matching).as_json(),
        "chance_f1": round(_chance_f1(matcher, prediction.bounds, reference), 4),
        **_measurement_errors(matching, reference.trees, diameters.assign(**predicted)),
        "by_height": _by_group(matching, scores.HEIGHT_CLASSES, true_heights, predicted_heights),
        "by_layer": _by_group(matching, scores.TREE_LAYERS, true_layers, predicted_layers),
        "reference_outside": outside_count,
    }
    return Evaluation(record, _match_table(matching, true, predicted, prediction.frame))


def check_overlap(prediction: Prediction, reference: Reference) -> int:
    """Return how many reference trees lie well outside the result. Raise an error if all do."""
    outside = is_outside(prediction, reference)
    if outside.all():
        positions = shapely.multipoints(reference.trees[["x", "y"]].to_numpy())
        extents = prediction.frame.shapes_to_map([positions, shapely.box(*prediction.bounds)])
        reference_box, cloud_box = map(describe_box, shapely.bounds(extents))
        raise Pc3dError(
            f"{reference.name}: the reference does not overlap the cloud; "
            f"the reference covers {reference_box}, and the cloud covers {cloud_box}"
        )
    return int(outside.sum())


def _with_heights_and_layers(reference: Reference, prediction: Prediction) -> pd.DataFrame:
    """Return the reference trees, with missing heights and layers taken from the canopy model."""
    trees = reference.trees.reindex(columns=_TREE_COLUMNS)
    x, y = prediction.frame.to_map(trees["x"].to_numpy(), trees["y"].to_numpy())
    canopy = prediction.chm.nearest(x, y) if prediction.chm else np.nan
    covered = canopy > _COVER_RATIO * trees["height_m"] + _COVER_MARGIN_M
    layers = np.where(covered & (reference.shapes is None), "understory", "canopy")
    trees["layer"] = np.where(trees["layer"].isin(scores.TREE_LAYERS), trees["layer"], layers)
    trees["height_m"] = np.where(trees["height_m"].isna(), canopy, trees["height_m"])
    return trees


def _measurement_errors(
    matching: Matching, true: pd.DataFrame, predicted: pd.DataFrame
) -> dict[str, Any]:
    """Return the errors in height, crown diameter and DBH over the matched trees."""
    is_matched = matching.partner >= 0
    predicted = predicted.iloc[matching.partner[is_matched]]
    true = true.reindex(columns=["height_m", "crown_diameter_m", "dbh_cm"])[is_matched]
    true = true.where(true > 0)
    is_measured = (predicted["dbh_source"] == "measured").to_numpy(bool)

    def error(column: str, rows: Any = slice(None)) -> dict[str, Any] | None:
        values, true_values = predicted[column].to_numpy(float), true[column].to_numpy(float)
        return scores.bias_and_rmse(values[rows], true_values[rows])

    return {
        "height_error_m": error("height_m"),
        "crown_diameter_error_m": error("crown_diameter_m"),
        "measured_dbh_error_cm": error("dbh_cm", is_measured),
        "modelled_dbh_error_cm": error("dbh_cm", ~is_measured),
    }


def _chance_f1(matcher: Matcher, bounds: np.ndarray, reference: Reference) -> float:
    """Return the mean F1 of the trees when shifted at random and wrapped around their extent."""
    corner, size = bounds[:2], bounds[2:] - bounds[:2]
    if not np.isfinite(size).all():
        return 0.0

    def f1_after(shift: np.ndarray) -> float:
        return scores.score_matching(matcher(lambda xy: (xy - corner + shift) % size + corner)).f1

    point_count = len(reference.points.labels) if reference.points else 0
    is_large = len(reference.trees) > _LARGE_TREES or point_count > _LARGE_POINTS
    count = _CHANCE_SHIFTS_IF_LARGE if is_large else _CHANCE_SHIFTS
    shifts = np.random.default_rng(0).uniform(*_SHIFT_RANGE, size=(count, 2)) * size
    return float(np.mean([f1_after(shift) for shift in shifts]))


def _by_group(
    matching: Matching, names: list[str], true_groups: np.ndarray, predicted_groups: np.ndarray
) -> dict[str, Any]:
    """Score each group that has trees. A matched tree counts in its reference tree's group."""
    groups, is_matched = predicted_groups.copy(), matching.partner >= 0
    groups[matching.partner[is_matched]] = true_groups[is_matched]
    parts = {
        name: scores.score_matching(matching, true_groups == name, groups == name) for name in names
    }
    return {name: part.as_json() for name, part in parts.items() if part.reference or part.found}


def _match_table(
    matching: Matching, true: pd.DataFrame, predicted: pd.DataFrame, frame: Frame
) -> pd.DataFrame:
    """Return the content of `matches.csv`: a row for each matched, missed or extra tree."""
    true, predicted = true.round(3), predicted.round(3)
    for trees in true, predicted:
        xy = frame.to_map(trees["x"].to_numpy(), trees["y"].to_numpy())
        trees["x"], trees["y"] = np.round(xy, frame.decimals)
    true = true.add_prefix("reference_").assign(row=matching.partner)
    true.insert(0, "reference_number", np.arange(1, len(true) + 1))
    predicted = predicted.assign(row=np.arange(len(predicted)))[matching.counted]
    table = true[matching.scored].merge(predicted, "outer", "row", indicator="outcome")
    outcomes = {"both": "matched", "left_only": "missed", "right_only": "extra"}
    table.insert(0, "outcome", table.pop("outcome").astype(str).map(outcomes))
    table = table.drop(columns="row").astype({"reference_number": "Int64", "tree_id": "Int64"})
    return table.sort_values(["reference_number", "tree_id"], ignore_index=True)
