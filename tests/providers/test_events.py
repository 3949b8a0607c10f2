"""Streams are read as the standard for server-sent events says, and as the providers fill them."""

import json
import random

import openai
import pytest

import blackbox
from blackbox.trace.providers import Reply, body_of, has_ended, read_reply, sse, write_reply
from support.disk import everything
from support.site import Page, Site


def spelled(events, rng):
    """Write the events in one of the many ways that the standard allows."""
    end, text = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["", "\ufeff"])
    for event in events:
        data = json.dumps(event, indent=rng.choice([None, 1]), ensure_ascii=False)
        lines = [f"data:{rng.choice(['', ' '])}{line}" for line in data.split("\n")]
        for other in rng.sample([': {"comment": 1}', "id: 7", "retry: 10", "unknown"], rng.randint(0, 3)):
            lines.insert(rng.randint(0, len(lines)), other)
        text += end.join(lines) + end + end
    return text + f"data: [DONE]{end}{end}"


def chunk(**delta):
    return {"id": "1", "object": "chat.completion.chunk", "model": "m", "choices": [{"index": 0, "delta": delta}]}


def test_every_spelling_of_a_stream_has_the_same_events_and_the_same_end():
    events = [chunk(content=words) for words in ("data: [DONE]\n\n", "two\u2028lines", "\x85")]
    for seed in range(200):
        text = spelled(events, random.Random(seed))
        pieces = sse.split(text)
        assert sse.payloads(text) == events
        assert "".join(pieces) == text and len(pieces) == 4
        assert has_ended("chat", text) and not has_ended("chat", "".join(pieces[:-1]) + "data: [DONE]")


@pytest.mark.parametrize("seed", range(3))
def test_a_secret_that_is_split_over_events_of_several_lines_stays_off_the_disk(project, monkeypatch, seed):
    monkeypatch.setenv("SHOP_API_KEY", "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W")
    text = spelled([chunk(content="It is q7Lm2Zx9Rt4V"), chunk(content="b8Nc1Kd5Hs3W.")], random.Random(seed))
    page = Page([text.removeprefix("\ufeff").encode()], headers=[("content-type", "text/event-stream")])
    with Site(lambda heard: page) as site:
        client = blackbox.wrap(openai.OpenAI(base_url=site.url, api_key="test"))

        def agent():
            stream = client.chat.completions.create(model="m", messages=[], stream=True)
            return len("".join(event.choices[0].delta.content for event in stream))

        trace = blackbox.run(agent)
    assert trace.steps[0].output["text"].startswith("It is <secret:SHOP_API_KEY")
    assert "b8Nc1Kd5Hs3W" not in everything(project)
    assert blackbox.replay(trace).output == trace.output == 31


def stream_of(*events):
    return {"stream": True, "body": "".join(f"data: {json.dumps(event)}\n\n" for event in events)}


def test_a_chat_stream_keeps_reasoning_signatures_and_custom_calls():
    detail = {"index": 0, "type": "reasoning.text"}
    call = {"index": 0, "id": "call_1", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}}
    outcome = stream_of(
        chunk(role="assistant", reasoning_content="Let ", reasoning_details=[detail | {"text": "Let "}], lane="a"),
        chunk(role="assistant", reasoning_content="me.", reasoning_details=[detail | {"text": "me."}], lane="a"),
        chunk(reasoning_details=[detail | {"signature": "signed"}], tool_calls=[call]),
        chunk(tool_calls=[{"index": 0, "id": "", "custom": {"input": " 1"}, "extra_content": {"google": {"a": "b"}}}]),
    )
    assert body_of("chat", outcome)["choices"][0]["message"] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Let me.",
        "reasoning_details": [detail | {"text": "Let me.", "signature": "signed"}],
        "lane": "a",
        "tool_calls": [
            {
                "id": "call_1",
                "type": "custom",
                "custom": {"name": "sql", "input": "SELECT 1"},
                "extra_content": {"google": {"a": "b"}},
            }
        ],
    }


def test_an_event_is_named_by_its_event_line_where_its_data_has_no_type():
    outcome = {"stream": True, "body": 'event: error\ndata: {"error": {"message": "Overloaded"}}\n\n'}
    assert read_reply("messages", outcome).error == "Overloaded"
    assert has_ended("messages", "event: message_stop\ndata: {}\n\n")
    assert has_ended("responses", 'data: {"sequence_number": 9, "type": "response.completed"}\n\n')


def test_geminis_stream_is_read_when_it_is_one_json_array():
    events = [{"candidates": [{"content": {"parts": [{"text": words}]}}]} for words in ("14 ", "days")]
    assert read_reply("streamGenerateContent", {"body": json.dumps(events)}).text == "14 days"


def test_a_stored_call_of_ollama_that_is_named_chat_is_read_as_ollamas():
    lines = [{"message": {"content": "14 "}, "done": False}, {"message": {"content": "days"}, "done": True}]
    reply = read_reply(
        "chat", {"stream": True, "body": "\n".join(json.dumps(one | {"eval_count": 4}) for one in lines)}
    )
    assert (reply.text, reply.usage.output) == ("14 days", 4)


def test_an_edited_stream_sends_reasoning_and_citations_in_their_own_events():
    def kinds(api, body):
        written = write_reply(api, Reply("new"), {"stream": True}, {"body": json.dumps(body)})
        return {
            event.get("delta", {}).get("type") if api == "messages" else event["type"]
            for event in sse.payloads(written["body"])
        }

    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    reasoning["content"] = [{"type": "reasoning_text", "text": "Hm, hm."}]
    message = {"type": "message", "content": [{"type": "output_text", "text": "old", "annotations": [{"url": "a"}]}]}
    small = {"reasoning_summary_text.delta", "reasoning_text.delta", "output_text.annotation.added"}
    assert {f"response.{kind}" for kind in small} <= kinds("responses", {"output": [reasoning, message]})
    assert "citations_delta" in kinds("messages", {"content": [{"type": "text", "text": "old", "citations": [{}]}]})
