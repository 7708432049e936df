"""The demo's story: a model is trained and served, and its inputs change twice."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skewlight.demo import flights
from skewlight.demo.folder import EVENTS_FILE, MODEL_FILE, TRAINING_FILE
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import logit

#: Where each change begins and ends, as shares of the replayed flights.
_HARMLESS_STRETCH = (0.3, 0.5)
_HARMFUL_STRETCH = (0.7, 1.0)
_FLAGGED_SHARE = 0.025


@dataclass(frozen=True)
class Scenario:
    training_flights: int
    replayed_flights: int
    #: The probability of cancellation from which a flight is flagged.
    threshold: float
    #: The number that matters least to the model. It is missing at LGA in `harmless_events`.
    harmless_feature: str
    harmless_events: range
    #: How far losing that number everywhere moves the output, in standard deviations.
    harmless_effect: float
    #: The events in which humidity is a fraction instead of a percentage.
    harmful_events: range


def write_scenario(folder: Path, progress: Callable[[str, float | None], None]) -> Scenario:
    """Write the model, its training table and its server's log into the folder."""
    progress("Training a cancellation model on the even weeks of 2013", None)
    training, live = flights.split_flights()
    # The last two days belong to the first week of 2014.
    live = live[live["time"].dt.isocalendar().year == 2013].reset_index(drop=True)
    model = flights.train_network(training, training[flights.LABEL])
    model.save(folder / MODEL_FILE)
    training.drop(columns="outcome").to_parquet(folder / TRAINING_FILE)

    progress("Replaying the odd weeks as its predictions", None)
    sample = training.iloc[::8]
    sample_predictions = flights.serve(model, sample)
    effects = _effects_of_missing(model, sample, logit(sample_predictions))
    harmless_feature = min(effects, key=effects.__getitem__)
    harmless_events = _events_in(len(live), _HARMLESS_STRETCH)
    harmful_events = _events_in(len(live), _HARMFUL_STRETCH)
    is_harmless = live.index.isin(harmless_events) & (live["origin"] == "LGA")
    live.loc[is_harmless, harmless_feature] = np.nan
    live.loc[harmful_events, "humid"] /= 100
    predictions = flights.serve(model, live)
    with (folder / EVENTS_FILE).open("wb") as file:
        flights.write_events(file, live[flights.FEATURES], predictions, live["time"], "flight-")
    return Scenario(
        training_flights=len(training),
        replayed_flights=len(live),
        threshold=round(float(np.quantile(sample_predictions, 1 - _FLAGGED_SHARE)), 3),
        harmless_feature=harmless_feature,
        harmless_events=harmless_events,
        harmless_effect=effects[harmless_feature],
        harmful_events=harmful_events,
    )


def _effects_of_missing(model: Any, sample: pd.DataFrame, logits: Array) -> dict[str, float]:
    """Return how far losing each number moves the logits on average, in standard deviations."""
    effects = {}
    for name in flights.NUMBERS:
        logits_without = logit(flights.serve(model, sample.assign(**{name: np.nan})))
        effects[name] = np.abs(logits_without - logits).mean() / logits.std()
    return effects


def _events_in(event_count: int, stretch: tuple[float, float]) -> range:
    return range(int(event_count * stretch[0]), int(event_count * stretch[1]))
