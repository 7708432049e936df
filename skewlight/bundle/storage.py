"""Writing and reading a bundle's folder.

A folder is written whole or not at all. The manifest lists the SHA-256 of every other file, and the
SHA-256 of the manifest is the bundle's digest.

A model file can run code when it is loaded. So a model is loaded only from a folder that the
operator named. If a digest is pinned outside the bundle, every byte must also agree with it.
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
from skewlight.bundle.reference import Reference, Validation
from skewlight.models.loading import copy_model
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.tables.private_files import PRIVATE_FOLDER_MODE, make_tree_private

_MANIFEST_FILE = "manifest.json"
_DIGEST_FILE = "digest"
#: The reference's arrays, under names such as `tracks.edges`, and the example rows.
_REFERENCE_FILE = "reference.npz"
#: Training rows, which only a bundle that was registered with `keep_rows` has.
_KEPT_ROWS_FILE = "rows.npz"
#: Only a bundle that was registered with `validation` has this file.
_VALIDATION_FILE = "validation.npz"
#: The baselines' images, each in a file that is named by its digest.
_IMAGES_FOLDER = "baselines"


def require_vacant(folder: Path) -> None:
    """Raise SkewlightError unless the path is free or an empty folder."""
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
    validation: Validation | None = None,
) -> None:
    """Write a bundle into a draft folder, and then rename the draft to `folder`.

    `kept` has the arrays of the kept training rows, if any. `images` has the baselines' images by
    digest. The model's files are copied in from where the manifest says they are.
    """
    draft = folder.resolve().with_name(f".{folder.resolve().name}.{os.getpid()}.draft")
    draft.mkdir(PRIVATE_FOLDER_MODE, parents=True)
    try:
        arrays = {
            f"{part_name}.{array_name}": array
            for part_name, part in vars(reference).items()
            for array_name, array in vars(part).items()
        }
        np.savez_compressed(draft / _REFERENCE_FILE, examples=examples, **arrays)
        if kept:
            np.savez_compressed(draft / _KEPT_ROWS_FILE, **kept)
        if validation:
            np.savez_compressed(draft / _VALIDATION_FILE, **vars(validation))
        for digest, content in images.items():
            (draft / _IMAGES_FOLDER).mkdir(exist_ok=True)
            (draft / _IMAGES_FOLDER / digest).write_bytes(content)
        manifest = replace(manifest, model=copy_model(manifest.model, draft))
        manifest = replace(manifest, files=_file_digests(draft))
        manifest_json = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
        (draft / _MANIFEST_FILE).write_bytes(manifest_json)
        (draft / _DIGEST_FILE).write_text(_sha256(draft / _MANIFEST_FILE) + "\n")
        # Every bundle holds rows of the training table, so other users may not read it.
        make_tree_private(draft)
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_manifest(folder: Path, pinned_digest: str | None) -> tuple[Manifest, str]:
    """The manifest and the bundle's digest. Raises SkewlightError if any file was changed."""
    manifest_path = folder / _MANIFEST_FILE
    digest_path = folder / _DIGEST_FILE
    if not manifest_path.is_file() or not digest_path.is_file():
        raise SkewlightError(f"{folder} is not a bundle. Make one with `skewlight register`.")
    manifest_json = manifest_path.read_bytes()
    digest = hashlib.sha256(manifest_json).hexdigest()
    if pinned_digest is not None and digest != pinned_digest:
        raise SkewlightError(f"{folder} has the digest {digest}, not the pinned {pinned_digest}.")
    if digest != digest_path.read_text().strip():
        raise SkewlightError(f"{manifest_path} was changed after registration.")
    version = msgspec.json.decode(manifest_json).get("format")
    if version not in range(1, FORMAT_VERSION + 1):
        raise SkewlightError(f"{folder} has bundle format {version}. Upgrade Skewlight to read it.")
    manifest = msgspec.json.decode(manifest_json, type=Manifest)
    verify_files(folder, manifest)
    return manifest, digest


def find_by_digest(shared_folder: Path, digest: str) -> Path | None:
    """The bundle, one or two levels down, that claims this digest. Loading it checks the claim."""
    for pattern in ("*", "*/*"):
        for digest_path in shared_folder.glob(f"{pattern}/{_DIGEST_FILE}"):
            if digest_path.read_text().strip() == digest:
                return digest_path.parent
    return None


def verify_files(folder: Path, manifest: Manifest) -> None:
    """Raise SkewlightError unless every file has the digest that the manifest lists."""
    for name, expected_digest in manifest.files.items():
        path = folder / name
        if not path.is_file() or _sha256(path) != expected_digest:
            raise SkewlightError(f"{path} was changed or removed after registration.")


def read_reference(folder: Path) -> Reference:
    """Read the reference. An array that an older bundle lacks takes its field's default."""
    parts = {}
    with np.load(folder / _REFERENCE_FILE) as stored:
        for part in fields(Reference):
            part_class: Any = part.type
            keys = {array.name: f"{part.name}.{array.name}" for array in fields(part_class)}
            arrays = {name: stored[key] for name, key in keys.items() if key in stored}
            parts[part.name] = part_class(**arrays)
    return Reference(**parts)


def read_examples(folder: Path) -> Array:
    """The values of made-up rows that the model is known to take, shape (rows, features)."""
    with np.load(folder / _REFERENCE_FILE) as stored:
        return np.asarray(stored["examples"])


def read_kept(folder: Path, manifest: Manifest) -> dict[str, Array]:
    """The kept training rows' `values`, and any `labels`. Empty if the bundle keeps no rows."""
    if _KEPT_ROWS_FILE not in manifest.files:
        return {}
    with np.load(folder / _KEPT_ROWS_FILE) as stored:
        return dict(stored)


def read_validation(folder: Path, manifest: Manifest) -> Validation | None:
    if _VALIDATION_FILE not in manifest.files:
        return None
    with np.load(folder / _VALIDATION_FILE) as stored:
        return Validation(**stored)


def read_images(folder: Path, manifest: Manifest) -> dict[str, bytes]:
    """The baselines' images, by digest."""
    names = [name for name in manifest.files if name.startswith(f"{_IMAGES_FOLDER}/")]
    return {Path(name).name: (folder / name).read_bytes() for name in names}


def _file_digests(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): _sha256(path) for path in paths}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
