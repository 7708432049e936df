"""Finds the files that an address names: a file, a folder or a glob, here or in an object store."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import cast
from urllib.parse import unquote

import xxhash
from pyarrow import fs

from skewlight.schema.errors import SkewlightError
from skewlight.tables.object_stores import is_object_url, open_object_store

_WILDCARD = re.compile(r"[*?[]")
#: Writers use such names for their own notes, and for files that they have not finished. Hive's
#: folders for a column such as `_day` are data.
_HIDDEN_NAME = re.compile(
    r"\..*|_[^=]*|~\$.*|.*(~|_\$folder\$|\.(tmp|temp|part|partial|filepart|crc|crdownload|_COPYING_"
    r"|inprogress(\..*)?|lock|done|success))",
    re.IGNORECASE,
)
#: Of a folder's files, those are read whose names end like this, or have no suffix at all.
_DATA_NAME = re.compile(
    r"([^.]*|.*\.(parquet|parq|pq|csv|tsv|psv|jsonl?|ndjson|log|out))(\.[\d_-]+)?(\.(gz|zst|bz2))?",
    re.IGNORECASE,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when it was listed."""

    store: fs.FileSystem
    path: str
    #: What messages call the file.
    name: str
    size: int
    modified_ns: int | None

    @property
    def signature(self) -> str:
        """This changes when the file does. Unlike a digest of the content, it is free to get."""
        return xxhash.xxh3_128_hexdigest(repr((self.path, self.size, self.modified_ns)).encode())

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as `day=2026-03-01` give to the file's rows."""
        pairs = (folder.partition("=") for folder in PurePosixPath(self.path).parent.parts)
        return {
            unquote(name): None if value == _HIVE_NULL else unquote(value)
            for name, equals, value in pairs
            if name and equals
        }

    @property
    def natural_order(self) -> list[tuple[int, str]]:
        """A key by which part-2 comes before part-10."""
        pieces = re.findall(r"(\d*)(\D*)", self.path, re.ASCII)
        return [(int(digits or -1), text) for digits, text in pieces]

    def open(self) -> io.BufferedReader:
        if isinstance(self.store, fs.LocalFileSystem):
            return open(self.path, "rb")
        return io.BufferedReader(cast(io.RawIOBase, self.store.open_input_file(self.path)))


class FileListing:
    """Lists an address again and again. Paths that start with one of `excluded` are left out."""

    def __init__(self, address: str, excluded: Sequence[str] = ()):
        self.is_remote = is_object_url(address)
        if self.is_remote:
            self._store, self._path = open_object_store(address)
            self.name = address.partition("?")[0]
            self._name_prefix = self.name.partition("://")[0] + "://"
        elif "://" in address:
            raise SkewlightError(
                f"--source cannot read {address.partition('://')[0]}:// addresses. It takes a "
                "path, s3://, gs:// or kafka://."
            )
        else:
            self._store = fs.LocalFileSystem()
            self._path = os.path.realpath(os.path.expanduser(address))
            self.name = address
            self._name_prefix = ""
        self._excluded = tuple(excluded)
        #: A sentence for each visible file that the last listing has left out.
        self.passed_over: list[str] = []

    def files(self) -> list[SourceFile]:
        """The files that are not empty. Raises FileNotFoundError if the address does not exist."""
        self.passed_over = []
        root = self._store.get_file_info(self._path)
        patterns: list[str] = []
        if root.type == fs.FileType.NotFound:
            names = self._path.split("/")
            wildcards = [index for index, name in enumerate(names) if _WILDCARD.search(name)]
            if wildcards:
                patterns = names[wildcards[0] :]
                root = self._store.get_file_info("/".join(names[: wildcards[0]]) or "/")
        if root.type == fs.FileType.NotFound:
            raise FileNotFoundError("No such file or directory")
        files = {}
        for info in self._matches(root, patterns):
            name = self._name_of(info)
            if info.size:
                files[info.path] = SourceFile(
                    self._store, info.path, name, info.size, info.mtime_ns
                )
            else:
                self.passed_over.append(f"{name} is empty.")
        return list(files.values())

    def _name_of(self, info: fs.FileInfo) -> str:
        if info.path == self._path:
            return self.name
        return self._name_prefix + str(info.path).removeprefix(os.getcwd() + "/")

    def _matches(self, info: fs.FileInfo, patterns: list[str]) -> Iterator[fs.FileInfo]:
        if info.type != fs.FileType.Directory:
            if not patterns:
                yield info
            return
        if patterns in ([], ["*"], ["**"], ["**", "*"]):
            yield from self._data_files_under(info.path)
            return
        pattern, *further = patterns
        if pattern == "**":
            yield from self._matches(info, further)
            further = patterns
        for child in self._children(info.path, recursive=False):
            is_named = not _WILDCARD.search(pattern)
            is_visible = is_named or not _HIDDEN_NAME.fullmatch(child.base_name)
            if is_visible and fnmatchcase(child.base_name, pattern):
                yield from self._matches(child, further)

    def _data_files_under(self, folder: str) -> Iterator[fs.FileInfo]:
        for info in self._children(folder, recursive=True):
            names = info.path.removeprefix(folder).strip("/").split("/")
            if info.type != fs.FileType.File or any(map(_HIDDEN_NAME.fullmatch, names)):
                continue
            if _DATA_NAME.fullmatch(info.base_name):
                yield info
            else:
                self.passed_over.append(
                    f"{self._name_of(info)} is not named like Parquet, CSV or JSON Lines."
                )

    def _children(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        children = self._store.get_file_info(selector)
        return [info for info in children if not info.path.startswith(self._excluded)]
