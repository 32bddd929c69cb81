"""`inspect` and `accelerate` on PyTorch models."""

import copy
import io
import random

import architectures
import pytest
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close
from torch_results import Net, kernels_in


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.act = nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.SiLU(inplace=True)
        self.gate, self.up = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.up.weight = self.conv.weight
        self.beta, self.drop = 1.5, 0.25

    def forward(self, x, skip=False):
        y = self.act(self.bn(self.conv(x)))
        y = F.dropout(F.gelu(self.gate(y)) * self.up(y), self.drop, self.training)
        y = y * torch.sigmoid(self.beta * y)
        return y if skip else y + x * F.relu6(x + 3) / 6


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, dy):
        return dy.clamp(-0.1, 0.1)


@pytest.fixture
def x():
    return torch.randn(2, 4, 32, 32)


def same(fast, model, *args, **kwargs):
    """In the models' present modes, with and without gradients."""
    results = []
    for each in (fast, model):
        torch.manual_seed(1)
        random.seed(1)
        inputs = [arg.clone().requires_grad_() for arg in args]
        with torch.no_grad():
            quiet = each(*map(torch.clone, args), **kwargs)
        y = each(*map(torch.clone, inputs), **kwargs)
        results.append(
            (
                quiet,
                y,
                torch.autograd.grad(
                    y.square().mean(), [*inputs, *each.parameters()], allow_unused=True
                ),
                each.state_dict(),
            )
        )
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_every_kind_of_site(x):
    model = Net(lambda m, x: (y := F.silu(m.act(x))) * torch.sigmoid(y), act=nn.SiLU())
    sites = sgt.inspect(nn.Sequential(model), x)
    assert [(site.name, site.activation) for site in sites] == [
        ("0.act", "silu"),
        ("0:0", "silu"),
        ("0:1", "silu"),
    ]


def test_one_object_at_two_places(x):
    assert [
        site.name
        for site in sgt.inspect(Net(lambda m, x: m.act(m.act(x) + x.T.T), act=nn.SiLU()), x)
    ] == ["act:0", "act:1"]


def without_gradient(m, x):
    with torch.no_grad():
        gate = torch.sigmoid(x)
    return x * gate


@pytest.mark.parametrize(
    "function",
    [lambda m, x: x * torch.sigmoid(x).detach(), lambda m, x: Clipped.apply(x), without_gradient],
)
def test_another_gradient_is_not_silu(function, x):
    assert "silu" not in [site.activation for site in sgt.inspect(Net(function), x)]
    same(sgt.accelerate(Net(function), x), Net(function), x)


def test_fuses_and_says_so_only_when_asked(x, capsys):
    model = Block()
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    fast = sgt.accelerate(model, x)
    assert capsys.readouterr() == ("", "")
    assert_close((model.state_dict(), torch.get_rng_state()), before)
    assert_close(fast.state_dict(), before[0])
    assert type(model) is Block and fast.training and fast.up.weight is fast.conv.weight
    assert kernels_in(copy.deepcopy(fast), x) == [
        "ActivateBackward",
        "ActivateBackward",
        "GatedBackward",
        "NormActivateBackward",
    ]
    assert [outcome.changed for outcome in sgt.explain(fast)] == [True] * 4
    for training in (True, False):
        same(fast.train(training), model.train(training), torch.randn(3, 4, 5, 7))
    sgt.accelerate(nn.Sequential(nn.ReLU(), nn.Conv2d(4, 1, 9), nn.SiLU()), x, verbose=True)
    shown = capsys.readouterr().out
    assert "bound by memory" in shown and "so few elements" in shown


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "beta", 0.3),
        lambda m: setattr(m, "act", nn.Tanh()),
        lambda m: m.bn.eval(),
        lambda m: m.bn.register_forward_hook(lambda _, __, y: y + 1),
        lambda m: m.act.register_forward_pre_hook(lambda _, args: args[0] * 2),
    ],
)
def test_later_changes_are_honoured(change, x):
    model = Block()
    fast = sgt.accelerate(model, x)
    same(fast, model, x, skip=True)
    change(model), change(fast)
    same(fast, model, x)


def test_inference_overwrites_only_what_nobody_sees(x):
    model = nn.Sequential(nn.Mish(), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.SiLU()).eval()
    fast, original, kept = sgt.accelerate(model, x), x.clone(), []
    fast[1].register_forward_hook(lambda _, __, y: kept.append(y))
    with torch.no_grad():
        fast(x)
    assert_close((x, kept[0]), (original, model[:2](x)))
    assert_close(fast[1:](x), model[1:](x))


def test_survives_copying_compiling_and_export(x):
    model = Block().eval()
    fast = sgt.accelerate(model, x)
    file = io.BytesIO()
    torch.save(fast, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert kernels_in(loaded, x) == kernels_in(fast, x)
    for other in (
        loaded,
        torch.compile(fast, fullgraph=True, backend="aot_eager"),
        torch.export.export(fast, (x,)).module(),
        nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(fast)),
        sgt.accelerate(fast, x),
    ):
        assert_close(other(x), model(x))


def test_in_place_keeps_the_weights(x):
    model = Block()
    weight = model.conv.weight
    assert sgt.accelerate(model, {"x": x}, inplace=True) is model
    assert model.conv.weight is weight


@pytest.mark.parametrize("shape", [(), (1, 4, 1, 1)])
def test_a_learnt_beta_goes_on_learning(shape, x):
    model = Net(lambda m, x: x * torch.sigmoid(m.beta * x), beta=nn.Parameter(torch.ones(shape)))
    fast = sgt.accelerate(model, x)
    assert kernels_in(fast, x) == ["SwishBackward"]
    fast.beta.data, model.beta.data = 2 * [torch.rand(shape)]
    same(fast, model, x)


def keeps_a_value(m, x):
    m.last = F.silu(x)
    return m.last


def appends(m, x):
    m.seen.append(F.silu(x))
    return m.seen[-1]


def writes_through_a_view(m, x):
    y = x * 2
    gate = F.silu(y.clone())
    y[0] += 1
    F.mish(y[1], inplace=True)
    return gate * y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (keeps_a_value, "assigns to self.last"),
        (appends, "changes a list"),
        (lambda m, x: F.silu(x) if x.sum() > 0 else -F.silu(x), "control flow"),
        (lambda m, x: F.silu(x) * (1 + 0 * random.random()), "random numbers"),
        (
            lambda m, x: F.silu(x) * (2 if isinstance(x, torch.Tensor) else 3),
            "on the kernel",
        ),
        (lambda m, x: x * torch.sigmoid(m.k * m.k * x), "parameters or buffers"),
        (writes_through_a_view, "on the kernel"),
    ],
)
def test_forwards_that_a_trace_could_get_wrong(function, reason, x):
    model = Net(function, seen=[], k=nn.Parameter(torch.ones(())))
    fast = sgt.accelerate(model, x)
    assert reason in sgt.explain(fast)[0].detail
    same(fast, model, x)
    same(fast, model, -x)


def test_an_activation_held_as_a_function():
    model, x = (
        nn.TransformerEncoderLayer(32, 2, 256, activation="gelu", batch_first=True),
        torch.randn(4, 8, 32),
    )
    fast = sgt.accelerate(model, x)
    assert kernels_in(fast, x) == ["ActivateBackward"]
    same(fast.eval(), model.eval(), x)


@pytest.mark.parametrize("name", architectures.NAMES)
def test_architectures(name):
    x = architectures.example(name, 4, 64)
    model = architectures.build(name, x)
    fast = sgt.accelerate(model, x)
    assert any(outcome.changed for outcome in sgt.explain(fast))
    assert not [outcome for outcome in sgt.explain(fast) if "cannot be traced" in outcome.detail]
    assert not [outcome for outcome in sgt.explain(fast) if "would have changed" in outcome.detail]
    assert list(fast.state_dict()) == list(model.state_dict())
    # In f64, so that rounding cannot hide a difference, or flip a ReLU.
    x = architectures.example(name, 2, 96)
    results = []
    for each in (fast.double(), model.double()):
        torch.manual_seed(1)
        x = x.double() if x.is_floating_point() else x
        y = architectures.output_of(each.train()(x))
        gradients = torch.autograd.grad(
            y.sin().sum(), list(each.parameters()), allow_unused=True, materialize_grads=True
        )
        with torch.no_grad():
            results.append(
                (
                    y,
                    torch.cat([g.flatten() for g in gradients]),
                    architectures.output_of(each.eval()(x)),
                )
            )
    for got, wanted in zip(*results, strict=True):
        assert (got - wanted).norm() <= 1e-6 * wanted.norm()


def test_a_pretrained_model_generates_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "An activation function is", return_tensors="pt"
    )
    wanted = model.generate(**prompt, max_new_tokens=20, do_sample=False)
    fast = sgt.accelerate(model, prompt, inplace=True)
    assert [outcome.detail for outcome in sgt.explain(fast)] == ["fused with its gate"] * 30
    assert torch.equal(fast.generate(**prompt, max_new_tokens=20, do_sample=False), wanted)
