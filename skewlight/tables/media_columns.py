"""Reading tables whose cells may be images, texts or lists: from folders, files and arrays.

Arrow cannot hold such cells as they are, so the result is a `Sheet` rather than a plain table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.json_text import parse_json
from skewlight.schema.kinds import kind_of, media_kind
from skewlight.schema.pictures import SUFFIXES, Picture
from skewlight.tables.picture_files import PictureFile
from skewlight.tables.reading import read_table, read_text

#: The column of a source that has no column names, such as a folder, an array or a list of texts.
IMAGE = "image"
#: For a folder of images, the column that holds the name of each image's subfolder.
FOLDER = "label"


@dataclass(frozen=True)
class Sheet:
    """An Arrow table, together with the columns of Python objects that Arrow cannot hold."""

    table: pa.Table
    #: Each of these is in `table` too, as a column of nulls, so that it has a name and a position.
    object_columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: The folder that paths in cells are relative to.
    folder: Path = Path()

    def cells(self, column: str) -> Sequence[Any]:
        """A column as Python objects. Lists of numbers that have one shape become arrays."""
        if column in self.object_columns:
            return self.object_columns[column]
        cells = self.table[column].combine_chunks()
        array = _as_array(cells)
        return cells.to_pylist() if array is None else list(array)

    def holds_lists(self, column: str) -> bool:
        cell = self.first(column)
        return isinstance(cell, list | tuple | np.ndarray) or _is_json_list(cell)

    def first(self, column: str) -> Any:
        """A cell that shows what the column holds. Nulls in the Arrow table are skipped."""
        if column in self.object_columns:
            return self.object_columns[column][0]
        return next(iter(self.table[column].drop_null()[:1].to_pylist()), None)

    def with_column(self, name: str, cells: Sequence[Any], dropping: Sequence[str] = ()) -> "Sheet":
        """The sheet with a column of objects added at the end, and without those in `dropping`."""
        dropped = {name, *dropping}
        kept = [column for column in self.table.column_names if column not in dropped]
        # Append before dropping, since a table without columns forgets its number of rows.
        table = self.table.append_column("", pa.nulls(len(cells))).select([*kept, ""])
        table = table.rename_columns([*kept, name])
        table = table.replace_schema_metadata(self.table.schema.metadata)
        return Sheet(table, self.object_columns | {name: cells}, self.folder)


def read_sheet(source: Any, media: Sequence[str] = ()) -> Sheet:
    """Read anything that `read_table` takes, a folder or file of images, arrays, or texts.

    In dicts, the columns named in `media` are kept as Python objects, whatever they hold.
    """
    if isinstance(source, Sheet):
        return source
    if isinstance(source, str | PathLike):
        return _read_path(Path(source))
    if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
        return _from_records(source, media)
    if isinstance(source, np.ndarray | list):
        return _from_columns({IMAGE: source}, [IMAGE])
    if hasattr(source, "iloc"):
        return _from_pandas(source)
    if isinstance(source, Mapping):
        return _from_columns(source, media)
    return Sheet(read_table(source))


def _from_records(records: list[Mapping[str, Any]], media: Sequence[str]) -> Sheet:
    rows = [record["features"] if _is_event(record) else record for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    object_columns = _object_columns(
        {name: [row.get(name) for row in rows] for name in names}, media
    )
    nulls = dict.fromkeys(object_columns)
    return Sheet(read_table([{**row, **nulls} for row in rows]), object_columns)


def _from_pandas(data: Any) -> Sheet:
    """Read a series or a data frame."""
    if data.ndim == 1:
        return _from_columns({IMAGE: data.tolist()}, [IMAGE])
    candidates = {name: series for name, series in data.items() if series.dtype == "O"}
    object_columns = _object_columns(candidates, ())
    if object_columns:
        data = data.assign(**dict.fromkeys(object_columns))
    return Sheet(read_table(data), object_columns)


def as_batch(source: Any, features: Sequence[Feature]) -> Any:
    """Wrap a single row in a list. Anything that is already a batch is left as it is."""
    if isinstance(source, Mapping):
        return [source] if _is_one_row(source, features) or _is_event(source) else source
    is_only_input = len(features) == 1 and isinstance(source, np.ndarray | bytes)
    return [source] if is_only_input and _is_one_value(features[0], source) else source


def _is_one_row(values: Mapping[str, Any], features: Sequence[Feature]) -> bool:
    """Whether a dict holds one row rather than columns, as its first image, text or list shows."""
    for feature in features:
        if feature.is_media and feature.name in values:
            return _is_one_value(feature, values[feature.name])
    return any(np.ndim(values[name]) < 2 for name in tensor_members(features) if name in values)


def _is_one_value(feature: Feature, value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping | PathLike | int | float | None):
        return True
    return kind_of(feature).is_one_value(value)


def to_items(
    sheet: Sheet, column: str, feature: Feature, stored: Mapping[str, bytes] | None = None
) -> tuple[Any, ...]:
    """A column's pictures or documents. `stored` holds the images that cells name by digest."""

    def open_file(path: Any) -> Picture:
        return PictureFile(sheet.folder / path)

    kind = media_kind(feature)
    takes_lists = kind.takes_lists
    items: list[Any] = []
    for number, cell in enumerate(sheet.cells(column), 1):
        try:
            items.append(kind.read(_parse_list(cell) if takes_lists else cell, stored, open_file))
        except SkewlightError as error:
            raise SkewlightError(f"Column {column!r} in row {number} {error}.") from None
    return tuple(items)


def _parse_list(cell: Any) -> Any:
    """A CSV holds a list as JSON text. Any other cell is returned as it is."""
    try:
        return parse_json(cell) if _is_json_list(cell) else cell
    except ValueError:
        raise SkewlightError("begins like a list, but is not one in JSON") from None


def spread_vectors(sheet: Sheet, features: Sequence[Feature]) -> Sheet:
    """Split each column of lists into one column for each of the features in it."""
    table = sheet.table
    for name, members in tensor_members(features).items():
        if name not in table.column_names or set(members) <= set(table.column_names):
            continue
        cells = [_parse_list(cell) for cell in sheet.cells(name)]
        if any(np.size(cell) != len(members) for cell in cells):
            raise SkewlightError(f"Each row of column {name!r} must hold {len(members)} values.")
        matrix = np.array(cells, object).reshape(len(cells), -1)
        for member, values in zip(members, matrix.T, strict=True):
            table = table.append_column(member, pa.array(values.tolist(), from_pandas=True))
    return Sheet(table, sheet.object_columns, sheet.folder)


def tensor_members(features: Sequence[Feature]) -> dict[str, list[str]]:
    """For each tensor or vector that has a name of its own, the names of its plain features."""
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


def _object_columns(columns: Mapping[str, Any], media: Sequence[str]) -> dict[str, Sequence[Any]]:
    """The columns that stay out of Arrow: those named in `media`, and those that hold objects."""

    def holds_objects(cells: Any) -> bool:
        first = next((cell for cell in cells if cell is not None), None)
        return isinstance(first, np.ndarray | PathLike | Picture | Mapping | list | tuple)

    return {
        name: list(cells)
        for name, cells in columns.items()
        if np.iterable(cells)
        and not isinstance(cells, str)
        and (name in media or holds_objects(cells))
    }


def _from_columns(columns: Mapping[str, Any], media: Sequence[str] = ()) -> Sheet:
    object_columns = _object_columns(columns, media)
    blanks = {name: pa.nulls(len(cells)) for name, cells in object_columns.items()}
    return Sheet(read_table({**columns, **blanks}), object_columns)


def _as_array(cells: pa.Array) -> Array | None:
    """Nested lists of numbers as one array, or None if the lists differ in shape or have nulls.

    This avoids a Python object for each number, which matters for images.
    """
    import pyarrow.compute as pc

    shape = [len(cells)]
    while hasattr(cells.type, "value_field") and len(cells) and not cells.null_count:
        lengths = pc.unique(pc.list_value_length(cells))
        if len(lengths) > 1:
            return None
        shape.append(lengths[0].as_py())
        cells = cells.flatten()
    numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if len(shape) == 1 or not numeric or cells.null_count:
        return None
    return np.asarray(cells.to_numpy().reshape(shape))


def _read_path(path: Path) -> Sheet:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_folder(path)
    if suffix in (".npy", ".npz"):
        try:
            loaded = np.load(path, mmap_mode="r")
            return _from_columns({IMAGE: loaded} if suffix == ".npy" else dict(loaded))
        except Exception as error:
            raise SkewlightError(f"Cannot read {path} as arrays: {error}") from error
    if suffix in SUFFIXES:
        return _from_columns({IMAGE: [path]})
    return Sheet(read_table(path), folder=path.parent)


def _read_folder(folder: Path) -> Sheet:
    """All images under a folder. If they lie in several subfolders, those are their labels."""
    # Hidden files are what file managers and archives leave behind.
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )
    if not files:
        raise SkewlightError(f"The folder {folder} holds no image ({', '.join(SUFFIXES)}).")
    paths = [file.relative_to(folder).parts for file in files]
    subfolders = [parts[0] for parts in paths if len(parts) > 1]
    columns: dict[str, Any] = {IMAGE: files}
    if len(subfolders) == len(files) and len(set(subfolders)) > 1:
        columns[FOLDER] = subfolders
    return _from_columns(columns)


def read_lines(path: Path) -> list[str]:
    """The lines of a text file, such as a vocabulary. Only a line feed ends a line."""
    try:
        return read_text(path).replace("\r\n", "\n").removesuffix("\n").split("\n")
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror}.") from error
