"""The private file that holds the owner's token, which gives access until there are accounts.

All processes of one user that work on the same database share the file.
"""

import os
import re
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from skewlight.store.database import Database

_TOKEN_PATTERN = re.compile(rb"[\w-]{32,200}")


class TokenFile:
    """The file is next to an SQLite database, or else in the user's settings folder."""

    def __init__(self, database: Database):
        if database.is_sqlite:
            self.path = Path(f"{Path(database.url.database or '').resolve()}.token")
        else:
            self.path = Path(click.get_app_dir("skewlight")) / f"{database.identity()}.token"

    def read(self) -> str | None:
        """Return the token, or None if it is missing or another user could read or write it.

        The file is read at every call, so deleting it revokes the token in all processes at once.
        """
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                token = file.read(1_000).strip()
        except OSError:
            return None
        is_shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        if is_shared or status.st_uid != os.geteuid() or not _TOKEN_PATTERN.fullmatch(token):
            return None
        return token.decode()

    def create_if_missing(self) -> None:
        """Write a new token unless there is a valid one. Raises `OSError` if that is impossible.

        A valid token is kept, so that links and scripts still work after a restart.
        """
        if os.path.lexists(self.path):
            if self.read():
                return
            if os.lstat(self.path).st_uid != os.geteuid():
                raise PermissionError("it belongs to another user")
            self.path.unlink(missing_ok=True)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # A temporary file has the mode 0600. A hard link to it appears atomically and never
        # replaces a file, so processes that start together all use the first one's token.
        with tempfile.NamedTemporaryFile("w", dir=self.path.parent) as draft:
            print("skw_" + secrets.token_urlsafe(32), file=draft, flush=True)
            with suppress(FileExistsError):
                os.link(draft.name, self.path)
