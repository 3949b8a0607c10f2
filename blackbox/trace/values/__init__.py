"""Python values as tagged JSON, and back.

Plain JSON stands for itself. Anything else is an object whose `"$"` key names its form; docs/store.md lists them.
Nothing here is pickle: rebuilding fills in the fields of a class and never calls code that a recording names.
"""

from blackbox.trace.values.decoding import Unrebuildable, read, rebuild, rebuild_loaded, rebuild_untrusted, restore
from blackbox.trace.values.earlier import as_stored_earlier
from blackbox.trace.values.encoding import describe, encode, snapshot
from blackbox.trace.values.tables import as_table
from blackbox.trace.values.views import conform, plain, stray_field

__all__ = [
    "Unrebuildable",
    "as_stored_earlier",
    "as_table",
    "conform",
    "describe",
    "encode",
    "plain",
    "read",
    "rebuild",
    "rebuild_loaded",
    "rebuild_untrusted",
    "restore",
    "snapshot",
    "stray_field",
]
