"""Checking the unsealed tables that protections rely on: tombstones, their key, and accounts.

Whoever edits these tables could bring erased data back, disable a hold, or gain a role. The entries
that change the tables therefore record digests of the rows, which this module compares.

Entries of the first release have no such digests. For those, only what the entries imply can be
checked. When the sealer first meets such a log, it appends an `upgrade` entry with the digests.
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
    """Yield the number and the facts of each entry of a kind, the oldest first."""
    return ((entry.id, entries.facts_of(entry)) for entry in entries_of_kind(transaction, kind))


def _upgrade_facts(transaction: Transaction) -> dict[str, Any] | None:
    return next((facts for _, facts in _logged(transaction, "upgrade")), None)


def log_upgrade(transaction: Transaction) -> None:
    """Append the `upgrade` entry, if the log needs one and has none."""
    if _has_entries_without_digests(transaction) and _upgrade_facts(transaction) is None:
        facts: dict[str, Any] = {
            "tombstones": tombstones.digest_of(tombstones.made_by(transaction, None)),
            "accounts": accounts.fingerprints(transaction),
        }
        marks = Tombstones.for_reading(transaction)
        if marks.secret:
            facts["tombstone_key"] = marks.fingerprint
        entries.append(transaction, "upgrade", entries.SYSTEM, facts)


def _has_entries_without_digests(transaction: Transaction) -> bool:
    return (
        any("tombstones" not in facts for _, facts in _logged(transaction, "erasure"))
        or any(
            facts.get("id_mark") and "tombstone_key" not in facts
            for _, facts in _logged(transaction, "hold")
        )
        or any(
            facts.get("role") and "fingerprint" not in facts
            for _, facts in _logged(transaction, "account")
        )
    )


def check(transaction: Transaction, report: Report) -> None:
    """Report each tombstone, key or account that differs from what the log says."""
    upgrade = _upgrade_facts(transaction) or {}
    _check_tombstones(transaction, report)
    _check_first_release_tombstones(transaction, upgrade, report)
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


def _check_first_release_tombstones(
    transaction: Transaction, upgrade: dict[str, Any], report: Report
) -> None:
    """Check the tombstones that name no entry, by their count and by the upgrade's digest.

    Retention left one tombstone for each record. A request left one, unless it repeated an
    earlier request. The erasures thus give a lower and an upper bound on the count.
    """
    by_retention = 0
    requests = 0
    requests_with_records = 0
    for _, facts in _logged(transaction, "erasure"):
        if "tombstones" in facts or not isinstance(facts.get("records"), int):
            continue
        if facts.get("cause") == "retention":
            by_retention += facts["records"]
            continue
        requests += 1
        if facts["records"] > 0:
            requests_with_records += 1
    # A request that erased records was not a repeat, and neither was the very first request.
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
    latest_facts = {str(facts.get("name")): facts for _, facts in _logged(transaction, "account")}
    logged = {name: facts for name, facts in latest_facts.items() if facts.get("role")}
    roles = {account.name: account.role for account in stored_accounts.read_all(transaction)}
    fingerprints = accounts.fingerprints(transaction)
    # An account of the first release has its fingerprint in the upgrade entry. Before that entry
    # is written, there is nothing to compare with, and the present fingerprint is accepted.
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
