import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats

from eventtsf.nn.step_distribution import StepDistribution, StepParameters


def test_pinball_loss_matches_scoringrules():
    values = np.linspace(-3, 3, 7)
    levels = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    quantiles = stats.logistic(0.5, 2 * np.sqrt(3) / np.pi).ppf(levels)
    expected = 2 * np.mean(
        [scoringrules.quantile_score(values, *pair) for pair in zip(quantiles, levels, strict=True)], 0
    )
    parameters = StepParameters(*torch.tensor([0.5, np.log(2), 0, 0]))
    np.testing.assert_allclose(parameters.compute_pinball_loss(torch.tensor(values)), expected)


def test_zero_mass_takes_its_share_and_leaves_normal_noise():
    noise = torch.tensor(stats.norm.ppf((np.arange(1000) + 0.5) / 1000))
    one = torch.ones(())
    remainder, is_zero = StepDistribution(one, one, one, zero_probability=0.3 * one).split_noise(noise)
    assert is_zero.sum() == 300
    assert remainder[~is_zero].numpy() == pytest.approx(stats.norm.ppf((np.arange(700) + 0.5) / 700), abs=1e-3)
