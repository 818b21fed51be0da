"""`python -m scopefuse`."""

import sys
from pathlib import Path

# `-m` puts the current folder first on the path, where a user's `schemas.py` or `jobs.py` would hide ours.
if not sys.flags.safe_path and Path(sys.path[0]).resolve() != Path(__file__).resolve().parents[1]:
    del sys.path[0]

from scopefuse.cli import main

main(prog_name="scopefuse")
