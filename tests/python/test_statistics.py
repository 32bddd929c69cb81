import pickle

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.stats
import selfgate as sg
from selfgate._core.adapters import Statistics, Trials


@pytest.fixture(params=sg.supported_targets())
def target(request):
    before = sg.target()
    sg.set_target(request.param)
    yield
    sg.set_target(before)


def measured(x, axis):
    statistics = Statistics(axis, histogram=True)
    statistics.add(x)
    return statistics


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ml_dtypes.bfloat16])
def test_each_channel_matches_numpy(rng, target, dtype):
    for shape in [(5, 3), (2, 7, 7, 7), (3, 70, 2, 2), (2, 3, 41, 29), (1500, 1), (4, 1100)]:
        x = rng.normal(3, 2, shape)
        for special in (np.nan, np.inf, -np.inf):
            x[rng.random(shape) < 0.02] = special
        x = x.astype(dtype)
        for view, axis in [(x, 1), (x, -1), (x.T, 0), (x[::2], 0)]:
            rows = np.moveaxis(view.astype("f8"), axis, 0).reshape(view.shape[axis], -1)
            for row, got in zip(rows, measured(view, axis).channels, strict=True):
                finite = row[np.isfinite(row)]
                assert (got.count, got.nans) == (finite.size, np.isnan(row).sum())
                assert got.non_finite == row.size - finite.size
                if finite.size:
                    assert (got.low, got.high) == (finite.min(), finite.max())
                    assert abs(got.mean - finite.mean()) < 1e-12
                    assert abs(got.deviation - finite.std()) < 1e-6


def test_merging_equals_one_pass(rng):
    x = rng.normal(0, 1e30, (600, 5)).astype("f4")
    whole, merged = measured(x, 1), measured(x[:100], 1)
    merged.merge(pickle.loads(pickle.dumps(measured(x[100:], 1))))
    assert merged.spread == pytest.approx(np.sqrt(x.astype("f8").var(0).mean()), rel=1e-12)
    for share in (0.01, 0.3, 0.9):
        assert merged.quantile(share) == whole.quantile(share)
        assert merged.quantile(share) == pytest.approx(np.quantile(x, share), rel=0.03)


def test_a_varying_number_of_channels_becomes_one():
    statistics = measured(np.ones((2, 3), "f4"), 1)
    statistics.add(np.full((1, 6), 3, "f4"))
    assert [(each.count, each.mean) for each in statistics.channels] == [(12, 2)]


@pytest.mark.parametrize(
    ("name", "gain"), [("silu", 1.6765), ("hardswish", 1.7367), ("gelu", 1.5335), ("mish", 1.4868)]
)
def test_published_gains(name, gain):
    assert sg.gain(name) == pytest.approx(gain, abs=1e-4)


def test_every_gain(rng):
    z = scipy.stats.norm.ppf((np.arange(400_000) + 0.5) / 400_000)
    for name in sg.activations():
        assert sg.gain(name) * np.sqrt(np.mean(getattr(sg, name)(z) ** 2)) == pytest.approx(1, 1e-4)
    assert sg.gain("leaky_relu", slope=0.2) == pytest.approx(np.sqrt(2 / 1.04), 1e-7)
    square = mpmath.quad(lambda x: mpmath.tanh(x) ** 2 * mpmath.npdf(x), [-12, 0, 12])
    assert sg.gain("tanh") == pytest.approx(float(square**-0.5), 1e-9)


def test_welch(rng):
    for _ in range(50):
        a, b = rng.normal(0, 1, rng.integers(2, 9)), rng.normal(1, 3, rng.integers(2, 9))
        wanted = scipy.stats.ttest_ind(a, b, equal_var=False).pvalue
        assert Trials(list(a)).chance_of_gap(Trials(list(b))) == pytest.approx(wanted, abs=1e-4)
