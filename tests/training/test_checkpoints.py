import pytest

import pc3d

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
loop = pytest.importorskip("pc3d.training.loop")

SCHEDULE = loop.Schedule(1, 1, 0.1)


@pytest.mark.parametrize("metadata", ["cut", None, {}, {"identity": f"same {SCHEDULE}"}])
def test_a_damaged_checkpoint_is_named(tmp_path, metadata):
    path = tmp_path / "network.safetensors"
    if metadata == "cut":
        path.write_bytes(b"cut")
    else:
        safetensors.save_file({"model/other": torch.zeros(1)}, path, metadata)
    with pytest.raises(pc3d.Pc3dError, match=r"network\.safetensors: this checkpoint is damaged"):
        loop.fit(torch.nn.Linear(1, 1), dict, SCHEDULE, path, "same")
