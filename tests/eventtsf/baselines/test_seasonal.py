import numpy as np

from eventtsf import SeriesDataModule
from eventtsf.baselines import BASELINES
from eventtsf.data.batch import Origins
from tests.support import make_series_table


def test_samples_are_same_weekday_of_earlier_weeks():
    values = np.arange(100.0)
    values[73] = np.nan
    series = SeriesDataModule(make_series_table(100, "D").assign(value=values)).dataset.series
    origins = Origins(np.array([0]), np.array([80]))
    (samples,) = BASELINES["seasonal"](series, origins, 9)
    assert samples[1].tolist() == list(range(25, 80, 7))
    (latest,) = BASELINES["seasonal_naive"](series, origins, 9)
    assert latest[:, 0].tolist() == [66, 74, 75, 76, 77, 78, 79, 66, 74]
