"""Libraries that only some commands need."""

import importlib.util

from blackbox.trace import UsageError


def require(extra: str, *modules: str) -> None:
    """Refuse to go on, and say what to install, unless these modules of the extra are there."""
    for module in modules:
        try:
            found = importlib.util.find_spec(module)
        except ImportError:
            found = None
        if found is None:
            raise UsageError(
                f"This needs `{module}`, which comes with the extra `{extra}`. Install Blackbox again with it, as in: "
                f"pip install '.[{extra}]'"
            )
