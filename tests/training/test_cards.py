import copy
import json
import shutil

import pytest

import pc3d
from pc3d.io.models import BUILT_IN_MODELS, open_model

HEADER = "format_version kind graphs "
SEGMENTER = "split split/train split/train/0/file confidence "
CLASSIFIER = (
    "classes classes/0 masked pixel_m intensity_levels inputs weights prior prior/0 favour "
    "inputs/picture1 inputs/picture1/most_novel inputs/picture1/mean inputs/picture1/mean/0 "
    "inputs/picture1/spread inputs/picture1/weights inputs/picture1/weights/0/0 "
    "inputs/picture1/bias"
)
CROWNS = "imagery imagery/mean imagery/spread"
# The keys that pc3d reads from each card. A slash leads into a dictionary or a list.
REQUIRED = {
    "built-in segmenter": SEGMENTER
    + "confidence/hidden confidence/hidden/planar confidence/output confidence/output/0",
    "built-in health": CLASSIFIER,
    "built-in crowns": CROWNS,
    "released segmenter": SEGMENTER + "confidence/0",
    "released species": CLASSIFIER,
    "released crowns": CROWNS,
    "made mask": "classes shapes pixel_m shrink smallest_px window_px",
    "made defects": "classes frame_px outline_px smallest_px",
}


def copy_model(name, folder, request):
    origin, kind = name.split()
    if origin == "made":
        pictures = pytest.importorskip("tests.pictures")
        return pictures.mask_model(folder) if kind == "mask" else pictures.defect_model(folder)
    if origin == "released":
        source = request.getfixturevalue("data") / "released/format1" / kind
    else:
        source = BUILT_IN_MODELS / kind
    folder.mkdir()
    for path in source.glob("*.*"):
        shutil.copyfile(path, folder / path.name)
    return folder


def altered(card, key, remove):
    *parents, last = (int(step) if step.isdecimal() else step for step in key.split("/"))
    card = holder = copy.deepcopy(card)
    for step in parents:
        holder = holder[step]
    if remove:
        del holder[last]
    else:
        holder[last] = 7 if isinstance(holder[last], str) else "text"
    return card


@pytest.mark.parametrize("name", REQUIRED)
def test_a_card_with_a_key_removed_or_mistyped_is_refused_in_one_line(name, tmp_path, request):
    folder, kind = copy_model(name, tmp_path / "model", request), name.split()[1]
    card = open_model(folder, kind).card
    for key in (HEADER + REQUIRED[name]).split() + [f"graphs/{file}" for file in card["graphs"]]:
        for remove in True, False:
            (folder / "card.json").write_text(json.dumps(altered(card, key, remove)))
            with pytest.raises(pc3d.Pc3dError) as refusal:
                open_model(folder, kind)
            assert str(refusal.value).startswith(f"{folder / 'card.json'}: "), key
            assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}"])
def test_a_file_that_is_no_card_is_refused(tmp_path, text):
    (tmp_path / "card.json").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=r"damaged|not a pc3d model"):
        open_model(tmp_path, "segmenter")
