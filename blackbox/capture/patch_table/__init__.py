"""The table of everything that Blackbox replaces in a process. `patches.py` applies it, and `doctor` shows it."""

from blackbox.capture.patch_table import chance, clients, commands, confined, connections, memory, tools
from blackbox.capture.patch_table.groups import PatchGroup, When

PATCH_TABLE = (
    *chance.GROUPS,
    *clients.GROUPS,
    *connections.GROUPS,
    *tools.GROUPS,
    *memory.GROUPS,
    *confined.GROUPS,
    *commands.GROUPS,
)

__all__ = ["PATCH_TABLE", "PatchGroup", "When"]
