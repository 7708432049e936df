"""The folder in which the demo keeps its files."""

import shutil
from contextlib import closing
from pathlib import Path

from skewlight.audit import owner
from skewlight.bundle.storage import read_manifest
from skewlight.schema import defaults
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database

MODEL_NAME = "flights"
MODEL_FILE = "model.keras"
TRAINING_FILE = "training.parquet"
VALIDATION_FILE = "validation.parquet"
EVENTS_FILE = "events.jsonl"
LABELS_FILE = "labels.csv"
BUNDLE_FOLDER = "bundle"
#: This file is there once the flights have been sent to Kafka.
FED_MARKER = ".fed"
#: This file marks a folder that the demo made, and so may clear.
_DEMO_MARKER = ".skewlight-demo"
_DISPLAY_NAMES = {
    "carrier": "Airline",
    "origin": "Origin",
    "dest": "Destination",
    "weekday": "Weekday",
    "hour": "Departure hour",
    "distance": "Distance (mi)",
    "temp": "Temperature (°F)",
    "humid": "Humidity (%)",
    "wind_speed": "Wind (mph)",
    "precip": "Precipitation (in)",
    "pressure": "Pressure (mbar)",
    "visib": "Visibility (mi)",
}


def clear(folder: Path) -> None:
    """Create the folder, or remove what an earlier demo stored there."""
    if not (folder / _DEMO_MARKER).exists() and folder.exists() and any(folder.iterdir()):
        raise SkewlightError(f"{folder} holds other files. Choose another --dir.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _DEMO_MARKER).touch()
    for pattern in BUNDLE_FOLDER, "skewlight-keys", f"{defaults.DATABASE_FILE}*", FED_MARKER:
        for path in list(folder.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def write_settings(path: Path) -> None:
    """Write a settings file that gives the features readable names on the review pages."""
    names = (f'{name} = "{shown}"' for name, shown in _DISPLAY_NAMES.items())
    path.write_text("\n".join(["[serve.display-name]", *names, ""]), "utf-8")


def declare_public() -> None:
    """Open the pages of the demo in the current folder to all, since its data is public."""
    _, digest = read_manifest(Path(BUNDLE_FOLDER), None)
    with closing(Database()) as database:
        owner.declare_public(database, digest)
