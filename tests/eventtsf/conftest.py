import pytest

import eventtsf
from tests.conftest import fit_once
from tests.eventtsf.stores import DATA_OPTIONS, simulate_stores
from tests.support import fit_eventtsf


@pytest.fixture(scope="session")
def stores():
    return simulate_stores()


@pytest.fixture(scope="session")
def store_model(shared_directory, stores):
    """Fitted on all values before ORIGIN."""
    settings = {
        "data": {**DATA_OPTIONS, "test_fraction": 0},
        "model": {"members": 2, "samples": 50},
        "trainer": {"max_epochs": 8, "epoch_steps": 40, "min_epoch_steps": 40, "learning_rate": 0.008},
    }
    return fit_once(
        shared_directory / "store_model",
        eventtsf,
        lambda out: fit_eventtsf(stores.history, stores.events, out, **settings),
    )
