"""The Python functions on NumPy and DLPack arrays. The C++ tests cover the arithmetic."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import mpmath
import numpy as np
import pytest
import selfgate as sg
import torch
from numpy.testing import assert_allclose, assert_array_equal

DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("name", sg.activations())
def test_each_function_is_the_formula_in_its_docstring(name):
    f = sg.Activation(name)
    words = vars(mpmath) | f.parameters
    words["clip"] = lambda x, low, high: min(max(x, low), high)
    words["softplus"] = lambda x: mpmath.log1p(mpmath.exp(x))
    x = np.array([-3.5, -0.7, 0.2, 1.9, 6.5])

    def formula(at):
        return eval(f.formula, words, {"x": at})

    assert_allclose(getattr(sg, name)(x), [float(formula(at)) for at in x], rtol=1e-11)
    slopes = [float(mpmath.diff(formula, at)) for at in x]
    assert_allclose(sg.backward(name, x, np.ones(5)), slopes, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_result_keeps_dtype_shape_and_order(dtype, rng):
    x = rng.normal(size=(3, 4, 5)).astype(dtype).transpose(2, 0, 1)
    y = sg.silu(x)
    assert (y.dtype, y.shape, y.strides) == (x.dtype, x.shape, x.strides)
    exact = x.astype(float) * sigmoid(x.astype(float))
    assert_allclose(y.astype(float), exact, rtol=4 * float(ml_dtypes.finfo(dtype).eps))
    assert sg.silu(x, out=x) is x
    assert_array_equal(x, y)


def test_parameters_by_position_and_keyword():
    x = np.array([-1.0, 1.0])
    assert_allclose(sg.hardsigmoid(x, 0.2), [0.3, 0.7])
    assert_allclose(sg.hardsigmoid(x, offset=0.25, slope=0.1), [0.15, 0.35])
    assert_allclose(sg.backward("leaky-ReLU", x, x, slope=0.5), [-0.5, 1])
    assert_array_equal(sg.forward("quick_gelu", x), sg.swish(x, beta=1.702))
    assert_array_equal(sg.swish(x, np.float32(2)), sg.swish(x, 2))


def test_unusual_inputs(rng):
    x = rng.normal(size=7).astype(np.float32)
    record = np.zeros(7, [("tag", "u1"), ("value", "f4")])
    record["value"] = x
    for same in (x.astype(">f4"), record["value"], np.broadcast_to(x, (2, 7))[1]):
        assert_array_equal(sg.gelu(same), sg.gelu(x))
    assert sg.relu(2.5) == 2.5
    assert sg.relu([-1.0, 1.0]).tolist() == [0, 1]
    assert sg.silu(np.empty((0, 3))).shape == (0, 3)
    assert sg.silu(np.ones((1,) * 40)).ndim == 40
    assert sg.relu(np.ma.array([1.0, 2.0], mask=[0, 1])).tolist() == [1, None]


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("gate_first", [True, False])
def test_packed_halves(axis, gate_first, rng):
    packed = rng.normal(size=(6, 10))
    order = slice(None, None, 1 if gate_first else -1)
    gate, up = np.split(packed, 2, axis)[order]
    dy = rng.normal(size=gate.shape)
    assert_allclose(sg.swiglu(packed, axis=axis, gate_first=gate_first), gate * sigmoid(gate) * up)
    assert_array_equal(sg.geglu(gate, up), sg.gated("gelu", gate, up))
    both = sg.gated_backward("silu", gate, up, dy)
    assert_allclose(both, [sg.backward("silu", gate, dy * up), sg.silu(gate) * dy])
    together = sg.gated_backward("silu", packed, None, dy, axis=axis, gate_first=gate_first)
    assert_array_equal(together, np.concatenate(both[order], axis))


def test_per_channel_forms(rng):
    x, dy = rng.normal(size=(2, 4, 4, 4))
    scale = rng.normal(size=(4, 1))
    assert_allclose(sg.affine("silu", x, scale, 1), sg.silu(scale * x + 1))
    assert_allclose(sg.swish(x, scale.ravel(), axis=1), x * sigmoid(scale * x))
    dx, dscale, dshift = sg.affine_backward("silu", x, scale, 1, dy)
    dz = sg.backward("silu", scale * x + 1, dy)
    assert_allclose(dx, dz * scale)
    assert_allclose(dscale, (dz * x).sum((0, 2))[:, None])
    assert_allclose(dshift, dz.sum())
    assert_allclose(sg.swish_backward([1.0], 2, [1.0])[1], 0.1049936, rtol=1e-6)


def test_quantized():
    q = np.array([-128, -20, 0, 16, 127], np.int8)
    assert sg.quantized_forward("silu", q, 1 / 16, 0, 1 / 32, -119).tolist() == [
        -119,
        -128,
        -119,
        -96,
        127,
    ]
    y = sg.quantized_forward(
        "relu", np.full((2, 2), 10, np.uint8), np.float32([1, 2]), 0, 1, [0, 5], axis=0
    )
    assert y.tolist() == [[10, 10], [25, 25]]


class Immutable:
    """Speaks only the DLPack of before version 1, as TensorFlow does."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_dlpack():
    x = torch.linspace(-3, 3, 12, dtype=torch.bfloat16).reshape(3, 4).T
    y = sg.silu(x)
    assert y.stride() == x.stride()
    torch.testing.assert_close(y, torch.nn.functional.silu(x))
    assert sg.relu(Immutable(np.array([-1.0, 2.0]))).tolist() == [0, 2]
    with pytest.raises(ValueError, match="out is read-only"):
        sg.relu(np.ones(2), out=Immutable(np.ones(2)))
    with pytest.raises(BufferError, match="gradient"):
        sg.silu(torch.ones(2, requires_grad=True))
    with pytest.raises(ValueError, match="negative bit"):
        sg.silu(torch.ones(2, dtype=torch.cfloat).conj().imag)


X = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda out: sg.silu(np.ones((2, 2), np.int64), out), TypeError, "x has dtype int64"),
        (lambda out: sg.silu(torch.ones(2, 2, dtype=torch.int32), out), TypeError, "dtype int32"),
        (lambda out: sg.silu(X.astype(np.int8), out), TypeError, "x has dtype int8"),
        (lambda out: sg.silu(X.astype(float), out), TypeError, "out has dtype float32"),
        (lambda out: sg.silu(X, [0.0]), TypeError, "out is a list"),
        (lambda out: sg.swiglu(X, X[0], out), ValueError, r"up has shape \[2\]"),
        (lambda out: sg.silu(out.T, out), ValueError, "overlaps x"),
        (lambda out: sg.silu(X, np.broadcast_to(out, (2, 2))), ValueError, "out is read-only"),
        (lambda out: sg.swish(X, np.nan, out), ValueError, "beta is nan"),
        (lambda out: sg.swish(X, [1, np.inf], out, axis=0), ValueError, r"beta\[1\] is inf"),
        (lambda out: sg.swish(X, [1, 2], out), ValueError, "pass axis"),
        (lambda out: sg.swish(X, [[1], [2]], out, axis=1), ValueError, "not lie along axis 1"),
        (lambda out: sg.forward("sliu", X, out), ValueError, "did you mean 'silu'"),
        (lambda out: sg.forward("silu", X, out, beta=2), TypeError, "no parameter 'beta'"),
        (lambda out: sg.quantized_forward("silu", X, 1, 0.5, 1, 0), TypeError, "in_zero is 0.5"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(call, kind, words):
    out = np.full((2, 2), 7, np.float32)
    with pytest.raises(kind, match=words):
        call(out)
    assert (out == 7).all()


def test_activation_objects():
    f = sg.Activation("Swish", beta=2)
    assert (f.name, f.parameters, str(f)) == ("swish", {"beta": 2}, "swish(beta=2)")
    assert pickle.loads(pickle.dumps(f)) == f != sg.Activation("swish")


def test_many_python_threads(rng):
    x = rng.normal(size=1 << 19).astype(np.float32)
    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(y, sg.mish(x)) for y in pool.map(sg.mish, [x] * 24))


def test_strided_input_is_not_copied():
    x = np.ones((1000, 2000), np.float32)
    tracemalloc.start()
    sg.swiglu(x, out=x[:, :1000])
    assert tracemalloc.get_traced_memory()[1] < 100_000
    tracemalloc.stop()


def test_import_loads_no_framework():
    code = "import sys, selfgate; print({'torch', 'onnx', 'keras', 'paddle'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
