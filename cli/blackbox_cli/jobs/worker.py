"""A job's own process: one request comes in, and lines of JSON go out, on streams that the agent never sees."""

from __future__ import annotations

import _thread
import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import blackbox
from blackbox.causes import Estimate, TrialLimits
from blackbox.runner import TypedExpectation
from blackbox.trace import BlackboxError, Divergence, Summary

# How long a job that has been interrupted may take to end, before the process exits anyway.
_EXIT_GRACE_SECONDS = 10.0


def _replay(run: str, **options: Any) -> Any:
    try:
        replayed = blackbox.replay(run, **options)
        return Summary.to_json(replayed) | {"id": run, "notes": replayed.notes}
    except Divergence as divergence:
        return {"id": run, "status": "diverged", "error": str(divergence), "divergence": divergence.to_json()}


def _fork(run: str, step: int, change: dict[str, Any], **options: Any) -> Any:
    child = blackbox.fork(run, step, blackbox.Change(**change), **options)
    return Summary.to_json(child) | {"notes": child.notes, "savings": vars(blackbox.savings(child))}


def _prove(run: str, step: int, change: dict[str, Any], **options: Any) -> Any:
    return blackbox.prove(run, step, blackbox.Change(**change), **options).to_json()


def _import(run: None, files: list[str], failed: bool, name: str | None = None, passed_key: str | None = None) -> Any:
    from blackbox_importers import Verdicts, read_files

    report = read_files(files, None, Verdicts(failed, passed_key), name, None)
    runs = [imported.to_json() for imported in report.runs or report.or_raise()]
    return {"runs": runs, "notes": report.problems + report.notes}


def _pin(run: None, runs: list[str]) -> Any:
    from blackbox.regression import PinSuite

    suite = PinSuite(None, {}, TrialLimits())
    pins = [{"pin": str(pin.path), "run": pin.trace.id, "changed": changed} for pin, changed in suite.pin(runs, 0)]
    return {"pins": pins, "notes": suite.notes}


def _recheck(run: None, name: str, **limits: Any) -> Any:
    from blackbox.evidence import ClaimBook, Gate
    from blackbox.regression import recheck_claim
    from blackbox.store import Store, current_author

    with Store().open() as connection:
        claim = ClaimBook(connection).find(name)
    return recheck_claim(Gate(Store(), current_author("viewer")), claim, {}, TrialLimits(**limits))


_JOBS: dict[str, Callable[..., Any]] = {
    "replay": _replay,
    "fork": _fork,
    "resume": lambda run: Summary.to_json(blackbox.resume(run)),
    "import": _import,
    "pin": _pin,
    "recheck": _recheck,
}
# These also report their progress.
_TRIAL_JOBS: dict[str, Callable[..., Any]] = {
    "prove": _prove,
    "diagnose": lambda run, **options: blackbox.diagnose(run, **options).to_json(),
    "fix": lambda run, **options: blackbox.fix(run, apply=False, **options).to_json(),
    "verify": lambda run, also=(), **options: blackbox.verify([run, *also] if run else [], **options).to_json(),
    "crash_test": lambda run, **options: blackbox.crash_test(run, **options).to_json(),
    "fleet": lambda run, **options: blackbox.fleet(run, **options).to_json(),
}


def _interrupt_when_input_ends(input_fd: int, main_thread: int) -> None:
    """Raise Ctrl-C in the main thread once the input ends, as it does when the job is cancelled or the server dies."""
    os.read(input_fd, 1)
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main_thread, signal.SIGINT)
    else:
        _thread.interrupt_main()
    time.sleep(_EXIT_GRACE_SECONDS)
    os._exit(1)


def _take_standard_streams() -> tuple[int, int]:
    """Return private copies of standard input and output. The agent reads nothing, and prints to standard error."""
    input_fd, output_fd = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if hasattr(os, "register_at_fork"):  # a trial that outlived this process would keep the server waiting
        os.register_at_fork(after_in_child=lambda: os.dup2(0, output_fd, inheritable=False))
    return input_fd, output_fd


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    input_fd, output_fd = _take_standard_streams()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not request["detached"]:
        _thread.start_new_thread(_interrupt_when_input_ends, (input_fd, threading.get_ident()))
    last_update = None

    def send(**fields: Any) -> None:
        with contextlib.suppress(OSError), open(output_fd, "w", closefd=False) as stream:
            print(json.dumps(fields), file=stream)

    def send_progress(update: Any) -> None:
        nonlocal last_update
        if update == last_update:
            return
        last_update = update
        if isinstance(update, Estimate):
            send(estimate=dataclasses.asdict(update))
        else:
            send(progress=dataclasses.asdict(update))

    kind = request["kind"]
    arguments = request["arguments"]
    if isinstance(arguments.get("expected"), str):
        arguments["expected"] = TypedExpectation(arguments["expected"])
    if kind in _TRIAL_JOBS:
        arguments["progress"] = send_progress
    try:
        send(result=(_JOBS | _TRIAL_JOBS)[kind](request["run"], **arguments))
    except BlackboxError as error:
        send(error=str(error))
    except KeyboardInterrupt:
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)
    os._exit(0)  # a script's threads and exit handlers must not keep it


if __name__ == "__main__":
    main()
