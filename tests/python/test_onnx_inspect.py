"""Finding activations, however they are spelled."""

import json

import numpy as np
import pytest
import selfgate as sg
import torch
from onnx_models import write
from onnxruntime import quantization
from selfgate.onnx import inspect, optimize
from torch import nn

K = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6}
TANH_GELU = """a = Pow(x, three) b = Mul(a, k) c = Add(x, b) d = Mul(c, root) t = Tanh(d)
    e = Add(t, one) f = Mul(half, x) y = Mul(f, e)"""


def found(path, **options):
    return [
        str(sg.Activation(s["activation"], **s["parameters"])) + "~" * bool(s["wrapper"])
        for s in inspect(path, run=False, **options)["sites"]
    ]


@pytest.mark.parametrize(
    ("body", "constants", "wanted"),
    [
        ("n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(x, d)", {}, ["silu"]),
        ("e = Exp(x) d = Add(e, one) s = Div(e, d) y = Mul(s, x)", {}, ["silu"]),
        ("h = Mul(x, half) t = Tanh(h) p = Mul(h, t) y = Add(h, p)", {}, ["silu"]),
        ("b = Mul(k, x) s = Sigmoid(b) y = Mul(x, s)", {"k": 1.702}, ["swish(beta=1.702)"]),
        ("b = Mul(k, x) s = Sigmoid(b) y = Mul(x, s)", {"k": -0.5}, ["swish(beta=-0.5)"]),
        ("a = Mul(x, two) s = Sigmoid(a) b = Mul(s, two) y = Sub(b, one)", {}, ["tanh"]),
        ("e = Exp(x) a = Add(e, one) y = Log(a)", {}, ["softplus"]),
        ("e = Exp(x) a = Add(e, one) l = Log(a) t = Tanh(l) y = Mul(x, t)", {}, ["mish"]),
        (
            "r = Sqrt(two) a = Div(x, r) e = Erf(a) b = Add(one, e) c = Mul(x, b) y = Div(c, two)",
            {},
            ["gelu"],
        ),
        (TANH_GELU, {"k": 0.044715, "root": 0.797885}, ["gelu_tanh"]),
        ("r = Relu(x) y = Min(r, six)", {}, ["relu6"]),
        ("a = Add(x, three) r = Relu(a) m = Min(r, six) y = Div(m, six)", {}, ["hardsigmoid"]),
        (
            "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
            {},
            ["hardswish"],
        ),
        ("y = HardSigmoid(x)", {}, ["hardsigmoid(slope=0.2)"]),
        ("a = Mul(x, k) y = Max(a, x)", {"k": 0.1}, ["leaky_relu(slope=0.1)"]),
        ("p = Greater(x, zero) y = Where(p, x, zero)", {}, ["relu"]),
        ("s = Sigmoid(x) a = Mul(x, s) t = Sigmoid(a) y = Mul(a, t)", {}, ["silu", "silu"]),
        # Near misses.
        ("h = HardSigmoid(x) y = Mul(x, h)", {}, ["hardswish~"]),
        (TANH_GELU, {"k": 0.045, "root": 0.797885}, ["tanh"]),
        (
            "c = Clip(x, low, high) s = Sigmoid(c) y = Mul(x, s)",
            {"low": -15, "high": 15},
            ["sigmoid"],
        ),
        ("s = Sigmoid(x) m = Mul(x, s) y = Min(m, k)", {"k": 1e9}, ["silu"]),
        (
            "s = Sigmoid(x) m = Mul(x, s) p = Greater(x, a) q = Less(x, b) w = Where(q, zero, "
            "m) y = Where(p, w, m)",
            {"a": 1.01, "b": 1.02},
            ["silu"],
        ),
        ("c = Cast<to = 10>(x) w = Cast<to = 1>(c) s = Sigmoid(w) y = Mul(x, s)", {}, ["sigmoid"]),
        ("a = Abs(x) y = Clip(a, one, two)", {}, []),
    ],
)
def test_spellings(model_path, body, constants, wanted):
    assert found(write(model_path, body, **K, **constants)) == wanted


def test_a_wrapper_is_shown(model_path):
    (site,) = inspect(write(model_path, "h = HardSigmoid(x) y = Mul(x, h)"))["sites"]
    assert site["wrapper"] == pytest.approx({"a": 1.2, "b": 0, "c": 1 / 1.2, "d": 0})


@pytest.mark.parametrize(("kind", "dtype"), [("float16", "f2"), ("double", "f8")])
def test_other_precisions(model_path, kind, dtype):
    options = {"inputs": f"{kind}[N] x", "outputs": f"{kind}[N] y", "dtype": dtype, **K}
    assert found(write(model_path, TANH_GELU, k=0.044715, root=0.7978845608, **options)) == [
        "gelu_tanh"
    ]
    erf = "a = Mul(x, k) e = Erf(a) b = Add(one, e) c = Mul(x, b) y = Mul(c, half)"
    assert found(write(model_path, erf, k=0.5**0.5, **options)) == ["gelu"]


def test_beta_per_channel(model_path):
    write(
        model_path,
        "b = Mul(x, k) s = Sigmoid(b) y = Mul(x, s)",
        "float[1,3,2] x",
        "float[1,3,2] y",
        k=[[0.5], [1], [2]],
    )
    assert inspect(model_path)["sites"][0]["parameters"] == {"beta": [0.5, 1, 2]}


def test_reordered_products_and_transposes(model_path):
    assert found(
        write(model_path, "p = Mul(x, u) s = Sigmoid(x) y = Mul(p, s)", "float[N] x, float[N] u")
    ) == ["silu"]
    square = {"inputs": "float[3,3] x", "outputs": "float[3,3] y"}
    assert found(
        write(
            model_path, "a = Transpose(x) s = Sigmoid(x) b = Transpose(s) y = Mul(a, b)", **square
        )
    ) == ["silu"]
    assert found(write(model_path, "a = Transpose(x) s = Sigmoid(x) y = Mul(a, s)", **square)) == [
        "sigmoid"
    ]


def test_subgraphs_and_functions(model_path, out):
    body = """f = local.Act(x)
        i = If(c) <then_branch = a () => (float[4] r) { r = Mish(f) },
            else_branch = b () => (float[4] q) { q = Identity(f) }>
        l = Loop(n, c, i) <body = d (int64 k, bool go, float[4] v) => (bool on, float[4] w) {
            on = Identity(go) p = Add(v, three) h = Clip(p, zero, six)
            m = Mul(v, h) w = Div(m, six) }>
        y = Scan(l) <num_scan_inputs = 1, body = e (float g) => (float t) { t = HardSigmoid(g) }>"""
    function = (
        '<domain: "local", opset_import: ["": 18]> Act (p) => (q) { s = Sigmoid(p) q = Mul(p, s) }'
    )
    write(model_path, body, "float[4] x, bool c, int64 n", "float[4] y", more=function, **K)
    wanted = ["mish", "hardswish", "hardsigmoid(slope=0.2)", "silu"]
    assert found(model_path) == wanted
    assert len(optimize(model_path, out, "portable")["changes"]) == 3
    assert found(out) == wanted
    assert all(site["target_takes"] for site in inspect(out, "portable")["sites"])


def test_quantized_model(model_path, tmp_path, out, rng):
    write(
        model_path,
        "c = Conv(x, w) s = Sigmoid(c) m = Mul(c, s) y = Conv(m, w)",
        "float[1,2,4,4] x",
        "float[1,2,4,4] y",
        w=rng.normal(size=(2, 2, 1, 1)),
    )

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": rng.normal(size=(1, 2, 4, 4)).astype("f4")}])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(model_path, tmp_path / "q.onnx", Reader())
    assert [(s["activation"], s["quantized"]) for s in inspect(tmp_path / "q.onnx")["sites"]] == [
        ("silu", True)
    ]
    assert optimize(tmp_path / "q.onnx", out)["outputs"][0]["largest_error"] == 0


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, 20), (True, 18)])
def test_what_pytorch_exports(model_path, dynamo, opset):
    modules = {
        "silu": nn.SiLU(),
        "hardswish": nn.Hardswish(),
        "hardsigmoid": nn.Hardsigmoid(),
        "gelu": nn.GELU(),
        "gelu_tanh": nn.GELU("tanh"),
        "mish": nn.Mish(),
        "relu6": nn.ReLU6(),
    }
    net = nn.Sequential(
        *(each for module in modules.values() for each in (nn.Conv2d(2, 2, 1), module))
    )
    torch.onnx.export(
        net.eval(), (torch.randn(1, 2, 3, 3),), model_path, dynamo=dynamo, opset_version=opset
    )
    assert found(model_path) == list(modules)


def test_a_very_deep_graph(model_path):
    body = " ".join(f"s{k} = Sigmoid(v{k}) v{k + 1} = Mul(v{k}, s{k})" for k in range(20000))
    write(model_path, body, "float[1] v0", "float[1] v20000")
    assert [site["activation"] for site in inspect(model_path, run=False)["sites"]] == [
        "silu"
    ] * 20000


def test_the_command(cli, example):
    sites = json.loads(cli("inspect", example, "--target", "coreml", "--json").stdout)["sites"]
    assert len(sites) == 11
    assert sites[0]["elements"] == 16 * 64 * 64
    assert 0 < sum(site["time_share"] for site in sites) < 1


def test_a_model_that_cannot_run_is_still_listed(cli, model_path):
    write(model_path, '["[red]x\x1b"] m = Mish(x) y = local.Unknown(m)')
    shown = cli("inspect", model_path, "--target", "qnn").stdout
    assert all(words in shown for words in ("[red]x\\x1b", "NO", "was not run", "Unknown"))


def test_ops_that_the_runtime_expands_get_their_time(model_path):
    (site,) = inspect(
        write(model_path, "n = Neg(x) y = Mish(n)"), data=np.ones(1 << 16, "f4")[None]
    )["sites"]
    assert site["time_share"] > 0
