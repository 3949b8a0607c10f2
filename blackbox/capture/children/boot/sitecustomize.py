"""Python imports this on start-up when a run has put its folder on PYTHONPATH. It leaves no trace of that.

Most programs call no model, so Blackbox is loaded only when an HTTP client is.
"""

import os
import sys

_CLIENTS = {"httpx", "httpx2", "urllib3", "aiohttp", "urllib.request", "http.client", "websockets", "dspy"}


def _boot() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this hides
    except ImportError:
        sys.modules["sitecustomize"] = own
    if "BLACKBOX_TICKET" not in os.environ:
        return
    import json

    given = json.loads(os.environ.pop("BLACKBOX_TICKET"))
    if given["pythonpath"] is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = given["pythonpath"]

    def join_at_import(event: str, arguments: tuple[object, ...]) -> None:
        if event == "import" and "ticket" in given and arguments[0] in _CLIENTS and not _is_loading_blackbox():
            _join(given.pop("ticket"), given["path"])

    sys.addaudithook(join_at_import)


def _is_loading_blackbox() -> bool:
    specs = (getattr(module, "__spec__", None) for name, module in sys.modules.copy().items() if "blackbox" in name)
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _join(ticket: list[object], path: list[str]) -> None:
    from importlib import util

    if util.find_spec("blackbox") is None:
        sys.path += [entry for entry in path if entry not in sys.path]
    try:
        from blackbox.capture.children.starting import join_as_program

        join_as_program(ticket)
    except Exception as error:
        sys.stderr.write(f"blackbox: warning: cannot record inside {sys.executable} ({error!r}).\n")


_boot()
