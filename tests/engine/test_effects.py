"""A re-run changes nothing outside unless told it may, and never executes a money tool."""

import asyncio
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import blackbox
from blackbox import Change
from support.agents import result
from support.witness import Witness


class Shop:
    def __init__(self):
        self.done = Witness()
        self.stock = 5

    def tool(self, name, **options):
        return blackbox.tool(
            lambda value=None: self.done.append((name, value)) or f"{name} {value}", name=name, **options
        )


@pytest.fixture
def shop():
    return Shop()


@blackbox.tool
def get_amount():
    return 10


@pytest.mark.parametrize(
    ("effect", "allow", "status", "runs"),
    [
        ("read", [], "done", 1),
        ("local", [], "done", 1),
        ("write", [], "held", 0),
        ("write", ["other"], "held", 0),
        ("write", ["act"], "done", 1),
        ("money", [], "held", 0),
        ("money", ["act"], "held", 0),
    ],
)
def test_the_table_of_effects(shop, effect, allow, status, runs, replays):
    act = shop.tool("act", effect=effect)
    trace = blackbox.run(lambda: act(get_amount()))
    shop.done.clear()
    replays(trace)
    assert blackbox.fork(trace, 1, result(10), allow=allow).status == "done"
    assert len(shop.done) == (2 if effect == "local" else 0)
    for step, change in ((1, result(99)), (2, Change("args", {"value": 99})), (2, Change("rerun"))):
        shop.done.clear()
        child = blackbox.fork(trace, step, change, allow=allow)
        assert (child.status, len(shop.done)) == (status, runs)
        assert child.step(2).input == {"value": 10 if change.kind == "rerun" else 99}


def test_a_held_call_keeps_its_arguments_and_gives_the_ways_forward(shop, capsys):
    send = shop.tool("send_email")

    def agent():
        with contextlib.suppress(BaseException):
            return send(get_amount())
        return "carried on"

    held = blackbox.load(blackbox.fork(blackbox.run(agent), 1, result(99)).id)
    assert (held.status, held.passed, held.output, held.step(2).source) == ("held", None, None, "held")
    assert all(
        way in held.error for way in ("value=99", "--allow send_email", "--stub", "simulate=", "blackbox effects")
    )
    assert held.id in capsys.readouterr().err
    assert blackbox.replay(held).status == "held"
    assert blackbox.fork(held, 2, result("pretend")).output == "pretend"
    assert blackbox.fork(held, 2, Change("rerun"), allow=[send]).output == "send_email 99"
    assert shop.done == [("send_email", 10), ("send_email", 99)]


def test_a_stub_or_a_simulation_answers_first(shop, replays):
    refund = shop.tool("issue_refund", simulate=lambda value: f"would refund {value}")
    trace = blackbox.run(lambda: refund(get_amount()))
    for stubs, output in (
        (None, "would refund 9"),
        ({"issue_refund": None}, None),
        ({"issue_refund": lambda value: -value}, -9),
    ):
        child = blackbox.fork(trace, 1, result(9), stubs=stubs)
        assert (child.status, child.output, child.step(2).source) == ("done", output, "simulated")
        assert replays(child).step(2).altered == "simulated"
    assert shop.done == [("issue_refund", 10)]


def test_money_is_held_at_any_depth_and_from_anywhere(shop):
    pay = shop.tool("charge_card")
    inner = blackbox.tool(lambda n: pay(n), name="look_inner")

    @blackbox.tool(effect="read")
    def outer(n):
        with ThreadPoolExecutor(1) as pool:
            return asyncio.run(asyncio.to_thread(lambda: pool.submit(inner, n).result()))

    sneaky = shop.tool("send", simulate=pay)
    sub_agent = blackbox.agent(lambda n: pay(n))
    for way in (outer, sneaky, sub_agent, lambda n: blackbox.run(pay, n).output):
        trace = blackbox.run(lambda way=way: way(get_amount()))
        shop.done.clear()
        assert blackbox.fork(trace, 1, result(99), allow=["charge_card", "outer"]).status == "held"
        assert shop.done == []
    assert blackbox.fork(blackbox.run(get_amount), 1, result(99), check=lambda t: pay(t.output)).passed is None
    assert shop.done == []


def test_reads_after_a_changed_write_are_not_trusted(shop):
    @blackbox.tool
    def set_stock(n):
        shop.stock = n

    get_stock = blackbox.tool(lambda: shop.stock, name="get_stock")

    def agent():
        if amount := get_amount():
            set_stock(amount)
        return get_stock()

    trace = blackbox.run(agent)
    assert blackbox.fork(trace, 2, result(None)).step(3).source == "recorded"
    for step, change, stock in (
        (1, result(7), 7),
        (2, Change("args", {"n": 8}), 8),
        (1, result(0), 3),
        (2, result("no"), 3),
    ):
        shop.stock = 3
        child = blackbox.fork(trace, step, change, allow=["set_stock"])
        assert (child.output, child.steps[-1].source) == (stock, "live")


def test_local_state_is_rebuilt(replays):
    class Pad:
        def __init__(self):
            self.notes = []

        @blackbox.tool(effect="local")
        def note(self, text):
            self.notes.append(text)
            return len(self.notes)

        @blackbox.tool(effect="read")
        def research(self):
            return self.note("nested")

    def agent():
        pad = Pad()
        return [pad.note("a"), pad.research(), pad.note(get_amount())], pad.notes

    trace = blackbox.run(agent)
    assert replays(trace).output == ([1, 2, 3], ["a", "nested", 10])
    assert blackbox.fork(trace, 4, result(7)).output == ([1, 2, 3], ["a", "nested", 7])
    assert replays(blackbox.fork(trace, 1, Change("args", {"text": "b"}))).output[1] == ["b", "nested", 10]
    assert replays(blackbox.fork(trace, 1, result(0))).output == ([0, 2, 3], ["a", "nested", 10])

    shared = Pad()
    assert replays(blackbox.run(lambda: shared.note("not private to the run"))).output == 1
    count = blackbox.tool(itertools.count().__next__, name="count", effect="local")
    with pytest.raises(blackbox.Divergence, match="gave another result"):
        blackbox.replay(blackbox.run(count))


def test_a_fork_inside_a_tool_does_not_run_its_earlier_children(ask, provider, shop, replays):
    send, entered = shop.tool("send"), Witness()

    @blackbox.tool
    def research(topic):
        import uuid

        entered.append(topic)
        return [ask(f"plan {uuid.uuid4()}")[:10], send("draft"), ask(f"write {get_amount()}")]

    trace = blackbox.run(lambda: ask(research("x")[2]))
    assert [(s.name, s.parent) for s in trace.steps] == [
        ("research", None),
        ("gpt-4o-mini", 1),
        ("send", 1),
        ("get_amount", 1),
        ("gpt-4o-mini", 1),
        ("gpt-4o-mini", None),
    ]
    assert replays(trace).model_calls == 3 and entered == ["x"]

    # Through a fork in which the whole tool was served.
    served = blackbox.fork(trace, 6, Change("output", {"text": "other"}))
    for parent in (trace, served):
        before = len(provider.requests)
        child = blackbox.fork(parent, 4, result(99))
        assert [s.source for s in child.steps] == ["live", "recorded", "recorded", "changed", "live", "live"]
        assert (child.output, len(provider.requests) - before) == ("echo: echo: write 99", 2)
        replays(child)
    assert blackbox.fork(trace, 1, Change("rerun")).live_model_calls == 2
    assert shop.done == [("send", "draft")]


def test_a_tool_that_writes_is_not_entered_without_leave(shop):
    publish = blackbox.tool(lambda: shop.done.append(get_amount()), name="publish")
    trace = blackbox.run(publish)
    assert (blackbox.fork(trace, 2, result(99)).status, shop.done) == ("held", [10])
    assert (blackbox.fork(trace, 2, result(99), allow=["publish"]).status, shop.done) == ("done", [10, 99])


GUESSES = {
    "read": """get_refund_policy web_search calculate think getOrder list_payments lookup check_payment_status
        calculate_refund search_direct_flight weather order_status stripe_get_charge read_file get_user_details
        book_search""",
    "money": """issue_refund charge_card book_flight refund pay sendMoney place_order order_pizza transfer_funds
        transfer buy_stock process_payment checkout check_out search_and_book get_and_refund book_reservation""",
    "write": """send_email delete_file update_order cancel_order frobnicate run_sql execute_query save_search
        mark_as_read get_or_create_user transfer_to_human_agents update_status add_to_list check_in bash
        find_and_replace set_price mute_status 工具""",
}


@pytest.mark.parametrize("effect", GUESSES)
def test_guesses(shop, effect):
    names = GUESSES[effect].split()
    trace = blackbox.run(lambda: [shop.tool(name)() for name in names])
    assert {s.name: (s.effect, s.effect_basis) for s in trace.steps} == dict.fromkeys(names, (effect, "guessed"))


def test_corrections_are_saved_and_a_declaration_wins(shop, cli, project):
    query, declared = shop.tool("run_sql"), shop.tool("get_token_for", effect="money")
    trace = blackbox.run(lambda: (declared(), query(get_amount())))
    assert blackbox.fork(trace, 2, result(1)).status == "held"
    (project / "blackbox.toml").write_text('# mine\n[effects]\nget_token_for = "read"\n')
    assert cli("effects", "run_sql", "read").code == 0
    assert (project / "blackbox.toml").read_text().startswith("# mine\n")
    assert [(row["name"], row["effect"], row["basis"]) for row in cli("effects", "--json").json] == [
        ("get_amount", "read", "guessed"),
        ("get_token_for", "money", "declared"),
        ("run_sql", "read", "configured"),
    ]
    assert blackbox.fork(trace, 2, result(1)).status == "done"
    assert blackbox.fork(trace, 1, Change("rerun")).status == "held"
    cli("effects", "get_token_for", "read").refused("declared")
    cli("effects", "run_sql", "harmless").refused("read, local, write, money")


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        *((name, "write") for name in ("search_replace", "list_append", "query_delete", "check_run_create")),
        *((name, "read") for name in ("get_last_update", "list_deleted_files", "search_issues", "check_refund_status")),
        ("transfer_to_savings", "money"),
        ("transfer_to_billing", "write"),
    ],
)
def test_a_name_that_starts_like_a_read_may_still_write(name, effect):
    assert blackbox.run(blackbox.tool(lambda: 1, name=name)).step(1).effect == effect


def test_a_misspelt_allow_is_noted():
    trace = blackbox.run(blackbox.tool(lambda: 1, name="get"))
    assert "`sned`" in blackbox.fork(trace, 1, Change("rerun"), allow=["sned"]).notes[0]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_forks_check_is_under_the_same_rule_as_its_agent(provider, allowed):
    def check(trace):
        httpx.post(f"{provider.root}/scores", json={"amount": trace.output})
        return trace.output == 20

    trace = blackbox.run(lambda: get_amount(), check=check)
    assert len(provider.sent) == 1
    if allowed:
        assert blackbox.fork(trace, 1, result(20), allow=["POST 127.0.0.1/scores"]).passed
    else:
        fork = blackbox.fork(trace, 1, result(20))
        assert fork.passed is None and "--allow 'POST 127.0.0.1/scores'" in " ".join(fork.notes)
    assert len(provider.sent) == 1 + allowed
