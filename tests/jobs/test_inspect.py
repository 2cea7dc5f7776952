import re

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from rasterio.features import rasterize
from shapely import affinity

import pc3d
from tests.pictures import defect_model, write_turned
from tools.bark import bark, write_video

OVAL = affinity.rotate(affinity.scale(shapely.Point(100, 150).buffer(30), 0.6), 25)
BEND = shapely.LineString([(200, 330), (243, 391), (202, 450)])
CRACK = BEND.buffer(4, cap_style="flat")
ROUND = shapely.Point(90, 600).buffer(20)


def trunk(seed=0, shapes=(OVAL, CRACK, ROUND)):
    sound = bark(seed, (720, 320), cell=1000).rgb.clip(75)
    return sound * (1 - rasterize(shapes, sound.shape[:2], dtype="uint8"))[..., None]


@pytest.fixture
def model(tmp_path):
    return defect_model(tmp_path / "model")


def test_sizes_follow_the_camera(model, tmp_path):
    photo = write_turned(tmp_path / "a.png", trunk())
    defects = pc3d.inspect(photo, tmp_path / "out", model=model, distance=0.72, fov=90).defects
    # The longer side spans 1,440 mm, so a pixel is 2 mm.
    assert defects["area_mm2"].tolist() == pytest.approx(
        4 * np.r_[OVAL.area, 8 * BEND.length, ROUND.area], rel=0.02
    )
    assert defects["length_mm"].tolist() == pytest.approx([120, 2 * BEND.length, 80], rel=0.03)
    assert defects["width_mm"].tolist() == pytest.approx([72, 16, 80], abs=2.5)
    assert defects.loc[2, ["xmin", "ymin", "xmax", "ymax"]].tolist() == [70, 580, 110, 620]
    assert Image.open(tmp_path / "out" / defects["picture"][0]).size == (320, 720)
    plain = pc3d.inspect(photo, model=model).defects
    assert plain["area_mm2"].isna().all() and plain["area_px"].equals(defects["area_px"])


def test_a_defect_in_many_frames_is_one_row_of_its_whole_size(model, tmp_path):
    video = write_video(tmp_path / "pan.mp4", trunk(), 240, 12)
    result = pc3d.inspect(video, tmp_path / "out", model=model)
    defects = result.defects
    assert result.run["counts"] == {"photos": 0, "frames": 41, "defects": 3}
    assert defects["area_px"].tolist() == pytest.approx(
        [OVAL.area, 8 * BEND.length, ROUND.area], rel=0.05
    )
    assert (defects["frames"] >= 10).all() and not defects["at_edge"].any()
    assert all((tmp_path / "out" / name).exists() for name in defects["picture"])


def test_a_defect_that_comes_back_is_known_and_a_flicker_is_not_one(model, tmp_path):
    writer = cv2.VideoWriter(
        str(video := tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 240)
    )
    whole = trunk(shapes=[OVAL])
    for index, top in enumerate([*range(0, 300, 20), *range(300, 0, -20)]):
        frame = whole[top : top + 240, :, ::-1].copy()
        if index == 7:
            frame[100:120, 250:270] = 0
        writer.write(frame)
    writer.release()
    result = pc3d.inspect(video, model=model)
    assert len(result.defects) == 1 and "left out" in result.run["notes"][-1]


def test_photos_share_a_row_only_if_they_show_the_same_bark(model, tmp_path):
    for name, rgb in {"a": trunk()[:300], "b": trunk()[20:320], "c": trunk(1)[20:320]}.items():
        Image.fromarray(rgb).save(tmp_path / f"{name}.png")
    assert pc3d.inspect(tmp_path, model=model).defects["frames"].tolist() == [2, 1]
    assert len(pc3d.inspect(tmp_path, model=model, separate=True).defects) == 3


def test_what_cannot_be_read_is_named_and_the_rest_is_kept(model, tmp_path, run):
    (folder := tmp_path / "trunks").mkdir()
    Image.fromarray(trunk()).save(folder / "good.png")
    (folder / "cut.png").write_bytes((folder / "good.png").read_bytes()[:9000])
    (folder / "empty.mp4").touch()
    content = bytearray(write_video(folder / "pan.avi", trunk(), 240, 24, "MJPG").read_bytes())
    starts = [match.start() for match in re.finditer(b"\xff\xd8\xff", content)]
    content[starts[4] : starts[5] - 16] = bytes(starts[5] - 16 - starts[4])
    (folder / "pan.avi").write_bytes(content[: starts[15] - 8])
    done = run("inspect", folder, "--model", model)
    assert done.exit_code == 1
    for words in "cut.png: not a picture", "empty.mp4: not a video", "frames, 5, 16 to 21 cannot":
        assert words in done.stdout
    assert (
        len(pd.read_csv("trunks_defects/defects.csv").query("file.str.endswith('good.png')")) == 3
    )


def test_sound_bark_gives_an_empty_table(model, tmp_path, run):
    Image.fromarray(trunk().clip(75)).save("a.jpg")
    Image.new("RGB", (320, 240)).save("lens cap.jpg")
    assert "none" in run("inspect", "a.jpg", "lens cap.jpg", "--model", model).stdout
    assert "area_mm2" in (table := pd.read_csv("a_defects/defects.csv")) and table.empty
    done = run("inspect", "a.jpg", "--model", model, "--distance", 1)
    assert done.exit_code == 2 and "--fov" in done.stderr
