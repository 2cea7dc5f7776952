"""Precision, recall and errors from a matching."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from pc3d.evaluation.matching import Matching

HEIGHT_CLASSES = ["0 to 5 m", "5 to 10 m", "10 to 20 m", "20 to 30 m", "over 30 m"]


@dataclass(frozen=True)
class Score:
    reference: int = 0  # trees
    recalled: int = 0  # of those, with a partner
    found: int = 0
    correct: int = 0  # of those, with a partner; in a part of a plot, not always `recalled`

    @property
    def precision(self) -> float | None:
        return self.correct / self.found if self.found else None

    @property
    def recall(self) -> float | None:
        return self.recalled / self.reference if self.reference else None

    @property
    def f1(self) -> float:
        return (self.recalled + self.correct) / max(self.reference + self.found, 1)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Score":
        return cls(*(stored[one.name] for one in fields(cls)))

    def as_json(self) -> dict[str, Any]:
        shares = {"precision": self.precision, "recall": self.recall, "f1": self.f1}
        return {name: one and round(one, 4) for name, one in shares.items()} | asdict(self)


def score(matching: Matching, trees: Any = True, rows: Any = True) -> Score:
    """`trees` and `rows` are masks, for a part of the reference and of the found trees."""
    paired = np.zeros(len(matching.counted), bool)
    paired[matching.partner[matching.partner >= 0]] = True
    trees, rows = matching.scored & trees, matching.counted & rows
    parts = trees, trees & (matching.partner >= 0), rows, rows & paired
    return Score(*(int(part.sum()) for part in parts))


def errors(found: np.ndarray, true: np.ndarray) -> dict[str, float] | None:
    difference = (found - true)[~np.isnan(found - true)]
    if not len(difference):
        return None
    bias, rmse = difference.mean(), np.sqrt(np.mean(difference**2))
    return {"bias": round(float(bias), 3), "rmse": round(float(rmse), 3), "trees": len(difference)}


def height_class(heights: np.ndarray) -> np.ndarray:
    """Empty for a tree with no height."""
    return np.array(["", *HEIGHT_CLASSES, ""])[np.digitize(heights, (0, 5, 10, 20, 30, np.inf))]
