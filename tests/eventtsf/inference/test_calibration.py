import numpy as np
import pytest
import torch
from scipy import stats

from eventtsf.inference.calibration import calibrate_head, compute_scale_factor, compute_scale_growth
from tests.eventtsf.support import build_module
from tests.support import make_series_table


@pytest.mark.parametrize(("target_std", "expected"), [(0.25, 0.75), (1, 1.05), (2, 1.05 * 2**0.5), (100, 2)])
def test_scale_factor_is_bounded_power_of_deviation_ratio(target_std, expected):
    paths = np.tile(stats.norm.ppf((np.arange(200) + 0.5) / 200), (4000, 1))
    targets = np.random.default_rng(0).normal(0, target_std, 4000)
    targets[::10] = np.nan
    assert compute_scale_factor(paths, targets) == pytest.approx(expected, abs=0.05)


def calibrate_untrained_head(*, shift, log_scale):
    """An untrained head predicts the seasonal mean, and its output bias sets a known error."""
    module, datamodule = build_module(
        make_series_table(), data={"horizon": 24}, calibration_windows=12, recursive=True, members=1
    )
    head = module.model.head
    head.mlp.output_projection.bias.data = torch.tensor([shift, log_scale])
    calibrate_head(module.model.eval(), datamodule.get_windows("dev"))
    return head


def test_calibration_widens_only_narrow_intervals():
    assert calibrate_untrained_head(shift=0.0, log_scale=0.0).scale_factor == pytest.approx(0.75)
    assert calibrate_untrained_head(shift=0.0, log_scale=-4.0).scale_factor == 2


def test_calibration_shrinks_spurious_shift():
    assert calibrate_untrained_head(shift=1.0, log_scale=0.0).shrinkage_factor == pytest.approx(0.4)


def test_calibration_keeps_correct_shift():
    series = make_series_table()
    series.loc[24 * 48 :, "value"] += 14  # one standard deviation, from the start of the dev split
    module, datamodule = build_module(series, data={"horizon": 24}, calibration_windows=12, recursive=True, members=1)
    module.model.head.mlp.output_projection.bias.data[0] = 0.8
    module.calibrate(datamodule)
    assert module.model.head.shrinkage_factor == 1


def test_calibration_favors_accurate_members():
    module, datamodule = build_module(make_series_table(), data={"horizon": 24}, calibration_windows=12, members=3)
    module.model.head.mlp.output_projection.bias.data = torch.tensor([1.0, -2, 0, -2, 1, -2])
    module.calibrate(datamodule)
    assert module.model.head.member_logits.softmax(0)[1] > 0.9


@pytest.mark.parametrize(("exponent", "expected"), [(0, 0), (0.3, 0.3), (1, 0.5)])
def test_scale_growth_is_exponent_of_lead(exponent, expected):
    paths = np.arange(1, 101)[:, None] ** exponent * np.random.default_rng(0).normal(size=(20, 100, 200))
    assert compute_scale_growth(paths) == pytest.approx(expected, abs=0.05)
