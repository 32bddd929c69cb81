"""Generated modules, accelerated, against their originals on input that `accelerate` never saw.

SELFGATE_SEEDS sets how many are tried. A failure shows the module's source.
"""

import copy
import os
import pickle
import random
import types

import pytest
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from selfgate.torch.checking import Check
from torch import nn
from torch.testing import assert_close
from torch_results import step

SEEDS = int(os.environ.get("SELFGATE_SEEDS", "40"))
ACTIVATIONS = [
    "m.act({x})",
    "m.other({x})",
    "F.silu({x})",
    "F.mish({x}, inplace=True)",
    "F.gelu({x}, approximate=m.cfg.gelu)",
    "F.relu({x})",
    "F.relu6({x})",
    "F.hardswish({x})",
    "F.leaky_relu({x}, m.slope)",
    "{x}.sigmoid_()",
    "{x} * torch.sigmoid({x})",
    "{x} * torch.sigmoid(m.scale * {x})",
    "{x} * torch.sigmoid(m.beta * {x})",
    "{x} * torch.tanh(F.softplus({x}))",
    "{x} * F.relu6({x} + 3) / 6",
    "F.relu6({x} + 3, inplace=True).div_(6)",
    "0.5 * {x} * (1 + torch.erf({x} / 2**0.5))",
    "1 / (1 + torch.exp(-{x}.clamp(-30, 30)))",
    "F.silu({x}) * {y}",
    "F.gelu({x}).mul_({y})",
    "{x} * {y} * torch.sigmoid({x})",
    "F.relu({x}) * m.conv({y})",
    "F.silu({x}) * {y}.mean((2, 3), keepdim=True)",
]
NEAR_MISSES = [
    "{x}.clamp(min=0)",
    "{x}.clamp(0, 1)",
    "{x} * ({x} + 3).clamp(0, 6) / 6",
    "torch.where({x} > 0, {x}, 0.0)",
    "{x} * ({x} >= 0)",
    "{x} * torch.sigmoid({x} + 1e-3)",
    "{x} * torch.sigmoid({y})",
    "{x} * torch.sigmoid({x}).detach()",
    "{x} * torch.sigmoid(m.beta.abs() * {x})",
    "F.silu({x}).clamp(max=40)",
    "F.softplus({x}, threshold=1)",
    "F.relu6({x}.add_(3)) / 6",
    "{x}.clamp(min=1e-10).log()",
    "{x}.clamp(min=1e-12).sqrt()",
    "torch.sigmoid({x}).clamp(1e-7, 1 - 1e-7).log()",
    "(torch.relu({x}) + 1e-9).log()",
]
LAYERS = ["m.conv({x})", "m.bn({x})", "m.bn(m.conv({x}))", "m.bn2(m.conv2({x}))", "m.bn2({x})"]
OTHERS = [
    "{x} + {y}",
    "{x}.add_({y}.detach().clone())",
    "{x}.view({x}.shape)",
    "{x}[:, :2].mul_(0.5).repeat(1, 2, 1, 1)",
    "m.drop({x})",
    "m.inner({x})",
    "m.counter({x})",
    "{x} * GAIN",
    "{x} * getattr(m, 'extra', 1.5)",
    "{x} * m.counter.calls",
    "{x} if m.training else -{x}",
    "{x} * 2 if m.cfg.doubles else {x}",
    "sum(part * k for k, part in enumerate([{x}, {y}], 1))",
    "{x} + m.bn.running_mean.view(1, -1, 1, 1)",
]
CHANGES = [
    lambda m: setattr(m, "scale", 0.5),
    lambda m: setattr(m, "slope", 0.3),
    lambda m: setattr(m, "extra", -1.0),
    lambda m: setattr(m, "act", nn.Tanh()),
    lambda m: setattr(m, "bn2", m.bn),
    lambda m: setattr(m.cfg, "gelu", "tanh"),
    lambda m: setattr(m.cfg, "doubles", True),
    lambda m: setattr(m.bn, "momentum", None),
    lambda m: setattr(m.bn2, "forward", torch.tanh),
    lambda m: setattr(m.drop, "inplace", True),
    lambda m: m.function.__globals__.update(GAIN=0.25),
    lambda m: m.beta.data.neg_(),
    lambda m: m.conv.requires_grad_(False),
    lambda m: m.inner.append(nn.Softsign()),
    lambda m: m.bn.register_forward_hook(lambda _, __, y: y * 0.5),
    lambda m: m.act.register_forward_pre_hook(lambda _, args: args[0] + 1),
    lambda m: m.conv.register_forward_hook(lambda *_: setattr(m, "scale", -m.scale)),
]


class Counter(nn.Module):
    calls = 1

    def forward(self, x):
        self.calls = self.calls % 3 + 1
        return x.flip(-1)


class Generated(nn.Module):
    scale, slope = 1.702, 0.1

    def __init__(self, source, rng):
        super().__init__()
        self.source, self.cfg = source, types.SimpleNamespace(gelu="none", doubles=False)
        self.conv, self.conv2 = nn.Conv2d(4, 4, 1, bias=False), nn.Conv2d(4, 4, 3, padding=1)
        self.bn, self.bn2 = nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=rng.random() < 0.5)
        kinds = [nn.SiLU(), nn.SiLU(True), nn.Mish(), nn.GELU(), nn.ReLU(True), nn.Hardswish()]
        self.act, self.other = rng.choice(kinds), rng.choice([*kinds, nn.Softplus(), nn.Sigmoid()])
        self.inner = nn.Sequential(self.conv2, nn.BatchNorm2d(4), self.act)
        self.drop, self.counter = nn.Dropout(0.2), Counter()
        self.beta = nn.Parameter(torch.rand(rng.choice([(), (4, 1, 1), (1, 4, 1, 1)])) + 0.5)
        self.__setstate__(vars(self))

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "function"}

    def __setstate__(self, state):
        super().__setstate__(state)
        names = {"torch": torch, "F": F, "GAIN": 2.0}
        exec(self.source, names)
        self.function = names["forward"]

    def forward(self, x):
        return self.function(self, x)


def source_of(rng):
    lines, count = ["def forward(m, v0):"], rng.randint(2, 7)
    for k in range(1, count + 1):
        x = f"v{k - 1 if rng.random() < 0.75 else rng.randrange(k)}"
        kinds = rng.choices([LAYERS, ACTIVATIONS, NEAR_MISSES, OTHERS], [3, 5, 2, 2])[0]
        lines.append(f"v{k} = " + rng.choice(kinds).format(x=x, y=f"v{rng.randrange(k)}"))
    results = [f"v{k}" for k in range(1, count) if rng.random() < 0.25]
    return "\n    ".join([*lines, f"return {', '.join([*results, f'v{count}'])}"])


def unseen_inputs(training):
    x = torch.randn(3, 4, 5, 6, dtype=torch.float64)
    yield x
    yield x.contiguous(memory_format=torch.channels_last) * 3
    if not training:
        yield F.pad(x[:1], (2, 2, 2, 2))
        yield x * 25
        yield x.index_fill(3, torch.tensor(0), torch.nan)


def attempt(model, x):
    try:
        return step(model, x)
    except RuntimeError as error:
        return error


def compare(fast, model, source):
    """In f64, where rounding hides nothing. Returns how many steps could be compared."""
    compared = 0
    for training in (False, True):
        for gradients in (False, True):
            fast.train(training), model.train(training)
            for x in unseen_inputs(training):
                with torch.set_grad_enabled(gradients):
                    wanted, got = attempt(model, x), attempt(fast, x)
                if isinstance(wanted, RuntimeError):  # It writes to what its backward needs.
                    fast.load_state_dict(model.state_dict())
                    continue
                assert not isinstance(got, RuntimeError), f"{got}\n{source}"
                if x.isnan().any():  # PyTorch's own kernels disagree on derivatives at NaN.
                    wanted.pop("gradients", None), got.pop("gradients", None)
                # A log of 1e-9 magnifies what PyTorch's GELU loses in its tail to some 1e-6.
                assert_close(
                    got, wanted, rtol=1e-6, atol=1e-5, equal_nan=True,
                    msg=lambda text, x=x: f"{text}\n{source}\n{x.shape} {model.training=}",
                )  # fmt: skip
                compared += 1
    return compared


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_generated_module(seed, monkeypatch):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    if seed % 3:  # The rewrite has to be right without the check.
        monkeypatch.setattr(Check, "_prepare", lambda *_: ())
    source = source_of(rng)
    model = Generated(source, rng)
    fast = sgt.accelerate(model, torch.randn(2, 4, 24, 24))
    fast = rng.choice([lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])(fast)
    assert compare(fast.double(), model.double(), source)
    for change in rng.sample(CHANGES, 2):
        change(fast), change(model)
        assert compare(fast, model, source)


def test_most_generated_modules_are_changed():
    """Else the comparison would be of a model with itself."""
    rngs = map(random.Random, range(20))
    models = (Generated(source_of(rng), rng) for rng in rngs)
    outcomes = [sgt.explain(sgt.accelerate(model, torch.randn(2, 4, 24, 24))) for model in models]
    assert sum(any(site.changed for site in sites) for sites in outcomes) >= 12
    assert not [x for sites in outcomes for x in sites if "would have changed" in x.detail]
