"""The summaries that `train` prints, each made from the card of the new model."""

from collections.abc import Mapping
from typing import Any

from pc3d.reporting.score_summary import score_table
from pc3d.reporting.summary import format_count, format_rows, format_table

_POOR_F1 = 0.5  # a model whose pixel F1 is lower gets a warning


def describe_training(card: Mapping[str, Any], folder: str) -> list[str]:
    """Return the summary for a new segmenter, crown model, or species or health classifier."""
    if "classes" in card:
        return _describe_classifier(card, folder)
    is_segmenter, before, after = card["kind"] == "segmenter", card["test_before"], card["test"]
    lines, rows, notes = [], {}, [*card["notes"]]
    if after:
        stages = {"before": before, "after": after}
        groups = {f"{kind}, {stage}": stages[stage][kind] for kind in after for stage in stages}
        lines += score_table(groups)
        split = card["split"]
        train, test = (sum(plot["trees"] for plot in split[part]) for part in ("train", "test"))
        rows["Split"] = f"{split['how']}: {train:,} trees for training, {test:,} for the test above"
        if not any(after[kind]["f1"] > before[kind]["f1"] for kind in after):
            baseline = "the model that it started from" if is_segmenter else "the points alone"
            notes.append(f"The new model did not beat {baseline}. More labelled trees may help.")
    else:
        notes.append(
            "No cloud had labels, so the model could not be tested. To test it, put a reference "
            "beside a cloud, such as plot.reference.csv beside plot.laz."
        )
    if files := card.get("unlabelled", {}).get("files"):
        names = f"{files[0]} and {len(files) - 1} more" if len(files) > 1 else files[0]
        windows = format_count(card["unlabelled"]["windows"], "window")
        rows["Survey"] = f"the model also learned from {windows} without labels, in {names}"
    flags = "--model" if is_segmenter else "--ortho PHOTO --crowns"
    rows["Written"] = _describe_usage(folder, f"segment INPUT {flags} {folder}")
    return lines + format_rows(rows, notes)


def _describe_classifier(card: Mapping[str, Any], folder: str) -> list[str]:
    test, noun = card["test"], "photos" if card.get("whole_photos") else "trees"
    metrics = "accuracy", "balanced_accuracy", "kappa", "macro_f1"
    models = [
        [name, *(f"{scores[metric]:.3f}" for metric in metrics)]
        for name, scores in {"this model": test, **card["compared"]}.items()
        if "network" not in name
    ]
    classes, labels = [], [*card["classes"], "unknown"]
    for index, (name, scores) in enumerate(test["by_class"].items()):
        mistakes = dict(zip(labels, test["confusion"][index], strict=True)) | {name: 0}
        label, count = max(mistakes.items(), key=lambda mistake: mistake[1])
        rates = [f"{scores[metric]:.3f}" for metric in ("precision", "recall", "f1")]
        commonest = f"{label} ({count})" if count else ""
        classes.append([name, f"{scores['trees']:,}", *rates, commonest])
    ortho = "--ortho PHOTO " if any("picture" in name for name in card["inputs"]) else ""
    segment = f"segment INPUT {ortho}--{card['kind']} {folder}"
    command = f"classify {folder} PHOTOS" if noun == "photos" else segment
    rows = {
        "Test": f"{test['trees']:,} {noun} in {len(card['split']['folds'])} folds "
        f"{card['split']['how']}; each fold was scored by a model that had not seen it",
        "Inputs": ", ".join(card["inputs"]).replace("picture", "picture "),
        "Written": _describe_usage(folder, command),
    }
    lines = format_table(("", "Accuracy", "Balanced accuracy", "Kappa", "Macro F1"), models)
    headings = "", noun.title(), "Precision", "Recall", "F1", "Most often mistaken for"
    return lines + format_table(headings, classes) + format_rows(rows, card["notes"])


def describe_pixel_training(card: Mapping[str, Any], folder: str) -> list[str]:
    """Return the summary for a new mask model or defect model."""
    test, split, pixels = card["test"], card["split"], card["test"]["pixels"]
    rows, notes = {"Classes": ", ".join(card["classes"])}, list(card["notes"])
    if boxes := test.get("boxes"):
        rows["Boxes"] = (
            f"F1 {boxes['f1']:.3f} at IoU {test['box_overlap']:g}: {boxes['recalled']:,} of "
            f"{boxes['reference']:,} found, and {boxes['found'] - boxes['correct']:,} false"
        )
    rows["Pixels"] = f"F1 {pixels['f1']:.3f}, IoU {pixels['iou']:.3f}"
    if card["kind"] == "mask":
        cell = f"{card['pixel_m']:g} m" if card["pixel_m"] else f"{card['shrink']:g} px"
        rows["Classes"] += f"; mapped as {card['shapes']}, in cells of {cell}"
        rows["Pixels"] += f"; marking every pixel would give F1 {pixels['f1_of_marking_all']:.3f}"
    else:
        rows["Outlines"] = f"mean IoU {test['outline_iou']:.3f} for the defects that were found"
    if len(card["classes"]) > 1:
        rows["Labels"] = f"{pixels['right_class']:.0%} of the pixels found have the right class"
    share = split["test_pixels"] / (split["test_pixels"] + split["train_pixels"])
    rows["Test"] = (
        f"on {share:.0%} of the pixels, left out of training {split['how']}\n"
        "after the test, the model was trained on those pixels too"
    )
    command = "map IMAGE" if card["kind"] == "mask" else "inspect PHOTOS"
    rows["Written"] = _describe_usage(folder, f"{command} --model {folder}")
    if pixels["f1"] < max(_POOR_F1, pixels["f1_of_marking_all"]):
        notes.append("The model did badly in the test. Use it only on very similar pictures.")
    return format_rows(rows, notes)


def _describe_usage(folder: str, command: str) -> str:
    return f"{folder}\nuse it with: pc3d {command}"
