"""Python imports this on start-up when `blackbox record` has put its folder on PYTHONPATH. It leaves no trace of that.

It may be met by any version of Python.
"""

import os
import sys
from importlib import util
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_IMPORT_SYSTEM = ("importlib", "frozen_importlib")


class _Lender:
    """Finds Blackbox, and what it imports, in the parent's environment. The program's own imports find nothing new."""

    def __init__(self, folders: "list[str]") -> None:
        self._folders = folders

    def _is_asked_by_what_it_lent(self) -> bool:
        frame = sys._getframe(2)
        while frame.f_back and str(frame.f_globals.get("__name__")).lstrip("_").startswith(_IMPORT_SYSTEM):
            frame = frame.f_back
        return frame.f_code.co_filename.startswith(tuple(folder + os.sep for folder in self._folders))

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if path is None and (name == "blackbox" or self._is_asked_by_what_it_lent()):
            return PathFinder.find_spec(name, self._folders)
        return None

    def find_distributions(self, context: "Any" = None) -> "Any":
        from importlib import metadata

        if not self._is_asked_by_what_it_lent():
            return ()
        wanted = metadata.DistributionFinder.Context(name=getattr(context, "name", None), path=self._folders)
        return metadata.MetadataPathFinder.find_distributions(wanted)


def _boot() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this hides
    except ImportError:
        sys.modules["sitecustomize"] = own
    program = os.path.basename([*getattr(sys, "orig_argv", []), "", ""][1])
    if "BLACKBOX_PARENT" not in os.environ or program in ("poetry", "pipenv", "pdm", "hatch"):
        return
    import json

    parent = json.loads(os.environ.pop("BLACKBOX_PARENT"))
    if parent["pythonpath"] is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = parent["pythonpath"]
    if parent["version"] == list(sys.version_info[:2]) and util.find_spec("blackbox") is None:
        sys.meta_path.append(_Lender(parent["path"]))
    try:
        from blackbox.runner.process import child

        child.attach(parent["address"], bytes.fromhex(parent["key"]))
    except Exception as error:
        sys.stderr.write(f"blackbox: warning: cannot record inside {sys.executable} ({error!r}).\n")
        if parent["rerun"]:  # it would run for real
            os._exit(70)


_boot()
