"""Having a new process take in spool files, for a forked one that inherited a connection. See `forks.py`."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

_TAKE_IN = "import sys; from blackbox.store import Store; Store(sys.argv[1]).require_writable()"
# The runs of this long go to one process.
_GATHERING_SECONDS = 1.0


def hand_over(folder: Path) -> None:
    """Have the store brought up to date, and wait for that. After a failure, the files are still there."""
    time.sleep(_GATHERING_SECONDS)
    subprocess.run([sys.executable, "-P", "-c", _TAKE_IN, str(folder)], capture_output=True, check=False)
