"""The short table of scores that `evaluate` prints. metrics.json holds all of them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from reditt.metrics import HORIZONS

SECONDS_PER_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
MAX_SHOWN_HORIZON = 20
MIN_OTD_CASE_FRACTION = 0.5  # the longest horizon that this many of the cases reach is shown
# A unit of None is the unit of time.
SHOWN_SCORES = {
    "accuracy": ("next type: accuracy", "share"),
    "mae": ("next gap: MAE", None),
    "rmse": ("next gap: RMSE", None),
    "end_brier": ("no further event: Brier score", "squared error"),
    "log_likelihood": ("log-likelihood", "nats per event"),
}


def build_score_table(scores: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Return one row per score: its unit, its number of cases, and each forecaster's value."""
    protocol = scores["protocol"]
    case_counts = protocol["cases_per_score"]
    time_unit, time_scale = "log's unit", 1
    if "time_unit" in protocol:
        typical_seconds = scores["mean"].get("mae", 0)
        units = [unit for unit in SECONDS_PER_UNIT.items() if unit[1] <= typical_seconds]
        time_unit, time_scale = units[0] if units else ("seconds", 1)
    horizon = max(
        horizon
        for horizon in HORIZONS
        if horizon == HORIZONS[0]
        or (
            horizon <= MAX_SHOWN_HORIZON
            and case_counts.get(f"otd@{horizon}", 0) >= MIN_OTD_CASE_FRACTION * protocol["cases"]
        )
    )
    rows = {}
    for key, (label, unit) in (SHOWN_SCORES | {f"otd@{horizon}": (f"next {horizon} events: OTD", None)}).items():
        if key in case_counts:
            scale = time_scale if unit is None else 1
            values = {name: own[key] / scale for name, own in scores.items() if name != "protocol" and key in own}
            rows[label] = {"unit": unit or time_unit, "cases": case_counts[key], **values}
    return pd.DataFrame.from_dict(rows, orient="index")
