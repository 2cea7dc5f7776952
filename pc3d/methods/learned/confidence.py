"""The one model that says how likely a segment is to be one real tree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pc3d.methods.learned.evidence import NAMES


@dataclass(frozen=True)
class ConfidenceModel:
    """A network with one hidden layer. The last row of each matrix is its bias."""

    hidden: np.ndarray  # (len(NAMES) + 1, units)
    output: np.ndarray  # (units + 1,)

    @classmethod
    def from_json(cls, stored: Any) -> "ConfidenceModel":
        """Raises TypeError, KeyError or ValueError unless `stored` is what `as_json` gave."""
        hidden = np.array([stored["hidden"][name] for name in (*NAMES, "bias")], float)
        output = np.array(stored["output"], float)
        if hidden.ndim != 2 or output.shape != (hidden.shape[1] + 1,):
            raise ValueError("the layers of the confidence model do not fit each other")
        return cls(hidden, output)

    def as_json(self) -> dict[str, Any]:
        hidden = dict(zip((*NAMES, "bias"), self.hidden.round(4).tolist(), strict=True))
        return {"hidden": hidden, "output": self.output.round(4).tolist()}

    def __call__(self, evidence: dict[str, np.ndarray]) -> np.ndarray:
        values = np.column_stack([evidence[name] for name in NAMES]).astype(float)
        units = np.tanh(np.einsum("nk,ku->nu", values, self.hidden[:-1]) + self.hidden[-1])
        return 1 / (1 + np.exp(-(units * self.output[:-1]).sum(1) - self.output[-1]))
