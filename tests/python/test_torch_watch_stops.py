"""`watch(stop_on_non_finite=True)` raises before any weight is spoiled, whatever the loop."""

import copy
import socket

import lightning
import pytest
import selfgate.torch as sgt
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks
from torch.utils.data import DataLoader


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.SiLU(), nn.Dropout(0.1), nn.Linear(8, 8))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = network(), network()

    def forward(self, x, gain=1.0):
        """With a gain of 0 the output is finite, and the second branch's gradient is not."""
        return self.first(x) + (self.second(x).square() * gain).sqrt()


def is_finite(model):
    return all(weight.isfinite().all() for weight in model.parameters())


def with_optimizer(weights, loss):
    optimizer = torch.optim.AdamW(weights)
    loss().backward()
    optimizer.step()


def with_closure(weights, loss):
    def closure():
        (value := loss()).backward()
        return value

    torch.optim.LBFGS(weights, max_iter=1).step(closure)


def by_hand(weights, loss):
    loss().backward()
    with torch.no_grad():
        for weight in weights:
            if weight.grad is not None:
                weight -= 0.1 * weight.grad


LOSSES = {
    "second branch": lambda model, x: model(x, gain=0.0).sum(),
    "labels": lambda model, x: (model(x) - torch.nan).square().sum(),
    "penalty": lambda model, x: model(x).sum() + (model.second[3].bias * 0).sqrt().sum(),
    "part": lambda model, x: (model.second(x) * 0).sqrt().sum(),
    "lone layer": lambda model, x: (model.second[3](x) * 0).sqrt().sum(),
}


@pytest.mark.parametrize("step", [with_optimizer, with_closure, by_hand])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_it_raises_first(loss, step):
    model = Branches()
    with pytest.raises(FloatingPointError), sgt.watch(model, stop_on_non_finite=True):
        step(list(model.parameters()), lambda: loss(model, torch.randn(4, 8)))
    assert is_finite(model)
    assert not _global_optimizer_pre_hooks
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    model(torch.randn(4, 8), gain=0.0).sum().backward()  # Nothing is left that would raise.


@pytest.mark.parametrize("step", [with_optimizer, with_closure])
def test_it_guards_the_losss_own_weights(step):
    model, temperature = network(), nn.Parameter(torch.zeros(()))
    weights = [*model.parameters(), temperature]
    with (
        pytest.raises(FloatingPointError, match="beside the model's"),
        sgt.watch(model, stop_on_non_finite=True),
    ):
        step(weights, lambda: model(torch.randn(4, 8)).sum() + temperature.sqrt())
    assert temperature == 0


def test_large_or_sparse_gradients_and_other_models_are_no_cause():
    model, other = nn.Sequential(nn.Embedding(4, 8, sparse=True), nn.SiLU()), network()
    with sgt.watch(model, stop_on_non_finite=True):
        (model(torch.arange(4)) * 1e38).sum().backward()
        torch.optim.SGD(model.parameters(), 1e-38).step()
        with_optimizer(other.parameters(), lambda: other(torch.full((1, 8), torch.nan)).sum())
    assert is_finite(model) and not is_finite(other)


def test_the_model_takes_over_from_a_part():
    model, x = Branches(), torch.randn(4, 8)
    with sgt.watch(model, 1) as watcher:
        model.second(x).sum().backward()
        assert len(watcher.report()["sites"]) == 1
        model(x).sum().backward()
    assert (len(watcher.report()["sites"]), watcher.report()["limits"]) == (2, [])


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()

    def training_step(self, x, _index):
        return self.net(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def test_under_lightning(monkeypatch):
    def fit(task, data):
        torch.manual_seed(1)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet)
        trainer.fit(task, DataLoader(data, batch_size=4))

    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    task, data = Task(), torch.randn(20, 8)
    twin = copy.deepcopy(task)
    fit(twin, data)
    with sgt.watch(task, every=2, stop_on_non_finite=True) as watcher:
        fit(task, data)
    assert all(map(torch.equal, task.parameters(), twin.parameters()))
    assert [row["step"] for row in watcher.report()["history"]] == [0, 2, 4]
    assert "Only 'net'" in watcher.report().verdict()
    data[13, 0] = torch.nan
    with (
        pytest.raises(FloatingPointError, match=r"step 3 .* 'input'"),
        sgt.watch(task, stop_on_non_finite=True),
    ):
        fit(task, data)
    assert is_finite(task)
