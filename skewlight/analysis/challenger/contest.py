"""Choosing who is compared with whom, and where the challenger's answers come from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from skewlight.analysis.challenger import pairing
from skewlight.analysis.challenger.pairing import Pairs
from skewlight.analysis.impact.traffic import BEGINNING, END, Position, Traffic
from skewlight.bundle.bundle import Bundle, load
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.store import model_versions
from skewlight.store.catalog import open_bundle
from skewlight.store.database import Database
from skewlight.store.ledger import parts
from skewlight.store.model_versions import StoredVersion

Basis = Literal["shadow", "ledger"]


@dataclass(frozen=True)
class Contest:
    """Who is compared with whom, and on which rows."""

    champion: Traffic
    version: StoredVersion
    challenger: Bundle
    #: The challenger's own predictions, if those are compared. Otherwise it scores the ledger.
    shadow: Traffic | None
    start: Position
    stop: Position

    @property
    def leading_traffic(self) -> Traffic:
        """The traffic whose rows are gone through."""
        return self.shadow or self.champion

    def restricted_to(self, traffic: Traffic) -> "Contest":
        return replace(self, shadow=traffic) if self.shadow else replace(self, champion=traffic)

    def pairs(self, with_context: bool = False) -> Iterator[Pairs]:
        period = self.start, self.stop
        if self.shadow:
            return pairing.shadow_pairs(self.champion, self.shadow, *period, with_context)
        return pairing.scored_pairs(self.champion, self.challenger, *period, with_context)


def open_contest(
    database: Database,
    challenger: Bundle | Path | str,
    champion: str | None = None,
    model: str | None = None,
    since: float | None = None,
    until: float | None = None,
    basis: Basis | None = None,
    bundles: Path | None = None,
) -> Contest:
    """`challenger` is a bundle, its folder, or a version in the database.

    The champion is the live version by default. If that is the challenger, it is the one before.
    """
    with database.read() as transaction:
        versions = model_versions.read(transaction)
        spans = parts.spans(transaction)
    bundle = _challenger_bundle(challenger, versions, model, bundles)
    stored = next((version for version in versions if version.digest == bundle.digest), None)
    served = [version for version in versions if version.id in spans and version is not stored]
    version = _champion(sorted(served, key=lambda one: spans[one.id][1]), bundle, champion, model)
    traffic = Traffic.until_now(database, version.id, open_bundle(version, bundles))
    _require_same_answers(traffic.bundle, bundle)
    start = BEGINNING if since is None else Position.at(since)
    stop = END if until is None else Position.at(until)
    scoring = Contest(traffic, version, bundle, None, start, stop)
    if stored and stored.id in spans and basis != "ledger":
        shadowing = replace(scoring, shadow=Traffic.until_now(database, stored.id, bundle))
        if basis == "shadow" or _has_shadowed(shadowing, spans[version.id]):
            return shadowing
    if basis == "shadow":
        raise SkewlightError("The challenger has no shadow traffic. Leave out --from shadow.")
    return scoring


def _challenger_bundle(
    challenger: Bundle | Path | str,
    versions: list[StoredVersion],
    model: str | None,
    bundles: Path | None,
) -> Bundle:
    if isinstance(challenger, Bundle):
        return challenger
    named = [one for one in versions if one.version == challenger and model in (None, one.name)]
    if len(named) > 1:
        raise SkewlightError(
            f"Several models have a version {challenger!r}. Choose one with --model."
        )
    if named:
        return open_bundle(named[0], bundles)
    if not Path(challenger).is_dir():
        raise SkewlightError(
            f"{str(challenger)!r} is neither a bundle's folder nor a version in the database. "
            f"That has {quoted(f'{one.name} {one.version}' for one in versions) or 'none'}."
        )
    return load(challenger)


def _champion(
    served: list[StoredVersion], challenger: Bundle, version: str | None, model: str | None
) -> StoredVersion:
    """`served` are the versions with predictions, the one with the latest last."""
    names = {one.name for one in served}
    # A challenger that is not yet deployed may have been registered under any name.
    name = model or (min(names) if len(names) == 1 else challenger.name)
    candidates = [one for one in served if one.name == name and version in (None, one.version)]
    if not candidates:
        wanted = f"version {version}" if version else "another version"
        raise SkewlightError(
            f"The ledger has no predictions of {wanted} of {name!r} to compare with. Choose the "
            "champion with --model and --champion."
        )
    return max(reversed(candidates), key=lambda one: (one.stage == "live", one.stage != "shadow"))


def _require_same_answers(champion: Bundle, challenger: Bundle) -> None:
    if champion.output.classes != challenger.output.classes:
        first, second = (
            f"the classes {quoted(bundle.output.classes)}" if bundle.output.classes else "a number"
            for bundle in (champion, challenger)
        )
        raise SkewlightError(
            f"The versions cannot be compared: the champion predicts {first}, and the challenger "
            f"{second}. Register both with the same classes and the same --positive."
        )


def _has_shadowed(contest: Contest, champion_span: tuple[float, float]) -> bool:
    """Whether the challenger answered the champion's requests, and not a share of its own."""
    assert contest.shadow
    start = max(contest.start, Position.at(champion_span[0]))
    stop = min(contest.stop, Position.after(champion_span[1] + 60))
    first_rows = next(contest.shadow.scan(start, stop, []), None)
    if first_rows is None:
        return False
    serials = first_rows["serial"].to_numpy()
    shadow = replace(
        contest.shadow, after_serial=int(serials.min()) - 1, last_serial=int(serials.max())
    )
    first_pairs = replace(contest, shadow=shadow, start=start, stop=stop).pairs()
    return sum(len(pairs.table) for pairs in first_pairs) >= len(first_rows) / 2
