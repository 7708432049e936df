"""Passing a long list from a worker to the web role, which has no model, a page at a time.

A page is the rows that come from one range of the ledger's serials. Any worker can make any page.
"""

import base64
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from skewlight.analysis.impact.traffic import Position, Traffic
from skewlight.store.ledger import context

_FIRST_PAGE_SERIALS = 2_000
_MOST_PAGE_SERIALS = 250_000
#: Pages are sized to take this long, which is well within the time that a question may take.
_PAGE_SECONDS = 5

Json = dict[str, Any]


def make_page(
    traffic: Traffic,
    start: Position,
    stop: Position,
    cursor: Json | None,
    tables_of: Callable[[Traffic], Iterable[pa.Table]],
) -> Json:
    """The page at a cursor, or the first. Its `next` is the following cursor, or None."""
    clock = traffic.database.clock
    listed = traffic.parts(start, stop)
    last = min(max((part.last_serial for part in listed), default=0), traffic.last_serial)
    first = min((part.first_serial for part in listed), default=1)
    after, size = (cursor["after"], cursor["size"]) if cursor else (first - 1, _FIRST_PAGE_SERIALS)
    started = clock.monotonic()
    through = min(after + size, last)
    tables = list(tables_of(replace(traffic, after_serial=after, last_serial=through)))
    affordable = size * _PAGE_SECONDS / max(clock.monotonic() - started, 0.001)
    following = {"after": through, "size": int(min(max(affordable, 1), _MOST_PAGE_SERIALS))}
    return {
        "rows": _packed(context.concat(tables)) if tables else None,
        "next": following if through < last else None,
    }


def read_pages(ask: Callable[[Json | None], Json]) -> Iterator[pa.Table]:
    """The tables of all pages. The first is asked for at once, so that a refusal is raised here."""

    def tables(page: Json) -> Iterator[pa.Table]:
        while True:
            if page["rows"]:
                yield pa.ipc.open_stream(base64.b64decode(page["rows"])).read_all()
            if page["next"] is None:
                return
            page = ask(page["next"])

    return tables(ask(None))


def _packed(table: pa.Table) -> str:
    content = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(content, table.schema, options=options) as writer:
        writer.write_table(table)
    return base64.b64encode(content.getvalue()).decode()
