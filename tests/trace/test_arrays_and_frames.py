"""numpy's and pandas' values, and subclasses of the calendar's, come back as they were."""

import datetime as dt
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import blackbox
from blackbox import Change
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.content import Blob, Request

DAYS = pd.to_datetime(["2024-01-01", None, "2024-07-03 10:00:00.000000001"], format="ISO8601")
COLUMNS = {
    "numbers": pd.Series([1, 2, 2**63], dtype="uint64"),
    "small": pd.Series([0.1, np.nan, np.inf], dtype="float32"),
    "nullable": pd.Series([1, None, 2**62 + 1], dtype="Int64"),
    "flags": pd.Series([True, None, False], dtype="boolean"),
    "text": pd.Series(["a", None, "1"]),
    "strings": pd.Series(["a", None, "1"], dtype="string[python]"),
    "objects": pd.Series([[1, 2], pd.NA, np.float32(1.5)], dtype=object),
    "words": pd.Series(["a", None, "b"], dtype=object),
    "days": pd.Series(DAYS),
    "seconds": pd.Series(DAYS).dt.as_unit("s"),
    "zoned": pd.Series(DAYS).dt.tz_localize("Europe/Oslo"),
    "offset": pd.Series(DAYS).dt.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
    "durations": pd.Series(DAYS[0] - DAYS),
    "months": pd.Series(DAYS.to_period("M")),
    "weeks": pd.Series(DAYS.to_period("W")),
    "quarters": pd.Series(DAYS.to_period("Q-MAR")),
    "bins": pd.Series(pd.cut([1, 9, 4], [0, 2, 5, 7])),
    "intervals": pd.Series(pd.interval_range(DAYS[0], periods=3, closed="left")),
    "ranks": pd.Series(pd.Categorical(["low", None, "high"], ["low", "unused", "high"], ordered=True)),
    "sparse": pd.Series(pd.arrays.SparseArray([0, 1, 0])),
    "arrow": pd.Series([Decimal("1.50"), None, Decimal(2)], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "complex": pd.Series([1j, 2, 3]),
}
FRAME = pd.DataFrame(COLUMNS)
SALES = pd.DataFrame({"city": ["Pune", "Oslo", "Pune"], "total": [1.5, 4, 2], "day": DAYS.fillna(DAYS[0])})


def back(value):
    tree, opaque = values.snapshot(value)
    assert not opaque
    rebuilt = values.rebuild(json.loads(json.dumps(tree)))
    assert type(rebuilt) is type(value) and repr(rebuilt) == repr(value) and values.encode(rebuilt) == tree
    return rebuilt


@pytest.mark.parametrize("name", COLUMNS)
def test_each_dtype_comes_back_as_a_column_an_array_an_index_and_its_cells(name):
    column = FRAME[name]
    pd.testing.assert_series_equal(back(column), column, check_index_type=True, check_exact=True)
    pd.testing.assert_extension_array_equal(back(column.array), column.array)
    pd.testing.assert_index_equal(back(pd.Index(column)), pd.Index(column), exact=True)
    assert back(column.dtype) == column.dtype
    for value in (column[:0], column.to_numpy(), *column):
        back(value)


def test_frames_keep_their_indexes():
    by_two = SALES.groupby(["city", SALES.day.dt.to_period("M")]).agg({"total": ["sum", "max"]})
    for frame in (
        FRAME,
        FRAME.dtypes.to_frame(),
        FRAME.set_index(["ranks", "zoned", "text"])[["numbers"]],
        by_two,
        by_two[1:].T,
        SALES.set_index("day").resample("MS").total.sum().to_frame(),
        SALES.describe(),
        SALES[["city", "city"]][::-1],
        SALES[[]],
        pd.DataFrame(),
    ):
        pd.testing.assert_frame_equal(back(frame), frame, check_index_type=True, check_column_type=True)


def test_arrays_keep_their_dtypes_and_shapes():
    ragged = np.empty(2, object)
    ragged[:] = [[1, 2], [3, 4]]
    records = np.array([(1, [0.5, 2], "2024-01-01")], [("n", "i2"), ("xy", "f4", 2), ("day", "M8[D]")])
    for value in (
        *(ragged, records, records[0], records.view(np.recarray), np.empty((0, 3)), np.array(5), np.ma.masked),
        *(np.array([1, "NaT"], "m8[ns]"), np.timedelta64(3, "D"), np.datetime64("NaT", "s"), np.datetime64("2024-05")),
        *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1.5]), np.longdouble(1) / 3, np.complex64(1j), np.str_("a")),
        np.array(["a", "bc"], "T"),
    ):
        assert back(value).dtype == value.dtype


class Deadline(dt.datetime):
    pass


class Day(dt.date):
    pass


class Span(dt.timedelta):
    pass


class Hour(dt.time):
    pass


def test_subclasses_of_the_calendars_classes_come_back():
    deadline = Deadline(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1)
    deadline.owner = "ann"
    for value in (deadline, Day(2024, 1, 2), Span(days=-1, microseconds=5), Hour(1, 2, tzinfo=dt.UTC)):
        assert back(value) == value
    assert back(deadline).owner == "ann" and values.plain(values.encode(deadline)) == "2024-10-27T02:30:00+01:00"


def test_a_frame_is_shown_as_a_table_and_a_fork_changes_its_cells(cli):
    query = blackbox.tool(lambda: SALES[:2], name="get_sales")
    trace = blackbox.run(lambda: str(query().set_index("day").total.resample("YS").sum().tolist()))
    shown = [line.split()[1:] for line in cli("show", trace.id).out.splitlines()]
    assert ["city", "total", "day"] in shown and ["1", "Oslo", "4", "2024-01-01"] in shown
    table = trace.step(1).plain_output["result"]
    table["data"].append(["Rome", 7, "2025-03-01T00:00:00"])
    assert blackbox.fork(trace, 1, Change("output", {"result": table})).output == "[5.5, 7.0]"


def test_what_an_earlier_release_stored_is_still_rebuilt_and_matched():
    frame = pd.DataFrame({"n": [1], "age": pd.to_timedelta(["1D"])})
    measure = blackbox.tool(lambda frame: len(frame), name="get_size")
    trace = blackbox.run(lambda: measure(frame))
    described = {"$": "opaque", "class": "pandas:Timedelta", "value": repr(frame.age[0])}
    table = {"index": [0], "columns": ["n", "age"], "data": [[1, described]], "index_names": [None]}
    old = {"$": "foreign", "form": "pandas.DataFrame", "value": table | {"column_names": [None]}}
    old["dtypes"] = [str(dtype) for dtype in frame.dtypes]
    trace.step(1).request = Request(Blob.of({"frame": old}))
    assert blackbox.replay(trace).output == 1
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda: measure(frame.assign(age=frame.age * 2)))
    old["value"]["data"] = [[1, None]]
    assert list(values.rebuild(old).dtypes) == list(frame.dtypes)


@pytest.mark.parametrize("secret", ["hunter2hunter2", "letmein"])
def test_a_cell_under_a_secrets_name_is_hidden(secret):
    users = pd.DataFrame({"user": pd.Series(["ann"], dtype="string"), "password": [secret]})
    tables = [
        *(users, users.T, users.iloc[0], users["password"], pd.Index(users["password"]), users.astype("category")),
        *(users.set_index("password"), users.set_index(["user", "password"]), pd.concat({"old": users}, axis=1)),
        *(users.to_records(), np.array([(secret.encode(), 1)], dtype=[("password", "S20"), ("age", "i4")])),
        {"password": pd.Series([secret])},
    ]
    for table in tables:
        clean = Redactor().redact(values.encode(table))
        assert f'"{secret}"' not in json.dumps(clean) and "<secret" in json.dumps(clean)
        assert type(values.rebuild(clean)) is type(table)
    get_users = blackbox.tool(lambda: users, name="get_users")
    trace = blackbox.run(lambda: get_users()["user"][0])
    assert "<secret" in str(blackbox.load(trace.id).steps[0].output) and blackbox.replay(trace).output == "ann"
