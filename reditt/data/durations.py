"""Parses the arguments `span`, `now` and other times into the time unit of a log."""

import re
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from common.errors import InputError
from common.options import TableOptions
from common.tables import Readings, read_table
from common.zones import to_utc_datetime64
from reditt.data.sequences import Sequences


def parse_span(span: str | float | timedelta, has_datetimes: bool, option: str = "--within") -> float:
    """Return `span` in seconds for a log with date-times, and as a plain number for a log with numeric times."""
    if has_datetimes and isinstance(span, str):
        _reject_months(span, option)
    try:
        length = _parse_duration_seconds(span) if has_datetimes else float(span)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        length = np.nan
    if not 0 < length < np.inf:
        expected = "a duration such as 7d, 1.5h or 30min" if has_datetimes else "a positive number in the log's unit"
        raise InputError(f"{option} must be {expected}, not '{span}'.")
    return length


def _reject_months(span: str, option: str) -> None:
    """pandas reads 3m and P3M as three minutes. That is right beside hours or seconds, as in 1h30m, and in PT3M."""
    if re.search(r"(?i:\d\s*(mo|y|q)|^P[^T]*M)|\d\s*M[SE]\b", span):
        raise InputError(f"{option} '{span}' has months or years, whose length varies. Give days, such as 90d.")
    if re.search(r"(?i)\d\s*m(?![a-z])", span) and not re.search(r"(?i)\d\s*[hs]|^P.*T", span):
        raise InputError(f"{option} '{span}' may mean minutes or months. Write minutes as 3min, and months as 90d.")


def _parse_duration_seconds(span: str | float | timedelta) -> float:
    if isinstance(span, timedelta | np.timedelta64):
        return pd.Timedelta(span).total_seconds()
    text = str(span).strip()
    # pandas would read a bare number as nanoseconds, and "1,5d" or "1 5d" as 15 days.
    if not re.search(r"[a-zA-Z:]", text) or re.search(r"\d[,\s-]+\d", text):
        raise ValueError(f"ambiguous duration: {text}")
    return pd.Timedelta(
        re.sub(r"(?<=[\d ])(d|w|weeks?)(?![a-z])", lambda unit: unit[0][0].upper(), text)
    ).total_seconds()


def parse_time(
    value: Any, option: str, log: Sequences, options: TableOptions, readings: Readings | None = None
) -> float:
    """Return the `value` of `option` as a numeric time of `log`. A date-time without a zone is in the log's."""
    try:
        table = read_table(pd.DataFrame({"time": [value]}), {"time": "time"}, {"time"}, options, readings=readings)
        if not log.has_datetimes:
            return float(table.read_numbers("time")[0])
        timestamp = table.read_times("time")
    except InputError as error:
        # The message starts with the cell's location, which an option does not have.
        raise InputError(f"{option}: {str(error).split(': ', 1)[-1]}") from error
    if timestamp.tz is not None and log.zone is None:
        raise InputError(f"{option} has a time zone, but the log has none.")
    if timestamp.tz is None and log.zone is not None:
        timestamp = timestamp.tz_localize(log.zone, ambiguous=np.ones(1, bool), nonexistent="shift_forward")
    return float((to_utc_datetime64(timestamp)[0] - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
