"""A bundle's folder: written whole or not at all, and checked before anything in it is opened.

Model files can run code when loaded. One is loaded only from a folder that the operator named,
and where a digest is pinned outside the bundle, only if every byte agrees with it.
"""

import hashlib
import os
import shutil
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from skewlight.bundle.manifest import FORMAT_VERSION, Manifest
from skewlight.bundle.reference import Reference
from skewlight.schema.base import Array, SkewlightError
from skewlight.tables.private_files import PRIVATE_FOLDER_MODE, make_tree_private

_MANIFEST, _ARRAYS, _DIGEST = "manifest.json", "reference.npz", "digest"
_KEPT, _IMAGES = "rows.npz", "baselines"


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SkewlightError(
            f"{folder} already exists. Audit records depend on their bundle, so none is "
            "overwritten: choose another --out."
        )


def write(
    folder: Path,
    manifest: Manifest,
    reference: Reference,
    examples: Array,
    kept: dict[str, Any],
    images: dict[str, bytes],
) -> None:
    draft = folder.resolve().with_name(f".{folder.resolve().name}.{os.getpid()}.draft")
    draft.mkdir(PRIVATE_FOLDER_MODE, parents=True)
    try:
        arrays = {
            f"{part}.{name}": array
            for part, arrays in vars(reference).items()
            for name, array in vars(arrays).items()
        }
        np.savez_compressed(draft / _ARRAYS, examples=examples, **arrays)
        if kept:
            np.savez_compressed(draft / _KEPT, **kept)
        for digest, content in images.items():
            (draft / _IMAGES).mkdir(exist_ok=True)
            (draft / _IMAGES / digest).write_bytes(content)
        manifest = replace(manifest, model=manifest.model.copy_into(draft))
        manifest = replace(manifest, files=_hashes(draft))
        (draft / _MANIFEST).write_bytes(
            msgspec.json.format(msgspec.json.encode(manifest), indent=1)
        )
        (draft / _DIGEST).write_text(_sha256(draft / _MANIFEST) + "\n")
        # Every bundle holds rows of the training table.
        make_tree_private(draft)
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_manifest(folder: Path, pinned: str | None) -> tuple[Manifest, str]:
    """The manifest and the bundle's digest, once every file is found to be unchanged."""
    if not (folder / _MANIFEST).is_file() or not (folder / _DIGEST).is_file():
        raise SkewlightError(f"{folder} is not a bundle. Make one with `skewlight register`.")
    text = (folder / _MANIFEST).read_bytes()
    digest = hashlib.sha256(text).hexdigest()
    if pinned is not None and digest != pinned:
        raise SkewlightError(f"{folder} has the digest {digest}, not the pinned {pinned}.")
    if digest != (folder / _DIGEST).read_text().strip():
        raise SkewlightError(f"{folder / _MANIFEST} was changed after registration.")
    version = msgspec.json.decode(text).get("format")
    if version not in range(1, FORMAT_VERSION + 1):
        raise SkewlightError(f"{folder} has bundle format {version}. Upgrade Skewlight to read it.")
    manifest = msgspec.json.decode(text, type=Manifest)
    verify_files(folder, manifest)
    return manifest, digest


def find_by_digest(shared: Path, digest: str) -> Path | None:
    """The bundle in a shared folder that claims this digest. Loading it checks the claim."""
    claims = (path for pattern in ("*", "*/*") for path in shared.glob(f"{pattern}/{_DIGEST}"))
    return next((path.parent for path in claims if path.read_text().strip() == digest), None)


def verify_files(folder: Path, manifest: Manifest) -> None:
    for name, expected in manifest.files.items():
        if not (folder / name).is_file() or _sha256(folder / name) != expected:
            raise SkewlightError(f"{folder / name} was changed or removed after registration.")


def read_reference(folder: Path) -> Reference:
    """An array that a bundle was made without takes its field's default."""
    with np.load(folder / _ARRAYS) as arrays:
        parts = {}
        for part in fields(Reference):
            keys = {array.name: f"{part.name}.{array.name}" for array in fields(part.type)}  # type: ignore[arg-type]
            stored = {name: arrays[key] for name, key in keys.items() if key in arrays}
            parts[part.name] = part.type(**stored)  # type: ignore[operator]
        return Reference(**parts)


def read_examples(folder: Path) -> Array:
    with np.load(folder / _ARRAYS) as arrays:
        return np.asarray(arrays["examples"])


def read_kept(folder: Path, manifest: Manifest) -> dict[str, Array]:
    if _KEPT not in manifest.files:
        return {}
    with np.load(folder / _KEPT) as arrays:
        return dict(arrays)


def read_images(folder: Path, manifest: Manifest) -> dict[str, bytes]:
    """The baselines' images, by digest."""
    names = [name for name in manifest.files if name.startswith(f"{_IMAGES}/")]
    return {Path(name).name: (folder / name).read_bytes() for name in names}


def _hashes(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _sha256(path) for path in paths}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
