"""The end of observation: until when a log would have recorded each sequence's events."""

import numpy as np

from common.errors import InputError
from reditt.data.clock import detect_seconds_per_unit
from reditt.data.durations import parse_time
from reditt.data.sequences import Sequences
from reditt.options import ObservationOptions

MIN_FINAL_FRACTION = 0.8  # of a final activity's events, which end their sequence
MIN_FINAL_COVERAGE = 0.1  # of the sequences, which end with a final activity
FADE_OUT_SPAN = 0.05  # the last part of the log's time span
MAX_FADE_OUT_RATE = 0.05  # of events in that part, relative to the mean rate


def parse_end_time(log: Sequences, options: ObservationOptions) -> float | None:
    """Return an explicit `observed_until` as a numeric time: infinite for `complete`, and None for `none`."""
    keywords: dict[object, float | None] = {"none": None, "complete": np.inf}
    if options.observed_until in keywords:
        return keywords[options.observed_until]
    return parse_time(options.observed_until, "--data.observed_until", log, options)


def drop_unobserved_events(log: Sequences, options: ObservationOptions) -> Sequences:
    """Return `log` up to an explicit `observed_until`."""
    end_time = parse_end_time(log, options)
    observed = log if end_time is None else log.select_until(end_time)
    if not len(observed):
        raise InputError(f"--data.observed_until {options.observed_until} is earlier than every event of the log.")
    return observed


def infer_end_time(log: Sequences) -> float | None:
    """Return the default end of observation. Times without a calendar may be each sequence's own, so have none."""
    if detect_seconds_per_unit(log) is None:
        return None
    return np.inf if holds_complete_cases(log) else float(log.numeric_times.max())


def holds_complete_cases(log: Sequences) -> bool:
    """Return whether `log` is a process log whose cases all ran to their end before it was extracted.

    Such a log has a final activity, and it fades out. A log that was cut at some time is active until then.
    """
    type_counts = np.bincount(log.types, minlength=len(log.labels))
    final_counts = np.bincount(log.types[log.last_event_indices], minlength=len(log.labels))
    is_final = final_counts >= MIN_FINAL_FRACTION * type_counts
    is_final &= np.bincount(log.types[log.offsets[:-1]], minlength=len(log.labels)) < final_counts / 2
    times = log.numeric_times
    late_fraction = np.mean(times >= times.max() - FADE_OUT_SPAN * np.ptp(times))
    has_final_activity = final_counts[is_final].sum() >= MIN_FINAL_COVERAGE * len(log)
    return bool(has_final_activity and late_fraction < MAX_FADE_OUT_RATE * FADE_OUT_SPAN)


def describe_end_time(end_time: float | None, log: Sequences) -> str:
    if end_time is None:
        return "No end of observation is known, so sequences are not learned to end. --data.observed_until sets one."
    if np.isinf(end_time):
        return (
            "Every sequence is read as complete: it ends with its last event. If some are still open, pass the end "
            "of observation as --data.observed_until."
        )
    return f"Observed until {log.format_time(end_time)}: a sequence may have ended, or may only be silent."
