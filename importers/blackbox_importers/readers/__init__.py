"""The formats that are told by their content, each in a file of its own. `interface.py` says what a reader does."""

from __future__ import annotations

import importlib.metadata

from blackbox_importers.readers.atif import Atif
from blackbox_importers.readers.claude_code import ClaudeCode
from blackbox_importers.readers.codex import Codex
from blackbox_importers.readers.gemini_cli import GeminiCli
from blackbox_importers.readers.inspect_ai import Inspect
from blackbox_importers.readers.interface import Reader
from blackbox_importers.readers.langsmith import LangSmith
from blackbox_importers.readers.mini_swe_agent import MiniSweAgent
from blackbox_importers.readers.mlflow import Mlflow
from blackbox_importers.readers.openhands import OpenHands
from blackbox_importers.readers.phoenix import Phoenix
from blackbox_importers.readers.swe_agent import SweAgent
from blackbox_importers.readers.vcrpy import Vcrpy

ENTRY_POINT_GROUP = "blackbox.readers"
BUILT_IN: tuple[type[Reader], ...] = (
    ClaudeCode,
    Codex,
    GeminiCli,
    LangSmith,
    Mlflow,
    Phoenix,
    Inspect,
    Atif,
    OpenHands,
    SweAgent,
    MiniSweAgent,
    Vcrpy,
)


def load_readers() -> tuple[list[Reader], list[str]]:
    """Return the readers, other packages' first, and a note on each that could not be loaded."""
    added = []
    notes = []
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            reader = entry.load()()
            if not (isinstance(reader, Reader) and reader.name and reader.title):
                raise TypeError("it is no subclass of blackbox_importers.Reader")
        except Exception as error:
            notes.append(f"The reader {entry.value} could not be loaded: {type(error).__name__}: {error}")
        else:
            added.append(reader)
    return [*added, *(reader() for reader in BUILT_IN)], notes
