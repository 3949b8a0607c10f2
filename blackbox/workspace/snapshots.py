"""Noting in a run what changed in its workspace, and which step changed it."""

from __future__ import annotations

from collections.abc import Callable

from blackbox.engine.scope import within
from blackbox.trace.events import Event, FilesChanged
from blackbox.trace.files import as_refs
from blackbox.workspace.tree import Tree


class Snapshots:
    """Expects the session's lock to be held."""

    def __init__(self, tree: Tree, emit: Callable[[Event], None]) -> None:
        self.tree = tree
        self._emit = emit
        self._running: list[int] = []
        self._ended: int | None = None

    def first(self) -> None:
        refs = as_refs(self.tree.look())
        tree = self.tree
        self._emit(
            FilesChanged(
                root=tree.root, tree=tree.hash, borrowed=list(tree.borrowed), ignored=list(tree.ignored), refs=refs
            )
        )

    def take(self, tool: int | None = None) -> None:
        """What is new belongs to a tool that is running, or else to the code that came after the last step."""
        with within(None):
            changes = self.tree.look()
        if changes:
            during = tool or next(reversed(self._running), None)
            self._emit(
                FilesChanged(
                    tree=self.tree.hash, step=during or self._ended, during=bool(during), refs=as_refs(changes)
                )
            )

    def starts(self, number: int, is_tool: bool) -> None:
        self.take()
        self._running += [number] * is_tool

    def ends(self, number: int) -> None:
        if number in self._running:
            self.take(number)
            self._running.remove(number)
        self._ended = number
