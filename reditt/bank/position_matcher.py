"""The paper's matcher: the mean cosine of the latents, over the positions that both sequences have."""

from functools import partial

import torch
from torch import Tensor

from reditt.bank.base import Bank, EncodedSequences
from reditt.bank.faiss_index import FaissIndex
from reditt.data.batch import Neighbours

MAX_COMPARED_POSITIONS = 256  # from the start of a sequence


class PositionBank(Bank):
    """The similarity is an inner product of flattened, zero-padded unit latents, once each key is divided by its
    number of shared positions. That number depends on the query's length, so each length has its own index.
    """

    def match(self, history: EncodedSequences, origins: Tensor, own_sequences: Tensor) -> Neighbours:
        k = self.spec.neighbour_count
        origin_positions = history.events.positions[origins]
        sequence_index = origins.new_full((len(origins), k), -1)
        similarity = self.latents.new_zeros(len(origins), k)
        positions = torch.arange(min(int(origin_positions.max()) + 1, MAX_COMPARED_POSITIONS), device=self.device)
        latents = self.gather_unit_latents(self.start_indices[:, None] + positions, positions < self.lengths[:, None])
        for query_length in (origin_positions.unique() + 1).tolist():
            (rows,) = torch.where(origin_positions == query_length - 1)
            # A process that reads continuations can only use sequences that are longer than the query.
            min_length = 1 if self.spec.continuation_length is None else query_length + 1
            (candidates,) = torch.where(self.lengths >= min_length)
            if not len(candidates):
                continue
            compared_count = min(query_length, MAX_COMPARED_POSITIONS)
            shared_counts = self.lengths[candidates, None].clamp(max=compared_count)
            index = FaissIndex(latents[candidates, :compared_count].flatten(1) / shared_counts)
            event_indices = (origins - origin_positions)[rows, None] + positions[:compared_count]
            queries = history.gather_unit_latents(event_indices, event_indices >= 0).flatten(1)
            result = index.search_filtered(queries, k, partial(_is_own_sequence, candidates, own_sequences[rows]))
            similarity[rows] = result.similarity
            sequence_index[rows] = candidates[result.key_index].masked_fill(result.key_index < 0, -1)
        return Neighbours(sequence_index, origin_positions[:, None].expand(-1, k), similarity)


def _is_own_sequence(candidates: Tensor, own_sequences: Tensor, rows: Tensor, key_index: Tensor) -> Tensor:
    return candidates[key_index] == own_sequences[rows, None]
