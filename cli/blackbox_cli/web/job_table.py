"""The server's jobs."""

import json
import threading
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from blackbox.store import Store
from blackbox_cli.jobs.job import DETACHED_KINDS, BackgroundJob

_MAX_RUNNING_JOBS = 4
_MAX_REMEMBERED_JOBS = 100
_CANCELLED_JOB_WAIT_SECONDS = 10.0
# The arguments that say what a job works on. All others are options, which say how.
_TARGET_ARGUMENTS = ("step", "change", "rank_only", "rule", "use_model", "name", "runs")


class JobTable:
    """The jobs that are running, and the latest of those that have ended."""

    def __init__(self, store: Store) -> None:
        # Replaced whole, and never changed, so that it can be read without the lock.
        self.by_id: dict[str, BackgroundJob] = {}
        self._store = store
        self._lock = threading.Lock()

    def start(self, kind: str, run: str | None, arguments: dict[str, Any]) -> BackgroundJob:
        """Start a job, or return the one that is doing the same work already, so that nothing is paid for twice."""
        cancelled = self._doing_the_same(kind, run, arguments)
        if cancelled and cancelled.is_interrupted:
            # The new job continues from the trials that this one is still saving.
            cancelled.ended.wait(_CANCELLED_JOB_WAIT_SECONDS)
        with self._lock:
            if running := self._doing_the_same(kind, run, arguments):
                _require_same_request(running, kind, arguments)
                return running
            slots_taken = sum(job.status == "running" and not job.is_detached for job in self.by_id.values())
            if slots_taken >= _MAX_RUNNING_JOBS and kind not in DETACHED_KINDS:
                raise HTTPException(429, f"{_MAX_RUNNING_JOBS} jobs are running already. Wait for one, or cancel it.")
            started = BackgroundJob(self._store, kind, run, arguments)
            recent = list(self.by_id)[-_MAX_REMEMBERED_JOBS:]
            kept = {job.id: job for job in self.by_id.values() if job.id in recent or job.status == "running"}
            self.by_id = kept | {started.id: started}
        return started

    def find(self, name: str) -> BackgroundJob:
        if name not in self.by_id:
            raise HTTPException(404, "There is no such job. Jobs are forgotten when the server stops.")
        return self.by_id[name]

    def _doing_the_same(self, kind: str, run: str | None, arguments: dict[str, Any]) -> BackgroundJob | None:
        """Return the running job whose work this request would repeat."""
        if kind == "import":  # the same paths hold other files each time
            return None
        wanted = _work_of(kind, arguments)
        for job in self.by_id.values():
            if job.status == "running" and job.run == run and _work_of(job.kind, job.arguments) == wanted:
                return job
        return None


def _work_of(kind: str, arguments: dict[str, Any]) -> tuple[str, str]:
    """Return what is equal for two jobs of a run that would make the same trials."""
    if kind == "fix":  # it begins with a diagnosis
        kind = "diagnose"
    return kind, _canonical({name: arguments.get(name) or None for name in _TARGET_ARGUMENTS})


def _canonical(value: Any) -> str:
    """Return a value as JSON, in which 1, 1.0 and true differ as they would for the agent."""
    return json.dumps(value, sort_keys=True)


def _require_same_request(running: BackgroundJob, kind: str, arguments: dict[str, Any]) -> None:
    """Refuse a request that the running job would not honour, such as one with a lower limit."""
    advice = "Nothing new was started. Wait for that job, or cancel it and start again: its trials are kept."
    if running.is_interrupted:
        raise HTTPException(409, f"Job {running.id} is still being cancelled. Try again in a moment.")
    if running.kind != kind:
        raise HTTPException(409, f"Job {running.id} is looking for this run's cause already. {advice}")
    options = sorted((arguments.keys() | running.arguments.keys()) - set(_TARGET_ARGUMENTS))
    differing = [name for name in options if _canonical(arguments.get(name)) != _canonical(running.arguments.get(name))]
    if differing:
        names = " and ".join(f"the option `{name}`" for name in differing)
        raise HTTPException(
            409, f"Job {running.id} is doing this already, but with another value for {names}. {advice}"
        )


def _get_jobs(request: Request) -> JobTable:
    jobs: JobTable = request.app.state.jobs
    return jobs


# A route gets the table by naming this as the type of a parameter.
Jobs = Annotated[JobTable, Depends(_get_jobs)]
