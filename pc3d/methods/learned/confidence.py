"""The model that gives the probability that a segment is one real tree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pc3d.io.cards import CONFIDENCE_ROWS
from pc3d.methods.learned.evidence import NAMES


@dataclass(frozen=True)
class ConfidenceModel:
    """A network with one hidden layer. The last row of each array is the layer's bias."""

    hidden: np.ndarray  # (len(NAMES) + 1, units)
    output: np.ndarray  # (units + 1,)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ConfidenceModel":
        """Return the model that `as_json` stored in a card."""
        hidden = np.array([stored["hidden"][row] for row in CONFIDENCE_ROWS], float)
        return cls(hidden, np.array(stored["output"], float))

    def as_json(self) -> dict[str, Any]:
        """Return the weights in the form that a model's card holds."""
        hidden = dict(zip(CONFIDENCE_ROWS, self.hidden.round(4).tolist(), strict=True))
        return {"hidden": hidden, "output": self.output.round(4).tolist()}

    def __call__(self, evidence: dict[str, np.ndarray]) -> np.ndarray:
        """Return each segment's confidence, given the evidence from `assign_and_measure`."""
        inputs = np.column_stack([evidence[name] for name in NAMES]).astype(float)
        units = np.tanh(np.einsum("nk,ku->nu", inputs, self.hidden[:-1]) + self.hidden[-1])
        return 1 / (1 + np.exp(-(units * self.output[:-1]).sum(1) - self.output[-1]))
