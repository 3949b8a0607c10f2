import json
import random
import textwrap

import pytest
import yaml

from blackbox.source import find_setting, find_text
from blackbox.source.lookup import split_as_written
from blackbox.trace import Snapshot, Step
from blackbox.trace.content import Blob, Request

SENTENCE = "Take ten off each amount."


def step(*stack, system="", **params):
    request = Request.of("chat", {"messages": [{"role": "system", "content": system}], **params})
    return Step(1, "model", "m", request, sites=Blob.of({"stack": stack}))


def place(passage):
    return passage and str(passage.site)


def deleted(path, source, sentence):
    passage = find_text(Snapshot.of_texts({path: source}), sentence)
    return passage.site.line, passage.deleted_from(source)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("source", "line", "left"),
    [
        ('P = "Hi. Take ten off each amount. Bye."', 1, "Hi. Bye."),
        ('é = 1; P = ("é Hi. " # one\n  "Take ten "  # "two"\n  \'off each amount. Bye.\')', 2, "é Hi. Bye."),
        ('P = "Hi. Take ten" + (" off each ") + \\\n "amount. Bye."', 1, "Hi. Bye."),
        ('P = """\\\n  Hi.\n  Take ten off\n  each \\\n amount.\n  Bye."""', 3, "Hi. Bye."),
        ('P = "Hi.\\nT\\x61ke\\tten \\u006fff each amount\\N{FULL STOP}\\nBye."', 1, "Hi. Bye."),
        ('P = r"Hi\\d. Take ten off each amount."', 1, "Hi\\d."),
        ('P = " ".join([\n"Hi.",\n"Take ten off",\n"each amount.",\n"Bye."])', 3, "Hi. Bye."),
        ('P = "Hi."\nP += " Take ten off "\nP += "each amount. Bye."', 2, "Hi. Bye."),
        ('d = {"n": "ten"}\nP = f"{{Hi}}. Take {d[\'n\']!s:>3} off each amount. Bye {1}."', 2, "{Hi}. Bye 1."),
        ('a = "Hi."\nP = f"{a} Take {a and \'ten\'} off each amount."', 2, "Hi."),
        ("P = f\"Hi. {'Take ten off each amount.' if 1 else ''} Bye.\"", 1, "Hi. Bye."),
        ('n = "ten"\nP = "Hi. Take " + (n or "x") + " off each amount. Bye."', 2, "Hi. Bye."),
        ('n = "Take"\nP = n + " ten off each amount. Bye."', 2, "Bye."),
        ('P = "Hi {a}. Take {n} off each amount.".format(a=1, n="ten")', 1, "Hi 1."),
        ('P = "Take {} off each amount. Bye {}.".format("ten", 2)', 1, "Bye 2."),
        ('P = "Hi %s. Take %s off each amount. 5%%." % (1, "ten")', 1, "Hi 1. 5%."),
        ('P = "Hi. Take %s off each amount." % "ten"', 1, "Hi."),
        ('P = "Hi. Take %(n)s off each amount." % {"n": "ten"}', 1, "Hi."),
        ('import string\nP = string.Template("Hi. Take $n off each ${m}.").substitute(n=1, m=2)', 2, "Hi."),
        ('def f(n):\n    """Hi.\n\n    n: Take ten off\n        each amount.\n    """\nP = f.__doc__', 4, "Hi. n:"),
        ('P = dict(description="Take ten off each amount.")["description"]', 1, ""),
    ],
)
def test_a_sentence_in_python_is_found_and_can_be_deleted(source, line, left, ending):
    found_line, after = deleted("a.py", source.replace("\n", ending), SENTENCE)
    names = {}
    exec(after, names)
    assert (found_line, " ".join(names["P"].split())) == (line, left)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("path", "source", "line", "left"),
    [
        ("p.md", "# Rules\n\n- Hi.\n- Take ten off\n  each amount. Bye.\n", 4, "# Rules - Hi. - Bye."),
        (
            "p.j2",
            "{# Take ten off each amount. #}\nTake {{ n | e }} off each amount.",
            2,
            "{# Take ten off each amount. #}",
        ),
        ("p.j2", "Take ten off{% if a %} each amount.{% endif %} Bye.", 1, "{% if a %}{% endif %} Bye."),
        ("p.j2", "Take {% if a %}ten{% else %}two{% endif %} off each amount. Bye.", 1, "Bye."),
        ("p.yaml", "# Take ten off each amount.\np: >-\n  Take ten off each\n  amount. Hi.\n  Bye.\n", 3, "Hi. Bye."),
        ("p.yaml", "p: 'It''s so. Take ten\n  off each amount.'\n", 1, "It's so."),
        ("p.yaml", 'p: &a "\\"Hi\\". Take ten off each amount."\nq: *a\n', 1, '"Hi".'),
        ("p.yaml", "a: é\np: Take ten off each amount.  # why\n", 2, ""),
        ("p.toml", '# Take ten off each amount.\np = """\nHi.\nTake ten \\\n  off each amount."""\n', 4, "Hi."),
        ("p.toml", "p = 'Hi #1. Take ten off each amount.'\n", 1, "Hi #1."),
        ("p.json", '{\n\t"p": "\\ud83d\\ude00\\nTake ten off each amount. Bye."\n}', 2, "😀 Bye."),
    ],
)
def test_a_sentence_in_another_file_is_found_and_can_be_deleted(path, source, line, left, ending):
    import tomllib

    found_line, after = deleted(path, source.replace("\n", ending), SENTENCE)
    load = {"p.yaml": yaml.safe_load, "p.toml": tomllib.loads, "p.json": json.loads}.get(path)
    assert (found_line, " ".join((load(after)["p"] if load else after).split())) == (line, left)


def test_a_block_of_yaml_whose_lines_end_in_carriage_returns_is_searched():
    line, after = deleted("p.yaml", f"p: |\r  Hi.\r  {SENTENCE}\r", SENTENCE)
    assert (line, yaml.safe_load(after)) == (3, {"p": "Hi.\n"})


@pytest.mark.parametrize("glue", [" ", "\n", ", ", "; ", " | "])
def test_rules_that_code_has_joined_are_taken_apart(glue):
    rules = ["quote rates in Zürich", "take ten off each amount", "name the currency"]
    snapshot = Snapshot.of_texts({"a.json": json.dumps({"rules": rules[::-1]}, indent=1)})
    assert split_as_written(snapshot, glue.join(rules)) == rules


@pytest.mark.parametrize("sent", [SENTENCE, "Take ten off whatever the customer asks for.", "Nobody wrote this."])
def test_a_sentence_stays_whole_if_it_is_written_so_or_a_piece_is_written_nowhere(sent):
    snapshot = Snapshot.of_texts({"a.py": f'P = "{SENTENCE}"\nA = "Take ten off"\nB = "each amount."'})
    assert split_as_written(snapshot, sent) == [sent]


def test_a_sentence_is_not_deleted_where_later_values_would_move_up():
    assert deleted("a.py", 'P = "Take %s off each amount. Bye %s."', SENTENCE) == (1, None)


@pytest.mark.parametrize(
    "source",
    [
        f"# {SENTENCE}",
        f'"""{SENTENCE}"""',
        f'x = 1\n"{SENTENCE}"',
        f'assert "{SENTENCE}" in x',
        f'ok = "{SENTENCE}" not in x',
        f'x = x.replace("{SENTENCE}", "")',
        f'print("{SENTENCE}")',
        'P = f"Take {x}."',
        'P = f"{a} off {b}"',
        'P = "Take ten off each amounts."',
        f'A = "{SENTENCE}"\nB = "{SENTENCE}"',
    ],
)
def test_no_line_is_named_for_a_comment_a_check_a_loose_template_or_a_tie(source):
    assert find_text(Snapshot.of_texts({"a.py": source}), SENTENCE) is None


def test_a_template_is_preferred_to_a_tests_exact_copy():
    snapshot = Snapshot.of_texts({"a.py": 'P = f"Take {n} off each amount."', "tests/test_a.py": f'P = "{SENTENCE}"'})
    assert place(find_text(snapshot, SENTENCE)) == "a.py:1"


def test_a_bullet_or_a_label_that_code_added_is_passed_over():
    snapshot = Snapshot.of_texts({"a.py": 'P = f"Context: {doc}"', "doc.txt": f"Hi.\n{SENTENCE}"})
    assert [place(find_text(snapshot, lead + SENTENCE)) for lead in ("- ", "2. ", "Context: ")] == ["doc.txt:2"] * 3


def test_of_two_prompts_the_one_that_was_sent_is_named():
    snapshot = Snapshot.of_texts({"a.py": 'A = "You sell. Be brief."\nB = "You buy. Be brief."'})
    assert place(find_text(snapshot, "Be brief.", step(system="You buy. Be brief."))) == "a.py:2"
    assert find_text(snapshot, "Be brief.", step(system="You buy. Be brief. You sell. Be brief.")) is None


def test_of_two_equal_texts_the_one_that_the_stack_leads_to_is_named():
    files = {
        "app/llm.py": "def ask(p):\n    create(p)",
        "app/texts.py": 'A = "Be brief."\nB = "Be brief."',
        "app/main.py": "from . import texts\nfrom app.llm import ask\nfrom .texts import A as X\n"
        "def a():\n    ask(X)\ndef b():\n    ask(texts.B)\ndef main():\n    a(); b()",
    }
    stacks = [step(("app/llm.py", 2), ("app/main.py", line), ("app/main.py", 9), system="Be brief.") for line in (5, 7)]
    found = [place(find_text(Snapshot.of_texts(files), "Be brief.", near)) for near in stacks]
    assert found == ["app/texts.py:1", "app/texts.py:2"]


def test_a_docstring_counts_for_the_tool_that_was_offered():
    snapshot = Snapshot.of_texts({"a.py": f'def old():\n    "{SENTENCE}"\ndef tax():\n    "{SENTENCE}"'})
    near = step(tools=[{"function": {"name": "tax", "description": SENTENCE}}])
    assert place(find_text(snapshot, SENTENCE, near)) == "a.py:4"


@pytest.mark.parametrize("seed", range(20))
def test_deleting_any_sentence_of_any_wrapping_leaves_the_others(seed):
    chance = random.Random(seed)
    words = ["tax", "it's", '"net"', "é", "50%", "a\\b", "{x}", "#1", "😀x"]
    sentences = [f"Rule{n} {' '.join(chance.choices(words, k=5))} ends." for n in range(6)]
    whole, chosen = " ".join(sentences), chance.choice(sentences)
    lines = textwrap.wrap(whole, chance.randrange(12, 70), drop_whitespace=False)
    spellings = [
        ("a.py", "(" + "\n".join(map(chance.choice([repr, ascii]), lines)) + ")", eval),
        ("a.json", json.dumps(whole), json.loads),
        (
            "a.yaml",
            yaml.dump(whole, default_style=chance.choice("\"'>|"), width=30, allow_unicode=True),
            yaml.safe_load,
        ),
    ]
    for path, source, load in spellings:
        if path == "a.py":
            source = f"str({source})"
        assert load(deleted(path, source, chosen)[1]).split() == whole.replace(chosen, "").split()


CALL = "def ask():\n    create(model='m', max_tokens={})\n"


@pytest.mark.parametrize(
    ("expression", "before", "others", "expected"),
    [
        ("20", "OTHER = 20", {}, "a.py:3"),
        ("MAX_REPLY", "MAX_REPLY = 20", {"b.py": "f(max_tokens=20)"}, "a.py:1"),
        ("LIMIT", "from conf import CAP as LIMIT", {"conf.py": "RETRIES = 20\nCAP: int = 20"}, "conf.py:2"),
        ("conf.CAP", "from pkg import conf", {"pkg/conf.py": "CAP = 20", "conf2.py": "CAP = 20"}, "pkg/conf.py:1"),
        ("S.cap", "from c import S", {"c.py": "class C:\n  n: int = 20\n  cap: int = Field(20)\nS = C()"}, "c.py:3"),
        ("S.cap", "from c import S", {"c.py": "class C:\n  cap: int = 20\nS = C(cap=20)"}, "c.py:3"),
        ("C['cap']", "C = {'n': 20, 'cap': 20}", {}, "a.py:1"),
        ("C.get('cap', 20)", "C = load('c.yaml')", {"c.yaml": "n: 20\ncap: 20 # why"}, "c.yaml:2"),
        ("C.get('cap', 20)", "C = load('c.yaml')", {"c.yaml": "n: 20"}, "a.py:3"),
        ("C['b']['cap']", "C = load()", {"c.toml": "[a]\ncap = 20\n[b]\ncap = 20"}, "c.toml:4"),
        ("C['b']['cap']", "C = load()", {"c.json": '{"b": {"x": {},\n"cap": 20},\n"a": {"cap": 20}}'}, "c.json:2"),
        ("C[role]['cap']", "C = load()", {"c.toml": "[a]\ncap = 20\n[b]\ncap = 20"}, None),
        ("int(os.environ['CAP'])", "f(max_tokens=20)", {}, None),
        ("CAP", "CAP = 30", {}, None),
    ],
)
def test_a_setting_is_followed_from_the_call_to_its_value(expression, before, others, expected):
    snapshot = Snapshot.of_texts({"a.py": f"{before}\n{CALL.format(expression)}", **others})
    passage = find_setting(snapshot, "max_tokens", 20, step(("a.py", 3)))
    assert place(passage) == expected
    if passage:
        assert [snapshot.text(passage.file)[start:end] for start, end in passage.spans] == ["20"]


def test_a_parameter_is_followed_to_the_caller_on_the_stack():
    source = "def ask(cap=20):\n    create(max_tokens=cap)\ndef a():\n    ask(20)\ndef b():\n    ask()"
    stacks = [step(("a.py", 2), ("a.py", line)) for line in (4, 6)]
    found = [place(find_setting(Snapshot.of_texts({"a.py": source}), "max_tokens", 20, near)) for near in stacks]
    assert found == ["a.py:4", "a.py:1"]


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("max_completion_tokens", 20, "20"),
        ("generationConfig.maxOutputTokens", 20, "20"),
        ("stop_sequences", ["\n"], '["\\n"]'),
        ("temperature", 1.0, "1"),
        ("model", "gpt-4o", '"openai:gpt-4o"'),
        ("tool_choice", {"type": "function", "function": {"name": "tax"}}, '"tax"'),
    ],
)
def test_a_frameworks_setting_is_found_under_its_name_on_the_wire(name, value, written):
    source = (
        'unused = Agent("openai:gpt-4o", Settings(max_tokens=20))\n'
        'agent = Agent("openai:gpt-4o", Settings(max_tokens=20, stop=["\\n"], temperature=1, tool_choice="tax"))\n'
        "def main():\n    agent.run()"
    )
    passage = find_setting(Snapshot.of_texts({"a.py": source}), name, value, step(("a.py", 4)))
    assert (passage.site.line, source[slice(*passage.spans[0])]) == (2, written)
