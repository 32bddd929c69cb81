"""Generated graphs, with guards, near misses, shared weights and branches, keep their function.

The judge is NumPy, on input that the tools never see. SELFGATE_SEEDS sets the length of the run.
"""

import os
import re

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx_models import TARGETS, run, write
from selfgate.onnx import diff, optimize
from selfgate.onnx.files import load
from selfgate.onnx.optimization import rewritten
from selfgate.onnx.target import load_target

SEEDS = range(int(os.environ.get("SELFGATE_SEEDS", "6")))
GRAPHS_PER_SEED = 8
# `x` is the step's input, `o` an earlier value and `y` its output. <name> is one of NUMBERS.
ACTIVATIONS = [
    "y = Relu(x)",
    "y = Tanh(x)",
    "y = Sigmoid(x)",
    "y = Softplus(x)",
    "y = HardSigmoid(x)",
    "y = HardSwish(x)",
    "y = LeakyRelu<alpha = 0.1>(x)",
    "y = PRelu(x, <slope>)",
    "y = Max(x, <zero>)",
    "y = Clip(x, <zero>, <six>)",
    "y = Clip(x, <zero>, <one>)",
    "yp = Greater(x, <zero>) y = Where(yp, x, <zero>)",
    "ys = Sigmoid(x) y = Mul(x, ys)",
    "ys = Sigmoid(x) yf = Add(ys, <zero>) y = Mul(x, yf)",
    "ya = Mul(x, <scale>) ys = Sigmoid(ya) y = Mul(ys, x)",
    "yn = Neg(x) ye = Exp(yn) yd = Add(ye, <one>) y = Div(x, yd)",
    "yp = Mul(x, o) ys = Sigmoid(x) y = Mul(yp, ys)",
    "ya = Add(x, <three>) yc = Clip(ya, <zero>, <six>) ym = Mul(x, yc) y = Div(ym, <six>)",
    "ya = Add(x, <three>) yr = Relu(ya) yc = Min(yr, <six>) y = Div(yc, <six>)",
    "ys = Softplus(x) yt = Tanh(ys) y = Mul(x, yt)",
    "ya = Div(x, <root>) ye = Erf(ya) yb = Add(ye, <one>) ym = Mul(x, yb) y = Mul(ym, <half>)",
]
LINES = [
    "y = Mul(x, <scale>)",
    "y = Div(x, <scale>)",
    "y = Add(<shift>, x)",
    "y = Sub(<shift>, x)",
    "y = Neg(x)",
    "y = Identity(x)",
    "y = BatchNormalization(x, <vector>, <vector>, <vector>, <vector>)",
]
OTHERS = [
    "y = Conv(x, <pointwise>)",
    "y = Conv(x, <pointwise>, <vector>)",
    "y = Conv<pads = [1, 1, 1, 1]>(x, <kernel>)",
    "y = Add(x, o)",
    "y = Transpose<perm = [0, 1, 3, 2]>(x)",
    "ys = Sigmoid(o) ym = Mul(x, ys) y = Add(ym, x)",
    """y = If(flag) <then_branch = yt () => (float[N,4,4,4] ya) { ya = HardSwish(x) },
        else_branch = ye () => (float[N,4,4,4] yb) { ys = Softplus(x) yh = Tanh(ys)
        yb = Mul(x, yh) }>""",
]
# Each shows at once if its guard is lost.
GUARDED = [
    "yc = Max(x, <tiny>) y = Log(yc)",
    "yr = Relu(x) ya = Add(yr, <tiny>) y = Log(ya)",
    "yp = Sigmoid(x) yc = Clip(yp, <small>, <nearly_one>) yn = Sub(<unit>, yc) y = Log(yn)",
    "yp = HardSigmoid(x) yn = Neg(yp) ya = Add(yn, <unit>) yb = Add(ya, <tiny>) y = Log(yb)",
    "yp = HardSigmoid(x) yc = Min(yp, <nearly_one>) yn = Sub(<unit>, yc) y = Log(yn)",
    "yn = ReduceL2<axes = [1]>(x) yc = Clip(yn, <tiny>) y = Div(x, yc)",
    "ys = Softplus(x) yc = Max(ys, <small>) y = Log(yc)",
]
NUMBERS = {
    "zero": [0, 0, 0, 1e-12, 1e-6, -1e-7],
    "one": [1, 1, 1, 1 + 1e-6, 1 - 1e-7],
    "three": [3, 3, 3, 3.00001, 3.01],
    "six": [6, 6, 6, 5.99999, 6.01],
    "root": [2**0.5, 2**0.5, 1.414],
    "half": [0.5],
    "unit": [1],
    "slope": [0.25, [[[0.1]]]],
    "tiny": [1e-30, 1e-12, 1e-8, 1e-5],
    "small": [1e-3, 1e-2],
    "nearly_one": [1 - 1e-3, 1 - 1e-2],
    "scale": [1.702, -0.7, [[[0.5]], [[1.0]], [[1.5]], [[2.0]]], [1.0, -2.0, 0.5, 1.5]],
    "shift": [0.3, -2, 1e-8, [[[0.5]], [[-1.0]], [[0.0]], [[2.0]]]],
}


def generate(rng):
    """The text of a graph, its outputs, and its constants."""
    pool = {name: list(values) for name, values in NUMBERS.items()}
    pool["vector"] = list(rng.uniform(0.5, 2, (3, 4)))
    pool["pointwise"] = list(rng.normal(0, 0.4, (2, 4, 4, 1, 1)))
    pool["kernel"] = list(rng.normal(0, 0.15, (2, 4, 4, 3, 3)))
    constants, values, lines, outputs = {}, ["x"], [], []

    def constant(match):
        index = rng.integers(len(pool[match[1]]))
        constants[f"{match[1]}_{index}"] = pool[match[1]][index]
        return f"{match[1]}_{index}"

    def add(templates, x, y):
        text = re.sub(r"<(\w+)>", constant, templates[rng.integers(len(templates))])
        names = {"x": x, "o": values[rng.integers(len(values))]}
        text = re.sub(r"\b(x|o|y[a-z]?)\b", lambda m: names.get(m[1], y + m[1][1:]), text)
        lines.append(text)

    for step in range(rng.integers(2, 7)):
        add([ACTIVATIONS, LINES, OTHERS][rng.integers(3)], values[-1], f"v{step}")
        values.append(f"v{step}")
    for index in range(rng.integers(3)):
        add(GUARDED, values[rng.integers(len(values))], f"g{index}")
        outputs.append(f"g{index}")
    return "\n".join(lines), [values[-1], *outputs], constants


def save(path, text, outputs, constants):
    declared = ", ".join(f"float[N,4,4,4] {name}" for name in outputs)
    return write(path, text, "float[N,4,4,4] x, bool flag", declared, opset=17, **constants)


def unseen_inputs(rng):
    x = rng.normal(0, 2, (3, 4, 4, 4))
    sparse = x * (rng.random((3, 1, 4, 4)) < 0.5)
    for each in (x, sparse, np.round(x), 8 * x, np.where(rng.random(x.shape) < 0.02, np.nan, x)):
        yield {"x": each.astype("f4"), "flag": np.array(rng.random() < 0.5)}


def evaluate(path, feed):
    with np.errstate(all="ignore"):
        return onnx.reference.ReferenceEvaluator(str(path)).run(None, feed)


def assert_same_function(original, candidate, rng, message):
    for feed in unseen_inputs(rng):
        nudged = feed | {
            "x": feed["x"] * rng.choice(np.float32([1 - 2e-6, 1 + 2e-6]), (3, 4, 4, 4))
        }
        runs = evaluate(original, feed), evaluate(original, nudged), evaluate(candidate, feed)
        for wanted, near, got in zip(*runs, strict=True):
            assert got.shape == wanted.shape, message
            if np.isnan(feed["x"]).any():
                np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted), message)
            finite = np.isfinite(wanted) & np.isfinite(near)
            allowed = 2e-4 * np.abs(wanted[finite]).max(initial=1) + 20 * abs(near - wanted)[finite]
            assert (abs(got - wanted)[finite] <= allowed).all(), message


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rewrite_is_right_by_itself_and_passes_the_check(seed, model_path, out):
    rng, changed = np.random.default_rng(seed), 0
    for _ in range(GRAPHS_PER_SEED):
        text, outputs, constants = generate(rng)
        save(model_path, text, outputs, constants)
        target = str(rng.choice(TARGETS))
        message = f"for {target}:\n{text}"
        model, changes, _ = rewritten(load(model_path), load_target(target))
        onnx.save(model.proto, out)
        onnx.checker.check_model(out, full_check=True)
        assert_same_function(model_path, out, rng, message)
        result = optimize(model_path, out, target)
        assert result["written"], f"{result['differences']} {message}"
        changed += bool(changes)
    assert changed


@pytest.mark.parametrize("seed", SEEDS)
def test_diff_sees_a_changed_constant(seed, model_path, out):
    rng, seen = np.random.default_rng([1, seed]), 0
    while seen < GRAPHS_PER_SEED // 2:
        text, outputs, constants = generate(rng)
        if not constants:
            continue
        name = str(rng.choice(list(constants)))
        changed = np.array(constants[name], float)
        changed.flat[rng.integers(changed.size)] *= rng.choice([0, 0.99, -1])
        save(model_path, text, outputs, constants)
        save(out, text, outputs, constants | {name: changed})
        feed = {"x": rng.normal(size=(1, 4, 4, 4)).astype("f4"), "flag": np.array(False)}
        gaps = [
            np.mean(~np.isclose(b, a, 0, 2e-3 * np.nanmax(abs(a)) + 1e-4, equal_nan=True))
            for a, b in zip(run(model_path, **feed), run(out, **feed), strict=True)
        ]
        if max(gaps) > 0.1:
            seen += 1
            assert diff(model_path, out)["differences"], f"{name} = {changed} in\n{text}"
