"""Reports the files from which a run got no event and no label, so that the run can fail."""

from collections.abc import Sequence

from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.sorted_files import SortedFilesSource
from skewlight.consumer.sources.tables import TableSource
from skewlight.store import intake_activity, rejects
from skewlight.store.database import Database, Transaction

FileSource = LineSource | TableSource | SortedFilesSource


def describe_files_without_events(database: Database, files: Sequence[FileSource]) -> list[str]:
    """A sentence for each file that had new lines, none of which could be used."""
    with database.read() as connection:
        descriptions = [_describe(connection, file) for file in files if file.new_messages]
    return [description for description in descriptions if description]


def _describe(connection: Transaction, file: FileSource) -> str | None:
    """Why the file gave nothing, or None if it gave something."""
    since = file.opened_at
    if intake_activity.counted_events_since(connection, file.stream_id, since):
        return None
    reasons = rejects.count_by_reason(connection, file.stream_id, since)
    all_set_aside = reasons.total() >= file.new_messages
    if not all_set_aside and _may_rightly_give_no_events(connection, file, bool(reasons)):
        return None
    lines = "its new line" if file.new_messages == 1 else f"{file.new_messages:,} new lines"
    summary = f"{file.name} gave no event or label from {lines}."
    if not reasons:
        return f"{summary} Check the model's name, --input-format and --ignore-other-models."
    [(reason, _)] = reasons.most_common(1)
    return f"{summary} The commonest reason: {reason} `skewlight rejects` lists them all."


def _may_rightly_give_no_events(
    connection: Transaction, file: FileSource, has_rejects: bool
) -> bool:
    if not isinstance(file, LineSource):
        # Its columns have been checked, so the other rows were labels or repeats.
        return True
    if not has_rejects and file.new_messages == file.catch_up_messages:
        # A model was added to the run, and the file has nothing for it yet.
        return True
    # A file may hold only labels, or only requests whose responses are in another.
    return intake_activity.took_anything_since(connection, file.opened_at)
