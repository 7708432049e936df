"""Images and texts from folders, files, arrays and the cells of tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.json_text import parse_json
from skewlight.schema.kinds import kind_of, media_kind
from skewlight.schema.pictures import SUFFIXES, Picture
from skewlight.tables.picture_files import PictureFile
from skewlight.tables.reading import read_table, read_text

#: The columns of a folder: each file, and the subfolder that it is in.
IMAGE, FOLDER = "image", "label"


@dataclass(frozen=True)
class Sheet:
    """A table, with the columns that Arrow cannot hold beside it. Those are null in the table."""

    table: pa.Table
    beside: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: What paths in cells are relative to.
    folder: Path = Path()

    def cells(self, column: str) -> Sequence[Any]:
        if column in self.beside:
            return self.beside[column]
        cells = self.table[column].combine_chunks()
        array = _as_array(cells)
        return cells.to_pylist() if array is None else list(array)

    def holds_lists(self, column: str) -> bool:
        first = self.first(column)
        return isinstance(first, list | tuple | np.ndarray) or _is_json_list(first)

    def first(self, column: str) -> Any:
        if column in self.beside:
            return self.beside[column][0]
        return next(iter(self.table[column].drop_null()[:1].to_pylist()), None)

    def with_column(self, name: str, cells: Sequence[Any], dropping: Sequence[str] = ()) -> "Sheet":
        gone = {name, *dropping}
        kept = [own for own in self.table.column_names if own not in gone]
        table = self.table.append_column("", pa.nulls(len(cells))).select([*kept, ""])
        table = table.rename_columns([*kept, name]).replace_schema_metadata(
            self.table.schema.metadata
        )
        return Sheet(table, self.beside | {name: cells}, self.folder)


def read_sheet(source: Any, media: Sequence[str] = ()) -> Sheet:
    """Anything that `read_table` takes; a folder or file of images; arrays; or a list of texts.

    The `media` columns of dicts are left as they are.
    """
    if isinstance(source, Sheet):
        return source
    if isinstance(source, str | PathLike):
        return _read_path(Path(source))
    if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
        rows = [row["features"] if _is_event(row) else row for row in source]
        columns = {
            name: [row.get(name) for row in rows] for name in {n: 0 for r in rows for n in r}
        }
        beside = _odd_columns(columns, media)
        return Sheet(read_table([{**row, **dict.fromkeys(beside)} for row in rows]), beside)
    if isinstance(source, np.ndarray | list):
        return _from_columns({IMAGE: source}, [IMAGE])
    if hasattr(source, "iloc") and source.ndim == 1:
        return _from_columns({IMAGE: source.tolist()}, [IMAGE])
    if hasattr(source, "iloc"):
        beside = _odd_columns({n: own for n, own in source.items() if own.dtype == "O"}, ())
        return Sheet(
            read_table(source.assign(**dict.fromkeys(beside)) if beside else source), beside
        )
    return (
        _from_columns(source, media) if isinstance(source, Mapping) else Sheet(read_table(source))
    )


def as_batch(source: Any, features: Sequence[Feature]) -> Any:
    """One row in any of its spellings, as a list of one. Anything else is left as it is."""
    if isinstance(source, Mapping):
        own = next((f for f in features if f.is_media and f.name in source), None)
        vectors = [source[name] for name in tensor_members(features) if name in source]
        single = _is_one(own, source[own.name]) if own else any(np.ndim(v) < 2 for v in vectors)
        return [source] if single or _is_event(source) else source
    alone = len(features) == 1 and isinstance(source, np.ndarray | bytes)
    return [source] if alone and _is_one(features[0], source) else source


def _is_one(feature: Feature, value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping | PathLike | int | float | None):
        return True
    return kind_of(feature).is_one_value(value)


def to_items(
    sheet: Sheet, column: str, feature: Feature, stored: Mapping[str, bytes] | None = None
) -> tuple[Any, ...]:
    """A column's pictures or documents."""

    def open_file(path: Any) -> Picture:
        return PictureFile(sheet.folder / path)

    kind = media_kind(feature)
    takes_lists = kind.takes_lists
    items: list[Any] = []
    for number, cell in enumerate(sheet.cells(column), 1):
        try:
            items.append(kind.read(listed(cell) if takes_lists else cell, stored, open_file))
        except SkewlightError as error:
            raise SkewlightError(f"Column {column!r} in row {number} {error}.") from None
    return tuple(items)


def listed(cell: Any) -> Any:
    """A CSV holds a list as its text."""
    try:
        return parse_json(cell) if _is_json_list(cell) else cell
    except ValueError:
        raise SkewlightError("begins like a list, but is not one in JSON") from None


def spread_vectors(sheet: Sheet, features: Sequence[Feature]) -> Sheet:
    """Give features their own columns where the table has them under their input's name."""
    table = sheet.table
    for name, members in tensor_members(features).items():
        if name not in table.column_names or set(members) <= set(table.column_names):
            continue
        cells = [listed(cell) for cell in sheet.cells(name)]
        if any(np.size(cell) != len(members) for cell in cells):
            raise SkewlightError(f"Each row of column {name!r} must hold {len(members)} values.")
        matrix = np.array(cells, object).reshape(len(cells), -1)
        for member, values in zip(members, matrix.T, strict=True):
            table = table.append_column(member, pa.array(values.tolist(), from_pandas=True))
    return Sheet(table, sheet.beside, sheet.folder)


def tensor_members(features: Sequence[Feature]) -> dict[str, list[str]]:
    """The inputs that go by another name than their plain features do."""
    members: dict[str, list[str]] = {}
    for feature in features:
        if not feature.is_media:
            for name in dict.fromkeys([feature.tensor, feature.vector]):
                if name not in ("", feature.name):
                    members.setdefault(name, []).append(feature.name)
    return members


def _is_json_list(cell: Any) -> bool:
    return isinstance(cell, str) and cell[:1] + cell[-1:] == "[]"


def _is_event(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("features"), Mapping)


def _odd_columns(columns: Mapping[str, Any], media: Sequence[str]) -> dict[str, Sequence[Any]]:
    def is_odd(cells: Any) -> bool:
        first = next((cell for cell in cells if cell is not None), None)
        return isinstance(first, np.ndarray | PathLike | Picture | Mapping | list | tuple)

    return {
        name: list(cells)
        for name, cells in columns.items()
        if np.iterable(cells) and not isinstance(cells, str) and (name in media or is_odd(cells))
    }


def _from_columns(columns: Mapping[str, Any], media: Sequence[str] = ()) -> Sheet:
    beside = _odd_columns(columns, media)
    blanks = {name: pa.nulls(len(cells)) for name, cells in beside.items()}
    return Sheet(read_table({**columns, **blanks}), beside)


def _as_array(cells: pa.Array) -> Array | None:
    """Even lists of numbers as one array, without a Python object for each number."""
    import pyarrow.compute as pc

    shape = [len(cells)]
    while hasattr(cells.type, "value_field") and len(cells) and not cells.null_count:
        lengths = pc.unique(pc.list_value_length(cells))
        if len(lengths) > 1:
            return None
        shape, cells = [*shape, lengths[0].as_py()], cells.flatten()
    numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if len(shape) == 1 or not numeric or cells.null_count:
        return None
    return np.asarray(cells.to_numpy().reshape(shape))


def _read_path(path: Path) -> Sheet:
    suffix = path.suffix.lower()
    if path.is_dir():
        # Hidden files are what file managers and archives leave behind.
        files = sorted(
            file
            for file in path.rglob("*")
            if file.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        if not files:
            raise SkewlightError(f"The folder {path} holds no image ({', '.join(SUFFIXES)}).")
        parts = [file.relative_to(path).parts for file in files]
        columns: dict[str, Any] = {IMAGE: files}
        if all(len(own) > 1 for own in parts) and parts[0][0] != parts[-1][0]:
            columns[FOLDER] = [own[0] for own in parts]
        return _from_columns(columns)
    if suffix in (".npy", ".npz"):
        try:
            loaded = np.load(path, mmap_mode="r")
            return _from_columns({IMAGE: loaded} if suffix == ".npy" else dict(loaded))
        except Exception as error:
            raise SkewlightError(f"Cannot read {path} as arrays: {error}") from error
    if suffix in SUFFIXES:
        return _from_columns({IMAGE: [path]})
    return Sheet(read_table(path), folder=path.parent)


def read_lines(path: Path) -> list[str]:
    try:
        return read_text(path).replace("\r\n", "\n").removesuffix("\n").split("\n")
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror}.") from error
