"""What a tool works on beside its arguments. A fork serves it only if that is the same."""

import collections
import contextvars
import copy
import dataclasses
import functools
import itertools
import json
import random
import sqlite3
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy
import pandas
import pytest

import blackbox
from blackbox import Change
from blackbox.capture.state.changes import ChangeMaker, ChangeWriter, Objects
from blackbox.capture.state.places import Place
from blackbox.capture.state.shadows import Shadow
from blackbox.trace import values
from support.disk import everything
from support.loop import executed_in

BALANCES = {"ann": 129, "bob": 7}
customer = None
current = contextvars.ContextVar("current")
settings = SimpleNamespace(customer=None)


@blackbox.tool(effect="read")
def identify():
    return "bob"


def as_ann(trace):
    return blackbox.fork(trace, 1, Change("output", {"result": "ann"}))


def through_a_global():
    global customer
    customer = identify()
    return blackbox.tool(lambda: BALANCES[customer], name="get_balance")()


def _customer():
    return settings.customer


def through_a_helper():
    @blackbox.tool
    def get_balance():
        return BALANCES[_customer()]

    settings.customer = identify()
    return get_balance()


def through_self():
    class Account:
        @property
        def owner(self):
            return self.__owner

        def log_in(self):
            self.__owner = identify()

        @blackbox.tool
        def get_balance(self):
            return BALANCES[self.owner]

    account = Account()
    account.log_in()
    return account.get_balance()


def through_a_closure():
    @blackbox.tool
    def get_balance():
        known = state["known"]
        return BALANCES[known.get("name")]

    state = {"known": {"name": identify()}}
    return get_balance()


def through_a_context_variable():
    @blackbox.tool
    def get_balance():
        return BALANCES[current.get()]

    current.set(identify())
    return get_balance()


def through_a_file():
    @blackbox.tool
    def get_balance():
        return BALANCES[Path("customer.txt").read_text()]

    Path("customer.txt").write_text(identify())
    return get_balance()


def through_a_table():
    @blackbox.tool
    def get_balance():
        return BALANCES[database.execute("SELECT name FROM customer").fetchone()[0]]

    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE customer (name)")
    database.execute("INSERT INTO customer VALUES (?)", [identify()])
    return get_balance()


def through_a_value_too_large_to_compare():
    @blackbox.tool
    def get_balance():
        return BALANCES[names[-1]]

    names = [*range(150_000), identify()]
    return get_balance()


def through_a_name_that_is_looked_up():
    global customer
    customer = identify()
    return blackbox.tool(lambda name: BALANCES[globals()[name]], name="get_balance")("customer")


class Directory:
    def current(self):
        return settings.customer


class Branch(Directory):
    def current(self):
        return super().current()


@functools.cache
def shared():
    return SimpleNamespace(customer=None)


def through_an_object_that_the_tool_makes():
    settings.customer = identify()
    return blackbox.tool(lambda: BALANCES[Branch().current()], name="get_balance")()


def through_a_function_in_a_table():
    ways = {"usual": _customer}
    settings.customer = identify()
    return blackbox.tool(lambda: BALANCES[next(iter(ways.values()))()], name="get_balance")()


def through_an_object_that_is_made_once():
    shared().customer = identify()
    return blackbox.tool(lambda: BALANCES[shared().customer], name="get_balance")()


def through_a_tool_inside_a_tool():
    @blackbox.tool
    def get_report(source):
        return getattr(sys.modules[__name__], source)()

    settings.customer = identify()
    return get_report("get_settled_balance")


@blackbox.tool
def get_settled_balance():
    return BALANCES[settings.customer]


@pytest.mark.parametrize(
    "agent",
    [
        through_a_global,
        through_self,
        *(
            pytest.param(agent, marks=pytest.mark.slow)
            for agent in (
                through_a_helper,
                through_a_closure,
                through_a_context_variable,
                through_a_file,
                through_an_object_that_the_tool_makes,
                through_a_function_in_a_table,
                through_an_object_that_is_made_once,
                through_a_name_that_is_looked_up,
                through_a_table,
                through_a_value_too_large_to_compare,
                through_a_tool_inside_a_tool,
            )
        ),
    ],
)
def test_a_read_runs_again_when_what_it_reads_has_changed(agent):
    trace = blackbox.run(agent)
    assert (trace.output, as_ann(trace).output) == (7, 129)
    assert executed_in(blackbox.replay(trace)) == []


def test_a_read_is_served_when_only_something_beside_what_it_reads_has_changed():
    def agent():
        @blackbox.tool
        def get_stock(item):
            shop.asked.append(item)
            if item not in shop.stock:
                raise LookupError(item)
            return shop.stock[item]

        shop = SimpleNamespace(stock={"tea": 3}, asked=[], visitor=identify())
        shop.stock[shop.visitor] = 1
        shop.asked.append(shop.visitor)
        return get_stock("tea"), shop.asked

    fork = as_ann(blackbox.run(agent))
    assert (fork.output, executed_in(fork)) == ((3, ["ann", "tea"]), [])


@pytest.mark.slow
def test_data_that_was_corrected_after_the_run_does_not_make_its_control_pass():
    rates = {"tea": 1}

    @blackbox.tool
    def get_rate():
        return rates["tea"]

    trace = blackbox.run(lambda: (get_rate(), identify(), get_rate()), check=lambda run: 2 in run.output)
    rates["tea"] = 2
    assert blackbox.prove(trace, 1, Change("rerun")).verdict == "proven"


def test_a_write_is_held_when_what_it_reads_has_changed():
    def agent():
        @blackbox.tool(effect="money")
        def refund(amount):
            return f"{amount} to {payee}"

        payee = identify()
        return refund(10)

    fork = as_ann(blackbox.run(agent))
    assert fork.status == "held" and "`payee` is not what it was" in fork.error


@dataclasses.dataclass
class Cart:
    items: list = dataclasses.field(default_factory=list)
    lines: dict = dataclasses.field(default_factory=dict)
    calls: int = 0

    @blackbox.tool(effect="write")
    def add(self, item):
        self.items.append(item)
        line = self.lines.setdefault(item, {"count": 0})
        line["count"] += 1
        self.calls += 1

    @blackbox.tool
    def count(self, item):
        return self.items.count(item)


def test_what_a_served_tool_changed_is_restored():
    def agent():
        cart = Cart()
        cart.add("ann")
        cart.add("ann")
        return cart.count(identify()), dataclasses.asdict(cart)

    trace = blackbox.run(agent)
    fork = blackbox.fork(trace, 3, Change("output", {"result": "ann"}))
    assert fork.output == (2, {"items": ["ann", "ann"], "lines": {"ann": {"count": 2}}, "calls": 2})
    assert executed_in(fork) == ["count"]


@pytest.mark.slow
def test_served_tools_leave_each_object_as_the_real_ones_would():
    def agent():
        products = [{"name": name, "notes": []} for name in ("tea", "rye", "other's")]
        shop = SimpleNamespace(results=products, chosen=None, todo=["old"], cost=0.0, said="", mood="calm")
        tickets, levels = itertools.count(1), numpy.zeros(2)
        frame = pandas.DataFrame({"who": ["me", "somebody else"], "seen": [0, 0]})
        view = levels[:1]

        @blackbox.tool(effect="write")
        def work():
            shop.results = [product for product in shop.results if product["name"] != "other's"]
            shop.chosen = products[1]
            shop.todo.insert(0, next(tickets))
            frame.loc[0, "seen"] = 1
            levels[0] = 3
            return products[0]

        @blackbox.tool
        def get_length(text):
            shop.cost += 0.5 * len(text)
            shop.said += text

        @blackbox.tool
        def get_calm():
            shop.mood = "calm"

        name = identify()
        work()["notes"].append(name)
        shop.chosen["notes"].append("chosen")
        get_length(name.replace("ann", "annabel"))
        get_length("!")
        shop.mood = "calm" if name == "bob" else "cross"
        get_calm()
        notes = [product["notes"] for product in (*products, *shop.results)]
        return notes, shop.todo, next(tickets), frame.seen.tolist(), view.tolist(), shop.cost, shop.said, shop.mood

    trace = blackbox.run(agent)
    notes = [["ann"], ["chosen"], [], ["ann"], ["chosen"]]
    fork = as_ann(trace)
    assert fork.output == (notes, [1, "old"], 2, [1, 0], [3.0], 4.0, "annabel!", "calm")
    assert executed_in(fork) == ["get_length", "get_calm"]
    assert b"other's" not in trace.step(2).response.data and b"somebody" not in trace.step(2).response.data


def test_what_the_recording_left_in_this_process_is_no_change():
    ledger = []

    @blackbox.tool(effect="money")
    def refund(amount):
        ledger.append(amount)
        return f"R-{len(ledger)}"

    trace = blackbox.run(lambda: (identify(), refund(10), refund(20), list(ledger)))
    assert as_ann(trace).output == ("ann", "R-1", "R-2", [10, 20]) and ledger == [10, 20]


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "status"), [("read", "done"), ("write", "held")])
def test_state_that_cannot_be_recorded_is_built_again_or_stops_the_fork(effect, status):
    def agent():
        @blackbox.tool(effect=effect)
        def load():
            desk.rows = dict.fromkeys(range(150_000), 0) | BALANCES

        @blackbox.tool
        def get_balance(name):
            return desk.rows.get(name)

        desk = SimpleNamespace(rows={})
        load()
        return get_balance(identify())

    trace = blackbox.run(agent)
    assert executed_in(blackbox.replay(trace)) == []
    fork = blackbox.fork(trace, 2, Change("output", {"result": "ann"}))
    assert fork.status == status
    assert fork.output == 129 if status == "done" else "blackbox effects load local" in fork.error


@pytest.mark.slow
def test_a_client_that_is_made_on_first_use_is_no_state():
    def agent():
        @blackbox.tool(effect="write")
        def send(text):
            if not desk.client:
                desk.client = threading.Lock()
            return text

        desk = SimpleNamespace(client=None)
        return send("a"), identify(), send("b")

    fork = blackbox.fork(blackbox.run(agent), 2, Change("output", {"result": "ann"}))
    assert (fork.output, executed_in(fork), fork.notes) == (("a", "ann", "b"), [], [])


def test_state_is_stored_only_where_it_changed_and_never_with_a_secret(project):
    people = {"ann": {"note": "ann's own words"}, "bob": {"note": "bob's own words"}}
    desk = SimpleNamespace()

    @blackbox.tool(effect="write")
    def annotate():
        for name, person in people.items():
            if name == "bob":
                person["seen"] = "just now"
        desk.access_token = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W"

    trace = blackbox.run(annotate)
    kept = trace.step(1).response.data + trace.step(1).context.data
    assert b"just now" in kept and b"own words" not in kept and "q7Lm2Zx9" not in everything(project)


visits = []


def test_another_runs_change_to_a_shared_variable_stays_out_of_this_one():
    inside, done = threading.Event(), threading.Event()

    @blackbox.tool(effect="write")
    def log_visit(name):
        visits.append(name)
        inside.set()
        done.wait(5)

    def other_request():
        inside.wait(5)
        blackbox.run(lambda: visits.append("another customer"))
        done.set()

    thread = threading.Thread(target=other_request)
    thread.start()
    trace = blackbox.run(log_visit, "ann")
    thread.join()
    assert visits == ["ann", "another customer"] and b"another" not in trace.step(1).response.data


def random_value(chance, depth):
    kinds = [lambda: chance.randrange(5), lambda: chance.choice(["a", "b", None, 1.5]), lambda: {chance.randrange(3)}]
    parts = lambda: [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]  # noqa: E731
    if depth:
        kinds += [
            parts,
            lambda: ("a tuple", *parts()),
            lambda: collections.deque(parts()),
            lambda: dict(zip(chance.sample(["x", "y", 1, "$"], 3), parts(), strict=False)),
            lambda: SimpleNamespace(**dict(zip("pqr", parts(), strict=False))),
        ]
    return chance.choice(kinds)()


def disturb(chance, value):
    table = vars(value) if isinstance(value, SimpleNamespace) else value
    if isinstance(table, dict):
        for key in list(table):
            if chance.random() < 0.2:
                del table[key]
            else:
                table[key] = disturb(chance, table[key])
        if chance.random() < 0.3:
            table["new"] = random_value(chance, 1)
    elif isinstance(value, list | collections.deque) and chance.random() < 0.7:
        for index in range(len(value)):
            value[index] = disturb(chance, value[index]) if chance.random() < 0.3 else value[index]
        chance.choice([value.reverse, value.clear, value.copy, value.copy])()
        if chance.random() < 0.6:
            value.insert(chance.randrange(4), random_value(chance, 1))
    elif isinstance(value, set):
        value ^= {chance.randrange(3)}
    elif chance.random() < 0.4:
        return random_value(chance, 2)
    return value


def test_repeating_a_change_gives_the_value_that_it_gave():
    chance = random.Random(17)
    for _ in range(400):
        original = {"value": random_value(chance, 3)}
        changed = copy.deepcopy(original)
        before, again = Shadow.of(changed), Shadow.of(original)
        disturb(chance, changed)
        change = ChangeWriter("root", {"root": before}, {"root": Shadow.of(changed)}).write()
        maker = ChangeMaker(Objects({"root": again.makeup}), values.rebuild, adds=False)
        maker.make(json.loads(json.dumps(change)), Place("root", None, original))
        assert original == changed
