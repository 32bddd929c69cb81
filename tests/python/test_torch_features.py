"""The PyTorch features that custom kernels tend to break."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 1)
        self.norm = sgt.BatchNormAct(8, "hardswish")
        self.swish = sgt.Swish(1.3, trainable=True, channels=8)
        self.each = nn.ModuleList(sgt.Activation(name) for name in sg.activations())
        self.gate = sgt.SwiGLU(dim=1)

    def forward(self, x):
        x = self.swish(self.norm(self.conv(x)))
        x = sum(f(x) for f in self.each) / 8 + sgt.silu(x - 1, inplace=True) + sgt.swish(x, 1.702)
        return self.gate(sgt.gated("h-swish", x, sgt.forward("leaky_relu", x - 1, slope=0.3)))


@pytest.fixture
def model():
    return Everything()


@pytest.fixture
def x():
    return torch.randn(2, 3, 4, 4)


def gradients(model, output):
    return torch.autograd.grad(output.square().mean(), list(model.parameters()))


def test_compile(model, x):
    compiled = torch.compile(model, fullgraph=True)
    assert_close(gradients(model, compiled(x)), gradients(model, model(x)), atol=1e-4, rtol=1e-4)


def test_jvp_also_compiled():
    def slope(x):
        return torch.func.jvp(sgt.silu, (x,), (torch.ones(()),))[1]

    assert slope(torch.zeros(())) == 0.5
    assert torch.compile(slope, fullgraph=True, backend="aot_eager")(torch.zeros(())) == 0.5


def test_per_sample_gradients(model, x):
    def loss(sample):
        return model.eval()(sample[None]).sum()

    batched = torch.func.vmap(torch.func.grad(loss))(x)
    assert_close(
        batched, torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0], atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_gradient(model, x, strict):
    exported = torch.export.export(model.eval(), (x,), strict=strict).module()
    x = torch.randn_like(x).requires_grad_()
    assert_close(
        *(torch.autograd.grad(m(x).sum(), x) for m in (exported, model)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(model, x, dynamo, tmp_path):
    path = tmp_path / "model.onnx"
    torch.onnx.export(model.eval(), (x,), path, dynamo=dynamo, input_names=["x"])
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    x = torch.randn_like(x)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), model(x), atol=1e-4, rtol=1e-4)


def test_symbolic_trace(model, x):
    assert_close(torch.fx.symbolic_trace(model.eval())(x), model(x), atol=1e-4, rtol=1e-4)


def test_autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        y = model(x)
    assert y.dtype == torch.bfloat16
    low, full = (
        nn.utils.parameters_to_vector(gradients(model, out)) for out in (y.float(), model(x))
    )
    assert (low - full).norm() < 0.1 * full.norm()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(model, x, reentrant):
    checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).square().mean().backward()
    assert_close([p.grad for p in model.parameters()], list(gradients(model, model(x))))


def test_inference_mode_meta_and_default_device(model, x):
    wanted = model.eval()(x)
    with torch.inference_mode():
        assert_close(model(x), wanted)
    with torch.device("meta"):
        assert sgt.gelu(torch.tensor(-6.0, device="cpu")) < 0  # Only the kernel keeps this tail.
        assert Everything()(x.to("meta")).shape == wanted.shape


def test_pickling(model, x):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for same in (torch.load(file, weights_only=False), copy.deepcopy(model)):
        assert torch.equal(same(x), model(x))


def test_sync_batchnorm_conversion_keeps_the_activation(model, x):
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert isinstance(converted.norm, nn.SyncBatchNorm)
    assert_close(converted(x), model(x))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_runs_on_pytorchs_threads():
    code = """
import os, torch, selfgate.torch as sgt
torch.set_num_threads(2)
x = torch.ones(1 << 22).sin()
before = len(os.listdir("/proc/self/task"))
sgt.silu(x)
print(len(os.listdir("/proc/self/task")) - before)"""
    environment = os.environ | {"SELFGATE_NUM_THREADS": "4"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"0\n"


def test_threads_change_no_bit():
    block, x = sgt.BatchNormAct(8), torch.randn(8, 8, 48, 48)
    alone = gradients(block, sgt.mish(block(x))[0])
    torch.set_num_threads(2)
    assert_close(gradients(block, sgt.mish(block(x))[0]), alone, atol=0, rtol=0)


def one_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    swish = sgt.Swish(trainable=True)
    parallel = nn.parallel.DistributedDataParallel(swish)
    parallel(torch.full((3,), rank + 1.0)).sum().backward()
    torch.save(swish.beta.grad, Path(folder, str(rank)))
    dist.destroy_process_group()


def test_distributed_ranks_share_the_gradient_of_beta(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    x = torch.tensor([1.0, 2.0])
    wanted = 3 * (x * x * x.sigmoid() * (-x).sigmoid()).mean()
    assert_close([torch.load(tmp_path / rank) for rank in "01"], [wanted, wanted])


def cnn(ours):
    def block(channels):
        if ours:
            return sgt.BatchNormAct(channels, "silu")
        return nn.Sequential(nn.BatchNorm2d(channels), nn.SiLU())

    last = (sgt if ours else nn).Mish(inplace=True)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        block(8),
        nn.Conv2d(8, 8, 3),
        block(8),
        nn.Flatten(),
        nn.Linear(128, 16),
        last,
        nn.Linear(16, 4),
    )


class PlainSwiGLU(nn.Module):
    def forward(self, x):
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up


def gated_mlp(ours):
    gate, gelu = (sgt.SwiGLU(), sgt.GELU()) if ours else (PlainSwiGLU(), nn.GELU())
    return nn.Sequential(
        nn.Flatten(), nn.Linear(192, 64), gate, nn.Linear(32, 32), gelu, nn.Linear(32, 4)
    )


@pytest.mark.parametrize("build", [cnn, gated_mlp])
def test_training_follows_pytorch_step_by_step(build):
    def losses(ours):
        torch.manual_seed(1)
        net = build(ours)
        images, labels = torch.randn(64, 3, 8, 8), torch.randint(4, (64,))
        optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9)
        for _ in range(40):
            loss = F.cross_entropy(net(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    got = list(losses(True))
    assert got == pytest.approx(list(losses(False)), rel=1e-3)
    assert got[-1] < got[0] / 4


def test_the_example_learns():
    example = Path(__file__).parents[2] / "examples/train_fashion.py"
    command = [
        sys.executable,
        example,
        "--activation",
        "h-swish",
        "--epochs",
        "1",
        "--images",
        "6000",
    ]
    assert float(subprocess.check_output(command).split()[-1].rstrip(b"%")) > 60
