"""The style of all plots, the calibration panel, and how a figure is saved."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from common.atomic import atomic_file
from common.errors import InputError

# Okabe and Ito's colours, which colour-blind readers can tell apart.
HISTORY, FORECAST, TARGET, EVENT, OTHER = "#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7"
FORMATS = (".png", ".svg", ".pdf")
_STYLE: Any = {
    "text.parse_math": False,  # a label such as $x$ is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "date.converter": "concise",
    "figure.dpi": 150,
}


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure to draw on within the block. It changes neither pyplot nor the caller's style."""
    with mpl.rc_context(_STYLE):
        yield Figure((width, height), layout="constrained")


def truncate_label(label: object, max_length: int = 32) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= max_length else f"{text[: max_length * 2 // 3]}…{text[-(max_length // 3 - 1) :]}"


def validate_figure_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"A plot's name must end in {', '.join(FORMATS)}: {path}")


def save_figure(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    if path is not None:
        validate_figure_path(path)
        with atomic_file(path) as temporary_path, mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(temporary_path)
    return figure


def compute_ranks(samples: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the rank of each target value among its samples (..., n), from 0 to 1. Ties are broken at random."""
    below_count = (samples < target[..., None]).sum(-1)
    tie_count = np.isclose(samples, target[..., None], 1e-6, 0).sum(-1)
    ranks = (below_count + np.random.default_rng(0).random(target.shape) * (tie_count + 1)) / (samples.shape[-1] + 1)
    return ranks[~np.isnan(target)]


def draw_calibration(axes: Axes, ranks: Mapping[str, np.ndarray]) -> None:
    """Plot, for each level, the fraction of observed values at or below the forecast's quantile of that level."""
    levels = np.linspace(0.05, 0.95, 19)
    axes.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=1, label="calibrated")
    for (name, values), colour in zip(ranks.items(), (FORECAST, EVENT, OTHER), strict=False):
        if len(values):
            axes.plot(levels, [(values <= level).mean() for level in levels], ".-", color=colour, label=name)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="forecast quantile", ylabel="fraction of observed values below", aspect=1)
    axes.set_title("Calibration")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, columnspacing=1, handlelength=1.4)
