"""selfgate.torch beside PyTorch: values, gradients, memory and errors."""

import copy

import pytest
import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

NAMESAKES = [
    ("SiLU", {}), ("Hardswish", {}), ("Hardsigmoid", {}), ("Sigmoid", {}), ("Tanh", {}),
    ("GELU", {}),
    ("GELU", {"approximate": "tanh"}), ("Mish", {}), ("Softplus", {}), ("Softplus", {"beta": 2,
    "threshold": 3}),
    ("ReLU", {}), ("ReLU6", {}), ("LeakyReLU", {"negative_slope": 0.2}),
]  # fmt: skip


def randn(*shape, dtype=torch.float64):
    return (2 * torch.randn(shape, dtype=dtype)).requires_grad_()


def value_and_gradients(f, *inputs):
    y = f(*inputs)
    weights = torch.linspace(-1, 1, y.numel(), dtype=y.dtype).view(y.shape)
    parameters = list(f.parameters()) if isinstance(f, nn.Module) else []
    return y, *torch.autograd.grad(y, [*inputs, *parameters], weights)


def saved_by(f, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        f(*inputs)
    return saved


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "arguments"), NAMESAKES)
def test_modules_match_their_namesakes(name, arguments, dtype):
    x = randn(2, 3, 5, 7, dtype=dtype).contiguous(memory_format=torch.channels_last)
    ours, theirs = getattr(sgt, name)(**arguments), getattr(nn, name)(**arguments)
    loose = {} if dtype == torch.float32 else {"atol": 4e-3, "rtol": 2e-2}
    assert_close(value_and_gradients(ours, x), value_and_gradients(theirs, x), **loose)
    assert_close(ours(x.detach()), theirs(x), check_stride=True, **loose)


@pytest.mark.parametrize("name", sg.activations())
def test_every_activation_runs_the_kernel_and_passes_gradcheck(name):
    x = randn(12)
    f = getattr(sgt, name)
    assert torch.equal(f(x.detach()), sg.forward(name, x.detach()))
    for form in (f, lambda x: sgt.forward(name, x * 1, inplace=True), lambda x: sgt.gated(name, x)):
        assert gradcheck(form, x, check_forward_ad=True, check_batched_grad=True)
        assert gradgradcheck(form, x, check_fwd_over_rev=name != "hardswish")


def test_the_negative_tail_survives_in_training():
    x = torch.tensor([-6.0, -torch.inf], requires_grad=True)
    y, dx = sgt.gelu(x), torch.autograd.grad(sgt.gelu(x).sum(), x)[0]
    assert_close(y, torch.tensor([-5.919526e-9, 0]), atol=0, rtol=1e-5)
    assert_close(dx, torch.tensor([-3.546871e-8, 0]), atol=0, rtol=1e-5)


@pytest.mark.parametrize(
    ("f", "at", "wanted"), [(sgt.hardswish, [-4.0, 0, 4], [0, 1 / 3, 0]), (sgt.silu, [0.0], [0.5])]
)
def test_second_derivatives(f, at, wanted):
    x = torch.tensor(at, requires_grad=True)
    (first,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), x)[0], torch.tensor(wanted))


def test_gated_forms():
    gate, up = randn(3, 4), randn(3, 4)
    assert gradcheck(sgt.swiglu, (gate, up))
    assert gradgradcheck(sgt.geglu, (gate, up))
    assert_close(sgt.SwiGLU(0, gate_first=False)(torch.cat([up, gate])), F.silu(gate) * up)
    assert_close(sgt.reglu(gate, up[0].float()), F.relu(gate) * up[0].float())
    assert [x.data_ptr() for x in saved_by(sgt.swiglu, gate, up)] == [
        gate.data_ptr(),
        up.data_ptr(),
    ]


@pytest.mark.parametrize("create_graph", [False, True])
def test_gated_inputs_that_depend_on_each_other(create_graph):
    x = randn(5)
    before = x.detach().clone()
    y = sgt.swiglu(x, x * x).sum()
    for _ in range(2):
        got = torch.autograd.grad(y, x, retain_graph=True, create_graph=create_graph)
        assert_close(got, torch.autograd.grad((F.silu(x) * x * x).sum(), x))
    assert torch.equal(x, before)


@pytest.mark.parametrize(("shape", "dim"), [((), 1), ((1,), 1), ((3,), 1), ((4,), -1)])
def test_trainable_beta(shape, dim):
    x, beta = randn(2, 3, 4), randn(*shape)
    assert gradcheck(sgt.swish, (x, beta, dim), check_forward_ad=True)
    assert gradgradcheck(lambda x, beta: sgt.swish(x, beta, dim), (x, beta))
    assert_close(sgt.swish(x, beta, dim), x * torch.sigmoid(beta.view(-1, *[1] * (dim == 1)) * x))
    assert [t.numel() for t in saved_by(sgt.swish, x, beta, dim)] == [24, beta.numel()]


def test_swish_module_state():
    assert not sgt.Swish(1.702).state_dict()
    assert next(sgt.Swish([1, 2]).buffers()).tolist() == [1, 2]
    assert sgt.Swish(2, trainable=True, channels=3).beta.tolist() == [2, 2, 2]


def test_inplace_is_noticed_by_autograd():
    y = randn(4).exp()
    with torch.no_grad():
        assert sgt.silu(y, inplace=True) is y
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_inplace_on_a_view():
    def through(f):
        def run(x):
            y = x * 1
            f(y[1:], inplace=True)
            return y

        return run

    x = randn(3, 2)
    assert_close(value_and_gradients(through(sgt.mish), x), value_and_gradients(through(F.mish), x))


def test_lazily_negated_and_strided_tensors():
    x = torch.randn(6, 8, dtype=torch.cfloat).conj().imag
    for view in (x, x.resolve_neg().T, x.resolve_neg()[:, ::3], x[0, 0].resolve_neg().expand(5)):
        assert_close(sgt.silu(view), F.silu(view), check_stride=True)


def inference_tensor():
    with torch.inference_mode():
        return torch.ones(2)


@pytest.mark.parametrize(
    ("ours", "theirs", "make"),
    [
        (sgt.silu, F.silu, lambda: torch.ones(2, dtype=torch.int32)),
        (sgt.silu, F.silu, lambda: [1.0]),
        (sgt.SiLU(True), nn.SiLU(True), lambda: torch.ones(2, requires_grad=True)),
        (sgt.SiLU(True), nn.SiLU(True), lambda: torch.ones(1).expand(3)),
        (sgt.SiLU(True), nn.SiLU(True), inference_tensor),
        (sgt.GELU("fast"), nn.GELU("fast"), lambda: torch.ones(2)),
        (sgt.swiglu, F.glu, lambda: torch.ones(3)),
        (sgt.SwiGLU(2), nn.GLU(2), lambda: torch.ones(2)),
        (lambda x: sgt.swiglu(x, x[:2]), lambda x: x * x[:2], lambda: torch.ones(3)),
        (sgt.Swish(channels=2), nn.PReLU(2), lambda: torch.ones(1, 3)),
        (sgt.Swish(channels=2), nn.PReLU(2), lambda: torch.ones(4, 1)),
        (sgt.BatchNormAct(2), nn.BatchNorm1d(2), lambda: torch.ones(4, 3)),
        (sgt.BatchNormAct(2), nn.BatchNorm1d(2), lambda: torch.ones(1, 2)),
        (sgt.BatchNormAct(2), nn.BatchNorm1d(2), lambda: torch.ones(2)),
        (sgt.BatchNormAct(2), nn.BatchNorm1d(2), lambda: torch.ones(4, 2).double()),
    ],
)
def test_bad_input_raises_what_pytorch_raises(ours, theirs, make):
    with pytest.raises(Exception) as wanted:
        theirs(make())
    with pytest.raises(wanted.type):
        ours(make())


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "shape", [(6, 5), (4, 5, 40), (3, 5, 7, 7), (2, 5, 3, 4, 2), (4, 70, 20, 20)]
)
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_batch_norm_act_matches_batch_norm(shape, channels_last, options):
    kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(len(shape), nn.BatchNorm1d)
    theirs = nn.Sequential(kind(shape[1], **options), nn.Mish()).double()
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours = sgt.BatchNormAct(shape[1], "mish", **options).double()
    ours.load_state_dict(theirs[0].state_dict())
    single = copy.deepcopy(ours).float()
    for training in (True, True, False):
        x = randn(*shape) + 3
        if channels_last:
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        wanted = value_and_gradients(theirs.train(training), x)
        got = value_and_gradients(ours.train(training), x)
        assert_close(got, wanted)
        assert got[0].stride() == x.stride()
        assert_close(ours.state_dict(), theirs[0].state_dict())
        got = value_and_gradients(single.train(training), x.float())
        assert_close(got, wanted, check_dtype=False, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_act_second_derivatives_and_memory(training):
    block = sgt.BatchNormAct(3).double().train(training)
    x = randn(4, 3, 5)
    assert gradcheck(block, x)
    assert gradgradcheck(block, x)
    assert [t.data_ptr() for t in saved_by(block, x) if t.numel() > 6] == [x.data_ptr()]


def test_batch_norm_act_passes_an_overflow_on():
    x = torch.tensor([[torch.inf, 1], [0, 2]])
    assert_close(sgt.BatchNormAct(2)(x), F.silu(nn.BatchNorm1d(2)(x)), equal_nan=True)
