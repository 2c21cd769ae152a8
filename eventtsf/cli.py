"""The `eventtsf` command: a thin layer over the Python API."""

from collections.abc import Sequence
from typing import Any

import eventtsf
from common import cli
from common.commands import build_shared_commands, print_scores, validate_outputs, write_or_print_table
from common.errors import InputError
from common.logger import log_each_message_once
from eventtsf.options import Config, ReadingOptions

PREDICT_EXAMPLE = "SERIES.csv --events EVENTS.csv --horizon 48 --out forecast.csv"


def _parse_quantiles(text: str | None) -> dict[str, Any]:
    """Return the keyword `quantiles` if the option is set. Each method has its own default."""
    try:
        return {} if text is None else {"quantiles": [float(level) for level in text.strip("[]").split(",")]}
    except ValueError:
        raise InputError(
            f"--quantiles takes numbers with commas between them, as in 0.05,0.5,0.95, not '{text}'."
        ) from None


@cli.with_options(Config)
def fit(
    SERIES: str,
    *,
    events: str | None = None,
    out: str,
    config: Sequence[str] = (),
    overwrite: bool = False,
    resume: bool = False,
    evaluate: bool = False,
    from_: str | None = None,
    **settings: Any,
) -> None:
    """Fit a model on one or many series, and their events.

    Args:
        SERIES: A table of timestamps and values, or simulator.
        events: A table of start times and texts.
        from_: Start from this run's weights and settings, and train briefly on the newer data.
    """
    model = eventtsf.fit(
        SERIES, events, out=out, config=config, overwrite=overwrite, resume=resume, initial_run=from_, **settings
    )
    if evaluate:
        print_scores(model.evaluate(), "eventtsf", out, PREDICT_EXAMPLE)


@cli.with_options(ReadingOptions, "data")
def predict(
    RUN: str,
    SERIES: str,
    *,
    events: str | None = None,
    future: str | None = None,
    origin: str | None = None,
    horizon: int | None = None,
    quantiles: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    out: str | None = None,
    plot: str | None = None,
    series: list[str] | None = None,
    **reading_options: Any,
) -> None:
    """Forecast each series from its last value on.

    Args:
        SERIES: The history, with the columns of the fit.
        events: Past and future events.
        future: The known covariates and event columns ahead, unless they are in rows of SERIES with an empty value.
        origin: Forecast all series from this time, with the values before it.
        horizon: How many steps to forecast. By default as many as in the fit.
        quantiles: Levels such as 0.05,0.5,0.95. By default 0.1 to 0.9.
        samples: Return this many sample paths instead of quantiles.
        plot: A fan chart (.png, .svg or .pdf).
        series: The ids of the series in the chart. By default the first three.
    """
    validate_outputs(out, plot, SERIES, events, future)
    if series is not None and plot is None:
        raise InputError("--series picks the series of the chart, so it needs --plot.")
    model = eventtsf.load(RUN)
    shared: dict[str, Any] = {"future": future, "origin": origin, "seed": seed, **reading_options}
    with log_each_message_once():
        forecast = model.predict(SERIES, events, horizon, samples=samples, **_parse_quantiles(quantiles), **shared)
        write_or_print_table(forecast, out)
        if plot is not None:
            model.plot(SERIES, events, horizon, plot, series=series, **shared)


@cli.with_options(ReadingOptions, "data")
def what_if(
    RUN: str,
    SERIES: str,
    *,
    events: str | None = None,
    scenario: str | None = None,
    add: str | None = None,
    future: str | None = None,
    scenario_future: str | None = None,
    origin: str | None = None,
    horizon: int | None = None,
    quantiles: str | None = None,
    seed: int = 0,
    out: str | None = None,
    **reading_options: Any,
) -> None:
    """Show how other events or covariates change the forecast. An association, not a causal estimate.

    Args:
        SERIES: The history.
        events: The events as they are planned.
        scenario: A copy of that table with the changes. Every event that it lacks is removed.
        add: Events to add.
        future: The known covariates and event columns ahead, as they are planned.
        scenario_future: A copy of that table with the changes.
        origin: Forecast all series from this time, with the values before it.
        horizon: How many steps to forecast.
        quantiles: The levels of the effect's interval. By default 0.1,0.9.
    """
    validate_outputs(out, None, SERIES, events, scenario, add, future, scenario_future)
    keywords: dict[str, Any] = {"add": add, "future": future, "scenario_future": scenario_future, "origin": origin}
    keywords |= {"seed": seed, **_parse_quantiles(quantiles), **reading_options}
    write_or_print_table(eventtsf.load(RUN).what_if(SERIES, events, scenario, horizon, **keywords), out)


@cli.with_options(ReadingOptions, "data")
def evidence(
    RUN: str,
    SERIES: str,
    *,
    events: str | None = None,
    future: str | None = None,
    origin: str | None = None,
    horizon: int | None = None,
    out: str | None = None,
    **reading_options: Any,
) -> None:
    """List the similar past events of each event ahead, and what they did to the same series.

    Args:
        SERIES: The history.
        events: Past and future events.
        future: The event columns ahead.
        origin: Look ahead from this time, with the values before it.
        horizon: How many steps to look ahead. By default as many as in the fit.
    """
    validate_outputs(out, None, SERIES, events, future)
    model = eventtsf.load(RUN)
    write_or_print_table(model.evidence(SERIES, events, horizon, future=future, origin=origin, **reading_options), out)


@cli.with_options(ReadingOptions, "data")
def backtest(
    RUN: str,
    SERIES: str,
    *,
    events: str | None = None,
    origins: list[str],
    horizon: int | None = None,
    against: str | None = None,
    refit: bool = False,
    quantiles: str | None = None,
    seed: int = 0,
    out: str | None = None,
    scores: str | None = None,
    **reading_options: Any,
) -> None:
    """Forecast from past origins, and score the forecasts beside the baselines and your own.

    Args:
        SERIES: The values before and after the origins, with the columns of the fit.
        events: The events of that time.
        origins: The first forecast time of each forecast, with spaces or commas between them.
        horizon: How many steps to forecast. By default as many as in the fit.
        against: Your own forecasts: series_id, origin, timestamp, and mean or quantiles such as q0.1.
        refit: Fit anew at each origin, with the run's settings. Needed for origins that the run has seen.
        quantiles: The levels in --out. By default 0.1 to 0.9.
        out: A table for the forecasts beside the actual values.
        scores: A table for the scores in all, by origin, by series and by lead.
    """
    import pandas as pd

    validate_outputs(out, None, SERIES, events, against)
    validate_outputs(scores, None, SERIES, events, against, out)
    origin_list = [origin.strip() for argument in origins for origin in argument.split(",")]
    keywords: dict[str, Any] = {"seed": seed, **_parse_quantiles(quantiles), **reading_options}
    result = eventtsf.load(RUN).backtest(SERIES, events, origin_list, horizon, against=against, refit=refit, **keywords)
    for table in (result.by_origin, result.scores) if len(origin_list) > 1 else (result.scores,):
        print(table.to_string(index=False, float_format="{:.4g}".format, max_rows=60), end="\n\n")
    if out is not None:
        write_or_print_table(result.forecasts, out)
    if scores is not None:
        tables = [result.scores, result.by_origin, result.by_series.convert_dtypes(), result.by_lead.convert_dtypes()]
        table = pd.concat(tables, ignore_index=True)
        write_or_print_table(table[["origin", "series_id", "lead", *result.scores.columns]], scores)


def main() -> None:
    evaluate, *others = build_shared_commands(eventtsf, PREDICT_EXAMPLE)
    cli.run_program("eventtsf", eventtsf.__doc__ or "", [fit, evaluate, predict, what_if, evidence, backtest, *others])
