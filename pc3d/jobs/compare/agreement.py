"""How well two surveys agree, in figures and in words."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pc3d.evaluation.scores import HEIGHT_CLASSES, errors, height_class
from pc3d.io.mosaic import Mosaic, Patch
from pc3d.jobs.compare.pairing import MATCHED, MERGED, ONLY_FIRST, ONLY_SECOND, OUTCOMES, SPLIT

_CROWNS = "crown_diameter_m", "crown_area_m2", "crown_volume_m3"
_SIDES = "first", "second"
_SAMPLE = 2_000_000  # cells


def agreement(second: np.ndarray, first: np.ndarray) -> dict[str, Any] | None:
    """Bias is second less first, and R2 the square of their correlation."""
    if not (found := errors(second, first)):
        return None
    known = ~np.isnan(second - first)
    varies = np.ptp(first[known]) and np.ptp(second[known])
    r2 = round(float(np.corrcoef(first[known], second[known])[0, 1] ** 2), 4) if varies else None
    return found | {"r2": r2}


def tree_agreement(pairs: pd.DataFrame) -> dict[str, Any]:
    matched = pairs[pairs["outcome"] == MATCHED]
    whole = matched[
        ~(matched["first_at_edge"].astype(bool) | matched["second_at_edge"].astype(bool))
    ]

    def compared(rows: pd.DataFrame, name: str) -> dict[str, float] | None:
        return agreement(*(rows[f"{side}_{name}"].to_numpy(float) for side in _SIDES[::-1]))

    # A tree with a partner is in its partner's class, as the first survey has it.
    own = {
        name: pairs[f"first_{name}"].fillna(pairs[f"second_{name}"])
        for name in ("height_m", "layer")
    }
    heights = height_class(own["height_m"].to_numpy(float))
    return {
        **{f"trees_{side}": int(pairs[f"{side}_tree_id"].nunique()) for side in _SIDES},
        **{one: int(pairs["group"][pairs["outcome"] == one].nunique()) for one in OUTCOMES},
        "errors": {"height_m": compared(matched, "height_m")}
        | {one: compared(whole, one) for one in _CROWNS},
        "by_height": _detection(pairs, heights, HEIGHT_CLASSES),
        "by_layer": _detection(pairs, own["layer"].to_numpy(), ["canopy", "understory"]),
        "own_terrain": _own_terrain(pairs),
    }


def _detection(pairs: pd.DataFrame, classes: np.ndarray, names: list[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        if len(rows := pairs[classes == name]):
            counts = {side: int(rows[f"{side}_tree_id"].nunique()) for side in _SIDES}
            matched = int((rows["outcome"] == MATCHED).sum())
            share = round(matched / counts["first"], 4) if counts["first"] else None
            found[name] = counts | {"matched": matched, "detected": share}
    return found


def _own_terrain(pairs: pd.DataFrame) -> dict[str, Any] | None:
    """The second survey's heights on the terrain that it shows itself, against the first's."""
    if "second_height_own_terrain_m" not in pairs:
        return None
    rows = pairs[(pairs["outcome"] == MATCHED) & pairs["first_height_m"].notna()]
    own = rows["second_height_own_terrain_m"].to_numpy(float)
    found: dict[str, Any] | None = errors(own, rows["first_height_m"].to_numpy(float))
    return (found or {"bias": None, "rmse": None, "trees": 0}) | {"blank": int(np.isnan(own).sum())}


def raster_difference(first: Mosaic, second: Mosaic) -> Mosaic:
    """Second less first, in the first's cells."""
    patches = [Patch(one.box, partial(_less, one, first.cell, second)) for one in first.patches]
    return Mosaic(first.cell, patches)


def _less(patch: Patch, cell: float, second: Mosaic) -> np.ndarray:
    return second.resample(patch.box, cell) - patch.read()


def canopy_agreement(first: Mosaic, second: Mosaic) -> dict[str, Any] | None:
    step = (
        int(
            (sum(np.prod(np.subtract(one.box[2:], one.box[:2])) for one in first.patches) / _SAMPLE)
            ** 0.5
        )
        + 1
    )
    parts = [
        (
            second.resample(one.box, first.cell)[::step, ::step].ravel(),
            one.read()[::step, ::step].ravel(),
        )
        for one in first.patches
    ]
    if not parts or not (
        found := agreement(*(np.concatenate(one, dtype=float) for one in zip(*parts, strict=True)))
    ):
        return None
    return {"cells": found.pop("trees")} | found


def findings(scores: dict[str, Any]) -> list[str]:
    canopy, under = (scores["by_layer"].get(one) for one in ("canopy", "understory"))
    if not canopy or not canopy["first"]:
        return [
            f"The first survey has no canopy trees in the common area; "
            f"the second has {scores['trees_second']:,} trees."
        ]
    lines = [
        f"The second survey finds {canopy['detected']:.0%} of the first's {canopy['first']:,} "
        f"canopy trees one for one.",
        f"In all, it lacks {scores[ONLY_FIRST]:,} and adds {scores[ONLY_SECOND]:,}; it splits "
        f"{scores[SPLIT]:,} and merges {scores[MERGED]:,} groups.",
    ]
    weak = {name: one for name, one in scores["by_height"].items() if one["first"] >= 5}
    worst = min(weak, key=lambda name: weak[name]["detected"], default=None)
    if worst and weak[worst]["detected"] < canopy["detected"] - 0.15:
        lines.append(
            f"It does worst on trees of {worst}, of which it finds {weak[worst]['detected']:.0%}."
        )
    if under and under["first"] > 1:
        lines.append(
            f"Of the {under['first']:,} trees under the canopy, it finds {under['matched']:,}."
        )
    if height := scores["errors"]["height_m"]:
        lines.append(f"Its trees are {_by(height, 'taller', 'lower', 'as tall')}.")
    if (own := scores["own_terrain"]) and own["trees"]:
        blank = f"; {own['blank']:,} would have no height at all" * bool(own["blank"])
        lines.append(
            f"On its own terrain, they would be {_by(own, 'taller', 'lower', 'as tall')}{blank}."
        )
    elif own and own["blank"]:
        lines.append(
            "It shows no ground, so without the first's terrain its trees would have no height."
        )
    if crown := scores["errors"]["crown_diameter_m"]:
        lines.append(f"Its crowns are {_by(crown, 'wider', 'narrower', 'as wide')}.")
    if both := scores["reference"]:
        first, second = (both[side]["f1"] for side in _SIDES)
        lines.append(
            f"Against the reference, the first scores F1 {first:.2f}, and the second {second:.2f}."
        )
    return lines


def _by(error: dict[str, float], more: str, less: str, same: str) -> str:
    bias = error["bias"]
    usual = same if abs(bias) < 0.05 else f"{abs(bias):.1f} m {more if bias > 0 else less}"
    return f"{usual} on average, with an RMSE of {error['rmse']:.1f} m"
