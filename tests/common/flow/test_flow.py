import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.flow.noise import sample_stratified_uniform
from common.flow.path import compute_gaussian_velocity
from common.flow.schedule import compute_signal_level
from common.flow.solver import solve_ode

CPU = torch.device("cpu")


@given(st.integers(1, 30), st.floats(0, 1))
def test_full_window_is_the_papers_schedule(length, flow_time):
    expected = []
    for position in range(1, length + 1):
        start = (length - position) / (2 * length - 1)
        end = (2 * length - position) / (2 * length - 1)
        expected.append(min(1, max(0, (end - flow_time) / (end - start))))
    assert compute_signal_level(torch.tensor(flow_time), length, length).tolist() == pytest.approx(expected, abs=1e-5)


@given(st.integers(1, 30), st.integers(1, 30))
def test_each_position_is_noised_over_one_window(length, window):
    """In units of 1 / (length + window - 1), the last position starts at 0 and each earlier one a unit later."""
    units = torch.arange(length + window)
    signal = compute_signal_level(units / (length + window - 1), length, window)
    for position, levels in enumerate(signal.T):
        start = length - 1 - position
        expected = [1.0] * start + torch.linspace(1, 0, window + 1).tolist() + [0.0] * position
        assert levels.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("method", "error_ratio"), [("euler", 2), ("midpoint", 4)])
def test_solver_converges_at_its_order(method, error_ratio):
    def compute_error(step_count):
        solution = solve_ode(lambda x, t: x * t, torch.ones(()), torch.linspace(0, 1, step_count + 1), method)
        return abs(solution - torch.e**0.5)

    assert compute_error(16) / compute_error(32) == pytest.approx(error_ratio, rel=0.1)


def test_gaussian_velocity_maps_normal_noise_to_itself():
    noise = torch.linspace(-3, 3, 7)
    solution = solve_ode(compute_gaussian_velocity, noise, torch.linspace(0, 1, 200), "midpoint")
    torch.testing.assert_close(solution, noise, atol=1e-3, rtol=0)


def test_noise_is_stratified_and_seeded_per_case():
    noise = sample_stratified_uniform(["a", "b"], 0, 5, 8, CPU)
    assert ((8 * noise.sort(1).values).floor() == torch.arange(8)[:, None]).all()
    assert torch.equal(sample_stratified_uniform(["b"], 0, 9, 8, CPU)[0, :, :5], noise[1])
