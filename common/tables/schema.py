"""The columns that a caller expects: finding their header, and each role's column in it."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from common.errors import InputError

type RoleNames = Mapping[str, str | tuple[str, ...]]


class Header(NamedTuple):
    """A candidate header row. The greatest is the best: of equal ones, the row with the most rows below it."""

    is_complete: bool
    role_count: int
    has_several_cells: bool
    rows_below: int
    row_index: int


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_digit_cells(row: Sequence[str]) -> list[bool]:
    return [bool(re.search(r"\d", cell)) for cell in row if cell.strip()]


class ColumnSchema:
    """The column names of each role in the source `source_name`. Errors tell the user to change `option`."""

    def __init__(self, source_name: str, columns: RoleNames, required: Collection[str], option: str = "") -> None:
        self.source_name = source_name
        self.option = option
        self.choices = {role: (names,) if isinstance(names, str) else names for role, names in columns.items()}
        # An optional column is required too once the user has named it, so that a typo is not passed over.
        renamed = {role for role, name in columns.items() if isinstance(name, str) and name != role}
        self.required = renamed | (columns.keys() & set(required))

    def find_roles(self, names: Sequence[str]) -> set[str]:
        keys = set(map(normalize_name, names))
        return {role for role, choices in self.choices.items() if not keys.isdisjoint(map(normalize_name, choices))}

    def find_missing_time_role(self, names: Sequence[str]) -> str | None:
        """Return the role that an unnamed index of dates takes beside the columns `names`."""
        missing_roles = self.choices.keys() - self.find_roles(names)
        return next((role for role in ("timestamp", "time") if role in missing_roles), None)

    def name_date_index(self, rows: list[list[str]]) -> list[list[str]]:
        """Fill in the empty first header cell that pandas writes above an unnamed index of dates."""
        if len(rows) > 1 and rows[0][:1] == [""] and re.match(r"\d{4}(-\d\d|Q\d)", "".join(rows[1][:1])):
            return [[self.find_missing_time_role(rows[0]) or "", *rows[0][1:]], *rows[1:]]
        return rows

    def find_header(self, rows: Sequence[Sequence[str]]) -> Header:
        """Return the first complete header that has numbers below it, or else the row that names the most roles."""
        filled = [(index, row) for index, row in enumerate(rows) if "".join(row).strip()]
        candidates = [Header(False, 0, False, -1, 0)]
        for (index, row), (_, next_row) in pairwise([*filled, (len(rows), [])]):
            roles = self.find_roles(row)
            header = Header(self.required <= roles, len(roles), sum(map(bool, row)) > 1, len(rows) - index, index)
            if header.is_complete and header.has_several_cells:
                numeric_names = [name for name, cell in zip(row, next_row, strict=False) if cell[:1].isdigit()]
                if self.find_roles(numeric_names):
                    return header
            candidates.append(header)
        return max(candidates)

    def validate_titles(self, rows: Sequence[Sequence[str]], header_index: int) -> None:
        """Refuse rows above the header that look like those below it, since skipping them would drop data."""
        pattern = next(filter(any, map(find_digit_cells, rows[header_index + 1 :])), [])
        similar = [index for index, row in enumerate(rows[:header_index]) if find_digit_cells(row) == pattern]
        if len(similar) > 1 and (len(pattern) > 2 or sum(pattern) == 2):
            raise InputError(
                f"{self.source_name}, row {similar[0] + 1}: there is data above the header in row {header_index + 1}. "
                "Put one header above all rows, or remove the rows above it."
            )

    def locate_columns(self, names: Sequence[str]) -> dict[str, int]:
        """Return the column index of each role that is present. An exact match wins over a normalized one."""
        indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            indices_by_key.setdefault(normalize_name(name), []).append(index)
        located = {}
        for role, choices in self.choices.items():
            choice = next((name for name in choices if normalize_name(name) in indices_by_key), choices[0])
            indices = indices_by_key.get(normalize_name(choice), [])
            indices = [index for index in indices if names[index] == choice] or indices
            if len(indices) == 1:
                located[role] = indices[0]
            elif indices or role in self.required:
                expected = " or ".join(map(repr, dict.fromkeys(choices)))
                problem = f"{len(indices)} columns that could be {choice!r}" if indices else f"no column {expected}"
                listed = ", ".join(repr(name[:60]) for name in names[:40] if name) + ", ..." * (len(names) > 40)
                raise InputError(
                    f"{self.source_name} has {problem}. Its columns are {listed or 'none'}. "
                    f"Give the exact name of one with {self.option or f'--data.{role}_column'}."
                )
        return located
