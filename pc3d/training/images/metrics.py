"""Scores of found pixels and boxes against drawn ones."""

from dataclasses import dataclass

import numpy as np

from pc3d.evaluation.boxes import pair_boxes
from pc3d.evaluation.scores import Score


@dataclass
class PixelScore:
    """Any class against none, pooled over pictures."""

    true: int = 0
    found: int = 0
    shared: int = 0
    counted: int = 0
    agreed: int = 0  # of those shared, with the right class

    def add(self, true: np.ndarray, found: np.ndarray) -> None:
        """Classes, with 0 for none, of the pixels that count."""
        self.true += int((true > 0).sum())
        self.found += int((found > 0).sum())
        self.shared += int(((true > 0) & (found > 0)).sum())
        self.agreed += int(((true > 0) & (found == true)).sum())
        self.counted += true.size

    def as_json(self) -> dict[str, float]:
        shares = {
            "precision": (self.shared, self.found),
            "recall": (self.shared, self.true),
            "f1": (2 * self.shared, self.true + self.found),
            "iou": (self.shared, self.true + self.found - self.shared),
            "f1_of_marking_all": (2 * self.true, self.true + self.counted),
            "right_class": (self.agreed, self.shared),
        }
        return {name: round(part / max(whole, 1), 4) for name, (part, whole) in shares.items()}


def score_boxes(true: np.ndarray, found: np.ndarray, least: float) -> Score:
    matched = len(pair_boxes(true, found, least))
    return Score(len(true), matched, len(found), matched)


def boxes_of(numbers: np.ndarray) -> np.ndarray:
    """Around each number above 0 that a picture has, in their order."""
    from scipy.ndimage import find_objects

    spans = filter(None, find_objects(numbers))
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans], int).reshape(-1, 4)
