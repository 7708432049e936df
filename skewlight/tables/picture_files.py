"""Images in files, which are read only when they are needed."""

from pathlib import Path

from skewlight.schema.errors import SkewlightError
from skewlight.schema.pictures import MAX_IMAGE_BYTES, Picture, too_large


class PictureFile(Picture):
    """A picture that reads its file on each use, so that a large folder fits in memory."""

    path: Path

    def __init__(self, path: Path):
        super().__init__(b"")
        self.path = path

    @property
    def content(self) -> bytes:
        try:
            if self.path.stat().st_size > MAX_IMAGE_BYTES:
                raise too_large()
            return self.path.read_bytes()
        except OSError as error:
            raise SkewlightError(f"cannot be read: {error.strerror}") from None
