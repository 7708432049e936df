"""What lives outside the database: the signing key, the public keys, and the latest checkpoint.

Whoever can rewrite a table could otherwise sign it anew, or cut the log's tail unnoticed.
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
from skewlight.schema.base import SkewlightError
from skewlight.store.database import Database

_PEM = serialization.Encoding.PEM
_PUBLIC_KEY = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")


class Keys:
    """One database's folder, which is named for its identity, within `root`."""

    def __init__(self, database: Database, root: Path | None = None):
        if root is None and database.is_sqlite:
            root = Path(database.url.database or "").resolve().parent / "skewlight-keys"
        self.log = database.identity()
        if not self.log.isalnum():
            raise SkewlightError("The database's identity was changed.")
        self.folder = (root or Path(click.get_app_dir("skewlight")) / "keys") / self.log
        self.private_file, self.public_file = self.folder / "key.pem", self.folder / "public.pem"
        self.checkpoint_file = self.folder / "checkpoint.json"
        self.erasures_file = self.folder / "erasures.jsonl"

    @property
    def can_sign(self) -> bool:
        return os.access(self.private_file, os.R_OK)

    def private(self) -> Ed25519PrivateKey:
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
        """None in a role that has not been given the public keys."""
        return read_public_keys(self.public_file) if self.public_file.exists() else None

    def make_key(self) -> str:
        """Replace the signing key, and return the new one's name. Public keys are only added."""
        key = Ed25519PrivateKey.generate()
        public = key.public_key().public_bytes(
            _PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        earlier = self.public_file.read_bytes() if self.public_file.exists() else b""
        self._write(self.public_file, earlier + public, 0o644)
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self._write(self.private_file, key.private_bytes(_PEM, *plain), 0o600)
        return key_name(key.public_key())

    def checkpoint(self) -> Checkpoint | None:
        return read_checkpoint(self.checkpoint_file) if self.checkpoint_file.exists() else None

    def keep(self, checkpoint: Checkpoint) -> None:
        self._write(self.checkpoint_file, checkpoint.text.encode() + b"\n", 0o644)

    def _write(self, path: Path, content: bytes, mode: int) -> None:
        """Whole or not at all."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as private:
                with (draft := Path(private, path.name)).open("wb") as file:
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
    if not (found := checkpoints.parse(path.read_text("utf-8-sig", errors="replace"))):
        raise SkewlightError(f"{path} is not a checkpoint.")
    return found


def read_public_keys(path: Path) -> PublicKeys:
    try:
        keys = [
            serialization.load_pem_public_key(p) for p in _PUBLIC_KEY.findall(path.read_bytes())
        ]
    except ValueError:
        keys = []
    if not (found := {key_name(k): k for k in keys if isinstance(k, Ed25519PublicKey)}):
        raise SkewlightError(f"{path} holds no Ed25519 public key in PEM form.")
    return found
