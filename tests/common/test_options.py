import pytest

from common.options import TrainerOptions


@pytest.mark.parametrize(("batches_per_pass", "expected"), [(2, 10), (40, 40), (100, 100), (3199, 200), (10**7, 250)])
def test_default_epoch_grows_with_data(batches_per_pass, expected):
    assert TrainerOptions().count_epoch_steps(batches_per_pass) == expected


def test_epoch_steps_is_a_limit():
    assert TrainerOptions(epoch_steps=30).count_epoch_steps(10**7) == 30
    assert TrainerOptions(epoch_steps=3000).count_epoch_steps(500) == 500
