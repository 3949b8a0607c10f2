"""The entry point."""

import contextlib
import os
import sys

from blackbox_cli.main import cli


def start() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="blackbox")
    except SystemExit as stop:
        # A script that was stopped part-way must not get to run its exit handlers, nor keep us with its threads.
        if _ran_a_script():
            _exit_at_once(int(stop.code or 0))
        raise


def _ran_a_script() -> bool:
    """Say whether a user's script was run to find its agent, without importing the runner only to ask."""
    return bool(getattr(sys.modules.get("blackbox.runner.find_agent"), "scripts_run", None))


def _exit_at_once(code: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    start()
