"""The store and the settings that a run goes by."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from blackbox.config.catalog import FILE as MODELS
from blackbox.config.catalog import Catalog
from blackbox.config.files import dotenv, find_nearest
from blackbox.config.models import load_catalog
from blackbox.config.settings import FILE as SETTINGS
from blackbox.config.settings import Settings, fallback_settings, load_settings
from blackbox.store import Store
from blackbox.trace.errors import UsageError, say
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

T = TypeVar("T")
_warned: set[str] = set()


@dataclass(frozen=True)
class Later:
    """What the store knows of an agent's memory from other runs than the one that is re-run."""

    # The files that the agent has created since.
    files: list[str] = field(default_factory=list)
    # By database, the tables that runs write.
    tables: dict[str, list[str]] = field(default_factory=dict)


class Project:
    def __init__(self, store: Store, settings: Settings, catalog: Catalog, dotenv: dict[str, str]) -> None:
        self.store = store
        self.settings = settings
        self.catalog = catalog
        self.dotenv = dotenv
        # For a re-run: the lookups that its recording's process had made before, and so may have had in a cache.
        self.earlier_lookups: list[Step] = []
        self.later = Later()
        # For the replay of a marked test: its `tmp_path`.
        self.temporary_folder: str | None = None

    @classmethod
    def for_recording(cls) -> Project:
        """Load the project. A broken file must not stop the user's agent, so it gets a warning and its defaults."""
        store = _or_warn(Store, lambda: Store(Path.home() / ".blackbox"))
        catalog = _or_warn(load_catalog, lambda: Catalog({}, {}))
        return cls(store, _or_warn(load_settings, fallback_settings), catalog, _or_warn(dotenv, dict))

    @classmethod
    def for_rerun(cls, parent: Trace) -> Project:
        """Load the project from here, or else from where the run was recorded. A broken file is refused."""
        recorded_in = (parent.header("origin") or {}).get("folder")

        def start(name: str) -> Path | None:
            return Path(recorded_in) if recorded_in and not find_nearest(name) else None

        store = Store(parent.store)
        return cls(store, load_settings(start(SETTINGS)), load_catalog(start(MODELS)), dotenv(start(".env")))


def project_root(store: Path) -> Path:
    """Return the folder of the project that the working folder is in."""
    here = os.getcwd()
    if store.name == ".blackbox" and (root := _root_by_store(store, here, os.path.expanduser("~"))):
        return root
    for folder, markers in _marked_by(here):
        if any(os.access(marker, os.F_OK) for marker in markers):
            return folder
    return Path(here)


@functools.lru_cache(maxsize=16)
def _root_by_store(store: Path, here: str, home: str) -> Path | None:
    return store.parent if Path(here).is_relative_to(store.parent) and store.parent != Path(home) else None


@functools.lru_cache(maxsize=16)
def _marked_by(here: str) -> list[tuple[Path, list[str]]]:
    """Return this folder and each one above it, with the files that would make it a project's."""
    return [(folder, [str(folder / SETTINGS), str(folder / ".git")]) for folder in (Path(here), *Path(here).parents)]


def _or_warn(load: Callable[[], T], default: Callable[[], T]) -> T:
    try:
        return load()
    except (UsageError, OSError) as error:
        if str(error) not in _warned:
            _warned.add(str(error))
            say(f"warning: {error} Recording goes on without it.")
        return default()
