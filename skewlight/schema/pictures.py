"""`Picture`: one image in memory, which is decoded only when its pixels are needed.

An image may arrive as a file's bytes, as base64 or as an array. The message of each SkewlightError
here is the end of a sentence, and the caller puts the name of the feature or the cell before it.
"""

import binascii
import hashlib
import io
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.media import ImageInput

if TYPE_CHECKING:
    from PIL import Image

#: These two limits bound the memory that decoding one image can take.
MAX_IMAGE_BYTES = 12_000_000
MAX_PIXELS = 52_000_000
#: A cell that ends in one of these is the path of an image.
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".npy")
#: The named baselines, from 0 for black to 1 for white. The blur baseline differs for each row, so
#: gray is only a placeholder for it.
SHADES = {"black": 0.0, "gray": 0.5, "white": 1.0, "blur": 0.5}

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
#: These decoders hold several copies of the pixels, so they get a quarter of `MAX_PIXELS`.
_MEMORY_HUNGRY_FORMATS = ("WEBP", "TIFF")
_PILLOW_MODE_BY_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}
#: The first bytes of every NumPy file.
_NPY_MAGIC = b"\x93NUMPY"
_FROM_URL_SAFE_BASE64 = bytes.maketrans(b"-_", b"+/")


class Picture:
    """One image: a file's bytes, an array, the name of a shade, or one value for all pixels."""

    #: The file that it was read from, if any. `tables/picture_files.py` reads files.
    path: PurePath | None = None

    def __init__(self, source: bytes | Array | str | float):
        self.source = source
        #: The measurements that the monitor follows, such as brightness and sharpness. They are
        #: kept here, so that the image is decoded only once to measure it.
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
        """The SHA-256 of `content`, under which the image is stored."""
        return hashlib.sha256(self.content).hexdigest()

    @property
    def is_plain(self) -> bool:
        """Whether it is only a shade's name or one value, so that no file needs to be stored."""
        return isinstance(self.source, str | float)

    @property
    def shown(self) -> Any:
        """What stands for the image in JSON."""
        return self.source if self.is_plain else {"sha256": self.digest}

    @property
    def suffix(self) -> str:
        """The file name suffix that suits `content`."""
        if self.array is not None:
            return ".npy"
        return f".{str(_open_image(self.content).format).lower()}"

    @property
    def array(self) -> Array | None:
        """Its numbers, if it came as an array or as a NumPy file."""
        if isinstance(self.source, np.ndarray):
            return self.source
        content = self.content
        return _load_array(content) if content.startswith(_NPY_MAGIC) else None

    def pixels(self, image: ImageInput) -> Array:
        """The model's values, shape (height, width, channels). Raises SkewlightError."""
        source = self.source
        if isinstance(source, str):
            return image.from_unit_range(np.full(image.shape, SHADES[source], np.float32))
        if isinstance(source, float):
            return np.full(image.shape, source, np.float32)
        try:
            if isinstance(source, np.ndarray):
                return _pixels_from_array(source, image)
            content = self.content
            if content.startswith(_NPY_MAGIC):
                return _pixels_from_array(_load_array(content), image)
            return _pixels_from_file(content, image)
        except SkewlightError as error:
            if self.path:
                raise SkewlightError(f"({self.path}) {error}") from None
            raise

    def shape(self) -> tuple[int, ...]:
        """The shape before any resizing. Registration needs it for a model that takes any size."""
        array = self.array
        if array is not None:
            return array.shape
        file = _open_image(self.content)
        is_grayscale = file.mode.startswith(("1", "L", "I", "F"))
        return file.height, file.width, 1 if is_grayscale else 3


#: A function that gives the picture at the path that a cell holds.
OpenFile = Callable[[Any], Picture]


def read_picture(
    cell: Any, stored: Mapping[str, bytes] | None = None, open_file: OpenFile | None = None
) -> Picture:
    """A cell of a table or an event as a picture.

    `stored` holds the images that a cell may name by their digest. Pass `open_file` only for
    trusted cells: with it, a cell may also be a path, the name of a shade or a single number.
    """
    if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str | dict):
        cell = cell[0]
    if isinstance(cell, Mapping):
        digest = cell.get("sha256")
        if stored is not None and isinstance(digest, str) and digest in stored:
            return Picture(stored[digest])
        if stored is not None and digest:
            raise SkewlightError("names an image that is not stored, or was changed there")
        # TF Serving uses the key "b64". Hugging Face's tables use "bytes" or "path".
        cell = cell.get("b64") or cell.get("bytes") or cell.get("path")
    if isinstance(cell, Picture):
        return cell
    if isinstance(cell, bytes):
        return Picture(cell)
    if isinstance(cell, list | np.ndarray):
        return Picture(_numeric_array(cell))
    if open_file is not None:
        if isinstance(cell, str) and cell in SHADES:
            return Picture(cell)
        if isinstance(cell, int | float):
            return Picture(float(cell))
        # Only the end is turned to lower case, since the cell may be megabytes of base64.
        if isinstance(cell, PathLike) or str(cell)[-8:].lower().endswith(SUFFIXES):
            return open_file(cell)
    if isinstance(cell, str) and cell:
        return Picture(_from_base64(cell))
    raise SkewlightError('holds no image: give base64, {"b64": ...} or an array')


def is_8_bit(array: Array) -> bool:
    """Whether all values are whole numbers from 0 to 255."""
    if array.dtype == np.uint8:
        return True
    return bool(array.min() >= 0 and array.max() <= 255 and (array == np.rint(array)).all())


def digests_in(values: Iterable[Any]) -> list[str]:
    """The digests of the stored images that these JSON values name. See `Picture.shown`."""
    candidates = (value.get("sha256") for value in values if isinstance(value, dict))
    return [
        digest
        for digest in candidates
        if isinstance(digest, str) and re.fullmatch("[0-9a-f]{64}", digest)
    ]


def data_url(picture: Picture, image: ImageInput) -> str:
    """The image as the model saw it, as a PNG in a URL that a page can show."""
    from PIL import Image

    light = np.clip(image.to_light(picture.pixels(image)), 0, 1)
    pixels = np.rint(light * 255).astype(np.uint8)
    rgb_or_gray = pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, 0]
    buffer = io.BytesIO()
    Image.fromarray(rgb_or_gray).save(buffer, "PNG", compress_level=1)
    return "data:image/png;base64," + binascii.b2a_base64(buffer.getvalue(), newline=False).decode()


def too_large() -> SkewlightError:
    """The error for an image with more than `MAX_IMAGE_BYTES`."""
    return SkewlightError(f"is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image")


def _from_base64(text: str) -> bytes:
    """Decode base64, which may be URL-safe, wrapped in lines, unpadded, or inside a data URL."""
    payload = text.partition(",")[2] if text.startswith("data:") else text
    try:
        unpadded = payload.encode().translate(_FROM_URL_SAFE_BASE64, delete=b" \r\n=")
        return binascii.a2b_base64(unpadded + b"=" * (-len(unpadded) % 4), strict_mode=True)
    except ValueError:
        raise SkewlightError(f"is not base64: it begins {text[:20]!r}") from None


def _numeric_array(cell: Any) -> Array:
    try:
        array = np.asarray(cell)
    except ValueError:
        raise SkewlightError("is an array whose rows differ in length") from None
    if array.dtype.kind not in "fiub" or not array.size:
        raise SkewlightError("is an array that holds something other than numbers")
    return array


def _load_array(content: bytes) -> Array:
    """Read a NumPy file in place, so that a header that claims a huge array allocates nothing."""
    file = io.BytesIO(content)
    try:
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        flat = np.frombuffer(content, dtype, offset=file.tell())
        return _numeric_array(flat.reshape(shape, order="F" if fortran_order else "C"))
    except SkewlightError:
        raise
    except Exception:
        raise SkewlightError("is a damaged NumPy file") from None


def _pixels_from_array(array: Array, image: ImageInput) -> Array:
    """The array may be flat, in the model's order of axes, or have its channels last."""
    height, width, channels = image.shape
    model_shape = (channels, height, width) if image.channels_first else image.shape
    shape = _squeezed(array.shape)
    if shape == _squeezed(model_shape) or shape == _squeezed((image.size,)):
        if image.channels_first:
            array = np.moveaxis(array.reshape(model_shape), 0, 2)
    elif shape != _squeezed(image.shape):
        raise SkewlightError(
            f"is an array of shape {array.shape}, but the model takes {model_shape}"
        )
    if not (np.abs(array, dtype=float) <= MAX_MAGNITUDE).all():
        raise SkewlightError("holds a number that is not finite")
    pixels = array.reshape(image.shape).astype(np.float32)
    # Values from 0 to 255 are rescaled for a model that takes small numbers.
    if image.is_normalised and pixels.max() > max(image.white) and is_8_bit(array):
        return image.from_unit_range(pixels / np.float32(255))
    return pixels


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _open_image(content: bytes) -> "Image.Image":
    """Read only an image file's header, and check the image against the limits."""
    from PIL import Image

    if len(content) > MAX_IMAGE_BYTES:
        raise too_large()
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _too_many_pixels(MAX_PIXELS) from None
    except Exception:
        # Each decoder raises its own kinds of error.
        raise SkewlightError(f"is not an image in one of {', '.join(_FORMATS)}") from None
    max_pixels = MAX_PIXELS // 4 if file.format in _MEMORY_HUNGRY_FORMATS else MAX_PIXELS
    if file.width * file.height > max_pixels:
        raise _too_many_pixels(max_pixels)
    return file


def _too_many_pixels(limit: int) -> SkewlightError:
    return SkewlightError(f"has over {limit:,} pixels, the limit for an image of its format")


def _pixels_from_file(content: bytes, image: ImageInput) -> Array:
    file = _open_image(content)
    channels = image.shape[2]
    if channels not in _PILLOW_MODE_BY_CHANNELS:
        raise SkewlightError(f"is an image file, but the model takes {channels} channels")
    try:
        if file.mode.startswith("I;16"):
            # Pillow would clip 16-bit gray values if it converted them to 8 bits.
            light = np.asarray(_resized(file.convert("F"), image)) / np.float32(65_535)
            return image.from_unit_range(np.repeat(light[:, :, None], channels, axis=2))
        if file.mode in ("I", "F"):
            raise ValueError("its pixels have 32 bits and so no known white; give it as an array")
        mode = _PILLOW_MODE_BY_CHANNELS[channels]
        converted = file if file.mode == mode else file.convert(mode)
        pixels = np.asarray(_resized(converted, image))
    except Exception as error:
        raise SkewlightError(f"is a {file.format} that cannot be decoded: {error}") from None
    return image.from_unit_range(pixels.reshape(image.shape) / np.float32(255))


def _resized(file: "Image.Image", image: ImageInput) -> "Image.Image":
    from PIL import Image

    height, width, _ = image.shape
    size = (width, height)
    if file.size == size:
        return file
    if image.resize == "bilinear":
        # This is how TensorFlow resizes: each pixel from its four neighbours, with no smoothing.
        whole_image = (0, 0, file.width, file.height)
        return file.transform(size, Image.Transform.EXTENT, whole_image, Image.Resampling.BILINEAR)
    return file.resize(size, Image.Resampling[image.resize.removeprefix("pillow-").upper()])
