"""The server's jobs."""

import threading
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from blackbox.store import Store
from blackbox_cli.jobs.job import BackgroundJob

_MAX_RUNNING_JOBS = 4
_MAX_REMEMBERED_JOBS = 100


class JobTable:
    """The jobs that are running, and the latest of those that have ended."""

    def __init__(self, store: Store) -> None:
        # Replaced whole, and never changed, so that it can be read without the lock.
        self.by_id: dict[str, BackgroundJob] = {}
        self._store = store
        self._lock = threading.Lock()

    def start(self, kind: str, run: str | None, arguments: dict[str, Any]) -> BackgroundJob:
        with self._lock:
            if sum(job.status == "running" for job in self.by_id.values()) >= _MAX_RUNNING_JOBS:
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


def _get_jobs(request: Request) -> JobTable:
    jobs: JobTable = request.app.state.jobs
    return jobs


# A route gets the table by naming this as the type of a parameter.
Jobs = Annotated[JobTable, Depends(_get_jobs)]
