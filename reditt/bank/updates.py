"""Changes to the sequences of a bank. Each raises InputError rather than lose data."""

import pandas as pd

from common.errors import InputError
from reditt.data.sequences import Sequences


def add_sequences(stored: Sequences, added: Sequences, *, replace: bool) -> Sequences:
    if (added.zone is None) != (stored.zone is None):
        raise InputError("The bank and the new sequences must both have a time zone, or neither.")
    is_replaced = pd.Index(stored.id_strings).isin(added.id_strings)
    if is_replaced.any() and not replace:
        raise InputError(
            f"The bank already has the sequence '{stored.id_strings[is_replaced.argmax()]}'. Use other ids, "
            "or pass --replace to overwrite the stored sequences."
        )
    return Sequences.merge(stored.select_sequences(~is_replaced), added)


def remove_sequences(stored: Sequences, ids: set[str]) -> Sequences:
    if missing_ids := sorted(ids - set(stored.id_strings)):
        raise InputError(f"The bank has no sequence '{missing_ids[0]}'. Nothing was removed.")
    if len(ids) == len(stored):
        raise InputError("That would empty the bank. Add the new sequences first.")
    return stored.select_sequences(~pd.Index(stored.id_strings).isin(ids))
