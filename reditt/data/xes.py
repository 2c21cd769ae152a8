"""Reads XES process logs (IEEE 1849)."""

import io
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

import pandas as pd

from common.errors import InputError
from common.logger import logger

TRACE_PREFIX = "case:"
XES_COLUMNS = {"sequence_id": "case:concept:name", "time": "time:timestamp", "type": "concept:name"}
TRANSITION = "lifecycle:transition"
# The standard lifecycle model. Some logs keep a status of their own under the same key, and such events are all read.
INCOMPLETE_TRANSITIONS = {
    *("schedule", "assign", "reassign", "start", "suspend", "resume"),
    *("withdraw", "ate_abort", "pi_abort", "autoskip", "manualskip"),
}


def parse_xes(content: bytes, source_name: str, lifecycle: str) -> pd.DataFrame:
    """Return one row per event. A trace attribute is the column `case:KEY`, and also `KEY` unless events have that."""
    try:
        events = dict(_iterate_events(content))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{source_name} is not valid XES ({error}). Export it again.") from None
    if not events:
        raise InputError(f"{source_name} has no trace with events.")
    frame = pd.DataFrame(list(events.values()), index=list(events))
    for name in frame.columns:
        if name.removeprefix(TRACE_PREFIX) not in frame and name != XES_COLUMNS["sequence_id"]:
            frame[name.removeprefix(TRACE_PREFIX)] = frame[name]
    return _apply_lifecycle(frame, source_name, lifecycle) if TRANSITION in frame else frame


def _iterate_events(content: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each event's position, for error messages, and its attributes with those of its trace."""
    traces = (node for _, node in ElementTree.iterparse(io.BytesIO(content)) if _get_tag(node) == "trace")
    id_counts: Counter[str] = Counter()
    for trace_number, trace in enumerate(traces, 1):
        attributes = {TRACE_PREFIX + key: value for key, value in _get_attributes(trace).items()}
        trace_id = attributes.get(XES_COLUMNS["sequence_id"]) or str(trace_number)
        # Traces are separate cases even where their names are equal.
        id_counts[trace_id] += 1
        suffix = f" #{id_counts[trace_id]}" if id_counts[trace_id] > 1 else ""
        attributes[XES_COLUMNS["sequence_id"]] = trace_id + suffix
        for event_number, event in enumerate((node for node in trace if _get_tag(node) == "event"), 1):
            yield f"trace {trace_number}, event {event_number}", _get_attributes(event) | attributes
        trace.clear()


def _get_tag(node: ElementTree.Element) -> str:
    return node.tag.rpartition("}")[2]


def _get_attributes(node: ElementTree.Element) -> dict[str, str]:
    """Lists, containers and nested attributes have no column."""
    return {child.attrib["key"]: child.attrib["value"] for child in node if child.attrib.keys() >= {"key", "value"}}


def _apply_lifecycle(frame: pd.DataFrame, source_name: str, lifecycle: str) -> pd.DataFrame:
    """An activity's start and completion must not count as two occurrences of one type."""
    transitions = frame[TRANSITION].str.lower()
    if lifecycle == "all":
        activity = XES_COLUMNS["type"]
        return frame.assign(**{activity: frame.get(activity, "") + ("+" + transitions).fillna("")})
    is_incomplete = transitions.isin(INCOMPLETE_TRANSITIONS)
    if is_incomplete.all() or not is_incomplete.any():
        return frame
    logger.info(
        f"{source_name}: skipped {is_incomplete.sum():,} events that do not complete an activity. "
        "--data.lifecycle all reads them as types of their own."
    )
    return frame[~is_incomplete]
