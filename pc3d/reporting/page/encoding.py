"""Arrays as compressed text inside the page. `data.js` decodes them."""

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd

Encoded = dict[str, Any]

_MAX_CODE = 2**32 - 2  # a code has four bytes, and 0 stands for a blank
_MAX_DECIMALS = 9


def encode_bytes(values: np.ndarray) -> Encoded:
    """Encode an array of bytes."""
    return {"base64": base64.b64encode(zlib.compress(values.tobytes(), level=1)).decode()}


def count_decimals(values: np.ndarray) -> int:
    """Return the fewest decimals that show all the values exactly."""
    for decimals in range(_MAX_DECIMALS):
        if not (abs(values.round(decimals) - values) > 0.5 / 10**_MAX_DECIMALS).any():
            return decimals
    return _MAX_DECIMALS


def encode_numbers(values: Any, decimals: int | None = None) -> Encoded:
    """Encode numbers as integer codes: 1 for the lowest value, and 0 for a blank.

    By default, the codes keep all the decimals that the values have.
    """
    values = np.asarray(values, float)
    finite = values[np.isfinite(values)]
    decimals = count_decimals(finite) if decimals is None else decimals
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    while (high - low) * 10.0**decimals >= _MAX_CODE:
        decimals -= 1
    offset = float(np.rint(low * 10.0**decimals))
    codes = np.where(np.isfinite(values), np.rint(values * 10.0**decimals) - offset + 1, 0)
    width = max((int(codes.max(initial=0)).bit_length() + 7) // 8, 1)  # bytes that a code needs
    # Bytes of the same significance are alike, so they compress better when stored together.
    planes = codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :width].T
    return encode_bytes(planes) | {"width": width, "offset": offset, "decimals": decimals}


def encode_column(values: pd.Series) -> Encoded:
    """Encode a table's column. Labels get alphabetical ranks, so all columns sort as numbers."""
    if values.dtype.kind in "fiu":
        encoded = encode_numbers(values)
        return {"values": encoded, "decimals": max(encoded["decimals"], 0)}
    codes, uniques = pd.factorize(values)
    labels = [{True: "yes", False: "no"}.get(label, str(label)) for label in uniques]
    order = sorted(range(len(labels)), key=lambda index: labels[index].casefold())
    ranks = np.append(np.argsort(order), np.nan)  # a blank has the code -1
    return {"values": encode_numbers(ranks[codes], 0), "labels": [labels[index] for index in order]}
