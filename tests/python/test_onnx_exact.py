"""Recognition and rewriting keep every guard, and take valid models as they come."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx_models import TARGETS, ops, run, write
from selfgate.onnx import diff, doctor, inspect, optimize, quantize, swap
from selfgate.onnx.files import load
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.target import load_target
from test_onnx_inspect import K, found

ROWS = {"inputs": "float[N,8] x", "outputs": "float[N,8] y"}
SILU = "a = Gemm(x, w) s = Sigmoid(a) m = Mul(a, s)"
FUSED = "y = com.microsoft.FusedConv<activation = "
HARDSWISH = "a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)"


def rewrite(path, out, target="openvino"):
    """Without the check, which is only the second defence."""
    onnx.save(rewritten(load(path), load_target(target))[0].proto, out)
    return out


def with_contrib(path):
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("tiny", [1e-38, 1e-12, 1e-7, 1e-6])
@pytest.mark.parametrize(
    ("body", "sites"),
    [
        ("y = Max(x, e)", []),
        ("y = Clip(x, e, six)", []),
        ("r = Relu(x) y = Max(r, e)", ["relu"]),
        ("p = Greater(x, e) y = Where(p, x, zero)", []),
        ("s = Sigmoid(x) y = Clip(s, e)", ["sigmoid"]),
        ("s = Softplus(x) y = Max(s, e)", ["softplus"]),
        ("s = Sigmoid(x) g = Add(s, e) y = Mul(x, g)", ["sigmoid"]),
        ("a = Add(x, three) c = Clip(a, e, six) y = Div(c, six)", []),
        ("a = Add(x, three) c = Clip(a, zero, six) d = Add(c, e) y = Div(d, six)", ["relu6"]),
        ("a = Mul(x, k) b = Mul(e, k) c = Max(a, b) y = Div(c, k)", []),
    ],
)
def test_a_floor_is_no_part_of_a_site(body, sites, tiny, model_path, out):
    write(model_path, body, **K, e=tiny, k=1e4)
    assert found(model_path) == sites
    x = np.float32([-1e4, -200, -3, 0, tiny / 2, 1])
    assert_allclose(run(rewrite(model_path, out), x=x), run(model_path, x=x), rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "k", "sites"),
    [
        ("s = Sigmoid(x) y = Min(s, k)", 1 - 1e-7, ["sigmoid"]),
        ("t = Tanh(x) y = Max(t, k)", -1 + 1e-6, ["tanh"]),
        ("c = Min(x, k) y = Sigmoid(c)", 15, ["sigmoid"]),
        ("c = Max(x, k) y = Sigmoid(c)", -50, ["sigmoid"]),
        ("y = Clip(x, zero, k)", 6.000001, []),
        ("c = Clip(x, zero, k) m = Mul(x, c) y = Min(c, m)", 6, ["relu6"]),
        ("s = Sigmoid(x) m = Mul(x, s) y = Max(m, k)", -0.27846, ["silu"]),
        ("a = Add(x, three) c = Clip(a, zero, six) y = Div(c, k)", 6.000001, ["hardsigmoid"]),
    ],
)
def test_a_bound_stays(body, k, sites, model_path, out):
    assert found(write(model_path, body, **K, k=k)) == sites
    assert ops(rewrite(model_path, out)) == ops(model_path)


@pytest.mark.parametrize(
    ("body", "k", "site"),
    [
        ("a = Add(x, three) c = Clip(a, zero, six) y = Mul(c, k)", 0.166667, "hardsigmoid"),
        (
            "n = Neg(three) c = Clip(x, n, three) m = Mul(c, k) y = Add(m, half)",
            1 / 6,
            "hardsigmoid",
        ),
        ("c = Min(x, k) s = Softplus(c) t = Tanh(s) y = Mul(x, t)", 20, "mish"),
        (
            "p = Greater(x, k) e = Exp(x) a = Add(e, one) l = Log(a) y = Where(p, x, l)",
            20,
            "softplus",
        ),
        (
            "b = Abs(x) n = Neg(b) e = Exp(n) a = Add(e, one) l = Log(a) r = Relu(x) y = Add(r, l)",
            0,
            "softplus",
        ),
    ],
)
def test_a_bound_that_only_prevents_overflow_is_still_a_spelling(body, k, site, model_path):
    assert found(write(model_path, body, **K, k=k)) == [site]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("p = Greater(x, zero) y = Where(p, x, zero)", [np.nan, 1]),
        (
            """n = Neg(three) f = Max(x, n) a = Add(x, three) c = Clip(a, zero, six)
            p = Mul(f, c) y = Div(p, six)""",
            [-np.inf, 1],
        ),
        ("p = Softmax(x) n = Neg(p) a = Add(n, one) b = Add(a, e) y = Log(b)", [99, 0]),
        ("n = Neg(x) a = Add(n, one) y = Add(a, e)", [1, 1]),
        ("a = Sub(x, tenth) b = Mul(a, three) c = Mul(b, half) y = Sqrt(c)", [0.1, 1]),
        ("n = Neg(x) p = Exp(n) a = Add(p, one) s = Reciprocal(a) y = Log(s)", [-40, 1]),
        ("a = Add(x, big) y = Sub(a, big)", [0.4, 2.6]),
    ],
)
def test_the_originals_values(body, x, target, model_path, out):
    write(model_path, body, **K, e=1e-8, tenth=0.1, big=2**23)
    assert_allclose(run(rewrite(model_path, out, target), x=x), run(model_path, x=x), rtol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        "y = Floor(c)",
        "i = Cast<to = 7>(c) y = Cast<to = 1>(i)",
        "y = Round(c)",
        "p, q = Split<num_outputs = 2>(c) j = Concat<axis = 0>(p, q) y = Floor(j)",
        "z = Sub(x, x) j = Add(c, z) y = Floor(j)",
        """yes = Constant<value = bool {1}>() y = If(yes) <then_branch = t () => (float[N] p) {
            p = Floor(c) }, else_branch = e () => (float[N] q) { q = Neg(c) }>""",
    ],
)
def test_whole_numbers_stay_on_their_side_of_a_step(step, model_path, out):
    body = f"a = Sub(x, low) b = Div(a, span) m = Mul(b, bins) c = Abs(m) {step}"
    write(model_path, body, low=18, span=82, bins=41)
    x = np.arange(100, dtype="f4")
    assert_array_equal(run(rewrite(model_path, out), x=x), run(model_path, x=x))


@pytest.mark.parametrize(
    "end",
    ["t = ReduceSum(s) y = Div(s, t)", "m = MatMul(s, w) y = Log(m)", "y = LpNormalization(s)"],
)
def test_a_sigmoids_tail_stays(end, model_path, out):
    body = f"n = Neg(x) e = Exp(n) a = Add(e, one) s = Div(one, a) {end}"
    write(model_path, body, "float[2] x", "float[2] y", one=1, w=np.eye(2))
    assert_array_equal(run(rewrite(model_path, out), x=[-20, -21]), run(model_path, x=[-20, -21]))


def test_a_falling_sigmoid_keeps_its_small_values(model_path):
    write(model_path, "e = Exp(x) a = Add(e, one) y = Reciprocal(a)", **K)
    assert inspect(model_path)["sites"][0]["wrapper"] == pytest.approx(
        {"a": -1, "b": 0, "c": 1, "d": 0}
    )


def every_tool(path, out, data):
    assert optimize(path, out)["written"]
    yield
    swap(path, out, "hardswish", data)
    yield
    quantize(path, out, data, budget=0.5)
    yield


def test_every_tool_keeps_a_norms_epsilon(model_path, out, rng):
    body = """n = ReduceL2<axes = [1]>(x) c = Clip(n, e) u = Div(x, c) a = Gemm(u, w, b)
        s = Softplus(a) t = Tanh(s) y = Mul(a, t)"""
    write(model_path, body, **ROWS, opset=17, e=1e-12, w=rng.normal(size=(8, 8)), b=np.ones(8))
    zeros = np.zeros((1, 8), "f4")
    for _ in every_tool(model_path, out, rng.normal(size=(40, 8))):
        assert_allclose(run(out, x=zeros), run(model_path, x=zeros), atol=0.2)


@pytest.mark.parametrize(
    "end",
    [
        "g = Gemm(m, w) y = Clip(g, zero, one)",
        'y = Clip(m, "", six)',
        "y = Clip(m, zero, top)",
        "c = Clip(m, zero, top) t = Sigmoid(c) y = Mul(m, t)",
    ],
)
def test_a_site_does_not_end_inside_a_clip(end, model_path, out, rng):
    write(model_path, f"{SILU} {end}", **ROWS, **K, top=20, w=rng.normal(size=(8, 8)) / 3)
    assert found(model_path)[0] == "silu"
    assert doctor(model_path)["sites"][0]["activation"] == "silu"
    assert len(list(every_tool(model_path, out, rng.normal(size=(40, 8))))) == 3


def test_a_site_does_not_end_inside_a_norm(model_path):
    body = """a = Add(x, three) c = Clip(a, zero, six)
        y = BatchNormalization<epsilon = 0.0>(c, g, b, m, v)"""
    one_channel = {"inputs": "float[2,1,4] x", "outputs": "float[2,1,4] y"}
    write(model_path, body, **one_channel, **K, g=[1], b=[0.3], m=[0], v=[36])
    assert [site["spelling"] for site in inspect(model_path)["sites"]] == [["Clip"]]


@pytest.mark.parametrize(
    ("mean", "deviation", "gain", "folds"),
    [(1.7e9, 1e4, 1, False), (48.85, 0.01, 1, False), (5, 1, 1e4, False), (0.45, 0.22, 1, True)],
)
def test_a_fold_that_would_cancel_is_left(mean, deviation, gain, folds, model_path, out, rng):
    weights = gain * rng.normal(size=(8, 8))
    body = "a = Sub(x, m) b = Div(a, s) y = Gemm(b, w)"
    write(model_path, body, **ROWS, m=np.full(8, mean), s=np.full(8, deviation), w=weights)
    x = (mean + deviation / gain * rng.normal(size=(50, 8))).astype("f4")
    assert_allclose(run(rewrite(model_path, out), x=x), run(model_path, x=x), atol=1e-4)
    assert (ops(out) == ["Gemm"]) == folds


@pytest.mark.parametrize(
    "body", ["m = Mul(x, k) y = Conv(m, w)", "b = Mul(x, ones) s = Sigmoid(b) y = Mul(x, s)"]
)
def test_a_constant_that_may_widen_a_dynamic_axis_stays(body, model_path, out, rng):
    constants = {
        "k": rng.normal(size=(3, 1, 1)),
        "w": np.ones((3, 3, 1, 1)),
        "ones": np.ones((3, 1, 1)),
    }
    write(model_path, body, "float[1,C,2,2] x", "float[1,3,2,2] y", **constants)
    x = rng.normal(size=(1, 1, 2, 2)).astype("f4")
    assert_array_equal(run(rewrite(model_path, out), x=x), run(model_path, x=x))


def test_weights_that_are_also_inputs(model_path, out):
    model = onnx.load(
        write(
            model_path,
            f"{HARDSWISH} t = Sigmoid(y) z = Pow(t, power)",
            outputs="float[N] z",
            three=3,
            zero=0,
            six=6,
            power=2,
        )
    )
    model.graph.input.extend(
        helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in model.graph.initializer
    )
    onnx.save(model, model_path)
    assert found(model_path) == ["hardswish", "sigmoid"]
    (warning,) = optimize(model_path, out, "openvino")["warnings"]
    assert "3 initializers" in warning and "frozen" in warning
    assert [each.name for each in onnx.load(out).graph.input] == ["x", "power"]
    feed = {"x": np.float32([1]), "power": np.array(3, "f4")}
    assert_allclose(run(out, **feed), run(model_path, **feed), rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "sites"),
    [
        ("y = PRelu(x, slope)", ["leaky_relu(slope=0.25)"]),
        ("y = PRelu(x, slopes)", []),
        (f'{FUSED}"Relu">(x, w)', ["relu"]),
        (
            f'{FUSED}"Clip", activation_params = [0.0, 6.0]>(x, w, b, x)',
            ["relu6"],
        ),
        (
            f'{FUSED}"LeakyRelu", activation_params = [0.5]>(x, w)',
            ["leaky_relu(slope=0.5)"],
        ),
        ("y = com.microsoft.BiasGelu(x, b)", ["gelu"]),
    ],
)
def test_activations_inside_other_ops(body, sites, model_path, out, rng):
    image = {"inputs": "float[1,2,2,2] x", "outputs": "float[1,2,2,2] y"}
    constants = {"slope": [[[0.25]]], "slopes": [0.1, 0.2], "b": [1, -1]}
    write(model_path, body, **image, **constants, w=rng.normal(size=(2, 2, 1, 1)))
    assert found(with_contrib(model_path)) == sites
    assert diff(model_path, rewrite(model_path, out, "portable"))["same"]


def test_a_layer_gives_the_rank_that_inference_lost(model_path, out, rng):
    body = "u = Squeeze(x) c = ConvTranspose(u, w) y = BatchNormalization(c, g, g, g, g)"
    write(
        model_path,
        body,
        "float[N,2,4,4,1] x",
        "float[A,B,C,D] y",
        w=np.ones((2, 2, 1, 1)),
        g=[1, 2],
    )
    assert optimize(model_path, out, shapes={"x": [2, 2, 4, 4, 1]})["written"]
    assert ops(out) == ["Squeeze", "ConvTranspose"]


def test_the_dtype_after_a_contrib_op(model_path, out):
    body = "a = com.microsoft.QuickGelu(x) s = Softplus(a) t = Tanh(s) m = Mul(a, t) y = Neg(m)"
    with_contrib(write(model_path, body, "float16[2,8] x", "float16[2,8] y"))
    assert optimize(model_path, out)["written"]
    assert "Softplus" not in ops(out)


def test_a_site_of_unknown_dtype_is_listed_and_left(model_path, out):
    write(model_path, "a = local.A(x) s = Softplus(a) t = Tanh(s) m = Mul(a, t) y = local.B(m)")
    assert found(model_path) == ["mish"]
    assert ops(rewrite(model_path, out)) == ops(model_path)


@pytest.mark.parametrize("to", ["hardswish", "relu", "mish", "leaky_relu", "gelu_tanh"])
def test_a_swap_in_f64(to, model_path, out, rng):
    write(
        model_path,
        f"{SILU} y = Gemm(m, w)",
        "double[N,8] x",
        "double[N,8] y",
        dtype="f8",
        w=np.eye(8),
    )
    swap(model_path, out, to, rng.normal(size=(40, 8)))
    assert [site["activation"] for site in inspect(out)["sites"]] == [to]
    assert run(out, x=np.ones((1, 8)))[0].dtype == np.float64


def test_a_sparse_initializer(model_path, out, rng):
    model = onnx.load(write(model_path, f"{SILU} g = Mul(m, two) y = Gemm(g, w)", **ROWS, two=2))
    values = numpy_helper.from_array(np.arange(1, 9, dtype="f4") / 4, "w")
    indices = numpy_helper.from_array(np.arange(0, 64, 9))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [8, 8]))
    onnx.save(model, model_path)
    x = rng.normal(size=(40, 8)).astype("f4")
    for _ in every_tool(model_path, out, x):
        assert np.corrcoef(run(out, x=x)[0].ravel(), run(model_path, x=x)[0].ravel())[0, 1] > 0.99


def test_sequences_in_and_out(model_path, out):
    body = "x = ConcatFromSequence<axis = 0>(xs) m = Mish(x) ys = SequenceConstruct(m, x)"
    write(model_path, body, "seq(float[N]) xs", "seq(float[M]) ys")
    assert optimize(model_path, out)["changes"]
    assert diff(model_path, out)["same"]


def test_a_sequence_across_a_layer(model_path, out, rng):
    body = f"""{SILU} q = SequenceConstruct(m, x) g = Gemm(m, w) h = Gemm(g, w)
        f = SequenceAt(q, first) t = Add(f, h) y = Gemm(t, w)"""
    model = onnx.load(write(model_path, body, **ROWS, w=rng.normal(size=(8, 8)) / 3))
    model.graph.initializer.append(numpy_helper.from_array(np.int64(0), "first"))
    onnx.save(model, model_path)
    assert len(list(every_tool(model_path, out, rng.normal(size=(40, 8))))) == 3


def test_a_loop_input_hides_an_outer_constant(model_path, out):
    body = """y, z = Loop(n, "", x, x) <body = b (int64 k, bool go, float[4] v, float[4] zero)
        => (bool on, float[4] w, float[4] u) { on = Identity(go) w = Max(v, zero) u = Neg(v) }>"""
    write(model_path, body, "float[4] x, int64 n", "float[4] y, float[4] z", zero=0)
    assert found(model_path) == []


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_an_old_resize_keeps_its_grid(mode, model_path, out, rng):
    body = f's = Sigmoid(x) m = Mul(x, s) y = Resize<mode = "{mode}">(m, scales)'
    write(model_path, body, "float[1,2,4,4] x", "float[1,2,12,12] y", 10, scales=[1, 1, 3, 3])
    x = rng.normal(size=(40, 2, 4, 4)).astype("f4")
    report = swap(model_path, out, "hardswish", x, target="rknn")
    assert "HardSwish" in ops(out)
    wanted, got = (np.array([run(p, x=each[None]) for each in x[4::5]]) for p in (model_path, out))
    measured = 20 * np.log10(np.linalg.norm(wanted) / np.linalg.norm(got - wanted))
    (row,) = [row for row in report["outputs"] if row["swap"] == report["kept"]]
    assert measured > 15 and row["sqnr_db"] == pytest.approx(measured, abs=0.01)


def test_an_old_resize_that_shrinks_keeps_its_opset(model_path, out):
    body = "s = Softplus(x) t = Tanh(s) m = Mul(x, t) y = Resize(m, scales)"
    write(model_path, body, "float[1,1,6,6] x", "float[1,1,3,3] y", 10, scales=[1, 1, 0.6, 0.6])
    assert diff(model_path, rewrite(model_path, out))["same"]


def test_a_quantized_model_with_a_branch_is_valid(model_path, out, rng):
    body = """a = Gemm(x, w) y = If(c) <then_branch = t () => (float[N,8] p) { p = Relu(a) },
        else_branch = e () => (float[N,8] q) { q = Neg(a) }>"""
    write(model_path, body, "float[N,8] x, bool c", "float[N,8] y", w=rng.normal(size=(8, 8)))
    quantize(model_path, out, {"x": rng.normal(size=(40, 8)), "c": np.ones(40, bool)}, 0.5)
    onnx.checker.check_model(out)
