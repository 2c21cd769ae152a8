"""The latent bank: the sequences that forecasts may refer to. To add a matcher, subclass Bank and list it here."""

from reditt.bank.base import Bank, EncodedSequences, NullBank, Query, RetrievalSpec
from reditt.bank.position_matcher import PositionBank
from reditt.bank.recent_matcher import RecentBank
from reditt.data.batch import Neighbours

__all__ = ["MATCHERS", "Bank", "EncodedSequences", "Neighbours", "NullBank", "Query", "RetrievalSpec"]

MATCHERS: dict[str, type[Bank]] = {"recent": RecentBank, "position": PositionBank}
