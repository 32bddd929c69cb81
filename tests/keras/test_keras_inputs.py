"""Integer input, and bounded functions that are close to an activation without being one."""

import keras
import numpy as np
import pytest
import selfgate as sg
import selfgate.keras as sgk
from keras import layers, ops

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
def test_integers_are_a_type_error(dtype):
    x = np.ones((2, 4), dtype)
    others = sgk.Gated(), sgk.Swish(), sgk.Swish(trainable=True)
    for layer in (*map(sgk.Activation, sg.activations()), *others):
        with pytest.raises(TypeError, match=f"has dtype {dtype}"):
            layer(x)
    with pytest.raises(TypeError, match=f"has dtype {dtype}"):
        sgk.Gated()([x.astype("f4"), x])


# Each with the activation that it has inside.
BOUNDED = {
    "unit clip": (lambda x: ops.clip(x, 0.0, 1.0), None),
    "probability": (lambda x: ops.clip(x, 1e-7, 1 - 1e-7), None),
    "tiny floor": (lambda x: ops.maximum(x, 1e-12), None),
    "floor and far ceiling": (lambda x: ops.clip(x, 1e-10, np.float32(1e30)), None),
    "far ceiling": (lambda x: ops.clip(x, np.float32(0), np.float32(65504)), None),
    "very far ceiling": (lambda x: ops.clip(x, 0.0, 1e30), None),
    "relu to 20": (lambda x: keras.activations.relu(x, max_value=20.0), None),
    "relu from a threshold": (lambda x: keras.activations.relu(x, threshold=1e-4), None),
    "capped silu": (lambda x: ops.minimum(ops.silu(x), 1e4), "silu"),
    "floored softplus": (lambda x: ops.maximum(ops.softplus(x), 1e-12), "softplus"),
    "softplus and epsilon": (lambda x: ops.softplus(x) + 1e-8, "softplus"),
    "clipped sigmoid": (lambda x: ops.clip(ops.sigmoid(x), 1e-7, 1 - 1e-7), "sigmoid"),
    "sigmoid under 1": (lambda x: ops.minimum(ops.sigmoid(x), 1 - 1e-7), "sigmoid"),
    "clipped tanh": (lambda x: ops.clip(ops.tanh(x), -1 + 1e-6, 1 - 1e-6), "tanh"),
    "floored leak": (lambda x: ops.maximum(ops.leaky_relu(x), -1e3), "leaky_relu"),
}


def real_only(function):
    """As the back end's own functions do, it refuses symbolic tensors, and has to be sampled."""

    def call(x):
        if isinstance(x, keras.KerasTensor):
            raise TypeError("a symbolic tensor")
        return function(x)

    return layers.Lambda(call, output_shape=lambda shape: shape)


@pytest.mark.parametrize("wrap", [layers.Lambda, layers.Activation, real_only])
@pytest.mark.parametrize(("function", "inside"), BOUNDED.values(), ids=BOUNDED)
def test_no_site_swallows_a_bound(function, inside, wrap):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), wrap(function), layers.Dense(4)])
    # Only a traced Lambda shows its parts, so that a site can end before the bound.
    wanted = [inside] if inside and wrap is layers.Lambda else []
    assert [site.activation for site in sgk.inspect(model)] == wanted
