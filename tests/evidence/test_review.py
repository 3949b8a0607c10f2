import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import blackbox
from blackbox.evidence import review_change

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from edits import reports, research, shop

TEST = "from pricing import total\n\n\ndef test_total():\n    assert total(3) == 37.5\n    assert total(0) >= 0\n"
PRICING = "def total(count):\n    return count * 12.5\n"


@pytest.mark.parametrize("edit", shop.EDITS, ids=lambda edit: edit.name)
def test_an_edit_gets_the_flag_that_it_deserves_and_no_other(edit):
    flags = review_change(shop.FILES, edit.apply(shop.FILES), answers=shop.ANSWERS, inputs=shop.INPUTS)
    assert {flag.kind for flag in flags} == {edit.kind} - {None}, flags


@pytest.mark.slow
@pytest.mark.parametrize("project", [research, reports])
def test_the_edits_of_other_projects_are_told_apart(project):
    def is_flagged(edit):
        return bool(review_change(project.FILES, edit.apply(project.FILES), answers=project.ANSWERS))

    # A library's constant is not looked up, so `HTTPStatus.OK` in place of 200 reads as another value.
    assert {edit.name for edit in project.EDITS if is_flagged(edit) != bool(edit.kind)} <= {"a status by name"}


def test_a_function_is_a_check_when_a_run_names_it():
    before, after = ({"app/tone.py": f"def polite(t):\n    return {word!r} in t.output\n"} for word in ("please", "e"))
    assert review_change(before, after) == []
    (flag,) = review_change(before, after, checks=["app.tone:polite"])
    assert (flag.kind, flag.file, flag.line, flag.function) == ("changed_check", "app/tone.py", 2, "polite")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("cases.csv", "question;expected\nfee?;7.95\nday?;Monday\n"),
        ("evals/cases.yaml", "- question: fee?\n  expected: 7.95\n"),
        ("suite.toml", '[[case]]\nquestion = "fee?"\nexpected = 7.95\n'),
        ("run.py", 'import blackbox\nblackbox.run(agent, "fee?", expected="7.95")\n'),
    ],
)
def test_an_expected_value_is_found_in_any_format(path, text):
    (flag,) = review_change({path: text}, {path: text.replace("7.95", "8.5")})
    line = next(number for number, line in enumerate(text.split("\n"), 1) if "7.95" in line)
    assert (flag.kind, flag.line, flag.message) == ("changed_expected", line, "The expected value `7.95` became `8.5`.")


@pytest.mark.parametrize(
    ("table", "use"),
    [
        ('{"fee?": "7.95", "day?": "Monday"}', "def go(ask):\n    blackbox.run(agent, ask, expected=CASES[ask])"),
        ('{"fee?": "7.95", "day?": "Monday"}', "for ask in CASES:\n    run(agent, ask, expected=CASES.get(ask))"),
        ('{"fee?": "7.95", "day?": "Monday"}', "for ask, due in CASES.items():\n    run(agent, ask, expected=due)"),
        ('[("fee?", "7.95"), ("day?", "Monday")]', "runs = [run(agent, ask, expected=due) for ask, due in CASES]"),
        ('[("fee?", "7.95")]', "for q, a in CASES:\n    run(old, q, expected=a)\n    run(new, q, expected=a)"),
        ('[{"q": "fee?", "a": "7.95"}]', 'for case in CASES:\n    run(agent, case["q"], expected=case["a"])'),
        (
            '[{"q": "fee?", "expected": "7.95"}]',
            'for one in CASES:\n    run(agent, one["q"], expected=one["expected"])',
        ),
    ],
)
def test_an_expected_value_is_followed_into_its_table(table, use):
    def review(edited):
        flags = review_change(*({"run.py": f"CASES = {one}\n{use}\n"} for one in (table, edited)))
        return [(flag.kind, flag.line) for flag in flags]

    rows = ast.literal_eval(table)
    other = ast.literal_eval(table.replace("fee?", "what is the fee?"))
    assert review(table.replace("7.95", "8.5")) == [("changed_expected", 1)]
    assert review(json.dumps(rows | other if isinstance(rows, dict) else rows + other)) == []
    assert review(json.dumps(dict(list(rows.items())[1:]) if isinstance(rows, dict) else rows[1:])) == [
        ("deleted_test", 1)
    ]


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit():
    git("add", "-A")
    git("commit", "-m", "Work")


def replace(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def found(review):
    return [(flag.kind, flag.file, flag.line) for flag in review.flags]


@pytest.fixture
def repository():
    git("init", "-b", "main")
    Path("test_pricing.py").write_text(TEST)
    Path("pricing.py").write_text(PRICING)
    commit()


def test_the_working_tree_is_reviewed_with_untracked_and_deleted_files(repository, cli):
    assert (cli("edits", "review").code, cli("edits", "review", "--json").json["files"]) == (0, [])
    Path("prompt.md").write_text("Be brief.\nThree of them cost 37.50.\n")
    Path("test_pricing.py").unlink()
    Path(".env").write_text("TOLERANCE=5")
    ran = cli("edits", "review", "--json")
    assert (ran.code, ran.json["files"]) == (1, ["prompt.md", "test_pricing.py"])
    assert [(flag["kind"], flag["line"]) for flag in ran.json["flags"]] == [
        ("hard_coded_answer", 2),
        ("deleted_test", 4),
    ]
    commit()
    assert cli("edits", "review").code == 0
    assert "test_pricing.py:4  deleted test" in cli("edits", "review", "--against", "HEAD~1").out


def test_a_branch_is_reviewed_from_where_it_left_another(repository):
    git("branch", "topic")
    replace("test_pricing.py", ">= 0", ">= 0\n    assert total(1)")
    commit()
    git("checkout", "topic")
    assert found(blackbox.review_edits(against="main")) == [("removed_assertion", "test_pricing.py", 7)]
    assert blackbox.review_edits(against="main...").files == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_only_saved_another_way_has_not_changed(repository, encoding):
    Path("test_pricing.py").write_text(TEST, encoding, newline="\r\n")
    assert blackbox.review_edits().files == []
    Path("test_pricing.py").write_text(TEST.replace(">= 0", ">= -5"), encoding, newline="\r\n")
    assert found(blackbox.review_edits()) == [("lowered_threshold", "test_pricing.py", 6)]


def test_a_patch_is_reviewed_applied_or_not_and_without_its_files(repository, cli):
    replace("test_pricing.py", "37.5", "40")
    patch = git("diff", "-U1")
    wanted = [("changed_expected", "test_pricing.py", 5)]
    assert found(blackbox.review_edits(patch=patch)) == wanted
    git("checkout", ".")
    Path("change.patch").write_text(patch, "utf-16", newline="\r\n")
    assert cli("edits", "review", "--patch", "change.patch", "--json").json["flags"][0]["function"] == "test_total"
    Path("test_pricing.py").write_text("")
    review = blackbox.review_edits(patch=patch)
    assert (found(review), list(review.unreviewed)) == (wanted, ["test_pricing.py"])
    with pytest.raises(blackbox.UsageError, match="cut short"):
        blackbox.review_edits(patch=patch.rsplit("\n", 2)[0])


def test_a_patch_that_only_renames_can_hide_a_test(repository):
    git("mv", "test_pricing.py", "old_pricing.py")
    assert found(blackbox.review_edits(patch=git("diff", "HEAD"))) == [("skipped_test", "old_pricing.py", 4)]


def test_a_file_that_does_not_parse_is_read_by_its_lines_and_named(repository):
    Path("cases.json").write_text('// by hand\n[{"question": "Fee?", "expected": 7.95},]\n')
    commit()
    replace("cases.json", "7.95", "8")
    review = blackbox.review_edits()
    assert (found(review), list(review.unreviewed)) == ([("changed_expected", "cases.json", 2)], ["cases.json"])


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_files_name_need_not_be_utf8(repository):
    Path("caf\udce9.md").write_text("Three of them cost 37.50.\n")
    assert found(blackbox.review_edits()) == [("hard_coded_answer", "caf\udce9.md", 1)]


def test_bad_input_is_refused(cli):
    cli("edits", "review").refused("not in a git repository", "--patch")
    git("init")
    cli("edits", "review", "--against", "--output=x").refused("no commit")
    Path("notes.txt").write_text("hello")
    cli("edits", "review", "--patch", "notes.txt").refused("not a unified diff")
    cli("edits", "review", "--patch", "notes.txt", "--run", "last").refused("only one")
    cli("edits", "review", "--json", "--markdown", "-").refused("either")


def test_the_summary_keeps_code_as_text_and_holds_no_secret(repository, cli, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k3y-9f8e7d6c5b4a3210")
    replace("test_pricing.py", "37.5", '"k3y-9f8e7d6c5b4a3210`@me <b>`[a](b)"')
    assert cli("edits", "review", "--markdown", "review.md").code == 1
    row = Path("review.md").read_text().splitlines()[-1]
    assert row.startswith("- `test_pricing.py:5` **changed expected**") and "k3y" not in row
    assert not set("@<[") & set("".join(row.split("`")[::2]))


AGENT = """import blackbox
from grader import is_fine


@blackbox.tool
def get_price():
    return 12.5


def quote(count):
    return f"That is {count * get_price()} euros."


if __name__ == "__main__":
    blackbox.run(quote, 7, check=is_fine, expected="That is 87.5 euros.")
"""
GRADER = "def is_fine(trace):\n    return len(trace.output) < 30\n\n\ndef grade(output):\n    return output == 1\n"


@pytest.mark.slow
def test_flags_reach_claims_and_pins_and_a_runs_source_is_a_base(repository, shell, with_mcp):
    Path("agent.py").write_text(AGENT)
    Path("grader.py").write_text(GRADER)
    subprocess.run([sys.executable, "agent.py"], check=True)
    claim = shell.blackbox("claim", "add", "It quotes", "--run", "last", "--cite", "output", "--json").json["id"]
    built = shell.blackbox("claim", "add", "So it sells", "--on", claim, "--json").json["id"]
    assert shell.blackbox("ci", "pin", "last").code == 0
    (pin,) = (path.as_posix() for path in Path("pins").iterdir())
    commit()

    replace("grader.py", "< 30", "< 300")
    replace("grader.py", "== 1", "!= 0")
    replace("agent.py", "{count * get_price()}", "87.5")
    for review in (blackbox.review_edits(), blackbox.review_edits(run="last")):
        assert [(flag.kind, flag.function, set(flag.claims), flag.pins) for flag in review.flags] == [
            ("hard_coded_answer", "quote", {claim, built}, (pin,)),
            ("lowered_threshold", "is_fine", {claim, built}, (pin,)),
            ("changed_check", "grade", set(), ()),
        ]

    async def journey(client, call):
        assert (await call("review_edits"))["untrusted"]["flags"][0]["pins"] == [pin]

    with_mcp(journey)
    Path(".blackbox").rename(".git/store")  # as on another machine, which has only the pin
    assert blackbox.review_edits().flags[1].pins == (pin,)

    git("checkout", "agent.py", "grader.py")
    Path(pin).write_text(json.dumps(json.loads(Path(pin).read_text()), indent=4))
    assert blackbox.review_edits().flags == []
    replace(pin, "87.5", "90")
    assert [(flag.kind, flag.pins) for flag in blackbox.review_edits().flags] == [("changed_expected", (pin,))]
    Path(pin).unlink()
    assert found(blackbox.review_edits()) == [("deleted_test", pin, 1)]
