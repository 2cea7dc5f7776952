"""What `map`, `inspect` and the training of their models print."""

from typing import Any

from pc3d.reporting.summary import aligned, failures


def describe_map(run: dict[str, Any]) -> list[str]:
    images, noun = run["images"], run["shapes"].removesuffix("s")
    valid = sum(one["valid_px"] for one in images)
    rows = {"Images": f"{len(images):,}, with {valid / 1e6:,.1f} megapixels"}
    lines = aligned(rows, [])
    for at, (name, one) in enumerate(run["classes"].items()):
        metres = one["area_m2"]
        area = f"{one['area_px']:,} pixels" if metres is None else f"{metres:,.0f} m2"
        found = (
            f"{name}: {_counted(one['count'], noun)}, {area}, {one['area_px'] / max(valid, 1):.1%}"
        )
        lines += aligned({"" if at else "Found": found}, [])
    return lines + _ending(run)


def describe_inspection(run: dict[str, Any]) -> list[str]:
    counts = run["counts"]
    seen = (_counted(counts[f"{noun}s"], noun) for noun in ("photo", "frame") if counts[f"{noun}s"])
    found = ", ".join(f"{count:,} {label}" for label, count in run["labels"].items())
    return aligned({"Pictures": " and ".join(seen), "Defects": found or "none"}, []) + _ending(run)


def _ending(run: dict[str, Any]) -> list[str]:
    written = {"Written": f"{run['settings']['output']} in {run['seconds']:.1f} s"}
    return aligned(written, run["notes"]) + failures(run["failed"])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def describe_pixel_training(card: dict[str, Any], folder: str) -> list[str]:
    test, split, pixels = card["test"], card["split"], card["test"]["pixels"]
    rows = {"Classes": ", ".join(card["classes"])}
    if card["kind"] == "mask":
        scale = f"{card['pixel_m']:g} m" if card["pixel_m"] else f"{card['shrink']:g} px"
        rows["Classes"] += f"; as {card['shapes']}, in cells of {scale}"
    if boxes := test.get("boxes"):
        rows["Boxes"] = (
            f"F1 {boxes['f1']:.3f} at IoU {test['box_overlap']:g}: {boxes['recalled']:,} of "
            f"{boxes['reference']:,} found, and {boxes['found'] - boxes['correct']:,} false"
        )
    rows["Pixels"] = f"F1 {pixels['f1']:.3f}, IoU {pixels['iou']:.3f}"
    if card["kind"] == "defects":
        rows["Outlines"] = f"mean IoU {test['outline_iou']:.3f} for the defects that were found"
    else:
        rows["Pixels"] += f"; marking everything gives F1 {pixels['f1_of_marking_all']:.3f}"
    if len(card["classes"]) > 1:
        rows["Labels"] = f"{pixels['right_class']:.0%} of the pixels found have the right class"
    share = split["test_pixels"] / (split["test_pixels"] + split["train_pixels"])
    rows["Test"] = (
        f"on {share:.0%} of the pixels, left out {split['how']}; then it learned those too"
    )
    command = "map IMAGE" if card["kind"] == "mask" else "inspect PHOTOS"
    rows["Written"] = f"{folder}; use it with: pc3d {command} --model {folder}"
    is_poor = pixels["f1"] < 0.5 or pixels["f1"] < pixels["f1_of_marking_all"]
    poor = "It did badly on what it had not seen; trust it only on pictures like those it learned."
    return aligned(rows, card["notes"] + [poor] * is_poor)
