"""The entry point."""

import contextlib
import os
import sys

from blackbox_cli import overview


def start() -> None:
    if len(sys.argv) == 2 and sys.argv[1] in overview.HELP_FLAGS:
        with contextlib.suppress(BrokenPipeError):  # unbuffered, so nothing is left to fail at exit
            os.write(1, f"{overview.page()}\n".encode())
        return
    from blackbox_cli.main import main

    main()


if __name__ == "__main__":
    start()
