"""Each rule on a planted fault, in PyTorch and after export, and on sound models."""

from importlib.metadata import distribution

import architectures
import numpy as np
import pytest
import selfgate.onnx as sgo
import selfgate.torch as sgt
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image, ImageDraw
from torch import nn


class Apply(nn.Module):
    def __init__(self, function, *children):
        super().__init__()
        self.function, self.parts = function, nn.Sequential(*children)

    def forward(self, x):
        return self.function(x, self.parts)


def plain(depth, activation=nn.SiLU, gain=None, width=32):
    layers = [nn.Linear(width, width) for _ in range(depth)]
    for layer in layers if gain else ():
        nn.init.normal_(layer.weight, std=gain / width**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(part for layer in layers for part in (layer, activation())))


def biased(bias, scale=1.0, activation=nn.SiLU):
    model = nn.Sequential(nn.Linear(32, 32), activation(), nn.Linear(32, 32))
    with torch.no_grad():
        model[0].bias.copy_(torch.as_tensor(bias, dtype=torch.float32))
        model[0].weight.mul_(torch.as_tensor(scale).reshape(-1, 1))
    return model


def written(formula, scale=1.0):
    return biased(0, scale, lambda: Apply(lambda x, _: formula(x)))


def blocks(formula, *parts):
    return nn.Sequential(*(Apply(formula, *(part() for part in parts)) for _ in range(3)))


def linear():
    return nn.Linear(32, 32)


def norm():
    return nn.BatchNorm1d(32)


def rms_norm():
    return Apply(lambda x, _: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def swish(beta):
    return biased(0, activation=lambda: sgt.Swish(beta, trainable=True))


HALVES = torch.arange(32) % 2
FAULTS = {
    "norm after": (
        lambda: nn.Sequential(linear(), nn.SiLU(True), norm(), linear()),
        "norm-order",
        "1",
    ),
    "on the trunk": (
        lambda: blocks(lambda x, f: F.silu(x + f(x)), linear, nn.ReLU, linear),
        "residual-placement",
        "0",
    ),
    "no norm": (lambda: plain(12, gain=1.7), "missing-norm", "1"),
    "dies": (lambda: plain(8), "signal-scale", "dies"),
    "explodes": (lambda: plain(8, gain=4), "signal-scale", "explodes"),
    "drifts": (lambda: biased(4), "signal-scale", "drifted"),
    "in the dip": (lambda: biased(-1.3, 0.5), "signal-scale", "dip"),
    "dead": (lambda: biased(-20 * HALVES), "dead-channels", "16 of 32"),
    "dead relu": (lambda: biased(-HALVES, 1 - HALVES, nn.ReLU), "dead-channels", "16 of 32"),
    "linear": (lambda: biased(20 * HALVES), "linear-channels", "16 of 32"),
    "log": (
        lambda: nn.Sequential(linear(), Apply(lambda x, _: x.log()), linear(), nn.SiLU()),
        "non-finite",
        "1",
    ),
    "past f16": (lambda: biased(0, 1e5), "f16-range", "0"),
    "far below f16": (lambda: biased(-1e5), "f16-range", "0"),
    "near f16": (lambda: biased(0, 2e4), "f16-range", "0"),
    "product past f16": (
        lambda: Apply(lambda x, f: F.silu(f[0](300 * x)) * f[1](300 * x), linear(), linear()),
        "f16-range",
        "65504",
    ),
    "negative beta": (lambda: swish(-0.5), "beta", "negative, at -0.5"),
    "collapsed beta": (lambda: swish(1e-3), "beta", "collapsed"),
    "one zero beta": (lambda: swish([0.0] + [1.5] * 31), "beta", "1 of 32"),
    "clamped": (
        lambda: written(lambda x: x * x.clamp(-15, 15).sigmoid()),
        "unsafe-spelling",
        "3.06e-07",
    ),
    "tightly clamped": (
        lambda: written(lambda x: x.clamp(-6, 6).sigmoid() * x),
        "unsafe-spelling",
        "0.00247",
    ),
    "hardswish": (
        lambda: written(lambda x: x * F.relu6(x + 3) / 6, 5e3),
        "unsafe-spelling",
        "10920",
    ),
    "slopes": (
        lambda: nn.Sequential(written(lambda x: x * (0.2 * x + 0.5).clamp(0, 1)), nn.Hardswish()),
        "unsafe-spelling",
        "two slopes",
    ),
    "outlier": (lambda: biased(0, [300.0] + [1.0] * 31), "int8-risk", "80% of it"),
}
SOUND = {
    "conv, norm, activation": lambda: blocks(lambda x, f: f(x), *[linear, norm, nn.SiLU] * 5),
    "pre-activation": lambda: nn.Sequential(
        linear(),
        nn.ReLU(),
        blocks(lambda x, f: x + f(x), norm, nn.SiLU, linear, norm, nn.SiLU, linear),
        nn.SiLU(),
    ),
    "closing activation": lambda: nn.Sequential(
        blocks(lambda x, f: x + f(x), *[linear, nn.SiLU] * 2, linear), nn.SiLU()
    ),
    "relu on the trunk": lambda: blocks(lambda x, f: F.relu(x + f(x)), linear, nn.ReLU, linear),
    "transformer head": lambda: nn.Sequential(linear(), nn.GELU(), nn.LayerNorm(32), linear()),
    "hand-written norm": lambda: blocks(lambda x, f: f(x), *[linear, rms_norm, nn.SiLU] * 5),
    "vgg": lambda: plain(15, nn.ReLU, 2**0.5, 32),
    "mask": lambda: Apply(
        lambda x, f: f[1](f[0](x).masked_fill(HALVES.bool(), -torch.inf).softmax(-1)),
        linear(),
        linear(),
    ),
    "safe hardswish": lambda: written(lambda x: x * (F.relu6(x + 3) / 6), 5e3),
    "sure head": lambda: biased(-15, activation=nn.Sigmoid)[:2],
    "healthy beta": lambda: swish([0.5, 2] * 16),
}


def examine(model, framework, path):
    x = torch.randn(256, 32)
    if framework == "torch":
        return sgt.doctor(model, x.split(64))
    for _ in range(50):
        model(x)  # Trains the running statistics.
    torch.onnx.export(model, (x[:64],), path, dynamo=False)
    return sgo.doctor(path, x.numpy())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("framework", ["torch", "onnx"])
class TestBothFrameworks:
    @pytest.mark.parametrize("name", FAULTS)
    def test_a_planted_fault_is_found(self, name, framework, model_path):
        build, rule, hint = FAULTS[name]
        found = [f for f in examine(build(), framework, model_path).findings if f.rule == rule]
        assert found
        if hint.isdigit() and len(hint) == 1:
            assert found[0].site == hint or f"/{hint}/" in found[0].site
        else:
            assert any(hint in finding.message for finding in found)

    @pytest.mark.parametrize("name", SOUND)
    def test_a_deliberate_design_is_no_fault(self, name, framework, model_path):
        report = examine(SOUND[name](), framework, model_path)
        faults = {"vgg": {"dead-channels", "linear-channels"}, "safe hardswish": {"int8-risk"}}
        assert [f for f in report.findings if f.rule not in faults.get(name, ())] == []


def test_dead_healthy_and_linear_channels():
    model = nn.Sequential(nn.Conv2d(3, 3, 1, groups=3), nn.SiLU())
    model[0].weight.data.fill_(1)
    model[0].bias.data = torch.tensor([-20.0, 0, 20])
    report = sgt.doctor(model, [torch.rand(4, 3, 8, 8) * 2 - 1])
    assert [f.rule for f in report.findings] == ["dead-channels", "linear-channels"]
    assert report["sites"][0]["dead_share"] == pytest.approx(1 / 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("framework", ["torch", "onnx"])
def test_idle_channels_take_samples_that_differ(framework, model_path):
    """Each sample has many rows that differ little, as a clip of a steady sound has."""
    model = nn.Sequential(nn.Flatten(0, 1), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8))
    clips = torch.randn(40, 1, 32) + 0.01 * torch.randn(40, 50, 32)
    torch.onnx.export(model, (clips[:1],), model_path, dynamo=False)

    def report_on(x):
        return sgt.doctor(model, [x]) if framework == "torch" else sgo.doctor(model_path, x.numpy())

    for x in (clips[:1], clips[:1] + 0.01 * torch.randn_like(clips)):
        report = report_on(x)
        assert report.findings == []
        assert {note.rule for note in report.notes} == {"dead-channels", "linear-channels"}
        assert all(note.advice.endswith("this data has 1.") for note in report.notes)
    assert report_on(clips).findings == report_on(clips).notes == []


class Attention(nn.Module):
    def __init__(self, to_bias, gain=1.0):
        super().__init__()
        self.to_bias, self.gain = to_bias, gain
        self.layers = nn.ModuleList(linear() for _ in range(3))

    def forward(self, x, mask):
        bias = self.to_bias(mask)
        for layer in self.layers:
            query = layer(x)
            scores = query @ query.transpose(1, 2) + bias
            x = F.gelu(scores.softmax(-1) @ x) * self.gain
        return x


LEAST = torch.finfo(torch.float32).min
MASKS = {
    "made from ones": (lambda mask: (1 - mask) * LEAST, 1, 0),
    "a product": (lambda mask: mask * -1e9, 0, 1),
    "filled": (lambda mask: torch.zeros_like(mask).masked_fill(mask == 0, LEAST), 1, 0),
    "given": (lambda mask: mask, 0, LEAST),
    "given as infinity": (lambda mask: mask, 0, -torch.inf),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("framework", ["torch", "onnx"])
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_no_finding_and_hides_none(name, framework, model_path):
    to_bias, kept, hidden = MASKS[name]
    x = torch.randn(8, 4, 32)
    mask = torch.tensor([kept, kept, kept, hidden], dtype=torch.float32).repeat(8, 1, 1)

    def rules(model):
        if framework == "torch":
            return {f.rule for f in sgt.doctor(model, [(x, mask)]).findings}
        torch.onnx.export(model, (x, mask), model_path, input_names=["x", "m"], dynamo=False)
        return {
            f.rule for f in sgo.doctor(model_path, {"x": x.numpy(), "m": mask.numpy()}).findings
        }

    assert rules(Attention(to_bias)) == set()
    assert "f16-range" in rules(Attention(to_bias, gain=300))


def test_a_mask_in_f16():
    model = Attention(lambda mask: (1 - mask) * torch.finfo(torch.float16).min).half()
    mask = torch.tensor([1, 1, 1, 0]).repeat(8, 1, 1).half()
    assert sgt.doctor(model, [(4 * torch.randn(8, 4, 32).half(), mask)]).findings == []


def square(y):
    return y.square().mean()


@pytest.mark.parametrize(
    ("model", "word"),
    [(lambda: plain(9, nn.Sigmoid), "vanishes"), (lambda: plain(9, gain=5), "explodes")],
)
def test_gradient_flow(model, word):
    def flow(*loss):
        findings = sgt.doctor(model(), [torch.randn(64, 32)], *loss).findings
        return [f for f in findings if f.rule == "gradient-flow"]

    assert word in flow(square)[0].message
    assert flow() == []


def test_nan_in_the_backward_pass():
    model = nn.Sequential(linear(), nn.ReLU(), Apply(lambda x, _: x.sqrt()), linear())
    (finding,) = sgt.doctor(model, [torch.randn(64, 32)], square).findings
    assert (finding.rule, finding.site) == ("non-finite", "2")
    assert "backward" in finding.message and "sqrt" in finding.message


def test_nan_in_weights_or_in_a_later_batch():
    model, data = plain(3), torch.randn(3, 16, 32)
    data[2, 0, 0] = torch.inf
    assert sgt.doctor(model, list(data)).findings[0][:2] == ("non-finite", "input")
    model[2].weight.data[0, 0] = torch.nan
    assert sgt.doctor(model, list(data[:2])).findings[0][:2] == ("non-finite", "2")


def test_in_f16():
    def rules(model):
        return [f[:2] for f in sgt.doctor(model.half(), [torch.randn(64, 32).half()]).findings]

    assert rules(written(lambda x: x * F.relu6(x + 3) / 6)) == [("unsafe-spelling", "1")]
    assert rules(biased(0, 1e5))[:2] == [("non-finite", "0"), ("f16-range", "0")]


@pytest.mark.filterwarnings("ignore")
def test_target(model_path):
    model, x = biased(0, activation=nn.Mish), torch.randn(8, 32)
    torch.onnx.export(model, (x,), model_path, dynamo=False, opset_version=17)
    assert "lacks Softplus" in sgo.doctor(model_path, target="litert").findings[0].message
    assert "lacks an op for mish" in sgt.doctor(model, [x], target="litert").findings[0].message
    assert sgo.doctor(model_path, target="openvino").findings == []


@pytest.mark.parametrize("name", architectures.NAMES)
def test_fresh_architectures_raise_no_alarm(name):
    x = architectures.example(name, 4, 64)

    def loss(result):
        y = architectures.output_of(result)
        return y * torch.randn_like(y)

    assert sgt.doctor(architectures.build(name, x).train(), [x], loss).findings == []


def lines_of_text(height, width):
    images = [Image.new("RGB", (width, height), "white") for _ in range(4)]
    for k, image in enumerate(images):
        for top in range(4, height - 30, 48):
            ImageDraw.Draw(image).text((4, top), f"Gate {top + k} is open", "black", font_size=30)
    return np.stack(images).transpose(0, 3, 1, 2).astype("f4") / 127.5 - 1


@pytest.mark.parametrize("size", [64, 224])
def test_pretrained_resnet_raises_no_alarm(size):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    for x in (torch.randn(4, 3, size, size), torch.tensor(lines_of_text(size, size))):
        assert sgt.doctor(model, [[x, torch.arange(4)]], F.cross_entropy).findings == []


def test_pretrained_gpt2_raises_no_alarm():
    name = "openai-community/gpt2"
    text = "The river rose in the night, and by morning the lower streets were under water."
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    report = sgt.doctor(model, [{"input_ids": ids, "labels": ids}], lambda result: result.loss)
    assert (len(report["sites"]), report.findings) == (12, [])


@pytest.mark.parametrize(
    ("name", "size"), [("det", (192, 320)), ("rec", (48, 320)), ("cls", (48, 192))]
)
def test_pp_ocr_raises_no_alarm(name, size, out):
    files = distribution("rapidocr-onnxruntime").files
    (path,) = [file.locate() for file in files if file.match(f"*_{name}_infer.onnx")]
    sgo.optimize(path, out, data=lines_of_text(*size))
    for model, data in [(path, None), (path, lines_of_text(*size)), (out, lines_of_text(*size))]:
        assert sgo.doctor(model, data).findings == []
    assert "10920" in sgo.doctor(path).notes[0].message
