"""`doctor` and its report as users meet them, with `watch`, `init_` and `compare`."""

import copy
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from onnx_models import write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_doctor_rules import Apply, biased, linear, plain, square
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter


def network(inplace=True):
    return nn.Sequential(
        linear(), sgt.BatchNormAct(32), nn.Dropout(0.2), linear(), nn.SiLU(inplace), linear()
    )


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    return (
        [(id(x), x.tolist(), x._version, x.requires_grad, x.grad) for x in tensors],
        [(module.training, len(module._forward_hooks)) for module in model.modules()],
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
    )


def test_doctor_changes_nothing():
    jitter = Apply(lambda x, _: x + random.random() + np.random.rand())
    model = nn.Sequential(nn.Embedding(9, 32, max_norm=0.5), jitter, network())
    model[2][3].eval().requires_grad_(False)
    data = DataLoader(TensorDataset(*torch.randint(9, (2, 64))), 16, shuffle=True)
    before = state_of(model)
    report = sgt.doctor(model, data, nn.CrossEntropyLoss())
    assert state_of(model) == before
    assert all(site["gradient_rms"] > 0 for site in report["sites"])


def test_measures_are_those_before_an_in_place_write():
    model, x = biased(0.5, activation=lambda: nn.SiLU(True)), torch.randn(4, 9, 32)
    z = model[0](x)
    y = F.silu(z)
    (dy,) = torch.autograd.grad(square(model[2](y)), y)
    with torch.inference_mode():
        (site,) = sgt.doctor(model, [x], square)["sites"]
    wanted = z.mean(), z.std(correction=0), z.min(), dy.square().mean().sqrt()
    got = [site[key] for key in ("mean", "deviation", "low", "gradient_rms")]
    assert got == pytest.approx([each.item() for each in wanted], 1e-5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(reentrant):
    inner = Apply(lambda x, f: checkpoint(f, x, use_reentrant=reentrant), network(False))
    model = nn.Sequential(linear(), nn.Mish(), inner)
    report = sgt.doctor(model, [torch.randn(16, 32)], square)
    assert (len(report["sites"]), report.findings) == (3, [])
    assert report["sites"][0]["gradient_rms"] > 0
    assert all(each.grad is None for each in model.parameters())


def test_bad_input():
    with pytest.raises(ValueError, match="empty"):
        sgt.doctor(network(), [])
    with pytest.raises(ValueError, match="loss must give"):
        sgt.doctor(network(), [torch.randn(4, 32)], lambda y: y.sum().item())
    with pytest.raises(ValueError, match="no weights yet"):
        sgt.doctor(nn.LazyLinear(3), [torch.randn(4, 32)])
    with pytest.raises(ValueError, match="every is 0"):
        sgt.watch(network(), 0)


def test_the_command(cli, example, model_path, tmp_path):
    assert "no findings" in cli("doctor", example).stdout
    write(model_path, "r = Log(x)\n y = Sigmoid(r)")
    page = tmp_path / "report.html"
    (finding,) = json.loads(cli("doctor", model_path, "--json", "-o", page, status=1).stdout)[
        "findings"
    ]
    assert (finding["rule"], finding["site"]) == ("non-finite", "r")
    assert finding["evidence"] in page.read_text()
    assert "non-finite" in cli("doctor", model_path, status=1).stdout
    assert "overwrite the input" in cli("doctor", model_path, "-o", model_path, status=2).stderr
    assert "does not exist" in cli("doctor", model_path, "-o", page / "x", status=2).stderr


def test_a_model_that_cannot_run_is_still_read(cli, model_path):
    body = "c = Clip(x, low, high)\n s = Sigmoid(c)\n z = Mul(x, s)\n y = local.Unknown(z)"
    text = cli("doctor", write(model_path, body, low=-15, high=15), status=1).stdout
    assert "clamped" in text and "Only its structure" in text


def test_the_page_with_500_sites_and_hostile_names(browse, tmp_path):
    name = "</a></svg><script>document['title']='ran'</script><img src=x>[red]é"
    model = nn.Sequential(plain(499, width=4))
    model.add_module(name.replace("/", "\\/"), nn.Identity())
    model._modules[name] = nn.SiLU()
    report = sgt.doctor(model, [torch.randn(64, 4)], square)
    report.save(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 5_000_000
    document = browse(tmp_path / "r.html")
    assert document.count("<figure") == 500
    assert "&lt;script&gt;" in document and "[red]é" in document
    assert not any(text in document for text in ("<script", "<img", "http", "<link"))
    order = [document.index(text) for text in ("missing-norm", "Signal by depth", "<figure")]
    assert order == sorted(order)
    assert name in str(report)


def train(model, steps, rate=0.05, poisoned=None):
    optimizer, losses = torch.optim.SGD(model.parameters(), rate), []
    for step in range(steps):
        x = torch.randn(32, 32)
        x[0, 0] = torch.nan if step == poisoned else 0
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), x.flip(1))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_watch_leaves_training_as_it_is_and_sees_the_real_step(tmp_path):
    model = network(inplace=False)
    twin, real = copy.deepcopy(model), []
    twin[4].register_full_backward_hook(lambda _, __, dy: real.append(square(dy[0]).sqrt().item()))
    torch.manual_seed(1)
    wanted = train(twin, 12)
    torch.manual_seed(1)
    with SummaryWriter(tmp_path) as writer, sgt.watch(model, 5, writer, True) as watcher:
        assert train(model, 12) == wanted
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            train(other, 6)
        with torch.no_grad():
            model(torch.randn(4, 32))
    assert not model._forward_hooks
    history = watcher.report()["history"]
    assert [row["step"] for row in history] == [0, 5, 10]
    assert [row["sites"][1]["gradient_rms"] for row in history] == pytest.approx(real[::5], 1e-4)
    events = EventAccumulator(str(tmp_path), {"scalars": 0, "histograms": 0}).Reload()
    assert [e.value for e in events.Scalars("gradient_rms/4")] == pytest.approx(real[::5], 1e-4)
    assert events.Histograms("input/4")[0].histogram_value.num == 32 * 32
    watcher.report().save(tmp_path / "r.html")
    assert "over time" in (tmp_path / "r.html").read_text()


def test_watch_keeps_a_bounded_history_of_the_whole_run():
    model = plain(1)
    with sgt.watch(model, every=1) as watcher:
        train(model, 300)
    assert [row["step"] for row in watcher.report()["history"]] == list(range(0, 300, 4))


def test_watch_stops_before_the_weights_are_spoiled():
    model = network()
    with (
        pytest.raises(FloatingPointError, match=r"step 7 .* 'input'"),
        sgt.watch(model, stop_on_non_finite=True),
    ):
        train(model, 9, poisoned=7)
    rooted = nn.Sequential(linear(), nn.SiLU(), Apply(lambda x, _: (x * 0).sqrt()), linear())
    with (
        pytest.raises(FloatingPointError, match=r"step 0 .* '2'.*backward.*sqrt"),
        sgt.watch(rooted, stop_on_non_finite=True),
    ):
        train(rooted, 2)
    assert all(x.isfinite().all() for x in (*model.parameters(), *rooted.parameters()))


def test_watch_under_compile_autocast_or_without_backward():
    model = network()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with sgt.watch(compiled, 2) as watcher:
        for _ in range(3):
            with torch.autocast("cpu"):
                y = compiled(torch.randn(8, 32))
            y.float().sum().backward()
    assert len(watcher.report()["history"]) == 2
    with sgt.watch(model) as watcher, torch.no_grad():
        model(torch.randn(8, 32))
    assert len(watcher.report()["sites"]) == 2


RANK = """
import sys, torch, torch.distributed as dist, selfgate.torch as sgt
rank = int(sys.argv[1])
dist.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.SiLU(), torch.nn.Linear(4, 4)))
with sgt.watch(model, 2) as watcher:
    for step in range(3):
        model(torch.full((8, 4), 2.0 * rank + step)).sum().backward()
report = watcher.report()
print(report["sites"][0]["low"], report["sites"][0]["high"],
      *(row["sites"][0]["mean"] for row in report["history"]))
dist.destroy_process_group()
"""


def test_watch_merges_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", RANK, str(k), (tmp_path / "store").as_uri()] for k in (0, 1)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    last_lines = [rank.communicate(timeout=120)[0].splitlines()[-1] for rank in ranks]
    assert last_lines == ["2.0 4.0 1.0 3.0"] * 2


@pytest.mark.parametrize("activation", [nn.SiLU, nn.Hardswish, nn.GELU, nn.Mish, nn.ReLU])
@pytest.mark.parametrize("width", [64, 256])
def test_init_holds_150_layers_on_new_data(activation, width):
    model = plain(150, activation, width=width)
    assert sgt.init_(model, torch.randn(64, width)) is model
    for _ in range(4):
        x = torch.randn(64, width)
        for layer, function in zip(model[::2], model[1::2], strict=True):
            x = function(layer(x))
            assert 0.1 < square(x).sqrt() < 10


def test_init_leaves_tied_and_zero_weights_and_buffers():
    model = nn.Sequential(nn.Embedding(32, 32), network(), linear(), linear())
    model[3].weight = model[0].weight
    nn.init.zeros_(model[2].weight), nn.init.zeros_(model[2].bias)
    before = copy.deepcopy(model.state_dict())
    sgt.init_(model, torch.arange(32))
    changed = {key for key, x in model.state_dict().items() if not x.equal(before[key])}
    assert changed == {f"1.{k}.{name}" for k in (0, 3, 5) for name in ("weight", "bias")}
    with pytest.raises(ValueError, match="NaN"):
        sgt.init_(network(), torch.full((4, 32), torch.nan))


def test_compare(browse, tmp_path):
    def build(name):
        return biased(0, activation=lambda: sgt.Activation(name))

    def fit(model, rate):
        return {"loss": train(model, 60, rate), "size": model[0].weight.detach().norm()}

    before = state_of(nn.Identity())
    result = sgt.compare(build, fit, ["silu", "swish", "sigmoid"], [1, 1e9])
    assert state_of(nn.Identity()) == before
    finals = []
    for seed in range(3):
        torch.manual_seed(seed)
        finals.append(np.mean(train(build("silu"), 60, 1)[-6:]))
    spread = {"mean": np.mean(finals), "deviation": np.std(finals, ddof=1), "noise": None}
    assert result.rows[0]["loss"] == pytest.approx(spread)
    assert [row["loss"]["noise"] for row in result.rows] == [None, None, True, None, False, None]
    assert "diverged" in str(result)
    result.save(tmp_path / "c.html")
    assert browse(tmp_path / "c.html").count("<polyline") == 6
    with pytest.raises(TypeError, match="returned None"):
        sgt.compare(build, lambda *_: None, ["silu"])
