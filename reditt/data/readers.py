"""Reads an event log from a table, an XES file or EasyTPP's JSON."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.errors import InputError
from common.logger import logger
from common.tables import Readings, Source, Table, normalize_label, read_bytes, read_table
from common.zones import to_utc_datetime64
from reditt.data.easytpp_json import parse_easytpp_json
from reditt.data.sequences import Sequences
from reditt.data.xes import XES_COLUMNS, parse_xes
from reditt.options import DataOptions

DEFAULT_TYPE = "event"  # the type of every event in a log without a type column
COLUMN_ROLES = ("sequence_id", "time", "type")
XES_SUFFIXES = (".xes", ".xes.gz", ".xes.bz2", ".xes.xz", ".xes.zip")


class LogConventions(NamedTuple):
    """What the training log established, so that a later log is read in the same way."""

    labels: Collection[str]
    has_datetimes: bool
    readings: Readings
    numeric_attributes: Mapping[str, bool]  # the attributes to read, and whether each is numeric


def read_event_log(
    source: Source, options: DataOptions, fitted: LogConventions | None = None, *, expects_ids: bool = False
) -> Sequences:
    """Read and validate an event log.

    Args:
        fitted: The conventions of a fitted model. The log is then a history, and may also use the default names.
        expects_ids: The model was fitted on several sequences, so an unread column may hold the ids.
    """
    table = open_event_table(source, options, fitted, is_history=fitted is not None)
    if expects_ids and not table.has_role("sequence_id") and table.unread_columns:
        raise InputError(
            f"{table.name} has no column 'sequence_id', which the fit had. If one of {table.unread_columns[:10]} "
            "holds the ids, name it with --data.sequence_id_column. If this is a single sequence, give it an id."
        )
    return build_sequences(table, options, fitted)


def open_event_table(
    source: Source, options: DataOptions, conventions: LogConventions | None = None, *, is_history: bool = False
) -> Table:
    """Return the table of `source`, with one row per event and the roles COLUMN_ROLES."""
    names = {role: getattr(options, f"{role}_column") for role in COLUMN_ROLES}
    required_roles = {"time", *(role for role in COLUMN_ROLES if names[role] != role)}
    if is_history and conventions is not None and list(conventions.labels) != [DEFAULT_TYPE]:
        required_roles.add("type")
    readings = {} if conventions is None else conventions.readings
    if not options.compact_dates or (conventions is not None and not conventions.has_datetimes):
        readings = readings | {"time_type": "numbers"}

    source_name = Path(source).name if isinstance(source, str | os.PathLike) else "the DataFrame"
    source, standard_names = _convert_to_table(source, options)
    columns: dict[str, tuple[str, ...]] = {}
    for role, name in names.items():
        # A name that the user chose for the fit must be found, so that a typo in it is not passed over.
        chosen_names = () if name == role else (name,)
        columns[role] = chosen_names if chosen_names and not is_history else (*chosen_names, standard_names[role])
    table = read_table(source, columns, required_roles, options, readings=readings, name=source_name)
    for role, meaning in (("sequence_id", "the log is one sequence"), ("type", "all events have one type")):
        if not is_history and not table.has_role(role):
            logger.info(f"{table.name} has no {role} column, so {meaning}. --data.{role}_column names one.")
    return table


def _convert_to_table(source: Source, options: DataOptions) -> tuple[Source, dict[str, str]]:
    """Return a source that `read_table` accepts, and the standard name of each role's column in its format."""
    default_names = {role: role for role in COLUMN_ROLES}
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).expanduser()).is_file():
        return source, default_names
    if not re.search(r"\.(xes|\w*json\w?|zip)(\.\w+)?$", path.name, re.IGNORECASE):
        return source, default_names
    suffix, content = read_bytes(path)
    if suffix == ".xes":
        return parse_xes(content, path.name, options.lifecycle), XES_COLUMNS
    frame = parse_easytpp_json(content, path.name) if "json" in suffix else None
    return source if frame is None else frame, default_names


def build_sequences(table: Table, options: DataOptions, conventions: LogConventions | None = None) -> Sequences:
    sequence_indices, ids = _read_optional_labels(table, "sequence_id", default=0)
    types, labels = _read_optional_labels(table, "type", default=DEFAULT_TYPE)
    if len(labels) > options.max_types:
        raise InputError(
            f"{table.name} has {len(labels):,} distinct types in column '{options.type_column}', and the limit is "
            f"{options.max_types:,}. Is that an id column? Name the types with --data.type_column, or raise "
            "--data.max_types."
        )
    if conventions is not None:
        labels = _respell_labels(labels, conventions.labels)
    times = table.read_numbers_or_times("time")
    attributes = _read_attributes(table, options, conventions)
    if isinstance(times, pd.DatetimeIndex):
        return Sequences.from_rows(ids, sequence_indices, to_utc_datetime64(times), types, labels, times.tz, attributes)
    return Sequences.from_rows(ids, sequence_indices, times, types, labels, None, attributes)


def _read_attributes(table: Table, options: DataOptions, conventions: LogConventions | None) -> pd.DataFrame:
    is_numeric = dict.fromkeys(options.attribute_names) if conventions is None else conventions.numeric_attributes
    columns = {}
    for name, numeric in is_numeric.items():
        option = "--data.static_attributes" if name in options.static_attributes else "--data.event_attributes"
        columns[name] = table.select_columns([name], option).read_feature(name, numeric)
    return pd.DataFrame(columns)


def _read_optional_labels(table: Table, role: str, default: object) -> tuple[np.ndarray, pd.Index]:
    """Return each row's code and the distinct values. Without the column, every row has the value `default`."""
    if not table.has_role(role):
        return np.zeros(len(table), np.int64), pd.Index([default])
    labels = table.read_labels(role)
    return labels.codes, labels.values


def _respell_labels(labels: pd.Index, known_labels: Collection[str]) -> pd.Index:
    """Replace each label that differs invisibly from a known one, such as by a no-break space, with the known one."""
    unknown = {str(label) for label in labels.tolist()}.difference(known_labels)
    known_by_key = {normalize_label(label): label for label in known_labels} if unknown else {}
    spellings = {label: known_by_key[key] for label in unknown if (key := normalize_label(label)) in known_by_key}
    return pd.Index([spellings.get(str(label), label) for label in labels.tolist()]) if spellings else labels
