"""Tells when a file in a watched folder is no longer being written."""

from collections.abc import Sequence
from typing import NamedTuple

from skewlight.consumer.sources.file_contents import seems_finished
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.schema.clock import Clock

#: A file that ends properly is read once it has not changed for this long.
SETTLING_SECONDS = 2
#: A file that does not end properly is read after this long, so that its fault is reported. So is
#: a file that ends properly but never stops growing, such as a log.
PATIENCE_SECONDS = 60
#: While more files keep appearing, a file waits this long to be merged with those of its period.
_DELIVERY_SECONDS = 10


class _Sighting(NamedTuple):
    signature: str
    first_seen_at: float
    changed_at: float
    is_unfinished: bool = False


class SettlingFiles:
    """It goes by its own sightings, because a file's date comes from another machine's clock."""

    def __init__(self, clock: Clock):
        self._clock = clock
        self._sightings: dict[str, _Sighting] = {}

    def ready_among(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Take note of all files that wait, and return those that may be read now."""
        now = self._clock.monotonic()
        ready = []
        sightings = {}
        seen = [
            self._sightings.get(file.path) or _Sighting(file.signature, now, now) for file in files
        ]
        is_delivering = any(now - sighting.first_seen_at < SETTLING_SECONDS for sighting in seen)
        settling_seconds = _DELIVERY_SECONDS if is_delivering else SETTLING_SECONDS
        for file, sighting in zip(files, seen, strict=True):
            if sighting.signature != file.signature:
                sighting = _Sighting(file.signature, sighting.first_seen_at, now)
            quiet_seconds = now - sighting.changed_at
            is_due = (
                quiet_seconds >= settling_seconds
                or now - sighting.first_seen_at >= PATIENCE_SECONDS
            )
            if is_due and not sighting.is_unfinished:
                sighting = sighting._replace(is_unfinished=_is_unfinished(file))
            if (is_due and not sighting.is_unfinished) or quiet_seconds >= PATIENCE_SECONDS:
                ready.append(file)
            else:
                sightings[file.path] = sighting
        self._sightings = sightings
        return ready


def _is_unfinished(file: SourceFile) -> bool:
    try:
        return not seems_finished(file)
    except OSError:
        # Reading the file will fail too, and report the cause.
        return False
