import numpy as np
import pytest
import torch

from reditt.bank import faiss_index
from reditt.options import MAX_REFERENCE_LENGTH
from tests.reditt.builders import build_random_model, make_sequences


def make_ragged_sequences(seed):
    sequences = make_sequences(30, 12, seed=seed)
    lengths = np.random.default_rng(seed).integers(2, 13, len(sequences))
    return sequences.select_events(sequences.positions < lengths[sequences.sequence_indices])


def split_unit_latents(encoded):
    unit_latents = encoded.latents / encoded.latents.norm(dim=-1, keepdim=True)
    return np.split(unit_latents.numpy(), encoded.sequences.offsets[1:-1])


def search_last_events(model, sequences):
    return model.bank.search(model.encode_sequences(sequences), sequences.last_event_indices)


@pytest.mark.parametrize("flow", ["stream", "sequence"])
def test_position_similarity_is_the_masked_mean_cosine(flow):
    model = build_random_model(make_ragged_sequences(0), matcher="position", flow=flow, neighbours=5)
    query = search_last_events(model, make_ragged_sequences(1))
    for row, latents in enumerate(split_unit_latents(query.history)):
        cosines = {
            index: np.mean([a @ b for a, b in zip(latents, reference, strict=False)])
            for index, reference in enumerate(split_unit_latents(model.bank))
            if flow == "sequence" or len(reference) > len(latents)
        }
        expected = pytest.approx(sorted(cosines.values(), reverse=True)[:5], abs=1e-5)
        indices = query.neighbours.sequence_index[row]
        assert query.neighbours.similarity[row][indices >= 0].tolist() == expected
        assert [cosines[index] for index in indices.tolist() if index >= 0] == expected


def test_recent_similarity_is_the_weighted_cosine():
    model = build_random_model(make_ragged_sequences(0))
    query = search_last_events(model, make_ragged_sequences(1))
    weights = (0.4, 0.3, 0.2, 0.1)
    for latents, similarity in zip(split_unit_latents(query.history), query.neighbours.similarity, strict=True):
        cosines = [
            sum(weight * a @ b for weight, a, b in zip(weights, latents[::-1], reference[:end][::-1], strict=False))
            for reference in split_unit_latents(model.bank)
            for end in range(1, len(reference))
        ]
        assert similarity.tolist() == pytest.approx(sorted(cosines, reverse=True)[:7], abs=1e-5)


@pytest.mark.parametrize("matcher", ["recent", "position"])
def test_sequence_never_retrieves_itself(matcher):
    bank = build_random_model(make_ragged_sequences(0), matcher=matcher).bank
    indices = bank.search(bank, np.arange(bank.sequences.event_count)).neighbours.sequence_index.numpy()
    assert (indices >= 0).any()
    assert (indices != bank.sequences.sequence_indices[:, None]).all()


def test_single_sequence_retrieves_only_its_past():
    bank = build_random_model(make_sequences(1, 400)).bank
    origins = np.arange(400)
    neighbours = bank.search(bank, origins).neighbours
    assert (neighbours.sequence_index[100:] == 0).all()
    ends_before_origin = neighbours.position.numpy() + MAX_REFERENCE_LENGTH < origins[:, None]
    assert (ends_before_origin | (neighbours.sequence_index.numpy() < 0)).all()


def test_bank_smaller_than_k_is_padded():
    model = build_random_model(make_sequences(3, 20), matcher="position")
    neighbours = search_last_events(model, make_sequences(1, 5, seed=1)).neighbours
    assert sorted(neighbours.sequence_index[0].tolist()) == [-1] * 4 + [0, 1, 2]


def test_approximate_index_has_high_recall(monkeypatch):
    model = build_random_model(make_sequences(200, 50, seed=200))
    history = model.encode_sequences(make_sequences(4, 50, seed=4))
    exact = model.bank.search(history, np.arange(200)).neighbours
    assert not model.bank.get_partition()
    monkeypatch.setattr(faiss_index, "MAX_EXACT_KEYS", 1000)
    bank = model.build_bank(model.bank.sequences)
    approximate = bank.search(history, np.arange(200)).neighbours
    assert bank.get_partition()
    assert (approximate.similarity >= exact.similarity[:, -1:] - 1e-6).float().mean() > 0.9


@pytest.mark.skipif(faiss_index.faiss.get_num_gpus() > 0, reason="needs a FAISS without a GPU")
def test_cpu_fallback_warns_once(capsys):
    faiss_index._warn_once_about_cpu_search.cache_clear()
    for _ in range(2):
        _, device = faiss_index._move_index(faiss_index.faiss.IndexFlatIP(4), torch.device("cuda"))
        assert device.type == "cpu"
    assert capsys.readouterr().err.count("retrieval runs on the CPU") == 1
