"""Opens the value of `--source` that names a file, a folder, a glob or an object store's URL."""

import os
from contextlib import suppress
from dataclasses import replace

from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sources import file_contents
from skewlight.consumer.sources.file_listing import FileListing
from skewlight.consumer.sources.file_sets import FileSetSource
from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.table_columns import as_paths
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database


def open_files(
    database: Database, catalog: Catalog, address: str, format: LogFormat, watch: bool = False
) -> tuple[LineSource | FileSetSource, LogFormat]:
    """The source, and the format in which the consumer is to read its messages."""
    if _is_pipe(address) or (not watch and _is_file_of_events(address)):
        model_ids = [model.id for model in catalog.versions()]
        return LineSource.open(database, address, model_ids), format
    bundles = [model.bundle for model in catalog.deployed()]
    format = replace(format, mapping=as_paths(format.mapping, bundles))
    return FileSetSource(database, catalog, address, format, watch), format


def _is_pipe(address: str) -> bool:
    is_stored = os.path.isfile(address) or os.path.isdir(address)
    return address == "-" or (os.path.exists(address) and not is_stored)


def _is_file_of_events(address: str) -> bool:
    if not os.path.isfile(address):
        return False
    if not os.path.getsize(address):
        # A log may not have its first event yet, but an empty table is an export that failed.
        return not address.lower().endswith((".csv", ".tsv", ".parquet"))
    # A file that cannot be opened goes to `LineSource`, which has the words for that.
    with suppress(OSError, *file_contents.CONTENT_ERRORS):
        (file,) = FileListing(address).files()
        return file_contents.format_of(address, file_contents.read_head(file)) == "events"
    return True
