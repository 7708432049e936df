"""Reads the tables and the files of events that an address names, in the order of their times.

A file that cannot be read is reported, and the others go on. The database remembers the name, size
and date of each finished file, so a later run need not open that file again.
"""

import logging
import os
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sources import event_files, file_contents, file_order
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.sources.file_listing import FileListing, SourceFile
from skewlight.consumer.sources.file_opening import open_file
from skewlight.consumer.sources.file_order import FileGroup
from skewlight.consumer.sources.file_outcomes import FileSource, describe_files_without_events
from skewlight.consumer.sources.settling import SettlingFiles
from skewlight.consumer.sources.sorted_files import SortedFilesSource
from skewlight.consumer.sources.tables import TableSettings
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store import finished_files
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database
from skewlight.store.ledger import location
from skewlight.store.streams import NOWHERE, close_stream, open_stream, position_of

log = logging.getLogger(__name__)

#: A watched address is listed this often. An object store charges for each listing.
_LOCAL_LISTING_SECONDS = 1
_REMOTE_LISTING_SECONDS = 5
#: However many files there are, listing them takes at most one part in this many of the time.
_LISTING_TIME_FACTOR = 20
#: How long a poll waits when there is no new file.
_IDLE_SECONDS = 0.2
#: A watched file whose store failed is tried again after this long.
_RETRY_SECONDS = 30


class _OpenGroup(NamedTuple):
    source: FileSource
    model_names: Sequence[str]


class FileSetSource:
    """With `watch` it never finishes, and takes each new or changed file once that has settled."""

    def __init__(
        self, database: Database, catalog: Catalog, address: str, format: LogFormat, watch: bool
    ):
        self._database = database
        self._catalog = catalog
        self._format = format
        self._clock = database.clock
        self._listing = FileListing(address, _own_paths(database, catalog))
        self._settling = SettlingFiles(self._clock) if watch else None
        self._waiting: deque[FileGroup] = deque()
        self._current: _OpenGroup | None = None
        self._next_listing = 0.0
        #: By signature, when a file that was dealt with may be tried again.
        self._resting_until: dict[str, float] = {}
        self._models = self._known_models()
        self._mentioned: set[str] = set()
        self._unstored_failure: Batch | None = None
        self._total_bytes = 0
        self._finished_bytes = 0
        self._first_group_bytes = 0
        self.finished = False
        #: What went wrong, in a sentence for each file. A watched source only reports them.
        self.failures: list[str] = []
        if not watch:
            self._list_once()

    def _list_once(self) -> None:
        try:
            files = self._listing.files()
        except OSError as error:
            raise SkewlightError(_describe_failure(self._listing.name, error)) from error
        self._mention_passed_over()
        if not files:
            raise SkewlightError(f"{self._listing.name} has no table and no file of events.")
        unfinished = self._unfinished(files)
        if len(unfinished) < len(files):
            skipped = len(files) - len(unfinished)
            log.info(
                "Files of %s that were read before: %d of %d.",
                self._listing.name,
                skipped,
                len(files),
            )
        self._enqueue(unfinished)

    def _list_again(self, settling: SettlingFiles) -> None:
        started = self._clock.monotonic()
        try:
            files = self._listing.files()
        except FileNotFoundError:
            self._mention(f"{self._listing.name} does not exist yet.")
            files = []
        except OSError as error:
            raise Unavailable(_describe_failure(self._listing.name, error)) from error
        if self._known_models() != self._models:
            # A new model must read the old files, and a new bundle may fit a file that was refused.
            self._models = self._known_models()
            self._resting_until.clear()
        by_signature = {file.signature: file for file in files}
        self._resting_until = {
            signature: until
            for signature, until in self._resting_until.items()
            if signature in by_signature and until > started
        }
        changed = [by_signature[key] for key in by_signature.keys() - self._resting_until.keys()]
        self._mention_passed_over()
        now = self._clock.monotonic()
        interval = _REMOTE_LISTING_SECONDS if self._listing.is_remote else _LOCAL_LISTING_SECONDS
        self._next_listing = now + max(interval, (now - started) * _LISTING_TIME_FACTOR)
        self._enqueue(settling.ready_among(self._unfinished(changed)))

    def _unfinished(self, files: list[SourceFile]) -> list[SourceFile]:
        signatures = [file.signature for file in files]
        model_names = self._table_settings().model_names
        with self._database.read() as transaction:
            finished = finished_files.among_these(transaction, signatures, model_names)
        self._resting_until |= dict.fromkeys(finished, float("inf"))
        return [file for file in files if file.signature not in finished]

    def _enqueue(self, files: list[SourceFile]) -> None:
        self._waiting += file_order.in_order(files, self._table_settings().column_names())
        self._total_bytes += sum(file.size for file in files)

    def _mention_passed_over(self) -> None:
        for sentence in self._listing.passed_over:
            self._mention(f"{sentence} It is not read.")

    def _mention(self, message: str) -> None:
        if message not in self._mentioned:
            self._mentioned.add(message)
            log.warning("%s", message)

    def _known_models(self) -> set[tuple[int, bool]]:
        return {(model.id, isinstance(model, Deployed)) for model in self._catalog.versions()}

    def _table_settings(self) -> TableSettings:
        names = sorted({model.name for model in self._catalog.versions()})
        bundles = [model.bundle for model in self._catalog.deployed()]
        return TableSettings(names, bundles, self._format.mapping, self._format.model)

    @property
    def share_read(self) -> float:
        """How much of the files' bytes has been read, from 0 to 1."""
        current = self._current
        started_bytes = self._first_group_bytes * (current.source.share_read or 0) if current else 0
        return (
            (self._finished_bytes + started_bytes) / self._total_bytes if self._total_bytes else 1
        )

    def poll(self) -> list[Batch]:
        if self._unstored_failure:
            return [self._unstored_failure]
        if not self._waiting:
            self._await_files()
            return []
        group = self._waiting[0]
        try:
            self._current = self._current or self._open(group)
            batches = self._current.source.poll()
        except (*file_contents.CONTENT_ERRORS, OSError) as error:
            if group.needs_sorting:
                self._read_unsorted(group, error)
            else:
                self._fail(group.files[0], error)
            return []
        if self._current.source.finished:
            self._finish(group, self._current)
        return batches

    def _await_files(self) -> None:
        if self._settling is None:
            self.finished = True
        elif self._clock.monotonic() >= self._next_listing:
            self._list_again(self._settling)
        else:
            self._clock.sleep(_IDLE_SECONDS)

    def _open(self, group: FileGroup) -> _OpenGroup:
        settings = self._table_settings()
        self._first_group_bytes = sum(file.size for file in group.files)
        model_ids = [model.id for model in self._catalog.versions()]
        source: FileSource
        if group.needs_sorting:
            source = SortedFilesSource(self._database, group.files, settings, model_ids)
        else:
            source = open_file(self._database, group.files[0], settings, model_ids)
        return _OpenGroup(source, settings.model_names)

    def _finish(self, group: FileGroup, current: _OpenGroup) -> None:
        source = current.source
        left_out = source.left_out if isinstance(source, SortedFilesSource) else []
        files = [file for file in group.files if file not in left_out]
        descriptions = describe_files_without_events(self._database, [source])
        with self._database.write() as transaction:
            for file in files:
                finished_files.add(transaction, file.signature, current.model_names)
        for description in descriptions:
            self._report(description)
        self._go_on(files, float("inf"))
        self._waiting.extendleft(FileGroup([file]) for file in reversed(left_out))

    def _read_unsorted(self, group: FileGroup, error: BaseException) -> None:
        log.warning(
            "Cannot sort %s by time, so it is read as it is: %s", group.files[0].name, error
        )
        self._go_on([], float("inf"))
        self._waiting.extendleft(FileGroup([file]) for file in reversed(group.files))

    def _fail(self, file: SourceFile, error: BaseException) -> None:
        """Report the file. Its rows up to the fault are stored, and are not counted again."""
        description = _describe_failure(file.name, error)
        if self._current:
            close_stream(self._database, self._current.source.stream_id)
        if self._settling and not isinstance(error, FileNotFoundError):
            self._unstored_failure = self._as_reject(file, description)
        self._report(description)
        is_content_bad = isinstance(error, file_contents.CONTENT_ERRORS)
        self._go_on(
            [file], float("inf") if is_content_bad else self._clock.monotonic() + _RETRY_SECONDS
        )

    def _as_reject(self, file: SourceFile, description: str) -> Batch | None:
        """A batch that leaves one reject for the file, so that `status` and the pages show it."""
        stream = open_stream(self._database, f"unreadable:{file.signature}", 0)
        if stream.position != NOWHERE:
            close_stream(self._database, stream.id)
            return None
        payload = msgspec.json.encode({"file": file.name})
        return Batch(stream.id, NOWHERE, 1, (), (), (), unreadable=[(1, payload, description)])

    def _report(self, description: str) -> None:
        if self._settling or len(self._waiting) > 1:
            log.error("%s", description)
        if not self._settling:
            self.failures.append(description)

    def _go_on(self, files: list[SourceFile], resting_until: float) -> None:
        self.close()
        self._waiting.popleft()
        for file in files:
            self._finished_bytes += file.size
            self._resting_until[file.signature] = resting_until

    def stored(self, batches: list[Batch]) -> None:
        if self._current:
            self._current.source.stored(batches)
        elif failure := self._unstored_failure:
            self._unstored_failure = None
            close_stream(self._database, failure.stream)

    def rewind(self) -> None:
        if self._current:
            self._current.source.rewind()
        elif failure := self._unstored_failure:
            # Another process may have stored the same reject.
            with self._database.read() as transaction:
                if position_of(transaction, failure.stream) != NOWHERE:
                    self._unstored_failure = None

    def close(self) -> None:
        current = self._current
        self._current = None
        if current:
            current.source.close()


def _describe_failure(name: str, error: BaseException) -> str:
    if isinstance(error, event_files.GZIP_ERRORS):
        return event_files.describe_damage(name, error)
    cause = str(getattr(error, "strerror", None) or error).rstrip(".")
    has_name = cause.startswith((f"{name} ", f"The gzip file {name} "))
    return f"{cause}." if has_name else f"Cannot read {name}: {cause}."


def _own_paths(database: Database, catalog: Catalog) -> list[str]:
    """How the paths of Skewlight's own files begin. Those may lie in the source's folder."""
    paths = [f"{model.bundle.folder}/" for model in catalog.deployed()]
    if database.is_sqlite:
        path = os.path.realpath(database.url.database or "")
        paths += [path] if os.path.splitext(path)[1] else [f"{path}.", f"{path}-"]
    with database.read() as transaction:
        ledger = location.current(transaction)
    return [*paths, ledger.partition("?")[0].rpartition("://")[2].rstrip("/") + "/"]
