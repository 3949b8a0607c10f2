"""The server: its routes behind the access control, and every error as a message."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from blackbox.store import Store
from blackbox.trace import BlackboxError, StoreError
from blackbox_cli.web import acting, evidence, guardian, listing, project, reading
from blackbox_cli.web.access import AccessControl, allow_reload
from blackbox_cli.web.job_table import JobTable
from blackbox_cli.web.page import render_page
from blackbox_cli.web.run_cache import RunCache
from blackbox_cli.web.schemas import JsonResponse
from blackbox_cli.web.uploads import Uploads

_ABOUT = (
    "Every route wants the token that `blackbox ui` prints, as `Authorization: Bearer TOKEN`. "
    'A refusal is a 4xx with {"detail": MESSAGE}.'
)
_REFUSAL_SCHEMA = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}


def create(store: Store, token: str, *, local: bool) -> FastAPI:
    """Return the application. `local` says that it is bound to loopback, where it answers only to localhost."""
    jobs = JobTable(store)
    store_hash = hashlib.sha256(os.fsencode(store.folder)).hexdigest()[:12]

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        for job in jobs.by_id.values():
            job.cancel()

    # FastAPI's own pages about the API load their scripts from elsewhere.
    app = FastAPI(
        title="Blackbox",
        version=importlib.metadata.version("blackbox-debugger"),
        description=_ABOUT,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        default_response_class=JsonResponse,
        responses={"4XX": {"description": "Refused", "content": {"application/json": {"schema": _REFUSAL_SCHEMA}}}},
    )
    app.state.runs = RunCache(store)
    app.state.jobs = jobs
    app.state.uploads = Uploads(store)
    for router in (listing.router, reading.router, project.router, acting.router, guardian.router, evidence.router):
        app.include_router(router, prefix="/api")
    for kind in (BlackboxError, HTTPException, RequestValidationError, RecursionError, ClientDisconnect):
        app.add_exception_handler(kind, _error_response)
    app.add_middleware(AccessControl, token=token, local=local)

    @app.get("/", include_in_schema=False)
    def viewer() -> Response:
        page = Response(render_page({"store": str(store.folder), "store_hash": store_hash}), media_type="text/html")
        allow_reload(page, token)
        return page

    return app


def _error_response(request: Request, error: Exception) -> JsonResponse:
    if isinstance(error, HTTPException):
        return JsonResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5]]
        return JsonResponse({"detail": "; ".join(problems)}, 422)
    if isinstance(error, RecursionError):
        return JsonResponse({"detail": "The request nests too deeply."}, 400)
    if isinstance(error, StoreError):
        return JsonResponse({"detail": str(error)}, 409)
    return JsonResponse({"detail": str(error)}, 400)
