"""The server: its routes behind the gate, and every error as a message."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from blackbox.store import Store
from blackbox.trace.errors import BlackboxError, StoreError
from blackbox_cli.web import acting, claiming, guarding, reading
from blackbox_cli.web.gate import Gate
from blackbox_cli.web.page import page
from blackbox_cli.web.reading import Json

_ABOUT = (
    "Anything but GET wants the token that `blackbox ui` prints, as `Authorization: Bearer TOKEN`; so does GET when "
    'the server is not on loopback. A refusal is a 4xx with {"detail": MESSAGE}.'
)
_REFUSAL = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}


def create(store: Store, token: str, *, local: bool) -> FastAPI:
    shelf = reading.Shelf(store)
    jobs = acting.Jobs(shelf)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        for job in jobs.all.values():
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
        default_response_class=Json,
        responses={"4XX": {"description": "Refused", "content": {"application/json": {"schema": _REFUSAL}}}},
    )
    app.state.shelf, app.state.jobs = shelf, jobs
    for router in (reading.router, acting.router, guarding.router, claiming.router):
        app.include_router(router, prefix="/api")
    for kind in (BlackboxError, HTTPException, RequestValidationError, RecursionError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, token=token, local=local)

    @app.get("/", include_in_schema=False)
    def viewer() -> Response:
        return Response(page({"store": str(store.folder), "local": local}), media_type="text/html")

    return app


def _refuse(request: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return Json({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        found: Any = error.errors()[:5]
        return Json({"detail": "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in found)}, 422)
    told = "The request nests too deeply." if isinstance(error, RecursionError) else str(error)
    return Json({"detail": told}, 409 if isinstance(error, StoreError) else 400)
