"""Skew and drift: an unusual feature pages only if the change matters to the model's answers."""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.shift_detection import Surprise, differs_from_before
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats.bins import shares
from skewlight.stats.transport import Movement, play_out

#: A harmless change of a smaller share of the values is not worth even a notice.
_SMALLEST_SHARE = 0.01
_GLARING_SHARE = 0.5
_EXAMPLES = 3
#: With fewer backgrounds than this, a share of rare decisions is too rough to page on.
_FEWEST_RARE_BACKGROUNDS = 8


@dataclass(frozen=True)
class _Harm:
    """Of the leading output: its mean change, mean absolute change, and that over its spread."""

    leading: int
    shift: float
    size: float
    effect: float
    #: Rare decisions gained and lost per event, and both as a share of the rare decisions.
    gained: float
    lost: float
    flips: float


def check_features(context: Context, surprises: list[Surprise]) -> list[Finding]:
    media = context.bundle.schema.media
    surprises = [
        own for own in surprises if own.track < context.features and own.track not in media
    ]
    if not surprises:
        return []
    moves = [_move(context, own) for own in surprises]
    alone = [
        _harm(context, s.scope, move.outcomes, move.size, lead)
        for s, (move, lead) in zip(surprises, moves, strict=True)
    ]
    findings, skews = [], {}
    together: dict[tuple[int, ...], _Harm] = {}
    for index, surprise in enumerate(surprises):
        # One stale table can leave forty features each under the floor.
        peers = tuple(
            i for i, other in enumerate(surprises) if _same_cause(context, surprise, other)
        )
        if peers not in together:
            outcomes = np.sum([moves[i][0].outcomes for i in peers], axis=0)
            together[peers] = (
                alone[index] if len(peers) == 1 else _harm(context, surprise.scope, outcomes)
            )
        leads = max(peers, key=lambda i: alone[i].effect) == index
        harms = [alone[index], together[peers]] if leads and len(peers) > 1 else [alone[index]]
        weight = max(_weight(context, surprise, harm) for harm in harms)
        if weight < 1 and abs(surprise.share_change) < _SMALLEST_SHARE:
            continue
        window = surprise.scope, surprise.onset
        if window not in skews:
            skews[window] = context.skews(*window)
        skew = float(skews[window][context.bundle.schema.player_of[surprise.track]])
        findings.append(_finding(context, surprise, harms, weight, skew, len(peers) - 1))
    return findings


def _same_cause(context: Context, one: Surprise, other: Surprise) -> bool:
    age = context.history.now - min(one.onset, other.onset)
    return one.scope == other.scope and abs(one.onset - other.onset) <= max(3, age // 4)


def _weights(context: Context, scope: int) -> Array:
    weights = context.reference.backgrounds.weights
    return weights[scope] if weights[scope].any() else weights[ALL]


def _move(context: Context, surprise: Surprise) -> tuple[Movement, int]:
    backgrounds, track = context.reference.backgrounds, surprise.track
    live, responses = (
        context.history.counts(surprise.onset)[surprise.scope, track],
        backgrounds.responses[track],
    )
    # The output that the feature's curve says is moved most.
    curves = context.reference.tracks.curves[track] / context.distributions.output_spread
    order = np.argsort(curves, axis=0)
    moved = np.abs(np.cumsum((shares(live) - shares(surprise.base))[order], axis=0)[:-1])
    leading = int((moved * np.diff(np.sort(curves, axis=0), axis=0)).sum(axis=0).argmax())
    reference = context.distributions.counts[surprise.scope, track]
    own_bins = backgrounds.bins[:, track]
    numeric = not context.binner.categorical[track]
    return play_out(
        responses, own_bins, reference, surprise.base, live, leading, surprise.families, numeric
    ), leading


def _harm(
    context: Context,
    scope: int,
    outcomes: Array,
    sizes: Array | None = None,
    leading: int | None = None,
) -> _Harm:
    bundle, weights, spread = (
        context.bundle,
        _weights(context, scope),
        context.distributions.output_spread,
    )
    by_output = weights @ np.abs(outcomes).mean(axis=1)
    leading = int((by_output / spread).argmax()) if leading is None else leading
    size = float(by_output[leading] if sizes is None else weights @ sizes)

    def is_rare(scores: Array) -> Array:
        predictions = bundle.output.predictions(scores)
        return bundle.manifest.rarity.flags(predictions, bundle.output.decisions(predictions))

    scores = context.reference.backgrounds.scores
    after = np.repeat(scores[:, None], outcomes.shape[1], axis=1)
    after[:, :, bundle.manifest.watched] += outcomes
    was, becomes = is_rare(scores), is_rare(after).mean(axis=1)
    gained, lost = weights @ (becomes * ~was), weights @ ((1 - becomes) * was)
    enough = np.count_nonzero(weights * was) >= _FEWEST_RARE_BACKGROUNDS
    # One common row stands for many, so the largest single gain is not taken on trust.
    flips = (gained - (weights * becomes * ~was).max() + lost) / (weights @ was) if enough else 0.0
    shift = float(weights @ outcomes[:, :, leading].mean(axis=1))
    return _Harm(
        leading,
        shift,
        size,
        size / float(spread[leading]),
        float(gained),
        float(lost),
        float(flips),
    )


def _weight(context: Context, surprise: Surprise, harm: _Harm) -> float:
    """From 1 up, the change matters."""
    name = context.player_name(surprise.track)
    floor, flips = (context.policy.tolerance(kind, name) for kind in ("floor", "flips"))
    # Rare rows are extreme, and any change moves them far: what counts there is their decision.
    return max(0 if surprise.scope == RARE else harm.effect / floor, harm.flips / flips)


def _finding(
    context: Context, surprise: Surprise, harms: list[_Harm], weight: float, skew: float, peers: int
) -> Finding:
    history, track, scope = context.history, surprise.track, context.scope_names[surprise.scope]
    live = history.counts(surprise.onset)[surprise.scope, track]
    gained, words = wording.surplus(context, track, surprise.changed, live, surprise.base)
    share, base_share = (float(shares(counts)[gained].sum()) for counts in (live, surprise.base))
    sample, harm, since = history.sample(surprise.onset), harms[-1], history.time(surprise.onset)
    per_event = float(context.normal.rates[surprise.scope])
    accepted = not np.array_equal(
        surprise.base, context.distributions.counts[surprise.scope, track]
    )
    against = (
        "just before" if surprise.is_step else "when last accepted" if accepted else "in training"
    )
    company = (
        f"{peers} other feature{'s' * (peers > 1)} changed with it. " if len(harms) > 1 else ""
    )
    summary = (
        f"Since {wording.moment(since)}, {context.bundle.schema.names[track]} is {words} in "
        f"{wording.percent(share)} of events{wording.among(scope)}, against "
        f"{wording.percent(base_share)} {against}. {company}"
    ) + wording.consequence(
        wording.output_name(context, harm.leading),
        harm.shift,
        harm.size,
        harm.gained * per_event,
        harm.lost * per_event,
    )
    pages = weight >= 1
    if surprise.scope == RARE:
        # Any fault changes which rows are rare, and so their mix. Only a glaring change is a cause.
        strange = base_share < _SMALLEST_SHARE or share - base_share >= _GLARING_SHARE
        pages = pages and strange and differs_from_before(context, surprise)
    return Finding(
        kind="drift" if surprise.is_step else "skew",
        severity="page" if pages else "notice",
        rank=Rank.CAUSE
        if surprise.scope == ALL
        else Rank.CLUE
        if surprise.scope == RARE
        else Rank.PARTIAL,
        summary=summary,
        feature=context.player_name(track),
        scope=scope,
        effect=harms[0].effect,
        skew=skew,
        holds=(weight >= 0.5 or surprise.scope == RARE) and not surprise.ended,
        onset=surprise.onset,
        slack=surprise.window // 4,
        since=format_time(since),
        patience=context.patience(surprise.scope, surprise.window),
        track=track,
        details={
            "values": words,
            "share": share,
            "normal_share": base_share,
            "output_shift": harm.shift,
            "rare_gained": harm.gained * per_event,
            "rare_lost": harm.lost * per_event,
            "examples": sample.ids[gained[sample.bins[:, track]]][-_EXAMPLES:].tolist(),
        },
    )
