"""The scores of one result against a reference, and the table of their matches."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from pc3d.errors import Pc3dError
from pc3d.evaluation.matching import Matcher, Matching, MatchOptions, lie_outside, matcher_for
from pc3d.evaluation.prediction import Prediction
from pc3d.evaluation.reference import Reference
from pc3d.evaluation.scores import HEIGHT_CLASSES, errors, height_class, score
from pc3d.io.frame import Frame, describe_box

_SHIFTS = 12

Judged = tuple[dict[str, Any], pd.DataFrame]  # the scores, and the matches


def judge(found: Prediction, truth: Reference, options: MatchOptions) -> Judged:
    outside = check_overlap(found, truth)
    match = matcher_for(found, truth, options)
    matching, true, own = match(None), _completed(truth, found), _comparable(found, truth.kind)
    paired = matching.partner >= 0
    mine = found.trees.reindex(columns=["dbh_cm", "dbh_source"]).assign(**own)
    mine = mine.iloc[matching.partner[paired]]
    theirs = truth.trees.reindex(columns=["height_m", "crown_diameter_m", "dbh_cm"])[paired]
    theirs = theirs.where(theirs > 0)

    def error_in(column: str, some: Any = slice(None)) -> dict[str, float] | None:
        return errors(*(one[column].to_numpy(float)[some] for one in (mine, theirs)))

    measured = (mine["dbh_source"] == "measured").to_numpy(bool)
    scores = {
        **score(matching).as_json(),
        "chance_f1": round(_by_chance(match, found.bounds, truth), 4),
        "height_error_m": error_in("height_m"),
        "crown_diameter_error_m": error_in("crown_diameter_m"),
        "measured_dbh_error_cm": error_in("dbh_cm", measured),
        "modelled_dbh_error_cm": error_in("dbh_cm", ~measured),
        "by_height": _by_height(matching, true["height_m"].to_numpy(), own["height_m"].to_numpy()),
        "by_layer": _by_layer(matching, true["layer"].to_numpy(), own["layer"].to_numpy()),
        "reference_outside": outside,
    }
    return scores, _matches(matching, true, own, found.frame)


def check_overlap(found: Prediction, truth: Reference) -> int:
    """How many reference trees lie well outside the result. All of them is an error."""
    xy, bounds = truth.trees[["x", "y"]].to_numpy(), found.bounds
    outside = lie_outside(found, truth)
    if outside.all():
        boxes = found.frame.shapes_to_map(np.array([shapely.multipoints(xy), shapely.box(*bounds)]))
        own, cloud = map(describe_box, shapely.bounds(boxes))
        raise Pc3dError(
            f"{truth.name}: it does not overlap the cloud: it covers {own}, and the cloud {cloud}"
        )
    return int(outside.sum())


def _completed(truth: Reference, found: Prediction) -> pd.DataFrame:
    """The reference trees, with the heights and layers that it lacks read off the canopy model."""
    trees = truth.trees.reindex(columns=["x", "y", "height_m", "crown_diameter_m", "layer"])
    places = found.frame.to_map(trees["x"].to_numpy(), trees["y"].to_numpy())
    canopy = found.chm.nearest(*places) if found.chm else np.nan
    covered = (canopy > 1.15 * trees["height_m"] + 1) & (truth.shapes is None)
    stated = trees["layer"].isin(["canopy", "understory"])
    trees["layer"] = np.where(stated, trees["layer"], np.where(covered, "understory", "canopy"))
    trees["height_m"] = np.where(trees["height_m"].isna(), canopy, trees["height_m"])
    return trees


def _comparable(found: Prediction, kind: str) -> pd.DataFrame:
    """The found trees, with crown diameters measured as the reference's are."""
    trees = found.trees.reindex(
        columns=["tree_id", "x", "y", "height_m", "crown_diameter_m", "layer"]
    )
    if kind in ("boxes", "points"):
        trees["crown_diameter_m"] = found.trees.eval("(xmax - xmin + ymax - ymin) / 2")
    return trees


def _by_chance(match: Matcher, bounds: np.ndarray, truth: Reference) -> float:
    """The mean F1 of the same trees, shifted at random and wrapped around the result's extent."""
    corner, size = bounds[:2], bounds[2:] - bounds[:2]
    if not np.isfinite(size).all():
        return 0.0
    many = len(truth.trees) > 2000 or (truth.points and len(truth.points.labels) > 500_000)
    shifts = np.random.default_rng(0).uniform(0.15, 0.85, (2 if many else _SHIFTS, 2)) * size
    shifted = (match(lambda xy, by=by: (xy - corner + by) % size + corner) for by in shifts)  # type: ignore[misc]
    return float(np.mean([score(matching).f1 for matching in shifted]))


def _by_height(matching: Matching, true: np.ndarray, own: np.ndarray) -> dict[str, Any]:
    return _by_group(matching, HEIGHT_CLASSES, height_class(true), height_class(own))


def _by_layer(matching: Matching, true: np.ndarray, own: np.ndarray) -> dict[str, Any]:
    return _by_group(
        matching, ["canopy", "understory"], true, np.where(own == "understory", own, "canopy")
    )


def _by_group(
    matching: Matching, names: list[str], true: np.ndarray, own: np.ndarray
) -> dict[str, Any]:
    """A tree with a partner is in its partner's group."""
    own, paired = own.copy(), matching.partner >= 0
    own[matching.partner[paired]] = true[paired]
    scores = {name: score(matching, true == name, own == name) for name in names}
    return {name: one.as_json() for name, one in scores.items() if one.reference or one.found}


def _matches(
    matching: Matching, true: pd.DataFrame, own: pd.DataFrame, frame: Frame
) -> pd.DataFrame:
    true, own = (one.round(3) for one in (true, own))
    for trees in true, own:
        places = frame.to_map(trees["x"].to_numpy(), trees["y"].to_numpy())
        trees["x"], trees["y"] = np.round(places, frame.digits)
    true = true.add_prefix("reference_").assign(row=matching.partner)
    true.insert(0, "reference_number", np.arange(1, len(true) + 1))
    own = own.assign(row=np.arange(len(own)))
    table = true[matching.scored].merge(own[matching.counted], "outer", "row", indicator="outcome")
    names = {"both": "matched", "left_only": "missed", "right_only": "extra"}
    table.insert(0, "outcome", table.pop("outcome").astype(str).map(names))
    table = table.drop(columns="row").astype({"reference_number": "Int64", "tree_id": "Int64"})
    return table.sort_values(["reference_number", "tree_id"], ignore_index=True)
