"""The entry point."""

import sys

from blackbox_cli import overview


def start() -> None:
    if len(sys.argv) == 2 and sys.argv[1] in overview.HELP_FLAGS:
        print(overview.page())
        return
    from blackbox_cli.main import main

    main()


if __name__ == "__main__":
    start()
