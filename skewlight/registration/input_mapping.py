"""Which of a table's columns go into which of a model's inputs, and as what kind of feature."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from skewlight.models.base import Signature
from skewlight.models.tensors import TensorInput, bare_name
from skewlight.registration import media_inputs
from skewlight.registration.options import Options
from skewlight.registration.vertex_metadata import InputMetadata, Metadata
from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.features import MAX_FEATURES, Feature
from skewlight.schema.media import MAX_MEDIA_FEATURES
from skewlight.tables.columns import NotNumeric, Wants, infer_feature, join_pixel_columns
from skewlight.tables.media_columns import IMAGE, Sheet, spread_vectors
from skewlight.tables.reading import find_column

_UNNAMED = ("input_layer", "keras_tensor", "input_1", "inputs", "args_0")


@dataclass
class Wiring:
    sheet: Sheet
    signature: Signature
    options: Options
    #: The columns that are not features.
    aside: set[str]
    features: list[Feature] = field(default_factory=list)
    #: What the metadata says of each feature, and the feature's place in that input.
    entries: dict[str, tuple[InputMetadata, int]] = field(default_factory=dict)

    def connect(self, metadata: Metadata) -> tuple[Feature, ...]:
        tensors, entries = self.signature.tensors, metadata.inputs
        by_position = len(tensors) == 1 and tensors[0].is_flat and not metadata.tensors
        if not tensors or (by_position and len(entries) > 1):
            self._connect_columns(entries)
        else:
            described = _match(tensors, entries)
            for tensor in tensors:
                self._connect_tensor(tensor, described.get(tensor.name, InputMetadata()))
            if not entries and not any(f.is_media or f.vector for f in self.features):
                self.features = [replace(feature, tensor="") for feature in self.features]
        return self._checked()

    def _checked(self) -> tuple[Feature, ...]:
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
    def _offered(self) -> list[str]:
        return [name for name in self.sheet.table.column_names if name not in self.aside]

    def _find(self, *names: str) -> str | None:
        for name in filter(None, names):
            try:
                return find_column(self.sheet.table, name, "")
            except SkewlightError:
                continue
        return None

    def _asked(self, option: str) -> set[str]:
        names: Sequence[str] = getattr(self.options, option)
        return {find_column(self.sheet.table, name, f"--{option}") for name in names}

    def _connect_columns(self, entries: Sequence[InputMetadata]) -> None:
        """For a model that takes a table's columns, by name or in order."""
        signature = self.signature
        for entry in entries:
            if entry.encoded_tensor_name:
                raise entry.refusal("encoded_tensor_name", "needs a Keras model or a SavedModel")
            if entry.members:
                self._spread(entry.name, entry.members)
            self.entries |= {n: (entry, at) for at, n in enumerate(entry.members or [entry.name])}
        names = list(signature.inputs or self._offered)
        if not signature.inputs and self.entries and signature.width in (None, len(self.entries)):
            names = list(self.entries)
        for name, (entry, _) in self.entries.items():
            if name not in names and (entry.input_baselines or entry.group_name or entry.members):
                raise SkewlightError(
                    f"In the metadata, inputs.{entry.name} names {name!r}, which is not one of "
                    f"the model's features: {quoted(names)}."
                )
        for name in names:
            entry = self.entries.get(name, (InputMetadata(), 0))[0]
            column = find_column(self.sheet.table, name, "an input of the model")
            if kind := self._media_kind(column, entry):
                self.features.append(self._media(kind, name, column, None, entry))
            else:
                self._plain(name, (signature.inputs or {}).get(name, signature.wants), entry)
        if not signature.inputs and not any(feature.is_media for feature in self.features):
            self._require_width(signature.width, names)

    def _connect_tensor(self, tensor: TensorInput, entry: InputMetadata) -> None:
        alone, offered = len(self.signature.tensors) == 1, self._offered
        column = self._find(entry.name, tensor.name)
        if alone and not column and (len(offered) == 1 or IMAGE in self.sheet.beside):
            column = IMAGE if IMAGE in self.sheet.beside else offered[0]
        unnamed = alone and tensor.name.startswith(_UNNAMED)
        name = entry.name or ((column or IMAGE) if unnamed else tensor.name)
        kind = None if entry.members else self._media_kind(column, entry, tensor)
        if kind == "image" and not column and alone and len(offered) == tensor.width:
            self.sheet, column = join_pixel_columns(self.sheet, name, offered), name
            feature = self._media(kind, name, column, tensor, entry)
            assert feature.image
            self.features.append(
                replace(feature, image=replace(feature.image, columns=tuple(offered)))
            )
        elif kind:
            column = column or find_column(self.sheet.table, name, "an input of the model")
            self.features.append(self._media(kind, name, column, tensor, entry))
        else:
            self._connect_values(tensor, entry, column, name)
            return
        self.entries[name] = entry, 0

    def _connect_values(
        self, tensor: TensorInput, entry: InputMetadata, column: str | None, name: str
    ) -> None:
        dense, listed = not self.signature.inputs, bool(column and self.sheet.holds_lists(column))
        if entry.members:
            names = entry.members
            if len(names) != tensor.width:
                problem = f"has {len(names)} names, but the tensor has {tensor.width} values"
                raise entry.refusal("index_feature_mapping", problem)
        elif tensor.width == 1 and (entry.name or not dense):
            names = [entry.name or tensor.name]
        elif listed:
            names = [f"{name}[{at}]" for at in range(tensor.width)]
        elif dense:
            self._require_width(tensor.width, names := self._offered)
        else:
            raise SkewlightError(
                f"The model's input {tensor.name!r} has shape {tensor.shape}. Give it a column of "
                "lists under that name, or name its values with --metadata."
            )
        if len(names) > 1 and entry.encoded_tensor_name:
            raise entry.refusal("encoded_tensor_name", "is for one value or a list of tokens")
        vector = column if column and (listed or entry.name) and names != [column] else ""
        if vector:
            self._spread(vector, names)
        wants = (self.signature.inputs or {}).get(tensor.name, self.signature.wants)
        for at, own in enumerate(names):
            self.entries[own] = entry, at
            self._plain(own, wants, entry, tensor.name, vector or entry.name * (len(names) > 1))

    def _spread(self, column: str, names: Sequence[str]) -> None:
        self.sheet = spread_vectors(self.sheet, [Feature(name, vector=column) for name in names])

    def _plain(
        self, name: str, wants: Wants, entry: InputMetadata, tensor: str = "", vector: str = ""
    ) -> None:
        table = self.sheet.table
        column = find_column(table, name, "an input of the model")
        coded = column in self._asked("categorical") or entry.modality == "categorical"
        try:
            feature = infer_feature(table, column, name, wants, keep_empty=True)
        except NotNumeric:
            if not coded or wants != "any":
                raise
            feature = infer_feature(table, column, name, "text", keep_empty=True)
        if (
            coded or (entry.encoded_tensor_name and feature.storage != "float")
        ) and not feature.categorical:
            feature = infer_feature(table, column, name, "code")
        sparse = entry.encoding in ("bag_of_features_sparse", "indicator")
        self.features.append(
            replace(
                feature,
                tensor=tensor,
                vector=vector or entry.name * bool(entry.members),
                encoded=entry.encoded_tensor_name,
                sparse=sparse,
            )
        )

    def _media_kind(
        self, column: str | None, entry: InputMetadata, tensor: TensorInput | None = None
    ) -> str | None:
        if entry.modality in ("image", "text"):
            return entry.modality
        for kind in ("image", "text"):
            if column in self._asked(kind):
                return kind
        listed = bool(column and self.sheet.holds_lists(column))
        if tensor and (text := self.signature.texts.get(tensor.name)):
            # A flat input of codes is also how a table's columns may go in.
            return "text" if text.form != "ids" or listed else None
        sequence = tensor if listed and tensor and tensor.shape[1:] == () != tensor.shape else None
        whole = sequence and sequence.dtype in ("string", "int32", "int64")
        if sequence and sequence.shape != (1,) and (entry.encoded_tensor_name or whole):
            return "text"
        if tensor and tensor.dtype != "string" and sum(size != 1 for size in tensor.shape) >= 2:
            return "image"
        bytes_only = tensor and tensor.width == 1
        return (
            "image"
            if column and not bytes_only and media_inputs.holds_images(self.sheet, column)
            else None
        )

    def _media(
        self, kind: str, name: str, column: str, tensor: TensorInput | None, entry: InputMetadata
    ) -> Feature:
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
        if width not in (None, len(columns)):
            extra = len(columns) > (width or 0)
            raise SkewlightError(
                f"The model takes {width} columns, but the table offers {len(columns)}: "
                f"{quoted(columns, 60)}. "
                + ("Name those it does not take with --label, --time or --ignore." if extra else "")
            )


def _match(
    tensors: Sequence[TensorInput], entries: Sequence[InputMetadata]
) -> dict[str, InputMetadata]:
    """By input, the metadata's entry for it."""
    found: dict[str, InputMetadata] = {}
    for entry in entries:
        wanted = bare_name(entry.input_tensor_name or entry.name)
        named = [t.name for t in tensors if wanted in (t.name, *map(bare_name, t.aliases))]
        if not named and len(tensors) == len(entries) == 1 and not entry.input_tensor_name:
            named = [tensors[0].name]
        if not named:
            known = quoted(tensor.name for tensor in tensors)
            raise entry.refusal("input_tensor_name", f"{wanted!r} is not one of the inputs {known}")
        if named[0] in found:
            raise entry.refusal("input_tensor_name", f"is also that of {found[named[0]].name!r}")
        found[named[0]] = entry
    return found
