"""Daily sales of stores whose prices, promotions and closures have known effects."""

from typing import NamedTuple

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
FIRST_DAY = pd.Timestamp("2023-01-02")
ORIGIN = FIRST_DAY + 560 * DAY  # a Monday, after two weeks without events
LEVEL = 200
PRICE_EFFECT = -15  # of one unit of price
PROMOTION_EFFECTS = {"a": 20, "b": 120, "c": 60, "d": 30, "e": 100, "f": 70}
SLOW_RATE = 0.3
DATA_OPTIONS = {"known_covariates": "price", "past_covariates": "visitors", "static_covariates": "size", "horizon": 28}


def make_event(text, first_day, day_count=1, series_id=None):
    """Return an event that starts `first_day` days after ORIGIN."""
    start = ORIGIN + first_day * DAY
    event = {"start": start, "end": start + day_count * DAY - pd.Timedelta(seconds=1), "text": text}
    return pd.DataFrame([event if series_id is None else {"series_id": series_id, **event}])


class Stores(NamedTuple):
    series: pd.DataFrame  # reaches 56 days past ORIGIN
    events: pd.DataFrame  # before ORIGIN

    @property
    def history(self):
        """The values before ORIGIN, and rows with only the price after it."""
        is_past = self.series["timestamp"] < ORIGIN
        return self.series.assign(**{name: self.series[name].where(is_past) for name in ("value", "visitors")})

    def get_history(self, series_id):
        return self.history.query("series_id == @series_id").copy()


def simulate_stores():
    """Promotions last five days, and the closures of stores a and b at most six. The series `slow` is a slow seller."""
    rng = np.random.default_rng(0)
    days = np.arange(-560, 56)
    tables = []
    events = []
    for name, effect in {**PROMOTION_EFFECTS, "slow": None}.items():
        price = 10 + rng.choice([-2, -1, 0, 1, 2], len(days))
        values = LEVEL + 40 * (days % 7 >= 5) + PRICE_EFFECT * (price - 10) + rng.normal(0, 5, len(days))
        if effect is None:
            values = rng.poisson(SLOW_RATE, len(days))
        else:
            for start in days[:-76:7][rng.random(len(days[:-76:7])) < 0.3]:
                values[start + 560 : start + 565] += effect
                events.append(make_event("Promotion", start, 5, name))
        for start, day_count in {"a": [(-300, 6)], "b": [(-200, 3), (-100, 2)]}.get(name, []):
            values[start + 560 : start + 560 + day_count] = 0
            events.append(make_event("Store closed", start, day_count, name))
        columns = {"value": values.round(), "price": price, "visitors": rng.normal(size=len(days)), "size": "large"}
        tables.append(pd.DataFrame({"series_id": name, "timestamp": ORIGIN + days * DAY, **columns}))
    return Stores(pd.concat(tables, ignore_index=True), pd.concat(events, ignore_index=True))
