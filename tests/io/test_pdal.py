"""These run in the environment that `make test-pdal` makes."""

import json

import laspy
import numpy as np
import pytest

import pc3d
from tests.helpers import TREES, cones, write_las

pdal = pytest.importorskip("pdal")


def check_trees(source, folder, count=5):
    result = pc3d.segment(source, folder / "out")
    heights = np.sort(result.trees["height_m"])
    np.testing.assert_allclose(heights, np.sort(TREES[:count, 2]), atol=0.2)
    assert len(laspy.read(folder / "out/points.laz")) == len(result.labels)
    return result


@pytest.mark.parametrize(
    ("name", "writer"),
    [
        ("a.e57", {"type": "writers.e57", "double_precision": True}),
        ("a.bpf", {"type": "writers.bpf", "coord_id": 32}),
        ("a.copc.laz", {"type": "writers.copc", "forward": "all"}),
    ],
)
def test_what_pdal_writes(plot, tmp_path, name, writer):
    path = tmp_path / name
    pdal.Pipeline(json.dumps([str(plot), writer | {"filename": str(path)}])).execute()
    result = check_trees(path, tmp_path)
    assert name == "a.e57" or result.crs.to_epsg() == 32632
    for size in 30, path.stat().st_size // 2:
        (cut := tmp_path / f"cut {name}").write_bytes(path.read_bytes()[:size])
        with pytest.raises(pc3d.Pc3dError, match="cut a"):
            pc3d.segment(cut)


def test_ept(tmp_path):
    xyz, folder = cones()[0], tmp_path / "cloud"
    for part in "data", "hierarchy":
        (folder / f"ept-{part}").mkdir(parents=True)
    write_las(folder / "ept-data/0-0-0-0.laz", xyz)
    (folder / "ept-hierarchy/0-0-0-0.json").write_text(json.dumps({"0-0-0-0": len(xyz)}))
    bounds = [*xyz.min(0) - 1, *xyz.min(0) + 60]
    axes = zip("XYZ", xyz[0] // 1, strict=True)
    schema = [
        {"name": a, "type": "signed", "size": 4, "scale": 0.001, "offset": o} for a, o in axes
    ]
    metadata = {"bounds": bounds, "boundsConforming": bounds, "points": len(xyz), "span": 128}
    metadata |= {
        "dataType": "laszip",
        "hierarchyType": "json",
        "schema": schema,
        "version": "1.0.0",
    }
    metadata["srs"] = {"authority": "EPSG", "horizontal": "32632"}
    (folder / "ept.json").write_text(json.dumps(metadata))
    assert check_trees(folder, tmp_path).crs.to_epsg() == 32632


@pytest.mark.parametrize("unstreamable", [[], [{"type": "filters.sort", "dimension": "Z"}]])
def test_a_pipeline_is_run_without_its_writer(plot, tmp_path, unstreamable):
    stages = [
        plot.name,
        {"type": "filters.range", "limits": "Y[:5400020]"},
        *unstreamable,
        {"type": "filters.reprojection", "out_srs": "EPSG:4326"},
        str(tmp_path / "written.laz"),
    ]
    (path := tmp_path / "job.json").write_text(json.dumps({"pipeline": stages}))
    assert check_trees(path, tmp_path, 3).crs.to_epsg() == 4326
    assert not (tmp_path / "written.laz").exists()


@pytest.mark.parametrize(
    "text", ["{", '{"a": 1}', '["missing.laz"]', '[{"type": "filters.magic"}]']
)
def test_a_faulty_pipeline_is_named(tmp_path, text):
    (path := tmp_path / "job.json").write_text(text)
    with pytest.raises(pc3d.Pc3dError, match=r"job\.json"):
        pc3d.segment(path)
