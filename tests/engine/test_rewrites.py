import json
import random

import pytest

from blackbox.engine.rewrites import LeaveOutEntry, LeaveOutText, SetParameter, WholeHistory, WholeValue
from blackbox.trace.copies import holds, with_cut_mended
from blackbox.trace.sentences import sentences

SENTENCE = 'Say "café" twice.'


def chat(*texts):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Be brief. Use units, e.g. km or mi.", ["Be brief.", "Use units, e.g. km or mi."]),
        ("# Rules\n\n- Round to 2.5 kg\n- Never guess", ["Round to 2.5 kg", "Never guess"]),
        ("A rule that is\nwrapped here.\r\n1. Ask first.", ["A rule that is\nwrapped here.", "Ask first."]),
        ("<rules>Be brief.Take ten off</rules>", ["Be brief.", "Take ten off"]),
        ("Be brief; use units; never guess", ["Be brief", "use units", "never guess"]),
        ("Be brief; the reader is busy.", ["Be brief; the reader is busy."]),
        ("请简短地回答。不要猜测价格。", ["请简短地回答。", "不要猜测价格。"]),
    ],
)
def test_sentences(text, expected):
    assert sentences(text) == expected


@pytest.mark.parametrize("spell", [str, json.dumps, repr, lambda text: json.dumps(text, ensure_ascii=False)])
def test_a_sentence_is_left_out_however_it_is_spelled(spell):
    sent = LeaveOutText(SENTENCE).request("chat", chat(spell(f"One.\n{SENTENCE} Two.")), ())
    assert sent == chat(spell("One.\nTwo."))


def test_a_models_own_message_stays_and_none_is_left_blank():
    own = {"role": "assistant", "content": [{"type": "thinking", "thinking": SENTENCE, "signature": "s"}]}
    sent = LeaveOutText(SENTENCE).request("messages", {"system": SENTENCE, "messages": [own]}, ())
    assert sent == {"system": "-", "messages": [own]}


def test_a_record_and_a_nested_setting():
    hits = [{"id": 1}, {"id": 2}]
    assert LeaveOutEntry(None, hits[0]).request("chat", chat(json.dumps(hits)), ()) == chat('[{"id": 2}]')
    params = {"generationConfig": {"temperature": 2, "topK": 1}}
    rewrite = SetParameter(("generationConfig", "temperature"), 2, None)
    assert rewrite.request("generateContent", params, ()) == {"generationConfig": {"topK": 1}}


def test_a_value_that_arrived_whole_changes_nothing_and_a_cut_one_is_mended():
    luck = random.Random(7)
    for _ in range(200):
        words = [luck.choice(["rate", "né", '"x"', "4.50", "a\nb", "zone"]) + str(index) for index in range(30)]
        whole = " ".join(words)
        spelled = luck.choice([whole, json.dumps(whole), repr(whole)])
        assert WholeValue(whole).request("chat", chat(f"Read: {spelled}"), ()) == chat(f"Read: {spelled}")
        cut = f"Read: {spelled[: luck.randint(40, len(spelled) - 20)]} (more)"
        assert not holds(cut, whole) and holds(with_cut_mended(cut, whole), whole)


def test_any_window_of_a_given_conversation_is_made_whole():
    luck = random.Random(7)
    for _ in range(100):
        given = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(luck.randint(2, 9))]
        system, new = {"role": "system", "content": "Help."}, {"role": "user", "content": "And now?"}
        params = {"messages": [system, *given[luck.randrange(len(given)) :], new]}
        assert WholeHistory(tuple(given)).request("chat", params, ()) == {"messages": [system, *given, new]}


def test_a_code_that_has_lost_its_digits_is_mended():
    assert WholeValue("W6C3LN").request("chat", chat("Booking WCLN, please."), ()) == chat("Booking W6C3LN, please.")
    assert WholeValue("JAM-01").request("chat", chat("Order JAM-1 now."), ()) == chat("Order JAM-1 now.")
