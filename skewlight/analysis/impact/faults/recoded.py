"""Categories that arrive under other names: new ones, or each other's."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from skewlight.analysis.impact.faults.base import Fault, Tense, named_value, value_in_words
from skewlight.analysis.impact.mixture import EVERY_ROW
from skewlight.analysis.impact.normal import Normal, Observed
from skewlight.drawing import formats
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: A number with at most this many values may be a code.
_MOST_NUMBER_CODES = 12
#: Only this many of the commonest categories are matched by their rows. Spelling matches any.
_MOST_MATCHED = 150
_PROPOSED_SWAPS = 6
_SHARES = (0.1, 0.3, 0.6, EVERY_ROW)
#: A match must raise the log-likelihood by this much, and by so much for each of its rows. The
#: second part allows for drift.
_MATCH_COST = 5.0
_MATCH_COST_PER_ROW = 0.1
#: Drift alone can make one known code look like another, so such a match costs more.
_KNOWN_COST = 15.0
_KNOWN_COST_PER_ROW = 0.3
#: Two matches are guesses if exchanging them loses less than this, plus so much for each row.
_LEAST_MARGIN = 3.0
_MARGIN_PER_ROW = 0.015
#: A renaming is not proposed if more than this share of its rows are matched by guesses.
_MOST_GUESSED_SHARE = 0.1
#: Known codes are not matched with each other in a feature that drifts more, as a weekday does.
_MOST_DRIFT = 0.15
_NAMED_CODES = 3


@dataclass(frozen=True)
class Recoded(Fault):
    #: Pairs of an observed code and the true one, the commonest first.
    pairs: tuple[tuple[float, float], ...]
    #: Whether the names alone gave the pairs, so that nothing was fitted.
    is_respelled: bool = False

    @property
    def is_swap(self) -> bool:
        return len(self.pairs) == 2 and self.pairs[0] == self.pairs[1][::-1]

    @property
    def complexity(self) -> float:
        return 0.0 if self.is_respelled else 0.5 if self.is_swap else 1.5

    def likelihood_ratios(self, observed: Observed) -> Array:
        arriving, true = np.transpose(self.pairs)
        ratios = observed.probability(self._undone(observed.values), self.step)
        ratios /= observed.probability(observed.values, self.step)
        # A code that has been renamed no longer arrives under its old name.
        return np.where(np.isin(observed.values, np.setdiff1d(true, arriving)), 0, ratios)

    def true_values(self, normal: Normal, rows: Rows) -> Array:
        return self._undone(rows.values[:, self.column])[:, None]

    def _undone(self, codes: Array) -> Array:
        arriving, true = np.transpose(sorted(self.pairs))
        places = np.minimum(np.searchsorted(arriving, codes), len(arriving) - 1)
        return np.where(arriving[places] == codes, true[places], codes)

    def in_words(self, rows: Rows, tense: Tense) -> str:
        name = rows.features[self.column].name
        named = [
            [value_in_words(rows, self.column, code) for code in pair]
            for pair in self.pairs[:_NAMED_CODES]
        ]
        if self.is_swap:
            return f"{name} {tense.has} {named[0][0]} and {named[0][1]} swapped"
        phrases = [f"{arriving} for {true}" for arriving, true in named]
        if len(self.pairs) > _NAMED_CODES:
            phrases.append(f"{len(self.pairs) - _NAMED_CODES:,} more")
        return f"{name} {tense.arrives} under other codes ({formats.listed(phrases)})"

    def describe(self, rows: Rows) -> dict[str, Any]:
        codes = [
            {
                "arrives": named_value(rows, self.column, arriving),
                "should_be": named_value(rows, self.column, true),
            }
            for arriving, true in self.pairs
        ]
        return {"kind": "swapped codes" if self.is_swap else "renamed codes", "codes": codes}


def propose(observed: Observed, step: float) -> list[Fault]:
    marginal = observed.normal.marginal(observed.column)
    codes, counts = np.unique(observed.values[~np.isnan(observed.values)], return_counts=True)
    is_category = observed.rows.features[observed.column].categorical
    if not len(codes) or not len(marginal.known):
        return []
    if not is_category and max(len(codes), len(marginal.known)) > _MOST_NUMBER_CODES:
        return []
    codes = codes[np.argsort(-counts, kind="stable")]
    is_new = marginal.is_foreign(codes) if is_category else ~np.isin(codes, marginal.known)
    matcher = _Matcher(observed, codes[:_MOST_MATCHED])
    respelled = _respelled(observed) if is_category else {}
    proposals = [respelled, *matcher.swaps()]
    proposals += [matcher.assignment(codes[is_new], share, respelled) for share in _SHARES]
    if observed.normal.drift(observed.column) < _MOST_DRIFT:
        proposals.append(matcher.assignment(codes, EVERY_ROW, respelled))
    rank = {code: position for position, code in enumerate(codes.tolist())}
    distinct = dict.fromkeys(
        tuple(sorted(pairs.items(), key=lambda pair: rank.get(pair[0], len(rank))))
        for pairs in proposals
    )
    return [
        Recoded(observed.column, step, pairs, dict(pairs) == respelled)
        for pairs in distinct
        if pairs
    ]


def _respelled(observed: Observed) -> dict[float, float]:
    """Match new names with old ones that differ in case or punctuation, or by a word at an end."""
    rows = observed.rows
    column = observed.column
    codes = np.arange(len(rows.features[column].categories) + len(rows.unseen.get(column, ())))
    is_new = observed.normal.marginal(column).is_foreign(codes)
    if not is_new.any():
        return {}
    by_words: dict[tuple[str, ...], set[int]] = {}
    for code in codes[~is_new].tolist():
        by_words.setdefault(_words(rows.category(column, code)), set()).add(code)
    matches = {}
    for code in codes[is_new].tolist():
        words = _words(rows.category(column, code))
        for part in words, words[1:], words[:-1]:
            if part and len(by_words.get(part, ())) == 1:
                matches[float(code)] = float(min(by_words[part]))
                break
    return matches


def _words(name: str) -> tuple[str, ...]:
    """
    >>> _words("New_York "), _words("007")
    (('new', 'york'), ('7',))
    """
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W_]+", name.casefold()))


class _Matcher:
    """Matches observed codes with true ones, by their shares and by the rest of their rows."""

    def __init__(self, observed: Observed, codes: Array):
        marginal = observed.normal.marginal(observed.column)
        commonest = np.argsort(-marginal.known_counts, kind="stable")[:_MOST_MATCHED]
        #: The axis of all matrices here: the codes that arrive, and those that normally do.
        self._codes = np.union1d(codes, marginal.known[commonest])
        self._is_known = np.isin(self._codes, marginal.known)
        is_listed = np.isin(observed.values, self._codes)
        places = np.searchsorted(self._codes, observed.values[is_listed])
        #: Shape (codes, strata).
        self._counts = np.zeros((len(self._codes), len(observed.lifts)))
        np.add.at(self._counts, (places, observed.strata[is_listed]), 1)
        levels = observed.normal.conditional(observed.column)[0](self._codes)
        #: Shape (strata, codes).
        self._probabilities = marginal.probability(self._codes) * observed.lifts[:, levels]

    def swaps(self) -> list[dict[float, float]]:
        """The pairs of known codes whose exchange, in a few rows or in all, is likeliest."""
        # Shape (strata, arriving codes, true codes).
        known = np.flatnonzero(self._is_known)
        probabilities = self._probabilities[:, known].astype(np.float32)
        ratios = probabilities[:, None, :] / probabilities[:, :, None]
        gains = np.zeros((len(known), len(known)))
        for share in _SHARES:
            one_way = np.einsum("as,sat->at", self._counts[known], np.log1p(share * (ratios - 1)))
            gains = np.maximum(gains, np.triu(one_way + one_way.T, 1))
        leaders = np.argsort(-gains, axis=None, kind="stable")[:_PROPOSED_SWAPS]
        pairs = self._codes[known][np.transpose(np.unravel_index(leaders, gains.shape))]
        return [{one: other, other: one} for one, other in pairs.tolist() if one < other]

    def assignment(
        self, arriving: Array, share: float, settled: dict[float, float]
    ) -> dict[float, float]:
        """The likeliest one-to-one match of these codes, by the Hungarian method (Kuhn, 1955).

        The `settled` matches are kept. The result is empty if it would rest on guesses.
        """
        totals = self._counts.sum(axis=1)
        is_source = np.isin(self._codes, arriving) & ~np.isin(self._codes, list(settled))
        is_source &= totals > 0
        sources = np.flatnonzero(is_source)
        targets = np.flatnonzero(self._is_known & ~np.isin(self._codes, list(settled.values())))
        log_likelihoods = self._counts[sources] @ np.log(self._probabilities)
        staying = log_likelihoods[np.arange(len(sources)), sources]
        gains = log_likelihoods[:, targets] - staying[:, None] - _MATCH_COST
        gains += (np.log(share) - _MATCH_COST_PER_ROW) * totals[sources, None]
        gains -= (self._is_known * (_KNOWN_COST + _KNOWN_COST_PER_ROW * totals))[sources, None]
        # The rows that still arrive under a renamed code must have escaped the fault.
        gains += np.log(1 - share) * (totals * ~is_source)[targets]
        gains[sources[:, None] == targets] = 0
        # A new code may stay without a match.
        unmatched = np.where(self._is_known[sources, None], -1e12, np.zeros(len(sources)))
        gains = np.hstack([gains, unmatched])
        choices = linear_sum_assignment(gains, maximize=True)[1]
        moved = np.flatnonzero(np.r_[targets, np.full(len(sources), -1)][choices] != sources)
        moved = moved[choices[moved] < len(targets)]
        chosen = gains[moved][:, choices[moved]]
        losses = np.add.outer(chosen.diagonal(), chosen.diagonal()) - chosen - chosen.T
        margins = _LEAST_MARGIN + _MARGIN_PER_ROW * totals[sources[moved], None]
        is_guess = (losses < margins).sum(axis=1) > 1
        if totals[sources[moved]] @ is_guess > _MOST_GUESSED_SHARE * totals[sources[moved]].sum():
            return {}
        pairs = self._codes[np.c_[sources[moved], targets[choices[moved]]]]
        return settled | dict(pairs.tolist())
