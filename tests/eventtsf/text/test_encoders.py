import json
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import eventtsf
from eventtsf.options import DataOptions
from eventtsf.text import encoders
from eventtsf.text.embedding_cache import embed_texts
from eventtsf.text.encoders import PINNED_REVISIONS, resolve_encoder
from tests.support import fit_eventtsf, make_series_table, make_vector_events, run_command, serve_http

OPENAI_MODEL = "openai/text-embedding-3-small"
CPU = torch.device("cpu")


def compute_mock_embedding(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=6).tolist()


@dataclass
class MockOpenAI:
    """Enforces OpenAI's limits, and first responds with each of `error_statuses`."""

    requests: list = field(default_factory=list)
    error_statuses: list = field(default_factory=list)

    def respond(self, method, path, body):
        headers = {"Content-Type": "application/json", "retry-after-ms": 1}
        request = json.loads(body)
        texts = request["input"]
        sizes = [len(text.encode()) for text in texts]
        is_valid = len(texts) <= 2048 and sum(sizes) <= 300_000 and 0 < min(sizes) <= max(sizes) <= 8192
        if self.error_statuses or not is_valid or path != "/v1/embeddings":
            status = self.error_statuses.pop() if self.error_statuses else 400
            return status, headers, b'{"error": {"message": "refused"}}'
        self.requests.append(request)
        data = [{"index": index, "embedding": compute_mock_embedding(text)} for index, text in enumerate(texts)]
        return 200, headers, json.dumps({"data": data[::-1]}).encode()


@contextmanager
def serve_openai(monkeypatch):
    server = MockOpenAI()
    with serve_http(server.respond) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


@pytest.fixture
def openai(monkeypatch, tmp_path):
    monkeypatch.setenv("EVENTTSF_CACHE", str(tmp_path / "cache"))
    with serve_openai(monkeypatch) as server:
        yield server


def test_openai_requests_are_bounded_retried_and_cached(openai):
    openai.error_statuses += [429, 500]
    short_texts = [f"text {index}" for index in range(2100)]
    texts = short_texts + [f"{index} " + "é" * 20_000 for index in range(50)]
    encoder = resolve_encoder(OPENAI_MODEL)
    vectors = embed_texts(texts, encoder, CPU)
    np.testing.assert_allclose(vectors[:2100], list(map(compute_mock_embedding, short_texts)), rtol=1e-6)
    assert [request["model"] for request in openai.requests] == ["text-embedding-3-small"] * 3
    np.testing.assert_array_equal(embed_texts(texts[::-1], encoder, CPU), vectors[::-1])
    assert len(openai.requests) == 3


def test_openai_error_becomes_input_error(openai):
    openai.error_statuses.append(401)
    with pytest.raises(eventtsf.InputError, match="OpenAI did not embed"):
        embed_texts(["text"], resolve_encoder(OPENAI_MODEL), CPU)


def test_cache_key_includes_base_url(openai, monkeypatch):
    embed_texts(["text"], resolve_encoder(OPENAI_MODEL), CPU)
    with serve_openai(monkeypatch) as other_server:
        embed_texts(["text"], resolve_encoder(OPENAI_MODEL), CPU)
    assert len(openai.requests) == len(other_server.requests) == 1


def test_run_embeds_new_texts_with_its_encoder(openai, tmp_path):
    events = make_vector_events().drop(columns="embedding")
    fit_eventtsf(make_series_table(), events, tmp_path / "run", data={"encoder": OPENAI_MODEL})
    events.loc[20, "text"] = "something new"
    eventtsf.load(tmp_path / "run").predict(make_series_table(), events)
    assert openai.requests[-1]["input"] == ["something new"]


def test_default_encoder_is_local_and_preserves_random_state(openai):
    encoders._load_model.cache_clear()
    random_state = torch.get_rng_state()
    sale, offer, storm = embed_texts(
        ["Big sale", "Cheap offers", "Thunderstorm"], resolve_encoder(DataOptions.encoder), CPU
    )
    assert sale @ offer > sale @ storm
    assert not openai.requests
    assert torch.get_rng_state().equal(random_state)


def test_run_records_revision(trained_eventtsf):
    assert trained_eventtsf.model.text_pca.revision == PINNED_REVISIONS[DataOptions.encoder]


def test_changed_model_gets_new_vectors_and_is_refused_for_old_revision(tmp_path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(DataOptions.encoder, revision=PINNED_REVISIONS[DataOptions.encoder], device="cpu")
    directory = str(tmp_path / "encoder")
    model.save(directory, create_model_card=False)
    original = resolve_encoder(directory)
    vectors = embed_texts(["Big sale"], original, CPU)
    next(model.parameters()).data.neg_()
    model.save(str(tmp_path / "changed"), create_model_card=False)
    (tmp_path / "changed" / "model.safetensors").replace(tmp_path / "encoder" / "model.safetensors")
    assert not np.allclose(embed_texts(["Big sale"], resolve_encoder(directory), CPU), vectors)
    encoders._load_model.cache_clear()
    with pytest.raises(eventtsf.InputError, match="has changed since the fit"):
        embed_texts(["Storm"], resolve_encoder(directory, original.revision), CPU)


def test_prediction_imports_neither_encoder_nor_lightning(trained_eventtsf, tmp_path):
    make_series_table().to_csv(tmp_path / "series.csv")
    (tmp_path / "events.csv").write_text("start,text\n2024-03-02,Big discount sale\n")
    arguments = trained_eventtsf.run.path, tmp_path / "series.csv", "--events", tmp_path / "events.csv"
    imported = run_command("eventtsf", "predict", *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).split()
    assert "torch" in imported
    assert not {"sentence_transformers", "lightning", "wandb", "matplotlib"} & set(imported)
