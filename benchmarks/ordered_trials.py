"""Random faults in a real stream: whether each one pages in time, with the right feature first."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from benchmarks import faults
from harness.count_replay import CountReplay, binned_events
from harness.pipeline import pipeline
from skewlight.stats.constants import BLOCK_EVENTS

#: Once a fault is in full force, it has this many events in which to page.
WINDOW_EVENTS = 2_000
RAMP_EVENTS = 10_000
ONSETS = ("step", "ramp", "from the start")
#: A step or a ramp comes after at least this many sound events.
_LEAD_EVENTS = 500
#: Some models hardly depend on their features, so the search for harmful faults has a limit.
_DRAWS_PER_FAULT = 20
#: Out of season a window may have a single rare decision. Flipping that one is no great harm.
_FEWEST_RARE = 40


@dataclass
class Trial:
    onset: str
    #: The position in the stream of the fault's first row.
    start: int
    fault: faults.Fault
    harm: faults.Harm


class FaultyStream:
    """A stream's sound run, with the monitor as it stood after each block."""

    def __init__(self, bundle, training, live):
        self.bundle = bundle
        self.training = training
        self.live = live
        self._events = binned_events(bundle, live.features, live.times)
        replay = CountReplay(bundle)
        self._replays = [replay.copy()]
        self._sound_pages = []
        for block in _blocks(self._events):
            self._sound_pages.append({head.key for head in replay.add_block(block)})
            self._replays.append(replay.copy())

    def draw_trials(self, onset, grade, count, random):
        """Up to `count` random faults of this grade. The model's own answers tell the grade."""
        trials = (self._draw_trial(onset, random) for _ in range(count * _DRAWS_PER_FAULT))
        fitting = (trial for trial in trials if trial.harm.grade == grade and self._is_new(trial))
        return list(islice(fitting, count))

    def first_page(self, trial):
        """The feature of the first page that the fault adds, and after how many events it comes."""
        first_block, lead = divmod(trial.start, BLOCK_EVENTS)
        rows = trial.fault.faulty_rows
        times = self.live.times[trial.start : trial.start + len(rows)]
        sound_events = self._events[trial.start - lead : trial.start]
        events = np.concatenate([sound_events, binned_events(self.bundle, rows, times)])
        replay = self._replays[first_block].copy()
        for index, block in enumerate(_blocks(events)):
            for head in replay.add_block(block):
                if head.key not in self._sound_pages[first_block + index]:
                    return head.feature, (index + 1) * BLOCK_EVENTS - lead
        return None, None

    def pages_in_pipeline(self, trial):
        """Whether the real consumer, worker and monitor page on a faulty feature in time."""
        rows = pd.concat([self.live.features[: trial.start], trial.fault.faulty_rows])
        with pipeline(self.bundle) as run:
            pages = run.feed(rows, self.live.times[: len(rows)]).pages()
        return any(
            page["events_seen"] > trial.start and page["feature"] in trial.fault.features
            for page in pages
        )

    def _draw_trial(self, onset, random):
        ramp_events = RAMP_EVENTS if onset == "ramp" else 0
        # A short stream ends before a ramp does.
        length = min(ramp_events + WINDOW_EVENTS, len(self.live) - _LEAD_EVENTS)
        start = int(random.integers(_LEAD_EVENTS, len(self.live) - length + 1))
        if onset == "from the start":
            start = 0
        sound_rows = self.live.features[start : start + length]
        shares = (1.0,) if ramp_events else faults.SHARES
        fault = faults.inject(
            self.training, sound_rows, random, faults.ALL_KINDS, shares, ramp_events
        )
        last = slice(-WINDOW_EVENTS, None)
        harm = faults.measure_harm(
            self.bundle, sound_rows[last], fault.faulty_rows[last], _FEWEST_RARE
        )
        return Trial(onset, start, fault, harm)

    def _is_new(self, trial):
        """A feature that the stream itself breaks, while the fault lasts, proves nothing."""
        end = trial.start + len(trial.fault.faulty_rows)
        replays = self._replays[trial.start // BLOCK_EVENTS : end // BLOCK_EVENTS + 1]
        return not any(replay.broken_features() & set(trial.fault.features) for replay in replays)


def _blocks(events):
    """The full blocks. The monitor does not judge a part of one."""
    starts = range(0, len(events) - BLOCK_EVENTS + 1, BLOCK_EVENTS)
    return (events[start : start + BLOCK_EVENTS] for start in starts)
