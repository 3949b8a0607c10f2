"""The trained ranker and step checker: what they read, how they are fitted, and how a project trains them again."""

import itertools
import json
import math
import random
from pathlib import Path

import pytest

import blackbox
from blackbox.causes import check_steps, rank_suspects
from blackbox.causes.scoring.fitting import Choice, fit, logistic
from blackbox.causes.signals import invented_facts
from blackbox.store import Store
from blackbox_importers import import_files
from support.provider import Say

TASK = "Work out how many orders in the attached table were shipped late, and give only that number."
CODE = "I will count the late orders with a short script.\n```python\nprint(len(orders[orders.late]))\n```"
CRASH = "Exit code 1\nTraceback (most recent call last):\nNameError: name 'orders' is not defined"
SUMMARY = "The table could be read after all, and the team agrees that the count is settled."
INVENTED = Say(calls=[("get_price", {"order": "A-71"})])


def imported(messages):
    Path("log.json").write_text(json.dumps(messages))
    (run,) = import_files("log.json")
    return blackbox.load(run)


def team(*turns):
    return imported([{"role": "assistant", "name": name, "content": text} for name, text in turns])


def lookup_log(task, result="fine", order="A-17"):
    call = {"id": "c1", "function": {"name": "get_order", "arguments": json.dumps({"order": order})}}
    return [
        {"role": "user", "content": f"Where is order A-17? This is my question number {task}."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "assistant", "content": "Your order is on its way to you, and should be there soon."},
    ]


def ranked(trace):
    return [suspect.step for suspect in rank_suspects(trace, [])]


class TestRanker:
    def test_blames_the_code_and_not_the_program_that_ran_it(self):
        trace = team(("Ana", TASK), ("Bo", CODE), ("Cy", CRASH), ("Ana", SUMMARY), ("Bo", "Done."))
        first, *rest = rank_suspects(trace, [])
        assert first.step == 2 and "its code failed at step 3" in first.evidence
        assert {suspect.step for suspect in rest[-2:]} == {3, 5}

    def test_can_blame_the_opening_turn(self):
        trace = team(("Ana", f"{TASK}\n{CODE}"), ("Cy", CRASH), ("Bo", SUMMARY), ("Bo", "Done."))
        first = rank_suspects(trace, [])[0]
        assert (first.name, trace.step(first.step).place) == ("Ana", "message 1")

    def test_squared_scores_are_shares_of_one_cause(self):
        suspects = rank_suspects(imported(lookup_log(1, order="B-99")), [])
        assert suspects[0].step == 1 and suspects[0].evidence[0].startswith("the argument b-99 comes from nowhere")
        assert sum((suspect.score / 6) ** 2 for suspect in suspects) == pytest.approx(1, abs=0.01)

    @pytest.mark.slow
    def test_a_number_too_large_for_a_float_is_only_a_number(self):
        get = blackbox.tool(lambda key: {"n": 10**400 if key == 3 else 40 + key}, name="get")
        trace = blackbox.run(lambda: len([get(key) for key in range(5)]))
        assert sorted(ranked(trace)) == sorted(check_steps(trace)) == [1, 2, 3, 4, 5]
        assert invented_facts([10**400, 77], {10**401, 3}) == [10**400, 77]


def test_derived_numbers_are_those_that_trying_every_pair_finds():
    rng = random.Random(0)
    for _ in range(40):
        known = {round(rng.uniform(0.5, 90), rng.choice([0, 2])) for _ in range(6)}
        pairs = itertools.product(known, repeat=2)
        derived = {round(abs(value), 2) for a, b in pairs for value in (a + b, a - b, a * b, a / b)}
        others = {round(rng.uniform(11, 200), 2) for _ in range(20)}
        assert set(invented_facts([*derived, *others], known)) == others - derived - known


class TestFitting:
    def test_finds_the_odds_that_the_data_has(self):
        choices = [Choice([{}, {"x": 1.0}], [right]) for right in (1, 1, 1, 0)]
        assert fit(choices, {}, spread=1000)["x"] == pytest.approx(math.log(3), abs=0.005)

    def test_balances_the_data_against_the_start_and_leaves_other_weights_alone(self):
        weights = fit([Choice([{}, {"x": 1.0}], [1], weight=5)], {"x": -1.0, "unseen": 0.25}, spread=0.5)
        assert 5 * (1 - logistic(weights["x"])) == pytest.approx((weights["x"] + 1) / 0.25, abs=0.01)
        assert weights["unseen"] == 0.25


class TestChecker:
    def test_a_score_does_not_depend_on_later_steps(self):
        log = lookup_log(1, order="B-99")
        more = [{"role": "user", "content": "No, that is wrong."}, {"role": "assistant", "content": "Sorry."}]
        short, whole = check_steps(imported(log)), check_steps(imported(log + more))
        assert len(short) == 3 and short == {number: whole[number] for number in short}

    def test_show_gives_the_score_and_the_reason(self, cli):
        imported(lookup_log(1, order="B-99"))
        checks = [step["check"] for step in cli("show", "last", "--json").json["steps"]]
        assert [check["flagged"] for check in checks] == [True, False, False]
        assert cli("show", "last", "1", "--json").json["check"] == checks[0]
        assert "flags step 1" in cli("show", "last").out and "b-99 comes from nowhere" in cli("show", "last", "1").out
        imported(lookup_log(2))
        assert "checker" not in cli("show", "last").out and "does not flag step 1" in cli("show", "last", "1").out

    def test_a_lookup_that_finds_nothing_is_not_flagged(self):
        check = check_steps(imported(lookup_log(1, result="[]")))[2]
        assert "empty" in check.evidence[0] and not check.flagged

    def test_a_name_that_is_made_up_in_a_text_is_not_flagged(self):
        log = lookup_log(1, order="def digest(text): return sha256(text.encode('utf8'))")
        assert not any(check.flagged for check in check_steps(imported(log)).values())

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("settings", "actions"),
        [({}, ["record"]), ({"checker": "note"}, ["change_strategy"]), ({"checker": "off"}, [])],
    )
    def test_the_guardian_only_records_a_flag_unless_told_otherwise(self, shop, provider, settings, actions):
        shop.slips[0] = iter([INVENTED])
        trace = shop.run(guardian=blackbox.Guardian(**settings))
        assert [(one["rule"], one["steps"], one["action"]) for one in trace.incidents] == [
            ("suspect_step", [1], action) for action in actions
        ]
        assert trace.status == "done" and ("supervisor" in str(provider.requests)) == (actions == ["change_strategy"])


def with_proven_cause(log, step):
    trace = imported(log)
    Store().annotate(trace, "diagnosis", diagnosis={"cause_steps": [step], "proof": None})
    return trace


class TestTraining:
    @pytest.fixture
    def proven(self):
        """Failures in which the tool was at fault, though nothing in its result shows that."""
        for task in range(8):
            trace = with_proven_cause(lookup_log(task), 2)
            Store().annotate(trace, "mark", passed=False, criteria={})

    @pytest.mark.slow
    def test_learns_a_projects_causes_and_can_be_undone(self, proven, cli):
        unseen = imported(lookup_log(99))
        shipped_order, shipped_score = ranked(unseen), check_steps(unseen)[2].score
        assert shipped_order[0] != 2
        report = cli("train", "--json").json
        assert (report["failures"], report["held_out_by"], report["kept"]) == (8, "task", ["ranker", "checker"])
        assert (report["before"]["first"], report["after"]["first"]) == (0, 8)
        assert ranked(unseen)[0] == 2 and check_steps(unseen)[2].score > shipped_score
        assert "blackbox train --undo" in cli("train").out
        assert cli("train", "--undo", "--json").json == {"weights": "shipped"}
        assert ranked(unseen) == shipped_order and cli("train", "--undo").code == 2

    @pytest.mark.slow
    def test_an_undo_goes_back_one_training(self, proven, cli):
        file = Path(cli("train", "--json").json["file"])
        first = file.read_bytes()
        Store().annotate(with_proven_cause(lookup_log(50), 2), "mark", passed=False, criteria={})
        assert cli("train").code == 0 and file.read_bytes() != first
        assert "previous" in cli("train", "--undo").out and file.read_bytes() == first

    @pytest.mark.slow
    def test_learns_from_real_diagnoses_and_proofs(self, shop, cli):
        shop.once["get_price"] = {"price": 4}
        assert blackbox.diagnose(shop.run()).cause_steps == [2]
        refused = cli("train")
        assert refused.code == 2 and "at least 2" in refused.err
        shop.once["get_rate"] = {"rate": 2}
        assert blackbox.prove(shop.run(), 4, blackbox.Change("rerun")).verdict == "proven"
        report = cli("train", "--json").json
        assert (report["failures"], report["held_out_by"]) == (2, "run")

    @pytest.mark.parametrize(
        "damage",
        [b"", b'{"ranker": {', b"\xff\xfe\xfd", b"[]", b'{"threshold": 0.5, "checker": {}, "ranker": {"tool": 1e9}}'],
    )
    def test_damaged_weights_get_a_clear_error_and_stop_no_reading(self, cli, damage):
        imported(lookup_log(1, order="B-99"))
        (Store().folder / "weights.json").write_bytes(damage)
        ran = cli("diagnose", "last", "--rank-only")
        assert ran.code == 2 and "weights.json are damaged" in ran.err and "blackbox train --undo" in ran.err
        shown = cli("show", "last")
        assert shown.code == 0 and "damaged" in shown.err and "flags step 1" in shown.out
        assert cli("train", "--undo").code == cli("diagnose", "last", "--rank-only").code == 0
