import os

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

if not os.environ.get("CI"):
    pytest.importorskip("segmentation_models_pytorch")

import pc3d
from pc3d.io.layers import read_layer
from pc3d.io.photos import read_photo
from pc3d.training.images.annotations import read_annotations
from pc3d.training.images.dataset import ImageSplit, build_dataset
from pc3d.training.images.masks import choose_classes
from pc3d.training.images.metrics import score_boxes
from pc3d.training.images.targets import BORDER, CLASS, INTERIOR, PART, WEIGHT
from pc3d.training.options import MaskOptions
from tests.helpers import moved, write_layer
from tests.pictures import stand, write_ortho, write_turned
from tools.bark import bark, write_labelled

PHOTO = np.random.default_rng(0).integers(20, 230, (40, 60, 3), np.uint8)
MASK = np.pad(np.ones((10, 20), np.uint8), ((5, 25), (30, 10)))


def dataset_of(*data, crowns=False, **keywords):
    options = MaskOptions(**keywords)
    annotations = read_annotations([*data], options)
    annotations, classes = choose_classes("data", annotations, options, "area")
    return build_dataset(annotations, classes, crowns, lambda image: image.shape), annotations


@pytest.fixture
def drawn(tmp_path):
    """An orthophoto, and its crowns in degrees: every other an oak, and one far away."""
    rgb, _ = stand((164, 328), radius=18)
    x, y = (np.mgrid[2.05:32.8:4.1, 2.05:16.4:4.1].reshape(2, -1).T * [1, -1] + [5e5, 5.4e6]).T
    crowns = shapely.buffer(shapely.points(np.r_[x, 5.1e5], np.r_[y, 5.4e6]), 1.8)
    names = (["Oak", "ash"] * 17)[:33]
    layer = write_layer(tmp_path / "a.gpkg", moved(crowns, "EPSG:4326"), "EPSG:4326", species=names)
    return write_ortho(tmp_path / "a.tif", rgb), layer


def test_the_columns_of_a_table_of_labels_can_be_named_and_its_faults_are_named(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.png")
    Image.fromarray(MASK).save(tmp_path / "m.png")
    (table := tmp_path / "labels.csv").write_text("Foto,Maske,Ort\na.png,m.png,x\n,,a remark\n")
    _, annotations = dataset_of(table, columns="file=Foto,mask=Maske")
    assert "'Foto' as file, 'Maske' as mask. It does not use 'Ort'" in annotations.notes[0]
    assert "1 row is left out for lack of a file: line 3" in annotations.notes[1]
    table.write_text('file,label\n"a.png,oak\nb.png,ash\n')
    with pytest.raises(pc3d.Pc3dError, match="line 2: a quotation mark"):
        pc3d.train("species", table, tmp_path / "model")


@pytest.mark.parametrize("form", ["0/1", "0/255", "bilevel", "palette", "colour", "alpha", "jpeg"])
def test_masks_and_tables_as_people_save_them(tmp_path, form):
    (tmp_path / "in").mkdir()
    write_turned(tmp_path / "in/a.png", PHOTO)
    palette = Image.fromarray(MASK).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    forms = {"0/1": MASK, "bilevel": MASK > 0, "colour": MASK[..., None] * np.uint8([200, 0, 0])}
    forms["alpha"] = np.dstack([np.full_like(PHOTO, 255), MASK * 255])
    image = palette if form == "palette" else Image.fromarray(forms.get(form, MASK * 255))
    image.save(tmp_path / (name := "m.jpg" if form == "jpeg" else "m.png"))
    (tmp_path / "labels.csv").write_text(
        f"\ufeffFile;Mask;Site\r\nin\\a.png;{name};x\r\n;;\r\n", "utf-8"
    )
    (chip,), _ = dataset_of(tmp_path)
    np.testing.assert_array_equal(chip.rgb, PHOTO)
    np.testing.assert_array_equal(chip.targets[..., CLASS], MASK)


def test_every_mask_that_does_not_fit_is_named(tmp_path, run):
    for name, values in {
        "a": PHOTO,
        "b": PHOTO,
        "c": PHOTO,
        "fits": MASK,
        "small": MASK[:20],
    }.items():
        Image.fromarray(values).save(f"{name}.png")
    (tmp_path / "labels.csv").write_text(
        "file,mask\na.png,fits.png\nb.png,small.png\nc.png,gone.png"
    )
    done = run("train", "mask", "labels.csv", "-o", "model")
    assert done.exit_code == 1 and not (tmp_path / "model").exists()
    assert "small.png: this mask has 60 by 20" in done.stderr and "gone.png: no such" in done.stderr


def test_polygons_become_interiors_and_borders_and_those_off_the_image_are_named(drawn):
    (chip,), annotations = dataset_of(*drawn, crowns=True, target="oak")
    assert (
        "1 of 33 polygons are off the image" in annotations.notes[0]
        and "33." in annotations.notes[0]
    )
    assert chip.targets[20, [20, 35, 40], PART].tolist() == [INTERIOR, BORDER, 0]
    assert len(chip.boxes) == 16
    # An ash is surely no oak; what is not drawn may be one.
    assert (
        chip.targets[61, 20, PART] == 0
        and chip.targets[61, 20, WEIGHT] > chip.targets[40, 40, WEIGHT]
    )
    with pytest.raises(pc3d.OptionError, match="it has are: Oak, ash"):
        dataset_of(*drawn, target="elm")
    away = write_layer(drawn[1].with_name("b.gpkg"), np.array([shapely.box(0, 0, 9, 9)]))
    with pytest.raises(pc3d.Pc3dError, match="does not overlap"):
        dataset_of(drawn[0], away)


def test_no_pixel_or_site_is_on_both_sides(drawn, tmp_path):
    dataset = dataset_of(*drawn, crowns=True)[0]
    (train,), (test,) = ImageSplit.choose(dataset, 0).apply(dataset)
    np.testing.assert_array_equal(np.hstack([train.rgb, test.rgb]), dataset[0].rgb)
    assert (len(train.boxes), len(test.boxes)) == (24, 8)
    dataset = dataset_of(write_labelled(tmp_path, [bark(seed, (160, 480)) for seed in range(6)]))[0]
    sides = [{chip.site for chip in side} for side in ImageSplit.choose(dataset, 0).apply(dataset)]
    assert not sides[0] & sides[1] and len(sides[0] | sides[1]) == 6


def test_crowns_are_learned_from_an_orthophoto_and_mapped(drawn, run):
    layer = write_layer(
        drawn[0].with_name("b.gpkg"), read_layer(drawn[1], (), ()).shapes, "EPSG:4326"
    )
    done = run("train", "mask", drawn[0], layer, "-o", "model", "--steps", 18)
    assert "as crowns, in cells of 0.1 m" in done.stdout and "spatial block" in done.stdout
    table = pc3d.map(drawn[0], model="model").table
    assert len(table) == 32 and table["area_m2"].median() == pytest.approx(np.pi * 1.8**2, rel=0.3)


@pytest.mark.parametrize("architecture", ["unet++", "deeplabv3+"])
def test_the_other_networks_give_the_same_in_onnx_at_any_size(architecture):
    import onnxruntime
    import torch

    from pc3d.training.encoders import RESNET18
    from pc3d.training.images import network

    config = network.NetworkConfig(RESNET18, architecture, borders=True)
    module = network.SegmentationNetwork(config).eval()
    session = onnxruntime.InferenceSession(network.export_graph(module))
    pictures = stand((96, 160))[0][None]
    expected = network.MaskGraph(module)(torch.from_numpy(pictures)).detach()
    np.testing.assert_allclose(session.run(None, {"pictures": pictures})[0], expected, atol=1e-3)


def test_a_defect_model_learns_to_find_holes_on_other_trunks(tmp_path, run):
    table = write_labelled(tmp_path / "bark", [bark(seed, (128, 512), 64) for seed in range(8)])
    card = pc3d.train("defects", table, "model", classes="hole,crack", steps=50)
    assert card["classes"] == ["hole", "crack"] and card["split"]["how"] == "by site"
    assert card["test"]["boxes"]["f1"] > 0.6 and card["test"]["pixels"]["iou"] > 0.6
    # The stored model has trained for longer than the tested one, so it is checked too.
    unseen = bark(100, (128, 512), 64)
    Image.fromarray(unseen.rgb).save("unseen.png")
    assert "1 photo" in run("inspect", "unseen.png", "--model", "model", "-o", "out").stdout
    boxes = pd.read_csv("out/defects.csv")[["xmin", "ymin", "xmax", "ymax"]].to_numpy()
    assert score_boxes(shapely.bounds(unseen.holes), boxes, 0.5).recall > 0.6


def test_whole_photos_are_told_by_a_corner_and_none_is_a_class(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for n in range(32):
        rgb = bark(n, (120, 160), cell=1000).rgb
        if n % 2:
            rgb[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])][2:14, 2:14] = 255, 130, 10
        write_turned(tmp_path / f"{n:02}.jpg", rgb)
        rows.append(f"{n:02}.jpg,{'fire' if n % 2 else 'none'},{n // 12}")
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,label,site", *rows[:24]]))
    assert pc3d.train("health", table, tmp_path / "model", steps=2)["whole_photos"]
    output = pc3d.classify(tmp_path / "model", sorted(tmp_path.glob("*.jpg"))[24:])
    assert output["label"].tolist() == ["none", "fire"] * 4


@pytest.mark.parametrize(
    "values", [PHOTO * np.uint16(257), PHOTO * np.uint16(16), PHOTO / np.float32(255)]
)
def test_deep_pictures_are_read_and_classified_like_plain_ones(tmp_path, values):
    Image.fromarray(PHOTO).save(plain := tmp_path / "plain.png")
    deep = write_ortho(tmp_path / "deep.tif", values)
    np.testing.assert_allclose(read_photo(deep), read_photo(plain), atol=1)
    assert pc3d.classify("health", [plain, deep])["label"].nunique() == 1
