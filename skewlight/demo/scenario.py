"""The demo's story: a model is trained and served, and meets a shift, a decay and a break.

Each of the three is injected here, and `INJECTIONS` tells the user so. All else is the real data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from skewlight.demo import flights
from skewlight.demo.folder import (
    EVENTS_FILE,
    LABELS_FILE,
    MODEL_FILE,
    TRAINING_FILE,
    VALIDATION_FILE,
)

#: Each flight goes to training, to validation, to the replay or to none, with these chances.
_SPLIT = (0.45, 0.05, 0.3, 0.2)
_FLAGGED_SHARE = 0.025
_ID_PREFIX = "flight-"
#: The weather records stop here.
_END = pd.Timestamp("2013-12-30", tz="UTC")
LABEL_DELAY = pd.Timedelta(days=60)

#: The shift begins, reaches its height, begins to fade, and is over at these times.
_SHIFT_TIMES = pd.to_datetime(["2013-02-01", "2013-03-15", "2013-04-20", "2013-05-20"], utc=True)
_LONG_MILES = 1_500
_WITHDRAWN_SHARE = 0.8
_DECAY_START = pd.Timestamp("2013-07-01", tz="UTC")
_STRIKING_CARRIER = "DL"
_STRUCK_SHARE = 0.1
_BREAK_START = pd.Timestamp("2013-12-01", tz="UTC")

INJECTIONS = (
    f"A shift. From {_SHIFT_TIMES[0]:%B} to {_SHIFT_TIMES[-1]:%B}, flights of over "
    f"{_LONG_MILES:,} miles are slowly thinned out, by up to {_WITHDRAWN_SHARE:.0%}, and come "
    "back. All data stay true.",
    f"A decay. From {_DECAY_START:%B}, {_STRUCK_SHARE:.0%} of the carrier {_STRIKING_CARRIER}'s "
    "flights get the label cancelled, as if it had a strike. No input shows that.",
    f"A break. From {_BREAK_START:%B}, humid is sent as a fraction instead of a percentage.",
)


@dataclass(frozen=True)
class Scenario:
    training_flights: int
    validation_flights: int
    replayed_flights: int
    #: The probability of cancellation from which a flight is flagged.
    threshold: float


def write_scenario(folder: Path, progress: Callable[[str, float | None], None]) -> Scenario:
    """Write the model, its tables, its server's log and the late labels into the folder."""
    progress("Training a cancellation model", None)
    random = np.random.default_rng(0)
    year = flights.read_flights().drop(columns="outcome")
    year = year[year["time"] < _END]
    parts = random.choice(len(_SPLIT), len(year), p=_SPLIT)
    training, validation, live = (year[parts == part] for part in range(3))
    model = flights.train_network(training, training[flights.LABEL])
    model.save(folder / MODEL_FILE)
    training.to_parquet(folder / TRAINING_FILE, index=False)
    validation.to_parquet(folder / VALIDATION_FILE, index=False)

    progress("Serving other flights with it", None)
    live = _with_break(_with_decay(_with_shift(live, random), random))
    predictions = flights.serve(model, live)
    with (folder / EVENTS_FILE).open("wb") as file:
        flights.write_events(file, live[flights.FEATURES], predictions, live["time"], _ID_PREFIX)
    _labels_that_have_come(live).to_csv(folder / LABELS_FILE, index=False)
    threshold = np.quantile(flights.serve(model, validation), 1 - _FLAGGED_SHARE)
    return Scenario(len(training), len(validation), len(live), round(float(threshold), 3))


def _with_shift(live: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    days = (live["time"] - _SHIFT_TIMES[0]).dt.days
    heights = np.interp(days, (_SHIFT_TIMES - _SHIFT_TIMES[0]).days, [0, 1, 1, 0])
    is_drawn = random.random(len(live)) < _WITHDRAWN_SHARE * heights
    return live[~(is_drawn & (live["distance"] > _LONG_MILES))].reset_index(drop=True)


def _with_decay(live: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    is_exposed = (live["time"] >= _DECAY_START) & (live["carrier"] == _STRIKING_CARRIER)
    is_struck = is_exposed & (random.random(len(live)) < _STRUCK_SHARE)
    return live.assign(**{flights.LABEL: live[flights.LABEL].astype(bool) | is_struck})


def _with_break(live: pd.DataFrame) -> pd.DataFrame:
    return live.assign(humid=live["humid"].mask(live["time"] >= _BREAK_START, live["humid"] / 100))


def _labels_that_have_come(live: pd.DataFrame) -> pd.DataFrame:
    """Each label has the time at which it arrived."""
    known = live[live["time"] + LABEL_DELAY < _END]
    arrivals = np.asarray(known["time"] + LABEL_DELAY, "datetime64[s]")
    return pd.DataFrame(
        {
            "id": _ID_PREFIX + known.index.astype(str),
            "label": np.where(known[flights.LABEL], "cancelled", "flown"),
            "time": np.datetime_as_string(arrivals, timezone="UTC"),
        }
    )
