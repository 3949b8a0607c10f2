"""What feeds the engine: HTTP clients, tools, threads and tasks, the clock, and the ways out of the process."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.capture.patches import library_versions, list_patches
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["library_versions", "list_patches"]
