import hashlib
import json

import pytest

import reditt
from common.config import resolve_config
from reditt.data.splits import read_splits
from reditt.datasets import DATASETS
from reditt.datasets.sources import resolve_sources
from reditt.options import Config, DataOptions
from tests.support import SHORT_FIT_ARGUMENTS, make_event_log, run_command, serve_http

TAXI_REVISION = "31af59ee1ae184b5b7abbf0094099b1172d66e2a"


def build_hub_environment(url, tmp_path):
    directories = {name: str(tmp_path / name) for name in ("HF_HOME", "HF_HUB_CACHE")}
    return {**directories, "HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}


def test_download_happens_once_for_all_ranks(tmp_path):
    records = [
        {"seq_idx": index, "time_since_start": rows["time"].tolist(), "type_event": rows["type"].tolist()}
        for index, (_, rows) in enumerate(make_event_log(types=[0, 1]).groupby("sequence_id"))
    ]
    downloaded_paths = []

    def respond(method, path, _):
        if "/resolve/" not in path:
            return 404, {}, b""
        content = json.dumps(records if "train" in path else records[: 2 + ("dev" in path)]).encode()
        downloaded_paths.extend([path] * (method == "GET"))
        return 200, {"X-Repo-Commit": TAXI_REVISION, "ETag": hashlib.sha1(content).hexdigest()}, content

    with serve_http(respond) as url:
        arguments = "--out", tmp_path / "run", "--trainer.devices", 2, *SHORT_FIT_ARGUMENTS
        assert "750 events in 30 sequences" in run_command(
            "reditt", "fit", "taxi", *arguments, env=build_hub_environment(url, tmp_path)
        )
    assert downloaded_paths == [
        f"/datasets/easytpp/taxi/resolve/{TAXI_REVISION}/{split}.json" for split in ("train", "dev", "test")
    ]
    assert reditt.load(tmp_path / "run").otd_cost == 1


def test_failed_download_names_the_url(tmp_path):
    with serve_http(lambda *_: (404, {}, b"")) as url:
        output = run_command(
            "reditt",
            "fit",
            "retweet",
            "--out",
            tmp_path / "run",
            env=build_hub_environment(url, tmp_path),
            succeeds=False,
        )
    assert "https://huggingface.co/datasets/easytpp/retweet" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", sorted(set(DATASETS) - {"simulator"}))
def test_benchmark_sets_have_unit_otd_cost(name):
    assert resolve_config(Config, "reditt", (), {}, name).data.otd_cost == 1


def test_breakfast_is_split_by_person(tmp_path):
    for person in (3, 16, 30):
        for camera in ("cam01", "webcam01"):
            lines = [f"{10 * i + 1}-{10 * i + 10} action_{i} " for i in range(12)]
            (tmp_path / f"P{person:02}_{camera}_P{person:02}_tea.txt").write_text("\n".join(lines))
    options = DataOptions(root=str(tmp_path))
    splits = read_splits(resolve_sources("breakfast", options), options)
    logs = splits.train, splits.held_out["dev"].sequences, splits.held_out["test"].sequences
    assert [{name[:3] for name in log.id_strings} for log in logs] == [{"P30"}, {"P16"}, {"P03"}]
    assert splits.train.times[:3].tolist() == [1, 11, 21]


def test_multithumos_takes_a_class_from_each_file(tmp_path):
    for start, action in enumerate(("Run", "Jump")):
        lines = [f"video_{split}_{n:07} {start}.5 9.0" for split in ("validation", "test") for n in range(25)]
        (tmp_path / f"{action}.txt").write_text("\n".join(lines))
    (tmp_path / "README.txt").write_text("About these files.")
    options = DataOptions(root=str(tmp_path))
    test = read_splits(resolve_sources("multithumos", options), options).held_out["test"].sequences.to_frame()
    assert test.head(2).to_numpy().tolist() == [["video_test_0000000", 0.5, "Run"], ["video_test_0000000", 1.5, "Jump"]]
    with pytest.raises(reditt.InputError, match=r"--data\.root"):
        resolve_sources("multithumos", DataOptions())
