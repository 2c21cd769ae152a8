import numpy as np
import pytest

from eventtsf.data.covariate_encoder import ColumnEncoder
from eventtsf.data.covariates import CovariateColumn


def test_categories_are_matched_by_name():
    column = CovariateColumn("weather", ("sun", "rain", "only in the test split"))
    encoder = ColumnEncoder.fit(column, np.array([0, 1, 1, np.nan]), np.zeros(4, int))
    later = CovariateColumn("weather", ("snow", "sun", "rain"))
    assert encoder.encode(later, np.array([0, 1, 2, np.nan])).tolist() == [[0, 0], [0, 1], [1, 0], [0, 0]]


def test_missing_number_is_mean_with_flag():
    column = CovariateColumn("price", None)
    encoder = ColumnEncoder.fit(column, np.array([1, 3, np.nan]), np.zeros(3, int))
    assert encoder.encode(column, np.array([4, np.nan])).tolist() == [[2, 0], [0, 1]]


def test_prices_of_different_magnitudes_are_compared_by_ratio():
    column = CovariateColumn("price", None)
    encoder = ColumnEncoder.fit(column, np.array([1.0, 2, 100, 200]), np.array([0, 0, 1, 1]))
    cheap, expensive = np.diff(encoder.encode(column, np.array([[1.0, 2], [100, 200]]))[..., 0])
    assert cheap == pytest.approx(expensive)
