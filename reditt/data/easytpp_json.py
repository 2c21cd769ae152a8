"""Reads EasyTPP's JSON: an array of sequences, or one sequence per line."""

import json
from typing import Any

import numpy as np
import pandas as pd

from common.errors import InputError

TIMES = "time_since_start"
GAPS = "time_since_last_event"
TYPES = "type_event"


def parse_easytpp_json(content: bytes, source_name: str) -> pd.DataFrame | None:
    """Return one row per event, or None if `content` is JSON of another layout."""
    if f'"{TYPES}"'.encode() not in content:
        return None
    try:
        text = content.decode("utf-8-sig").strip()
        records = (
            json.loads(text) if text[0] == "[" else [json.loads(line) for line in text.split("\n") if line.strip()]
        )
        # The pickles hold each sequence as a list of events, and the JSON files as a record of lists.
        records = [_transpose_events(record) if isinstance(record, list) else record for record in records]
        if not isinstance(records[0].get(TYPES), list):
            return None
        ids = [record.get("seq_idx", index) for index, record in enumerate(records)]
        if len(set(ids)) < len(ids):
            ids = list(range(len(ids)))
        rows = [
            (sequence_id, time, event_type)
            for sequence_id, record in zip(ids, records, strict=True)
            for time, event_type in zip(_compute_times(record), record[TYPES], strict=True)
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source_name} is not valid EasyTPP JSON ({error!r}). Each record needs the list {TYPES}, and {TIMES} or "
            f"{GAPS} of the same length."
        ) from error
    return pd.DataFrame(rows, columns=["sequence_id", "time", "type"])


def _transpose_events(events: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [event[key] for event in events] for key in (TIMES, GAPS, TYPES) if not events or key in events[0]}


def _compute_times(record: dict[str, Any]) -> list[float]:
    """EasyTPP trains on the gaps and scores them, so they take precedence where the times disagree with them."""
    if not record.get(GAPS):
        return record[TIMES]
    gaps = np.array(record[GAPS][1:], dtype=np.float64)
    if not (gaps >= 0).all():
        raise ValueError(f"{GAPS} has a negative or missing value")
    times = record.get(TIMES) or record[GAPS][:1]
    if len(times) == len(gaps) + 1 and (np.abs(np.diff(times) - gaps) <= 1e-9 * gaps.max(initial=0)).all():
        return times
    return (times[0] + np.r_[0, gaps.cumsum()]).tolist()
