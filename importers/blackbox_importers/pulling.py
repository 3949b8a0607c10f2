"""Pulling traces from a Langfuse server's v2 observations API, and their scores."""

from __future__ import annotations

import base64
import datetime as dt
import email.utils
import gzip
import http.client
import os
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode, urlsplit

from blackbox.config.files import dotenv
from blackbox.store import Store
from blackbox.trace.content import loads
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief, count
from blackbox_importers.containers.langfuse import METADATA_KEYS, reads_metadata
from blackbox_importers.files.limits import MAX_RECORD, BrokenInput, Record
from blackbox_importers.importing import Progress, Report, add_final_notes
from blackbox_importers.intake import TraceIntake
from blackbox_importers.reading import RecordReader
from blackbox_importers.spans import first, identifier, mapping, objects, text
from blackbox_importers.verdicts import Verdicts

_CLOUD = "https://cloud.langfuse.com"
_OBSERVATIONS = {
    "fields": "core,basic,io,model,usage,metadata,trace_context",
    "expandMetadata": ",".join(METADATA_KEYS),
    "limit": 1000,
}
# The server cuts a value of metadata to this length, unless the request names its key.
_METADATA_CHARS = 200
# More would make an address that is too long for some servers.
_KEYS_IN_A_REQUEST = 50
_SCORES = {"fields": "subject", "limit": 100}
_ATTEMPTS = 6
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 300
_TIMEOUT_SECONDS = 120


class _TemporaryFailure(Exception):
    """A request failed in a way that may pass. `retry_after` is how many seconds the server asked to be left."""

    def __init__(self, problem: str, retry_after: float = 0.0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class _NoSuchEndpoint(BrokenInput):
    """The server has no such endpoint."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Follows no redirect, which would carry the keys to another host."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _LangfuseClient:
    def __init__(self, host: str | None) -> None:
        settings = dotenv() | dict(os.environ)
        self.url = str(host or first(settings, "LANGFUSE_BASE_URL", "LANGFUSE_HOST") or _CLOUD).rstrip("/")
        keys = [settings.get(f"LANGFUSE_{name}_KEY") for name in ("PUBLIC", "SECRET")]
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"`{self.url}` is no address of a Langfuse server. It starts with https:// or http://.")
        if not all(keys):
            raise UsageError("Set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, in the environment or in .env.")
        token = base64.b64encode(":".join(map(str, keys)).encode()).decode()
        self._headers = {"authorization": f"Basic {token}", "accept-encoding": "gzip"}
        local = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        self._opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({} if local else None))

    def observations(self, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for page_query, rows in self._pages("v2/observations", _OBSERVATIONS | query):
            self._complete_metadata(rows, page_query)
            yield from rows

    def scores(self, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for _, rows in self._pages("v3/scores", _SCORES | query):
            yield from rows

    def _complete_metadata(self, rows: list[dict[str, Any]], query: dict[str, Any]) -> None:
        """Ask for a page again, for the values that were cut. The keys of a span's attributes show only in the page."""
        metadata = {(row.get("traceId"), row.get("id")): mapping(row.get("metadata")) for row in rows}
        cut = sorted({key for one in metadata.values() for key, value in one.items() if _may_be_cut(key, value)})
        for start in range(0, len(cut), _KEYS_IN_A_REQUEST):
            keys = cut[start : start + _KEYS_IN_A_REQUEST]
            again = query | {"fields": "core,metadata", "expandMetadata": ",".join(keys)}
            for row in objects(self._get_page("v2/observations", again).get("data")):
                whole = {key: value for key, value in mapping(row.get("metadata")).items() if key in keys}
                metadata.get((row.get("traceId"), row.get("id")), {}).update(whole)

    def _pages(self, path: str, query: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """Yield each page's query and rows. A page may be empty and still name a next one."""
        cursors: list[str] = []
        while True:
            page = self._get_page(path, query)
            yield query, objects(page.get("data"))
            cursor = mapping(page.get("meta")).get("cursor")
            if not cursor:
                return
            if cursor in cursors:
                raise BrokenInput("it sends the same page again and again")
            cursors.append(cursor)
            query = query | {"cursor": cursor}

    def _get_page(self, path: str, query: dict[str, Any]) -> dict[str, Any]:
        for attempt in range(_ATTEMPTS):
            try:
                return self._get(f"/api/public/{path}?{urlencode(query)}")
            except _TemporaryFailure as failure:
                problem = str(failure)
                wait = max(_FIRST_WAIT_SECONDS * 2**attempt, failure.retry_after)
            if wait > _LONGEST_WAIT_SECONDS:
                raise BrokenInput(f"its rate limit asks for a wait of {wait:.0f} s")
            if attempt < _ATTEMPTS - 1:
                time.sleep(wait)
        raise BrokenInput(f"{problem}, {_ATTEMPTS} times")

    def _get(self, path: str) -> dict[str, Any]:
        try:
            request = urllib.request.Request(self.url + path, headers=self._headers)
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                body = response
                if response.headers.get("content-encoding") == "gzip":
                    body = gzip.GzipFile(fileobj=response)
                page = loads(body.read(MAX_RECORD))
        except urllib.error.HTTPError as error:
            raise _failure_for(error) from None
        except (OSError, http.client.HTTPException, ValueError, EOFError, zlib.error) as error:
            raise _TemporaryFailure(f"it gave no whole answer ({getattr(error, 'reason', error)})") from None
        if not isinstance(page, dict) or "data" not in page:
            raise BrokenInput("its answer is not a page of Langfuse's API")
        return page


def _may_be_cut(key: str, value: Any) -> bool:
    is_long = isinstance(value, str) and len(value) >= _METADATA_CHARS
    return is_long and reads_metadata(key) and key not in METADATA_KEYS


def _failure_for(error: urllib.error.HTTPError) -> Exception:
    with error:
        problem = f"it answered {error.code}: {brief(error.read(2000).decode(errors='replace'), 200)}"
    if error.code in (401, 403):
        return BrokenInput(f"it refused the keys ({error.code}). Check them, and the server's region")
    if error.code == 404:
        return _NoSuchEndpoint(problem)
    if error.code in (408, 429) or error.code >= 500:
        return _TemporaryFailure(problem, _parse_retry_after(error.headers.get("retry-after")))
    return BrokenInput(problem)


def _parse_retry_after(header: str | None) -> float:
    """Return the seconds to wait, from a header that gives either those or a date."""
    try:
        return float(header or 0)
    except ValueError:
        date = email.utils.parsedate_tz(header)
    if date is None:
        return 0.0
    return email.utils.mktime_tz(date) - time.time()


def pull(
    trace_ids: list[str], since: float | None, host: str | None, verdicts: Verdicts, progress: Progress | None
) -> Report:
    """Import these traces, or else all since a time, with their scores."""
    if not trace_ids and since is None:
        raise UsageError("Say which traces to pull: by their ids, or since when.")
    server = _LangfuseClient(host)
    intake = TraceIntake(Store(), verdicts)
    report = Report()
    start = dt.datetime.fromtimestamp(since or 0, dt.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    reader = RecordReader(intake, "langfuse", "langfuse")
    unfinished: set[str] = set()
    score_queries = [{"traceId": trace} for trace in trace_ids] or [{"fromTimestamp": start}]
    # By the id under which a trace is read, its id as the server spells it.
    given_ids: dict[str, str] = {}

    def observations(query: dict[str, Any]) -> Iterator[Record]:
        for row in server.observations(query):
            given_ids[identifier(row.get("traceId"), 32)] = text(row.get("traceId"))
            yield Record(row, "")
            if progress:
                progress(f"pulling: {count(reader.found['span'], 'observation')}", 0, None)

    try:
        for trace in trace_ids:
            before = reader.found["span"]
            reader.read(observations({"traceId": trace}))
            if reader.found["span"] == before:
                report.problems.append(f"{server.url} has no observations for the trace {trace}.")
        if not trace_ids:
            reader.read(observations({"fromStartTime": start}))
            for trace in [trace for trace, rooted in reader.traces.items() if not rooted]:  # it began earlier
                query = {"traceId": given_ids.get(trace, trace)}
                reader.read(observations(query))
                score_queries.append(query)
    except BrokenInput as broken:
        unfinished = reader.unfinished()
        problem = f"Cannot pull from {server.url}: {broken.what}."
        if isinstance(broken, _NoSuchEndpoint):
            problem += " It needs the v2 observations API."
        if unfinished:
            problem += f" Left out {count(len(unfinished), 'unfinished trace')}; the same command goes on."
        report.problems.append(problem)
    if reader.traces and not verdicts.failed and not unfinished:
        try:
            for query in score_queries:
                reader.read(Record(row, "") for row in server.scores(query))
        except BrokenInput as broken:
            report.notes.append(f"The scores could not be pulled: {broken.what}.")
    built = intake.build(unfinished)
    report.runs = list(intake.runs.values())
    if not (report.runs or report.problems):
        report.problems.append(f"{server.url} gave nothing to import: {reader.describe_contents()}.")
    return add_final_notes(report, verdicts, len(reader.traces.keys() - built - unfinished))
