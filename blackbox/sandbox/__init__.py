"""Isolation by the operating system: bubblewrap, containers, and killing process trees."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.sandbox.bubblewrap import why_no_sandbox
    from blackbox.sandbox.containers import RUNTIMES, SANDBOX, Enclosure
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["RUNTIMES", "SANDBOX", "Enclosure", "why_no_sandbox"]
