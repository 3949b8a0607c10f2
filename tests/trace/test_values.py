"""What tools take, return and raise comes back the same."""

import asyncio
import collections
import contextlib
import dataclasses
import datetime as dt
import enum
import functools
import inspect
import ipaddress
import json
import math
import pathlib
import sqlite3
import subprocess
import urllib.error
import uuid
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import httpx
import numpy
import pandas
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blackbox
from blackbox import Change
from support.agents import result
from support.witness import Witness


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int
    tags: tuple = ()


class Order(pydantic.BaseModel, extra="allow"):
    id: str = pydantic.Field(alias="orderId")
    total: Decimal
    colour: Colour = Colour.RED
    where: Point | None = None


class Pair(NamedTuple):
    left: int
    right: str


class Plain:
    def __init__(self, size):
        self.size = size

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __repr__(self):
        return f"Plain({self.size})"


class Tagged(str):
    pass


ORDER = Order(orderId="A-17", total=Decimal("1.10"), where=Point(1), note="extra")
VALUES = [
    None,
    (1, ("a", [2.5])),
    {3, 1, 2},
    frozenset({"a"}),
    b"\x00\xff",
    "é ☃ \ud800 \x00",
    bytearray(b"text"),
    dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    dt.datetime(2026, 1, 2, 3, 4, 5, 6),
    [dt.date(2026, 1, 2), dt.time(3, 4), dt.timedelta(-1, 5, 7)],
    Decimal("1.10"),
    [Colour.RED, Level.LOW],
    [math.inf, -0.0, 1.0, 10**30, 10**400, 2 + 3j, Fraction(1, 3)],
    {"z": 1, "a": 2},
    {1: "a", (2, 3): "b", None: "c"},
    {"$": "tuple", "value": [1]},
    Point(1, ("a",)),
    ORDER,
    Pair(1, "b"),
    Plain(3),
    Tagged("x"),
    SimpleNamespace(a=1),
    [uuid.UUID(int=5), pathlib.Path("a/b"), range(1, 9, 2)],
    [collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), collections.Counter("aab")],
    collections.deque([1], 5),
    numpy.float32(1.5),
]


def served(value, **options):
    calls = Witness()
    get = blackbox.tool(lambda: calls.append(1) or value, name="get")
    trace = blackbox.run(get)
    again = blackbox.replay(trace.id, **options)
    assert trace.output is value and calls == [1]
    json.dumps(blackbox.load(trace.id).to_json(), allow_nan=False)
    return again.output


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_same_type_and_value(value):
    got = served(value)
    assert (type(got), got, repr(got)) == (type(value), value, repr(value))


def test_nan_arrays_and_frames():
    assert math.isnan(served(math.nan))
    array = served(numpy.arange(6, dtype="int16").reshape(2, 3))
    assert (array.dtype, array.tolist()) == ("int16", [[0, 1, 2], [3, 4, 5]])
    frame = pandas.DataFrame(
        {"a": [1, 2], "b": ["x", None], "c": pandas.to_datetime(["2026-01-01", None])}, index=[5, 6]
    )
    pandas.testing.assert_frame_equal(served(frame), frame)
    pandas.testing.assert_series_equal(served(frame["a"]), frame["a"])


LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.datetimes()
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES, inner)))
def test_any_nesting_of_plain_values(value):
    assert repr(served(value, sandbox=False)) == repr(value)  # a hundred forks would take seconds


def test_a_class_defined_inside_a_function():
    @dataclasses.dataclass
    class Local:
        n: int

    assert served(Local(1)) == Local(1)


def test_json_given_for_a_typed_result_takes_its_type():
    trace = blackbox.run(blackbox.tool(lambda: ORDER, name="get"))
    got = blackbox.fork(trace, 1, result({"total": 2.5, "colour": "blue", "where": {"x": 9}})).output
    assert (type(got), got.id, got.total, got.colour, got.where) == (
        Order,
        "A-17",
        Decimal("2.5"),
        Colour.BLUE,
        Point(9),
    )


class OutOfStock(LookupError):
    def __init__(self, item, *, left):
        super().__init__(f"{item}: {left} left")
        self.left = left


def caught(function):
    try:
        function()
    except Exception as error:
        return error


ERRORS = [
    (OutOfStock("pen", left=2), "left"),
    (KeyError("a"), "args"),
    (caught(lambda: open("/no/such/file")), "filename"),  # noqa: SIM115
    (caught(lambda: json.loads("{oops")), "pos"),
    (caught(lambda: b"\xff".decode()), "start"),
    (caught(lambda: Order(total="x")), "title"),
    (subprocess.CalledProcessError(2, ["ls"], b"out"), "output"),
    (urllib.error.HTTPError("http://127.0.0.1/", 404, "Not Found", {}, None), "code"),
    (ExceptionGroup("several", [ValueError("a")]), "message"),
]


@pytest.mark.parametrize(("error", "attribute"), ERRORS, ids=lambda value: type(value).__name__)
def test_same_exception_and_branch(error, attribute):
    @blackbox.tool
    def get():
        raise error

    seen = Witness()

    def agent():
        got = caught(get)
        seen.append((got is error, type(got) is type(error), str(got), getattr(got, attribute)))

    trace = blackbox.run(agent)
    blackbox.replay(trace.id)
    assert seen == [(is_itself, True, str(error), getattr(error, attribute)) for is_itself in (True, False)]
    assert trace.step(1).output == {"error": trace.step(1).error} == {"error": f"{type(error).__name__}: {error}"}


def test_an_http_error_keeps_its_response(replays):
    @blackbox.tool
    def get():
        httpx.Response(404, json={"why": "gone"}, request=httpx.Request("GET", "http://127.0.0.1/")).raise_for_status()

    trace = blackbox.run(lambda: (caught(get).response.status_code, caught(get).response.json()))
    assert replays(trace).output == (404, {"why": "gone"})


@pytest.mark.parametrize(
    ("text", "cls", "message"),
    [
        ("it broke", blackbox.ToolError, "it broke"),
        ("TimeoutError: slow", TimeoutError, "slow"),
        ("", blackbox.ToolError, ""),
    ],
)
def test_a_tool_can_be_made_to_fail(text, cls, message, replays):
    get = blackbox.tool(lambda: 1, name="get")
    child = blackbox.fork(blackbox.run(lambda: caught(get)), 1, Change("output", {"error": text}))
    assert (type(child.output), str(child.output), child.step(1).output) == (cls, message, {"error": text})
    replays(child)


def test_an_open_file_is_not_replayable(project):
    (project / "a.txt").write_text("hello")
    opener = blackbox.tool(lambda: open("a.txt"), name="read_file")  # noqa: SIM115
    count = blackbox.tool(len, name="count")

    def agent():
        with opener() as file:
            return count(file.read())

    trace = blackbox.run(agent)
    assert (trace.output, trace.step(1).replayable, trace.step(2).replayable) == (5, False, True)
    with pytest.raises(blackbox.Divergence, match="TextIOWrapper"):
        blackbox.replay(trace)
    assert [step.source for step in blackbox.fork(trace, 2, result(9)).steps] == ["live", "changed"]


def test_awkward_values_never_break_the_run():
    class Hostile:
        __slots__ = ("unset",)

        def __repr__(self):
            raise RuntimeError

    loop, deep = [], []
    loop.append(loop)
    for _ in range(5000):
        deep = [deep]
    echo = blackbox.tool(lambda value: value, name="get")
    for value in (loop, deep, Hostile(), iter([1]), lambda: 1, object(), {object(): 1}, int):
        trace = blackbox.run(echo, value)
        assert trace.output is value and blackbox.load(trace.id).to_json()["status"] == "done"


def test_the_recording_is_a_snapshot_and_edits_to_arguments_come_back(replays):
    @blackbox.tool
    def get_cart(cart, seen, point):
        cart["items"].append("pen")
        seen.add(1)
        point.size += 1
        return {"total": 1}

    def agent(cart):
        items, seen, point = cart["items"], set(), Plain(0)
        get_cart(cart, seen, point)["total"] = 99
        items.append("mine")
        return cart, seen, point.size

    trace = blackbox.run(agent, {"items": []})
    assert (trace.step(1).input["cart"], trace.step(1).output) == ({"items": []}, {"result": {"total": 1}})
    assert replays(trace, times=2).output == trace.output == ({"items": ["pen", "mine"]}, {1}, 1)


def test_every_kind_of_function_stays_what_it_was(replays):
    executed = Witness()

    def passes_on(function):
        return functools.wraps(function)(lambda *args: function(*args))

    class Shop:
        @blackbox.tool
        def get_method(self, n, *more, unit="kg", **extra):
            """Kept."""
            return executed.append(n) or n

        @blackbox.tool
        @classmethod
        def get_class(cls, n):
            return executed.append(n) or n

        @blackbox.tool
        def get_rows(self, n):
            executed.append(n)
            yield (yield n)
            return "end"

        @blackbox.tool
        async def get_pages(self, n):
            executed.append(n)
            yield n
            raise OutOfStock("page", left=0)

        @blackbox.tool
        @passes_on
        async def get_later(self, n):
            return executed.append(n) or n

    async def agent():
        shop = Shop()
        got = [shop.get_method(1, 2, x=3), Shop.get_class(2), await shop.get_later(3)]
        rows = shop.get_rows(4)
        got += [next(rows), rows.send("sent"), caught(lambda: next(rows)).value, next(shop.get_rows(5))]
        try:
            async for page in shop.get_pages(6):
                got.append(page)
        except OutOfStock:
            return got

    trace = blackbox.run(agent)
    assert trace.output == [1, 2, 3, 4, "sent", "end", 5, 6]
    assert trace.step(1).input == {"n": 1, "more": (2,), "unit": "kg", "x": 3}
    assert (trace.step(4).output, trace.step(5).partial) == ({"result": [4, "sent"]}, True)
    replays(trace)
    assert executed == [1, 2, 3, 4, 5, 6]
    assert blackbox.fork(trace, 6, result([7, 8])).output is None
    assert asyncio.run(agent()) == trace.output
    assert inspect.isgeneratorfunction(Shop.get_rows) and inspect.isasyncgenfunction(Shop.get_pages)
    assert Shop.get_method.__doc__ == "Kept." and "unit" in inspect.signature(Shop.get_method).parameters


def test_arguments_that_a_model_made_up_are_a_step_that_can_be_repaired(replays):
    @blackbox.tool
    def get_weather(city):
        return city

    trace = blackbox.run(lambda: get_weather(town="Pune"))
    assert trace.step(1).input == {"town": "Pune"} and "TypeError" in trace.error
    replays(trace)
    child = blackbox.fork(trace, 1, Change("args", {"city": "Pune"}))
    assert (child.output, child.passed) == ("Pune", True)


class Site(pydantic.BaseModel):
    url: pydantic.HttpUrl
    address: ipaddress.IPv4Address


T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


def row():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("""SELECT 1 AS n, 'x' AS "a""b" """).fetchone()


@pytest.mark.parametrize(
    "make",
    [lambda: Site(url="http://a.example/b", address="127.0.0.1"), lambda: Page[int](items=[1]), row, {"a": 1}.items],
)
def test_more_library_values_replay(make):
    trace = blackbox.run(blackbox.tool(make, name="get"))
    again = blackbox.replay(trace.id).output
    assert (type(again), again) == (type(trace.output), trace.output)


def test_a_field_that_a_record_lacks_is_refused():
    trace = blackbox.run(blackbox.tool(lambda: Page[int](items=[1]), name="get"))
    with pytest.raises(blackbox.UsageError, match="no field `itmes`"):
        blackbox.fork(trace, 1, result({"itmes": []}))
