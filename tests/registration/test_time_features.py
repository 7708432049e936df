"""A model that takes dates gets dates, from tables and from events."""

import json

import numpy as np
import pandas as pd
import pytest

import skewlight
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder


def by_local_hour(rows):
    """A model that fails unless `day` holds dates, and is wrong unless `when` keeps its zone."""
    hour = pd.to_datetime(rows["when"]).dt.hour
    weekday = rows["day"].map(lambda day: day.weekday())
    return rows["amount"] * hour + weekday


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_keep_their_type(tmp_path, zone):
    random = np.random.default_rng(0)
    times = pd.Series(pd.date_range("2025-01-01", periods=200, freq="7h", tz=zone))
    table = pd.DataFrame({"amount": random.normal(size=200), "when": times, "day": times.dt.date})
    table.to_parquet(tmp_path / "training.parquet")
    table.to_csv(tmp_path / "rows.csv", index=False)
    skewlight.register(f"{__name__}:by_local_hour", tmp_path / "training.parquet", tmp_path / "b")
    bundle = skewlight.load(tmp_path / "b")

    as_text = table.astype({"when": str, "day": str})
    as_epochs = as_text.assign(when=times.dt.as_unit("ms").astype("int64"))
    sources = [table, tmp_path / "rows.csv"]
    for spelled in (as_text, as_epochs):
        events = [
            json.dumps({"id": 1, "features": row, "prediction": 0.0}).encode()
            for row in spelled.to_dict("records")
        ]
        decoder = EventDecoder(bundle.schema.features, bundle.output)
        decoded, _ = decoder.decode(list(map(open_envelope, events)), np.zeros(200))
        sources.append(decoded.rows)
    for source in sources:
        assert bundle.predict(source) == pytest.approx(by_local_hour(table).to_numpy())
