"""Applying the table of patches as runs need it, listing it, and undoing it."""

from __future__ import annotations

import functools
import inspect
import threading
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from blackbox.capture import fake_clocks, patching, trampoline
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.capture.patch_table import PATCH_TABLE, PatchGroup, When
from blackbox.capture.patching import Patch, Replacement
from blackbox.capture.rebinding import rebind_users_code
from blackbox.engine.process_wide import process_wide
from blackbox.engine.scope import active, within
from blackbox.engine.session import Session
from blackbox.engine.wording import AFTER_MISFIT
from blackbox.sandbox import confinement
from blackbox.source import audit
from blackbox.trace.errors import say
from blackbox.trace.origin import needs_instruments
from blackbox.trace.run import Trace
from blackbox.trace.user_code import count_as_users

_lock = threading.RLock()
_requested: set[When] = set()
# The names of the groups that have been tried, and of those among them that went in.
_tried: set[str] = set()
_applied: set[str] = set()
_agent_packages: set[str] = set()


class PatchInfo(NamedTuple):
    target: str
    group: str
    when: str
    # Whether its group is in place in this process.
    applied: bool


def list_patches() -> list[PatchInfo]:
    """Return every attribute that Blackbox may replace in a process."""
    return [
        PatchInfo(patch.name, group.name, group.when.value, group.name in _applied)
        for group in PATCH_TABLE
        for patch in group.patches
    ]


def uninstall_patches() -> None:
    """Put back every attribute that Blackbox has replaced, and end `instrument`. Call it only between runs.

    The next run applies what it needs again.
    """
    with _lock:
        undone = patching.undo_all()
        trampoline.undo_all()
        rebind_users_code((replacement.value, replacement.previous) for replacement in _of_modules(undone))
        for state in (_requested, _tried, _applied, process_wide.agent_namers, process_wide.unsupported):
            state.clear()
        process_wide.instrumented = False


def install(when: When) -> None:
    """Apply the groups for one occasion, unless that has been done. A library's group waits for its import."""
    if when in _requested:
        return
    groups = [group for group in PATCH_TABLE if group.when is when]
    with _lock, within(None):
        if when in _requested:
            return
        before = len(patching.replacements)
        with fake_clocks.thawed():
            for group in groups:
                if group.library is None:
                    _apply_group(group)
        if _of_modules(patching.replacements[before:]):
            _rebind_users_code()
        _requested.add(when)
    # Outside the lock, which a thread that is importing the library may be about to ask for.
    for group in groups:
        if group.library:
            wrapt.register_post_import_hook(functools.partial(_library_loaded, group), group.library.module)


def install_for_recording(agent: object = None) -> None:
    """Apply the patches that every run needs."""
    audit.start_listening()
    install(When.RUN)
    module = getattr(agent, "__module__", None)
    if isinstance(module, str) and (package := module.partition(".")[0]) not in _agent_packages:
        _agent_packages.add(package)
        if count_as_users(module):  # if it is installed like a library, it was passed over so far
            _rebind_users_code()


def install_instrumentation() -> None:
    """Patch HTTP clients, subprocesses and frameworks. The hooks do nothing in a run that is not instrumented."""
    install(When.HTTP)
    install(When.INSTRUMENTED)


def install_for_rerun(recording: Trace) -> None:
    install_for_recording()
    install(When.HTTP)
    install(When.RERUN)
    if needs_instruments(recording):
        install_instrumentation()


def install_for_confinement() -> None:
    """Apply the patches for a process that is confined as a whole."""
    here = confinement.current
    assert here
    process_wide.isolated = here.covers_programs
    if here.whole_process:
        install(When.CONFINED)
    if here.python_layer:
        install(When.NO_OVERLAY)


def install_for_child(session: Session) -> None:
    """Apply, in a process that a run has given work to, the patches that the run has."""
    install_for_recording()
    if session.instrumented:
        install_instrumentation()
    if session.rerun:
        install(When.HTTP)
        install(When.RERUN)
    if confinement.current:
        install_for_confinement()


def library_versions() -> dict[str, str]:
    """Return the version of each installed library that has patches for instrumented runs."""
    groups = [group for group in PATCH_TABLE if group.when in (When.INSTRUMENTED, When.HTTP)]
    names = [group.library.distribution for group in groups if group.library]
    return {name: version for name in names if (version := _version_of(name))}


def _library_loaded(group: PatchGroup, module: ModuleType) -> None:
    library = group.library
    assert library
    if library.telltale and not hasattr(module, library.telltale):
        return
    if group.when not in _requested or group.name in _tried:
        return
    _tried.add(group.name)
    try:
        with within(None):
            before = len(patching.replacements)
            _apply_group(group)
            if group.rebinds:
                rebind_users_code((one.previous, one.value) for one in _of_modules(patching.replacements[before:]))
    except Exception as error:
        version = _version_of(library.distribution) or "of an unknown version"
        message = (
            f"{library.distribution} {version} is not one that Blackbox knows ({error}), so its calls are not recorded"
        )
        process_wide.unsupported.append(message)
        say(f"warning: {message}. {AFTER_MISFIT}")


def _apply_group(group: PatchGroup) -> None:
    """Find every target first, so that a library in a version that does not fit is left as it was."""
    targets = [(patch, *found) for patch in group.patches if (found := patch.find_owner())]
    if group.library:
        for patch, owner, attribute in targets:
            _require_same_kind(patch, getattr(owner, attribute, None))
    with _lock:
        for patch, owner, attribute in targets:
            patching.apply_patch(patch, owner, attribute)
        if group.running_agent:
            process_wide.agent_namers.append(functools.partial(_running_agent, group))
        if group.after:
            group.after()
        _applied.add(group.name)


def _require_same_kind(patch: Patch, original: Any) -> None:
    if patch.hook is None:
        return
    is_async = inspect.iscoroutinefunction(original) or inspect.iscoroutinefunction(inspect.unwrap(original))
    if is_async != inspect.iscoroutinefunction(patch.hook):
        raise TypeError(f"{patch.name} is {'async' if is_async else 'not async'}")


def _running_agent(group: PatchGroup) -> str | None:
    assert group.running_agent
    with catching_misfit(HookSite(f"the agent names of {group.name}"), active()):
        return group.running_agent()
    return None


def _rebind_users_code() -> None:
    changes = _of_modules(patching.replacements)
    rebind_users_code((replacement.previous, replacement.value) for replacement in changes)


def _of_modules(replacements: list[Replacement]) -> list[Replacement]:
    """Keep the replacements of a module's functions, which are what code imports by name."""
    of_modules = [replacement for replacement in replacements if isinstance(replacement.owner, ModuleType)]
    # One that hands a library Python's own function back would lead in a circle.
    return [one for one in of_modules if not (callable(one.previous) and inspect.unwrap(one.previous) is one.value)]


def _version_of(distribution: str) -> str | None:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
