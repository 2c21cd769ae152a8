import numpy as np
import pytest
import torch
from scipy import stats

from eventtsf.nn.timestep_sampler import BalancedTimestepSampler, JointTimestepSampler, TimestepSampler

# One segment without events and one with an event.
SEGMENT_EVENTS = torch.tensor([[[0.0], [1.0]]])


def test_timestep_loss_fits_beta_to_error_profile():
    torch.manual_seed(0)
    expected = torch.tensor([[2.0, 3.0], [3.0, 1.5]])
    profile = torch.distributions.Beta(*expected.T[..., None])
    sampler = BalancedTimestepSampler(1)
    optimizer = torch.optim.Adam(sampler.parameters(), 0.05)
    segment_events = SEGMENT_EVENTS.expand(1000, -1, -1)
    for _ in range(400):
        timesteps = sampler.sample(segment_events)
        loss = sampler.compute_loss(segment_events, timesteps, profile.log_prob(timesteps).exp())
        assert loss == 0
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(torch.cat(sampler(SEGMENT_EVENTS), -1)[0], expected, rtol=0.15, atol=0)


@pytest.mark.parametrize(
    ("sampler_class", "has_gradient"),
    [(TimestepSampler, False), (JointTimestepSampler, True), (BalancedTimestepSampler, False)],
)
def test_samples_and_solver_grid_follow_beta(sampler_class, has_gradient):
    torch.manual_seed(0)
    sampler = sampler_class(1)
    for parameter in sampler.parameters():
        torch.nn.init.uniform_(parameter, 0, 2)
    parameters = sampler(SEGMENT_EVENTS)
    timesteps = sampler.sample(SEGMENT_EVENTS.expand(2000, -1, -1))
    assert timesteps.requires_grad == has_gradient
    grid = sampler.compute_solver_grid(SEGMENT_EVENTS, 4)
    for index in range(2):
        distribution = stats.beta(parameters.alpha[0, index].item(), parameters.beta[0, index].item())
        assert stats.kstest(timesteps.detach()[:, index, 0], distribution.cdf).pvalue > 0.01
        np.testing.assert_allclose(grid[:, 0, index, 0], distribution.ppf([0, 0.25, 0.5, 0.75, 1]), atol=1e-5)
