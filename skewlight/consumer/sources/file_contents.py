"""What a source's file holds: its format, whether it is finished, and when its events begin."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, Literal, NamedTuple, cast

import pyarrow as pa
import xxhash

from skewlight.consumer.sources import event_files
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.schema.errors import SkewlightError
from skewlight.tables.reading import PARQUET_MAGIC, detect_encoding

Format = Literal["parquet", "csv", "events"]

#: What reading a file raises if it is damaged, unfinished, or not what it seems to be.
CONTENT_ERRORS = (
    SkewlightError,
    ValueError,
    csv.Error,
    pa.ArrowException,
    *event_files.GZIP_ERRORS,
)

HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 22
_TABLE_NAME = re.compile(r".*\.[ctp]sv(\.[\d_-]+)?(\.gz)?", re.IGNORECASE)
_EVENTS_NAME = re.compile(r".*\.(jsonl?|ndjson)(\..*)?", re.IGNORECASE)
_JSON_LINE = re.compile(rb"^\s*(\[\s*)?\{", re.MULTILINE)
_SEPARATOR = re.compile(rb"[,;|\t]")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"


@contextmanager
def unpacked(file: SourceFile) -> Iterator[BinaryIO]:
    """Open a file. If it is compressed with gzip, it is unpacked as it is read."""
    with file.open() as stored:
        is_gzip = stored.peek(2).startswith(event_files.GZIP_MAGIC)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if is_gzip else stored


def read_head(file: SourceFile) -> bytes:
    with unpacked(file) as content:
        return content.read(HEAD_BYTES)


def format_of(name: str, head: bytes) -> Format:
    """The content decides where it can, and otherwise the name."""
    if head.startswith(PARQUET_MAGIC):
        return "parquet"
    # Without its zero bytes, UTF-16 text can be searched like ASCII.
    text = head.lstrip(_BYTE_ORDER_MARKS).replace(b"\0", b"")
    if _JSON_LINE.match(text) or event_files.is_binary(head):
        return "events"
    if _TABLE_NAME.fullmatch(name):
        return "csv"
    may_be_events = _EVENTS_NAME.fullmatch(name) or _JSON_LINE.search(text)
    return "csv" if _SEPARATOR.search(text) and not may_be_events else "events"


def seems_finished(file: SourceFile) -> bool:
    """Whether Parquet has its footer, gzip its checksum, and text the end of its last line."""
    with file.open() as stored:
        magic = stored.read(len(PARQUET_MAGIC))
        stored.seek(max(file.size - len(PARQUET_MAGIC), 0))
        tail = stored.read(len(PARQUET_MAGIC))
    if magic == PARQUET_MAGIC:
        return tail == PARQUET_MAGIC and file.size > 2 * len(PARQUET_MAGIC)
    if not magic.startswith(event_files.GZIP_MAGIC):
        return ends_line(tail)
    try:
        with unpacked(file) as content:
            content.seek(0, io.SEEK_END)
    except event_files.GZIP_ERRORS:
        return False
    return True


def ends_line(content: bytes) -> bool:
    return content.rstrip(b"\0").endswith((b"\n", b"\r"))


class Survey(NamedTuple):
    """What one pass through a file's content shows."""

    size: int
    digest: str
    #: For each size that was asked for, the digest of that many first bytes.
    prefix_digests: dict[int, str]
    #: Whole lines from which to tell the encoding. They are not plain ASCII, if any line is not.
    sample: bytes
    ends_line: bool

    def encoding(self, name: str) -> str:
        return detect_encoding(self.sample, name).encoding


def survey(content: BinaryIO, size: int | None, prefix_sizes: Sequence[int]) -> Survey:
    """Read the first `size` bytes, or all of them."""
    content.seek(0)
    digest = xxhash.xxh3_128()
    prefix_digests = {}
    stops = sorted(set(prefix_sizes), reverse=True)
    offset = 0
    sample = last_block = b""
    while block := content.read(_BLOCK_BYTES if size is None else min(_BLOCK_BYTES, size - offset)):
        while stops and stops[-1] <= offset + len(block):
            prefix = digest.copy()
            prefix.update(block[: stops[-1] - offset])
            prefix_digests[stops.pop()] = prefix.hexdigest()
        digest.update(block)
        if not offset and b"\0" in block:
            sample = block[:HEAD_BYTES]
        elif sample.isascii() and b"\0" not in sample:
            sample = _whole_lines(block, is_first=not offset)
        offset += len(block)
        last_block = block
    return Survey(offset, digest.hexdigest(), prefix_digests, sample, ends_line(last_block[-8:]))


def _whole_lines(block: bytes, is_first: bool) -> bytes:
    """A block may begin and end in the middle of a character, which would look like an error."""
    start = 0 if is_first else block.find(b"\n") + 1
    end = block.rfind(b"\n") + 1 if len(block) == _BLOCK_BYTES else len(block)
    return block[start:end]
