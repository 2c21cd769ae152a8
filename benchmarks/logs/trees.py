"""Boosted trees on features of each prefix of a process log, and the typical suffix after each activity."""

from collections.abc import Sequence

import pandas as pd
from rapidfuzz.distance import DamerauLevenshtein
from rapidfuzz.process import cdist
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

DAY = pd.Timedelta(days=1)
END = "<end>"
LAG_COUNT = 4


def add_targets(log: pd.DataFrame) -> pd.DataFrame:
    """Return the log with what follows each event: next_type, next_gap, remaining_time (both in days) and suffix."""
    cases = log.groupby("sequence_id", sort=False)
    traces = cases["type"].agg(tuple)
    position = cases.cumcount()
    return log.assign(
        position=position,
        next_type=cases["type"].shift(-1).fillna(END),
        next_gap=(cases["time"].shift(-1) - log["time"]) / DAY,
        remaining_time=(cases["time"].transform("max") - log["time"]) / DAY,
        suffix=[traces[case][index + 1 :] for case, index in zip(log["sequence_id"], position, strict=True)],
    )


def build_features(log: pd.DataFrame, attributes: Sequence[str]) -> pd.DataFrame:
    """Return, for the prefix that ends at each event: recent types and gaps, counts by type, clock and attributes."""
    ids = log["sequence_id"]
    gaps = log["time"].groupby(ids).diff() / DAY
    types = log["type"].astype("category")
    features = {
        "position": log["position"],
        "age": (log["time"] - log["time"].groupby(ids).transform("min")) / DAY,
        "hour": log["time"].dt.hour + log["time"].dt.minute / 60,
        "weekday": log["time"].dt.day_of_week,
    }
    for lag in range(LAG_COUNT):
        features[f"type_{lag}"] = types.groupby(ids).shift(lag)
        features[f"gap_{lag}"] = gaps.groupby(ids).shift(lag)
    for name in attributes:
        latest = log[name].groupby(ids).ffill()
        features[name] = latest if pd.api.types.is_numeric_dtype(latest) else latest.astype(str).astype("category")
    counts = pd.get_dummies(types, prefix="count", dtype=int).groupby(ids).cumsum()
    return pd.DataFrame(features).join(counts)


def _find_typical_suffix(suffixes: pd.Series) -> tuple[str, ...]:
    """Return the suffix with the highest mean similarity to all of them, which beats the most frequent one."""
    counts = suffixes.value_counts()
    distinct = counts.index.tolist()
    distances = cdist(distinct, distinct, scorer=DamerauLevenshtein.normalized_distance)
    return distinct[(distances @ counts.to_numpy()).argmin()]


def predict_with_trees(
    log: pd.DataFrame, train_rows: pd.Index, test_rows: pd.Index, attributes: Sequence[str]
) -> pd.DataFrame:
    """Return the columns of `add_targets` for `test_rows`. `log` has those columns."""
    features = build_features(log, attributes)
    train = log.loc[train_rows]
    forecast = pd.DataFrame(index=test_rows)
    # With its defaults the classifier diverges on rare activities. These settings did best on earlier cases.
    classifier = HistGradientBoostingClassifier(
        learning_rate=0.05, l2_regularization=1, max_depth=4, early_stopping=False
    )
    classifier.fit(features.loc[train_rows], train["next_type"])
    forecast["next_type"] = classifier.predict(features.loc[test_rows])
    for column in ("next_gap", "remaining_time"):
        target = train[column].dropna()
        regressor = HistGradientBoostingRegressor(loss="absolute_error", early_stopping=False)
        regressor.fit(features.loc[target.index], target)
        forecast[column] = regressor.predict(features.loc[test_rows]).clip(min=0)
    typical_suffixes = train.groupby("type")["suffix"].agg(_find_typical_suffix)
    forecast["suffix"] = [typical_suffixes.get(event_type, ()) for event_type in log.loc[test_rows, "type"]]
    return forecast
