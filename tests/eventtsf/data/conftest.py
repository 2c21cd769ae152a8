from itertools import count

import pytest


@pytest.fixture(params=["csv", "frame"])
def to_source(request, tmp_path):
    """Passes a DataFrame on as it is, or as a CSV file, in which a column of midnights becomes bare dates."""
    numbers = count()

    def convert_frame(frame):
        if request.param == "frame":
            return frame
        path = tmp_path / f"table{next(numbers)}.csv"
        frame.to_csv(path, index=False)
        return path

    return convert_frame
