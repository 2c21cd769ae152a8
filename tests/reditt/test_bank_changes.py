import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import reditt
from reditt.datasets.simulator import Simulator
from tests.support import make_event_log, start_process, wait_for_process


def get_bank_ids(forecaster):
    return forecaster.model.bank.sequences.id_strings


def test_added_pattern_helps_until_removed(trained_reditt, copy_run):
    forecaster = copy_run(trained_reditt)
    simulator = Simulator(seed=1)
    added = simulator.generate_log(500, 60, seed=1)
    cases = simulator.generate_log(1500, 21, seed=2).groupby("sequence_id", sort=False)

    def compute_accuracy(forecaster):
        return np.mean(forecaster.next(cases.head(20))["type"].to_numpy() == cases["type"].last().to_numpy())

    initial_accuracy = compute_accuracy(forecaster)
    forecaster.add_to_bank(added)
    assert compute_accuracy(reditt.load(forecaster.run.path)) > initial_accuracy + 0.1
    forecaster.remove_from_bank(added["sequence_id"].unique())
    assert compute_accuracy(forecaster) == initial_accuracy


def test_lossy_changes_are_rejected(small_reditt, copy_run):
    forecaster = copy_run(small_reditt)
    ids = get_bank_ids(forecaster)
    duplicate = make_event_log(1).assign(sequence_id=ids[0])
    with pytest.raises(reditt.InputError, match="already has"):
        forecaster.add_to_bank(duplicate)
    with pytest.raises(reditt.InputError, match="no sequence 'absent'"):
        forecaster.remove_from_bank([ids[0], "absent"])
    with pytest.raises(reditt.InputError, match="empty the bank"):
        forecaster.remove_from_bank(ids)
    forecaster.add_to_bank(duplicate.head(5), replace=True)
    assert forecaster.model.bank.sequences.lengths.tolist() == [5] + [25] * (len(ids) - 1)


def test_four_threads_keep_all_additions(small_reditt, copy_run):
    forecaster = copy_run(small_reditt)

    def add_and_predict(seed):
        log = make_event_log(1, seed=seed)
        forecaster.add_to_bank(log)
        return len(forecaster.predict(log, 3, samples=2))

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(add_and_predict, range(1, 5))) == [6] * 4
    expected = {*get_bank_ids(small_reditt), "u1-0", "u2-0", "u3-0", "u4-0"}
    assert set(get_bank_ids(forecaster)) == expected
    assert set(get_bank_ids(reditt.load(forecaster.run.path))) == expected


def test_concurrent_processes_keep_both_changes(small_reditt, copy_run, tmp_path):
    run = copy_run(small_reditt).run
    removed_id, *kept_ids = get_bank_ids(small_reditt)
    make_event_log(1, seed=1).to_csv(tmp_path / "added.csv", index=False)
    # Both processes load the original bank while this one holds the lock.
    with run.lock_for_writing():
        processes = [
            start_process("reditt", *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
            for arguments in (("bank-add", run.path, tmp_path / "added.csv"), ("bank-remove", run.path, removed_id))
        ]
        for process in processes:
            assert any(line.split()[-1:] == ["reditt.forecaster"] for line in process.stdout)
        time.sleep(1)
        assert set(get_bank_ids(reditt.load(run.path))) == {removed_id, *kept_ids}
    for process in processes:
        wait_for_process(process)
    assert set(get_bank_ids(reditt.load(run.path))) == {*kept_ids, "u1-0"}


def test_evidence_lists_the_stored_continuation(small_reditt):
    log = make_event_log()
    reference_id = get_bank_ids(small_reditt)[3]
    reference = log[log["sequence_id"] == reference_id]
    evidence = small_reditt.evidence(reference.head(10).assign(sequence_id="new"), horizon=3)
    best = evidence[evidence["rank"] == 1]
    assert best["reference_id"].tolist() == [reference_id] * 3
    assert best["similarity"].tolist() == pytest.approx([1] * 3, abs=1e-5)
    expected = reference[10:13].reset_index(drop=True)
    pd.testing.assert_frame_equal(best[["time", "type"]], expected[["time", "type"]])
    assert sorted(set(evidence["rank"])) == list(range(1, 8))
