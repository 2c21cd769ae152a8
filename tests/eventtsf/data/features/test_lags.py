import torch

from eventtsf.data.features.lags import LagFeatures


def test_seasonal_mean_skips_missing_values_and_discounts_events():
    lag_features = LagFeatures(season_segments=7, season_count=8)
    values = lag_features.lags[:, None].float()
    output = lag_features(values, observed_mask=(values != 14).float(), event_mask=(values == 28).float())
    torch.testing.assert_close(output.seasonal_mean, torch.tensor([(7 + 21 + 0.2 * 28) / 2.2]))


def test_seasonal_mean_from_origin_repeats_last_seasons():
    values = torch.arange(56.0).view(1, 56, 1)
    output = LagFeatures(7, 8).compute_from_origin(values, torch.ones_like(values), torch.zeros_like(values), 9)
    expected = [(28 + 35 + 42 + 49) / 4 + day % 7 for day in range(9)]
    torch.testing.assert_close(output.seasonal_mean.flatten(), torch.tensor(expected))
