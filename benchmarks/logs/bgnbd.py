"""The BG/NBD model of repeat purchases (Fader, Hardie and Lee, 2005), fitted by maximum likelihood.

Each customer buys at a gamma(r, alpha) rate, and after each repeat purchase leaves with a beta(a, b) probability.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln, hyp2f1

DAY = pd.Timedelta(days=1)


class CustomerSummary(NamedTuple):
    """The model's sufficient statistics. Times are days since the first purchase."""

    repeat_count: np.ndarray
    recency: np.ndarray
    age: np.ndarray

    @classmethod
    def from_history(cls, history: pd.DataFrame, now: pd.Timestamp) -> Self:
        times = history.groupby("sequence_id")["time"]
        recency = (times.max() - times.min()) / DAY
        age = (now - times.min()) / DAY
        return cls(times.size().to_numpy() - 1, recency.to_numpy(), age.to_numpy())


class BGNBD(NamedTuple):
    r: float
    alpha: float
    a: float
    b: float

    @classmethod
    def fit(cls, customers: CustomerSummary) -> Self:
        def compute_loss(log_parameters: np.ndarray) -> float:
            return -cls(*np.exp(log_parameters)).compute_log_likelihood(customers).mean()

        initial = np.log([1, customers.age.mean() / 10, 1, 1])
        return cls(*np.exp(minimize(compute_loss, initial, method="L-BFGS-B", tol=1e-12).x))

    def compute_log_odds_of_leaving(self, customers: CustomerSummary) -> np.ndarray:
        count = customers.repeat_count
        silence = np.log((self.alpha + customers.age) / (self.alpha + customers.recency))
        log_odds = np.log(self.a / (self.b + count.clip(min=1) - 1)) + (self.r + count) * silence
        return np.where(count > 0, log_odds, -np.inf)

    def compute_log_likelihood(self, customers: CustomerSummary) -> np.ndarray:
        count = customers.repeat_count
        shape = self.r + count
        purchases = gammaln(shape) - gammaln(self.r) + self.r * np.log(self.alpha)
        purchases -= shape * np.log(self.alpha + customers.age)
        staying = betaln(self.a, self.b + count) - betaln(self.a, self.b)
        return purchases + staying + np.logaddexp(0, self.compute_log_odds_of_leaving(customers))

    def forecast(self, customers: CustomerSummary, days: float) -> pd.DataFrame:
        """Return the probability of a purchase within `days`, and the mean count."""
        count = customers.repeat_count
        active = expit(-self.compute_log_odds_of_leaving(customers))
        share = days / (self.alpha + customers.age + days)
        no_purchase = (1 - share) ** (self.r + count)
        total = self.a + self.b + count - 1
        mean = total / (self.a - 1) * (1 - no_purchase * hyp2f1(self.r + count, self.b + count, total, share))
        return pd.DataFrame({"probability": active * (1 - no_purchase), "mean": active * mean})
