"""Precision, recall, F1 and measurement errors."""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, fields
from operator import add
from typing import Any

import numpy as np

from pc3d.evaluation.matching import Matching

HEIGHT_CLASSES = ["0 to 5 m", "5 to 10 m", "10 to 20 m", "20 to 30 m", "over 30 m"]
TREE_LAYERS = ["canopy", "understory"]


@dataclass(frozen=True)
class Score:
    """Counts of trees, from which the detection scores follow. The scores of plots can be added."""

    reference: int = 0  # reference trees
    recalled: int = 0  # reference trees that have a partner
    found: int = 0  # predicted trees
    correct: int = 0  # predicted trees that have a partner; in a part of a plot, not `recalled`

    @property
    def precision(self) -> float | None:
        """The share of the predicted trees that match a reference tree."""
        return self.correct / self.found if self.found else None

    @property
    def recall(self) -> float | None:
        """The share of the reference trees that match a predicted tree."""
        return self.recalled / self.reference if self.reference else None

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return (self.recalled + self.correct) / max(self.reference + self.found, 1)

    def __add__(self, other: "Score") -> "Score":
        return Score(*map(add, astuple(self), astuple(other)))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Score":
        """Return the score that `as_json` wrote."""
        return cls(**{field.name: stored[field.name] for field in fields(cls)})

    def as_json(self) -> dict[str, Any]:
        """Return the rounded scores and the counts."""
        shares = {"precision": self.precision, "recall": self.recall, "f1": self.f1}
        return {name: share and round(share, 4) for name, share in shares.items()} | asdict(self)


def score_matching(
    matching: Matching, reference_mask: Any = True, predicted_mask: Any = True
) -> Score:
    """Score a matching, or only the reference trees and predicted trees that the masks select."""
    reference, predicted = matching.scored & reference_mask, matching.counted & predicted_mask
    is_matched = matching.partner >= 0
    return Score(
        reference=int(reference.sum()),
        recalled=int(reference[is_matched].sum()),
        found=int(predicted.sum()),
        correct=int(predicted[matching.partner[is_matched]].sum()),
    )


def bias_and_rmse(predicted: np.ndarray, reference: np.ndarray) -> dict[str, Any] | None:
    """Return the bias, RMSE and number of the pairs that have both values, or None if none has."""
    errors = (predicted - reference)[~np.isnan(predicted - reference)]
    if not len(errors):
        return None
    bias, rmse = errors.mean(), np.sqrt(np.mean(errors**2))
    return {"bias": round(float(bias), 3), "rmse": round(float(rmse), 3), "trees": len(errors)}


def height_class(heights: np.ndarray) -> np.ndarray:
    """Return the name of each tree's height class, or an empty name if it has no height."""
    return np.array(["", *HEIGHT_CLASSES, ""])[np.digitize(heights, (0, 5, 10, 20, 30, np.inf))]
