"""Arrays as compact text, which `data.js` reads back."""

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd

Packed = dict[str, Any]

_MOST = 2**32 - 2


def pack_bytes(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes(), 1)).decode()


def decimals_of(values: np.ndarray) -> int:
    """The fewest that lose nothing."""
    return next((at for at in range(9) if not (abs(values.round(at) - values) > 5e-10).any()), 9)


def pack_numbers(values: Any, digits: int | None = None) -> Packed:
    """As whole steps above the lowest, from 1; 0 is blank. By default no decimal is lost."""
    values = np.asarray(values, float)
    known = values[np.isfinite(values)]
    digits = decimals_of(known) if digits is None else digits
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    while (high - low) * 10.0**digits >= _MOST:
        digits -= 1
    low = np.rint(low * 10.0**digits)
    steps = np.where(np.isfinite(values), np.rint(values * 10.0**digits) - low + 1, 0).astype("<u4")
    width = max((int(steps.max(initial=0)).bit_length() + 7) // 8, 1)
    # Bytes of the same weight are alike, and compress better side by side.
    planes = steps.view(np.uint8).reshape(-1, 4)[:, :width].T
    return {"packed": pack_bytes(planes), "width": width, "low": float(low), "digits": digits}


def pack_column(values: pd.Series) -> Packed:
    """Labels are numbered in their order, so that any column sorts as numbers."""
    if values.dtype.kind in "fiu":
        packed = pack_numbers(values)
        return {"values": packed, "digits": max(packed["digits"], 0)}
    codes, labels = pd.factorize(values)
    words = [{True: "yes", False: "no"}.get(one, str(one)) for one in labels]
    order = sorted(range(len(words)), key=lambda at: words[at].casefold())
    ranks = np.append(np.argsort(order), np.nan)
    return {"values": pack_numbers(ranks[codes], 0), "labels": [words[at] for at in order]}
