"""Isolation by the operating system: confining a re-run, containers for a live one, and killing process trees.

`process.py` forks a confined process, `confinement.py` is how that process sees it, and `gateway.py` is its way out.
"""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.sandbox.bubblewrap import why_no_sandbox
    from blackbox.sandbox.containers import RUNTIMES, SANDBOX, Enclosure
    from blackbox.sandbox.process import strongest_backend
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["RUNTIMES", "SANDBOX", "Enclosure", "strongest_backend", "why_no_sandbox"]
