"""Files that an earlier release wrote still open, and give the outputs that they gave."""

from pathlib import Path

import numpy as np
import pytest
import selfgate.torch as sgt
import torch
from onnx_models import ops
from selfgate.onnx import swap
from torch import nn
from torch.testing import assert_close

STORED = Path(__file__).parents[1] / "stored"
OUTPUTS = {name: torch.from_numpy(x) for name, x in np.load(STORED / "outputs.npz").items()}


@pytest.fixture
def nets(monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    import stored_nets

    return stored_nets


def unpickled(name):
    return torch.load(STORED / f"{name}.pt", weights_only=False)


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("name", ["accelerated", "swapped", "modules"])
def test_a_pickle(name, gradients, nets):
    with torch.set_grad_enabled(gradients):
        assert_close(unpickled(name)(OUTPUTS["x"]), OUTPUTS[name])


def test_the_state_dict():
    model = nn.Sequential(
        sgt.BatchNormAct(4, "hardswish"),
        sgt.Swish(trainable=True, channels=4),
        sgt.Activation("leaky_relu", slope=0.1),
        sgt.GELU("tanh"),
        sgt.SwiGLU(dim=1),
    )
    model.load_state_dict(torch.load(STORED / "modules_state.pt"))
    assert_close(model.eval()(OUTPUTS["x"]), OUTPUTS["modules"])


def test_an_old_swap_moves_to_the_new_file(nets, tmp_path):
    old, x, path = unpickled("swapped"), OUTPUTS["x"], tmp_path / "swap.pt"
    for unrecorded in (old, sgt.swap(old, x, "relu", where="3")):
        with pytest.raises(ValueError, match="Swap a fresh model the same way"):
            sgt.save(unrecorded, path)
    again = sgt.swap(nets.net(), x, "hardswish")
    again.load_state_dict(old.state_dict())
    sgt.save(again, path)
    assert_close(sgt.load(nets.net(), path).eval()(x), OUTPUTS["swapped"])


def test_the_target_file(model_path, out):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Mish())
    torch.onnx.export(model, (OUTPUTS["x"],), model_path, dynamo=False, opset_version=12)
    swap(model_path, out, "silu", plain=True, target=STORED / "target.json")
    assert sorted(ops(out)) == ["Conv", "Mul", "Sigmoid"]
