"""The edits that follow from a cause, as text."""

import pytest

from blackbox.engine.rewrites import SetParameter
from blackbox.fixing.drafts.deleting import without_field, without_record, without_sentence
from blackbox.fixing.drafts.settings import with_setting
from blackbox.fixing.drafts.simplifying import simplifications
from blackbox.source.lookup import find_setting, find_text
from blackbox.source.lookup.passage import is_well_formed
from blackbox.trace.source import Snapshot

BAD = "Take ten off each amount."


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        (
            "a.py",
            'P = (\n    "Be kind. "\n    "@ "\n    "Be brief."\n)\n',
            'P = (\n    "Be kind. "\n    "Be brief."\n)\n',
        ),
        ("a.py", 'P = "Be kind. @"\n', 'P = "Be kind."\n'),
        ("a.py", 'P = f"Hi {name}. @ Be brief."\n', 'P = f"Hi {name}. Be brief."\n'),
        ("a.py", 'P = [\n    "Be kind.",\n    "@",  # new\n]\n', 'P = [\n    "Be kind.",\n]\n'),
        ("a.py", 'P = ["Be kind.", "@"]\n', 'P = ["Be kind."]\n'),
        ("a.py", 'P = ("Be kind.", "@")\n', 'P = ("Be kind.", "")\n'),
        ("a.py", 'ask(\n    "@",\n    question,\n)\n', 'ask(\n    "",\n    question,\n)\n'),
        ("a.py", 'P = """Rules:\n- Be kind.\n- @\n"""\n', 'P = """Rules:\n- Be kind.\n"""\n'),
        ("a.py", 'P = (\n    "- Be kind.\\n"\n    "- @\\n"\n)\n', 'P = (\n    "- Be kind.\\n"\n)\n'),
        ("a.py", 'P = BASE + " @"\n', "P = BASE\n"),
        ("a.py", 'P = "Hi."\nif late:\n    P += " @"\nQ = 1\n', 'P = "Hi."\nQ = 1\n'),
        ("a.py", 'rules = []\nrules.append("@")\n', "rules = []\n"),
        (
            "a.py",
            'def f():\n    """Add tax.\n\n    @\n\n    Args: x\n    """\n',
            'def f():\n    """Add tax.\n\n    Args: x\n    """\n',
        ),
        ("a.md", "# Rules\n\n1. Be kind.\n2. @\n", "# Rules\n\n1. Be kind.\n"),
        ("a.md", "Be kind.\n\n@\n\nBe brief.\n", "Be kind.\n\nBe brief.\n"),
        ("a.md", "Be kind. Take ten off\neach amount. Be brief.\n", "Be kind. Be brief.\n"),
        ("a.txt", "Be kind.\n@", "Be kind."),
        ("a.j2", "{% if late %}\n@\n{% endif %}\nHi {{ name }}.\n", "{% if late %}\n{% endif %}\nHi {{ name }}.\n"),
        ("a.yaml", "rules:\n  - Be kind.\n  - @\nx: 1\n", "rules:\n  - Be kind.\nx: 1\n"),
        ("a.yaml", "rules:\n  - @\nx: 1\n", 'rules:\n  - ""\nx: 1\n'),
        ("a.yaml", "text: |\n  Be kind.\n  @\nx: 1\n", "text: |\n  Be kind.\nx: 1\n"),
        ("a.json", '{"rules": [\n  "Be kind.",\n  "@"\n]}\n', '{"rules": [\n  "Be kind."\n]}\n'),
        ("a.json", '{"note": "@", "x": 1}\n', '{"note": "", "x": 1}\n'),
    ],
)
def test_a_sentence_goes_with_what_it_leaves_empty(path, before, after):
    text = before.replace("@", BAD)
    assert without_sentence(text, find_text(Snapshot.of_texts({path: text}), BAD)) == after


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.json", '[\n {"id": 1, "v": "new"},\n {"id": 2,\n  "v": "old"}\n]\n', '[\n {"id": 1, "v": "new"}\n]\n'),
        ("a.json", '{\n "b": {"id": 2, "v": "old"},\n "a": {"id": 1}\n}\n', '{\n "a": {"id": 1}\n}\n'),
        ("a.json", '[{"id": 1, "v": "new"}, {"id": 2, "v": "old"}]', '[{"id": 1, "v": "new"}]'),
        ("a.jsonl", '{"id": 1}\n{"id": 2, "v": "old"}\n', '{"id": 1}\n'),
        ("a.csv", 'id,v\n2,"very\nold"\n1,new\n', "id,v\n1,new\n"),
        ("a.yaml", "all:\n  - id: 2\n    v: old\n  # kept\n  - id: 1\n", "all:\n  # kept\n  - id: 1\n"),
        ("a.yaml", "a:\n  id: 1\nb:\n  id: 2\n  v: old\n", "a:\n  id: 1\n"),
        ("a.py", 'R = [\n    {"id": 2, "v": "old"},\n    {"id": 1},\n]\n', 'R = [\n    {"id": 1},\n]\n'),
    ],
)
def test_a_record_goes_whole(path, before, after):
    line = before[: before.index("old")].count("\n") + 1
    assert without_record(path, before, line, {"id": 2, "v": "old"}) == after


def test_a_field_goes_with_its_key():
    assert without_field("a.json", '{\n "id": 2,\n "v": "old"\n}', 3, "v") == '{\n "id": 2\n}'
    assert without_field("a.py", 'R = {"v": "old", "id": 2}\n', 1, "v") == 'R = {"id": 2}\n'


@pytest.mark.parametrize(
    ("path", "before", "name", "old", "new", "after"),
    [
        ("a.py", "ask(max_tokens=16)\n", "max_tokens", 16, 4096, "ask(max_tokens=4096)\n"),
        (
            "a.py",
            'ask(max_tokens=int(getenv("N", "16")))\n',
            "max_tokens",
            16,
            99,
            'ask(max_tokens=int(getenv("N", "99")))\n',
        ),
        ("a.py", 'ask(q, stop=["."], n=1)\n', "stop", ["."], None, "ask(q, n=1)\n"),
        ("a.py", 'ask(\n    q,\n    stop=["."],\n)\n', "stop", ["."], None, "ask(\n    q,\n)\n"),
        ("a.py", 'S = ["."]\nask(stop=S)\n', "stop", ["."], None, "S = None\nask(stop=S)\n"),
        ("a.py", 'C = "none"\nask(tool_choice=C)\n', "tool_choice", "none", None, 'C = "auto"\nask(tool_choice=C)\n'),
        ("a.py", 'Agent("openai:small")\n', "model", "small", "big", 'Agent("openai:big")\n'),
        ("a.toml", "[llm]\ntemperature = 1.80  # hot\n", "temperature", 1.8, 0, "[llm]\ntemperature = 0  # hot\n"),
        ("a.yaml", 'llm:\n  stop: ["."]\n  n: 1\n', "stop", ["."], None, "llm:\n  n: 1\n"),
    ],
)
def test_a_setting_changes_where_it_is_set(path, before, name, old, new, after):
    passage = find_setting(Snapshot.of_texts({path: before}), name, old)
    assert next(with_setting(path, before, passage.spans[0], SetParameter((name,), old, new)))[1] == after


@pytest.mark.parametrize(
    ("statement", "first"),
    [
        ("y = dumps(x)[:200]", "y = dumps(x)"),
        ('y = x[:80] + "..." if len(x) > 80 else x', "y = x"),
        ('y = x.split(".")[0]', "y = x"),
        ("y = round(x * 1.2) + 1", "y = (x * 1.2) + 1"),
        ("y = x.lower()", "y = x"),
        ('y = [m for m in x if m["role"] != "tool"]', "y = [m for m in x]"),
        ('y = f"{x:.0f} due"', 'y = f"{x} due"'),
        ('y = f"Q: {x[:9]}"', 'y = f"Q: {x}"'),
        ("y = loads(x, parse_float=int)", "y = loads(x)"),
        ("x = x[-2:]", ""),
        ("del x[1:3]", ""),
    ],
)
def test_the_likeliest_simplification_comes_first(statement, first):
    source = Snapshot.of_texts({"a.py": f"z = 0\n{statement}\n"})
    texts = [one.text for one in simplifications(source, source.site("a.py", 2)) if is_well_formed("a.py", one.text)]
    assert texts[0].removeprefix("z = 0\n").strip() == first


def test_a_limit_with_a_name_is_raised_where_it_is_set():
    source = Snapshot.of_texts({"a.py": 'y = x[: config["keep"]]\n', "config.yaml": "keep: 3\n"})
    first = simplifications(source, source.site("a.py", 1))[0]
    assert (first.path, first.text) == ("config.yaml", "keep: 30\n")
