"""The routes that run or change something. They want the token."""

import asyncio
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field

from blackbox.asking import ask
from blackbox.engine.edits import Edit
from blackbox.runner.criteria import Criteria
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox_cli.jobs.job import Job
from blackbox_cli.web.reading import Json, Shelf, Shelved, Text
from blackbox_cli.web.views import summary

router = APIRouter(tags=["act"])
_AT_ONCE = 4
_REMEMBERED = 100


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Rerun(Body):
    """The options of the Python API. `check` is module:function, a shell command, or `judge: REQUIREMENT`."""

    agent: str | None = None
    check: str | None = None
    expected: Any = None
    contains: str | None = None
    allow: list[str] | None = None
    stubs: dict[str, Any] | None = None
    model: str | None = None


class Trials(Rerun):
    max_calls: int | None = Field(None, ge=0, le=10**9)
    max_cost: float | None = Field(None, ge=0, le=10**9)
    alpha: float | None = Field(None, ge=1e-6, le=0.25)
    jobs: int | None = Field(None, ge=1, le=256)


class Changed(Body):
    kind: Literal["output", "args", "messages", "model", "rerun"]
    value: Any = None


class Fork(Rerun):
    step: int
    change: Changed


class Prove(Fork, Trials):
    pass


class Diagnose(Trials):
    rank_only: bool | None = None


class Fleet(Trials):
    rule: str | None = None
    use_model: str | None = None
    margin: float | None = Field(None, ge=0.01, le=0.5)


class Mark(Body):
    passed: bool
    contains: str | None = None


class Question(Body):
    question: str = Field(min_length=1, max_length=4000)


class Jobs:
    def __init__(self, shelf: Shelf) -> None:
        self.all: dict[str, Job] = {}
        self._shelf = shelf
        self._lock = threading.Lock()

    def start(self, kind: str, run: str | None, arguments: dict[str, Any]) -> Job:
        with self._lock:
            if sum(job.status == "running" for job in self.all.values()) >= _AT_ONCE:
                raise HTTPException(429, f"{_AT_ONCE} jobs are running already. Wait for one, or cancel it.")
            job = Job(self._shelf.store, kind, run, arguments)
            recent = list(self.all)[-_REMEMBERED:]
            self.all = {id: one for id, one in self.all.items() if id in recent or one.status == "running"} | {
                job.id: job
            }
        return job

    def on(self, run: str, kind: str, body: Rerun | None) -> Json:
        if isinstance(body, Fork):
            step = self._shelf.view(run).trace.step(body.step)
            Edit.of(step, Change(body.change.kind, body.change.value))
        arguments = {name: value for name, value in body or () if value is not None}
        arguments |= {"change": dict(body.change)} if isinstance(body, Fork) else {}
        return Json(self.start(kind, self._shelf.stamp(run)[0], arguments).to_json(), 202)

    def find(self, name: str) -> Job:
        if name not in self.all:
            raise HTTPException(404, "There is no such job. Jobs are forgotten when the server stops.")
        return self.all[name]


def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


Working = Annotated[Jobs, Depends(_jobs)]


@router.post("/runs/{run}/replay", status_code=202)
def replay(jobs: Working, run: str, body: Rerun | None = None) -> Json:
    """Start a replay. This and the five below answer with a job."""
    return jobs.on(run, "replay", body)


@router.post("/runs/{run}/fork", status_code=202)
def fork(jobs: Working, run: str, body: Fork) -> Json:
    """Start a fork: change one step, and run on from there."""
    return jobs.on(run, "fork", body)


@router.post("/runs/{run}/prove", status_code=202)
def prove(jobs: Working, run: str, body: Prove) -> Json:
    """Start testing one change against a control."""
    return jobs.on(run, "prove", body)


@router.post("/runs/{run}/diagnose", status_code=202)
def diagnose(jobs: Working, run: str, body: Diagnose | None = None) -> Json:
    """Start looking for the cause of a failure."""
    return jobs.on(run, "diagnose", body)


@router.post("/runs/{run}/crash-test", status_code=202)
def crash_test(jobs: Working, run: str, body: Trials | None = None) -> Json:
    """Start planting faults in a passing run."""
    return jobs.on(run, "crash_test", body)


@router.post("/runs/{run}/fleet", status_code=202)
def fleet(jobs: Working, run: str, body: Fleet | None = None) -> Json:
    """Start trying one fix on similar failures and on passing runs."""
    return jobs.on(run, "fleet", body)


@router.get("/jobs")
def list_jobs(jobs: Working, run: Text = None) -> Json:
    """Recent jobs, newest first, without their results."""
    return Json([job.to_json() | {"result": None} for job in reversed(jobs.all.values()) if run in (None, job.run)])


@router.get("/jobs/{job}")
def get_job(jobs: Working, job: str) -> Json:
    """Its `status` (running, done, failed, cancelled), `estimate`, `progress`, and `result` or `error`."""
    return Json(jobs.find(job).to_json())


@router.delete("/jobs/{job}", status_code=202)
def cancel_job(jobs: Working, job: str) -> Json:
    """Cancel it. Its trials are kept, and the same request continues from them."""
    jobs.find(job).cancel()
    return Json(jobs.find(job).to_json(), 202)


@router.post("/runs/{run}/mark")
def mark(shelf: Shelved, run: str, body: Mark) -> Json:
    """Say whether a run passed, and perhaps what the output of a fork has to contain."""
    trace = shelf.store.load(shelf.stamp(run)[0])
    shelf.store.annotate(trace, "mark", passed=body.passed, criteria=Criteria(contains=body.contains or None).to_json())
    return Json(summary(trace))


@router.post("/imports", openapi_extra={"requestBody": {"content": {"application/octet-stream": {}}}})
async def import_file(
    jobs: Working, request: Request, name: Text = None, failed: bool = False, passed_key: Text = None
) -> Json:
    """Import the file in the body, whose `name` this is: OTel, Langfuse, a chat log or a bundle."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "upload"), "wb") as file:
            async for piece in request.stream():
                file.write(piece)
        title = (name or "").partition(".")[0] or "chat"
        job = jobs.start(
            "import", None, {"files": [str(path)], "name": title, "failed": failed, "passed_key": passed_key}
        )
        while not job.ended.is_set():
            await asyncio.sleep(0.05)
    result, shown = job.told["result"], name or "The file"
    if result is None:
        raise UsageError((job.told["error"] or "It was cancelled.").replace(str(path), shown))
    return Json(result | {"notes": [text.replace(str(path), shown) for text in result["notes"]]})


@router.post("/ask")
def ask_store(shelf: Shelved, body: Question) -> Json:
    """Answer a question from the store, as `blackbox ask --json` does."""
    return Json(ask(body.question, store=shelf.store).to_json())
