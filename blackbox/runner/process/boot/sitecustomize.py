"""Python imports this on start-up when `blackbox record` has put its folder on PYTHONPATH. It leaves no trace of that.

It may be met by any version of Python.
"""

import os
import sys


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
    if parent["version"] == list(sys.version_info[:2]):  # the program's environment may not have Blackbox
        sys.path += [entry for entry in parent["path"] if entry not in sys.path]
    try:
        from blackbox.runner.process import child

        child.attach(parent["address"], bytes.fromhex(parent["key"]))
    except Exception as error:
        sys.stderr.write(f"blackbox: warning: cannot record inside {sys.executable} ({error!r}).\n")
        if parent["rerun"]:  # it would run for real
            os._exit(70)


_boot()
