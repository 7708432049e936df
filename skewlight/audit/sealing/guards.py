"""Checking the tables that guards read against the log: tombstones, their key, and accounts.

Entries of the first release have no digests of these. What those entries imply is checked, and the
sealer adds one `upgrade` entry with the digests when it first meets such a log.
"""

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from skewlight.audit import accounts, entries, holds
from skewlight.audit.sealing.leaves import ENTRIES
from skewlight.store import tables, tombstones
from skewlight.store.tombstones import Tombstones

Report = Callable[[str], None]
_PAGE = 500


def _logged(connection: sa.Connection, kind: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and the facts of each entry of a kind, the oldest first."""
    query = ENTRIES.filter_by(kind=kind).order_by("id").limit(_PAGE)
    page = connection.execute(query).all()
    while page:
        yield from ((entry.id, entries.facts_of(entry)) for entry in page)
        page = connection.execute(query.where(tables.entries.c.id > page[-1].id)).all()


def _upgrade_facts(connection: sa.Connection) -> dict[str, Any] | None:
    return next((facts for _, facts in _logged(connection, "upgrade")), None)


def log_upgrade(connection: sa.Connection) -> None:
    """Append the `upgrade` entry, if the log needs one and has none."""
    is_needed = (
        any("tombstones" not in facts for _, facts in _logged(connection, "erasure"))
        or any(
            f.get("id_mark") and "tombstone_key" not in f for _, f in _logged(connection, "hold")
        )
        or any(f.get("role") and "fingerprint" not in f for _, f in _logged(connection, "account"))
    )
    if is_needed and _upgrade_facts(connection) is None:
        facts: dict[str, Any] = {
            "tombstones": tombstones.digest_of(tombstones.made_by(connection, None)),
            "accounts": accounts.fingerprints(connection),
        }
        if (marks := Tombstones.for_reading(connection)).secret:
            facts["tombstone_key"] = marks.fingerprint
        entries.append(connection, "upgrade", entries.SYSTEM, facts)


def check(connection: sa.Connection, report: Report) -> None:
    upgrade = _upgrade_facts(connection) or {}
    _check_tombstones(connection, report)
    _check_earlier_tombstones(connection, upgrade, report)
    if not _key_is_unchanged(connection, upgrade):
        report(
            "The tombstone key was changed or removed. Erased events can come back, and a hold on "
            "an id covers everything until the key is put back or the hold is released."
        )
    _check_accounts(connection, upgrade, report)


def _check_tombstones(connection: sa.Connection, report: Report) -> None:
    for number, facts in _logged(connection, "erasure"):
        digest = tombstones.digest_of(tombstones.made_by(connection, number))
        if digest != facts.get("tombstones", tombstones.digest_of([])):
            report(f"A tombstone of the erasure in entry {number} was changed, removed or added.")
    owner = tables.tombstones.c.entry_id
    is_logged = sa.exists().where(tables.entries.c.id == owner, tables.entries.c.kind == "erasure")
    if connection.execute(sa.select(owner).where(owner.is_not(None), ~is_logged).limit(1)).first():
        report("A tombstone was added: the log has no erasure for it.")


def _check_earlier_tombstones(
    connection: sa.Connection, upgrade: dict[str, Any], report: Report
) -> None:
    """Retention left a tombstone for each record, and a request one unless it was a repeat."""
    by_retention = requests = requests_with_records = 0
    for _, facts in _logged(connection, "erasure"):
        if "tombstones" in facts or not isinstance(facts.get("records"), int):
            continue
        if facts.get("cause") == "retention":
            by_retention += facts["records"]
        else:
            requests += 1
            requests_with_records += facts["records"] > 0
    fewest = by_retention + max(requests_with_records, min(requests, 1))
    query = sa.select(sa.func.count()).select_from(tables.tombstones).filter_by(entry_id=None)
    digest = tombstones.digest_of(tombstones.made_by(connection, None))
    count_fits = fewest <= (connection.scalar(query) or 0) <= by_retention + requests
    if not count_fits or digest != upgrade.get("tombstones", digest):
        report("A tombstone was changed, removed or added: they do not fit the log's erasures.")


def _key_is_unchanged(connection: sa.Connection, upgrade: dict[str, Any]) -> bool:
    marks = Tombstones.for_reading(connection)
    fingerprint = marks.fingerprint
    return (
        upgrade.get("tombstone_key", fingerprint) == fingerprint
        and all(
            holds.has_its_key(connection, hold, marks) for _, hold in _logged(connection, "hold")
        )
        and all(
            marks.secret and facts.get("tombstone_key", fingerprint) == fingerprint
            for _, facts in _logged(connection, "erasure")
        )
    )


def _check_accounts(connection: sa.Connection, upgrade: dict[str, Any], report: Report) -> None:
    latest = {str(facts.get("name")): facts for _, facts in _logged(connection, "account")}
    logged = {name: facts for name, facts in latest.items() if facts.get("role")}
    roles: dict[str, str] = dict(
        connection.execute(sa.select(*tables.accounts.c["name", "role"])).all()
    )
    fingerprints = accounts.fingerprints(connection)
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
