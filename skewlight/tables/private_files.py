"""Files that only their owner may read. Whatever holds users' data or a secret is written here."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

PRIVATE_FILE_MODE = 0o600
PRIVATE_FOLDER_MODE = 0o700


def open_private(path: Path) -> BinaryIO:
    """Open a file for writing with mode 0600, whatever the umask is.

    A file that exists is emptied and gets that mode too. A pipe or a device, such as /dev/stdout,
    keeps its mode.
    """
    return open(path, "wb", opener=_private_descriptor)


def write_private(path: Path, content: bytes) -> None:
    """Like `Path.write_bytes`, but the file gets mode 0600."""
    with open_private(path) as file:
        file.write(content)


def make_tree_private(folder: Path) -> None:
    """Take all rights from the group and from others, for a folder and everything in it."""
    for path in folder, *folder.rglob("*"):
        path.chmod(PRIVATE_FOLDER_MODE if path.is_dir() else PRIVATE_FILE_MODE)


def _private_descriptor(path: str, flags: int) -> int:
    # The old content is kept until it is certain that the file can be made private.
    descriptor = os.open(path, flags & ~os.O_TRUNC, PRIVATE_FILE_MODE)
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.chmod(path, PRIVATE_FILE_MODE)
            os.ftruncate(descriptor, 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
