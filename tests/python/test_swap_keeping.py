"""A swap of a PyTorch model lasts through each next step, or that step stops with an error."""

import copy
import io
import pickle
import subprocess
import sys
from functools import partial

import onnx
import pytest
import safetensors.torch
import selfgate as sg
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

ADVICE = "swap_this_model_first_or_use_sgt_load"


def plain(activation=nn.SiLU, width=8):
    return nn.Sequential(
        nn.Linear(4, width), activation(), nn.Linear(width, 8), activation(), nn.Linear(8, 4)
    )


class Block(nn.Module):
    act = nn.SiLU()

    def __init__(self):
        super().__init__()
        self.linear, self.shared = nn.Linear(4, 4), self.act

    def forward(self, x):
        return self.shared(self.linear(x))


class Branching(nn.Module):
    """Functional sites where no trace can follow."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.recompute = nn.Linear(4, 4), nn.Linear(4, 4), False

    def features(self, x):
        return F.gelu(self.second(F.silu(self.first(x), inplace=True)))

    def forward(self, x):
        if x.dim() == 1:
            return F.silu(x)
        if self.recompute:
            return checkpoint(self.features, x, use_reentrant=False)
        return self.features(x)


class Derived(Branching):
    def forward(self, x):
        return F.mish(super().forward(x) - 1)


class Written(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, scale=2):
        y = self.linear(x)
        return (y * torch.sigmoid(y)).flip(-1) * scale


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 4), F.gelu

    def forward(self, x):
        return self.function(self.linear(x))


def every_kind():
    model = nn.Sequential(
        Block(), Block(), Derived(), Written(), Holder(), sgt.BatchNormAct(4), nn.Linear(4, 4)
    )
    model[6].weight = model[0].linear.weight
    return model.eval()


@pytest.fixture
def x():
    return torch.randn(64, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "swap.pt"


def kinds(model, x):
    return [site.activation for site in sgt.inspect(model, x)]


def pickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("to", ["relu", "hardsigmoid", sg.Activation("swish", beta=1.5)], ids=str)
def test_save_and_load(to, x, path):
    swapped = sgt.swap(every_kind(), x, to, [x])
    assert kinds(swapped, x) == [sg.Activation(to).name] * 8
    for each in (swapped, copy.deepcopy(swapped), pickled(swapped)):
        sgt.save(each, path)
        fresh = every_kind()
        assert sgt.load(fresh, path) is fresh
        assert torch.equal(fresh(x), swapped(x))
    assert fresh[6].weight is fresh[0].linear.weight
    assert fresh.state_dict().keys() == swapped.state_dict().keys()
    assert sgt.swap_report(fresh) == sgt.swap_report(swapped)
    assert torch.equal(sgt.load(fresh, path)(x), swapped(x))
    assert type(Block.act) is nn.SiLU and not Block.act.state_dict()
    assert torch.load(path, weights_only=True)["version"] == 1
    assert b"selfgate.torch" not in path.read_bytes()


def test_a_second_swap_and_fine_tuning_are_saved(x, path):
    first = sgt.swap(every_kind(), x, "hardswish", [x])
    second = sgt.swap(first, x, "gelu", [x], where=["1", "2:0", "3", "4", "5"])
    assert kinds(second, x).count("gelu") == 5
    optimizer = torch.optim.SGD(second.train().parameters(), 0.1)
    second(x).square().mean().backward()
    optimizer.step()
    sgt.save(second.eval(), path)
    for fresh in (every_kind(), first, sgt.accelerate(every_kind(), torch.randn(2000, 4))):
        assert_close(sgt.load(fresh, path)(x), second(x))


def test_a_part_and_a_wrapped_model_are_saved(x, path):
    swapped = sgt.swap(every_kind(), x, "relu", [x])
    sgt.save(swapped[2], path)
    assert torch.equal(sgt.load(Derived(), path)(x), swapped[2](x))
    sgt.save(nn.DataParallel(torch.compile(swapped, backend="eager")), path)
    assert torch.equal(sgt.load(every_kind(), path)(x), swapped(x))


def tied():
    model = plain(width=4)
    model[4].bias = model[0].bias
    return model


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (plain, "'0.weight' has the shape"),
        (lambda: plain(width=4)[:1], "no module '1'"),
        (lambda: plain(width=4)[:4], "no weight '4.bias'"),
        (lambda: plain(width=4).append(nn.Linear(4, 4)), "file has no weight '5.bias'"),
        (lambda: plain(nn.Identity, 4), "'1' is a Identity"),
        (lambda: plain(nn.GELU, 4), "'3' is gelu"),
        (lambda: sgt.swap(plain(width=4), torch.ones(4), "relu"), "another swap at '3'"),
        (tied, "ties '4.bias'"),
    ],
)
def test_a_model_that_does_not_fit_is_left_as_it_was(make, words, x, path):
    sgt.save(sgt.swap(plain(width=4), x, "relu", where="1"), path)
    model = make()
    modules, state = list(model.modules()), copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=f"does not fit.*{words}"):
        sgt.load(model, path)
    assert list(model.modules()) == modules
    assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_files_that_cannot_be_read_or_written(x, path):
    with pytest.raises(ValueError, match="did not come from swap"):
        sgt.save(plain(), path)
    swapped = sgt.swap(plain(), x, "relu")
    sgt.save(swapped, path)
    whole, content = path.read_bytes(), torch.load(path)
    with pytest.raises(ValueError, match="meta device"):
        sgt.save(swapped.to("meta"), path)
    assert path.read_bytes() == whole and list(path.parent.iterdir()) == [path]
    for write, words in [
        (lambda: path.write_bytes(whole[:500]), "damaged"),
        (lambda: torch.save(plain().state_dict(), path), "not written by sgt.save"),
        (lambda: torch.save(content | {"version": 2}, path), "version 2"),
        (lambda: torch.save(content | {"edits": {"1": [{}]}}, path), "damaged"),
    ]:
        write()
        with pytest.raises(ValueError, match=words):
            sgt.load(plain(), path)


@pytest.mark.parametrize("make", [plain, every_kind, Derived, Written, Holder])
def test_a_state_dict_needs_the_swap(make, x):
    swapped = sgt.swap(make().eval(), x, "relu", [x])
    for each in (swapped, pickled(swapped)):
        tensors = {key: value.clone() for key, value in each.state_dict().items()}
        state = safetensors.torch.load(safetensors.torch.save(tensors))
        with pytest.raises(RuntimeError, match=ADVICE):
            make().load_state_dict(state)
        assert ADVICE in make().load_state_dict(state, strict=False).unexpected_keys[0]
        each.load_state_dict(state)
    for given in (state, {key: value for key, value in state.items() if ADVICE not in key}):
        same = copy.deepcopy(sgt.swap(make().eval(), x[:1], "relu"))
        same.load_state_dict(given)
        assert torch.equal(same(x), swapped(x))


def test_load_takes_a_pruned_model(x, path):
    def pruned(model):
        prune.l1_unstructured(model[0], "weight", 0.5)
        return model

    swapped = pruned(sgt.swap(plain(), x, "relu"))
    sgt.save(swapped, path)
    assert torch.equal(sgt.load(pruned(plain()), path)(x), swapped(x))


def test_a_state_dict_of_another_swap_is_refused(x):
    def swapped(*arguments, **options):
        return sgt.swap(plain(), x, *arguments, **options)

    whole, part = swapped("relu"), swapped("relu", where="1")
    slopes = [swapped(sg.Activation("leaky_relu", slope=slope)) for slope in (0.1, 0.2)]
    for source, target in [(whole, part), (whole, swapped("gelu")), slopes]:
        with pytest.raises(RuntimeError, match="another swap"):
            target.load_state_dict(source.state_dict(), strict=False)
    with pytest.raises(RuntimeError, match="Missing key"):
        whole.load_state_dict(part.state_dict())
    with pytest.raises(RuntimeError, match=ADVICE):
        plain()[:3].load_state_dict(whole[:3].state_dict())
    whole.load_state_dict(sgt.swap(part, x, "relu").state_dict())
    plain().load_state_dict(sgt.swap(whole, x, "silu", where="relu").state_dict())


def test_a_pickle_of_torch_modules_needs_no_selfgate(x, path):
    swapped = sgt.swap(plain(), x, "relu", [x])
    torch.save((swapped, x, swapped(x)), path)
    code = (
        "import sys, torch; sys.modules['selfgate'] = None;"
        "model, x, y = torch.load(sys.argv[1], weights_only=False);"
        "model.load_state_dict(model.state_dict()); assert torch.equal(model(x), y)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_averaged_and_distributed_copies(x, tmp_path):
    swapped = sgt.swap(every_kind(), x, "relu", [x])
    average = torch.optim.swa_utils.AveragedModel(
        swapped, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(), use_buffers=True
    )
    for _ in range(2):
        average.update_parameters(swapped)
    assert_close(average(x), swapped(x))
    with pytest.raises(RuntimeError, match=ADVICE):
        every_kind().load_state_dict(average.module.state_dict())
    torch.distributed.init_process_group(
        "gloo", (tmp_path / "group").as_uri(), world_size=1, rank=0
    )
    try:
        parallel = nn.parallel.DistributedDataParallel(swapped)
        assert_close(parallel(x), average(x))
        parallel.load_state_dict(parallel.state_dict())
    finally:
        torch.distributed.destroy_process_group()


def test_compiled_and_exported(x, model_path):
    swapped = sgt.swap(nn.Sequential(Block(), Derived(), Holder()).eval(), x, "relu", [x])
    exported, file = torch.export.export(swapped, (x,)), io.BytesIO()
    torch.export.save(exported, file)
    for each in (
        torch.compile(swapped, fullgraph=True, backend="aot_eager"),
        torch.export.load(io.BytesIO(file.getvalue())).module(),
    ):
        assert_close(each(x), swapped(x))
    torch.onnx.export(swapped, (x,), model_path)
    graph = onnx.load(model_path).graph
    assert [node.op_type for node in graph.node].count("Relu") == 5
    assert not any(ADVICE in each.name for each in (*graph.input, *graph.initializer))


def test_a_site_is_named_by_its_caller(x):
    model = nn.Sequential(Block(), Block(), Block.act, nn.Linear(4, 4), Block.act)
    assert [site.name for site in sgt.inspect(model, x)] == ["0.shared", "1.shared", "2", "4"]
    swapped = sgt.swap(model, x, "relu", where=["1", "4"])
    assert kinds(swapped, x) == ["silu", "relu", "silu", "relu"]
    assert type(swapped[1]) is Block and type(swapped[1].shared) is nn.ReLU


def test_functional_sites_are_swapped_however_they_are_reached(x):
    model = Branching()
    swapped = sgt.swap(model, x, "relu")
    wanted = F.relu(model.second(F.relu(model.first(x))))
    assert torch.equal(swapped.features(x), wanted)
    assert torch.equal(swapped(x[0]), F.relu(x[0]))  # The example did not take this branch.
    swapped.recompute = True
    swapped(x).sum().backward()
    wanted.sum().backward()
    assert_close(swapped.first.weight.grad, model.first.weight.grad)
    assert kinds(sgt.swap(model, x, "relu", where=":1"), x) == ["silu", "relu"]
    assert kinds(model, x) == ["silu", "gelu"]


def test_code_that_is_not_at_hand_is_traced(x):
    names = {"F": F, "nn": nn}
    exec("class Unseen(nn.Linear):\n def forward(s, x): return F.silu(x @ s.weight)", names)
    model = names["Unseen"](4, 4)
    assert_close(sgt.swap(model, x, "relu")(x), F.relu(x @ model.weight))


def test_a_site_that_another_method_would_miss_is_refused(x):
    class Encoder(Written):
        def encode(self, x):
            y = self.linear(x)
            return y * torch.sigmoid(y)

        def forward(self, x):
            return self.encode(x).flip(0)

    with pytest.raises(ValueError, match=r"cannot swap '0'.*Encoder.encode"):
        sgt.swap(nn.Sequential(Encoder()), x, "relu")


def test_a_graph_module_is_refused(x):
    with pytest.raises(ValueError, match="before tracing"):
        sgt.swap(torch.fx.symbolic_trace(Holder()), x, "relu")


def test_a_partial_that_a_module_holds(x, path):
    def make():
        model = Holder()
        model.function = partial(F.gelu, approximate="tanh")
        return model

    swapped = sgt.swap(make(), x, "relu")
    assert swapped.function is F.relu
    sgt.save(swapped, path)
    assert torch.equal(sgt.load(make(), path)(x), swapped(x))
