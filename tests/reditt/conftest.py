import pytest

import reditt
from tests.conftest import fit_once
from tests.reditt.builders import TICKET_ATTRIBUTES, TICKETS_END, make_purchase_log, make_ticket_log
from tests.support import fit_reditt

SETTINGS = {"trainer": {"max_epochs": 15, "learning_rate": 0.01}, "model": {"batch_events": 512}}


@pytest.fixture(scope="session")
def purchase_forecaster(shared_directory):
    def fit(out):
        fit_reditt(make_purchase_log(2000), out, data={"test_fraction": 0}, **SETTINGS)

    return fit_once(shared_directory / "purchases", reditt, fit)


@pytest.fixture(scope="session")
def ticket_forecaster(shared_directory):
    def fit(out):
        fit_reditt(make_ticket_log(800), out, data={"observed_until": TICKETS_END, **TICKET_ATTRIBUTES}, **SETTINGS)

    return fit_once(shared_directory / "tickets", reditt, fit)
