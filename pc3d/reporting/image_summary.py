"""The summaries that `map` and `inspect` print."""

from collections.abc import Mapping
from typing import Any

from pc3d.reporting.summary import format_count, format_label_counts, format_rows


def describe_map(run: Mapping[str, Any]) -> list[str]:
    """Return the summary of `map`, from the content of its `run.json`."""
    pixels, classes = sum(image["valid_px"] for image in run["images"]), []
    for label, totals in run["classes"].items():
        count = format_count(totals["count"], run["shapes"].removesuffix("s"))
        area_px, area_m2 = totals["area_px"], totals["area_m2"]
        area = f"{area_px:,} pixels" if area_m2 is None else f"{area_m2:,.0f} m2"
        classes.append(f"{label}: {count}, {area}, {area_px / max(pixels, 1):.1%} of the area")
    images = f"{len(run['images']):,}, with {pixels / 1e6:,.1f} megapixels"
    return _format_run(run, {"Images": images, "Found": "\n".join(classes)})


def describe_inspection(run: Mapping[str, Any]) -> list[str]:
    """Return the summary of `inspect`, from the content of its `run.json`."""
    counts = {noun: run["counts"][f"{noun}s"] for noun in ("photo", "frame")}
    pictures = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    defects = format_label_counts(run["labels"]) or "none"
    return _format_run(run, {"Pictures": pictures, "Defects": defects})


def _format_run(run: Mapping[str, Any], rows: dict[str, str]) -> list[str]:
    rows["Written"] = f"{run['settings']['output']} in {run['seconds']:.1f} s"
    return format_rows(rows, run["notes"], run["failed"])
