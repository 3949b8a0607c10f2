"""Library types that tools often return or attach to errors, as plain parts. Splitting one imports nothing."""

from __future__ import annotations

import contextlib
import importlib
import io
from typing import Any

from blackbox.trace.values import arrays, frames

_PRIVATE_HEADERS = {"authorization", "proxy-authorization", "cookie", "set-cookie", "x-api-key", "api-key"}
# A body is stored decoded, so what described its trip no longer holds.
_TRANSFER_HEADERS = {"content-encoding", "content-length", "transfer-encoding", "connection", "keep-alive"}


def kept_headers(headers: Any) -> dict[str, str]:
    """Return the headers that are stored, in lower case: none that is private or describes the transfer."""
    return {
        name.lower(): value
        for name, value in headers.items()
        if name.lower() not in _PRIVATE_HEADERS and name.lower() not in _TRANSFER_HEADERS
    }


def split(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the value's form and parts, if it is of a type known here."""
    cls = type(value)
    package = cls.__module__.partition(".")[0]
    name = cls.__name__
    form = f"{package}.{name}"
    if package == "numpy":
        return arrays.split(value)
    if package == "pandas":
        return frames.split(value)
    if package in ("httpx", "httpx2") and name == "Request":
        return form, {"value": str(value.url), "method": value.method}
    if package in ("httpx", "httpx2", "requests") and name == "Response":
        body = vars(value).get("_content")
        if isinstance(body, bytes):  # a body that is still open stays untouched
            request = vars(value).get("_request") or vars(value).get("request")
            parts = {"value": body, "status": value.status_code, "headers": kept_headers(value.headers)}
            if request:
                return form, parts | {"method": request.method, "url": str(request.url)}
            return form, parts | {"method": "GET", "url": ""}
    if package == "ipaddress" or (package in ("pydantic", "pydantic_core") and name.endswith(("Url", "Dsn"))):
        return form, {"value": str(value)}
    if form == "sqlite3.Row" and len({*value.keys()}) == len(value):
        return form, {"value": dict(zip(value.keys(), value, strict=True))}
    if form in ("builtins.dict_keys", "builtins.dict_values", "builtins.dict_items"):
        return form, {"value": list(value)}
    if form in ("_io.StringIO", "_io.BytesIO") and not value.closed:
        return form, {"value": value.getvalue(), "position": value.tell()}
    return None


def join(form: str, parts: dict[str, Any]) -> Any:
    """Rebuild a value from what `split` gave."""
    package, _, name = form.partition(".")
    if package in ("ipaddress", "pydantic", "pydantic_core", "sqlite3", "builtins"):
        return _join_simple(package, name, parts["value"])
    if package == "numpy":
        return arrays.join(name, parts)
    if package == "pandas":
        return frames.join(name, parts)
    if package not in ("httpx", "httpx2", "requests", "_io"):
        raise ValueError(f"unknown form {form}")
    library = importlib.import_module(package)
    value = parts["value"]
    if package == "_io":
        buffer = io.StringIO(value) if name == "StringIO" else io.BytesIO(value)
        buffer.seek(parts["position"])
        return buffer
    if name == "Request":
        return library.Request(parts["method"], value)
    if package == "requests":
        response = library.Response()
        response.status_code = parts["status"]
        response.url = parts["url"]
        response._content = value
        response.headers.update(parts["headers"])
        return response
    request = library.Request(parts["method"], parts["url"])
    return library.Response(parts["status"], headers=parts["headers"], content=value, request=request)


def _join_simple(package: str, name: str, value: Any) -> Any:
    library = importlib.import_module(package)
    if package == "sqlite3":
        with contextlib.closing(library.connect(":memory:")) as connection:
            connection.row_factory = library.Row
            columns = ", ".join('? AS "{}"'.format(column.replace('"', '""')) for column in value)
            return connection.execute(f"SELECT {columns}", list(value.values())).fetchone()
    if name == "dict_keys":
        return dict.fromkeys(value).keys()
    if name == "dict_items":
        return dict(value).items()
    if package == "builtins":
        return dict(enumerate(value)).values()
    if not name.endswith(("Url", "Dsn", "Address", "Network", "Interface")):
        raise ValueError(f"unknown form {package}.{name}")
    return getattr(library, name)(value)
