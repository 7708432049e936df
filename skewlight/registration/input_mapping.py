"""Deciding which columns of the table feed which inputs of the model, and as what features.

Trees, pipelines and functions take columns, by name or in order. A network takes tensors, each of
which may be one value, a vector of several features, an image or a text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from skewlight.models.base import Signature
from skewlight.models.tensors import TensorInput, bare_name
from skewlight.registration import media_inputs
from skewlight.registration.options import Options
from skewlight.registration.vertex_metadata import InputMetadata, Metadata, entry_of
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import MAX_FEATURES, Feature
from skewlight.schema.media import MAX_MEDIA_FEATURES
from skewlight.tables.columns import Wants, infer_feature, join_pixel_columns
from skewlight.tables.media_columns import IMAGE, Sheet, spread_vectors
from skewlight.tables.number_text import NotNumericError
from skewlight.tables.reading import find_column

#: How the names that Keras and TensorFlow make up for an input begin. They make poor feature names.
_AUTOMATIC_NAMES = ("input_layer", "keras_tensor", "input_1", "inputs", "args_0")


@dataclass
class InputMapper:
    """Builds the features of a model. Call `connect` once, then read `sheet` and `entries`."""

    #: `connect` adds a column for each feature that does not have one under its own name.
    sheet: Sheet
    signature: Signature
    options: Options
    #: The columns that are not features.
    set_aside: set[str]
    features: list[Feature] = field(default_factory=list)
    #: For each feature, the metadata of its input and the feature's position in that input.
    entries: dict[str, tuple[InputMetadata, int]] = field(default_factory=dict)

    def connect(self, metadata: Metadata) -> tuple[Feature, ...]:
        """The features, in the order in which the model takes them."""
        tensors = self.signature.tensors
        entries = metadata.inputs
        by_position = len(tensors) == 1 and tensors[0].is_flat and not metadata.tensors
        if not tensors or (by_position and len(entries) > 1):
            self._connect_columns(entries)
            return self._checked()
        entry_by_tensor = _match_entries(tensors, entries)
        for tensor in tensors:
            self._connect_tensor(tensor, entry_by_tensor.get(tensor.name, InputMetadata()))
        is_plain_table = not any(feature.is_media or feature.vector for feature in self.features)
        if is_plain_table and not entries:
            self.features = [replace(feature, tensor="") for feature in self.features]
        return self._checked()

    def _checked(self) -> tuple[Feature, ...]:
        """The features, if their number is within the limits and no name is used twice."""
        names = [feature.name for feature in self.features]
        if not 0 < len(names) <= MAX_FEATURES:
            raise SkewlightError(f"There are {len(names)} features; use 1 to {MAX_FEATURES:,}.")
        if sum(feature.is_media for feature in self.features) > MAX_MEDIA_FEATURES:
            raise SkewlightError(f"A model may take up to {MAX_MEDIA_FEATURES} images and texts.")
        if len(set(names)) < len(names):
            repeated = {name for name in names if names.count(name) > 1}
            raise SkewlightError(f"More than one input is given the feature {quoted(repeated)}.")
        return tuple(self.features)

    @property
    def _feature_columns(self) -> list[str]:
        return [name for name in self.sheet.table.column_names if name not in self.set_aside]

    def _first_column(self, *names: str) -> str | None:
        """The table's spelling of the first of these names that is a column."""
        for name in filter(None, names):
            try:
                return find_column(self.sheet.table, name, "")
            except SkewlightError:
                continue
        return None

    def _wants(self, input_name: str) -> Wants:
        """What the model takes in this input, such as a number or text."""
        return (self.signature.inputs or {}).get(input_name, self.signature.wants)

    def _columns_named_by(self, option: str) -> set[str]:
        """The columns that an option such as "categorical" lists."""
        names: Sequence[str] = getattr(self.options, option)
        return {find_column(self.sheet.table, name, f"--{option}") for name in names}

    def _connect_columns(self, entries: Sequence[InputMetadata]) -> None:
        """For a model that takes a table's columns, by name or in order."""
        signature = self.signature
        for entry in entries:
            if entry.encoded_tensor_name:
                raise entry.refusal("encoded_tensor_name", "needs a Keras model or a SavedModel")
            if entry.members:
                self._split_vector(entry.name, entry.members)
            for position, name in enumerate(entry.members or [entry.name]):
                self.entries[name] = (entry, position)
        names = list(signature.inputs or self._feature_columns)
        if not signature.inputs and self.entries and signature.width in (None, len(self.entries)):
            # The model does not name its columns, so the metadata gives their names and order.
            names = list(self.entries)
        for name, (entry, _) in self.entries.items():
            if name not in names and (entry.input_baselines or entry.group_name or entry.members):
                raise SkewlightError(
                    f"In the metadata, inputs.{entry.name} names {name!r}, which is not one of "
                    f"the model's features: {quoted(names)}."
                )
        for name in names:
            entry = entry_of(self.entries, name)
            column = find_column(self.sheet.table, name, "an input of the model")
            if kind := self._media_kind(column, entry):
                self.features.append(self._media_feature(kind, name, column, None, entry))
            else:
                self._add_plain_feature(name, self._wants(name), entry)
        if not signature.inputs and not any(feature.is_media for feature in self.features):
            self._require_width(signature.width, names)

    def _connect_tensor(self, tensor: TensorInput, entry: InputMetadata) -> None:
        """For one input of a network, which may take an image, a text or plain values."""
        is_only_input = len(self.signature.tensors) == 1
        columns = self._feature_columns
        column = self._first_column(entry.name, tensor.name)
        if is_only_input and not column:
            if IMAGE in self.sheet.object_columns:
                column = IMAGE
            elif len(columns) == 1:
                column = columns[0]
        if entry.name:
            name = entry.name
        elif is_only_input and tensor.name.startswith(_AUTOMATIC_NAMES):
            name = column or IMAGE
        else:
            name = tensor.name
        kind = None if entry.members else self._media_kind(column, entry, tensor)
        if kind == "image" and not column and is_only_input and len(columns) == tensor.width:
            # The table has one column for each pixel.
            self.sheet = join_pixel_columns(self.sheet, name, columns)
            feature = self._media_feature(kind, name, name, tensor, entry)
            assert feature.image
            self.features.append(
                replace(feature, image=replace(feature.image, columns=tuple(columns)))
            )
        elif kind:
            column = column or find_column(self.sheet.table, name, "an input of the model")
            self.features.append(self._media_feature(kind, name, column, tensor, entry))
        else:
            self._connect_values(tensor, entry, column, name)
            return
        self.entries[name] = entry, 0

    def _connect_values(
        self, tensor: TensorInput, entry: InputMetadata, column: str | None, name: str
    ) -> None:
        """Add one plain feature for each value of the tensor."""
        holds_lists = bool(column and self.sheet.holds_lists(column))
        names = self._value_names(tensor, entry, name, holds_lists)
        if len(names) > 1 and entry.encoded_tensor_name:
            raise entry.refusal("encoded_tensor_name", "is for one value or a list of tokens")
        # The name under which an event may send all the values as one list.
        vector = entry.name if len(names) > 1 else ""
        if column and (holds_lists or entry.name) and names != [column]:
            vector = column
            self._split_vector(column, names)
        wants = self._wants(tensor.name)
        for position, feature_name in enumerate(names):
            self.entries[feature_name] = (entry, position)
            self._add_plain_feature(feature_name, wants, entry, tensor.name, vector)

    def _value_names(
        self, tensor: TensorInput, entry: InputMetadata, name: str, holds_lists: bool
    ) -> list[str]:
        """A feature name for each value of the tensor."""
        if entry.members:
            if len(entry.members) != tensor.width:
                problem = (
                    f"has {len(entry.members)} names, but the tensor has {tensor.width} values"
                )
                raise entry.refusal("index_feature_mapping", problem)
            return entry.members
        if tensor.width == 1 and (entry.name or self.signature.inputs):
            return [entry.name or tensor.name]
        if holds_lists:
            return [f"{name}[{position}]" for position in range(tensor.width)]
        if not self.signature.inputs:
            self._require_width(tensor.width, self._feature_columns)
            return self._feature_columns
        raise SkewlightError(
            f"The model's input {tensor.name!r} has shape {tensor.shape}. Give it a column of "
            "lists under that name, or name its values with --metadata."
        )

    def _split_vector(self, column: str, names: Sequence[str]) -> None:
        self.sheet = spread_vectors(self.sheet, [Feature(name, vector=column) for name in names])

    def _add_plain_feature(
        self, name: str, wants: Wants, entry: InputMetadata, tensor: str = "", vector: str = ""
    ) -> None:
        """Add a numeric or categorical feature, which is inferred from the column of its name."""
        table = self.sheet.table
        column = find_column(table, name, "an input of the model")
        is_coded = (
            column in self._columns_named_by("categorical") or entry.modality == "categorical"
        )
        try:
            feature = infer_feature(table, column, name, wants, keep_empty=True)
        except NotNumericError:
            if not is_coded or wants != "any":
                raise
            feature = infer_feature(table, column, name, "text", keep_empty=True)
        is_embedded = entry.encoded_tensor_name and feature.storage != "float"
        if (is_coded or is_embedded) and not feature.categorical:
            feature = infer_feature(table, column, name, "code")
        if entry.members and not vector:
            vector = entry.name
        sparse = entry.encoding in ("bag_of_features_sparse", "indicator")
        self.features.append(
            replace(
                feature,
                tensor=tensor,
                vector=vector,
                encoded=entry.encoded_tensor_name,
                sparse=sparse,
            )
        )

    def _media_kind(
        self, column: str | None, entry: InputMetadata, tensor: TensorInput | None = None
    ) -> str | None:
        """Whether an input is an "image" or a "text". None stands for plain values."""
        if entry.modality in ("image", "text"):
            return entry.modality
        for kind in ("image", "text"):
            if column in self._columns_named_by(kind):
                return kind
        holds_lists = bool(column and self.sheet.holds_lists(column))
        if tensor:
            declared_text = self.signature.texts.get(tensor.name)
            if declared_text:
                # A flat input of ids may also be a table's columns, each with a category code.
                return "text" if declared_text.form != "ids" or holds_lists else None
            is_sequence = holds_lists and len(tensor.shape) == 1 and tensor.shape != (1,)
            takes_tokens = tensor.dtype in ("string", "int32", "int64")
            if is_sequence and (takes_tokens or entry.encoded_tensor_name):
                return "text"
            if tensor.dtype != "string" and sum(size != 1 for size in tensor.shape) >= 2:
                return "image"
            if tensor.width == 1:
                return None
        return "image" if column and media_inputs.holds_images(self.sheet, column) else None

    def _media_feature(
        self, kind: str, name: str, column: str, tensor: TensorInput | None, entry: InputMetadata
    ) -> Feature:
        """An image or a text feature. The sheet gets a column under the feature's name."""
        if column != name:
            self.sheet = self.sheet.with_column(name, self.sheet.cells(column))
        feature = Feature(
            name, tensor=tensor.name if tensor else "", encoded=entry.encoded_tensor_name
        )
        if kind == "image":
            if entry.encoded_tensor_name:
                raise entry.refusal("encoded_tensor_name", "cannot be used for an image")
            image = media_inputs.describe_image(self.sheet, name, tensor, entry, self.options)
            return replace(feature, kind="image", image=image)
        declared = self.signature.texts.get(feature.tensor)
        text = media_inputs.describe_text(self.sheet, name, tensor, declared, self.options)
        return replace(feature, kind="text", storage="text", text=text)

    def _require_width(self, width: int | None, columns: Sequence[str]) -> None:
        if width is None or width == len(columns):
            return
        message = (
            f"The model takes {width} columns, but the table offers {len(columns)}: "
            f"{quoted(columns, 60)}. "
        )
        if len(columns) > width:
            message += "Name those it does not take with --label, --time or --ignore."
        raise SkewlightError(message)


def _match_entries(
    tensors: Sequence[TensorInput], entries: Sequence[InputMetadata]
) -> dict[str, InputMetadata]:
    """The metadata's entries, by the name of the tensor that each describes."""
    entry_by_tensor: dict[str, InputMetadata] = {}
    for entry in entries:
        wanted = bare_name(entry.input_tensor_name or entry.name)
        matches = [
            tensor.name
            for tensor in tensors
            if wanted == tensor.name or wanted in map(bare_name, tensor.aliases)
        ]
        if not matches and len(tensors) == len(entries) == 1 and not entry.input_tensor_name:
            matches = [tensors[0].name]
        if not matches:
            known = quoted(tensor.name for tensor in tensors)
            raise entry.refusal("input_tensor_name", f"{wanted!r} is not one of the inputs {known}")
        if matches[0] in entry_by_tensor:
            other = entry_by_tensor[matches[0]]
            raise entry.refusal("input_tensor_name", f"is also that of {other.name!r}")
        entry_by_tensor[matches[0]] = entry
    return entry_by_tensor
