"""Write the fixtures with the release's own code. README.md says how to run this."""

import os
import shutil
import sys
from pathlib import Path

from make_bundles import make_bundles
from make_databases import make_databases

FIXTURES = Path(__file__).resolve().parent / "fixtures"
#: A database stores where its bundles were, so they are made in a folder that is nobody's own.
WORKSHOP = Path("/tmp/skewlight-release")


def main() -> None:
    WORKSHOP.mkdir()
    try:
        shutil.copy(FIXTURES / "pinned_models.py", WORKSHOP)
        os.chdir(WORKSHOP)
        sys.path.append(str(WORKSHOP))
        # The log names the system's user as the author of each command.
        os.environ["LOGNAME"] = "operator"
        make_bundles()
        make_databases()
        for name in ("bundles", "explained", "events", "sqlite", "postgres"):
            shutil.rmtree(FIXTURES / name, ignore_errors=True)
            shutil.copytree(name, FIXTURES / name)
    finally:
        shutil.rmtree(WORKSHOP)


if __name__ == "__main__":
    main()
