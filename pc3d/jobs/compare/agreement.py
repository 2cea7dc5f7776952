"""The agreement of two surveys, in figures and in words."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pc3d.evaluation.scores import HEIGHT_CLASSES, TREE_LAYERS, bias_and_rmse, height_class
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.jobs.compare.pairing import OUTCOMES, SIDES

_CROWN_MEASURES = "crown_diameter_m", "crown_area_m2", "crown_volume_m3"
_MAX_CELLS = 2_000_000  # larger canopy models are compared on a regular sample of their cells
_MIN_CLASS_TREES = 5  # a smaller height class is never named as the worst
_NOTABLE_SHORTFALL = 0.15  # how far below the canopy's share the worst class must be to be named
_NO_BIAS_M = 0.05  # a smaller bias would be printed as 0.0 m


def tree_agreement(pairs: pd.DataFrame) -> dict[str, Any]:
    """Return the counts, errors and detection rates of `comparison.json` from the pair table."""
    matched = pairs[pairs["outcome"] == "matched"]
    # A crown that the edge of a survey cuts counts only for height.
    uncut = matched[~matched[["first_at_edge", "second_at_edge"]].astype(bool).any(axis=1)]
    errors = {}
    for name in "height_m", *_CROWN_MEASURES:
        rows = matched if name == "height_m" else uncut
        errors[name] = _agreement(rows[f"first_{name}"], rows[f"second_{name}"])
    # Both trees of a pair are in the class that the first survey gives.
    heights = pairs["first_height_m"].fillna(pairs["second_height_m"]).to_numpy(float)
    layers = pairs["first_layer"].fillna(pairs["second_layer"]).to_numpy()
    return {
        **{f"trees_{side}": int(pairs[f"{side}_tree_id"].nunique()) for side in SIDES},
        **{name: int(pairs["group"][pairs["outcome"] == name].nunique()) for name in OUTCOMES},
        "errors": errors,
        "by_height": _detection(pairs, height_class(heights), HEIGHT_CLASSES),
        "by_layer": _detection(pairs, layers, TREE_LAYERS),
        "own_terrain": _own_terrain_error(matched),
    }


def _agreement(first: Any, second: Any) -> dict[str, Any] | None:
    """Return the bias (second less first), the RMSE and the squared correlation of two series."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    errors = bias_and_rmse(second, first)
    if errors is None:
        return None
    known = ~np.isnan(second - first)
    varies = np.ptp(first[known]) and np.ptp(second[known])
    r2 = round(float(np.corrcoef(first[known], second[known])[0, 1] ** 2), 4) if varies else None
    return errors | {"r2": r2}


def _detection(pairs: pd.DataFrame, classes: np.ndarray, names: list[str]) -> dict[str, Any]:
    """Count each survey's trees, and the matched trees, in each class that has any."""
    by_class = {}
    for name in names:
        rows = pairs[classes == name]
        if len(rows):
            counts = {side: int(rows[f"{side}_tree_id"].nunique()) for side in SIDES}
            matched = int((rows["outcome"] == "matched").sum())
            share = round(matched / counts["first"], 4) if counts["first"] else None
            by_class[name] = counts | {"matched": matched, "detected": share}
    return by_class


def _own_terrain_error(matched: pd.DataFrame) -> dict[str, Any] | None:
    """Compare the second survey's heights over its own terrain with the first survey's heights."""
    if "second_height_own_terrain_m" not in matched:
        return None
    rows = matched.dropna(subset="first_height_m")
    heights = rows["second_height_own_terrain_m"].to_numpy(float)
    errors = bias_and_rmse(heights, rows["first_height_m"].to_numpy(float))
    errors = errors or {"bias": None, "rmse": None, "trees": 0}
    return errors | {"blank": int(np.isnan(heights).sum())}


def raster_difference(first: Mosaic, second: Mosaic) -> Mosaic:
    """Return the second raster less the first, on the first's cells."""

    def subtract(patch: Patch) -> np.ndarray:
        return second.resample(patch.box, first.cell) - patch.read()

    patches = [Patch(patch.box, partial(subtract, patch)) for patch in first.patches]
    return Mosaic(first.cell, patches)


def canopy_agreement(first: Mosaic, second: Mosaic) -> dict[str, Any] | None:
    """Return the bias, RMSE and squared correlation of two canopy height models."""
    if not first.patches:
        return None
    boxes = np.array([patch.box for patch in first.patches])
    cell_count = (boxes[:, 2:] - boxes[:, :2]).prod(1).sum()
    step = int((cell_count / _MAX_CELLS) ** 0.5) + 1
    first_cells, second_cells = [], []
    for patch in first.patches:
        first_cells.append(patch.read()[::step, ::step].ravel())
        second_cells.append(second.resample(patch.box, first.cell)[::step, ::step].ravel())
    errors = _agreement(np.concatenate(first_cells), np.concatenate(second_cells))
    return errors and {"cells": errors.pop("trees")} | errors


def findings(scores: Mapping[str, Any]) -> list[str]:
    """Return the main results of a comparison as plain sentences."""
    canopy, understory = scores["by_layer"].get("canopy"), scores["by_layer"].get("understory")
    if not canopy or not canopy["first"]:
        return [
            "The first survey has no canopy trees in the area that both surveys cover. "
            f"The second survey has {scores['trees_second']:,} trees there."
        ]
    lines = [
        f"Of the first survey's {canopy['first']:,} canopy trees, {canopy['detected']:.0%} match "
        "exactly one tree of the second survey.",
        f"Trees in the first survey only: {scores['only_first']:,}. In the second survey only: "
        f"{scores['only_second']:,}. Trees that the second survey splits: {scores['split']:,}. "
        f"Groups of trees that it merges: {scores['merged']:,}.",
    ]
    by_height = scores["by_height"]
    classes = [name for name in by_height if by_height[name]["first"] >= _MIN_CLASS_TREES]
    worst = min(classes, key=lambda name: by_height[name]["detected"], default=None)
    if worst and by_height[worst]["detected"] < canopy["detected"] - _NOTABLE_SHORTFALL:
        share = by_height[worst]["detected"]
        lines.append(f"Trees of {worst} match least often: {share:.0%}.")
    if understory and understory["first"] > 1:
        matched, total = understory["matched"], understory["first"]
        lines.append(f"The second survey finds {matched:,} of the {total:,} understory trees.")
    if height := scores["errors"]["height_m"]:
        lines.append(f"The second survey's trees are {_describe_bias(height, 'taller', 'lower')}.")
    own_terrain = scores["own_terrain"] or {"trees": 0, "blank": 0}
    if own_terrain["trees"]:
        bias = _describe_bias(own_terrain, "taller", "lower")
        lines.append(f"Measured on the second survey's own terrain, its trees would be {bias}.")
        if own_terrain["blank"]:
            lines[-1] += f" Trees that would have no height at all: {own_terrain['blank']:,}."
    elif own_terrain["blank"]:
        lines.append(
            "The second survey shows no ground, so its trees would have no height without the "
            "first survey's terrain."
        )
    if crown := scores["errors"]["crown_diameter_m"]:
        bias = _describe_bias(crown, "wider", "narrower")
        lines.append(f"The second survey's crowns are {bias}.")
    if scores["reference"]:
        first, second = (scores["reference"][side]["f1"] for side in SIDES)
        lines.append(
            f"Against the reference, the first survey scores an F1 of {first:.2f}, "
            f"and the second survey scores {second:.2f}."
        )
    return lines


def _describe_bias(error: Mapping[str, float], larger: str, smaller: str) -> str:
    bias = error["bias"]
    difference = f"{abs(bias):.1f} m {larger if bias > 0 else smaller}"
    if abs(bias) < _NO_BIAS_M:
        difference = f"neither {larger} nor {smaller}"
    return f"{difference} on average, with an RMSE of {error['rmse']:.1f} m"
