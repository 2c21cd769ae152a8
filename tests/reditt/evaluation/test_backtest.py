import numpy as np
import pandas as pd
import pytest

import reditt
from tests.reditt.builders import DAY, PURCHASES_END, make_purchase_log
from tests.support import fit_reditt

LOG = make_purchase_log(300, seed=1, end=PURCHASES_END + 20 * DAY)
CUTOFFS = [PURCHASES_END, PURCHASES_END + 5 * DAY]


def test_backtest_scores_within(purchase_forecaster):
    result = purchase_forecaster.backtest(LOG, CUTOFFS, "7d")
    counts = purchase_forecaster.within(LOG, "7d", now=CUTOFFS[1])
    future = LOG[LOG["time"].between(CUTOFFS[1], CUTOFFS[1] + 7 * DAY, inclusive="right")]
    actual = future["sequence_id"].value_counts().reindex(counts["sequence_id"], fill_value=0).to_numpy()
    scores = result.scores.set_index(["forecaster", "cutoff"]).loc["reditt"].loc[CUTOFFS[1]]
    assert scores["cases"] == len(counts)
    assert scores["total_ratio"] == pytest.approx(counts["mean"].sum() / actual.sum())
    assert scores["brier"] == pytest.approx(np.mean((counts["probability"] - (actual > 0)) ** 2))
    assert scores["cover80"] == pytest.approx(np.mean((counts["q0.1"] <= actual) & (actual <= counts["q0.9"])))
    overall = result.scores[result.scores["cutoff"].isna()].set_index("forecaster")
    assert overall.loc["reditt", "brier"] < overall.loc["naive_rate", "brier"] / 2
    assert result.calibration.groupby("forecaster")["cases"].sum().to_dict() == overall["cases"].to_dict()


def test_invalid_cutoff_is_rejected(purchase_forecaster, copy_run):
    with pytest.raises(reditt.InputError, match="--refit"):
        purchase_forecaster.backtest(LOG, PURCHASES_END - 2 * DAY, "7d")
    with pytest.raises(reditt.InputError, match="beyond the log's end"):
        purchase_forecaster.backtest(LOG, PURCHASES_END, "30d")
    forecaster = copy_run(purchase_forecaster)
    forecaster.add_to_bank(LOG)
    with pytest.raises(reditt.InputError, match="--refit"):
        forecaster.backtest(LOG, CUTOFFS, "7d")


def test_refit_sees_nothing_after_the_cutoff(tmp_path):
    cutoff = PURCHASES_END - 60 * DAY
    settings = {"trainer": {"max_epochs": 1}, "data": {"test_fraction": 0}}
    forecasts = fit_reditt(LOG, tmp_path / "whole", **settings).backtest(LOG, cutoff, "7d", refit=True).forecasts
    settings["data"]["observed_until"] = cutoff
    past = LOG[LOG["time"] <= cutoff]
    expected = fit_reditt(past, tmp_path / "past", **settings).within(past, "7d", now=cutoff)
    pd.testing.assert_frame_equal(forecasts[forecasts["forecaster"] == "reditt"][expected.columns], expected)
