"""BatchNormAct among the utilities that look for batch norms, and norms without a bias."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import selfgate.torch as sgt
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from lightning.pytorch.plugins import TorchSyncBatchNorm
from selfgate.torch.layers import editable
from timm import layers as timm_layers
from torch import nn
from torch.testing import assert_close

synchronised = nn.SyncBatchNorm.convert_sync_batchnorm
needs_bias_keyword = pytest.mark.skipif(
    "bias" not in inspect.signature(nn.BatchNorm2d).parameters, reason="needs a newer PyTorch"
)


@pytest.fixture
def x():
    return 2 * torch.randn(16, 3, 6, 6) + 1


@pytest.fixture
def model(x):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), sgt.BatchNormAct(4, "leaky_relu", slope=0.3))
    nn.init.normal_(model[1].weight)
    model(x)
    return model


def test_update_bn(x):
    ours, theirs = sgt.BatchNormAct(3), nn.BatchNorm2d(3)
    for norm in (ours, theirs):
        torch.optim.swa_utils.update_bn([x, x + 4], nn.Sequential(norm))
    assert_close(ours.state_dict(), theirs.state_dict())
    assert ours.momentum == 0.1


CONVERSIONS = {
    "PyTorch": synchronised,
    "twice": lambda model: synchronised(synchronised(model)),
    "alone": lambda model: nn.Sequential(model[0], synchronised(model[1])),
    "pickled": lambda model: pickle.loads(pickle.dumps(synchronised(model))),
    "timm": timm_layers.convert_sync_batchnorm,
    "Lightning": TorchSyncBatchNorm().apply,
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_a_synchronised_norm_keeps_its_activation(model, x, convert):
    converted = convert(copy.deepcopy(model))
    assert type(converted[1]) is nn.SyncBatchNorm
    for training in (True, False):
        assert_close(converted.train(training)(x), model.train(training)(x))
    assert_close(converted.state_dict(), model.state_dict())


LATER_STEPS = {
    "reverted": lambda model: TorchSyncBatchNorm().revert(synchronised(model)),
    "frozen": lambda model: timm_layers.freeze_batch_norm_2d(synchronised(model)),
    "thawed": lambda model: timm_layers.unfreeze_batch_norm_2d(LATER_STEPS["frozen"](model)),
    "split": lambda model: timm_layers.convert_splitbn_model(model),
    "compiled": lambda model: torch.compile(synchronised(model), fullgraph=True, backend="eager"),
    "exported": lambda model: torch.fx.symbolic_trace(synchronised(model)),
}


@pytest.mark.parametrize("step", LATER_STEPS.values(), ids=LATER_STEPS)
def test_other_conversions_keep_the_activation(model, x, step):
    assert_close(step(copy.deepcopy(model)).eval()(x), model.eval()(x))


def test_a_norm_that_the_user_puts_in_its_place_stays_plain(model, x):
    model = synchronised(model)
    model[1] = nn.BatchNorm2d(4)
    assert_close(model(x), nn.BatchNorm2d(4)(model[0](x)))


def test_the_tools_see_a_synchronised_norms_activation(model, x):
    model = synchronised(model).eval()
    assert [site.activation for site in sgt.inspect(model, x)] == ["leaky_relu"]
    assert_close(sgt.accelerate(copy.deepcopy(model), x)(x), model(x))
    assert_close(sgt.swap(model, x, "relu", where="leaky_relu")(x), model(x).relu())


def test_utilities_that_stop_the_running_statistics(model, x):
    frozen = copy.deepcopy(model)
    BaseFinetuning.freeze(frozen, train_bn=False)
    frozen(x + 3)
    assert_close(frozen.state_dict(), model.state_dict())
    stateless = torch.func.replace_all_batch_norm_modules_(copy.deepcopy(model))
    assert stateless[1].running_mean is None
    assert_close(torch.func.vmap(stateless)(x[None])[0], model(x))


def test_folding_leaves_the_activation_to_follow(model, x):
    folded = nn.utils.fuse_conv_bn_eval(*model.eval())
    assert_close(model[1].activation(folded(x)), model(x))


def test_a_pickle_that_holds_the_function_itself(model, x):
    old = copy.deepcopy(model.eval())
    vars(old[1])["function"] = old[1]._modules.pop("activation").function
    loaded = pickle.loads(pickle.dumps(old))
    assert torch.equal(loaded(x), model(x))
    assert not any(module.training for module in loaded.modules())
    assert_close(synchronised(loaded)(x), model(x))


def test_both_names_for_the_channels():
    assert sgt.BatchNormAct(channels=4).num_features == 4
    assert sgt.BatchNormAct(num_features=4).num_features == 4
    for arguments in ({}, {"channels": 4, "num_features": 4}):
        with pytest.raises(TypeError, match="num_features or channels"):
            sgt.BatchNormAct(**arguments)


@needs_bias_keyword
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_act_without_a_bias(x, training):
    ours = sgt.BatchNormAct(num_features=3, bias=False).train(training)
    theirs = nn.Sequential(nn.BatchNorm2d(3, bias=False), nn.SiLU()).train(training)
    x.requires_grad_()
    results = [
        (y := f(x), torch.autograd.grad(y.square().mean(), [x, *f.parameters()]))
        for f in (ours, theirs)
    ]
    assert_close(*results)
    assert_close(ours.state_dict(), theirs[0].state_dict())


@needs_bias_keyword
@pytest.mark.parametrize("layer_has_bias", [True, False])
def test_a_norm_without_a_bias_takes_a_scale_and_a_shift(x, layer_has_bias):
    model = nn.Sequential(nn.Conv2d(3, 4, 1, bias=layer_has_bias), nn.BatchNorm2d(4, bias=False))
    model(x)
    scale, shift = np.array([2, -1, 0.5, 1]), np.array([1, 0, -2, 3.0])
    wanted = model.eval()(x).detach().numpy() * scale[:, None, None] + shift[:, None, None]
    layer = editable(*model)
    layer.install(layer.for_repair().weights, (scale, shift))
    np.testing.assert_allclose(model(x).detach(), wanted, atol=1e-5)


@needs_bias_keyword
@pytest.mark.parametrize("fused", [True, False])
def test_the_tools_take_a_norm_without_a_bias(fused):
    def block(inputs):
        plain = nn.BatchNorm2d(8, bias=False), nn.SiLU()
        rest = [sgt.BatchNormAct(8, bias=False)] if fused else plain
        return nn.Conv2d(inputs, 8, 3, bias=False), *rest

    model, x = nn.Sequential(*block(3), *block(8), nn.Conv2d(8, 2, 1)), torch.randn(128, 3, 16, 16)
    assert len(sgt.doctor(model, x, loss=torch.mean)["sites"]) == 2
    fast = sgt.accelerate(copy.deepcopy(model), x)
    for training in (True, False):
        assert_close(fast.train(training)(x), model.train(training)(x), atol=1e-4, rtol=1e-4)
    plain, repaired = (
        (sgt.swap(model, x[:2], "relu", data)(x) - model(x)).square().mean() for data in (None, x)
    )
    assert repaired < plain / 2
