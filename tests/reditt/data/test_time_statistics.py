import numpy as np
import pandas as pd
import pytest

from reditt.data.clock import Clock
from reditt.data.life_table import estimate_life_table
from reditt.data.observation import infer_end_time
from reditt.data.time_statistics import CLOSED_LEVEL, TimeStatistics, estimate_weekly_activity
from tests.reditt.builders import DAY, TICKETS_END, make_purchase_log, make_sequences, make_ticket_log, read_sequences


def read_times(times):
    return read_sequences(pd.DataFrame({"time": times}))


@pytest.mark.parametrize(
    ("times", "tick_length"),
    [
        (pd.date_range("2024-03-25", periods=9, tz="Europe/Paris"), 86_400),
        (pd.date_range("2024-01-01", periods=9, freq="90min"), 60),
        (pd.date_range("2024-01-01", periods=9, freq="7ms"), 0.001),
        (1.7e12 + 1000 * np.array([0, 1, 5]), 1000),
        ([0, 0.5, 1.25], 0.25),
    ],
)
def test_resolution_is_detected(times, tick_length):
    assert Clock.from_sequences(read_times(times)).tick_length == pytest.approx(tick_length)


def test_ticks_follow_the_wall_clock():
    log = read_times(pd.date_range("2024-03-29", periods=2, tz="Europe/Paris"))
    elapsed = Clock.from_sequences(log).convert_to_elapsed(log, np.array([1]), np.array([1.0, 2.0]))
    assert elapsed.tolist() == [24 * 3600, 47 * 3600]


def test_office_hours_are_open():
    statistics = TimeStatistics.from_sequences(read_sequences(make_ticket_log(400)), None, None)
    expected = np.zeros((7, 24), bool)
    expected[:5, 9:17] = True
    np.testing.assert_array_equal(np.array(statistics.hazard_spec.weekly_activity) > CLOSED_LEVEL, expected.ravel())


def test_unobserved_weekdays_are_not_closed():
    levels = estimate_weekly_activity(np.arange(48).repeat(100), slots_per_day=24)
    np.testing.assert_allclose(levels, 1)


def test_tail_reaches_past_the_longest_gap():
    gaps = np.floor(100 * np.random.default_rng(0).pareto(0.3, 50_000))
    table = estimate_life_table(gaps[gaps < 10_000], np.full((gaps >= 10_000).sum(), 10_000))
    survival = np.exp(-np.interp([10_000, 17_000], table.edges[1:], table.hazards.cumsum()))
    np.testing.assert_allclose(survival, [np.mean(gaps >= 10_000), np.mean(gaps >= 17_000)], atol=0.01)


@pytest.mark.parametrize("distribution", ["exponential", "lognormal", "uniform"])
def test_endless_stream_does_not_end(distribution):
    gaps = np.floor(1000 * getattr(np.random.default_rng(0), distribution)(size=5000))
    assert np.exp(-estimate_life_table(gaps, np.ones(1)).hazards.sum()) < 1 / len(gaps)


def test_default_end_of_observation():
    tickets = make_ticket_log(300)
    open_log = read_sequences(tickets[tickets["time"] <= TICKETS_END])
    assert infer_end_time(open_log) == open_log.numeric_times.max()
    late_closing = tickets.tail(1).assign(time=TICKETS_END + 60 * DAY)
    assert infer_end_time(read_sequences(pd.concat([tickets[:-1], late_closing]))) == np.inf
    faded_purchases = read_sequences(make_purchase_log(300, end=pd.Timestamp("2030")))
    assert infer_end_time(faded_purchases) == faded_purchases.numeric_times.max()
    assert infer_end_time(make_sequences()) is None
