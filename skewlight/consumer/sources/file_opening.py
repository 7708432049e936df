"""Opens one file of a folder, as a table or as events, by what it holds."""

from collections.abc import Sequence

from skewlight.consumer.sources import event_files, file_contents
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.tables import TableSettings, TableSource
from skewlight.store.database import Database


def open_file(
    database: Database, file: SourceFile, settings: TableSettings, model_ids: Sequence[int]
) -> LineSource | TableSource:
    if file_contents.format_of(file.name, file_contents.read_head(file)) != "events":
        return TableSource(database, file, settings)
    content = event_files.unpack_if_gzip(file.open(), file.name)
    try:
        return LineSource(database, content, model_ids, file.name, file.size)
    except BaseException:
        content.close()
        raise
