"""Scores `within` at calendar cutoffs, beside each sequence's own past rate."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.errors import InputError
from reditt.data.sequences import Sequences
from reditt.inference.event_counts import CountSummary, build_count_table, forecast_event_counts
from reditt.model.reditt import ReDiTT

CALIBRATION_BIN_COUNT = 10


class Backtest(NamedTuple):
    """A case is one row of `within`: a sequence and a type, at one cutoff.

    Attributes:
        scores: For each cutoff and forecaster: cases, forecast_total, actual_total, total_ratio, rmse, brier and
            cover80. With several cutoffs, the last rows have no cutoff and cover all of them.
        calibration: For each forecaster and tenth of probability: cases, mean_probability and observed_share.
        forecasts: The columns of `within` for each cutoff and forecaster, with the `actual` count.
    """

    scores: pd.DataFrame
    calibration: pd.DataFrame
    forecasts: pd.DataFrame


def validate_cutoffs(
    model: ReDiTT | None, log: Sequences, cutoffs: Sequence[float], span: float, end_time: float | None
) -> None:
    """Check the sorted `cutoffs` against what `model` has seen, and against the `end_time` of the log's observation."""
    if not cutoffs:
        raise InputError("A backtest needs at least one --cutoff.")
    if model is not None:
        seen_until = max(model.preprocessor.seen_until or -np.inf, model.bank.sequences.numeric_times.max())
        if cutoffs[0] < seen_until:
            raise InputError(
                f"The run has seen data until {log.format_time(seen_until)}, which is after the cutoff "
                f"{log.format_time(cutoffs[0])}. Use later cutoffs, or pass --refit to fit anew at each one."
            )
    end_time = log.numeric_times.max() if end_time is None else end_time
    if cutoffs[-1] + span > end_time:
        raise InputError(
            f"The span after the cutoff {log.format_time(cutoffs[-1])} reaches beyond the log's end, "
            f"{log.format_time(end_time)}. Use an earlier cutoff, or pass a later --data.observed_until."
        )


def run_backtest(
    get_model: Callable[[float], ReDiTT],
    log: Sequences,
    cutoffs: Sequence[float],
    span: float,
    *,
    max_age: float,
    sample_count: int,
    seed: int,
) -> Backtest:
    """`get_model` returns a model that has seen nothing after the given cutoff."""
    tables = []
    start_times = log.numeric_times[log.offsets[:-1]]
    for cutoff in cutoffs:
        is_selected = (start_times <= cutoff) & (start_times >= cutoff - max_age)
        if not is_selected.any():
            raise InputError(f"No sequence to forecast has started by the cutoff {log.format_time(cutoff)}.")
        selected = log.select_sequences(is_selected)
        history = selected.select_until(cutoff)
        model = get_model(cutoff)
        labels = pd.Index(model.preprocessor.labels)
        is_target = (selected.numeric_times > cutoff) & (selected.numeric_times <= cutoff + span)
        actual = _count_by_type(selected, is_target, labels).ravel()
        forecasts = {
            "reditt": forecast_event_counts(model, history, cutoff, span, sample_count, seed),
            "naive_rate": _forecast_naive_rate(history, labels, cutoff, span),
        }
        for name, counts in forecasts.items():
            table = build_count_table(model, history, counts).assign(actual=actual)
            table.insert(0, "forecaster", name)
            table.insert(0, "cutoff", log.convert_times(np.array([cutoff]))[0])
            tables.append(table)
    cases = pd.concat(tables, ignore_index=True)
    scores = _compute_scores(cases, ["cutoff", "forecaster"])
    if len(cutoffs) > 1:
        scores = pd.concat([scores, _compute_scores(cases, ["forecaster"])], ignore_index=True)
    return Backtest(scores, _compute_calibration(cases), cases)


def _count_by_type(log: Sequences, mask: np.ndarray, labels: pd.Index) -> np.ndarray:
    """Return (sequences, labels). Other types are not counted, since `within` has no row for them."""
    types = log.map_types(labels)
    cells = (log.sequence_indices * len(labels) + types)[mask & (types >= 0)]
    return np.bincount(cells, minlength=len(log) * len(labels)).reshape(len(log), len(labels))


def _forecast_naive_rate(history: Sequences, labels: pd.Index, cutoff: float, span: float) -> CountSummary:
    """Return Poisson counts, at each type's rate since the sequence's first event, or over `span` if that is longer."""
    from scipy.stats import poisson  # slow to import

    ages = cutoff - history.numeric_times[history.offsets[:-1]]
    mean = _count_by_type(history, history.positions > 0, labels) * (span / ages.clip(min=span))[:, None]
    return CountSummary(-np.expm1(-mean), mean, poisson.ppf(0.1, mean), poisson.ppf(0.9, mean))


def _compute_scores(cases: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    terms = cases.assign(
        squared_error=(cases["mean"] - cases["actual"]) ** 2,
        brier=(cases["probability"] - (cases["actual"] > 0)) ** 2,
        is_covered=cases["actual"].between(cases["q0.1"], cases["q0.9"]),
    )
    groups = terms.groupby(keys, sort=False)
    columns = {
        "cases": groups.size(),
        "forecast_total": groups["mean"].sum(),
        "actual_total": groups["actual"].sum(),
        "total_ratio": groups["mean"].sum() / groups["actual"].sum().replace(0, np.nan),
        "rmse": np.sqrt(groups["squared_error"].mean()),
        "brier": groups["brier"].mean(),
        "cover80": groups["is_covered"].mean(),
    }
    return pd.DataFrame(columns).reset_index()


def _compute_calibration(cases: pd.DataFrame) -> pd.DataFrame:
    bins = np.floor(cases["probability"] * CALIBRATION_BIN_COUNT).clip(upper=CALIBRATION_BIN_COUNT - 1)
    terms = cases.assign(probability_from=bins / CALIBRATION_BIN_COUNT, has_event=cases["actual"] > 0)
    table = terms.groupby(["forecaster", "probability_from"]).agg(
        cases=("has_event", "size"), mean_probability=("probability", "mean"), observed_share=("has_event", "mean")
    )
    return table.reset_index().sort_values("forecaster", ascending=False, kind="stable", ignore_index=True)
