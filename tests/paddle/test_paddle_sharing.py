"""One activation layer that several blocks hold."""

import numpy as np
import paddle
import paddle.nn.functional as F
import selfgate.paddle as sgp
from paddle import nn


def test_a_site_is_named_and_swapped_by_its_caller():
    shared, x = nn.Silu(), paddle.randn([40, 4])
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), shared) for _ in range(3)))
    assert [site.name for site in sgp.inspect(model, x)] == ["0.1", "1.1", "2.1"]
    swapped = sgp.swap(model, x, "relu", where="1")
    wanted = model[2](F.relu(model[1][0](model[0](x))))
    np.testing.assert_array_equal(swapped(x).numpy(), wanted.numpy())
    repaired = sgp.swap(model, x, "relu", x, where="0")
    assert [site.activation for site in sgp.inspect(repaired, x)] == ["relu", "silu", "silu"]


class InPlace(nn.Layer):
    def forward(self, x):
        y = x.flip(0)
        paddle.nn.functional.silu(y, inplace=True)
        return y.flip(0)


def test_a_call_that_works_in_place_goes_on_doing_so():
    x = paddle.to_tensor([[-1.0, 2.0]])
    assert sgp.swap(InPlace(), x, "relu")(x).tolist() == [[0, 2]]
