"""Checking the tables that guards read against the log: tombstones, their key, and accounts.

Entries of the first release have no digests of these. What those entries imply is checked, and the
sealer adds one `upgrade` entry with the digests when it first meets such a log.
"""

from collections.abc import Callable, Iterator
from typing import Any

from skewlight.audit import accounts, entries, holds
from skewlight.store import accounts as stored_accounts
from skewlight.store import log_integrity, tombstones
from skewlight.store.database import Transaction
from skewlight.store.entries import entries_of_kind
from skewlight.store.tombstones import Tombstones

Report = Callable[[str], None]


def _logged(transaction: Transaction, kind: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and the facts of each entry of a kind, the oldest first."""
    return ((entry.id, entries.facts_of(entry)) for entry in entries_of_kind(transaction, kind))


def _upgrade_facts(transaction: Transaction) -> dict[str, Any] | None:
    return next((facts for _, facts in _logged(transaction, "upgrade")), None)


def log_upgrade(transaction: Transaction) -> None:
    """Append the `upgrade` entry, if the log needs one and has none."""
    is_needed = (
        any("tombstones" not in facts for _, facts in _logged(transaction, "erasure"))
        or any(
            f.get("id_mark") and "tombstone_key" not in f for _, f in _logged(transaction, "hold")
        )
        or any(f.get("role") and "fingerprint" not in f for _, f in _logged(transaction, "account"))
    )
    if is_needed and _upgrade_facts(transaction) is None:
        facts: dict[str, Any] = {
            "tombstones": tombstones.digest_of(tombstones.made_by(transaction, None)),
            "accounts": accounts.fingerprints(transaction),
        }
        if (marks := Tombstones.for_reading(transaction)).secret:
            facts["tombstone_key"] = marks.fingerprint
        entries.append(transaction, "upgrade", entries.SYSTEM, facts)


def check(transaction: Transaction, report: Report) -> None:
    upgrade = _upgrade_facts(transaction) or {}
    _check_tombstones(transaction, report)
    _check_earlier_tombstones(transaction, upgrade, report)
    if not _key_is_unchanged(transaction, upgrade):
        report(
            "The tombstone key was changed or removed. Erased events can come back, and a hold on "
            "an id covers everything until the key is put back or the hold is released."
        )
    _check_accounts(transaction, upgrade, report)


def _check_tombstones(transaction: Transaction, report: Report) -> None:
    for number, facts in _logged(transaction, "erasure"):
        digest = tombstones.digest_of(tombstones.made_by(transaction, number))
        if digest != facts.get("tombstones", tombstones.digest_of([])):
            report(f"A tombstone of the erasure in entry {number} was changed, removed or added.")
    if log_integrity.has_tombstone_without_entry(transaction):
        report("A tombstone was added: the log has no erasure for it.")


def _check_earlier_tombstones(
    transaction: Transaction, upgrade: dict[str, Any], report: Report
) -> None:
    """Retention left a tombstone for each record, and a request one unless it was a repeat."""
    by_retention = requests = requests_with_records = 0
    for _, facts in _logged(transaction, "erasure"):
        if "tombstones" in facts or not isinstance(facts.get("records"), int):
            continue
        if facts.get("cause") == "retention":
            by_retention += facts["records"]
        else:
            requests += 1
            requests_with_records += facts["records"] > 0
    fewest = by_retention + max(requests_with_records, min(requests, 1))
    count = log_integrity.count_first_release_tombstones(transaction)
    digest = tombstones.digest_of(tombstones.made_by(transaction, None))
    count_fits = fewest <= count <= by_retention + requests
    if not count_fits or digest != upgrade.get("tombstones", digest):
        report("A tombstone was changed, removed or added: they do not fit the log's erasures.")


def _key_is_unchanged(transaction: Transaction, upgrade: dict[str, Any]) -> bool:
    marks = Tombstones.for_reading(transaction)
    fingerprint = marks.fingerprint
    return (
        upgrade.get("tombstone_key", fingerprint) == fingerprint
        and all(
            holds.has_its_key(transaction, hold, marks) for _, hold in _logged(transaction, "hold")
        )
        and all(
            marks.secret and facts.get("tombstone_key", fingerprint) == fingerprint
            for _, facts in _logged(transaction, "erasure")
        )
    )


def _check_accounts(transaction: Transaction, upgrade: dict[str, Any], report: Report) -> None:
    latest = {str(facts.get("name")): facts for _, facts in _logged(transaction, "account")}
    logged = {name: facts for name, facts in latest.items() if facts.get("role")}
    roles = {account.name: account.role for account in stored_accounts.read_all(transaction)}
    fingerprints = accounts.fingerprints(transaction)
    at_upgrade = fingerprints | upgrade.get("accounts", {})
    for name in sorted(logged.keys() | roles.keys(), key=str):
        if name not in logged:
            report(f"The account {name!r} was added: the log does not have it.")
        elif name not in roles:
            report(f"The account {name!r} was removed, but the log does not say so.")
        elif roles[name] != logged[name]["role"]:
            report(
                f"The account {name!r} has the role {roles[name]!r}, but the log gave it "
                f"{logged[name]['role']!r}."
            )
        elif fingerprints[name] != logged[name].get("fingerprint", at_upgrade[name]):
            report(f"The token or the date of the account {name!r} was changed.")
