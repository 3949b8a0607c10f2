"""The patches by which what a run reads from SQLite becomes part of it."""

from __future__ import annotations

from blackbox.capture.memory import cursors
from blackbox.capture.patch_table.groups import PatchGroup, When, each
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup(
        "SQLite",
        When.RUN,
        [
            *each("sqlite3:", "Cursor.execute Connection.execute", cursors.execute),
            *each("sqlite3:", "Cursor.executemany Connection.executemany", cursors.execute_many),
            *each("sqlite3:", "Cursor.executescript Connection.executescript", cursors.execute_script),
            Patch("sqlite3:Cursor.row_factory", replace=cursors.hide_tap),
            Patch("sqlite3:Connection.set_trace_callback", cursors.set_trace_callback, always=True),
            Patch("sqlite3:Connection.set_progress_handler", cursors.set_progress_handler, always=True),
            Patch("sqlite3:Connection.set_authorizer", cursors.set_authorizer, always=True),
        ],
    ),
)
