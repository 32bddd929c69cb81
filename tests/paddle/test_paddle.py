"""It runs in a process of its own, which also shows that it needs no PyTorch."""

import copy
import re
import tracemalloc

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
import selfgate as sg
import selfgate.paddle as sgp
from paddle import nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


def leaf(*shape):
    x = 3 * paddle.randn(shape, "float64")
    x.stop_gradient = False
    return x


def kinds(model, x):
    return [
        str(sg.Activation(site.activation, **site.parameters)) for site in sgp.inspect(model, x)
    ]


def assert_same(ours, theirs, *inputs):
    got, wanted = ours(*inputs), theirs(*inputs)
    assert "PyLayer" in got.grad_fn.name()
    dy = paddle.randn(got.shape, "float64")
    pairs = zip(
        [got, *paddle.grad(got, inputs, dy)],
        [wanted, *paddle.grad(wanted, inputs, dy)],
        strict=True,
    )
    for a, b in pairs:
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=2e-6)


@pytest.mark.parametrize(
    "name", ["gelu_tanh", *sorted((vars(F).keys() & sg.activations()) - {"relu"})]
)
def test_values_and_gradients_are_paddles(name):
    theirs = (lambda x: F.gelu(x, True)) if name == "gelu_tanh" else getattr(F, name)
    assert_same(lambda x: getattr(sgp, name)(x.T[::2]), lambda x: theirs(x.T[::2]), leaf(33, 7))


def test_gated_forms_and_beta():
    assert_same(sgp.swiglu, F.swiglu, leaf(5, 6), leaf(5, 6))
    assert_same(sgp.SwiGLU(), F.swiglu, leaf(5, 6))
    assert_same(sgp.Gated("gelu", 0, False), lambda x: F.gelu(x[2:]) * x[:2], leaf(4, 3))
    assert_same(sgp.swish, lambda x, b: x * F.sigmoid(b[:, None] * x), leaf(2, 3, 4), leaf(3))
    assert_same(sgp.swish, lambda x, b: x * F.sigmoid(b * x), leaf(2, 3), leaf())
    assert sgp.swiglu(leaf(5, 6), leaf(6)).shape == [5, 6]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_it_runs_the_kernels_without_a_copy(dtype):
    x = paddle.to_tensor([-np.inf, -6, 1], "float32").astype(dtype)
    y = sgp.gelu(x)
    assert (y.dtype, y.astype("float32")[0].item()) == (x.dtype, 0)
    assert y.astype("float32")[2].item() == pytest.approx(0.8413447, 4e-3)
    large = paddle.randn([1 << 20]).astype(dtype)
    tracemalloc.start()
    sgp.silu(large)
    assert tracemalloc.get_traced_memory()[1] < 1 << 16
    tracemalloc.stop()
    assert sgp.silu(paddle.zeros([0, 3])).shape == [0, 3]


def test_second_derivatives_and_writes_in_place_are_errors():
    x = paddle.to_tensor([0.0], stop_gradient=False)
    with pytest.raises(Exception, match="create_graph=True needs"):
        paddle.grad(sgp.silu(x), x, create_graph=True)
    z = leaf(3) * 1
    y = sgp.mish(z)
    z.scale_(2.0)
    with pytest.raises(Exception, match=r"in place|inplace"):
        y.backward()


CALLS = [
    *((name, (), {"name": "a"}) for name in sorted(vars(F).keys() & {*sg.activations(), "swiglu"})),
    *((name, ("a",), {}) for name in ("swish", "hardswish", "sigmoid", "tanh", "mish", "relu6")),
    ("silu", (False, "a"), {}),
    ("gelu", (True, "a"), {}),
    ("hardsigmoid", (0.2, 0.4, "a"), {}),
    ("leaky_relu", (0.2, "a"), {}),
    ("softplus", (2,), {}),
    ("softplus", (), {"threshold": 1}),
    ("swiglu", (None, "a"), {}),
]


@pytest.mark.parametrize(("name", "arguments", "keywords"), CALLS)
def test_functions_take_paddles_arguments(name, arguments, keywords):
    x, ours = leaf(4, 6), getattr(sgp, name)
    wanted = getattr(F, name)(x, *arguments, **keywords).numpy()

    def call(x):
        return ours(x, *arguments, **keywords)

    for f in (call, *(paddle.jit.to_static(call, full_graph=full) for full in (True, False))):
        np.testing.assert_allclose(f(x).numpy(), wanted, atol=2e-6)


def test_paddles_other_keywords():
    x = paddle.randn([4, 6])
    for name in ("silu", "sigmoid", "tanh", "gelu", "softplus"):
        ours, out = getattr(sgp, name), paddle.zeros_like(x)
        assert paddle.equal_all(ours(input=x), ours(x))
        if name != "silu":
            ours(x, out=out)
            assert paddle.equal_all(out, getattr(F, name)(x))
    assert paddle.equal_all(sgp.swiglu(x=x, y=x + 1), sgp.swiglu(x, x + 1))
    with pytest.raises(TypeError, match="both of its names"):
        sgp.silu(x=x, input=x)
    assert paddle.equal_all(sgp.Swish(name="a")(x), sgp.Activation("swish", name="a")(x))
    assert paddle.equal_all(sgp.SwiGLU(name="a")(x), sgp.Gated("silu", name="a")(x))


def test_silu_in_place():
    x = leaf(5)
    z = x * 1
    sgp.Silu(inplace=True)(z)
    np.testing.assert_allclose(z.numpy(), F.silu(x).numpy())
    np.testing.assert_allclose(paddle.grad(z, x)[0].numpy(), paddle.grad(F.silu(x), x)[0].numpy())


def test_autograd_notices_a_write_by_the_array_functions():
    y = leaf(3).exp()
    sg.silu(y.detach(), out=y.detach())
    with pytest.raises(Exception, match="inplace"):
        y.backward()


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_integers_are_a_type_error(dtype):
    floats = paddle.ones([2, 2])
    forms = [
        *(getattr(sgp, name) for name in sg.activations()),
        *(sgp.SwiGLU(), sgp.Silu(inplace=True), sgp.Swish(trainable=True), sg.silu),
        lambda x: sgp.softplus(x, 2),
        lambda x: sgp.swiglu(floats, x),
        lambda x: sgp.swish(floats, x[0]),
        paddle.jit.to_static(sgp.Activation("tanh"), full_graph=True),
    ]
    for f in forms:
        with pytest.raises(TypeError, match="has dtype"):
            f(floats.astype(dtype))


def test_a_released_tensor_is_an_error():
    x = paddle.ones([8])
    x._clear_dataptr()
    for f in (sg.silu, sgp.silu, sgp.relu):
        with pytest.raises(ValueError, match="released"):
            f(x)


def test_beta_learns():
    layer, x = sgp.Swish(1.0, True, 2), 2 * paddle.randn([256, 2])
    wanted = paddle.to_tensor(sg.swish(x.numpy(), [0.5, 2.0], axis=1))
    optimizer = paddle.optimizer.Adam(0.05, parameters=layer.parameters())
    for _ in range(150):
        F.mse_loss(layer(x), wanted).backward()
        optimizer.step()
        optimizer.clear_grad()
    np.testing.assert_allclose(layer.beta.numpy(), [0.5, 2], atol=0.05)


def ours():
    return nn.Sequential(
        nn.Linear(4, 8),
        sgp.Silu(),
        sgp.Swish(1.5, True, 8),
        sgp.SwiGLU(),
        nn.Linear(4, 4),
        sgp.Activation("hardsigmoid", slope=0.2),
    )


def exported(model, x, tmp_path):
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec([None, *x.shape[1:]])])
    assert not re.search("py_func|pylayer", (tmp_path / "model.json").read_text())
    return paddle.jit.load(str(tmp_path / "model"))


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static(full_graph, tmp_path, monkeypatch):
    model, x = ours(), paddle.randn([3, 4])
    wanted = model(x)
    wanted.sum().backward()
    static = paddle.jit.to_static(copy.deepcopy(model), full_graph=full_graph)
    for kernel in ("forward", "swish", "gated"):
        monkeypatch.setattr(sg, kernel, pytest.fail)
    static(x).sum().backward()
    np.testing.assert_allclose(static[2].beta.grad.numpy(), model[2].beta.grad.numpy(), atol=1e-6)
    np.testing.assert_allclose(exported(model, x, tmp_path)(x).numpy(), wanted.numpy(), atol=1e-6)


class ByHand(nn.Layer):
    def forward(self, x):
        return x * F.relu6(x + 3) / 6


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2D(3, 8, 3, 2, "same", bias_attr=False)
        self.norm, self.act = nn.BatchNorm2D(8), nn.Swish()
        self.depthwise = nn.Conv2D(8, 8, 3, padding=[1, 0, 0, 1], groups=8)
        self.hand, self.old = ByHand(), nn.BatchNorm(8, act="swish")
        self.last, self.held = nn.Linear(8, 4), F.mish

    def forward(self, x):
        x = self.old(self.hand(self.depthwise(self.act(self.norm(self.first(x))))))
        x = self.held(paddle.nn.functional.gelu(x, approximate=True))
        return F.sigmoid(self.last(F.adaptive_avg_pool2d(F.silu(x), 1).flatten(1)))


def test_paddle_spellings():
    spellings = {
        nn.Silu(): "silu",
        nn.Swish(): "silu",
        nn.Hardswish(): "hardswish",
        ByHand(): "hardswish",
        nn.Hardsigmoid(): "hardsigmoid",
        nn.GELU(): "gelu",
        nn.GELU(True): "gelu_tanh",
        nn.Mish(): "mish",
        nn.LeakyReLU(): "leaky_relu",
        sgp.Activation("hardsigmoid", slope=0.2): "hardsigmoid(slope=0.2)",
        sgp.Swish(1.702, True): "swish(beta=1.702)",
    }
    model = nn.Sequential(*(part for layer in spellings for part in (nn.Linear(4, 4), layer)))
    assert kinds(model, paddle.randn([2, 4])) == list(spellings.values())


class Between(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.first, self.function, self.last = nn.Linear(4, 4), function, nn.Linear(4, 4)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def overwritten(x):
    gate = F.sigmoid(x)
    F.silu(x, inplace=True)
    return x * gate


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (nn.Softplus(), ["softplus"]),
        (nn.Softplus(threshold=1), []),
        (nn.Softplus(beta=2), []),
        (nn.Silu(inplace=True), ["silu"]),
        (overwritten, ["sigmoid", "silu"]),
        (lambda x: F.swiglu(x, x + 1), ["silu"]),
        (lambda x: F.swiglu(paddle.concat([x, x + 1], -1)), ["silu"]),
        (lambda x: x.clip(min=0), ["relu"]),
        (lambda x: x.clip(0, 6), ["relu6"]),
        (lambda x: x.clip(0, 1), []),
        (lambda x: x.clip(0, 1e6), []),
        (lambda x: x.clip(min=1e-10), []),
        (lambda x: x.clip(1e-7, 1 - 1e-7), []),
    ],
)
def test_a_site_is_what_paddle_computes(function, wanted):
    assert kinds(Between(function), paddle.randn([2, 4])) == wanted


def test_swap_reaches_layers_calls_and_held_functions(tmp_path):
    model, x = Mixed(), paddle.randn([2, 3, 8, 8])
    assert [site.name for site in sgp.inspect(model, x)] == [
        "act",
        "hand",
        "old",
        ":0",
        ":1",
        ":2",
        ":3",
    ]
    before = kinds(model, x)
    swapped = sgp.swap(model, x, "softplus")
    assert kinds(model, x) == before and model.training
    assert swapped.state_dict().keys() == model.state_dict().keys()
    model.eval(), swapped.eval()
    y = F.softplus(model.depthwise(F.softplus(model.norm(model.first(x)))))
    y = F.softplus(F.softplus(F.softplus(F.softplus(y / (1 + 1e-5) ** 0.5))))
    wanted = F.sigmoid(model.last(y.mean([2, 3]))).numpy()
    for each in (swapped, copy.deepcopy(swapped), exported(swapped, x, tmp_path)):
        np.testing.assert_allclose(each(x).numpy(), wanted, atol=1e-6)
    assert kinds(sgp.swap(ours(), x[:, 0, 0, :4], "relu", where="3"), x[:, 0, 0, :4])[2] == "relu"


def test_what_cannot_be_swapped_is_an_error():
    class Inline(nn.Layer):
        def forward(self, x):
            return (x * F.sigmoid(x)).sum()

    shared, x = nn.Silu(), paddle.randn([2, 4])
    with pytest.raises(ValueError, match="by hand"):
        sgp.swap(Inline(), x, "relu")
    with pytest.raises(ValueError, match="apart"):
        sgp.swap(nn.Sequential(shared, nn.Linear(4, 4), shared), x, "relu", where="0:1")
    with pytest.raises(ValueError, match="no self-gated site"):
        sgp.swap(nn.ReLU(), x, "silu")


def test_the_repair():
    model, x = Mixed(), paddle.randn([200, 3, 8, 8])
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([x, paddle.zeros([200])]), batch_size=50)

    def sqnr(*arguments, **options):
        report = sgp.swap_report(sgp.swap(model, x[:1], *arguments, **options))
        return [row["sqnr_db"] for row in report["outputs"]]

    plain, repaired = sqnr("relu", loader)
    assert repaired > plain + 15
    assert sqnr(sg.Activation("swish", beta=1.001), x, where="act")[1] > 80


def test_a_model_from_the_zoo():
    model, x = paddle.vision.models.mobilenet_v3_small(), paddle.randn([1, 3, 32, 32])
    found = kinds(model, x)
    assert (found.count("hardswish"), found.count("hardsigmoid")) == (19, 9)
    assert kinds(sgp.swap(model, x, "silu"), x).count("silu") == 19
