"""Up to which time a version's labels are complete.

Labels that come early are seldom like those that come late: a fraud is reported within days, and a
good payment is known only after months. So a period is not measured while its labels are coming.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skewlight.quality import constants
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.summary import MAX_RANKED_CLASSES
from skewlight.quality.tally import LedgerRows
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.store.ledger.columns import to_seconds

#: Delays are counted in bins that grow by a tenth, from one second to over thirty years.
_BINS_PER_DOUBLING = 8
_DELAY_BINS = 30 * _BINS_PER_DOUBLING
#: Coverage is counted in this many slots of a day, which are five minutes of a single day.
_SLOTS = 288
#: A shortfall of labels must be this many standard deviations to count.
_SHORTFALL_DEVIATIONS = 3
#: Even where every row usually gets a label, this share may go astray.
_STRAY_SHARE = 0.001


@dataclass(frozen=True)
class Arrivals:
    """When the labels of one day's predictions came. Requested labels are left out."""

    #: Shape (classes, bins): the labels by their class, and by how long they took.
    delays: Array
    first_label_time: float
    last_label_time: float
    #: The time of the latest prediction that has a label.
    latest_labelled: float
    #: Shape (2, slots): the predictions, and the labelled ones, by time of day.
    coverage: Array
    slot_seconds: int


@dataclass(frozen=True)
class Maturity:
    #: Predictions up to this time are mature.
    until: float
    #: What says so: the user's option, the labels' delays, or the share of rows that have a label.
    source: Literal["option", "delays", "coverage"]
    #: The seconds after which labels are taken as complete, where that is known.
    delay: float | None = None
    #: Whether all labels so far are of one class, as when only positives are reported.
    is_one_sided: bool = False


def count_arrivals(output: Output, rows: LedgerRows, chosen: Array, day_seconds: int) -> Arrivals:
    """`chosen` has the positions of rows of one day."""
    times = rows.times[chosen]
    labels = rows.labels[chosen]
    is_labelled = ~np.isnan(labels)
    label_times = to_seconds(rows.table["label_time"].take(chosen[is_labelled]))
    doublings = np.log2(np.maximum(label_times - times[is_labelled], 1))
    cells = np.minimum(np.ceil(doublings * _BINS_PER_DOUBLING), _DELAY_BINS - 1).astype(int)
    class_count = len(output.classes) if 0 < len(output.classes) <= MAX_RANKED_CLASSES else 1
    if class_count > 1:
        cells += labels[is_labelled].astype(int) * _DELAY_BINS
    slot_seconds = day_seconds // _SLOTS
    slots = np.floor(times / slot_seconds).astype(int) % _SLOTS
    return Arrivals(
        delays=np.bincount(cells, minlength=class_count * _DELAY_BINS).reshape(class_count, -1),
        first_label_time=float(label_times.min(initial=math.inf)),
        last_label_time=float(label_times.max(initial=-math.inf)),
        latest_labelled=float(times[is_labelled].max(initial=-math.inf)),
        slot_seconds=slot_seconds,
        coverage=np.array(
            [np.bincount(part, None, _SLOTS) for part in (slots, slots[is_labelled])]
        ),
    )


def merge_arrivals(arrivals: Sequence[Arrivals]) -> Arrivals:
    return Arrivals(
        delays=np.sum([part.delays for part in arrivals], axis=0),
        first_label_time=min(part.first_label_time for part in arrivals),
        last_label_time=max(part.last_label_time for part in arrivals),
        latest_labelled=max(part.latest_labelled for part in arrivals),
        slot_seconds=arrivals[0].slot_seconds,
        coverage=np.sum([part.coverage for part in arrivals], axis=0),
    )


def observed_delays(arrivals_by_day: dict[int, Arrivals]) -> Array | None:
    """The delays of the days since labels began to come; None if there are none.

    Older labels came as a backlog, or in one table long after. Their delay is only their age.
    """
    began = min((day.first_label_time for day in arrivals_by_day.values()), default=math.inf)
    delays = [day.delays for day in arrivals_by_day.values() if day.latest_labelled >= began]
    return np.sum(delays, axis=0) if delays else None


def find_maturity(
    policy: LabelPolicy,
    arrivals_by_day: dict[int, Arrivals],
    other_delays: Sequence[Array],
    span: tuple[float, float],
    live_time: float,
) -> Maturity:
    """`other_delays` are those of the model's other versions.

    `span` has the times of the model's first and last prediction, in any version. Age is measured
    by the events' own times, so that a replay gives the same result. Only for a live stream do the
    labels' delays also run out by the clock. `live_time` is the clock's time then, or else -inf.
    """
    days = arrivals_by_day.values()
    by_class = np.sum([day.delays.sum(axis=1) for day in days], axis=0)
    is_one_sided = np.size(by_class) > 1 and int(np.count_nonzero(by_class)) == 1
    if policy.maturity:
        is_one_sided &= policy.default_label is None
        return Maturity(span[1] - policy.maturity, "option", policy.maturity, is_one_sided)
    own_delays = observed_delays(arrivals_by_day)
    known_delays = [delays for delays in (own_delays, *other_delays) if delays is not None]
    usual_until = _end_of_usual_coverage(arrivals_by_day)
    latest_labelled = max((day.latest_labelled for day in days), default=-math.inf)
    if not known_delays:
        slot_seconds = max((day.slot_seconds for day in days), default=0)
        is_abrupt = abs(latest_labelled - usual_until) <= slot_seconds
        return Maturity(
            latest_labelled if is_abrupt else usual_until, "coverage", None, is_one_sided
        )
    delays = np.sum([part for part in known_delays if part.shape == known_delays[0].shape], axis=0)
    label_times = [day.last_label_time for day in days] if own_delays is not None else []
    now = max(span[1], live_time, *label_times)
    longest = _delay_quantiles(delays, constants.MATURE_SHARE)
    # No delay can be seen that is longer than the model has run. Those may be yet to come.
    is_cut_off = (longest > (now - span[0]) / 2) & (longest > 1.5 * _delay_quantiles(delays, 0.5))
    if is_cut_off.any():
        return Maturity(-math.inf, "delays", None, is_one_sided)
    delay = float(longest.max())
    # Where the labels have stopped altogether, nothing later is mature, however old it is.
    until = min(now - delay, max(usual_until, latest_labelled))
    return Maturity(until, "delays", delay, is_one_sided)


def _delay_quantiles(delays: Array, share: float) -> Array:
    """For each class, the seconds within which this share of its labels came."""
    cumulative = delays.cumsum(axis=1)
    bins = (cumulative >= share * cumulative[:, -1:]).argmax(axis=1)
    return np.where(bins > 0, 2.0 ** (bins / _BINS_PER_DOUBLING), 0)


def _end_of_usual_coverage(arrivals_by_day: dict[int, Arrivals]) -> float:
    """The time after which markedly fewer rows have a label than before."""
    days = sorted(arrivals_by_day)
    if not any(arrivals.delays.any() for arrivals in arrivals_by_day.values()):
        return -math.inf
    events, labelled = np.hstack([arrivals_by_day[day].coverage for day in days])
    first = int(np.argmax(labelled > 0))
    middle = int(np.searchsorted(labelled.cumsum(), labelled.sum() / 2))
    usual = labelled[first : middle + 1].sum() / events[first : middle + 1].sum()
    # Where nearly all rows get a label, even a small shortfall may be all of one class.
    tolerance = max((1 - constants.MATURE_COVERAGE) * min(usual, 1 - usual), _STRAY_SHARE * usual)
    shortfalls = np.cumsum(((usual - tolerance) * events - labelled)[::-1])[::-1]
    # Of the slots that tie, the last one is where the rows without labels begin.
    start = len(shortfalls) - 1 - int(shortfalls[::-1].argmax())
    deviation = np.sqrt(events[start:].sum() * usual * (1 - usual) + 1)
    if shortfalls[start] <= _SHORTFALL_DEVIATIONS * deviation:
        return math.inf
    began = (days[start // _SLOTS] * _SLOTS + start % _SLOTS) * arrivals_by_day[
        days[0]
    ].slot_seconds
    return math.nextafter(began, -math.inf)
