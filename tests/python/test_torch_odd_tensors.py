"""Tensors that the kernels must not read as plain floats, and writes that autograd has to see."""

import numpy as np
import pytest
import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

SHAPE = (4, 6)
TORCH_FORMS = {
    **{name: getattr(sgt, name) for name in sg.activations()},
    **{f"{name} in place": sgt.Activation(name, inplace=True) for name in sg.activations()},
    **{name: getattr(sgt, name)() for name in ("ReLU", "Sigmoid", "Tanh", "SwiGLU", "GeGLU")},
    "softplus with beta": sgt.Softplus(beta=2),
    "packed": sgt.reglu,
    "gate": lambda x: sgt.swiglu(x, torch.ones(SHAPE)),
    "up": lambda x: sgt.swiglu(torch.ones(SHAPE), x),
    "learnt beta": sgt.Swish(trainable=True, channels=6),
    "norm": sgt.BatchNormAct(6),
    "frozen norm": sgt.BatchNormAct(6).eval(),
}
ARRAY_FORMS = {
    "forward": lambda x, out: sg.silu(x, out=out),
    "backward": lambda x, out: sg.backward("silu", x, x, out=out),
    "gated": lambda x, out: sg.swiglu(x, x, out=out),
    "dgate": lambda x, out: sg.gated_backward("silu", x, x, x, out=(out, None)),
    "dup": lambda x, out: sg.gated_backward("silu", x, x, x, out=(None, out)),
    "dpacked": lambda x, out: sg.gated_backward("silu", x, None, torch.ones(4, 3), out=out),
    "swish": lambda x, out: sg.swish(x, np.ones(6), out=out, axis=1),
    "affine": lambda x, out: sg.affine("silu", x, 2, 1, out=out),
}
each_torch_form = pytest.mark.parametrize("f", TORCH_FORMS.values(), ids=TORCH_FORMS)
each_array_form = pytest.mark.parametrize("f", ARRAY_FORMS.values(), ids=ARRAY_FORMS)


def zero_tensor(offset):
    return torch._efficientzerotensor(offset + 4, 6)[offset:]


def freed(offset):
    x = torch.ones(offset + 4, 6)[offset:]
    x.untyped_storage().resize_(0)
    return x


def functional(offset):
    return torch._to_functional_tensor(torch.ones(offset + 4, 6)[offset:])


@each_torch_form
@pytest.mark.parametrize("offset", [0, 8])
def test_a_zero_tensor_gradient_gives_zeros(f, offset):
    x = torch.randn(SHAPE, requires_grad=True)
    y = torch.cat([torch.ones(offset), f(x * 1).flatten()])
    y.sgn().sum().backward()  # Its backward pass gives a ZeroTensor, and cat's a view of that.
    assert torch.equal(x.grad, torch.zeros(SHAPE))


@pytest.mark.parametrize("name", [name for name in TORCH_FORMS if "in place" not in name])
@pytest.mark.parametrize("offset", [0, 8])
def test_a_zero_tensor_input_counts_as_zeros(name, offset):
    f = TORCH_FORMS[name]
    assert_close(f(zero_tensor(offset)), f(torch.zeros(SHAPE)))


@each_torch_form
def test_a_freed_input_is_an_error(f):
    with pytest.raises(ValueError, match="no memory"):
        f(freed(8))


def test_a_freed_weight_or_saved_input_is_an_error():
    norm = sgt.BatchNormAct(6)
    norm.weight.data = torch.ones(12)[6:]
    norm.weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        norm(torch.randn(SHAPE))
    x = (torch.randn(8, 6, requires_grad=True) * 1)[4:]
    y = sgt.silu(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        y.sum().backward()


@each_array_form
@pytest.mark.parametrize("make", [zero_tensor, freed, functional])
@pytest.mark.parametrize("offset", [0, 8])
def test_the_array_functions_refuse_a_tensor_without_memory(f, make, offset):
    for x, out in ((make(offset), torch.ones(SHAPE)), (torch.ones(SHAPE), make(offset))):
        with pytest.raises(ValueError, match="no memory"):
            f(x, out)


def test_an_empty_view_needs_no_memory():
    x = torch.ones(0, 6)[:, 2:]
    assert sg.silu(x).shape == sgt.silu(x).shape == (0, 4)


@each_torch_form
@pytest.mark.parametrize("dtype", [torch.int64, torch.int8, torch.uint8, torch.bool])
def test_integers_are_a_type_error(f, dtype):
    with pytest.raises(TypeError, match=str(dtype)):
        f(torch.ones(SHAPE, dtype=dtype))


@each_array_form
@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("dtype", ["int32", "int8"])
def test_integers_are_a_type_error_in_the_array_functions(f, library, dtype):
    with pytest.raises(TypeError, match=dtype):
        f(library.ones(SHAPE, dtype=getattr(library, dtype)), None)


def test_an_integer_beta_is_a_type_error():
    with pytest.raises(TypeError, match="beta"):
        sgt.swish(torch.ones(SHAPE), torch.ones(6, dtype=torch.int64))


def test_an_accelerated_model_takes_the_integers_that_it_took():
    class Masked(nn.Module):
        def forward(self, x, mask):
            return F.silu(x) * mask

    x = torch.randn(256, 256)
    fast = sgt.accelerate(Masked(), (x, torch.randn_like(x)))
    mask = torch.randint(2, x.shape)
    assert_close(fast(x, mask), F.silu(x) * mask)


@each_array_form
def test_autograd_notices_a_write_by_the_array_functions(f):
    y = torch.randn(SHAPE, requires_grad=True).exp()
    f(torch.ones(SHAPE), y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_only_a_write_that_happens_is_counted():
    x, q = torch.ones(SHAPE), torch.ones(SHAPE, dtype=torch.int8)
    sg.silu(x)
    with pytest.raises(ValueError, match="shape"):
        sg.silu(x[:2], out=x)
    assert x._version == 0
    sg.silu(x, out=x)
    sg.quantized_forward("silu", q, 1, 0, 1, 0, out=q)
    assert (x._version, q._version) == (1, 1)
    with torch.inference_mode():
        y = torch.zeros(SHAPE)
        assert sg.sigmoid(y, out=y)[0, 0] == 0.5
