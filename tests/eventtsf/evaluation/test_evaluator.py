import numpy as np
import pytest

from common.metrics.accumulator import MetricAccumulator
from eventtsf.baselines import BASELINES
from tests.eventtsf.support import build_module
from tests.support import make_series_table


def score_baselines(data=None, **settings):
    module, datamodule = build_module(data={"horizon": 48, **(data or {})}, **settings)
    evaluator = module.build_evaluator(datamodule.get_cases("test"))
    accumulator = MetricAccumulator(evaluator)
    evaluator.update_metrics(accumulator, np.arange(evaluator.case_count))
    results = accumulator.compute()
    scores = {name: {key: result.value for key, result in results[name].items()} for name in BASELINES}
    return {**scores, "protocol": evaluator.describe_protocol()}


@pytest.mark.parametrize("settings", [{"data": {"segment": 5}}, {"data": {"segment": 12}}, {"events": "none"}])
def test_baselines_and_protocol_ignore_model_settings(settings):
    assert score_baselines(**settings) == score_baselines()


def test_naive_scores_match_brute_force():
    values = make_series_table()["value"].to_numpy()
    steps = np.concatenate([np.arange(24 * day, 24 * day + 48) for day in range(54, 59)])
    errors = np.abs(values[steps] - values[steps - 168])
    scores = score_baselines()
    assert scores["seasonal_naive"]["mae"] == pytest.approx(errors.mean())
    assert scores["seasonal_naive"]["mae@events"] == pytest.approx(errors[np.isin(steps // 24, [56, 59])].mean())
    assert scores["protocol"]["baselines"]["period"] == 168
