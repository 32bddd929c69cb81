"""`optimize` and `diff` keep and check the function."""

import json
import warnings

import numpy as np
import onnx
import onnx.reference
import openvino
import pytest
import selfgate as sg
from numpy.testing import assert_allclose
from onnx.backend.test.loader import load_model_tests
from onnx_models import TARGETS, ops, run, write
from selfgate.onnx import diff, inspect, optimize
from selfgate.onnx.files import load
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.target import load_target

IMAGE = {"inputs": "float[N,4,6,6] x", "outputs": "float[N,C,H,W] y"}


@pytest.mark.parametrize("target", TARGETS)
class TestEveryTarget:
    @pytest.mark.parametrize("product", ["Mul(s, b)", "Mul(b, s)"])
    def test_a_gate_on_another_tensor_is_not_silu(self, target, product, model_path, out):
        write(
            model_path,
            f"a, b = Split<num_outputs = 2>(x) s = Sigmoid(a) y = {product}",
            "float[2] x",
            "float[1] y",
        )
        optimize(model_path, out, target)
        assert "silu" not in [site["activation"] for site in inspect(out)["sites"]]
        assert_allclose(run(out, x=[2, 3]), [[2.6423912]], rtol=1e-6)

    def test_both_outputs_survive(self, target, model_path, out):
        write(model_path, "s = Sigmoid(x) y = Mul(x, s)", outputs="float[N] s, float[N] y")
        optimize(model_path, out, target)
        assert [each.name for each in onnx.load(out).graph.output] == ["s", "y"]
        assert_allclose(run(out, x=[2]), [[0.8807971], [1.7615942]], rtol=1e-6)

    @pytest.mark.parametrize(
        ("body", "opset", "x", "y"),
        [
            ("h = HardSigmoid(x) y = Mul(x, h)", 11, 1, 0.7),
            ("y = Gelu(x)", 20, -2.7, -0.00936083),
            ('y = Gelu<approximate = "tanh">(x)', 20, -2.7, -0.00888759),
            ("y = Swish<alpha = 1.702>(x)", 24, 1, 0.8457958),
            ("y = HardSwish(x)", 14, -1, -1 / 3),
            ("y = HardSigmoid(x)", 9, 1, 0.7),
            ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", 9, -1, -0.30340146),
        ],
    )
    def test_values(self, target, body, opset, x, y, model_path, out):
        result = optimize(write(model_path, body, opset=opset), out, target)
        onnx.checker.check_model(out, full_check=True)
        assert_allclose(run(out, x=[x]), [[y]], atol=5e-7)
        takes = all(site["target_takes"] for site in inspect(out, target, run=False)["sites"])
        assert takes or "lacks" in result["warnings"][0]


def test_the_opset_rises_only_to_fuse(example, out):
    optimize(example, out, "litert")
    assert set(ops(out)) == {"Conv", "HardSwish", "GlobalAveragePool", "Flatten", "Gemm"}
    assert onnx.load(out).opset_import[0].version == 14
    optimize(example, out, "coreml")
    assert onnx.load(out).opset_import[0].version == 13


def test_openvino_runs_its_spellings(model_path, out, rng):
    body = """a = Add(x, k) c = Clip(a, zero, six) m = Mul(x, c) h = Div(m, six)
        s = Softplus(h) t = Tanh(s) i = Mul(h, t)
        e = Div(i, root) f = Erf(e) g = Add(f, one) j = Mul(i, g) l = Mul(j, half)
        o = Sigmoid(l) y = Mul(l, o)"""
    write(model_path, body, opset=13, k=3, zero=0, six=6, root=2**0.5, one=1, half=0.5)
    optimize(model_path, out, "openvino")
    assert ops(out) == ["HardSwish", "Mish", "Gelu", "Sigmoid", "Mul"]
    x = rng.normal(size=100).astype("f4")
    compiled = openvino.Core().compile_model(out, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert_allclose(compiled(x)[0], run(model_path, x=x)[0], atol=1e-5)


def node_cases():
    wanted = {
        "Relu",
        "LeakyRelu",
        "Sigmoid",
        "HardSigmoid",
        "HardSwish",
        "Tanh",
        "Softplus",
        "Mish",
        "Gelu",
        "Swish",
        "SwiGLU",
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    names = {
        case.name
        for case in cases
        if case.model.graph.node[0].op_type in wanted and len(case.model.graph.node) == 1
    }
    return [case for case in cases if case.name.split("_expanded")[0] in names]


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_onnxs_own_cases(case, model_path, out):
    onnx.save(case.model, model_path)
    ((inputs, (wanted,)),) = case.data_sets
    close = {"rtol": case.rtol, "atol": 2e-3 if wanted.dtype == np.float16 else 1e-6}
    (site,) = inspect(model_path, run=False)["sites"]
    kernel = sg.forward if len(inputs) == 1 else sg.gated
    assert site["wrapper"] is None
    assert_allclose(kernel(site["activation"], *inputs, **site["parameters"]), wanted, **close)
    feed = {each.name: value for each, value in zip(case.model.graph.input, inputs, strict=True)}
    for target in TARGETS:
        proto = rewritten(load(model_path), load_target(target))[0].proto
        (got,) = onnx.reference.ReferenceEvaluator(proto).run(None, feed)
        assert_allclose(got, wanted, **close, err_msg=target)


@pytest.mark.parametrize(
    ("attributes", "left"),
    [("", []), ("<pads = [1, 0, 0, 0]>", ["Add"]), ('<auto_pad = "SAME_UPPER">', ["Add"])],
)
def test_a_shift_stays_out_of_a_padded_conv(attributes, left, model_path, out, rng):
    body = f"r = Relu(x) m = Mul(r, a) s = Add(m, b) y = Conv{attributes}(s, w)"
    write(
        model_path,
        body,
        **IMAGE,
        a=rng.normal(size=(4, 1, 1)),
        b=5,
        w=rng.normal(size=(3, 4, 3, 3)),
    )
    optimize(model_path, out, "portable")
    assert ops(out) == ["Relu", *left, "Conv"]
    x = rng.normal(size=(2, 4, 6, 6)).astype("f4")
    assert_allclose(run(out, x=x), run(model_path, x=x), atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shapes", "left"),
    [
        ("Conv<group = 2>(i, w, b)", ("[2,4,5,5]", (6, 2, 3, 3), 6, (4, 1, 1), (6, 1, 1)), 0),
        ("Conv(i, w)", ("[2,4,5]", (6, 4, 2), 1, (4, 1), (1, 6, 1)), 0),
        (
            "ConvTranspose<group = 2>(i, w, b)",
            ("[2,4,5,5]", (4, 3, 2, 2), 6, (4, 1, 1), (6, 1, 1)),
            1,
        ),
        ("Gemm<alpha = 0.5, beta = 2.0>(i, w, b)", ("[2,4]", (4, 6), (1, 6), 4, 6), 0),
        ("Gemm<transB = 1>(i, w, b)", ("[2,4]", (6, 4), (), 4, 6), 0),
        ("Gemm<transA = 1>(i, w)", ("[4,4]", (4, 6), 1, 4, 6), 2),
        ("MatMul(i, w)", ("[2,3,4]", (4, 6), 1, 4, 6), 2),
        ("Conv(i, w)", ("[2,4,4,4]", (4, 4, 1, 1), 1, 4, (4, 1)), 4),  # Along the width and height.
    ],
)
def test_folds_into_each_kind_of_layer(layer, shapes, left, model_path, out, rng):
    x, *rest = shapes
    constants = {
        name: rng.normal(size=shape) for name, shape in zip(("w", "b", "p", "q"), rest, strict=True)
    }
    body = f"m = Mul(x, p) i = Sub(p, m) l = {layer} d = Div(l, q) y = Add(d, q)"
    write(
        model_path,
        body,
        f"float{x} x",
        f"float[{','.join('?' * (x.count(',') + 1))}] y",
        **constants,
    )
    assert optimize(model_path, out, "portable")["outputs"][0]["sqnr_db"] in (
        None,
        pytest.approx(140, abs=40),
    )
    assert len(ops(out)) == 1 + left


def test_shared_weights_and_shared_values(model_path, out, rng):
    body = "a = Conv(x, w) b = Mul(a, k) c = Conv(b, w) d = Mul(c, k) y = Add(c, d)"
    assert optimize(
        write(model_path, body, **IMAGE, w=rng.normal(size=(4, 4, 1, 1)), k=3), out, "portable"
    )["written"]
    assert ops(out) == ["Conv", "Conv", "Mul", "Add"]


def test_a_residual_gate(model_path, out):
    write(
        model_path, "p = GlobalAveragePool(x) g = Sigmoid(p) m = Mul(g, x) y = Add(x, m)", **IMAGE
    )
    optimize(model_path, out, "portable")
    assert ops(out)[-2:] == ["Add", "Mul"]


def test_the_interface_and_metadata_stay(example, model_path, out):
    model = onnx.load(example)
    onnx.helper.set_model_props(model, {"labels": "a, b"})
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = (
        "about",
        "graph",
        "me",
        3,
    )
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "classes"
    onnx.save(model, model_path)
    optimize(model_path, out, "qnn")
    result = onnx.load(out)
    for field in ("metadata_props", "doc_string", "producer_name", "model_version"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("input", "output", "name", "doc_string"):
        assert getattr(result.graph, field) == getattr(model.graph, field)


STEPS = [
    "{y} = Mul({x}, {k})", "{y} = Add({k}, {x})", "{y} = Sub({k}, {x})", "{y} = Div({x}, {k})",
    "{y} = Neg({x})",
    "{y} = Add({x}, {o})", "{y} = Mul({x}, {o})", "{y} = Max({x}, {k})", "{y} = Relu({x})",
    "{y} = Tanh({x})",
    "{y} = Identity({x})", "{y} = Transpose<perm = [0, 1, 3, 2]>({x})",
    "{y} = Conv<pads = [1, 1, 1, 1]>({x}, w3)", "{y} = Conv({x}, w1)",
    "{y}s = Sigmoid({x}) {y} = Mul({o}, {y}s)",
    "{y}a = Mul({x}, {k}) {y}s = Sigmoid({y}a) {y} = Mul({x}, {y}s)",
    "{y}p = Mul({x}, {o}) {y}s = Sigmoid({x}) {y} = Mul({y}p, {y}s)",
    "{y}h = HardSigmoid({x}) {y} = Mul({x}, {y}h)",
    "{y}a = Add({x}, {three}) {y}c = Clip({y}a, zero, six) {y}m = Mul({x}, {y}c) {y} = "
    "Div({y}m, six)",
    "{y}s = Softplus({x}) {y}t = Tanh({y}s) {y} = Mul({x}, {y}t)",
    "{y} = BatchNormalization({x}, v, v, v, v)",
    "{y}a = Div({x}, {root}) {y}e = Erf({y}a) {y}b = Add({y}e, one) {y} = Mul({x}, {y}b)",
    "{y}s = Sigmoid({o}) {y}m = Mul({x}, {y}s) {y} = Add({y}m, {x})",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_outputs(seed, model_path, out):
    rng = np.random.default_rng(seed)
    constants = {
        "zero": 0,
        "one": 1,
        "six": 6,
        "three": 3,
        "nearly_three": 3.01,
        "root": 2**0.5,
        "nearly_root": 1.4,
        "k": 1.7,
    }
    constants |= {
        "c": rng.uniform(0.5, 2, (4, 1, 1)),
        "r": rng.uniform(-2, -0.5, 6),
        "v": rng.uniform(0.5, 2, 4),
    }
    constants |= {"w1": rng.normal(0, 0.4, (4, 4, 1, 1)), "w3": rng.normal(0, 0.15, (4, 4, 3, 3))}
    changed = 0
    for _ in range(25):
        values, lines = ["x"], []
        for n in range(8):
            choices = {
                "k": ["k", "one", "c", "r"],
                "three": ["three", "nearly_three"],
                "root": ["root", "nearly_root"],
                "o": values[-3:],
            }
            lines.append(
                rng.choice(STEPS).format(
                    x=values[-1],
                    y=f"v{n}",
                    **{key: rng.choice(each) for key, each in choices.items()},
                )
            )
            values.append(f"v{n}")
        inner = rng.choice(
            [
                word
                for word in " ".join(lines).split()
                if word[0] == "v" and word[1].isdigit() and word.isalnum()
            ]
        )
        outputs = ", ".join(f"float[N,4,6,6] {name}" for name in sorted({"v7", inner}))
        write(
            model_path,
            " ".join(lines),
            IMAGE["inputs"],
            outputs,
            opset=rng.choice([15, 18]),
            **constants,
        )
        model, changes, _ = rewritten(load(model_path), load_target(rng.choice(TARGETS)))
        onnx.save(model.proto, out)
        onnx.checker.check_model(out, full_check=True)
        x = rng.normal(0, 2, (2, 4, 6, 6)).astype("f4")
        # ONNX Runtime's approximate sigmoid would be amplified by these graphs' large products.
        results = (
            onnx.reference.ReferenceEvaluator(str(path)).run(None, {"x": x})
            for path in (out, model_path)
        )
        for got, wanted in zip(*results, strict=True):
            assert_allclose(
                got, wanted, atol=2e-5 * max(1, np.abs(wanted).max()), err_msg=" ".join(lines)
            )
        changed += bool(changes)
    assert changed > 10


def test_a_wrong_spelling_writes_nothing(cli, model_path, out, tmp_path):
    target = tmp_path / "mine.json"
    target.write_text(json.dumps({"ops": ["Relu"], "spellings": {"mish": "Relu(x)"}}), "utf-8-sig")
    done = cli(
        "optimize", write(model_path, "y = Mish(x)"), "-o", out, "--target", target, status=1
    )
    assert "nothing was written" in done.stdout
    assert sorted(tmp_path.iterdir()) == [target, model_path]


def test_nothing_to_gain(cli, model_path, out):
    assert (
        "Nothing can be gained"
        in cli("optimize", write(model_path, "y = Relu(x)"), "-o", out).stdout
    )
    assert onnx.load(out) == onnx.load(model_path)


def test_diff_names_the_first_tensor_that_parts(cli, example, model_path, out):
    optimize(example, out, "coreml")
    assert diff(example, out)["same"]
    model = onnx.load(example)
    next(node for node in model.graph.node[20:] if node.op_type == "Add").op_type = "Sub"
    onnx.save(model, model_path)
    result = json.loads(cli("diff", example, model_path, "--json", status=1).stdout)
    assert result["first_difference"]["name"] == "Add_23"
    with pytest.raises(ValueError, match="different inputs"):
        diff(example, write(model_path, "y = Relu(x)"))
