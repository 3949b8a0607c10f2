import gzip
import json
import sys
import zlib

import pytest
import yaml
import zstandard

import blackbox
from blackbox.trace.providers import eventstream
from blackbox_importers import BrokenImport, import_files
from blackbox_importers.files import http_bodies
from support import logs
from support.logs import vcrpy as form
from support.logs.vcrpy import completion, interaction, tool_call

HOST = "https://models.example"
QUESTION = {"role": "user", "content": "Rain?"}
ASKING = {"role": "assistant", "content": None, "tool_calls": [tool_call("a", "forecast", {"city": "Oslo"})]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "snow"}
ANSWER = {"role": "assistant", "content": "No."}


def chat(messages, reply, id="1", **options):
    return interaction({"model": "m", "messages": messages}, completion(id, reply), **options)


def responses(id, output, **request):
    answer = {"id": id, "output": output, "usage": {"input_tokens": 9, "output_tokens": 2}}
    return interaction({"model": "m"} | request, answer, f"{HOST}/v1/responses")


def words(text):
    return [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]


def told(run):
    steps = []
    for step in run.steps:
        if step.kind == "model":
            steps.append(step.reply.text)
        elif step.kind == "user":
            steps.append(("user", step.output["result"]))
        else:
            steps.append((step.name, step.input, step.output["result"]))
    return steps


USED_A_TOOL = ["", ("forecast", {"city": "Oslo"}, "snow"), "No."]


@pytest.fixture
def load(tmp_path):
    def load(cassette, name="test_rain.yaml"):
        (tmp_path / name).write_bytes(cassette if isinstance(cassette, bytes) else form.save(cassette))
        return [blackbox.load(run) for run in import_files(tmp_path / name)]

    return load


def test_a_run_ends_where_a_request_does_not_extend_the_one_before(load):
    runs = load(
        [chat([QUESTION], ASKING), chat([QUESTION, ASKING, RESULT], ANSWER, "2"), chat([QUESTION], ANSWER, "3")]
    )
    assert sorted(map(told, runs), key=len) == [["No."], USED_A_TOOL]
    assert {(run.name, run.fidelity, run.incomplete) for run in runs} == {("test_rain", "replayable", False)}


def test_a_cassette_that_was_recorded_again_is_another_run(load):
    load([chat([QUESTION], ANSWER, "1")])
    load([chat([QUESTION], ANSWER, "2")])
    assert [run.model_calls for run in blackbox.runs()] == [1, 1]


def test_anthropics_stream_with_a_cache_mark_that_moves(load):
    def marked(block):
        return {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}

    use = {"type": "tool_use", "id": "a", "name": "forecast", "input": {"city": "Oslo"}}
    usage = {"input_tokens": 4, "cache_read_input_tokens": 30, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {"id": "2", "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "No."}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
    ]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    result = marked({"type": "tool_result", "tool_use_id": "a", "content": "snow"})
    sent = [[marked({"type": "text", "text": "Rain?"})], [QUESTION, {"role": "assistant", "content": [use]}, result]]
    requests = [{"model": "m", "system": "Be brief.", "messages": messages} for messages in sent]
    answers = [{"id": "1", "content": [use]}, stream]
    (run,) = load([interaction(*pair, f"{HOST}/v1/messages?beta=true") for pair in zip(requests, answers, strict=True)])
    last = run.steps[-1]
    assert told(run) == USED_A_TOOL
    assert (last.input_tokens, last.cached_tokens, last.output_tokens) == (34, 30, 7)
    assert next(iter(last.request.messages.messages())).value == {"role": "system", "content": "Be brief."}


def test_gemini_pairs_without_ids_and_no_key_or_header_is_kept(load, tmp_path):
    asking = {"role": "model", "parts": [{"functionCall": {"name": "forecast", "args": {"city": "Oslo"}}}]}
    question = {"role": "user", "parts": [{"text": "Rain?"}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "forecast", "response": {"sky": "snow"}}}]}
    uri = f"{HOST}/v1beta/models/gemini-9:generateContent?key=hush"
    turns = [([question], asking), ([question, asking, result], {"role": "model", "parts": [{"text": "No."}]})]
    cassette = [
        interaction({"contents": sent}, {"candidates": [{"content": reply}]}, uri, set_cookie="hush")
        for sent, reply in turns
    ]
    (run,) = load(cassette)
    assert told(run) == ["", ("forecast", {"city": "Oslo"}, {"sky": "snow"}), "No."]
    assert run.steps[0].name == "gemini-9"
    assert "hush" not in repr(run.events)


def test_bedrocks_frames_and_a_failed_tool(load):
    question = {"role": "user", "content": [{"text": "Rain?"}]}
    asking = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "forecast", "input": {}}}]}
    failure = {"toolUseId": "a", "content": [{"text": "No such city."}], "status": "error"}
    delta = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "No."}}}
    later = {"messages": [question, asking, {"role": "user", "content": [{"toolResult": failure}]}]}
    uri = f"{HOST}/model/nova-v1%3A0/converse"
    (run,) = load(
        [
            interaction({"messages": [question]}, {"output": {"message": asking}}, uri),
            interaction(later, eventstream.frame_of(delta, in_chunk=False), f"{uri}-stream"),
        ]
    )
    assert [(step.name, step.error) for step in run.steps[:2]] == [("nova-v1:0", None), ("forecast", "No such city.")]
    assert run.steps[2].reply.text == "No."


def test_ollamas_lines(load):
    lines = [
        {"message": {"content": "N"}, "done": False},
        {"message": {"content": "o."}, "done": True, "eval_count": 2},
    ]
    request = {"model": "m", "messages": [QUESTION]}
    (run,) = load([interaction(request, logs.json_lines(lines).decode(), f"{HOST}/api/chat")])
    assert (told(run), run.output_tokens) == (["No."], 2)


def test_a_chain_of_stored_responses_is_one_run_that_is_not_replayable(load):
    call = {"type": "function_call", "call_id": "a", "name": "forecast", "arguments": '{"city": "Oslo"}'}
    result = {"type": "function_call_output", "call_id": "a", "output": "snow"}
    chain = [
        responses("r1", [call], input="Rain?"),
        responses("r2", words("No."), input=[result], previous_response_id="r1"),
        responses("r3", words("Yes."), input="Sure?", previous_response_id="r2"),
    ]
    (run,) = load(chain)
    assert told(run) == [*USED_A_TOOL, ("user", "Sure?"), "Yes."]
    assert (run.fidelity, run.incomplete) == ("partial", False)
    assert any(run.incomplete for run in load([chain[0], chain[2]], "test_gap.yaml"))


def test_a_response_in_the_background_is_read_from_where_it_was_fetched(load):
    queued = interaction({"model": "m", "input": "Rain?", "background": True}, {"id": "r1", "status": "queued"})
    queued["request"]["uri"] = f"{HOST}/v1/responses"
    fetched = responses("r1", words("No."))
    fetched["request"] |= {"method": "GET", "uri": f"{HOST}/v1/responses/r1", "body": None}
    assert list(map(told, load([queued, fetched]))) == [["No."]]


def test_a_hosted_tool_or_a_filtered_body_is_not_replayable(load):
    (searching,) = load([responses("r1", words("No."), input="Rain?", tools=[{"type": "web_search"}])])
    (filtered,) = load([interaction(None, completion("1", ANSWER))])
    assert (searching.fidelity, filtered.fidelity, told(filtered)) == ("partial", "view_only", ["No."])


def test_a_body_that_was_replaced_still_counts_as_a_call(load):
    (run,) = load([interaction({"removed": True}, completion("1", ANSWER))])
    assert (run.fidelity, told(run)) == ("view_only", ["No."])


def test_retries_stay_in_their_run_and_other_traffic_is_passed_over(load):
    request = {"model": "m", "messages": [QUESTION]}
    busy = interaction(request, {"error": {"message": "Slow down."}}, status=429)
    others = [
        interaction({"channel": "ops", "text": "Hi"}, {"id": "9"}, "https://chat.example/api/messages"),
        interaction({"model": "m", "input": "Rain?"}, {"data": []}, f"{HOST}/v1/embeddings"),
        interaction(request, {"input_tokens": 3}, f"{HOST}/v1/messages/count_tokens"),
    ]
    (run,) = load([busy, busy, *others, chat([QUESTION], ANSWER)])
    assert [step.error for step in run.steps] == ["HTTP 429: Slow down."] * 2 + [None]
    assert (run.error, run.incomplete) == (None, False)


def test_a_history_that_a_test_made_up_is_whole_and_its_result_is_a_step(load):
    (run,) = load([chat([QUESTION, ASKING, RESULT], ANSWER)])
    assert (told(run), run.incomplete) == (USED_A_TOOL[1:], False)


@pytest.mark.parametrize(("between", "incomplete"), [("OK", False), ("It will snow.", True)])
def test_a_reply_that_no_interaction_has_is_a_gap_unless_a_client_put_it_there(load, between, incomplete):
    later = [QUESTION, ASKING, RESULT, {"role": "assistant", "content": between}, QUESTION]
    (run,) = load([chat([QUESTION], ASKING), chat(later, ANSWER, "2")])
    assert run.incomplete is incomplete


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress), ("br", bytes)],
)
def test_compressed_bodies(load, encoding, compress):
    body = compress(json.dumps(completion("1", ANSWER)).encode())
    (run,) = load([interaction({"model": "m", "messages": [QUESTION]}, body, Content_Encoding=encoding)])
    assert told(run) == ["No."]


def test_a_body_in_brotli_says_what_to_install(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "brotli", None)
    (run,) = load([interaction({"model": "m", "messages": [QUESTION]}, b"\x1b\xff\x00", content_encoding="br")])
    assert run.incomplete
    assert "pip install brotli" in run.missing[0]["what"]


def test_a_body_may_not_expand_without_end(load, monkeypatch):
    monkeypatch.setattr(http_bodies, "MAX_RECORD", 1 << 20)
    with pytest.raises(BrokenImport, match="expand past the limit"):
        load([interaction({"model": "m", "messages": [QUESTION]}, gzip.compress(b" " * (2 << 20)))])


def layouts():
    one = chat([QUESTION], ANSWER)
    request, response = one["request"], one["response"]
    body = response["body"]["string"]
    text = form.save([one]).decode()
    parsed = request | {"body": None, "parsed_body": json.loads(request["body"])}
    return {
        "json": json.dumps({"version": 1, "interactions": [one]}, indent=4).encode(),
        "httpx": [{"request": request, "response": {"content": body, "status_code": 200, "headers": {}}}],
        "parsed": [{"request": parsed, "response": {"parsed_body": json.loads(body), "status": {"code": 200}}}],
        "langchain": gzip.compress(yaml.safe_dump({"requests": [request], "responses": [response]}).encode()),
        "commented": ("---\n# Recorded in March.\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
        "utf-16": text.encode("utf-16"),
        "tagged": text.replace("method: POST", "method: !!python/unicode 'POST'").encode(),
    }


@pytest.mark.parametrize("layout", layouts())
def test_each_layout_gives_the_same_run(load, layout):
    (run,) = load(layouts()[layout])
    assert (told(run), run.input_tokens, run.fidelity) == (["No."], 10, "replayable")


def test_a_python_tag_constructs_nothing(load, tmp_path):
    tag = f"made: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']\n"
    (run,) = load(form.save([chat([QUESTION], ANSWER)]) + tag.encode())
    assert told(run) == ["No."]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand"),
        ("ring: &ring [*ring]", "aliases expand"),
        ("deep: " + "[" * 200 + "]" * 200, "nested deeper"),
        ("cut: 'abc", "not valid YAML"),
    ],
    ids=["aliases", "ring", "deep", "cut"],
)
def test_yaml_past_the_limits_is_refused(load, more, problem):
    with pytest.raises(BrokenImport, match=problem):
        load(form.save([chat([QUESTION], ANSWER)]) + more.encode())


def test_other_yaml_in_a_folder_is_passed_over(tmp_path):
    logs.write(form, logs.story(1), tmp_path)
    (tmp_path / "drugs.yaml").write_text("interactions:\n- name: aspirin\n")
    (tmp_path / "contract.yaml").write_text("interactions:\n- request:\n    path: /orders\n")
    assert len(import_files(tmp_path)) == 1
