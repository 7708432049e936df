"""Which answers to requests for labels are a fair sample, and so may correct an estimate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.quality import constants
from skewlight.quality.evidence import Answers
from skewlight.quality.tally import DrawnRows, Tally
from skewlight.schema.arrays import Array
from skewlight.store.quality import LabelRequest


@dataclass(frozen=True)
class Progress:
    """How far a request has been answered."""

    request: LabelRequest
    #: The serials that were asked for and have a label, and those that still wait, in queue order.
    answered: Array
    waiting: Array
    #: The rows that count as the sample, and the chance that each had to be among them.
    serials: Array
    probabilities: Array


def follow_requests(requests: Sequence[LabelRequest], days: Iterable[Tally]) -> list[Progress]:
    """Rows that have left the ledger, by erasure or retention, are passed over."""
    drawn = [tally.drawn for tally in days]
    serials = np.concatenate([np.zeros(0, int), *(rows.serials for rows in drawn)])
    labels = np.concatenate([np.zeros(0), *(rows.labels for rows in drawn)])
    return [_follow(request, serials, serials[~np.isnan(labels)]) for request in requests]


def _follow(request: LabelRequest, present: Array, labelled: Array) -> Progress:
    is_asked = np.isin(request.serials, present) & ~request.were_labelled
    has_label = np.isin(request.serials, labelled)
    answered = np.cumsum(is_asked & has_label)
    # The queue is in random order, so any first part of it is a sample too, with smaller chances.
    is_fair = answered >= constants.MIN_ANSWERED_SHARE * np.cumsum(is_asked)
    is_fair &= answered >= max(min(constants.MIN_ANSWERS, is_asked.sum()), 1)
    length = int(np.flatnonzero(is_fair).max(initial=-1)) + 1
    counts = has_label & (np.arange(len(has_label)) < length)
    return Progress(
        request=request,
        answered=request.serials[is_asked & has_label],
        waiting=request.serials[is_asked & ~has_label],
        serials=request.serials[counts],
        probabilities=request.probabilities[counts] * length / max(len(has_label), 1),
    )


def answers_for(tally: Tally, progresses: Sequence[Progress]) -> Answers | None:
    """The answers among a tally's rows; None unless they were drawn from most of its time."""
    usable = [one for one in progresses if np.isin(one.serials, tally.drawn.serials).any()]
    if not usable or _covered_share(tally, [one.request for one in usable]) < 0.5:
        return None
    serials, firsts = np.unique(np.concatenate([one.serials for one in usable]), return_index=True)
    probabilities = np.concatenate([one.probabilities for one in usable])[firsts]
    drawn: DrawnRows = tally.drawn
    counts = np.isin(drawn.serials, serials) & ~np.isnan(drawn.labels)
    return Answers(
        drawn.predictions[counts],
        drawn.decisions[counts],
        drawn.labels[counts],
        probabilities[np.searchsorted(serials, drawn.serials[counts])],
    )


def _covered_share(tally: Tally, requests: Sequence[LabelRequest]) -> float:
    moments = np.linspace(tally.earliest, tally.latest, 101)
    is_covered = [(moments >= one.since) & (moments < one.until) for one in requests]
    return float(np.any(is_covered, axis=0).mean())
