"""The retrieved references behind a forecast, as a table."""

import numpy as np
import pandas as pd

from reditt.data.sequences import Sequences
from reditt.model.reditt import ReDiTT


def build_evidence_table(model: ReDiTT, history: Sequences, horizon: int) -> pd.DataFrame:
    """Return one row for each sequence, each of its references, and each of that reference's next `horizon` events."""
    query = model.bank.search(model.encode_sequences(history), history.last_event_indices)
    stored = query.bank.sequences
    sequence_index = query.neighbours.sequence_index.numpy(force=True)
    position = query.neighbours.position.numpy(force=True)
    lengths = np.where(sequence_index >= 0, stored.lengths[sequence_index], 0)
    rows, ranks, steps = np.nonzero(position[..., None] + 1 + np.arange(horizon) < lengths[..., None])
    references = sequence_index[rows, ranks]
    matched_events = stored.offsets[references] + position[rows, ranks]
    following_events = matched_events + steps + 1
    columns = {
        "sequence_id": history.ids[rows],
        "rank": ranks + 1,
        "reference_id": stored.ids[references],
        "similarity": query.neighbours.similarity.numpy(force=True)[rows, ranks].astype(float),
        "matched_time": stored.compute_times(matched_events),
        "step": steps + 1,
        "time": stored.compute_times(following_events),
        "type": stored.labels[stored.types[following_events]],
    }
    return pd.DataFrame(columns)
