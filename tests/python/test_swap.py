"""`swap` on ONNX files and PyTorch models, and `quantize`."""

import io
import json
from functools import partial

import numpy as np
import onnx
import pytest
import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from onnx_models import ops, run, write
from selfgate import repair
from selfgate._core.adapters import Statistics, best_range, image_of
from selfgate.onnx import inspect, quantize, swap
from selfgate.weights import Weights
from test_torch_accelerate import Net
from torch import nn
from torch.testing import assert_close


def block(inputs, outputs, size, **options):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1), nn.SiLU())


class Network(nn.Module):
    """Grouped and depthwise convolutions, a residual, a concatenation and squeeze-excite."""

    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = block(3, 16, 3, stride=2), block(16, 16, 3, groups=16)
        self.grouped, self.join = block(16, 16, 1, groups=2), block(32, 24, 1)
        self.excite = nn.Sequential(
            nn.Conv2d(16, 4, 1), nn.SiLU(), nn.Conv2d(4, 16, 1), nn.Sigmoid()
        )
        self.head = nn.Linear(24, 5)

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(x)
        y = x + self.grouped(y * self.excite(y.mean((2, 3), keepdim=True)))
        return self.head(F.adaptive_avg_pool2d(self.join(torch.cat([x, y], 1)), 1).flatten(1))


@pytest.fixture
def images():
    return F.interpolate(torch.randn(200, 3, 2, 2), 12, mode="bilinear")


@pytest.fixture
def network(images):
    model = Network()
    model(images)
    return model.eval()


@pytest.fixture
def exported(network, images, model_path):
    torch.onnx.export(
        network, (images[:1],), model_path, dynamo=False, input_names=["x"], opset_version=12
    )
    return model_path


def sqnr(report, kind, key="swap"):
    return next(row["sqnr_db"] for row in report["outputs"] if row[key] == kind)


def measured_sqnr(wanted, got):
    wanted, got = wanted.detach().double(), got.detach().double()
    return float(20 * (wanted.norm() / (got - wanted).norm()).log10())


def run_file(path, images):
    return torch.from_numpy(np.concatenate([run(path, x=x[None].numpy())[0] for x in images]))


def weights_of(model):
    return {key: x for key, x in model.state_dict().items() if "selfgate_swapped_to" not in key}


def kinds(model, x):
    return [site.activation for site in sgt.inspect(model, x)]


@pytest.mark.parametrize("chunk_bytes", [repair.CHUNK_BYTES, 100_000])
@pytest.mark.parametrize("to", ["relu", "hardswish"])
def test_repair_in_both_frameworks(to, chunk_bytes, network, exported, images, out, monkeypatch):
    monkeypatch.setattr(repair, "CHUNK_BYTES", chunk_bytes)
    swap(exported, out, to, plain=True)
    plain_ops = ops(out)
    report = swap(exported, out, to, images.numpy())
    assert ops(out) == plain_ops
    assert sorted(site["activation"] for site in inspect(out)["sites"]) == [to] * 5 + ["sigmoid"]
    swapped = sgt.swap(network, images[:1], to, iter(images.split(7)))
    assert kinds(network, images).count("silu") == 5
    assert list(weights_of(swapped)) == list(network.state_dict())
    assert len(swapped.state_dict()) == len(network.state_dict()) + 5
    for each in (report, sgt.swap_report(swapped)):
        assert sqnr(each, "repaired") > sqnr(each, "plain") + 6
    # What was written is what was measured.
    x = images[4::5]
    for y, each in ((run_file(out, x), report), (swapped(x), sgt.swap_report(swapped))):
        assert measured_sqnr(network(x), y) == pytest.approx(sqnr(each, "repaired"), abs=0.01)


@pytest.mark.parametrize(
    "options", [{"padding": 2, "dilation": 2, "stride": 2}, {"padding": "same"}, {"groups": 2}]
)
def test_patches_reproduce_the_convolution(options):
    conv, x = nn.Conv2d(4, 6, (2, 3), bias=False, **options), torch.randn(2, 4, 7, 8)
    y = conv(x).detach().numpy()
    padding = "upper" if conv.padding == "same" else conv.padding
    layer = repair.Layer(Weights(y, y), False, (2, 3), conv.stride, conv.dilation, padding)
    positions = np.arange(y.size // 6)
    patches = layer.columns(x.numpy(), positions, y.shape[2:]).reshape(
        conv.groups, -1, len(positions)
    )
    product = conv.weight.detach().numpy().reshape(conv.groups, 6 // conv.groups, -1) @ patches
    np.testing.assert_allclose(product.reshape(6, -1), layer.columns(y, positions), atol=1e-5)


def test_choosing_sites(network, images):
    def chosen(where, to="hardswish"):
        return [
            row["to"][0] + row["name"]
            for row in sgt.swap_report(sgt.swap(network, images, to, where=where))["sites"]
        ]

    assert (
        chosen("stem")
        == chosen(["stem.2"])
        == chosen(lambda site: "stem" in site.name)
        == ["hstem.2"]
    )
    assert chosen("sigmoid", "hardsigmoid") == ["hexcite.3"]
    assert chosen("late") == ["hstem.2", "rdepthwise.2", "hexcite.1", "hgrouped.2", "hjoin.2"]
    for where in ("mish", "nowhere", lambda site: False):
        with pytest.raises(ValueError, match=r"no .*site"):
            chosen(where)


@pytest.mark.parametrize("framework", ["onnx", "torch"])
def test_a_budget_limits_the_swap(framework, network, exported, images, out):
    def swapped(**options):
        if framework == "onnx":
            return swap(exported, out, "relu", images.numpy(), **options), partial(run_file, out)
        model = sgt.swap(network, images[:1], "relu", [images], **options)
        return sgt.swap_report(model), model

    budget_db = sqnr(swapped()[0], "repaired") + 2.5
    report, model = swapped(budget=10 ** (-budget_db / 20))
    assert 0 < len(report["sites"]) < 5
    assert sqnr(report, report["kept"]) >= budget_db
    unseen = F.interpolate(torch.randn(400, 3, 2, 2), 12, mode="bilinear")
    assert measured_sqnr(network(unseen), model(unseen)) >= budget_db


def test_a_repair_that_does_worse_is_dropped(network, images):
    """The held-back fifth is unlike the rest, which all lies where the two functions agree."""
    model = nn.Sequential(nn.Linear(1, 1), nn.SiLU(), nn.Linear(1, 1))
    for layer in model[::2]:
        nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
    x = torch.rand(100, 1) - 2
    x[4::5] += 50
    swapped = sgt.swap(model, x, "relu", [x])
    assert sgt.swap_report(swapped)["kept"] == "plain"
    assert_close(weights_of(swapped), model.state_dict())


def test_a_data_loader_with_labels(network, images):
    dataset = torch.utils.data.TensorDataset(images, torch.zeros(len(images)))
    swapped = sgt.swap(network, images[:1], "relu", torch.utils.data.DataLoader(dataset, 16))
    assert_close(swapped.state_dict(), sgt.swap(network, images[:1], "relu", [images]).state_dict())


def test_distillation_improves_on_the_repair(network, images):
    swapped = sgt.swap(network, images[:1], "relu", [images], distill_steps=150)
    report, x = sgt.swap_report(swapped), images[4::5]
    assert report["kept"] == "distilled"
    assert sqnr(report, "distilled") > sqnr(report, "repaired") + 0.5
    assert measured_sqnr(network(x), swapped(x)) == pytest.approx(
        sqnr(report, "distilled"), abs=0.01
    )


@pytest.mark.parametrize("steps", [1, 2, 9, 10])
def test_a_few_steps_of_distillation(steps, network, images):
    frozen = network.requires_grad_(False)
    swapped = sgt.swap(frozen, images[:1], "relu", [images[:40]], distill_steps=steps)
    report = sgt.swap_report(swapped)
    assert 0 < abs(sqnr(report, "distilled") - sqnr(report, "repaired")) < 10
    assert not any(each.requires_grad for each in swapped.parameters())


def test_the_reported_half_does_not_choose_the_distillation():
    """Without a layer to repair, distillation moves the offset. That helps on the fitted samples
    and the choosing half, and hurts on the reported half, where the functions agree."""
    model = Net(lambda m, x: m.act(x) + m.offset, act=nn.SiLU(), offset=nn.Parameter(torch.ones(1)))
    x = torch.rand(200, 1) / 4 - 1.5
    x[9::10] += 10
    report = sgt.swap_report(sgt.swap(model, x, "relu", [x], budget=0.9, distill_steps=50))
    assert sqnr(report, "distilled") < sqnr(report, "plain")
    assert report["kept"] == "distilled"


class ThreeWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.linear = nn.SiLU(), nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(F.silu(self.linear(self.act(x))))
        return y * torch.sigmoid(y)


def test_every_kind_of_site_stays_swapped():
    model, x = ThreeWays(), torch.randn(3, 4)
    file = io.BytesIO()
    torch.save(sgt.swap(sgt.accelerate(model, torch.randn(2000, 4)), x, "gelu"), file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert type(loaded.act) is nn.GELU
    loaded.linear.register_forward_hook(lambda *_: None)
    wanted = F.gelu(model.linear(F.gelu(model.linear(F.gelu(x)))))
    for each in (
        loaded,
        torch.compile(loaded, fullgraph=True, backend="aot_eager"),
        torch.export.export(loaded, (x,)).module(),
    ):
        assert_close(each(x), wanted)
    assert kinds(loaded, x) == ["gelu"] * 3
    assert kinds(sgt.swap(loaded, x, "mish"), x) == ["mish"] * 3


def test_one_of_two_uses_of_an_object():
    model, x = Net(lambda m, x: m.act(m.act(x).flip(0)), act=nn.SiLU()), torch.randn(5)
    assert_close(sgt.swap(model, x, "relu", where="act:1")(x), F.relu(F.silu(x).flip(0)))


@pytest.mark.parametrize("activation", ["relu", nn.ReLU()])
def test_a_transformer_leaves_its_fast_path(activation):
    layer, x = (
        nn.TransformerEncoderLayer(8, 2, activation=activation, batch_first=True),
        torch.randn(2, 3, 8),
    )
    swapped = sgt.swap(layer.eval(), x, "silu", where="relu")
    wanted = swapped(x)
    with torch.no_grad():
        assert_close(swapped(x), wanted)
    assert not torch.allclose(wanted, layer(x), atol=1e-3)


def test_a_site_that_cannot_be_swapped_raises():
    with pytest.raises(ValueError, match="control flow"):
        sgt.swap(Net(lambda m, x: F.silu(x).flip(0) if x.sum() > 0 else x), torch.ones(2), "relu")


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda x: x[:9], "9 samples"), (torch.ones_like, "constant"), (torch.log, "NaN or infinity")],
)
def test_bad_data(change, words, network, exported, images, out):
    data = change(images)
    for call in (
        lambda: swap(exported, out, "relu", data.numpy()),
        lambda: quantize(exported, out, data.numpy()),
        lambda: sgt.swap(network, images, "relu", [data]),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    assert not out.exists()


def test_the_commands(cli, exported, images, out, tmp_path):
    np.save(tmp_path / "data", images.numpy())
    common = (exported, "-o", out, "--data", tmp_path / "data.npy")
    assert "needs --data" in cli("swap", exported, "-o", out, "--to", "relu", status=2).stderr
    assert "did you mean 'relu'" in cli("swap", *common, "--to", "rellu", status=2).stderr
    assert "hurt most" in cli("swap", *common, "--to", "hardswish", "--target", "litert").stdout
    assert "HardSwish" in ops(out)
    report = json.loads(cli("quantize", *common, "--json").stdout)
    assert sqnr(report, "selfgate", "model") > 20
    assert {"float", "selfgate", "quantizer's defaults"} <= set(report["milliseconds"])
    assert "layers are INT8" in cli("quantize", *common).stdout


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt", "litert", "rknn"])
def test_no_pair_goes_inside_a_fused_activation(target, exported, images, out):
    quantize(exported, out, images.numpy(), 0.5, target)
    onnx.checker.check_model(out)
    inside = {
        site["quantized"]
        for site in inspect(out, run=False)["sites"]
        if site["activation"] == "silu"
    }
    assert inside == {target in ("onnxruntime", "litert")}


def test_the_layer_that_hurts_stays_in_float(model_path, out, rng):
    """The second layer's input has one channel a thousand times the others, which it ignores."""
    w1, w2, w3 = rng.normal(size=(3, 8, 8))
    w1[:, 0] *= 1000
    w2[0] = 0
    body = "a = Gemm(x, w3) r = Relu(a) b = Gemm(r, w1) y = Gemm(b, w2)"
    write(model_path, body, "float[N,8] x", "float[N,8] y", w1=w1, w2=w2, w3=w3)
    report = quantize(model_path, out, rng.normal(size=(100, 8)))
    assert report["float_layers"] == ["b", "y"]
    assert sqnr(report, "selfgate", "model") > 20


def test_ranges(rng):
    assert image_of(sg.Activation("silu"), -8, 1) == pytest.approx((-0.27846, 0.73106), abs=1e-5)
    histogram = Statistics(histogram=True)
    histogram.add(rng.normal(-10, 10, 100_000).astype("f4"))
    assert best_range(histogram, None, False)[0] < -40
    assert best_range(histogram, sg.Activation("hardswish"), False)[0] == pytest.approx(-3, abs=0.4)
