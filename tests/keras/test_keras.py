"""Keras reads its back end once, so `make test` runs this file once for each."""

from pathlib import Path

import keras
import numpy as np
import pytest
import selfgate as sg
import selfgate.keras as sgk
from keras import layers, ops

BACKEND = keras.backend.backend()
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs TensorFlow's own code")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def normal(*shape):
    return np.random.standard_normal(shape).astype("f4")


def call(model, x):
    return ops.convert_to_numpy(model(x))


def stack(*parts, shape=(8,)):
    return keras.Sequential([keras.Input(shape), *parts])


def kinds(model, example=None):
    return [site.activation for site in sgk.inspect(model, example)]


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras")


def sqnr(model):
    return {row["swap"]: row["sqnr_db"] for row in sgk.swap_report(model)["outputs"]}


def test_every_activation_is_saved_and_recognised(tmp_path):
    x = 3 * normal(4, 8)
    parameters = {
        "swish": {"beta": 1.702},
        "hardsigmoid": {"slope": 0.2},
        "leaky_relu": {"slope": 0.3},
    }
    inputs = keras.Input((8,))
    outputs = [
        sgk.Activation(name, **parameters.get(name, {}))(inputs) for name in sg.activations()
    ]
    model = reloaded(keras.Model(inputs, outputs), tmp_path)
    for name, y in zip(sg.activations(), model.predict(x, verbose=0), strict=True):
        wanted = getattr(sg, name)(x, **parameters.get(name, {}))
        np.testing.assert_allclose(y, wanted, atol=2e-6, rtol=1e-6)
        if BACKEND == "torch":
            np.testing.assert_array_equal(y, wanted)
    assert sorted(kinds(model)) == sorted(sg.activations())


def test_keras_spellings():
    spellings = {
        "swish": "silu",
        "silu": "silu",
        "hard_swish": "hardswish",
        "hard_silu": "hardswish",
        "hard_sigmoid": "hardsigmoid",
        "gelu": "gelu",
        "mish": "mish",
        "relu6": "relu6",
        "leaky_relu": "leaky_relu(slope=0.2)",
        ops.gelu: "gelu_tanh",
        layers.LeakyReLU(): "leaky_relu(slope=0.3)",
        lambda x: x * ops.sigmoid(1.702 * x): "swish(beta=1.702)",
        lambda x: ops.clip(0.2 * x + 0.5, 0, 1): "hardsigmoid(slope=0.2)",
    }
    for spelling, wanted in spellings.items():
        for layer in (layers.Dense(8, spelling), layers.Activation(spelling)):
            (site,) = sgk.inspect(stack(layer))
            assert str(sg.Activation(site.activation, **site.parameters)) == wanted
    assert kinds(stack(layers.Dense(8, "softmax"), layers.Activation("elu"), layers.Dense(1))) == []


@on_tensorflow
def test_tensorflow_spellings():
    import tensorflow as tf

    model = stack(
        layers.Dense(8, tf.nn.swish),
        layers.Lambda(lambda x: x * tf.sigmoid(x)),
        layers.Dense(8, tf.nn.gelu),
    )
    assert kinds(model) == ["silu", "silu", "gelu"]
    assert kinds(sgk.swap(model, None, "relu", where="gelu")) == ["silu", "silu", "relu"]
    assert kinds(sgk.swap(model, None, "mish")) == ["mish"] * 3


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_swish_learns_beta_only_if_asked(tmp_path, policy):
    x = 2 * normal(256, 2, 3)
    model = stack(sgk.Swish(1.0, True, 2, axis=1, dtype=policy), shape=(2, 3))
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.fit(x, sg.swish(x, [0.5, 2.0], axis=1), epochs=12, verbose=0)
    again = reloaded(model, tmp_path)
    np.testing.assert_allclose(again.trainable_weights[0].numpy(), [0.5, 2], atol=0.15)
    np.testing.assert_allclose(sgk.inspect(again)[0].parameters["beta"], [0.5, 2], atol=0.15)
    again.trainable = False
    assert not reloaded(again, tmp_path).trainable_weights
    fixed = stack(sgk.Swish(2.0))
    fixed.trainable = True
    assert not reloaded(fixed, tmp_path).weights
    with pytest.raises(ValueError, match="channels is 3"):
        stack(sgk.Swish(channels=3))


def test_gated(tmp_path):
    x = normal(4, 8)
    model = reloaded(stack(sgk.Gated("gelu", gate_first=False)), tmp_path)
    np.testing.assert_allclose(call(model, x), sg.gated("gelu", x[:, 4:], x[:, :4]), atol=1e-6)
    np.testing.assert_allclose(call(sgk.Gated(), [x, x + 1]), sg.swiglu(x, x + 1), atol=1e-6)
    relu = reloaded(sgk.swap(model, x, "relu"), tmp_path)
    np.testing.assert_allclose(call(relu, x), sg.gated("relu", x[:, 4:], x[:, :4]), atol=1e-6)
    with pytest.raises(ValueError, match="must be even"):
        stack(sgk.Gated(), shape=(7,))


def test_the_initializer_keeps_unit_variance(tmp_path):
    dense = layers.Dense(512, kernel_initializer=sgk.GainNormal("hardswish"))
    model = reloaded(stack(layers.Activation("hard_silu"), dense, shape=(512,)), tmp_path)
    assert call(model, normal(256, 512)).std() == pytest.approx(1, 0.02)


def tangled():
    inner = keras.Sequential([keras.Input((8,)), layers.Dense(8, "swish", name="a")], name="inner")
    shared = layers.Dense(8, "gelu", name="shared")
    x = keras.Input((8,), name="x")
    y = layers.Dense(8, name="b")(shared(shared(inner(x))))
    y = layers.Multiply(name="hand")([y, layers.Activation("sigmoid")(y)])
    return keras.Model(x, {"p": layers.Dense(3, "sigmoid", name="head")(y)})


def test_nested_shared_and_hand_written_sites(tmp_path):
    model, x = tangled(), normal(4, 8)
    before = model.predict(x, verbose=0)["p"]
    assert [site.name for site in sgk.inspect(model)] == [
        "inner/a",
        "shared:0",
        "shared:1",
        "hand",
        "head",
    ]
    kept = sgk.swap(model, x, "leaky_relu", where=["inner/a", "shared"])
    assert [layer.name for layer in kept.layers] == [layer.name for layer in model.layers]
    assert kinds(reloaded(kept, tmp_path)) == ["leaky_relu"] * 3 + ["silu", "sigmoid"]
    apart = reloaded(sgk.swap(model, x, "relu", where=["shared:1", "hand"]), tmp_path)
    assert kinds(apart) == ["silu", "gelu", "relu", "relu", "sigmoid"]
    assert apart.count_params() == model.count_params()

    def dense(layer, x):
        return x @ layer.kernel.numpy() + layer.bias.numpy()

    y = sg.silu(dense(model.get_layer("inner").layers[0], x))
    y = sg.relu(dense(model.get_layer("shared"), sg.gelu(dense(model.get_layer("shared"), y))))
    wanted = sg.sigmoid(dense(model.get_layer("head"), sg.relu(dense(model.get_layer("b"), y))))
    np.testing.assert_allclose(apart.predict(x, verbose=0)["p"], wanted, atol=1e-6)
    np.testing.assert_array_equal(model.predict(x, verbose=0)["p"], before)
    with pytest.raises(ValueError, match="no site is named"):
        sgk.swap(model, x, "relu", where="nothing")


def test_where_takes_a_nested_model():
    swapped = sgk.swap(tangled(), None, "relu", where="inner")
    assert [row["name"] for row in sgk.swap_report(swapped)["sites"]] == ["inner/a"]


def test_a_shared_activation_layer_is_swapped_apart(tmp_path):
    shared = layers.Activation("silu", name="act")
    blocks = [
        keras.Sequential([keras.Input((8,)), layers.Dense(8), shared], name=name) for name in "ab"
    ]
    swapped = sgk.swap(stack(*blocks), normal(2, 8), "relu", where="b")
    assert kinds(swapped) == kinds(reloaded(swapped, tmp_path)) == ["silu", "relu"]


def test_refitted_weights_are_not_saved_alone(tmp_path):
    model, x = stack(layers.Dense(16, "silu"), layers.Dense(4)), normal(100, 8)
    swapped, path = sgk.swap(model, x[:1], "relu", x), tmp_path / "model.weights.h5"
    with pytest.raises(ValueError, match=r"model\.save"):
        swapped.save_weights(path)
    assert not path.exists()
    keras.Model.save_weights(swapped, path)
    same = sgk.swap(model, None, "relu")
    same.load_weights(path)
    np.testing.assert_array_equal(call(same, x), call(swapped, x))


def test_a_file_of_an_earlier_release():
    stored = Path(__file__).parents[1] / "stored"
    outputs = np.load(stored / "outputs.npz")
    model = keras.saving.load_model(stored / "layers.keras")
    np.testing.assert_allclose(call(model, outputs["x"]), outputs["layers"], atol=1e-5)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.last = (
            layers.Dense(8, "mish"),
            layers.Dropout(0.5),
            layers.Dense(8),
        )

    def call(self, x, training=None):
        return x + ops.silu(self.last(self.drop(self.first(x), training=training)))


def test_a_subclassed_model(tmp_path):
    model, x = Subclassed(), normal(64, 8)
    with pytest.raises(ValueError, match="no weights yet"):
        sgk.inspect(model, x)
    before = call(model, x)
    assert kinds(model, x) == ["mish", "silu"]
    swapped = reloaded(sgk.swap(model, x, "gelu", x), tmp_path)
    assert kinds(swapped) == ["gelu", "gelu"]
    assert np.abs(call(swapped, x) - before).mean() < 0.05
    assert not np.allclose(ops.convert_to_numpy(swapped(x, training=True)), call(swapped, x))


def test_a_wrapped_layer(tmp_path):
    model = stack(layers.TimeDistributed(layers.Dense(4, "silu")), shape=(3, 8))
    assert kinds(model) == ["silu"]
    assert call(reloaded(sgk.swap(model, None, "relu"), tmp_path), normal(2, 3, 8)).min() == 0


def application(name):
    """With statistics from a batch, and gentle norms: at its initial weights it is chaotic."""
    model = getattr(keras.applications, name)(
        weights=None, input_shape=(32, 32, 3), classes=10, classifier_activation=None
    )
    coarse = np.random.uniform(0, 255, (160, 4, 4, 3)).astype("f4")
    x = coarse.repeat(8, 1).repeat(8, 2)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(layer.gamma * (0.1 if "project" in layer.name else 0.5))
            layer.beta.assign(layer.beta + 1)
    model(x, training=True)
    return model, x


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("EfficientNetB0", {"silu": 49, "sigmoid": 16}),
        ("MobileNetV3Small", {"hardswish": 19, "relu": 14, "hardsigmoid": 9}),
    ],
)
def test_applications(name, counts, tmp_path):
    model = getattr(keras.applications, name)(weights=None, input_shape=(32, 32, 3), classes=10)
    found = kinds(model)
    assert {kind: found.count(kind) for kind in found} == counts
    x = np.random.uniform(0, 255, (8, 32, 32, 3)).astype("f4")
    assert sgk.doctor(model, x).findings == []
    swapped = reloaded(sgk.swap(model, x, "relu6"), tmp_path)
    assert kinds(swapped) == ["relu6" if kind in ("silu", "hardswish") else kind for kind in found]
    for ours, theirs in zip(swapped.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def convolutions():
    return stack(
        layers.Conv2D(8, 3, 2, "same", use_bias=False),
        layers.BatchNormalization(moving_variance_initializer=keras.initializers.Constant(0.1)),
        layers.Activation("silu"),
        layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="silu"),
        layers.Conv2D(16, 2, groups=2, dilation_rate=2, activation="silu"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(4),
        shape=(12, 12, 3),
    )


def test_the_repair(tmp_path):
    model, x, fresh = convolutions(), normal(200, 12, 12, 3), normal(64, 12, 12, 3)
    swapped = sgk.swap(model, x[:1], "relu", [(part, np.zeros(40)) for part in np.split(x, 5)])
    assert sqnr(swapped)["repaired"] > sqnr(swapped)["plain"] + 20
    wanted, got = call(model, fresh), call(reloaded(swapped, tmp_path), fresh)
    assert np.square(got - wanted).mean() < 0.04 * np.square(wanted).mean()
    # With next to nothing to repair, any slip in a layer's layout would show.
    assert sqnr(sgk.swap(model, x[:1], sg.Activation("swish", beta=1.001), x))["repaired"] > 65


@on_tensorflow
@pytest.mark.parametrize("name", ["EfficientNetB0", "MobileNetV3Small"])
def test_repairing_an_application(name):
    model, x = application(name)
    swapped = sgk.swap(model, x[:1], "hardswish" if "Eff" in name else "silu", x)
    assert sqnr(swapped)["repaired"] > sqnr(swapped)["plain"] + 1


@on_tensorflow
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", ["small", "EfficientNetB0"])
def test_litert(name, int8):
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model, x = (convolutions(), normal(64, 12, 12, 3)) if name == "small" else application(name)
    swapped = sgk.swap(model, x[:1], "hardswish")
    converter = tf.lite.TFLiteConverter.from_keras_model(swapped)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in x[:32])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    interpreter = Interpreter(
        model_content=converter.convert(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    names = [op["op_name"] for op in interpreter._get_ops_details()]
    assert names.count("HARD_SWISH") == kinds(swapped).count("hardswish")
    assert not any(op.startswith("Flex") for op in names)
    assert int8 == all(each["dtype"] != np.float32 for each in interpreter.get_tensor_details())
    runner = interpreter.get_signature_runner()
    ((key, source),), (sink,) = (
        runner.get_input_details().items(),
        runner.get_output_details().values(),
    )
    (in_scale, in_zero), (out_scale, out_zero) = source["quantization"], sink["quantization"]
    fed = np.clip(np.rint(x[:32] / in_scale) + in_zero, -128, 127).astype("i1") if int8 else x[:32]
    (got,) = runner(**{key: fed}).values()
    got, wanted = (got.astype("f4") - out_zero) * (out_scale or 1), call(swapped, x[:32])
    error = np.sqrt(np.square(got - wanted).mean() / np.square(wanted).mean())
    print(name, int8, error)
    assert error < (0.1 if int8 else 1e-3)


def test_doctor():
    dead = keras.initializers.Constant(np.arange(8) % 2 * -20.0)
    model = stack(
        layers.Dense(8, "silu", bias_initializer=dead, name="first"),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        *(layers.Dense(8, "sigmoid") for _ in range(12)),
        sgk.Swish(-1.0, True, name="last"),
    )
    before, x = [each.numpy().copy() for each in model.variables], normal(128, 8)
    report = sgk.doctor(model, [(x, normal(128, 8))], "mse")
    found = {finding[:2] for finding in report.findings}
    assert {("norm-order", "first"), ("dead-channels", "first"), ("beta", "last")} <= found
    assert {"gradient-flow", "missing-norm"} <= {rule for rule, _ in found}
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)
    z = x @ before[0] + before[1]
    assert report["sites"][0]["mean"] == pytest.approx(z.mean(), 1e-5)
    (site,) = sgk.doctor(stack(layers.Activation("relu")), [x], lambda y: ops.sum(3 * y))["sites"]
    assert site["gradient_rms"] == 3


def test_watch():
    x, y = normal(128, 8), normal(128, 2)
    model = stack(layers.Dense(8, "silu", name="hidden"), layers.Dense(2))
    model.compile("sgd", "mse")
    watcher = sgk.watch((x[:32], y[:32]), every=3)
    model.fit(x, y, epochs=2, callbacks=[watcher], verbose=0)
    history = watcher.report()["history"]
    assert [row["step"] for row in history] == [0, 3, 6]
    assert len({row["sites"][0]["gradient_rms"] for row in history}) == 3
    model.compile(keras.optimizers.SGD(1e30), "mse")
    with pytest.raises(FloatingPointError, match="is not finite, at '"):
        model.fit(x, y, callbacks=[sgk.watch(x[:32], stop_on_non_finite=True)], verbose=0)
