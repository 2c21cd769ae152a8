import numpy as np
import pytest
import scoringrules
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from common.metrics import CRPS, MAE, MSE, RMSE, WQL, Cover80
from common.quantiles import LEVELS


def compute_score(metric_class, samples, target):
    return float(metric_class()(torch.tensor(samples), torch.tensor(target)))


@given(st.integers(0, 1000), st.integers(1, 40))
def test_metrics_equal_scoringrules(seed, size):
    rng = np.random.default_rng(seed)
    samples, target = rng.normal(size=(3, 5, size)), rng.normal(size=(3, 5))
    target[0, rng.integers(5)] = np.nan
    x, y = samples[~np.isnan(target)], target[~np.isnan(target)]
    quantiles = np.quantile(x, LEVELS, axis=-1, method="hazen")
    pinball = [scoringrules.quantile_score(y, q, level).sum() for q, level in zip(quantiles, LEVELS, strict=True)]
    expected = {
        CRPS: scoringrules.crps_ensemble(y, x, estimator="nrg").mean(),
        WQL: 2 * np.mean(pinball) / np.abs(y).sum(),
        MAE: np.abs(np.median(x, -1) - y).mean(),
        MSE: np.square(x.mean(-1) - y).mean(),
        RMSE: np.square(x.mean(-1) - y).mean() ** 0.5,
        Cover80: np.mean((quantiles[0] <= y) & (y <= quantiles[-1])),
    }
    assert {metric_class: compute_score(metric_class, samples, target) for metric_class in expected} == pytest.approx(
        expected
    )


def test_crps_and_wql_equal_their_closed_forms():
    levels, y = (np.arange(20_000) + 0.5) / 20_000, 0.7
    normal = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - 1 / np.sqrt(np.pi)
    assert compute_score(CRPS, stats.norm.ppf(levels)[None, None], np.array([[y]])) == pytest.approx(normal, abs=1e-5)
    # The quantile q of a uniform distribution is q, so against y = 1 the pinball loss is q (1 - q).
    assert compute_score(WQL, levels[None, None], np.ones((1, 1))) == pytest.approx(2 * (0.5 - 285 / 900))
