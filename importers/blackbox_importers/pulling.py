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
from blackbox_importers.files.limits import MAX_RECORD, Broken, Record
from blackbox_importers.importing import Progress, Report, conclude
from blackbox_importers.intake import Intake
from blackbox_importers.reading import Reading
from blackbox_importers.spans import first, mapping, objects
from blackbox_importers.verdicts import Verdicts

_CLOUD = "https://cloud.langfuse.com"
_OBSERVATIONS = {"fields": "core,basic,io,model,usage,metadata", "limit": 1000}
_SCORES = {"fields": "subject", "limit": 100}
_ATTEMPTS = 6
_LONGEST_WAIT = 300


class _Missing(Broken):
    """The server has no such endpoint."""


class _Stay(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the keys to another host."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class _Server:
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
        self._opener = urllib.request.build_opener(_Stay, urllib.request.ProxyHandler({} if local else None))

    def rows(self, path: str, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A page may be empty and still name a next one."""
        cursors: list[str] = []
        while True:
            page = self._get(f"/api/public/{path}?{urlencode(query | ({'cursor': cursors[-1]} if cursors else {}))}")
            yield from objects(page.get("data"))
            if not (cursor := mapping(page.get("meta")).get("cursor")):
                return
            if cursor in cursors:
                raise Broken("it sends the same page again and again")
            cursors.append(cursor)

    def _get(self, path: str) -> dict[str, Any]:
        for attempt in range(_ATTEMPTS):
            wait = 0.25 * 2**attempt
            try:
                with self._opener.open(
                    urllib.request.Request(self.url + path, headers=self._headers), timeout=120
                ) as got:
                    data = (gzip.GzipFile(fileobj=got) if got.headers.get("content-encoding") == "gzip" else got).read(
                        MAX_RECORD
                    )
                if isinstance(page := loads(data), dict) and "data" in page:
                    return page
                raise Broken("its answer is not a page of Langfuse's API")
            except urllib.error.HTTPError as error:
                with error:
                    problem = f"it answered {error.code}: {brief(error.read(2000).decode(errors='replace'), 200)}"
                if error.code in (401, 403):
                    raise Broken(f"it refused the keys ({error.code}). Check them, and the server's region") from None
                if error.code not in (408, 429) and error.code < 500:
                    raise (_Missing if error.code == 404 else Broken)(problem) from None
                wait = max(wait, _seconds(error.headers.get("retry-after")))
            except (OSError, http.client.HTTPException, ValueError, EOFError, zlib.error) as error:
                problem = f"it gave no whole answer ({getattr(error, 'reason', error)})"
            if wait > _LONGEST_WAIT:
                raise Broken(f"its rate limit asks for a wait of {wait:.0f} s")
            time.sleep(wait * (attempt < _ATTEMPTS - 1))
        raise Broken(f"{problem}, {_ATTEMPTS} times")


def _seconds(header: str | None) -> float:
    try:
        return float(header or 0)
    except ValueError:
        moment = email.utils.parsedate_tz(header)
        return email.utils.mktime_tz(moment) - time.time() if moment else 0.0


def pull(
    trace_ids: list[str], since: float | None, host: str | None, verdicts: Verdicts, progress: Progress | None
) -> Report:
    if not trace_ids and since is None:
        raise UsageError("Say which traces to pull: by their ids, or since when.")
    server, intake, report = _Server(host), Intake(Store(), verdicts), Report()
    start = dt.datetime.fromtimestamp(since or 0, dt.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    reading, unfinished = Reading(intake, "langfuse", "langfuse"), set[str]()

    def observations(query: dict[str, Any]) -> Iterator[Record]:
        for row in server.rows("v2/observations", _OBSERVATIONS | query):
            yield Record(row, "")
            if progress:
                progress(f"pulling: {count(reading.found['span'], 'observation')}", 0, None)

    try:
        for trace in trace_ids:
            before = reading.found["span"]
            reading.read(observations({"traceId": trace}))
            if reading.found["span"] == before:
                report.problems.append(f"{server.url} has no observations for the trace {trace}.")
        if not trace_ids:
            reading.read(observations({"fromStartTime": start}))
            for trace in [trace for trace, rooted in reading.traces.items() if not rooted]:  # it began earlier
                reading.read(observations({"traceId": trace}))
    except Broken as broken:
        unfinished = reading.unfinished()
        lost = (
            f" Left out {count(len(unfinished), 'unfinished trace')}; the same command goes on." if unfinished else ""
        )
        old = " It needs the v2 observations API." * isinstance(broken, _Missing)
        report.problems.append(f"Cannot pull from {server.url}: {broken.what}.{old}{lost}")
    try:
        queries = [{"traceId": trace} for trace in trace_ids] or [{"fromTimestamp": start}]
        for query in queries if reading.traces and not verdicts.failed and not unfinished else ():
            reading.read(Record(row, "") for row in server.rows("v3/scores", _SCORES | query))
    except Broken as broken:
        report.notes.append(f"The scores could not be pulled: {broken.what}.")
    built = intake.build(unfinished)
    report.runs = list(intake.runs.values())
    if not (report.runs or report.problems):
        report.problems.append(f"{server.url} gave nothing to import: {reading.contents()}.")
    return conclude(report, verdicts, len(reading.traces.keys() - built - unfinished))
