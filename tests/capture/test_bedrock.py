"""Amazon Bedrock through boto3, against a server that checks each signature."""

import base64
import json
import random
import threading

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer

import blackbox
from blackbox.trace.providers import eventstream
from support.disk import everything
from support.provider.converse import frame
from support.site import Page, Site

pytestmark = pytest.mark.slow  # making a client reads botocore's data
KEYS = ("madeup", "madeup-secret-7Hq2Lx90", "madeup-session-Zx81Qp77")
MODEL = "amazon.nova-lite-v1:0"
ASKED = [{"role": "user", "content": [{"text": "Rain?"}]}]
USAGE = {"inputTokens": 90, "outputTokens": 4, "totalTokens": 94}


@pytest.fixture(autouse=True)
def instrumented(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


def is_signed(heard):
    names = heard.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    url = f"http://{heard.headers['host']}{heard.path}"
    request = AWSRequest("POST", url, {name: heard.headers[name] for name in names}, heard.body)
    request.context["timestamp"] = heard.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*KEYS), "bedrock", "us-east-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return heard.headers["authorization"].endswith(signature)


def streamed(*chunks):
    return Page(list(chunks), headers=[("content-type", "application/vnd.amazon.eventstream")])


@pytest.fixture
def site():
    with Site(lambda heard: site.page(heard) if is_signed(heard) else Page({"message": "bad signature"}, 403)) as site:
        yield site


@pytest.fixture
def bedrock(site):
    keys = dict(zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), KEYS, strict=True))
    config = Config(retries={"max_attempts": 1}, proxies={})
    return boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=site.url, config=config, **keys)


def test_converse_is_a_model_step_and_a_changed_request_is_signed_again(site, bedrock, project):
    def page(heard):
        if len(site.heard) == 1:
            return Page({"message": "slow down"}, 503)
        use = {"toolUseId": "t1", "name": "get_weather", "input": {"city": "Pune"}}
        message = {"role": "assistant", "content": [{"text": heard.path.split("/")[2]}, {"toolUse": use}]}
        return {"output": {"message": message}, "stopReason": "tool_use", "usage": USAGE}

    site.page = page
    trace = blackbox.run(lambda: bedrock.converse(modelId=MODEL, messages=ASKED)["output"]["message"]["content"][0])
    (step,) = trace.steps
    assert (step.kind, step.name, step.attempts, step.input_tokens, step.output_tokens) == ("model", MODEL, 2, 90, 4)
    assert step.output["tool_calls"] == [{"name": "get_weather", "arguments": {"city": "Pune"}}]
    assert blackbox.replay(trace).output == trace.output and len(site.heard) == 2
    assert blackbox.fork(trace, 1, blackbox.Change(kind="model", value="a/b:1")).output == {"text": "a%2Fb%3A1"}
    other = blackbox.fork(trace, 1, blackbox.Change(kind="messages", value=[{"role": "user", "content": "Sun?"}]))
    assert other.output == trace.output and not any(key in everything(project) for key in KEYS[1:])
    assert json.loads(site.heard[-1].body) == {"messages": [{"role": "user", "content": [{"text": "Sun?"}]}]}


def test_a_stream_still_streams_and_a_secret_that_is_split_over_it_is_hidden(site, bedrock):
    gate = threading.Event()
    deltas = [
        frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": t}})
        for t in ("Hi ", KEYS[1][:9], KEYS[1][9:])
    ]
    site.page = lambda heard: streamed(deltas[0], gate, *deltas[1:], frame("metadata", {"usage": USAGE}))

    def agent():
        for event in bedrock.converse_stream(modelId=MODEL, messages=ASKED)["stream"]:
            gate.set()
            yield event.get("contentBlockDelta", {}).get("delta", {}).get("text", "")

    trace = blackbox.run(lambda: "".join(agent()))
    assert (trace.output, trace.input_tokens) == (f"Hi {KEYS[1]}", 90)
    assert trace.steps[0].output["text"].startswith("Hi <secret:")
    assert blackbox.replay(trace).status == "done"
    assert blackbox.fork(trace, 1, blackbox.Change(kind="output", value={"text": "No"})).output == "No"
    assert len(site.heard) == 1


def test_invoke_model_is_read_in_each_makers_form(site, bedrock):
    def chunk(event):
        return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})

    def page(heard):
        if heard.path.endswith("/invoke"):
            counts = [("x-amzn-bedrock-input-token-count", "7"), ("x-amzn-bedrock-output-token-count", "2")]
            return Page({"results": [{"outputText": "Dry"}]}, headers=counts)
        return streamed(
            chunk({"type": "message_start", "message": {"usage": {"input_tokens": 5}}}),
            chunk({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            chunk({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Wet"}}),
        )

    def agent():
        titan = json.load(bedrock.invoke_model(modelId="amazon.titan", body='{"inputText": "Rain?"}')["body"])
        body = json.dumps({"anthropic_version": "1", "messages": [{"role": "user", "content": "Rain?"}]})
        stream = bedrock.invoke_model_with_response_stream(modelId="anthropic.claude", body=body)["body"]
        deltas = [json.loads(event["chunk"]["bytes"]).get("delta", {}) for event in stream]
        return titan["results"][0]["outputText"], "".join(delta.get("text", "") for delta in deltas)

    site.page = page
    trace = blackbox.run(agent)
    assert [(step.output["text"], step.input_tokens) for step in trace.steps] == [("Dry", 7), ("Wet", 5)]
    said = blackbox.Change(kind="output", value={"text": "Snow"})
    assert [blackbox.fork(trace, number, said).output for number in (1, 2)] == [("Snow", "Wet"), ("Dry", "Snow")]
    assert len(site.heard) == 2


def test_frames_are_read_back_as_they_were_written_wherever_they_are_cut():
    chance = random.Random(1)
    for _ in range(50):
        texts = ["".join(chance.choices('aé"\n\0😀', k=chance.randrange(9))) for _ in range(4)]
        events = [{"delta": {"text": text}} for text in texts]
        events.append({"type": "error", "exception": "throttlingException", "error": {"message": texts[0]}})
        data = b"".join(eventstream.frame_of(event, in_chunk=chance.random() < 0.5) for event in events)
        assert list(eventstream.events_in(data)) == events
        theirs, cut = EventStreamBuffer(), data[: chance.randrange(len(data))]
        theirs.add_data(cut)
        assert list(eventstream.events_in(cut)) == events[: len(list(theirs))]
