"""The files outside the database: the signing key, the public keys and the latest checkpoint.

If these were in the database, whoever can edit a table could sign the edit, or cut off the end of
the log unnoticed.
"""

import os
import re
import tempfile
from pathlib import Path

import click
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skewlight.audit.sealing import checkpoints
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys, key_name
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database
from skewlight.tables.private_files import PRIVATE_FILE_MODE

_PEM = serialization.Encoding.PEM
_PUBLIC_KEY = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")
#: Public keys and checkpoints are for anyone who wants to verify the log.
_PUBLIC_FILE_MODE = 0o644


class Keys:
    """The key folder of one database. It lies within `root` and is named for the database's id.

    By default, `root` is beside a SQLite file, and otherwise in the user's application folder.
    """

    def __init__(self, database: Database, root: Path | None = None):
        if root is None and database.is_sqlite:
            root = Path(database.url.database or "").resolve().parent / "skewlight-keys"
        root = root or Path(click.get_app_dir("skewlight")) / "keys"
        self.log = database.identity()
        # The identity becomes part of a path, so it must not be able to point elsewhere.
        if not self.log.isalnum():
            raise SkewlightError("The database's identity was changed.")
        self.folder = root / self.log
        self.private_file = self.folder / "key.pem"
        self.public_file = self.folder / "public.pem"
        self.checkpoint_file = self.folder / "checkpoint.json"
        self.erasures_file = self.folder / "erasures.jsonl"

    @property
    def can_sign(self) -> bool:
        return os.access(self.private_file, os.R_OK)

    def private(self) -> Ed25519PrivateKey:
        """Return the signing key. Raises SkewlightError if it cannot be read."""
        try:
            key = serialization.load_pem_private_key(self.private_file.read_bytes(), None)
        except (OSError, ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise SkewlightError(
                f"The log's signing key cannot be read from {self.private_file}. Name its folder "
                "with --keys; if it is lost, run `skewlight audit recover`."
            )
        return key

    def public(self) -> PublicKeys | None:
        """Return the public keys, or None if this process has not been given them."""
        return read_public_keys(self.public_file) if self.public_file.exists() else None

    def make_key(self) -> str:
        """Replace the signing key, and return the new key's name. Old public keys are kept."""
        key = Ed25519PrivateKey.generate()
        public_pem = key.public_key().public_bytes(
            _PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        earlier_pems = self.public_file.read_bytes() if self.public_file.exists() else b""
        self._write(self.public_file, earlier_pems + public_pem, _PUBLIC_FILE_MODE)
        private_pem = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self._write(self.private_file, private_pem, PRIVATE_FILE_MODE)
        return key_name(key.public_key())

    def checkpoint(self) -> Checkpoint | None:
        """Return the outside checkpoint, or None if none has been written."""
        return read_checkpoint(self.checkpoint_file) if self.checkpoint_file.exists() else None

    def keep(self, checkpoint: Checkpoint) -> None:
        """Make this the outside checkpoint."""
        self._write(self.checkpoint_file, checkpoint.text.encode() + b"\n", _PUBLIC_FILE_MODE)

    def _write(self, path: Path, content: bytes, mode: int) -> None:
        """Replace a file atomically. Until its mode is set, the draft is in a private folder."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as private_folder:
                draft = Path(private_folder, path.name)
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                draft.chmod(mode)
                draft.replace(path)
        except OSError as error:
            raise SkewlightError(
                f"Cannot write {path}: {error.strerror}. Name a writable folder with --keys."
            ) from error


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.exists():
        raise SkewlightError(
            f"There is no outside checkpoint at {path}, and without one the log's end cannot be "
            "proved. Name its folder with --keys, or a copy with --checkpoint."
        )
    checkpoint = checkpoints.parse(path.read_text("utf-8-sig", errors="replace"))
    if checkpoint is None:
        raise SkewlightError(f"{path} is not a checkpoint.")
    return checkpoint


def read_public_keys(path: Path) -> PublicKeys:
    """Read all the Ed25519 public keys in a PEM file."""
    try:
        keys = [
            serialization.load_pem_public_key(pem) for pem in _PUBLIC_KEY.findall(path.read_bytes())
        ]
    except ValueError:
        keys = []
    keys_by_name = {key_name(key): key for key in keys if isinstance(key, Ed25519PublicKey)}
    if not keys_by_name:
        raise SkewlightError(f"{path} holds no Ed25519 public key in PEM form.")
    return keys_by_name
