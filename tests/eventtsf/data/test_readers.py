"""Tables through `fit` and `predict`, in Python and on the command line."""

import numpy as np
import pandas as pd
import pytest

import eventtsf
from tests.eventtsf.data.reading import make_opening_hours, make_table
from tests.eventtsf.support import build_module, train_model
from tests.support import SHORT_FIT_ARGUMENTS, fit_eventtsf, make_series_table, make_vector_events


def test_empty_future_rows_and_exact_repeats_change_nothing(small_eventtsf):
    history = make_series_table()
    padded = pd.concat([history, history[5:9], make_series_table(30, start="2024-03-01").assign(value=np.nan)])
    pd.testing.assert_frame_equal(small_eventtsf.predict(padded), small_eventtsf.predict(history))
    with pytest.raises(eventtsf.InputError, match="2024-01-01 05:00:00 occurs more than once"):
        small_eventtsf.predict(pd.concat([history, history[5:6].assign(value=0.0)]))


def test_zone_in_one_table_is_refused(small_eventtsf):
    events = make_vector_events().drop(columns="end")
    events["start"] += pd.Timedelta(hours=9)  # a date needs no zone
    with pytest.raises(eventtsf.InputError, match="have a time zone, but the series has not"):
        small_eventtsf.predict(make_series_table(), events.assign(start=events["start"].dt.tz_localize("UTC")))
    with pytest.raises(eventtsf.InputError, match="have no time zone, but the series has"):
        small_eventtsf.predict(make_series_table(tz="UTC"), events)


def test_omitted_events_are_stated(small_eventtsf, capsys):
    forecast = small_eventtsf.predict(make_series_table())
    assert "a forecast for no events" in capsys.readouterr().err
    pd.testing.assert_frame_equal(forecast, small_eventtsf.predict(make_series_table(), make_vector_events()[:0]))


def test_date_outlier_leaves_no_run_directory(tmp_path):
    series = make_series_table(freq="s")
    series.loc[3, "timestamp"] = pd.Timestamp("1970-01-01")
    with pytest.raises(eventtsf.InputError, match="after 1970-01-01"):
        fit_eventtsf(series, None, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_paper_layout_gives_embeddings(tmp_path):
    series = make_series_table()
    vectors = np.random.default_rng(0).normal(size=(60, 128)).round(3).repeat(24, 0)
    table = {"date": series["timestamp"], "OT": series["value"], "embedding": list(map(str, vectors.tolist()))}
    pd.DataFrame(table).to_csv(file := tmp_path / "paper.csv", index=False)
    model = fit_eventtsf(file, None, tmp_path / "run", config="traffic_public")
    assert (model.model.text_pca.encoder, len(model.model.text_pca.center)) == ("own vectors", 128)
    assert len(model.predict(file)) == 192


def test_export_with_own_names_gives_same_forecast(small_eventtsf, tmp_path, run_cli):
    series, events = make_series_table(), make_vector_events()
    export = {"sep": ";", "decimal": ",", "index": False, "date_format": "%d.%m.%Y %H:%M", "encoding": "cp1252"}
    series[::-1].set_axis(["Datum", "Stück"], axis=1).to_csv(tmp_path / "s.csv", **export)
    events.rename(columns={"start": "Beginn"}).to_csv(tmp_path / "e.csv", **export)
    tables = tmp_path / "s.csv", "--events", tmp_path / "e.csv"
    names = "--data.timestamp_column", "Datum", "--data.value_column", "Stück", "--data.start_column", "Beginn"
    output = run_cli("eventtsf", "fit", *tables, "--out", tmp_path / "run", *names, *SHORT_FIT_ARGUMENTS)
    assert "1,440 values in 1 series, one every hour" in output
    run_cli("eventtsf", "predict", tmp_path / "run", *tables, "--horizon", 30, "--out", tmp_path / "f.csv")
    forecast = pd.read_csv(tmp_path / "f.csv", parse_dates=["timestamp"])
    pd.testing.assert_frame_equal(forecast, small_eventtsf.predict(series, events, 30), check_dtype=False)


def test_one_workbook_holds_both_tables(small_eventtsf, tmp_path):
    history, events = make_series_table(200).round({"value": 3}), make_vector_events()
    with pd.ExcelWriter(file := tmp_path / "book.xlsx") as book:
        for sheet, table in {"Old": history[:99], "Sales": history, "Draft": events[:1], "Plan": events}.items():
            table.to_excel(book, sheet_name=sheet, index=False)
    forecast = small_eventtsf.predict(file, file, data={"sheet": "Sales", "events_sheet": "Plan"})
    np.testing.assert_allclose(forecast["mean"], small_eventtsf.predict(history, events)["mean"])


@pytest.mark.parametrize(
    ("alias", "count"), [("C", 120), ("bh", 400), ("W", 120), ("BME", 120), ("BQS", 60), ("SME", 120), ("YS", 60)]
)
def test_each_grid_trains(alias, count):
    offset = pd.offsets.CustomBusinessDay(weekmask="Sat Sun") if alias == "C" else alias
    table = make_series_table(count, offset, "1960-01-01", period=12)
    module, datamodule = build_module(table.drop(index=7))
    train_model(module.model, datamodule, step_count=1)
    assert module.model.compute_loss(datamodule.build_dev_batches()[0]).isfinite()


def test_closed_hours_are_not_forecast(tmp_path):
    history = make_opening_hours().assign(value=70.0)
    model = fit_eventtsf(history, None, tmp_path)
    forecast = model.predict(history[-5:], horizon=63)
    assert forecast["timestamp"].tolist() == make_opening_hours(67)["timestamp"][-63:].tolist()
    assert forecast["mean"].sum() == pytest.approx(7 * 9 * 70)
    assert model.evaluate(max_cases=2)["eventtsf"]["mae"] == pytest.approx(0)

    past_event = pd.DataFrame({"start": ["2024-06-03"], "text": "Sale"})
    assert model.predict(history, past_event, 9)["mean"].tolist() == pytest.approx([70] * 9)
    with pytest.raises(eventtsf.InputError, match="trained without events"):
        model.predict(history, past_event.assign(start="2024-08-01"))


def test_command_line_states_and_stores_readings(tmp_path, run_cli):
    days = pd.date_range("2023-01-02", periods=7 * 60)
    sales = make_table(days, 1.0, note="x", promo=days.day == 1, price=2.5).rename(columns={"value": "north"})
    pd.concat([sales] * 5).drop(columns="note").to_csv(tmp_path / "sales.csv", index=False)
    events = pd.DataFrame(
        {"start": ["2023-03-13", "2023-05-01"], "until": ["2023-03-13", "2023-05-02"], "text": "Sale"}
    )
    events.assign(owner="Kim").to_csv(tmp_path / "events.csv", index=False)
    fit = ["eventtsf", "fit", tmp_path / "sales.csv", "--events", tmp_path / "events.csv", "--out", tmp_path / "run"]
    fit += [*SHORT_FIT_ARGUMENTS, "--model.events", "times", "--data.holidays", "NO", "--data.event_columns", "promo"]
    fit += ["--data.past_covariates", "price"]
    for arguments in (
        ["--data.wide", "true"],
        ["--data.aggregate", "sum", "--data.frequency", "W"],
        ["--data.end_column", "until"],
    ):
        assert arguments[0] in run_cli(*fit, succeeds=False)
        fit += arguments
    summary = run_cli(*fit)
    assert "60 values in 1 series, one every week on its last day" in summary
    assert "An end date is the last day of its event" in summary
    assert "A step is the sum of its rows, and 0 without any" in summary
    assert "unused columns 'owner'" in summary

    events[1:].to_csv(tmp_path / "events.csv", index=False)  # alone, this row is ambiguous
    tables = tmp_path / "sales.csv", "--events", tmp_path / "events.csv"
    run_cli("eventtsf", "predict", tmp_path / "run", *tables, "--horizon", 2, "--out", tmp_path / "forecast.csv")
    forecast = pd.read_csv(tmp_path / "forecast.csv", parse_dates=["timestamp"])
    assert forecast["series_id"].tolist() == ["north"] * 2
    assert forecast["timestamp"].tolist() == pd.date_range("2024-03-03", periods=2, freq="W").tolist()
    assert forecast["mean"].tolist() == pytest.approx([35, 35], rel=0.1)
