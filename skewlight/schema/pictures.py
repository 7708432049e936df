"""Images in memory: a file's bytes, base64 or an array. They are decoded when they are needed."""

import binascii
import hashlib
import io
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import PurePath
from typing import Any

import numpy as np

from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.media import ImageInput

MAX_IMAGE_BYTES = 12_000_000
MAX_PIXELS = 52_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".npy")
#: Baselines that go by a name, with their light. A blurred one depends on the row.
SHADES = {"black": 0.0, "gray": 0.5, "white": 1.0, "blur": 0.5}

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
_ARRAY_MAGIC = b"\x93NUMPY"
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
#: These decoders hold several copies of the pixels, so they get a quarter of the limit.
_HUNGRY = ("WEBP", "TIFF")


class Picture:
    """One image: a file's bytes, an array, a shade's name, or one number for all pixels."""

    #: The file that it comes from, if it does. `tables.picture_files` reads those.
    path: PurePath | None = None

    def __init__(self, source: bytes | Array | str | float):
        self.source = source
        #: What the monitor counts of it, once that has been measured.
        self.gauges: Array | None = None

    @property
    def content(self) -> bytes:
        """The bytes that are stored: the file as it came, or the array in NumPy's format."""
        source = self.source
        if isinstance(source, np.ndarray):
            buffer = io.BytesIO()
            np.save(buffer, source.astype(np.uint8 if is_8_bit(source) else "<f4", order="C"))
            return buffer.getvalue()
        return source if isinstance(source, bytes) else str(source).encode()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def is_plain(self) -> bool:
        return isinstance(self.source, str | float)

    @property
    def shown(self) -> Any:
        """What stands for it in JSON."""
        return self.source if self.is_plain else {"sha256": self.digest}

    @property
    def suffix(self) -> str:
        return ".npy" if self.array is not None else f".{_open(self.content).format.lower()}"

    @property
    def array(self) -> Array | None:
        """Its numbers, if it was given as such."""
        if isinstance(self.source, np.ndarray):
            return self.source
        return _load_array(content) if (content := self.content)[:6] == _ARRAY_MAGIC else None

    def pixels(self, image: ImageInput) -> Array:
        """The model's numbers, shape (height, width, channels). Raises SkewlightError."""
        source = self.source
        if isinstance(source, str):
            return image.from_light(np.full(image.shape, SHADES[source], np.float32))
        if isinstance(source, float):
            return np.full(image.shape, source, np.float32)
        try:
            if isinstance(source, np.ndarray):
                return _from_array(source, image)
            content = self.content
            if content.startswith(_ARRAY_MAGIC):
                return _from_array(_load_array(content), image)
            return _decode(content, image)
        except SkewlightError as error:
            if self.path:
                raise SkewlightError(f"({self.path}) {error}") from None
            raise

    def shape(self) -> tuple[int, ...]:
        """Its own, for a model that takes any size."""
        if (array := self.array) is not None:
            return array.shape
        file = _open(self.content)
        return file.height, file.width, 1 if file.mode[0] in "1LIF" else 3


#: Gives the picture at a path that a cell holds.
OpenFile = Callable[[Any], Picture]


def read_picture(
    value: Any, stored: Mapping[str, bytes] | None = None, open_file: OpenFile | None = None
) -> Picture:
    """A cell as a picture. Only a trusted cell, read with `open_file`, names a file or a shade."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | dict):
        value = value[0]
    if isinstance(value, Mapping):
        digest = value.get("sha256")
        if stored is not None and isinstance(digest, str) and digest in stored:
            return Picture(stored[digest])
        if stored is not None and digest:
            raise SkewlightError("names an image that is not stored, or was changed there")
        # The second and third are how Hugging Face's tables hold an image.
        value = value.get("b64") or value.get("bytes") or value.get("path")
    if isinstance(value, Picture):
        return value
    if isinstance(value, bytes):
        return Picture(value)
    if isinstance(value, list | np.ndarray):
        return Picture(_numbers(value))
    if open_file is not None:
        if isinstance(value, str) and value in SHADES:
            return Picture(value)
        if isinstance(value, int | float):
            return Picture(float(value))
        if isinstance(value, PathLike) or str(value)[-8:].lower().endswith(SUFFIXES):
            return open_file(value)
    if isinstance(value, str) and value:
        return Picture(_from_base64(value))
    raise SkewlightError('holds no image: give base64, {"b64": ...} or an array')


def is_8_bit(array: Array) -> bool:
    if array.dtype == np.uint8:
        return True
    return bool(array.min() >= 0 and array.max() <= 255 and (array == np.rint(array)).all())


def digests_in(values: Iterable[Any]) -> list[str]:
    """Of the values that stand for a stored image."""
    named = (own.get("sha256") for own in values if isinstance(own, dict))
    return [own for own in named if isinstance(own, str) and re.fullmatch("[0-9a-f]{64}", own)]


def data_url(picture: Picture, image: ImageInput) -> str:
    """What the model saw, for a page."""
    from PIL import Image

    light = np.rint(np.clip(image.to_light(picture.pixels(image)), 0, 1) * 255).astype(np.uint8)
    buffer = io.BytesIO()
    shown = light[:, :, :3] if light.shape[2] >= 3 else light[:, :, 0]
    Image.fromarray(shown).save(buffer, "PNG", compress_level=1)
    return "data:image/png;base64," + binascii.b2a_base64(buffer.getvalue(), newline=False).decode()


def too_large() -> SkewlightError:
    return SkewlightError(f"is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image")


def _from_base64(text: str) -> bytes:
    """Plain, URL-safe, wrapped in lines, unpadded, or as a data URL."""
    raw = text.partition(",")[2] if text.startswith("data:") else text
    try:
        cleaned = raw.encode().translate(_URL_SAFE, b" \r\n=")
        return binascii.a2b_base64(cleaned + b"=" * (-len(cleaned) % 4), strict_mode=True)
    except ValueError:
        raise SkewlightError(f"is not base64: it begins {text[:20]!r}") from None


def _numbers(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise SkewlightError("is an array whose rows differ in length") from None
    if array.dtype.kind not in "fiub" or not array.size:
        raise SkewlightError("is an array that holds something other than numbers")
    return array


def _load_array(content: bytes) -> Array:
    """Read in place: a header that claims a huge array allocates nothing."""
    file = io.BytesIO(content)
    try:
        np.lib.format.read_magic(file)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
        flat = np.frombuffer(content, dtype, offset=file.tell())
        return _numbers(flat.reshape(shape, order="F" if by_column else "C"))
    except SkewlightError:
        raise
    except Exception:
        raise SkewlightError("is a damaged NumPy file") from None


def _from_array(array: Array, image: ImageInput) -> Array:
    height, width, channels = image.shape
    own = (channels, height, width) if image.channels_first else image.shape

    def fits(shape: tuple[int, ...]) -> bool:
        return [n for n in array.shape if n != 1] == [n for n in shape if n != 1]

    if fits(own) or fits((image.size,)):
        array = np.moveaxis(array.reshape(own), 0, 2) if image.channels_first else array
    elif not fits(image.shape):
        raise SkewlightError(f"is an array of shape {array.shape}, but the model takes {own}")
    if not (np.abs(array, dtype=float) <= MAX_MAGNITUDE).all():
        raise SkewlightError("holds a number that is not finite")
    pixels = array.reshape(image.shape).astype(np.float32)
    if image.is_normalised and pixels.max() > max(image.white) and is_8_bit(array):
        return image.from_light(pixels / np.float32(255))
    return pixels


def _open(content: bytes) -> Any:
    """Reads the header alone."""
    from PIL import Image

    if len(content) > MAX_IMAGE_BYTES:
        raise too_large()
    too_many = "has over {:,} pixels, the limit for an image of its format"
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise SkewlightError(too_many.format(MAX_PIXELS)) from None
    except Exception:
        # Each decoder fails in its own way.
        raise SkewlightError(f"is not an image in one of {', '.join(_FORMATS)}") from None
    if file.width * file.height > (most := MAX_PIXELS // (4 if file.format in _HUNGRY else 1)):
        raise SkewlightError(too_many.format(most))
    return file


def _decode(content: bytes, image: ImageInput) -> Array:
    file, (height, width, channels) = _open(content), image.shape
    if channels not in (1, 3, 4):
        raise SkewlightError(f"is an image file, but the model takes {channels} channels")
    try:
        if file.mode.startswith("I;16"):
            light = np.asarray(_resized(file.convert("F"), image)) / np.float32(65_535)
            return image.from_light(np.repeat(light[:, :, None], channels, axis=2))
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        if file.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits and so no known white; give it as an array")
        pixels = np.asarray(_resized(file if file.mode == mode else file.convert(mode), image))
    except Exception as error:
        raise SkewlightError(f"is a {file.format} that cannot be decoded: {error}") from None
    return image.from_light(pixels.reshape(height, width, channels) / np.float32(255))


def _resized(file: Any, image: ImageInput) -> Any:
    from PIL import Image

    size, filters = image.shape[1::-1], Image.Resampling
    if file.size == size:
        return file
    if image.resize == "bilinear":
        # TensorFlow's: each pixel from its four neighbours, with no smoothing before.
        return file.transform(size, Image.Transform.EXTENT, (0, 0, *file.size), filters.BILINEAR)
    return file.resize(size, filters[image.resize.removeprefix("pillow-").upper()])
