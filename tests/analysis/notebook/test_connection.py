"""`skewlight.connect` gives frames with real types, whose values are those that were sent."""

from datetime import date

import pandas as pd
import pytest

import skewlight
from harness.pipeline import Pipeline
from harness.running import audit_log
from skewlight.schema.errors import SkewlightError
from tests.support.models import payments
from tests.support.tables import predictions, read


def test_predictions_and_records_have_real_types(database, url, bundle, tmp_path):
    run = Pipeline(database, bundle, rate=0.3)
    table = predictions(100, step="1h").assign(label=pd.array([1, 0, None, None] * 25))
    table.to_parquet(tmp_path / "scores.parquet")
    read(run, tmp_path / "scores.parquet")
    run.explain_pending()
    run.settle()
    with skewlight.connect(url) as connection:
        stored = connection.predictions()
        pd.testing.assert_frame_equal(stored[list(table)], table)
        assert stored["decision"].equals((table["prediction"] >= 0.55).astype(int))
        day = connection.predictions(
            since=date(2026, 3, 2), until="2026-03-03", columns=["age", "customer"]
        )
        assert list(day["id"]) == list(table["id"][24:48])
        assert list(day)[-2:] == ["age", "customer"]
        assert "amount" not in day
        records = connection.records().set_index("id")
    sampled = table.set_index("id").loc[records.index]
    pd.testing.assert_frame_equal(records[list(sampled)], sampled)
    expected = {
        id: record["attributions"]["shop"] for (id, _), record in audit_log(database).items()
    }
    assert records["attribution_shop"].to_dict() == expected
    again = bundle.explain(records).to_frame()
    assert again["shop"].to_dict() == pytest.approx(expected, abs=1e-5)


def test_alerts_have_times_and_empty_frames_have_their_columns(run):
    connection = skewlight.connect(run.database.url.database)
    for frame in connection.predictions(), connection.records():
        assert frame.empty
        assert frame["amount"].dtype == float
        assert str(frame["time"].dtype) == "datetime64[us, UTC]"
    empty_types = connection.alerts().dtypes
    run.feed(payments(1_500, 2).assign(age=-300.0))
    alerts = connection.alerts()
    assert list(alerts["id"]) == [alert["id"] for alert in run.alerts()]
    assert alerts["raised"][0] == pd.Timestamp(run.alerts()[0]["raised"])
    assert alerts["resolved"].dtype == empty_types["resolved"] == "datetime64[us, UTC]"
    with pytest.raises(SkewlightError, match="no such model or version, but 'payments 1'"):
        connection.predictions("loans")
    connection.close()
