"""Models that are built in unusual ways are copied, run and swapped whole."""

import dataclasses

import pytest
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close


def build():
    return nn.Sequential(nn.Linear(8, 64), nn.SiLU(), nn.Linear(64, 4))


def swish(x):
    return x * torch.sigmoid(x)


@pytest.fixture
def x():
    return torch.randn(128, 8)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 64), nn.Linear(64, 4)

    def with_relu(self, x):
        return self.last(F.relu(self.first(x)))


class Held(Layers):
    def __init__(self, bound):
        super().__init__()
        self.act = self._act if bound else lambda y: F.silu(y)
        self.head = lambda y: self.last(y)

    def _act(self, y):
        return F.silu(y)

    def forward(self, x):
        return self.head(self.act(self.first(x)))


@pytest.mark.parametrize("bound", [False, True])
def test_a_held_lambda_or_method_is_swapped(bound, x):
    model = Held(bound)
    assert_close(sgt.swap(model, x, "relu")(x), model.with_relu(x))


def test_a_copy_does_not_train_the_original(x):
    model = Held(False)
    fast = sgt.accelerate(model, x)
    fast(x).sum().backward()
    assert model.last.weight.grad is None and fast.last.weight.grad.any()


class Branches(Layers):
    def __init__(self):
        super().__init__()
        self.act = nn.SiLU()

    def forward(self, x):
        y = self.first(x)
        return self.last(F.silu(y) if len(x) == 1 else self.act(y))


@pytest.mark.parametrize("rows", [1, 2])
def test_the_branch_that_the_example_missed(rows, x):
    model = Branches()
    swapped = sgt.swap(model, x[:rows], "relu")
    for each in (x[:1], x):
        assert_close(swapped(each), model.with_relu(each))


class SharedHelper(Layers):
    def __init__(self):
        super().__init__()
        self.act = swish

    def forward(self, x):
        return self.last(self.act(self.first(x)))

    def encode(self, x):
        return self.act(self.first(x))


class WrittenTwice(Layers):
    def forward(self, x):
        y = self.first(x)
        return self.last(y * torch.sigmoid(y))

    def encode(self, x):
        y = self.first(x)
        return y * torch.sigmoid(y)


@pytest.mark.parametrize("kind", [SharedHelper, WrittenTwice])
def test_a_method_that_would_keep_the_old_activation(kind, x):
    with pytest.raises(ValueError, match="encode would still run the old activation"):
        sgt.swap(kind(), x, "relu")


def pruned():
    model = build()
    prune.l1_unstructured(model[0], "weight", 0.5)
    return model


@pytest.mark.parametrize(
    "make",
    [pruned, torch.inference_mode()(build), lambda: torch.compile(build(), backend="eager")],
)
def test_every_tool_takes_it(make, x):
    model = make()
    assert [site.activation for site in sgt.inspect(model, x)] == ["silu"]
    swapped, fast = sgt.swap(model, x, "relu", x), sgt.accelerate(model, x)
    with torch.no_grad():
        assert_close(fast(x), model(x))
        assert (swapped(x) - model(x)).norm() < 0.3 * model(x).norm()


@dataclasses.dataclass
class Output:
    scores: torch.Tensor


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.net, self.wrap = build(), wrap

    def forward(self, x):
        return self.wrap(self.net(x))


def test_outputs_inside_objects(x):
    assert sgt.swap_report(sgt.swap(Wrapped(Output), x, "relu", x))["kept"] == "repaired"
    with pytest.raises(ValueError, match="returns no tensor"):
        sgt.swap(Wrapped(torch.Tensor.tolist), x, "relu", x)


def test_distillation_under_inference_mode(x):
    model = build()
    with torch.inference_mode():
        report = sgt.swap_report(sgt.swap(model, x, "relu", x, distill_steps=3))
    assert "distilled" in [row["swap"] for row in report["outputs"]]
