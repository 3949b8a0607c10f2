"""A review of a project's change, with what its runs expect, and the claims and pins that each flag reaches."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from blackbox.causes.lines.judging import Judging
from blackbox.config.files import dotenv
from blackbox.engine.project import project_root
from blackbox.evidence.claims import ClaimBook
from blackbox.evidence.review.flags import Flag
from blackbox.evidence.review.patches import in_patch
from blackbox.evidence.review.rules import review_change
from blackbox.evidence.review.sources import Versions, since_revision, since_run
from blackbox.regression.pins import MARK, Pin
from blackbox.source.project import Ground, imported_by
from blackbox.store import Store
from blackbox.store.redaction import Redactor
from blackbox.store.source_text import redact_lines
from blackbox.trace import values
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Summary, Trace

_RUNS_LOOKED_AT = 200


@dataclass
class Review:
    """The `flags` on a change, the `files` that it changes, and those of them that are `unreviewed`, with why."""

    against: str
    files: list[str]
    flags: list[Flag]
    unreviewed: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"flags": [flag.to_json() for flag in self.flags]}


def review_edits(*, against: str | None = None, patch: str | None = None, run: str | Summary | None = None) -> Review:
    """Flag the edits that make a check easier instead of the work better. No model is asked, and no code is run.

    It reviews the working tree `against` a git revision, by default `HEAD`, or against the source that a `run`
    recorded. Or it reviews a `patch`, given as the text of a unified diff.
    """
    if sum(given is not None for given in (against, patch, run)) > 1:
        raise UsageError("Give only one thing to review: a revision, a patch or a run.")
    store = Store()
    root = project_root(store.folder)
    runs = list(_recent_runs(store))
    if patch is not None:
        label, versions = "the patch", in_patch(root, store.folder, patch)
    elif run is not None:
        runs.append(store.load(run if isinstance(run, str) else run.id))
        label, versions = f"run {runs[-1].id}", since_run(root, store.folder, runs[-1])
    else:
        label = "HEAD" if against is None else against
        versions = since_revision(root, store.folder, label)
    _hide_secrets(versions)
    files = sorted({*versions.changed, *versions.unreviewed})
    if not versions.changed:
        return Review(label, files, [], versions.unreviewed)
    versions.note_unparsed()
    versions.add_unchanged()
    flags = review_change(
        versions.before,
        versions.after,
        answers=[answer for one in runs for answer in _expected_answers(one)],
        inputs=[values.plain(one.header("arguments")) for one in runs],
        checks={check for one in runs for check in Judging.of_run(one).checks},
    )
    reach = _Reach(store, versions)
    flags = [replace(flag, claims=reach.claims(flag), pins=reach.pins(flag)) for flag in flags]
    return Review(label, files, flags, versions.unreviewed)


def _recent_runs(store: Store) -> Iterator[Trace]:
    """Yield the latest runs that were judged, each with its start and its outcome but without its steps."""
    for summary in store.runs(forks=False, limit=_RUNS_LOOKED_AT):
        if summary.passed is not None:
            with contextlib.suppress(BlackboxError):
                trace = store.opening(summary.id, 0)[1]
                store.refresh(trace)
                trace.passed, trace.result = summary.passed, summary.result
                yield trace


def _expected_answers(run: Trace) -> list[Any]:
    """Return what a run had to give in order to pass. If only a check says so, that is the output of one that did."""
    answers = Judging.of_run(run).answers
    if not answers and run.passed:
        return [run.plain_output]
    return answers


def _hide_secrets(versions: Versions) -> None:
    """Redact the files that changed, since a flag quotes them and may end up in a pull request."""
    redactor = Redactor(dotenv(versions.root))
    for path in versions.changed:
        for side in (versions.before, versions.after):
            if path in side:
                side[path] = redact_lines(side[path], redactor)


class _Reach:
    """What rests on the place of a flag."""

    def __init__(self, store: Store, versions: Versions) -> None:
        self._store = store
        self._versions = versions

    def claims(self, flag: Flag) -> tuple[str, ...]:
        reached: set[str] = set()
        for claim in self._book.in_order():
            if reached.intersection(claim.on) or _rests_on(self._book.latest_ground(claim), flag):
                reached.add(claim.id)
        return tuple(claim.id for claim in self._book.standing() if claim.id in reached)

    def pins(self, flag: Flag) -> tuple[str, ...]:
        return tuple(path for path, ground in self._pins.items() if path == flag.file or _rests_on(ground, flag))

    @functools.cached_property
    def _book(self) -> ClaimBook:
        with self._store.open() as connection:
            return ClaimBook(connection)

    @functools.cached_property
    def _pins(self) -> dict[str, Ground | None]:
        """Return each pin's ground. A pin keeps none, so it is that of its run, or else what its code leads to."""
        recorded = dict(self._store.grounds())
        grounds: dict[str, Ground | None] = {}
        for path, text in sorted((self._versions.after | self._versions.before).items()):
            if path.endswith(".json") and f'"{MARK}"' in text:
                grounds[path] = None
                with contextlib.suppress(UsageError):  # it may be the very file that was edited or deleted
                    trace = Pin.read(self._versions.root / path).trace
                    grounds[path] = recorded.get(trace.id) or self._inferred_ground(trace)
        return grounds

    def _inferred_ground(self, trace: Trace) -> Ground:
        """Return the files that hold a run's agent and check, all that those import, and the files that they name."""
        root = self._versions.root
        origin = trace.header("origin") or {}
        modules = [origin[role].partition(":")[0].replace(".", "/") for role in ("agent", "check") if origin.get(role)]
        starts = [origin.get("script"), *(origin.get("command") or {}).get("argv", ())]
        starts += [
            os.path.join(folder, f"{module}.py") for folder in (root, *origin.get("path", ())) for module in modules
        ]
        files = [str(root / start) for start in filter(None, starts) if os.path.isfile(root / start)]
        for file in files:  # the list grows by what its files import
            files += [one for one in imported_by(file, str(root)) if one not in files]
        paths = [Path(os.path.relpath(file, root)).as_posix() for file in files]
        code = "\n".join(self._versions.after.get(path, "") for path in paths)
        named = [path for path in self._versions.changed if Path(path).name in code]
        return {"code": {}, "files": [*paths, *named]}


def _rests_on(ground: Ground | None, flag: Flag) -> bool:
    if not ground:
        return False
    if flag.file not in ground["code"]:
        return flag.file in ground["files"]
    units = ground["code"][flag.file]
    return flag.function is None or "<file>" in units or f"{flag.function}()" in units
