"""Every table of the database.

Times are in seconds since 1970. A column called `time` holds an event's own time. A column whose
name ends in `_at` holds the time on Skewlight's clock.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _id() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _record_key(name: str = "record_id") -> Column[int]:
    """SQLite keeps a table in the order of its key only if that is declared INTEGER."""
    return _key(**{name: BigInteger().with_variant(Integer, "sqlite")})[0]


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in types.items()]


def _key(**types: Any) -> list[Column[Any]]:
    return [Column(n, kind, primary_key=True, autoincrement=False) for n, kind in types.items()]


#: Facts about this database, such as the name of its Kafka consumer group.
settings = Table("settings", metadata, *_key(name=Text), *_required(value=Text))

#: One row, which counts the rejects that name no known model.
unclaimed = Table("unclaimed", metadata, *_key(id=Integer), *_required(rejected=BigInteger))

#: A row for each model and version. `description` is what a record needs from its bundle.
models = Table(
    "models",
    metadata,
    _id(),
    *_required(name=Text, version=Text, digest=Text, path=Text, description=JSON),
    *_required(stage=Text, announced=Boolean),
    *_required(events=BigInteger, rejected=BigInteger, sampled=BigInteger, explained=BigInteger),
    *_required(heard_at=Double),
    *_optional(last_event_at=Double),
    Column("deferred", BigInteger, nullable=False, server_default="0"),
    # Events that were passed over: repeats, and those that had been erased or had expired.
    Column("repeated", BigInteger, nullable=False, server_default="0"),
    Column("suppressed", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("name", "version", name="models_identity"),
)

#: A row for each model that a process's role attends to. Model 0 stands for the whole database.
heartbeats = Table(
    "heartbeats",
    metadata,
    *_key(model_id=BigInteger, role=Text, process=Text),
    *_required(state=Text, beat_at=Double),
    *_optional(succeeded_at=Double, failure_kind=Text, failure_cause=Text, failing_since=Double),
)

#: Events that must wait before they are counted. `models.deferred` is their number.
#: A payload is an event, or a server's request with its response if the bundle was missing.
deferred_events = Table(
    "deferred_events",
    metadata,
    _id(),
    *_required(model_id=BigInteger, event_id=Text, payload=LargeBinary, is_exchange=Boolean),
    *_required(stream_id=BigInteger, position=BigInteger, partitions=Integer, arrival=Double),
    Index("deferred_events_in_order", "model_id", "id"),
    sqlite_autoincrement=True,
)

#: A file, or a partition of a topic. `position` moves only by compare-and-set, in the transaction
#: that stores the messages that were read. The monitor waits for a stream until `active_until`.
streams = Table(
    "streams",
    metadata,
    _id(),
    *_required(source=Text, part=Integer, position=BigInteger, fingerprint=Text),
    *_required(active_until=Double, arrival=Double),
    *_optional(passed_over_at=Double),
    UniqueConstraint("source", "part", name="streams_identity"),
)

#: The files that a model has read to their end, by a hash of their path, size and date.
finished_files = Table("finished_files", metadata, *_key(signature=Text, model=Text))

#: Offsets that Kafka no longer had when they were due.
gaps = Table(
    "gaps",
    metadata,
    _id(),
    *_required(stream_id=BigInteger, expected=BigInteger, found=BigInteger, found_at=Double),
)

#: Value counts of a run of events from one stream. `times` are kept while the cell is open.
#: `clock` is their median time, but never runs backwards. The monitor gives each cell its block.
#: `binned` has the events one by one. Those from before `horizon` were old, and are not judged.
cells = Table(
    "cells",
    metadata,
    *_key(model_id=BigInteger, stream_id=BigInteger, sequence=BigInteger),
    *_required(events=Integer, counts=LargeBinary, times=LargeBinary, closed=Boolean),
    *_required(earliest=Double, latest=Double, clock=Double, stored_at=Double),
    *_optional(block=BigInteger, binned=LargeBinary, horizon=Double),
    Index("cells_in_order", "model_id", "block", "clock", "stream_id", "sequence"),
)

#: By hour of event time: what the consumers saw, and why a flagged event made no record.
hours = Table(
    "hours",
    metadata,
    *_key(model_id=BigInteger, hour=BigInteger),
    *_required(events=BigInteger, flagged=BigInteger),
    *_required(repeated=BigInteger, suppressed=BigInteger, set_aside=BigInteger),
)

#: A sampled prediction. `event` is its JSON as received; `images` are digests, end to end.
records = Table(
    "records",
    metadata,
    _id(),
    *_required(model_id=BigInteger, event_id=Text, item=Integer, time=Double, event=LargeBinary),
    *_required(decision=Integer, reason=Text, inclusion_probability=Double),
    *_required(stream_id=BigInteger, position=BigInteger, cell=BigInteger),
    *_required(bins=LargeBinary, prediction=LargeBinary),
    *_optional(images=LargeBinary),
    UniqueConstraint("event_id", "item", "model_id", "time", name="records_identity"),
    Index("records_by_cell", "model_id", "stream_id", "cell"),
    Index("records_by_time", "model_id", "time"),
    sqlite_autoincrement=True,
)

#: Records that wait for a worker; rare ones have priority 0.
pending = Table(
    "pending",
    metadata,
    _record_key(),
    *_required(model_id=BigInteger, priority=Integer, stream_id=BigInteger, cell=BigInteger),
    *_required(leased_until=Double, attempts=Integer),
    Index("pending_in_order", "model_id", "priority", "record_id"),
    Index("pending_by_cell", "model_id", "stream_id", "cell"),
)

#: Arrays are little-endian 32-bit floats. `watched` has each watched class's attributions.
explanations = Table(
    "explanations",
    metadata,
    _record_key(),
    *_required(attributions=LargeBinary, watched=LargeBinary, scores=LargeBinary),
    *_required(output=Double, baseline_output=Double, explained_class=Integer),
    *_required(error=Double, approximation_error=Double, substituted=Text, explained_at=Double),
    *_required(leading=Integer, salt=LargeBinary),
    *_optional(detail=LargeBinary),
)

#: Each image once, under the SHA-256 of its content; and the records that use it.
images = Table("images", metadata, *_key(digest=LargeBinary), *_required(content=LargeBinary))
image_uses = Table("image_uses", metadata, *_key(digest=LargeBinary, record_id=BigInteger))

#: All else that the log holds: verdicts, labels, alert actions, exports, erasures and holds.
#: `note` may be personal. The seal covers `commitment`, its salted hash, so a note can be erased.
entries = Table(
    "entries",
    metadata,
    _id(),
    *_required(kind=Text, actor=Text, made_at=Double, facts=Text, commitment=LargeBinary),
    *_optional(record_id=BigInteger, salt=LargeBinary, note=Text, batch=BigInteger),
    Index("entries_by_record", "record_id"),
    Index("entries_by_kind", "kind", "id"),
    sqlite_autoincrement=True,
)

#: What waits for the sealer. A member of the log is a record's id, or minus an entry's.
unsealed = Table("unsealed", metadata, _record_key("member"))

#: The sealed log: members, their leaf hashes, and the signed checkpoint over both.
#: `lowest` and `highest` bound its records' ids, so that a record's batch can be found.
batches = Table(
    "batches",
    metadata,
    _record_key("number"),
    *_required(lowest=BigInteger, highest=BigInteger),
    *_required(checkpoint=Text, members=LargeBinary, leaves=LargeBinary),
    Index("batches_by_record", "highest", "lowest"),
)

#: What is left of an erased record. The entry of its erasure holds a digest of these rows.
erased = Table(
    "erased",
    metadata,
    _record_key(),
    *_required(entry_id=BigInteger, model_id=BigInteger, reason=Text, time=Double, sealed=Integer),
    Index("erased_by_entry", "entry_id"),
)

#: Keyed hashes of what was erased, so that a replay does not bring it back. The erasure's entry
#: holds a digest of its tombstones. Those of the first release name no entry.
tombstones = Table(
    "tombstones",
    metadata,
    *_key(mark=LargeBinary),
    *_optional(entry_id=BigInteger),
    Index("tombstones_by_entry", "entry_id"),
    sqlite_with_rowid=False,
)

#: The event times that retention has removed of each model version. Events of such a time are
#: not taken in again.
expired_periods = Table(
    "expired_periods",
    metadata,
    *_key(model_id=BigInteger),
    *_required(earliest=Double, latest=Double),
)

#: Erasures that have yet to reach the ledger's files. With no `id_hash`, all are searched.
unfinished_erasures = Table(
    "unfinished_erasures", metadata, *_key(entry_id=BigInteger), *_optional(id_hash=LargeBinary)
)

#: When a version's predictions up to a serial had been stored. Retention keeps these notes, so
#: that a prediction whose time lies in the future expires too.
ledger_arrivals = Table(
    "ledger_arrivals",
    metadata,
    *_key(model_id=BigInteger, serial=BigInteger),
    *_required(stored_at=Double),
)

#: For an entry whose note was erased apart from its record, the erasure that accounts for it.
erased_notes = Table(
    "erased_notes", metadata, *_key(entry_id=BigInteger), *_required(erasure_id=BigInteger)
)

#: The nodes of a hash tree that says which records are sealed, and which entries each one has.
log_index = Table(
    "log_index",
    metadata,
    *_key(level=Integer, position=BigInteger),
    *_required(content=LargeBinary),
)

#: The review queue: a row for each way to sort a record, by time (field "") or a context field.
#: Its one index holds every column, so no filter has to leave it.
listings = Table(
    "listings",
    metadata,
    *_key(record_id=BigInteger, field=Text),
    *_required(model_id=BigInteger, rare=Integer, value=Double, time=Double),
    *_required(decision=Integer, leading=Integer, verdict=Integer),
    Index(
        "listings_in_order",
        *["model_id", "field", "rare", "value", "record_id"],
        *["time", "decision", "leading", "verdict"],
    ),
    sqlite_with_rowid=False,
)

#: Records that a reviewer has been handed.
claims = Table("claims", metadata, _record_key(), *_required(reviewer=Text, until=Double))

#: What people ask of a model. A row lives only while someone waits for its answer.
questions = Table(
    "questions",
    metadata,
    _id(),
    *_required(model_id=BigInteger, kind=Text, body=Text, asked_at=Double, taken=Boolean),
    *_optional(answer=Text, refusal=Text),
    sqlite_autoincrement=True,
)

#: The accounts, and the browsers that have signed in. A `secret` is the SHA-256 of a random token.
accounts = Table(
    "accounts",
    metadata,
    *_key(name=Text),
    *_required(role=Text, secret=Text, made_at=Double),
    UniqueConstraint("secret", name="accounts_secret"),
)
sessions = Table("sessions", metadata, *_key(secret=Text), *_required(name=Text, until=Double))

#: Messages that were set aside. `model_id` is null where the message names no known model.
rejects = Table(
    "rejects",
    metadata,
    _id(),
    *_optional(model_id=BigInteger),
    *_required(stream_id=BigInteger, position=BigInteger, payload=LargeBinary),
    *_required(reason=Text, rejected_at=Double),
    # A cut payload is only the start of a message. Its row may stand for many messages.
    Column("cut", Boolean, nullable=False, server_default="0"),
    Column("messages", Integer, nullable=False, server_default="1"),
    Index("rejects_by_model", "model_id", "id"),
    sqlite_autoincrement=True,
)

#: The latest label for a prediction of any version of a model.
labels = Table(
    "labels",
    metadata,
    *_key(event_id=Text, item=Integer, model=Text),
    *_required(label=Text, time=Double, received_at=Double, matched=Boolean),
    Index("labels_by_age", "matched", "received_at"),
)

#: A request or a response that waits for its other half.
halves = Table(
    "halves",
    metadata,
    *_key(pair=Text),
    *_optional(request=LargeBinary, response=LargeBinary),
    *_required(stream_id=BigInteger, position=BigInteger, received_at=Double),
    Index("halves_by_age", "received_at"),
)

#: Each model's monitor state. A monitor may store only if `revision` is still the one that it read.
monitors = Table(
    "monitors",
    metadata,
    *_key(model_id=BigInteger),
    *_required(revision=BigInteger, state=JSON),
    *_optional(normal=LargeBinary, performance=JSON, traffic=JSON),
)

#: Running totals of all counts at the end of a block. Older ones are kept ever more sparsely.
totals = Table(
    "totals",
    metadata,
    *_key(model_id=BigInteger, block=BigInteger),
    *_required(time=Double, counts=LargeBinary),
)

#: Skew, drift and influence over time, thinned in the same way.
snapshots = Table(
    "snapshots",
    metadata,
    *_key(model_id=BigInteger, block=BigInteger),
    *_required(time=Double, figures=JSON, expires=BigInteger),
)

alerts = Table(
    "alerts",
    metadata,
    _id(),
    *_required(model_id=BigInteger, severity=Text, state=Text, body=JSON),
    Index("alerts_by_state", "model_id", "state"),
    sqlite_autoincrement=True,
)

#: What the ledger's rows add to an alert. It is apart, so that workers never block the monitor.
assessments = Table(
    "assessments", metadata, *_key(alert_id=BigInteger), *_required(body=JSON, is_final=Boolean)
)

#: A silence belongs to the alert on which it was placed, and so to one version of a model.
silences = Table(
    "silences",
    metadata,
    *_key(alert_id=BigInteger),
    *_required(model_id=BigInteger, subject=Text, severity=Text, repeats=Boolean),
    *_required(actor=Text, placed_at=Double, until=Double),
    *_optional(cause=Text),
)

#: Changes that people made the new normal, with what the monitor needs to undo each.
acceptances = Table(
    "acceptances",
    metadata,
    *_key(alert_id=BigInteger),
    *_required(model_id=BigInteger, stage=Text, actor=Text, accepted_at=Double),
    *_optional(normal=LargeBinary, state_before=JSON),
)

#: Messages that a target has yet to take. `target` is a digest, since a URL may hold a secret.
deliveries = Table(
    "deliveries",
    metadata,
    _id(),
    *_required(target=Text, alert_id=BigInteger, message=JSON, attempts=Integer, due_at=Double),
    sqlite_autoincrement=True,
)

#: What quality is judged against, how labels are treated, and the latest figures. The monitor's
#: role writes it. store/quality.py describes the columns.
quality_versions = Table(
    "quality_versions",
    metadata,
    *_key(model_id=BigInteger),
    *_required(yardstick=LargeBinary, maturity=Double),
    *_optional(default_label=Text, delays=LargeBinary, latest=JSON),
)

#: A summary of each day's predictions and labels. It can always be made again from the ledger.
quality_days = Table(
    "quality_days",
    metadata,
    *_key(model_id=BigInteger, day=Integer),
    *_required(settings=Text, revision=Text, outline=LargeBinary, tally=LargeBinary),
)

#: Predictions that were drawn to be labelled. They are named only by their serials in the ledger.
label_requests = Table(
    "label_requests",
    metadata,
    _id(),
    *_required(model_id=BigInteger, since=Double, until=Double, requested_at=Double),
    *_required(serials=LargeBinary, probabilities=LargeBinary, were_labelled=LargeBinary),
    sqlite_autoincrement=True,
)

#: The last serial of each version's predictions, and of its labels. Writers take turns on this row.
ledger_heads = Table(
    "ledger_heads", metadata, *_key(model_id=BigInteger, kind=Text), *_required(serial=BigInteger)
)

#: The ledger's batches and files. `Part` in store/ledger/parts.py describes the columns.
ledger_parts = Table(
    "ledger_parts",
    metadata,
    _id(),
    *_required(model_id=BigInteger, kind=Text, rows=BigInteger, memory=BigInteger),
    *_required(earliest=Double, latest=Double, packed_days=LargeBinary),
    *_required(first_serial=BigInteger, last_serial=BigInteger, stored_at=Double, is_small=Boolean),
    *_optional(movable_until=Double, name=Text, digest=Text),
    Index("ledger_parts_by_time", "kind", "model_id", "latest"),
    Index("ledger_parts_by_serial", "kind", "model_id", "last_serial"),
    sqlite_autoincrement=True,
)

#: A batch's rows, as a compressed Arrow file.
ledger_batches = Table(
    "ledger_batches", metadata, _record_key("part_id"), *_required(content=LargeBinary)
)

#: Every file that is in use, is being written, or has yet to be deleted.
ledger_files = Table(
    "ledger_files",
    metadata,
    *_key(name=Text),
    *_required(location=Text, state=Text, registered_at=Double),
    Index("ledger_files_by_state", "state"),
)

#: The Parquet files themselves, if the database is their location.
ledger_contents = Table(
    "ledger_contents", metadata, *_key(name=Text), *_required(content=LargeBinary)
)

#: The shards of each file's Bloom filter of ids.
ledger_id_filters = Table(
    "ledger_id_filters",
    metadata,
    *_key(shard=Integer, part_id=BigInteger),
    *_required(bits=LargeBinary),
    Index("ledger_id_filters_by_part", "part_id"),
)

#: How far a version's ratios of decision rates have been followed. `serial` moves only by
#: compare-and-set. The version's monitor turns the findings in `outcome` into alerts.
fairness_watches = Table(
    "fairness_watches",
    metadata,
    *_key(model_id=BigInteger),
    *_required(serial=BigInteger, state=JSON, outcome=JSON),
)

decay_watches = Table(
    "decay_watches",
    metadata,
    *_key(model_id=BigInteger),
    *_required(revision=BigInteger, norm=LargeBinary, state=LargeBinary),
    *_optional(judged_until=Double),
)
