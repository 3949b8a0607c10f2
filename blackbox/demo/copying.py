"""Putting the demo's project where its user can open and change it."""

from __future__ import annotations

import importlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from blackbox.engine.project import project_root
from blackbox.trace.errors import UsageError

PACKAGE = "blackbox_demo"


def copy_project(store: Path) -> Path:
    """Copy the project into the user's own, unless it is there already, and return its folder."""
    folder = project_root(store) / PACKAGE
    try:
        if not folder.exists():
            shutil.copytree(Path(__file__).with_name("project"), folder, ignore=shutil.ignore_patterns("__pycache__"))
    except OSError as error:
        raise UsageError(f"The demo cannot write its agent to {folder}: {error}. Run it in another folder.") from None
    return folder


def load_agent(folder: Path) -> Callable[..., str]:
    sys.path.insert(0, str(folder.parent))
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]
    importlib.invalidate_caches()
    try:
        agent: Callable[..., str] = importlib.import_module(f"{PACKAGE}.agent").refund_agent
    except Exception as error:
        raise UsageError(
            f"The agent in {folder} does not load ({error!r}). Remove that folder to get a new one."
        ) from None
    return agent
