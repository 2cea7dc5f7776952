"""What `evaluate`, `tune` and `train` print."""

from typing import Any

from pc3d.reporting.summary import aligned


def describe_evaluation(scores: dict[str, Any]) -> list[str]:
    groups = {"All": scores, **scores["by_height"], **scores["by_layer"]}
    lines = [
        f"Against {scores['reference']:,} trees ({scores['kind']}) in {scores['reference_file']}",
        "",
    ]
    notes = []
    if ranking := scores.get("ranking"):
        ran = {one["method"]: one for one in ranking if "f1" in one}
        lines += [*score_table(ran), "", f"The best, {ranking[0]['method']}, in detail:", ""]
        notes += [
            f"{one['method']} is left out: {one['refusal']}." for one in ranking if "refusal" in one
        ]
        notes += [
            f"{name} was trained on this plot, so it scores too high here."
            for name, one in ran.items()
            if one["trained_on_it"]
        ]
    lines += [*score_table(groups), ""]
    rows = {"Chance": f"F1 {scores['chance_f1']:.3f} for the same trees, shifted at random"}
    for label, name in ("Height", "height_error_m"), ("Crown", "crown_diameter_error_m"):
        if error := scores[name]:
            rows[label] = f"bias {error['bias']:+.2f} m, RMSE {error['rmse']:.2f} m"
            rows[label] += (
                " in diameter" * (label == "Crown") + f", over {error['trees']:,} matches"
            )
    diameters = (
        f"bias {error['bias']:+.1f} cm, RMSE {error['rmse']:.1f} cm, {error['trees']:,} {source}"
        for source in ("measured", "modelled")
        if (error := scores[f"{source}_dbh_error_cm"])
    )
    if text := "; ".join(diameters):
        rows["DBH"] = text
    if outside := scores["reference_outside"]:
        notes.append(f"{outside:,} reference trees lie outside the cloud, and are left out.")
    return lines + aligned(rows, notes)


def score_table(groups: dict[str, dict[str, Any]]) -> list[str]:
    width = max(map(len, groups))
    lines = [f"{'':{width}}  Reference   Found  Matched  Precision  Recall     F1"]
    for name, one in groups.items():
        precision, recall = (
            "-" if one[key] is None else f"{one[key]:.3f}" for key in ("precision", "recall")
        )
        lines.append(
            f"{name:{width}}  {one['reference']:9,} {one['found']:7,} {one['recalled']:8,}  "
            f"{precision:>9} {recall:>7}  {one['f1']:.3f}"
        )
    return lines


def describe_tuning(tuning: dict[str, Any], path: str) -> list[str]:
    lines = []
    for name in sorted(tuning["sweeps"], key=lambda name: -tuning["importance"][name]):
        lines.append(
            f"--{name.replace('_', '-')} moves F1 by up to {tuning['importance'][name]:.3f}"
        )
        for value, f1 in tuning["sweeps"][name]:
            chosen = " <- chosen" * (value == tuning["settings"].get(name))
            shown = "auto" if value is None else f"{value:g}"
            lines.append(f"  {shown:>6}  {f1:.3f} {'#' * round(40 * f1)}{chosen}")
        lines.append("")
    rows = {
        "Default": f"F1 {tuning['default_f1']:.3f}",
        "Tuned": f"F1 {tuning['tuned_f1']:.3f} on the trees it was tuned on, "
        f"in {tuning['trials']} trials",
        "Held out": f"F1 {tuning['held_out_f1']:.3f} when tuned on one half and scored on the "
        "other",
        "Written": f"{path}; use it with: pc3d segment INPUT --config {path}",
    }
    notes = ["Tuning did not beat the defaults on trees left out, so expect no gain elsewhere."]
    return lines + aligned(rows, notes * (tuning["held_out_f1"] <= tuning["default_f1"]))


def describe_training(card: dict[str, Any], folder: str) -> list[str]:
    if "classes" in card:
        return _describe_classifier(card, folder)
    flag = "--model" if card["kind"] == "segmenter" else "--ortho PHOTO --crowns"
    before, after, split = card["test_before"], card["test"], card["split"]
    written = {"Written": f"{folder}; use it with: pc3d segment INPUT {flag} {folder}"}
    if unlabelled := card.get("unlabelled", {}).get("files"):
        which = unlabelled[0] + (f" and {len(unlabelled) - 1} more" if unlabelled[1:] else "")
        windows = card["unlabelled"]["windows"]
        written = {"Survey": f"no labels in {which}; learned from {windows} windows", **written}
    if not after:
        untested = (
            "No cloud had labels, so the model could not be tested. To test it, put a reference "
            "beside a cloud, as plot.reference.csv beside plot.laz."
        )
        return aligned(written, [untested])
    groups = {
        f"{kind}, {when}": scores[kind]
        for kind in after
        for when, scores in (("before", before), ("after", after))
    }
    trees = {side: sum(one["trees"] for one in split[side]) for side in ("train", "test")}
    rows = {
        "Split": f"{split['how']}: {trees['train']:,} trees to train on, "
        f"{trees['test']:,} kept for the test above",
        **written,
    }
    gained = any(after[kind]["f1"] > before[kind]["f1"] for kind in after)
    rival = "the model that it started from" if card["kind"] == "segmenter" else "the points alone"
    notes = [f"It did not beat {rival}; more labelled trees may help."]
    return [*score_table(groups), "", *aligned(rows, notes * (not gained))]


def _describe_classifier(card: dict[str, Any], folder: str) -> list[str]:
    test, classes = card["test"], card["classes"]
    noun = "photos" if card.get("whole_photos") else "trees"
    shown = {name: one for name, one in card["compared"].items() if "network" not in name}
    width = max(map(len, [*classes, *shown, "this model"])) + 2
    lines = [f"{'':{width}}{'Accuracy':>10}{'Balanced':>10}{'Kappa':>10}{'Macro F1':>10}"]
    for name, scores in {"this model": test, **shown}.items():
        figures = (scores[one] for one in ("accuracy", "balanced_accuracy", "kappa", "macro_f1"))
        lines.append(f"{name:{width}}" + "".join(f"{one:10.3f}" for one in figures))
    lines += [
        "",
        f"{'':{width}}{noun.title():>10} Precision    Recall        F1  Most often taken for",
    ]
    for at, (name, scores) in enumerate(test["by_class"].items()):
        errors = [count * (other != at) for other, count in enumerate(test["confusion"][at])]
        mistake = f"{[*classes, 'unknown'][errors.index(max(errors))]} ({max(errors)})" * any(
            errors
        )
        figures = (scores[one] for one in ("precision", "recall", "f1"))
        lines.append(
            f"{name:{width}}{scores['trees']:10,}"
            + "".join(f"{one:10.3f}" for one in figures)
            + f"  {mistake}".rstrip()
        )
    flag = "--ortho PHOTO " * any("picture" in one for one in card["inputs"]) + f"--{card['kind']}"
    use = f"classify {folder} PHOTOS" if noun == "photos" else f"segment INPUT {flag} {folder}"
    rows = {
        "Test": f"{test['trees']:,} {noun} in {len(card['split']['folds'])} folds "
        f"{card['split']['how']}, each scored by a model that had not seen it",
        "Inputs": ", ".join(card["inputs"]),
        "Written": f"{folder}; use it with: pc3d {use}",
    }
    return [*lines, "", *aligned(rows, card["notes"])]


def describe_comparison(scores: dict[str, Any]) -> list[str]:
    x, y, z = scores["shift_m"]
    rows = {
        "Shift": f"{x:+.2f} m east, {y:+.2f} m north and {z:+.2f} m up, added to the second",
        "Area": f"{scores['area_m2'] / 1e4:,.2f} ha in common",
        "Written": f"{scores['settings']['output']}; open its report.html",
    }
    lines = [
        *aligned(rows, scores["notes"]),
        "",
        f"{'Trees':16}{'First':>9}{'Second':>9}{'Matched':>9}",
    ]
    whole = {
        "first": scores["trees_first"],
        "second": scores["trees_second"],
        "matched": scores["matched"],
    }
    for name, one in {"All": whole, **scores["by_height"], **scores["by_layer"]}.items():
        lines.append(f"{name:16}{one['first']:9,}{one['second']:9,}{one['matched']:9,}")
    lines += ["", f"{'Second - first':16}{'Bias':>9}{'RMSE':>9}{'R2':>9}"]
    for name, one in {**scores["errors"], "canopy model": scores["canopy_model"]}.items():
        if one:
            r2 = "" if one["r2"] is None else f"{one['r2']:9.3f}"
            lines.append(f"{name:16}{one['bias']:+9.2f}{one['rmse']:9.2f}{r2}")
    if scores["reference"]:
        lines += ["", *score_table(scores["reference"])]
    return [*lines, "", *scores["findings"]]
