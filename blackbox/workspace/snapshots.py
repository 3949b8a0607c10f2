"""Noting in a run what changed in its workspace, and which step changed it."""

from __future__ import annotations

from collections.abc import Callable

from blackbox.engine.scope import within
from blackbox.trace.events import Event, FilesChanged
from blackbox.trace.files import as_refs
from blackbox.workspace.tree import FileTree


class Snapshots:
    """Expects the session's lock to be held."""

    def __init__(self, tree: FileTree, emit: Callable[[Event], None]) -> None:
        self.tree = tree
        self._emit = emit
        self._running_tools: list[int] = []
        self._last_ended: int | None = None

    def take_first(self) -> None:
        tree = self.tree
        refs = as_refs(tree.find_changes())
        borrowed, ignored = list(tree.borrowed), list(tree.ignored)
        self._emit(FilesChanged(root=tree.root, tree=tree.hash, borrowed=borrowed, ignored=ignored, refs=refs))

    def take(self, tool: int | None = None) -> None:
        """Record what is new. It belongs to a tool that is running, or else to the code after the last step."""
        with within(None):
            changes = self.tree.find_changes()
        if not changes:
            return
        if tool is None and self._running_tools:
            tool = self._running_tools[-1]
        step = tool or self._last_ended
        self._emit(FilesChanged(tree=self.tree.hash, step=step, during=bool(tool), refs=as_refs(changes)))

    def step_starting(self, number: int, is_tool: bool) -> None:
        self.take()
        if is_tool:
            self._running_tools.append(number)

    def step_ending(self, number: int) -> None:
        if number in self._running_tools:
            self.take(number)
            self._running_tools.remove(number)
        self._last_ended = number
