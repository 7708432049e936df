"""Opens a file of events, and refuses a file of another kind before any line is counted."""

import codecs
import gzip
import re
import zlib
from io import BufferedIOBase, BufferedReader, FileIO
from typing import cast

from skewlight.schema.errors import SkewlightError

#: What reading a damaged or unfinished gzip file raises.
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

GZIP_MAGIC = b"\x1f\x8b"
#: The first bytes of files that people may pass by mistake, and what to call each kind.
_OTHER_KINDS = {
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    b"{\0": "UTF-16",
    b"\0{": "UTF-16",
    b"PAR1": "Parquet",
    b"Obj\x01": "an Avro container",
    b"PK\x03\x04": "a ZIP archive",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    GZIP_MAGIC: "still compressed with gzip",
}
#: A tar archive has its signature at this byte, and not at its start.
_TAR_MAGIC_OFFSET = 257
_JSON_ARRAY = re.compile(rb"\s*\[\s*\{")
#: A gzip file is checked in pieces of this size, to bound the memory.
_CHECK_CHUNK_BYTES = 1 << 20


def open_event_file(location: str) -> BufferedIOBase:
    """Open a file, or standard input for "-". A gzip file is unpacked as it is read."""
    is_stdin = location == "-"
    try:
        # File descriptor 0 is standard input, which must stay open for the rest of the process.
        file = open(0 if is_stdin else location, "rb", closefd=not is_stdin)  # noqa: SIM115
        return unpack_if_gzip(file, location)
    except OSError as error:
        raise SkewlightError(f"Cannot read {location}: {error.strerror or error}.") from error


def unpack_if_gzip(file: BufferedReader, name: str) -> BufferedIOBase:
    is_gzip = file.seekable() and (name.endswith(".gz") or file.peek(2).startswith(GZIP_MAGIC))
    try:
        return _unpack(file) if is_gzip else file
    except GZIP_ERRORS as error:
        raise SkewlightError(f"{describe_damage(name, error)} Nothing was read.") from error


def _unpack(file: BufferedIOBase) -> BufferedIOBase:
    """Read the whole file once to check it, because damage may unpack to lines that look right."""
    unpacked = gzip.GzipFile(fileobj=file)
    # Closing the reader then closes the file too.
    unpacked.myfileobj = cast(FileIO, file)
    try:
        while unpacked.read(_CHECK_CHUNK_BYTES):
            pass
    except BaseException:
        unpacked.close()
        raise
    unpacked.seek(0)
    return unpacked


def describe_damage(name: str, error: Exception) -> str:
    """A sentence for the user about one of the GZIP_ERRORS."""
    if isinstance(error, EOFError):
        return f"The gzip file {name} ends too early: it is cut off, or still being written."
    return f"The gzip file {name} is damaged: {error}."


def _other_kind(head: bytes) -> str | None:
    if head.startswith((b"ustar\0", b"ustar  \0"), _TAR_MAGIC_OFFSET):
        return "a tar archive"
    return next((kind for magic, kind in _OTHER_KINDS.items() if head.startswith(magic)), None)


def is_binary(head: bytes) -> bool:
    """Whether a file is of a known kind that is not text."""
    return _other_kind(head) not in (None, "UTF-16")


def require_json_lines(name: str, head: bytes) -> None:
    """Raise SkewlightError if `head`, the start of the unpacked content, is of another format."""
    if kind := _other_kind(head):
        raise SkewlightError(
            f"{name} is {kind}. Events are JSON Lines in UTF-8, or a file of Parquet or CSV."
        )
    if _JSON_ARRAY.match(head.removeprefix(codecs.BOM_UTF8)):
        raise SkewlightError(f"{name} is a JSON array. Write one event a line.")
