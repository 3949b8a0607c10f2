"""A job's own process: one order comes in, and lines of JSON go out, on streams that the agent never sees."""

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
from blackbox.causes.estimate import Estimate, TrialLimits
from blackbox.runner.criteria import Typed
from blackbox.trace.errors import BlackboxError, Divergence
from blackbox.trace.run import Summary

_ORPHANED = 10.0


def _replay(run: str, **options: Any) -> Any:
    try:
        return Summary.to_json(blackbox.replay(run, **options)) | {"id": run}
    except Divergence as divergence:
        return {"id": run, "status": "diverged", "error": str(divergence), "divergence": divergence.to_json()}


def _fork(run: str, step: int, change: dict[str, Any], **options: Any) -> Any:
    child = blackbox.fork(run, step, blackbox.Change(**change), **options)
    return Summary.to_json(child) | {"notes": child.notes, "savings": vars(blackbox.savings(child))}


def _prove(run: str, step: int, change: dict[str, Any], **options: Any) -> Any:
    return blackbox.prove(run, step, blackbox.Change(**change), **options).to_json()


def _import(run: None, files: list[str], failed: bool, name: str | None = None, passed_key: str | None = None) -> Any:
    from blackbox_importers.importing import read_files
    from blackbox_importers.verdicts import Verdicts

    report = read_files(files, None, Verdicts(failed, passed_key), name, None)
    runs = [one.to_json() for one in report.runs or report.or_raise()]
    return {"runs": runs, "notes": report.problems + report.notes}


def _pin(run: None, runs: list[str]) -> Any:
    from blackbox.regression.suite import Suite

    suite = Suite(None, {}, TrialLimits())
    pins = [{"pin": str(pin.path), "run": pin.trace.id, "changed": changed} for pin, changed in suite.pin(runs, 0)]
    return {"pins": pins, "notes": suite.notes}


def _recheck(run: None, name: str) -> Any:
    from blackbox.evidence.claims import Book
    from blackbox.evidence.gate import Gate
    from blackbox.regression.recheck import recheck
    from blackbox.store import Store, log

    with Store().open() as connection:
        claim = Book(connection).find(name)
    return recheck(Gate(Store(), log.person("viewer")), claim, {})


_WORK: dict[str, Callable[..., Any]] = {"replay": _replay, "fork": _fork, "import": _import, "pin": _pin}
_WORK |= {"resume": lambda run: Summary.to_json(blackbox.resume(run)), "recheck": _recheck}
_TRIALS: dict[str, Callable[..., Any]] = {
    "prove": _prove,
    "diagnose": lambda run, **options: blackbox.diagnose(run, **options).to_json(),
    "crash_test": lambda run, **options: blackbox.crash_test(run, **options).to_json(),
    "fleet": lambda run, **options: blackbox.fleet(run, **options).to_json(),
}


def _await_hang_up(orders: int, main: int) -> None:
    """The input ends when the job is cancelled, and when the server dies."""
    os.read(orders, 1)
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main, signal.SIGINT)
    else:
        _thread.interrupt_main()
    time.sleep(_ORPHANED)
    os._exit(1)


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    orders, answers = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if hasattr(os, "register_at_fork"):  # a trial that outlived this process would keep the server waiting
        os.register_at_fork(after_in_child=lambda: os.dup2(0, answers, inheritable=False))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _thread.start_new_thread(_await_hang_up, (orders, threading.get_ident()))
    last = None

    def send(**told: Any) -> None:
        with contextlib.suppress(OSError), open(answers, "w", closefd=False) as line:
            print(json.dumps(told), file=line)

    def progress(news: Any) -> None:
        nonlocal last
        if news != last:
            send(**{"estimate" if isinstance(news, Estimate) else "progress": dataclasses.asdict(last := news)})

    kind, arguments = order["kind"], order["arguments"]
    if isinstance(arguments.get("expected"), str):
        arguments["expected"] = Typed(arguments["expected"])
    if kind in _TRIALS:
        arguments["progress"] = progress
    try:
        send(result=(_WORK | _TRIALS)[kind](order["run"], **arguments))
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
