"""An accelerated model follows the original through whatever happens to both later."""

import contextlib
import copy
import functools
import types

import peft
import pytest
import selfgate.torch as sgt
import torch
import torch.nn.functional as F
import transformers
from selfgate.torch import dispatch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_results import Net, kernels_in, step

GAIN = 1.0
TAPS = {}
FUSED = "fused with its batch norm"


@pytest.fixture
def x():
    return torch.randn(2, 4, 32, 32)


def unit(function, **members):
    """Of a class of its own, which a test may patch."""
    kind = type("Unit", (Net,), {"scale": 1.0})
    return kind(function, conv=nn.Conv2d(4, 4, 1), bn=nn.BatchNorm2d(4), act=nn.SiLU(), **members)


def block(m, x):
    return m.act(m.bn(m.conv(x)))


def details(model):
    return [outcome.detail for outcome in sgt.explain(model)]


def follows(fast, model, x):
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            assert_close(step(fast, x), step(model, x), rtol=1e-3, atol=1e-3)


def tripled(function):
    return functools.wraps(function)(lambda *args, **kwargs: 3 * function(*args, **kwargs))


def scaled(m, x, by=1.0):
    return block(m, x) * by


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda m, x: block(m, x) * GAIN, lambda m, p: p.setitem(globals(), "GAIN", 3.0)),
        (lambda m, x: block(m, x) * m.scale, lambda m, p: setattr(m, "scale", 3.0)),
        (lambda m, x: block(m, x) * m.scale, lambda m, p: setattr(type(m).mro()[-4], "scale", 3)),
        (lambda m, x: block(m, x) * m.cfg.head.k, lambda m, p: setattr(m.cfg.head, "k", 3.0)),
        (lambda m, x: block(m, x) * m.cfg.ks[0], lambda m, p: m.cfg.ks.insert(0, 3.0)),
        (lambda m, x: block(m, x) * getattr(m, "k", 1), lambda m, p: setattr(m, "k", 3.0)),
        (
            lambda m, x: m.head(block(m, x)) if hasattr(m, "head") else block(m, x),
            lambda m, p: m.add_module("head", nn.Tanh()),
        ),
        (scaled, lambda m, p: p.setattr(scaled, "__defaults__", (3.0,))),
        (block, lambda m, p: setattr(m.bn, "forward", lambda x: 3 * x)),
        (block, lambda m, p: setattr(m.act, "forward", torch.tanh)),
        (block, lambda m, p: p.setattr(nn.SiLU, "forward", lambda _, x: x.tanh())),
        (block, lambda m, p: p.setattr(nn.BatchNorm2d, "forward", lambda _, x: 3 * x)),
        (block, lambda m, p: p.setattr(Net, "forward", lambda self, x: self.conv(x))),
        (block, lambda m, p: p.setattr(F, "silu", tripled(F.silu))),
        (block, lambda m, p: p.setattr(F, "batch_norm", tripled(F.batch_norm))),
        (block, lambda m, p: p.setattr(torch, "batch_norm", tripled(torch.batch_norm))),
        (
            lambda m, x: (y := m.bn(x)) * y.sigmoid(),
            lambda m, p: p.setattr(torch.Tensor, "sigmoid", torch.Tensor.tanh),
        ),
        (block, lambda m, p: m.bn.register_full_backward_hook(lambda _, g, __: (3 * g[0],))),
        (block, lambda m, p: m.act.register_forward_hook(lambda _, args, y: y + args[0])),
        (
            lambda m, x: block(m, x) * m.scale,
            lambda m, p: m.conv.register_forward_hook(lambda *_: setattr(m, "scale", m.scale + 1)),
        ),
    ],
)
@pytest.mark.parametrize("training", [True, False])
def test_a_later_change(function, change, training, x, monkeypatch):
    config = types.SimpleNamespace(head=types.SimpleNamespace(k=1.0), ks=[1.0])
    model = unit(function, cfg=config).train(training)
    fast, before = sgt.accelerate(model, x), step(copy.deepcopy(model), x)
    assert details(fast) == [FUSED]
    change(model, monkeypatch), change(fast, monkeypatch)
    follows(fast, model, x)
    assert details(fast) != [FUSED]
    with pytest.raises(AssertionError):
        assert_close(step(model, x)["gradients"], before["gradients"])


def test_a_function_that_was_patched_beforehand_runs_once(x, monkeypatch):
    monkeypatch.setattr(F, "silu", tripled(F.silu))
    monkeypatch.setattr(torch, "flip", tripled(torch.flip))
    model = unit(lambda m, x: torch.flip(block(m, x), [1]))
    follows(sgt.accelerate(model, x), model, x)


def test_a_global_hook(x):
    model = unit(block)
    fast = sgt.accelerate(model, x)
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: y + 1):
        follows(fast, model, x)


def test_a_lone_module_follows_its_class(x, monkeypatch):
    fast = sgt.accelerate(nn.Mish(), x)
    assert isinstance(fast, sgt.Mish) and kernels_in(fast, x) == ["ActivateBackward"]
    monkeypatch.setattr(F, "mish", tripled(F.mish))
    follows(fast, nn.Mish(), x)


def test_a_held_function_keeps_its_identity(x):
    def forward(m, x):
        return m.f(x) * (2 if x.std() > 9 and m.f is F.gelu else 1)

    model = Net(forward, f=F.gelu)
    follows(sgt.accelerate(model, x), model, torch.randn(9) * 1e3)


@contextlib.contextmanager
def default_f64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("question", "state"),
    [
        (lambda: torch.is_autocast_enabled("cpu"), lambda: torch.autocast("cpu")),
        (lambda: torch.is_inference_mode_enabled(), torch.inference_mode),
        (lambda: not torch.is_grad_enabled(), torch.no_grad),
        (lambda: torch.get_default_dtype() == torch.float64, default_f64),
    ],
)
def test_a_branch_on_the_ambient_state(question, state, x):
    model = Net(lambda m, x: F.silu(x) * (3 if question() else 1))
    fast = sgt.accelerate(model, x)
    assert details(fast) == ["on the kernel"]
    with state():
        assert_close(fast(x), 3 * F.silu(x))


def test_a_branch_on_the_type_of_an_input(x):
    model = Net(lambda m, x: F.silu(x) * (3 if isinstance(x, nn.Parameter) else 1))
    assert_close(sgt.accelerate(model, x)(nn.Parameter(x)), 3 * F.silu(x))


def test_a_child_that_may_return_none(x):
    maybe = Net(lambda m, x: None if len(x) == 1 else x.flip(0))
    model = unit(lambda m, x: block(m, x) * (3 if m.maybe(x) is None else 1), maybe=maybe)
    follows(sgt.accelerate(model, x), model, x[:1])


def remembers_its_batch(m, x):
    m.batch = len(x)
    return x.flip(0)


def test_a_value_that_a_child_sets_during_the_call(x):
    stem = Net(remembers_its_batch, batch=2)
    model = unit(lambda m, x: block(m, m.stem(x)) * m.stem.batch, stem=stem)
    follows(sgt.accelerate(model, x), model, x[:1])


def test_a_child_that_rewires_its_parent_is_an_error_and_no_stale_result(x):
    def rewires(m, x):
        if len(x) == 1:
            m.parents[0].act = nn.Tanh()
        return x.flip(0)

    model = unit(lambda m, x: block(m, m.stem(x)), stem=Net(rewires))
    model.stem.parents = [model]
    with pytest.raises(RuntimeError, match="changed act in the middle"):
        sgt.accelerate(model, x)(x[:1])


def test_a_list_that_a_child_fills(x):
    def forward(m, x):
        parts = [block(m, x)]
        m.more(x, parts)
        return sum(parts)

    more = Net(lambda m, x, parts: parts.append(x.flip(0)) if len(x) == 1 else x.flip(0))
    model = unit(forward, more=more)
    follows(sgt.accelerate(model, x), model, x[:1])


def taps_a_dict(m, x):
    TAPS["y"] = y = block(m, x)
    return y


def taps_an_object(m, x):
    m.cache.y = y = block(m, x)
    return y


def test_side_effects_still_happen(x):
    fast = sgt.accelerate(unit(taps_a_dict), x)
    assert fast(x) is TAPS.pop("y")
    fast = sgt.accelerate(unit(taps_an_object, cache=types.SimpleNamespace()), x)
    assert fast(x) is fast.cache.y


def test_an_exception_is_still_caught(x):
    def forward(m, x):
        try:
            return block(m, x)
        except RuntimeError:
            return x

    assert_close(sgt.accelerate(unit(forward), x)(x[:, :3]), x[:, :3])


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_saves_as_little(reentrant, x):
    def saved_by(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), id):
            model(x.clone().requires_grad_())
        return sum(sizes)

    def forward(m, x):
        return F.mish(checkpoint(m.body, x, use_reentrant=reentrant))

    model = Net(forward, body=nn.Sequential(unit(block), unit(block)))
    fast = sgt.accelerate(model, x)
    assert details(fast)[:2] == [FUSED] * 2
    assert saved_by(fast) == saved_by(model) == 2 * x.nbytes


@pytest.mark.parametrize(
    "join",
    [lambda a, b: F.silu(b) + F.silu(a), lambda a, b: b + F.silu(a), lambda a, b: a + F.silu(b)],
)
def test_one_norm_called_twice(join, x):
    model = unit(lambda m, x: join(m.bn(m.conv(x)), m.bn(3 * x + 1)))
    fast = sgt.accelerate(model, x)
    assert set(details(fast)) == {FUSED}
    follows(fast, model, x)


def writes_through_a_child(m, x):
    gate = F.relu(x)
    return gate * m.child(x)


def leaves_its_input_shifted(m, x):
    return F.relu6(x.add_(3)) / 6


def writes_to_the_input_afterwards(m, x):
    gate = F.relu6(x + 3) / 6
    return gate + x.mul_(2)


def counts_on(m, x):
    first = count = x.shape[0]
    count += 1
    return F.silu(x) * first + count


@pytest.mark.parametrize(
    "function",
    [
        writes_through_a_child,
        leaves_its_input_shifted,
        writes_to_the_input_afterwards,
        counts_on,
        lambda m, x: F.silu(x) * torch.add(x.data, 1, out=x.data),
        lambda m, x: F.relu(x) * F.elu(x.view(x.shape), 1.0, True),
        lambda m, x: (1 / (1 + torch.exp(-x))).add_(x.flip(0)),
    ],
)
def test_writes_in_place(function, x):
    child = Net(lambda m, x: (x.mul_(2) if len(x) == 1 else x).flip(0))
    model = nn.Sequential(Net(function, child=child))
    fast = sgt.accelerate(model, x)
    assert not any("would have changed" in detail for detail in details(fast))
    follows(fast, model, x[:1])


def swish_of(beta):
    return Net(
        lambda m, x: (y := m.conv(x)) * torch.sigmoid(m.beta * y),
        conv=nn.Conv2d(4, 4, 1),
        beta=nn.Parameter(beta),
    )


@pytest.mark.parametrize("shape", [(), (1,), (4, 1, 1), (1, 1, 1, 1, 1), (3, 1, 1, 1, 1)])
def test_a_learnt_beta_promotes_and_broadcasts(shape, x):
    model = swish_of(torch.rand(shape))
    fast = sgt.accelerate(model, x)
    follows(fast, model, x)
    with torch.autocast("cpu"):
        assert_close(fast(x), model(x), rtol=0.05, atol=0.02)


def test_a_beta_that_is_a_swish_only_for_some_values(x):
    model = Net(lambda m, x: x * torch.sigmoid(m.beta.abs() * x), beta=nn.Parameter(torch.ones(())))
    fast = sgt.accelerate(model, x)
    fast.beta.data, model.beta.data = 2 * [torch.tensor(-2.0)]
    follows(fast, model, x)


def test_integers_get_the_original_ops(x):
    model = Net(lambda m, x: x * torch.sigmoid(x))
    assert_close(sgt.accelerate(model, x)(torch.arange(5)), model(torch.arange(5)))


@pytest.mark.parametrize(
    "activation",
    [
        lambda y: y.clamp(min=0),
        lambda y: y.clamp(0, 6),
        lambda y: y * (y + 3).clamp(0, 6) / 6,
        lambda y: (0.2 * y + 0.5).clamp(0, 1),
        lambda y: torch.where(y >= 0, y, 0.1 * y),
        lambda y: y.clamp(min=0) + torch.log1p(torch.exp(-y.abs())),
        *(F.relu, F.relu6, F.leaky_relu, F.hardswish, F.hardsigmoid),
    ],
)
def test_the_derivative_at_a_kink(activation, x):
    model = Net(lambda m, x: activation(m.bn(x)), bn=nn.BatchNorm2d(4, eps=2**-30)).eval()
    fast = sgt.accelerate(model, x)
    assert "would have changed" not in details(fast)[0]
    follows(fast, model, torch.tensor([-3, -2.5, 0, 2.5, 3, 6]).expand(1, 4, 2, 6))


class RoundsToTf32(nn.Conv2d):
    def forward(self, x):
        bits = x.detach().contiguous().view(torch.int32)
        rounded = ((bits + 4096) // 8192 * 8192).view(torch.float32)
        return super().forward(x + (rounded - x).detach())


def test_coarse_convolutions_undo_nothing():
    layers = [(RoundsToTf32(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU()) for _ in range(12)]
    model = nn.Sequential(*(nn.Sequential(*each) for each in layers))
    assert details(sgt.accelerate(model, torch.randn(2, 8, 16, 16))) == [FUSED] * 12


@pytest.mark.parametrize("fault", ["output", "gradient", "buffer"])
def test_the_check_undoes_only_the_change_that_is_wrong(fault, x, monkeypatch):
    def faulty(f, norm, x, *rest, usual=dispatch.norm_activate):
        y = usual(f, norm, x, *rest)
        if f.name == "mish" and fault == "buffer":
            norm.running_mean.data += 0.01
        if f.name == "mish" and fault != "buffer":
            return y * 1.01 if fault == "output" else y + 0.01 * (y - y.detach())
        return y

    monkeypatch.setattr(dispatch, "norm_activate", faulty)
    model = nn.Sequential(unit(block), unit(lambda m, x: F.mish(m.bn(x))))
    first, second = details(sgt.accelerate(model, x))
    assert first == FUSED and "would have changed" in second


def counts_its_calls(m, x):
    m.calls += 1
    m.sizes.append(len(x))
    m.total += 1
    return block(m, x) * m.calls


def test_it_leaves_the_state_as_it_was(x):
    model = nn.Sequential(
        unit(counts_its_calls, calls=0, sizes=[], total=torch.zeros(())), nn.Dropout()
    )
    weight = model[0].conv.weight
    weight.grad = gradient = torch.ones_like(weight)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert details(sgt.accelerate(model, x, inplace=True)) == ["on the kernel"]
    assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert weight.grad is gradient and (gradient == 1).all() and model[0].conv.bias.grad is None
    assert (model[0].calls, model[0].sizes, model[0].total) == (0, [], 0)


@pytest.mark.parametrize("tool", [sgt.inspect, sgt.accelerate])
def test_an_overridden_train_is_never_called(tool, x):
    class Trainer(nn.Sequential):
        def train(self, *args, **kwargs):
            pytest.fail("this would start a training run")

    assert len(tool(Trainer(Trainer(unit(block))), x)) == 1


def test_norms_that_train_freezes_stay_frozen(x):
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].bn.eval()
            return self

    model = Frozen(unit(block)).train()
    fast = sgt.accelerate(model, x)
    assert not fast[0].bn.training and kernels_in(fast, x) == ["NormActivateBackward"]
    follows(fast.eval().train(), model, x)


def test_explain_follows_hooks_and_devices(x):
    fast = sgt.accelerate(unit(block), x)
    with fast.bn.register_forward_hook(lambda *_: None):
        assert details(fast) == ["on the kernel"]
    assert details(fast) == details(copy.deepcopy(fast)) == details(nn.Sequential(fast)) == [FUSED]
    assert sgt.explain(fast.to("meta")) == [("act", "silu", False, "there are no kernels for meta")]
    assert not sgt.explain(sgt.accelerate(unit(block).to("meta"), x.to("meta")))[0].changed


def test_explain_follows_the_fuse_of_ultralytics(ultralytics, x):
    from ultralytics.nn.modules import Conv
    from ultralytics.nn.tasks import BaseModel

    model = BaseModel()
    model.model = nn.Sequential(Conv(4, 4), Conv(4, 4, 3))
    for k, layer in enumerate(model.model):
        layer.f, layer.i, model.save = -1, k, []
    fast = sgt.accelerate(model.eval(), x)
    assert details(fast) == [FUSED] * 2
    fast.fuse(verbose=False)
    assert details(fast) == ["on the kernel"] * 2
    assert kernels_in(fast, x) == ["ActivateBackward"] * 2
    assert_close(fast(x), model(x))
    fast.model[0].act = nn.SiLU()
    assert [outcome.changed for outcome in sgt.explain(fast)] == [False, True]


def test_explain_follows_lora():
    sizes = {"hidden_size": 32, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    fast = sgt.accelerate(transformers.LlamaModel(config), torch.randint(50, (2, 16)))
    assert details(fast) == ["fused with its gate"]
    adapted = peft.get_peft_model(fast, peft.LoraConfig(target_modules=["up_proj"]))
    assert details(adapted) == ["on the kernel"]
    assert kernels_in(fast.layers[0].mlp, torch.randn(2, 32)) == ["ActivateBackward"]


def test_a_traced_swap_follows_later_changes_and_compiles(x):
    model = unit(
        lambda m, x: (y := m.conv(x)) * torch.sigmoid(y) * m.cfg.k + x.flip(0),
        cfg=types.SimpleNamespace(k=2.0),
    )
    swapped = sgt.swap(model.eval(), x, "relu")
    compiled = torch.compile(swapped, fullgraph=True, backend="eager")
    assert_close(compiled(x), model.conv(x).relu() * 2 + x.flip(0))
    swapped.cfg.k = 3.0
    for each in (swapped, compiled):
        assert_close(each(x), model.conv(x).relu() * 3 + x.flip(0))


def test_explain_tells_the_sites_of_one_forward_apart(x):
    model = unit(lambda m, x: (y := block(m, x)) * torch.sigmoid(1.702 * y))
    assert details(sgt.accelerate(model, x)) == [FUSED, "on the kernel"]


def test_it_works_in_inference_mode(x):
    model = unit(block).eval()
    with torch.inference_mode():
        fast = sgt.accelerate(model, x)
        assert details(fast) == [FUSED]
        assert_close(fast(x), model(x))


def test_a_graph_module_keeps_its_class(x):
    model = torch.fx.symbolic_trace(nn.Sequential(nn.BatchNorm2d(4), nn.Mish()))
    fast = sgt.accelerate(model, x)
    assert details(fast) == ["on the kernel"]
    follows(copy.deepcopy(fast), model, x)


def test_selfgates_own_module_is_fused_with_its_norm(x):
    model = nn.Sequential(Net(lambda m, x: x.flip(0)), nn.BatchNorm2d(4), sgt.Mish())
    fast = sgt.accelerate(model, x)
    follows(fast, model, x)
    assert kernels_in(fast, x) == ["NormActivateBackward"]


def test_a_patch_of_the_class_that_a_module_has_now(x, monkeypatch):
    fast = sgt.accelerate(unit(lambda m, x: block(m, x) * type(m).scale).eval(), x)
    before = fast(x)
    with monkeypatch.context() as patch:
        patch.setattr(type(fast), "scale", 3.0)
        assert_close(fast(x), 3 * before)
    monkeypatch.setattr(type(fast.act), "forward", lambda _, x: x)
    assert_close(fast(x), fast.bn(fast.conv(x)))
