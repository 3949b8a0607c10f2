import base64
import json
import random

import pytest

import blackbox
from blackbox.trace import read_dialogue, split_images
from blackbox.trace.providers.images import read_with_images
from support.provider import Say

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
ADDRESS = f"data:image/png;base64,{PIXEL}"


def lines(run):
    """Return the dialogue as a reader meets it."""
    found = []
    for exchange in read_dialogue(blackbox.load(run.id).steps):
        found += [f"{said.history or said.message.role}: {said.message.text}" for said in exchange.heard]
        if exchange.reply and exchange.reply.text:
            found.append(f"reply: {exchange.reply.text}")
        found += [
            f"{call.asked.name}: {call.answer and call.answer.text}" for call in exchange.calls if not call.made_by
        ]
        if exchange.step.kind == "tool":
            found.append(f"{exchange.step.name}: {exchange.result}")
        if exchange.relayed:
            found.append(f"{'shortened' if exchange.was_shortened else 'relayed'}: {exchange.relayed.text}")
    return found


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def chat(client):
    def chat(messages):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
        return reply.model_dump(exclude_none=True)

    return chat


@blackbox.tool
def get_order(number):
    return {"number": number, "paid": True, "note": "Leave it\twith the neighbour at number 12."}


@pytest.mark.parametrize(
    ("spell", "extra"),
    [
        (json.dumps, []),
        (repr, []),
        (lambda order: json.dumps(order)[:40], ['shortened: {"number": 7, "paid": true, "note": "Lea']),
        (lambda order: f"Order: {order['number']} is paid", ["shortened: Order: 7 is paid"]),
    ],
)
def test_a_result_stands_once_unless_the_model_got_other_words(chat, provider, spell, extra):
    provider.says(Say("Looking.", calls=[("get_order", {"number": 7})]), Say("It is paid."))

    def agent():
        messages = [{"role": "system", "content": "Be brief."}, user("Is 7 paid?")]
        messages.append(reply := chat(messages))
        messages.append({"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": spell(get_order(7))})
        chat(messages)

    start = ["system: Be brief.", "user: Is 7 paid?", "reply: Looking.", f"get_order: {get_order(7)}"]
    assert lines(blackbox.run(agent)) == [*start, *extra, "reply: It is paid."]


def test_parallel_calls_of_anthropics_keep_their_own_results(claude, provider):
    provider.says(Say(calls=[("get_order", {"number": 1}), ("get_order", {"number": 2})]), Say("Both are."))

    def agent():
        messages = [user("Are 1 and 2 paid?")]
        reply = claude.messages.create(model="m", max_tokens=9, messages=messages)
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(get_order(**call.input))}
            for call in reversed(reply.content)
        ]
        messages += [{"role": "assistant", "content": reply.content}, user(results)]
        claude.messages.create(model="m", max_tokens=9, messages=messages)

    orders = [f"get_order: {get_order(number)}" for number in (2, 1)]
    assert lines(blackbox.run(agent)) == ["user: Are 1 and 2 paid?", *orders, "reply: Both are."]


def test_an_observation_belongs_to_its_tool_but_a_persons_words_do_not(chat, provider):
    provider.says(Say("Action: read"), Say("Go on?"), Say("Done."))
    read, save = blackbox.tool(lambda: "three lines of text", name="read"), blackbox.tool(lambda: "ok", name="save")

    def agent():
        messages = [user("Read it.")]
        messages += [chat(messages), user(f"Observation: {read()}")]
        messages += [chat(messages), user(f"{save()}, go on")]
        chat(messages)

    assert lines(blackbox.run(agent)) == [
        *("user: Read it.", "reply: Action: read", "read: three lines of text"),
        *("relayed: Observation: three lines of text", "reply: Go on?", "save: ok", "user: ok, go on", "reply: Done."),
    ]


def test_history_is_told_from_what_is_new(chat, provider):
    provider.says(Say("Paris."), Say("Rome."))

    def agent():
        reply = chat([user("Hello"), {"role": "assistant", "content": "Hi."}, user("France?")])
        chat([user("Summary: greetings."), reply, user("Italy?")])

    assert lines(blackbox.run(agent)) == [
        *("handed: Hello", "handed: Hi.", "user: France?", "reply: Paris."),
        *("rewritten: Summary: greetings.", "user: Italy?", "reply: Rome."),
    ]


def test_a_reply_never_seems_to_answer_another_question_or_prompt(chat, provider):
    provider.script = lambda body: Say(f"Verdict number {len(provider.requests)}.")

    def agent():
        for mood, text in [("glad", "yes"), ("sad", "no"), ("glad", "yes"), ("glad", "Verdict number 1.")]:
            chat([{"role": "system", "content": mood}, user(text)])

    assert lines(blackbox.run(agent)) == [
        *(
            "system: glad",
            "user: yes",
            "reply: Verdict number 1.",
            "system: sad",
            "user: no",
            "reply: Verdict number 2.",
        ),
        *(
            "again: glad",
            "again: yes",
            "reply: Verdict number 3.",
            "again: Verdict number 1.",
            "reply: Verdict number 4.",
        ),
    ]


def test_code_that_lost_its_layout_on_the_way_to_the_model_is_shown(chat, provider):
    provider.says(Say(calls=[("read", {})]), Say("Done."))
    read = blackbox.tool(lambda: "if x:\n    y()", name="read")

    def agent():
        reply = chat([user("Read it.")])
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": " ".join(read().split())}
        chat([user("Read it."), reply, result])

    assert "relayed: if x: y()" in lines(blackbox.run(agent))


def test_a_document_is_spelt_out_and_an_image_keeps_its_place(claude, provider):
    provider.says(Say("30 days."))
    parts = [
        {
            "type": "document",
            "title": "Terms",
            "source": {"type": "text", "media_type": "text/plain", "data": "30 days"},
        },
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}},
        {"type": "text", "text": "How long?"},
    ]
    run = blackbox.run(lambda: claude.messages.create(model="m", max_tokens=9, messages=[user(parts)]).id)
    assert lines(run)[0] == "user: [document: Terms]\n30 days\n[image]\nHow long?"


@pytest.mark.parametrize("seed", range(12))
def test_each_message_stands_once_and_in_order_however_history_is_trimmed_or_sent_again(chat, provider, seed):
    chance, expected = random.Random(seed), []
    provider.script = lambda body: Say(f"Answer {len(provider.requests)}.")

    def agent():
        messages = []
        for turn in range(8):
            question = chance.choice(["Go on.", f"Question {turn}?"])
            messages.append(user(question))
            expected.append(f"user: {question}")
            for retry in range(chance.choice([1, 1, 2])):
                expected.extend([f"again: {question}"] * retry)
                reply = chat(messages[-chance.choice([2, 3, 5, 99]) :])
                expected.append(f"reply: {reply['content']}")
            messages.append(reply)

    assert lines(blackbox.run(agent)) == expected


@pytest.mark.parametrize(
    "entry",
    [
        user([{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": ADDRESS}}]),
        user([{"type": "input_text", "text": "See"}, {"type": "input_image", "image_url": ADDRESS}]),
        user(
            [{"type": "text", "text": "See"}, {"type": "image", "source": {"media_type": "image/png", "data": PIXEL}}]
        ),
        user([{"text": "See"}, {"image": {"format": "png", "source": {"bytes": PIXEL}}}]),
        user("See") | {"images": [PIXEL]},
        {"role": "user", "parts": [{"text": "See"}, {"inlineData": {"mimeType": "image/png", "data": PIXEL}}]},
    ],
)
def test_an_image_is_found_in_each_providers_message(entry):
    assert [(message.text, message.images) for message in read_with_images(entry)] == [("See", (ADDRESS,))]


def test_an_image_stays_with_its_result_and_a_damaged_one_stays_text():
    image = {"type": "image", "source": {"media_type": "image/png", "data": PIXEL}}
    results = [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]
    results.append({"type": "tool_result", "tool_use_id": "b", "content": "No screen."})
    assert [message.images for message in read_with_images(user(results))] == [(ADDRESS,), ()]
    html = f"data:text/html;base64,{base64.b64encode(b'<p>').decode()}"
    value = {"shot": ADDRESS, "cut": ADDRESS[:-5], "page": html}
    assert split_images(value) == (value | {"shot": "[image]"}, [ADDRESS])
