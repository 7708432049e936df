"""The owner's token. It lies in a private file, which processes on one database share."""

import os
import re
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from skewlight.store.database import Database

_TOKEN = re.compile(rb"[\w-]{32,200}")


class TokenFile:
    def __init__(self, database: Database):
        if database.is_sqlite:
            self.path = Path(f"{Path(database.url.database or '').resolve()}.token")
        else:
            self.path = Path(click.get_app_dir("skewlight")) / f"{database.identity()}.token"

    def read(self) -> str | None:
        """The token; None if there is none, or if someone else could have read or written it.

        The file is read each time, so deleting it locks its holders out of every process at once.
        """
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                token = file.read(1_000).strip()
        except OSError:
            return None
        is_shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        if is_shared or status.st_uid != os.geteuid() or not _TOKEN.fullmatch(token):
            return None
        return token.decode()

    def create_if_missing(self) -> None:
        """Keep a good token, so that links and scripts outlive a restart. Raises OSError."""
        if os.path.lexists(self.path):
            if self.read():
                return
            if os.lstat(self.path).st_uid != os.geteuid():
                raise PermissionError("it belongs to another user")
            self.path.unlink(missing_ok=True)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # A temporary file has mode 0600. A link to it appears whole and replaces nothing, so
        # processes that start together agree on the first one's token.
        with tempfile.NamedTemporaryFile("w", dir=self.path.parent) as draft:
            print("skw_" + secrets.token_urlsafe(32), file=draft, flush=True)
            with suppress(FileExistsError):
                os.link(draft.name, self.path)
