"""The comparison sees what differs, passes what does not, and says what it could not see."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import selfgate.torch as sgt
import torch
from onnx_models import ops, write
from selfgate import eager_swap
from selfgate._core.adapters import Fidelity, Split, Verdict
from selfgate.onnx import diff, doctor, inspect, optimization, optimize, quantize, swap
from selfgate.onnx.files import load
from selfgate.onnx.runtime import Session
from selfgate.onnx.trial import Trial
from torch import nn

ROWS = {"inputs": "float[N,8] x", "outputs": "float[N,8] y"}
BRANCHES = """y = If(c) <then_branch = t () => (float[N] p) {{ {} }},
    else_branch = e () => (float[N] q) {{ q = Relu(x) }}>"""
NEVER = "s = Size(x) z = Sub(s, s) c = Less(s, z)"


@pytest.mark.parametrize(("kind", "dtype"), [("float", "f4"), ("float16", "f2"), ("double", "f8")])
@pytest.mark.parametrize("factor", [0.8, 0])
@pytest.mark.parametrize("last", ["Identity", "Transpose"])
def test_scores_beside_boxes(kind, dtype, factor, last, model_path, out, rng):
    body = f"a = MatMul(x, w) s = Sigmoid(a) m = Mul(s, k) y = {last}(m)"
    options = {"dtype": dtype, "w": rng.normal(size=(8, 5)) / 3}
    for path, score in ((model_path, 1), (out, factor)):
        write(path, body, f"{kind}[1,8] x", f"{kind}[A,B] y", k=[640] * 4 + [score], **options)
    for data in (None, rng.normal(size=(1, 8))):
        (difference,) = diff(model_path, out, data)["differences"]
        assert f"index 4 of axis {int(last == 'Identity')}" in difference


@pytest.mark.parametrize(
    ("body", "a", "b"),
    [
        ("l = Mul(x, k) y = Add(l, mask)", 1, 1.01),
        ("y = Mul(x, k)", [1] * 7 + [1e-9], [1] * 7 + [2e-9]),
        ("t = Tanh(x) y = Mul(t, k)", 1e-12, 0),
        ("l = Log(x) m = Mul(l, k) y = MatMul(m, w)", 1, 2),
        ("a = Abs(x) n = Max(a, k) y = Div(x, n)", 1e-30, 0),
        ("a = Abs(x) n = Max(a, k) y = Div(x, n)", 1e-12, 0),
        ("a = Abs(x) n = Max(a, k) y = Log(n)", 1e-12, 1e-8),
        ("y = Min(x, k)", 1000, 1e9),
    ],
)
def test_what_noise_alone_would_miss(body, a, b, model_path, out):
    for path, k in ((model_path, a), (out, b)):
        write(path, body, **ROWS, k=k, mask=[0] * 7 + [-1e9], w=np.ones((8, 8)))
    assert diff(model_path, out)["differences"] and diff(out, model_path)["differences"]


def test_a_rewrite_need_not_overflow_where_the_original_does(model_path, out):
    write(model_path, "e = Exp(x) a = Add(e, one) t = Div(e, a) y = Mul(x, t)", one=1)
    assert optimize(model_path, out)["written"] and "Exp" not in ops(out)


def test_an_outlier_hides_no_other_sample(model_path, out, rng):
    write(model_path, "y = Relu(x)", **ROWS)
    write(out, "y = Softplus(x)", **ROWS)
    data = rng.normal(size=(20, 8))
    data[3] = 1e9
    assert diff(model_path, out, data)["differences"]


@pytest.mark.parametrize("depth", [0, 1, 12])
def test_the_two_gelus(depth, model_path, out, tmp_path, rng):
    weights = {f"w{k}": rng.normal(size=(8, 8)) / 2 for k in range(depth)}
    for path, kind in ((model_path, "none"), (out, "tanh")):
        body = f'v0 = Gelu<approximate = "{kind}">(x) ' + " ".join(
            f'g{k} = Gelu<approximate = "{kind}">(v{k}) v{k + 1} = MatMul(g{k}, w{k})'
            for k in range(depth)
        )
        write(path, body, "float[N,8] x", f"float[N,8] v{depth}", opset=23, **weights)
    assert diff(model_path, out)["first_difference"]["name"] == "v0"
    optimize(out, tmp_path / "spelled.onnx", "portable")
    assert "Gelu" not in ops(tmp_path / "spelled.onnx")
    assert diff(out, tmp_path / "spelled.onnx")["same"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = Abs(x) n = Sub(low, a) l = Log(n) m = Mul(l, k) y = MatMul(m, w)", "NaN in both"),
        ("a = Abs(x) n = Sub(low, a) m = Mul(n, k) r = Relu(m) y = MatMul(r, w)", "empty, 0"),
    ],
)
def test_an_output_that_shows_nothing(body, reason, cli, model_path, out):
    for path, k in ((model_path, 1), (out, 2)):
        write(path, body, **ROWS, k=k, low=-1, w=np.ones((8, 8)))
    shown = cli("diff", model_path, out, status=1).stdout
    assert "Not compared" in shown and reason in shown and "agree" not in shown


def test_an_output_that_shows_nothing_is_judged_by_what_lies_behind_it(model_path, out, rng):
    body = "h = Mish(x) l = MatMul(h, w) t = Tanh(l) s = Sub(t, two) y = Relu(s)"
    write(model_path, body, **ROWS, two=2, w=rng.normal(size=(8, 8)))
    assert optimize(model_path, out)["changes"]
    assert diff(model_path, out)["same"]
    write(out, body, **ROWS, two=2, w=rng.normal(size=(8, 8)))
    assert diff(model_path, out)["not_compared"]


@pytest.mark.parametrize(
    ("condition", "inputs"), [("", "float[N] x, bool c"), (NEVER, "float[N] x")]
)
def test_both_branches(condition, inputs, model_path, out):
    write(model_path, condition + BRANCHES.format("p = Mish(x)"), inputs)
    assert optimize(model_path, out)["changes"]
    assert diff(model_path, out)["same"]
    write(out, condition + BRANCHES.format("p = Tanh(x)"), inputs)
    assert diff(model_path, out)["differences"]


def test_a_branch_that_cannot_run(model_path, out):
    def model(path, inside):
        branch = f"shape = Constant<value_ints = [7]>() r = Reshape(x, shape) p = {inside}(r)"
        return write(path, NEVER + BRANCHES.format(branch))

    assert diff(model(model_path, "Mish"), model(out, "Mish"))["same"]
    result = diff(model_path, model(out, "Tanh"))
    assert not result["same"] and "then_branch of 'y'" in result["not_compared"][0]
    assert "could not be checked" in optimize(model_path, out)["warnings"][0]
    assert onnx.load(out) == onnx.load(model_path)


@pytest.mark.parametrize("opset", [9, 21])
def test_a_model_that_draws_noise(opset, model_path, out, rng):
    body = "m = MatMul(x, w) s = Softplus(m) n = RandomNormalLike<scale = 0.1>(s) y = Add(s, n)"
    weights = rng.normal(size=(8, 8))
    write(model_path, body, **ROWS, opset=opset, w=weights)
    assert optimize(model_path, out, "portable")["changes"]
    assert diff(model_path, out)["same"] and "RandomNormalLike" in ops(out)
    assert diff(model_path, write(out, body, **ROWS, opset=opset, w=1.001 * weights))["differences"]


def test_chance_is_not_rounding(model_path, out):
    body = "t = Constant<value = bool {1}>() d = Dropout(x, half, t) y = Mul(d, k)"
    for path, k in ((model_path, 1), (out, 1.1)):
        write(path, body, **ROWS, half=0.5, k=k)
    assert "from run to run" in diff(model_path, out)["not_compared"][0]


def test_an_input_that_sets_a_size_is_not_magnified(model_path):
    body = """s = ReduceMax<keepdims = 0>(x) e = Exp(s) r = Range(zero, e, one)
        t = ReduceSum<keepdims = 0>(r) y = Add(x, t)"""
    session = Session(load(write(model_path, body, zero=0, one=1)))
    trial = Trial([{"x": np.float32([-1, 0.1])}]).with_scales(session, made_up=True)
    assert max(abs(feed["x"]).max() for feed, _ in trial) == 1


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Cast<to = 10>(x)", "float16[N]"),
        ("y = Cast<to = 11>(x)", "double[N]"),
        ("y = SequenceConstruct(x)", "seq(float[N])"),
    ],
)
def test_another_type(body, kind, model_path, out):
    write(model_path, "y = Identity(x)")
    assert (
        "in place of float32"
        in diff(model_path, write(out, body, outputs=f"{kind} y"))["differences"][0]
    )


def test_large_integers_and_unused_f16(model_path, out):
    for path, k in ((model_path, 2**60), (out, 2**60 + 50)):
        write(path, "y = Add(x, k)", "int64[N] x", "int64[N] y", dtype="i8", k=k)
    assert diff(model_path, out)["differences"]
    for path, k in ((model_path, 1), (out, 1.003)):
        write(path, "u = Constant<value = float16[2] {1, 2}>() y = Mul(x, k)", k=k)
    assert diff(model_path, out)["differences"]


@pytest.mark.parametrize("shape", ["b,s", "b"])
def test_made_up_ids_span_their_table(shape, model_path, out, rng):
    table = rng.normal(size=(50, 4))
    for path, rows in ((model_path, table), (out, table * (np.arange(50) < 2)[:, None])):
        body = "c = Cast<to = 7>(ids) y = Gather(table, c)"
        write(path, body, f"int32[{shape}] ids", f"float[{shape},4] y", table=rows)
    assert diff(model_path, out)["differences"]


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMax(x) y = Sub(x, m)",
        "s = Constant<value_ints = [1, 8]>() r = Reshape(x, s) m = ReduceMax(r) y = Sub(r, m)",
    ],
)
def test_a_batch_of_two(body, model_path, out, rng):
    write(model_path, "m = ReduceMax<axes = [1]>(x) y = Sub(x, m)", **ROWS, opset=17)
    write(out, body, **ROWS, opset=17)
    for data in (None, rng.normal(size=(4, 8))):
        assert diff(model_path, out, data)["differences"]
    write(out, body, "float[1,8] x", "float[1,8] y", opset=17)
    assert diff(model_path, out)["same"]


def test_an_image_that_is_not_square(model_path, out):
    image = {"inputs": "float[1,1,H,W] x", "outputs": "float[1,1,A,B] y"}
    write(model_path, "y = Identity(x)", **image)
    write(out, "t = Transpose<perm = [0, 1, 3, 2]>(x) s = Shape(t) y = Reshape(x, s)", **image)
    assert diff(model_path, out)["differences"]


def test_lost_items_are_error(cli, model_path, out, tmp_path, rng):
    body = "s = Sigmoid(x) a = Mul(x, s) k = Less(a, limit) f = Squeeze(k) y = Compress(a, f)"
    write(model_path, body, "float[1,64] x", "float[K] y", limit=-0.05)
    np.save(tmp_path / "data", rng.normal(size=(40, 64)))
    command = ("swap", model_path, "-o", out, "--to", "relu", "--data", tmp_path / "data.npy")
    assert "budget" in cli(*command, "--budget", "0.5", status=1).stderr
    assert not out.exists()
    report = json.loads(cli(*command, "--json").stdout)
    assert report["samples"] == 40 and report["outputs"][0]["sqnr_db"] == 0
    assert "shapes" in diff(model_path, out)["outputs"][0]["mismatch"]


def test_the_figures_are_numpys(rng):
    wanted = rng.normal(size=(30, 4)) * [100, 1, 1, 0.01]
    got = wanted + rng.normal(size=(30, 4)) * 0.005
    fidelity = Fidelity()
    for rows in np.split(np.arange(30), 3):
        fidelity.add(wanted[rows], got[rows])
    fidelity.add(wanted * 1e3, got * 1e3, extreme=True)
    norm = np.linalg.norm
    assert fidelity.relative_error == pytest.approx(norm(got - wanted) / norm(wanted))
    assert fidelity.cosine == pytest.approx(np.vdot(got, wanted) / norm(got) / norm(wanted))
    assert fidelity.top1_agreement == np.mean(got.argmax(1) == wanted.argmax(1))
    worst = (norm(got - wanted, axis=0) / norm(wanted, axis=0)).max()
    assert fidelity.worst_channel_sqnr_db == pytest.approx(-20 * np.log10(worst))


def test_controls_excuse_only_what_they_show(rng):
    wanted = rng.normal(size=(50, 4))

    def verdict(error, noise):
        fidelity = Fidelity()
        moved = (wanted + size * rng.normal(size=wanted.shape) for size in (error, noise, noise))
        fidelity.add(wanted, next(moved), list(moved))
        return fidelity.verdict

    assert [verdict(1e-3, noise) for noise in (1e-5, 1e-3, 1)] == [
        Verdict.DIFFERENT,
        Verdict.SAME,
        Verdict.NOT_COMPARED,
    ]


def test_the_error_bound_holds_on_other_samples(rng):
    def measured():
        fidelity, wanted = Fidelity(), rng.normal(size=(24, 10))
        fidelity.add(wanted, wanted + rng.exponential(0.1, (24, 1)) * rng.normal(size=(24, 10)))
        return fidelity

    assert np.mean([measured().relative_error <= measured().error_bound for _ in range(400)]) > 0.85


@pytest.mark.parametrize("command", [swap, quantize])
def test_a_budget_is_met_or_nothing_is_written(command, model_path, out, rng):
    """The half that is reported holds outliers, which the half that chooses cannot know of."""
    body = "a = Gemm(x, w) s = Sigmoid(a) m = Mul(a, s) y = Gemm(m, w)"
    write(model_path, body, **ROWS, w=np.eye(8))
    data = rng.uniform(5, 9, (100, 8))
    arguments = ("relu", data) if command is swap else (data,)
    command(model_path, out, *arguments, budget=0.1)
    out.unlink()
    data[Split(100).held_back[1::2]] -= 9
    with pytest.raises(ValueError, match="over the budget"):
        command(model_path, out, *arguments, budget=0.1)
    assert not out.exists()


@pytest.mark.parametrize("count", [16, 100, 1280, 12345])
def test_every_part_of_the_split_spans_sorted_data(count):
    split = Split(count)
    assert sorted(split.fitting + split.held_back) == list(range(count))
    for part in (split.fitting[:24], split.held_back[0:48:2], split.held_back[1::2]):
        if count >= 100:
            assert set(np.array(part) * 4 // count) == {0, 1, 2, 3}


@pytest.mark.parametrize("in_memory", [eager_swap.MOST_BYTES_IN_MEMORY, 500])
def test_a_loader_that_shuffles_is_read_once(in_memory, monkeypatch):
    model, x, read = (
        nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Linear(4, 4)),
        torch.randn(100, 4),
        [],
    )

    def collate(samples):
        read.extend(samples)
        return torch.stack(samples)

    loader = torch.utils.data.DataLoader(x, 16, shuffle=True, collate_fn=collate)
    monkeypatch.setattr(eager_swap, "MOST_BYTES_IN_MEMORY", in_memory)
    swapped = sgt.swap(model, x[:1], "relu", loader, budget=0.5)
    assert len(read) == 100
    held_back = torch.stack(read)[Split(100).held_back[1::2]]
    error = (swapped(held_back) - model(held_back)).norm() / model(held_back).norm()
    reported = sgt.swap_report(swapped)["outputs"][-1]["sqnr_db"]
    assert reported == pytest.approx(-20 * error.log10().item(), abs=0.01)


def test_no_timing_decides_what_is_written(example, model_path, out, monkeypatch):
    for path, after in ((model_path, 0.1), (out, 10)):
        times = {"before": 1, "after": after}
        monkeypatch.setattr(optimization, "milliseconds", lambda *_, times=times: times)
        assert optimize(example, path)["changes"]
    assert out.read_bytes() == model_path.read_bytes()
    assert "Div" in ops(example) and "Div" not in ops(out)


@pytest.mark.parametrize("name", ["ch_PP-OCRv4_det", "ch_ppocr_mobile_v2.0_cls"])
def test_an_honest_rewrite_of_a_pretrained_model_passes(name, out):
    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    result = optimize(package / f"models/{name}_infer.onnx", out, "portable")
    assert result["changes"] and result["written"] and not result["not_compared"]


@pytest.mark.parametrize(
    ("inputs", "shape"),
    [
        ("float[batch,N] x, float[batch] k", [1, 224]),
        ("float[?,?] x, float[?] k", [1, 224]),
        ("float[N,batch] x, float[batch] k", [1, 1]),
        ("float[1,N] x, float[N] k", [1, 224]),
    ],
)
def test_made_up_axes_follow_their_names(inputs, shape, model_path):
    write(model_path, "m = Mul(x, k) y = Relu(m)", inputs, "float[A,B] y")
    assert inspect(model_path)["sites"][0]["shape"] == shape


def test_made_up_pixels_span_their_range(model_path, rng):
    weights = rng.normal(size=(32, 3, 3, 3))
    body = "f = Cast<to = 1>(x) u = Div(f, top) c = Conv(u, w, b) y = Relu(c)"
    constants = {"top": 255, "w": weights, "b": -weights.sum((1, 2, 3)) / 2}
    write(model_path, body, "uint8[N,C,H,W] x", "float[N,32,A,B] y", **constants)
    report = doctor(model_path)
    assert report.findings == [] and report["sites"][0]["deviation"] > 1
