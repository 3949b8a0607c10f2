import json
import random

import pytest

import blackbox
from blackbox.causes import compare_requests, compare_runs
from blackbox.regression import PinResult, describe_result
from blackbox.trace import alignment
from blackbox.trace.compare import aligned_differences
from blackbox.trace.content import Request
from blackbox.trace.text_changes import text_changes

RULES = "".join(f"Rule {n}: be careful about matter number {n}.\n" for n in range(40))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
MARK = {"cache_control": {"type": "ephemeral"}}


def turns(count, start=0):
    return [{"role": ("user", "assistant")[n % 2], "content": f"<turn {n}>"} for n in range(start, count)]


def chat(system, result, about, limit, call, cached):
    calls = [{"id": call, "type": "function", "function": {"name": "weather", "arguments": '{"city": "Pune"}'}}]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Rain?"}]
    messages += [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": call, "content": result}]
    tools = [{"type": "function", "function": {"name": "weather", "description": about, "parameters": SCHEMA}}]
    return "chat", {"messages": messages, "tools": tools, "max_tokens": limit, "prompt_cache_key": str(cached)}


def responses(system, result, about, limit, call, cached):
    asked = {"type": "function_call", "id": call, "call_id": call, "name": "weather", "arguments": '{"city":"Pune"}'}
    items = [{"role": "user", "content": "Rain?"}, asked]
    items.append({"type": "function_call_output", "call_id": call, "output": result})
    tools = [{"type": "function", "name": "weather", "description": about, "parameters": SCHEMA}]
    return "responses", {"instructions": system, "input": items, "tools": tools, "max_output_tokens": limit}


def anthropic(system, result, about, limit, call, cached):
    mark = MARK if cached else {}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Rain?"} | mark] if cached else "Rain?"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call, "name": "weather", "input": {"city": "Pune"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result} | mark]},
    ]
    tools = [{"name": "weather", "description": about, "input_schema": SCHEMA} | mark]
    prompt = [{"type": "text", "text": system} | mark]
    return "messages", {"system": prompt, "messages": messages, "tools": tools, "max_tokens": limit}


def gemini(system, result, about, limit, call, cached):
    contents = [
        {"role": "user", "parts": [{"text": "Rain?"}]},
        {"role": "model", "parts": [{"functionCall": {"id": call, "name": "weather", "args": {"city": "Pune"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"id": call, "name": "weather", "response": result}}]},
    ]
    tools = [{"functionDeclarations": [{"name": "weather", "description": about, "parameters": SCHEMA}]}]
    params = {"systemInstruction": {"parts": [{"text": system}]}, "contents": contents, "tools": tools}
    return "generateContent", params | {"generationConfig": {"maxOutputTokens": limit}}


def converse(system, result, about, limit, call, cached):
    point = [{"cachePoint": {"type": "default"}}] * cached
    messages = [
        {"role": "user", "content": [{"text": "Rain?"}, *point]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": call, "name": "weather", "input": {"city": "Pune"}}}],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": call, "content": [{"text": result}]}}, *point]},
    ]
    tools = [{"toolSpec": {"name": "weather", "description": about, "inputSchema": {"json": SCHEMA}}}, *point]
    params = {"system": [{"text": system}, *point], "messages": messages, "toolConfig": {"tools": tools}}
    return "converse", params | {"inferenceConfig": {"maxTokens": limit}}


FORMATS = [chat, responses, anthropic, gemini, converse]
USUAL = {"system": f"Today is Monday.\n{RULES}Refunds are allowed.", "result": "Rain all day, then a storm at night."}
USUAL |= {"about": "Get the weather.", "limit": 100, "call": "call_1", "cached": False}


def request(form, **changed):
    return Request.of(*form(**USUAL | changed))


def between(old, new, **params):
    return compare_requests(Request.of("chat", {"messages": old}), Request.of("chat", {"messages": new} | params))


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_shows_lines_cuts_tools_and_settings_but_no_ids_or_cache_markers(form):
    assert not compare_requests(request(form), request(form, call="call_2", cached=True))
    system = f"Today is Tuesday.\n{RULES}Refunds are forbidden."
    edited = request(form, system=system, result="Rain all day…", about="Guess the weather.", limit=5, cached=True)
    found = compare_requests(request(form), edited)
    assert [(one.role, one.change) for one in found.messages] == [("system", "reworded"), ("tool", "cut")]
    lines = [(line.new_line, line.new) for line in found.messages[0].lines]
    assert lines == [(1, "Today is Tuesday."), (42, "Refunds are forbidden.")]
    assert [(one.field, one.new) for one in found.tools[0].differences] == [
        ("weather.description", "Guess the weather.")
    ]
    assert [(one.old, one.new) for one in found.settings] == [(100, 5)]
    assert json.loads(json.dumps(found.to_json()))["messages"][1]["new_length"] == 13


@pytest.mark.parametrize("form", FORMATS[1:])
def test_one_conversation_sent_to_two_providers_differs_only_in_the_api(form):
    found = compare_requests(request(chat), request(form))
    assert (found.messages, found.tools, [one.field for one in found.settings]) == ([], [], ["api"])


def test_messages_are_dropped_added_and_moved_and_tools_come_and_go():
    summary = {"role": "user", "content": "So far: nothing was decided."}
    found = between(turns(8), [summary, *turns(9, 4)], tools=[{"type": "web_search"}])
    assert [(one.change, one.old_place or one.new_place) for one in found.messages] == [
        *(("dropped", f"messages[{n}]") for n in range(4)), ("added", "messages[0]"), ("added", "messages[5]")
    ]  # fmt: skip
    assert [(tool.change, tool.name) for tool in found.tools] == [("added", "web_search")]
    (moved,) = between(turns(5), turns(5, 1) + turns(1)).messages
    assert (moved.change, moved.old_place, moved.new_place) == ("moved", "messages[0]", "messages[4]")


def test_what_is_sent_beside_the_words_counts():
    def picture(url):
        return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]

    def result(**more):
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "5"} | more]}]

    assert between(picture("a.png"), picture("b.png")) and not between(
        picture("a.png"),
        picture("a.png"),
    )
    assert between(result(), result(is_error=True)).messages[0].lines[0].new == "[marked as an error]"


def test_each_change_in_one_long_line_is_shown_with_a_little_context():
    words = [f"word{n}" for n in range(5000)]
    changes = text_changes(" ".join(words), " ".join(words).replace("word10 ", "ten ").replace("word4000 ", ""))
    edited = [[piece for piece in change.pieces if piece.state != "same"] for change in changes]
    assert edited == [[("removed", "word10 "), ("added", "ten ")], [("removed", "word4000 ")]]
    assert all(len(change.old) < 200 for change in changes)


def longest_common(old, new):
    row = [0] * (len(new) + 1)
    for item in old:
        above, row = row, [0]
        for place, other in enumerate(new):
            row.append(above[place] + 1 if item == other else max(row[-1], above[place + 1]))
    return row[-1]


@pytest.mark.parametrize("exact", [True, False])
def test_an_alignment_keeps_equal_items_in_order_and_as_many_as_can_be(exact, monkeypatch):
    if not exact:
        monkeypatch.setattr(alignment, "_MAX_EXACT_PAIRS", 20)
    chance = random.Random(7)
    for _ in range(300):
        kinds = chance.choice([2, 5, 60])
        old, new = ([chance.randrange(kinds) for _ in range(chance.randrange(25))] for _ in range(2))
        stretches = alignment.changed_stretches(old, new)
        kept = [item for place, item in enumerate(old) if not any(place in gone for gone, _ in stretches)]
        assert kept == [item for place, item in enumerate(new) if not any(place in come for _, come in stretches)]
        assert len(kept) == longest_common(old, new) or not exact
        thinned = [item for item in old if chance.random() < 0.7]
        assert not any(come for _, come in alignment.changed_stretches(old, thinned))


def test_the_changes_of_a_text_rebuild_it_and_a_thinned_history_only_drops():
    chance = random.Random(11)
    for _ in range(150):
        old, new = ("".join(chance.choices(["a", "bb ", " ", "\n", "語", "."], k=30)) for _ in range(2))
        changes = text_changes(old, new)
        replaced = {change.old_line for change in changes}
        lines = [line for number, line in enumerate(old.split("\n"), 1) if number not in replaced]
        for change in sorted((one for one in changes if one.new_line), key=lambda one: one.new_line):
            lines.insert(change.new_line - 1, change.new)
        assert "\n".join(lines) == new

        history = [chance.choice(turns(6)) for _ in range(12)]
        kept = [message for message in history if chance.random() < 0.6]
        assert [one.change for one in between(history, kept).messages] == ["dropped"] * (12 - len(kept))
        assert all(one.new is blackbox.trace.ABSENT for one in aligned_differences(history, kept))


def talk(client, rule="allowed", window=99, nudges=(), clock=False):
    history = []
    for turn in range(4):
        history += [{"role": "user", "content": text} for text in [f"question {turn}"] + ["Go on."] * (turn in nudges)]
        system = {"role": "system", "content": f"Time: {turn if clock else 0}\n{RULES}Refunds are {rule}."}
        client.chat.completions.create(model="gpt-4o-mini", messages=[system, *history[-window:]])
        history.append({"role": "assistant", "content": f"answer {turn}"})


@pytest.mark.parametrize(
    ("options", "reported"),
    [
        ({"rule": "forbidden"}, [["Refunds are forbidden."], [], [], []]),
        ({"rule": "void", "clock": True}, [["Refunds are void."], ["Time: 1"], ["Time: 2"], ["Time: 3"]]),
        ({"window": 3}, [[], [], ["question 0", "answer 0"], ["question 1", "answer 1"]]),
        ({"nudges": (0, 2)}, [["Go on."], [], ["Go on."], []]),
    ],
)
def test_a_change_is_reported_only_at_the_first_step_that_sends_it(client, options, reported):
    def texts(message):
        return [line.new for line in message.lines] or [message.old or message.new]

    pairs = compare_runs(blackbox.run(lambda: talk(client)), blackbox.run(lambda: talk(client, **options))).pairs
    assert [[text for message in pair.sent.messages for text in texts(message)] for pair in pairs] == reported


def test_two_steps_of_one_run_or_of_two(cli, client):
    old, new = blackbox.run(lambda: talk(client)), blackbox.run(lambda: talk(client, "forbidden"))
    (pair,) = cli("diff", f"{old.id}:1", ":2", "--json").json["steps"]
    assert [(one["change"], one["text"]) for one in pair["sent"]["messages"]] == [
        ("added", "answer 0"), ("added", "question 1")
    ]  # fmt: skip
    shown = cli("diff", f"{old.id}:3", new.id).out
    assert f"+ {new.id[:6]}:3" in shown and "+   42  Refunds are forbidden." in shown and "Rule 7" not in shown
    assert "No difference." in cli("diff", ":2", ":2").out
    assert [cli("diff", wrong, "last").code for wrong in ("last:0", "last:9", "last:x", "")] == [2] * 4


def test_an_argument_called_id_is_a_difference():
    @blackbox.tool
    def find(id):
        return "found"

    (pair,) = compare_runs(blackbox.run(lambda: find(1)), blackbox.run(lambda: find(2))).pairs
    assert [(one.field, one.old, one.new) for one in pair.differences] == [("input.id", 1, 2)]


def test_a_divergence_and_a_pins_failure_show_every_change_and_line_up_a_trimmed_history(client):
    def agent(day="Monday", rule="allowed", start=0, **settings):
        system = {"role": "system", "content": f"Today is {day}.\n{RULES}Refunds are {rule}."}
        client.chat.completions.create(model="gpt-4o-mini", messages=[system, *turns(30, start)], **settings)

    trace = blackbox.run(agent)
    with pytest.raises(blackbox.Divergence) as caught:
        blackbox.replay(trace, agent=lambda: agent("Tuesday", "forbidden", 12, seed=3), sandbox=False)
    assert {one.field for one in caught.value.differences} == {"messages[0].content", "messages[1:13]", "seed"}
    for text in (str(caught.value), describe_result(PinResult(None, "changed", divergence=caught.value))):
        assert all(part in text for part in ("Tuesday", "line 42", "Refunds are forbidden", "<turn 0>", "seed"))
        assert "<turn 20>" not in text


@pytest.mark.slow
def test_an_assistant_gets_each_changed_line(client, with_mcp):
    old, new = blackbox.run(lambda: talk(client)), blackbox.run(lambda: talk(client, "void", clock=True))

    async def journey(_, call):
        answer = await call("diff_steps", run=old.id, step=3, other=new.id)
        assert (answer["steps"], [row["lines"][0]["new_line"] for row in answer["untrusted"]]) == ([3, 3], [1, 42])
        first = (await call("diff_runs", run=old.id, other=new.id))["untrusted"]["steps"][0]
        assert first["differences"][0]["new"] == "Refunds are void."

    with_mcp(journey)
