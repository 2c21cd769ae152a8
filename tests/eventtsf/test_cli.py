import pandas as pd
import pytest

from tests.eventtsf.stores import DAY, ORIGIN, PROMOTION_EFFECTS, make_event


@pytest.fixture
def inputs(store_model, stores, tmp_path):
    """The arguments that name the run, the series and the events."""
    stores.series.query("series_id == 'e'").to_csv(tmp_path / "series.csv", index=False)
    stores.events.query("series_id == 'e'").to_csv(tmp_path / "events.csv", index=False)
    return store_model.run.path, tmp_path / "series.csv", "--events", tmp_path / "events.csv"


def test_backtest_writes_forecasts_and_scores(inputs, run_cli, tmp_path):
    origins = f"{ORIGIN:%F},{ORIGIN + 7 * DAY:%F}"
    outputs = "--out", tmp_path / "forecasts.csv", "--scores", tmp_path / "scores.csv"
    assert "seasonal_naive" in run_cli("eventtsf", "backtest", *inputs, "--origins", origins, "--horizon", 3, *outputs)
    forecasts = pd.read_csv(tmp_path / "forecasts.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").query("forecaster == 'eventtsf'").dropna(subset="lead")
    expected = (forecasts["q0.5"] - forecasts["actual"]).abs().groupby(forecasts["lead"]).mean()
    assert scores.set_index("lead")["mae"].to_dict() == pytest.approx(expected.to_dict())


def test_what_if_adds_event_at_origin(inputs, run_cli, tmp_path):
    make_event("Promotion", 0, 5).to_csv(tmp_path / "added.csv", index=False)
    options = "--add", tmp_path / "added.csv", "--origin", f"{ORIGIN:%F}", "--horizon", 5, "--out", tmp_path / "out.csv"
    assert "adds 1 events and removes 0" in run_cli("eventtsf", "what-if", *inputs, *options)
    effects = pd.read_csv(tmp_path / "out.csv")["effect_mean"]
    assert effects.mean() == pytest.approx(PROMOTION_EFFECTS["e"], rel=0.2)


def test_fit_from_missing_run_is_refused(run_cli, tmp_path):
    arguments = "fit", "simulator", "--from", tmp_path / "absent", "--out", tmp_path / "run"
    assert "absent" in run_cli("eventtsf", *arguments, succeeds=False)
