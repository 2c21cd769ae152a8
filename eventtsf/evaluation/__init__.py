"""The metrics of a backtest."""

from common.metrics import CRPS, MAE, MSE, RMSE, WQL, CaseMetric, Cover80

# To add a metric, subclass ValueMetric and list it here.
METRICS: dict[str, type[CaseMetric]] = {
    "crps": CRPS,
    "wql": WQL,
    "mae": MAE,
    "mse": MSE,
    "rmse": RMSE,
    "cover80": Cover80,
}
