import warnings

import numpy as np
import pytest
import torch

from reditt.bank import faiss_index as search
from reditt.storage import load_held_out
from tests.support import fit_eventtsf, fit_reditt, make_event_log, make_series_table, make_vector_events

pytestmark = pytest.mark.gpu
CUDA = {"trainer": {"accelerator": "cuda"}}


def assert_scores_agree(model):
    cpu, gpu = (type(model)(model.run.path, device).evaluate()[model.name] for device in ("cpu", "cuda"))
    assert gpu == pytest.approx(cpu, rel=0.03)


@pytest.mark.parametrize("config", [(), "position", "paper"])
def test_reditt_agrees_with_the_cpu(config, tmp_path):
    fitted, neighbours = fit_reditt(make_event_log(300), tmp_path, config=config, **CUDA), []
    log = load_held_out(fitted.run).splits["test"].sequences
    for device in ("cpu", "cuda"):
        model = type(fitted)(tmp_path, device).model
        neighbours.append(
            model.bank.search(model.encode_sequences(log), np.flatnonzero(log.positions == 12)).neighbours
        )
    assert neighbours[1].similarity.is_cuda
    torch.testing.assert_close(neighbours[1].similarity.cpu(), neighbours[0].similarity, atol=1e-4, rtol=0)
    assert (
        neighbours[1].sequence_index.cpu() == neighbours[0].sequence_index
    ).float().mean() > 0.95  # near ties may swap
    assert_scores_agree(fitted)


def test_eventtsf_agrees_with_the_cpu(tmp_path):
    assert_scores_agree(fit_eventtsf(make_series_table(), make_vector_events(), tmp_path, **CUDA))


@pytest.mark.parametrize("size", [1000, search.MAX_EXACT_KEYS + 1])
def test_index_is_on_the_gpu(size):
    keys = torch.nn.functional.normalize(torch.randn(size, 32, generator=torch.Generator().manual_seed(0))).cuda()
    index = search.FaissIndex(keys, search.compute_partition(keys) if search.needs_partition(size) else None)
    assert index.device.type == "cuda"
    assert torch.equal(index.search(keys[:50], 3)[1][:, 0], torch.arange(50, device="cuda"))


def count_synchronizations(function):
    """Return how often the host waits for the GPU, after a warm-up call."""
    function()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing CUDA operation" in str(warning.message) for warning in caught)


def test_reditt_sampler_does_not_synchronize(small_reditt):
    model, log = type(small_reditt)(small_reditt.run.path, "cuda"), make_event_log(seed=1)
    assert (
        count_synchronizations(lambda: model.predict(log, 40, samples=4))
        == count_synchronizations(lambda: model.predict(log, 4, samples=4))
        > 0
    )


def test_eventtsf_sampler_does_not_synchronize(small_eventtsf):
    model, tables = type(small_eventtsf)(small_eventtsf.run.path, "cuda"), (make_series_table(), make_vector_events())
    assert (
        count_synchronizations(lambda: model.predict(*tables, 240))
        == count_synchronizations(lambda: model.predict(*tables, 48))
        > 0
    )
