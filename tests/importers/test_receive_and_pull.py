import base64
import gzip
import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

import blackbox
from blackbox.store import Store
from blackbox_importers.receiver import Receiver
from support.samples import ANSWER, WEATHER, model, sample, saved, user

PROTOBUF, JSON = {"content-type": "application/x-protobuf"}, {"content-type": "application/json"}


@pytest.fixture
def receiver():
    with Receiver(Store(), 0, lambda run: None) as server, httpx.Client(base_url=server.url) as client:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield client
        server.shutdown()


def test_the_real_exporter_and_the_langfuse_sdk_survive_a_kill_after_the_answer(shell, cli):
    process = shell.start("-m", "blackbox_cli", "receive", "--port", "0")
    try:
        url = re.search(r"http://\S+", process.stdout.readline()).group()
        attributes = {
            k: v if isinstance(v, str | int) else json.dumps(v) for k, v in model(WEATHER[:3], WEATHER[3]).items()
        }
        shell.write(
            "send.py",
            f"""
            from langfuse import Langfuse
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import SimpleSpanProcessor

            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter("{url}/v1/traces")))
            tracer = provider.get_tracer("test")
            with tracer.start_as_current_span("plain"):
                tracer.start_span("chat", attributes={attributes!r}).end()

            langfuse = Langfuse(public_key="pk", secret_key="sk", base_url="{url}")
            with langfuse.start_as_current_observation(name="fused", as_type="agent") as root:
                root.start_observation(name="g", as_type="generation", model="m", input="Hi", output="Hello").end()
                root.start_observation(name="get_time", as_type="tool", input={{"zone": "UTC"}}, output="noon").end()
                langfuse.score_current_trace(name="correct", value=0)
            langfuse.shutdown()
            """,
        )
        assert shell.record("send.py").err == ""
    finally:
        process.kill()
        process.communicate()
    runs = cli("runs", "--json").json
    assert [(run["name"], run["model_calls"], run["tool_calls"]) for run in runs] == [("fused", 1, 1), ("plain", 1, 0)]
    assert [run["passed"] for run in runs] == [False, None]


def test_ctrl_c_lists_what_arrived(shell):
    process = shell.start("-m", "blackbox_cli", "receive", "--port", "0", "--json")
    url = re.search(r"http://\S+", process.stderr.readline()).group()
    httpx.post(f"{url}/v1/traces", content=sample("pydantic-ai.pb"), headers=PROTOBUF)
    shell.blackbox("receive", "--port", url.rpartition(":")[2]).refused("Cannot listen")
    process.send_signal(signal.SIGTERM)
    assert [run["model_calls"] for run in json.loads(process.communicate()[0])] == [4] and process.returncode == 0


def test_logs_and_spans_come_apart_chunked_gzipped_and_twice(receiver, cli):
    logs, spans = sample("otel-openai-v2-events.logs.otlp.json"), sample("otel-openai-v2-events.pb")
    for _ in range(2):
        answer = receiver.post(
            "/v1/traces", content=gzip.compress(spans), headers=PROTOBUF | {"Content-Encoding": "gzip"}
        )
        assert (answer.status_code, answer.content, answer.headers["content-type"]) == (
            200,
            b"",
            PROTOBUF["content-type"],
        )
        assert receiver.post("/v1/logs", content=iter([logs[:99], logs[99:]]), headers=JSON).json() == {}
    assert [run["output"] for run in cli("runs", "--json").json] == [ANSWER]


@pytest.mark.parametrize(
    ("path", "content", "headers", "status"),
    [
        ("/v1/traces", b"", PROTOBUF, 200),
        ("/v1/metrics", b"{}", JSON, 200),
        ("/v1/traces", b"{", JSON, 400),
        ("/v1/traces", b'{"resourceSpans": 1}', JSON, 400),
        ("/v1/traces", b"\x0a\x05ab", PROTOBUF, 400),
        ("/v1/traces", gzip.compress(b"{}")[:-6], JSON | {"content-encoding": "gzip"}, 400),
        ("/v1/traces", gzip.compress(bytes(1 << 20)) * 65, JSON | {"content-encoding": "gzip"}, 413),
        ("/v1/traces", b"{}", {"content-type": "text/plain"}, 415),
        ("/v1/traces", b"{}", JSON | {"host": "rebound.invalid"}, 403),
        ("/elsewhere", b"{}", JSON, 404),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "",
)
def test_each_answer_is_as_the_specification_says(receiver, path, content, headers, status):
    from google.rpc.status_pb2 import Status

    answer = receiver.post(path, content=content, headers=headers)
    assert answer.status_code == status
    if status != 200:
        assert Status.FromString(answer.content).message if headers is PROTOBUF else answer.json()["message"]


def test_a_span_without_ids_is_a_partial_success(receiver):
    request = json.loads(sample("vercel-ai-7.otlp.json"))
    request["resourceSpans"][0]["scopeSpans"][0]["spans"].append({"name": "lost"})
    assert receiver.post("/v1/traces", json=request).json()["partialSuccess"]["rejectedSpans"] == "1"
    assert blackbox.load("last").model_calls == 4


def test_what_cannot_be_stored_is_not_acknowledged(receiver, project):
    (project / ".blackbox" / "store.db").write_bytes(b"damaged" * 999)
    answer = receiver.post("/v1/traces", content=sample("pydantic-ai.pb"), headers=PROTOBUF)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")


FIELD_GROUPS = {
    "core": "id traceId startTime endTime projectId parentObservationId type",
    "basic": "name level statusMessage version environment bookmarked public userId sessionId isRootObservation",
    "time": "completionStartTime createdAt updatedAt",
    "io": "input output",
    "metadata": "metadata",
    "model": "model internalModelId modelParameters",
    "usage": "usageDetails costDetails totalCost usagePricingTierName",
    "prompt": "promptId promptName promptVersion",
    "metrics": "latency timeToFirstToken",
    "trace_context": "tags release traceName",
}


def is_asked_for(row, query):
    is_recent = row.get("startTime", "2027") >= query.get("fromStartTime", "")
    return is_recent and query.get("traceId") in (None, row["traceId"])


def as_asked(row, query):
    """Return a row as Langfuse does: with only the groups of fields that were named, and its metadata cut."""
    groups = ["core", *query.get("fields", "basic").split(",")]
    given = {name: row[name] for group in groups for name in FIELD_GROUPS[group].split() if name in row}
    if "metadata" in given:
        whole = query.get("expandMetadata", "").split(",")
        given["metadata"] = {key: value if key in whole else value[:200] for key, value in row["metadata"].items()}
    return given


@pytest.fixture
def langfuse(monkeypatch):
    """Two traces in pages of one row, with an empty page between, behind whatever `trouble` comes first."""
    rows = [
        {"id": f"{trace}-{kind}", "traceId": trace, "type": kind, "name": trace, "input": json.dumps([user(trace)])}
        | {"output": "Hello", "parentObservationId": None if kind == "SPAN" else f"{trace}-SPAN"}
        for trace in ("t1", "t2")
        for kind in ("GENERATION", "SPAN")
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            server.seen.append(query)
            status = server.trouble.pop(0) if server.trouble else 200
            if self.headers["authorization"] != "Basic " + base64.b64encode(b"pk:sk").decode():
                status = 401
            wanted = [[row] for row in rows if is_asked_for(row, query)]
            pages, at = [*wanted[:1], [], *wanted[1:]], int(query.get("cursor", 0))
            page = {"data": pages[at], "meta": {"cursor": str(at + 1)} if at + 1 < len(pages) else {}}
            if url.path != "/api/public/v2/observations":
                page = {
                    "data": [{"name": "correct", "value": False, "subject": {"kind": "trace", "id": "t1"}}],
                    "meta": {},
                }
                page["data"] *= query.get("traceId") != "t2" and query.get("fromTimestamp", "") < "2026-06"
            else:
                page["data"] = [as_asked(row, query) for row in page["data"]]
            self.wfile.write(f"HTTP/1.0 {status} X\r\nRetry-After: 0\r\n\r\n{json.dumps(page)}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.trouble, server.rows = [], [], rows
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in {
            "HOST": f"http://127.0.0.1:{server.server_port}",
            "PUBLIC_KEY": "pk",
            "SECRET_KEY": "sk",
        }.items():
            monkeypatch.setenv(f"LANGFUSE_{name}", value)
        monkeypatch.delenv("LANGFUSE_BASE_URL", raising=False)
        yield server
        server.shutdown()


def test_a_pull_pages_and_waits_out_a_rate_limit(cli, langfuse):
    langfuse.trouble = [429, 200, 503]
    runs = cli("import", "langfuse", "--since", "2026-01-01T00:00Z", "--json").json
    assert [(run["name"], run["passed"], run["output"]) for run in runs] == [
        ("t1", False, "Hello"),
        ("t2", None, "Hello"),
    ]
    assert langfuse.seen[0]["fromStartTime"] == "2026-01-01T00:00:00.000Z" and "io" in langfuse.seen[0]["fields"]
    assert [run["new"] for run in cli("import", "langfuse", "--trace-id", "t2", "--json").json] == [False]


def test_a_pulled_run_is_the_run_that_its_rows_give_in_a_file(cli, langfuse):
    tools = [{"type": "function", "function": {"name": "refund", "description": "Pays back. " * 30}}]
    generation = langfuse.rows[0]
    generation |= {"traceName": "refund-bot", "sessionId": "s1", "model": "m", "modelParameters": {"temperature": 0.5}}
    generation |= {"usageDetails": {"input": 7, "output": 2}, "metadata": {"tools": json.dumps(tools)}}
    arguments = {"reason": "It broke. " * 30}
    tool = {"id": "t1-TOOL", "traceId": "t1", "parentObservationId": "t1-SPAN", "type": "TOOL", "name": "refund"}
    tool |= {"level": "ERROR", "statusMessage": "Declined"}
    langfuse.rows.append(tool | {"metadata": {"attributes.gen_ai.tool.call.arguments": json.dumps(arguments)}})
    (pulled,) = cli("import", "langfuse", "--trace-id", "t1", "--json").json
    saved([row for row in langfuse.rows if row["traceId"] == "t1"], "rows.json")
    (from_file,) = cli("import", "langfuse", "rows.json", "--json").json
    assert (pulled["name"], from_file["id"], from_file["new"]) == ("refund-bot", pulled["id"], False)
    asking, refund = blackbox.load(pulled["id"]).steps
    assert asking.input["tools"][0]["function"]["description"] == "Pays back. " * 30
    assert (refund.input, refund.error) == (arguments, "Declined")


def test_a_trace_that_began_before_the_time_is_pulled_whole_with_its_score(cli, langfuse):
    langfuse.rows[1]["startTime"] = "2026-01-01T00:00:00.000Z"
    runs = cli("import", "langfuse", "--since", "2026-07-01T00:00Z", "--json").json
    assert {run["name"]: run["passed"] for run in runs} == {"t1": False, "t2": None}


def test_a_pull_that_fails_says_why(cli, langfuse, monkeypatch):
    cli("import", "langfuse", "--trace-id", "t9").refused("no observations", "t9")
    langfuse.trouble = [200, 400]
    cli("import", "langfuse", "--trace-id", "t1").refused("400", "1 unfinished trace")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "wrong")
    cli("import", "langfuse", "--since", "2h").refused("refused the keys")
    monkeypatch.delenv("LANGFUSE_SECRET_KEY")
    cli("import", "langfuse", "--since", "2h").refused("LANGFUSE_SECRET_KEY")
