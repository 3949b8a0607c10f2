"""pandas' frames, series, indexes, arrays and scalars as plain parts.

`value` holds the labels and the cells, which a person reads and a fork changes. `exact` holds only their types, so it
still fits when a fork has added a row.
"""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

Parts = dict[str, Any]
EXACT = "exact"
_SCALARS = ("Timestamp", "Timedelta", "Period", "Interval", "NAType", "NaTType")


def split(value: Any) -> tuple[str, Parts] | None:
    pandas = importlib.import_module("pandas")  # it is loaded, since this is one of its values
    name = type(value).__name__
    if name in _SCALARS:
        return f"pandas.{name}", _split_scalar(name, value)
    if name == "DataFrame":
        return "pandas.DataFrame", _split_frame(pandas, value)
    if name == "Series":
        return "pandas.Series", {"value": value.to_frame("value"), "name": value.name}
    if isinstance(value, pandas.Index):
        parts = {"value": _cells(pandas, value), "names": list(value.names), EXACT: _describe_index(pandas, value)}
        return "pandas.Index", parts
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        dtype = value.dtype.numpy_dtype if name == "NumpyExtensionArray" else value.dtype
        return "pandas.array", {"value": _cells(pandas, value), EXACT: _describe(pandas, dtype)}
    if isinstance(value, pandas.api.extensions.ExtensionDtype):
        return "pandas.dtype", {"value": str(value), EXACT: _describe(pandas, value)}
    if isinstance(value, pandas.offsets.BaseOffset) and type(value) is not pandas.DateOffset:
        is_named = pandas.tseries.frequencies.to_offset(value.freqstr) == value
        return ("pandas.offset", {"value": value.freqstr}) if is_named else None
    return None


def _split_scalar(name: str, value: Any) -> Parts:
    if name == "Timestamp":
        return {"value": value.isoformat(), EXACT: [value.unit, _name_of_zone(value.tz)]}
    if name == "Timedelta":
        return {"value": str(value), EXACT: value.unit}
    if name == "Period":
        return {"value": str(value), EXACT: value.freqstr}
    if name == "Interval":
        return {"value": str(value), EXACT: [value.left, value.right, value.closed]}
    return {"value": None}


def _name_of_zone(zone: Any) -> str | None:
    """Return the name of a zone that is more than an offset."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _split_frame(pandas: Any, frame: Any) -> Parts:
    columns = [_cells(pandas, column) for _, column in frame.items()]
    table = {
        "index": _cells(pandas, frame.index),
        "columns": _cells(pandas, frame.columns),
        "data": [[column[row] for column in columns] for row in range(len(frame))],
        "index_names": list(frame.index.names),
        "column_names": list(frame.columns.names),
    }
    exact = {
        "dtypes": [_describe(pandas, dtype) for dtype in frame.dtypes],
        "index": _describe_index(pandas, frame.index),
        "columns": _describe_index(pandas, frame.columns),
        "attrs": frame.attrs,
    }
    return {"value": table, "dtypes": [str(dtype) for dtype in frame.dtypes], EXACT: exact}


def _cells(pandas: Any, items: Any) -> list[Any]:
    if str(items.dtype) == "object":
        return list(items)
    return [None if cell is pandas.NA else cell for cell in items.astype(object).tolist()]


def _describe(pandas: Any, dtype: Any) -> Any:
    """Return a dtype as its name, or as its parts where the name does not say all."""
    if isinstance(dtype, pandas.CategoricalDtype):
        return {"categories": dtype.categories, "ordered": dtype.ordered}
    if isinstance(dtype, pandas.StringDtype):
        return {"storage": dtype.storage, "has_na": dtype.na_value is pandas.NA}
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return {"example": pandas.Timestamp(0, tz=dtype.tz).as_unit(dtype.unit)}
    if isinstance(dtype, pandas.IntervalDtype):
        return {"bounds": _describe(pandas, dtype.subtype), "closed": dtype.closed}
    if isinstance(dtype, pandas.SparseDtype):
        return {"dense": str(dtype.subtype), "fill": dtype.fill_value}
    if isinstance(dtype, pandas.ArrowDtype):
        schema = importlib.import_module("pyarrow").schema([("", dtype.pyarrow_dtype)])
        return {"arrow": schema.serialize().to_pybytes().hex()}
    if pandas.api.types.pandas_dtype(str(dtype)) != dtype:
        raise ValueError(f"the dtype {dtype} cannot be made from its name")
    return str(dtype)


def _describe_index(pandas: Any, index: Any) -> Parts:
    if isinstance(index, pandas.MultiIndex):
        return {"levels": list(index.levels)}
    if isinstance(index, pandas.RangeIndex):
        return {"range": range(index.start, index.stop, index.step)}
    described = {"dtype": _describe(pandas, index.dtype)}
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) and index.freq:
        described["freq"] = index.freqstr
    return described


def join(name: str, parts: Parts) -> Any:
    pandas, value = importlib.import_module("pandas"), parts["value"]
    if name in _SCALARS:
        return _join_scalar(pandas, name, value, parts.get(EXACT))
    if name == "Series":
        series = value["value"]
        series.name = parts["name"]
        return series
    if name == "DataFrame":
        return _join_frame(pandas, value, parts)
    if name == "Index":
        return _index(pandas, value, parts["names"], parts[EXACT])
    if name == "array":
        return _column(pandas, value, parts[EXACT]).array
    if name == "dtype":
        return _dtype(pandas, parts[EXACT])
    if name == "offset":
        return pandas.tseries.frequencies.to_offset(value)
    raise ValueError(f"unknown form pandas.{name}")


def _join_scalar(pandas: Any, name: str, value: Any, exact: Any) -> Any:
    if name == "Timestamp":
        moment = pandas.Timestamp(value)
        unit, zone = exact or (moment.unit, None)
        return (moment.tz_convert(zone) if zone and moment.tz else moment).as_unit(unit)
    if name == "Timedelta":
        return pandas.Timedelta(value).as_unit(exact)
    if name == "Period":
        return pandas.Period(value, freq=exact)
    if name == "Interval":
        return pandas.Interval(*exact)
    return pandas.NA if name == "NAType" else pandas.NaT


def _join_frame(pandas: Any, table: Parts, parts: Parts) -> Any:
    exact = parts.get(EXACT) or {"dtypes": parts["dtypes"], "index": {}, "columns": {}, "attrs": {}}
    rows, labels = table["data"], table["columns"]
    # A fork may have added a column, whose dtype is left to pandas.
    dtypes = [*exact["dtypes"], *[None] * len(labels)]
    columns = {place: _column(pandas, [row[place] for row in rows], dtypes[place]) for place in range(len(labels))}
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(rows)))
    if "range" not in exact["index"] or len(table["index"]) == len(rows):
        frame.index = _index(pandas, table["index"], table["index_names"], exact["index"])
    frame.columns = _index(pandas, labels, table["column_names"], exact["columns"])
    frame.attrs = exact["attrs"]
    return frame


def _column(pandas: Any, cells: list[Any], described: Any) -> Any:
    """Return the cells as a series of this dtype."""
    objects = importlib.import_module("numpy").fromiter(cells, object, len(cells))
    if described is None:
        return pandas.Series(cells)
    dtype = _dtype(pandas, described)
    if isinstance(dtype, pandas.CategoricalDtype) and dtype.categories is not None:
        return pandas.Series(objects, dtype=object).astype(dtype)
    return pandas.Series(objects if dtype == "object" else cells, dtype=dtype)


def _dtype(pandas: Any, described: Any) -> Any:
    if isinstance(described, str):
        return pandas.api.types.pandas_dtype(described)
    if "categories" in described:
        return pandas.CategoricalDtype(described["categories"], described["ordered"])
    if "storage" in described:
        options = {} if described["has_na"] else {"na_value": float("nan")}
        return pandas.StringDtype(described["storage"], **options)
    if "example" in described:
        return pandas.DatetimeTZDtype(described["example"].unit, described["example"].tz)
    if "bounds" in described:
        return pandas.IntervalDtype(_dtype(pandas, described["bounds"]), described["closed"])
    if "dense" in described:
        return pandas.SparseDtype(described["dense"], described["fill"])
    arrow = importlib.import_module("pyarrow")
    return pandas.ArrowDtype(arrow.ipc.read_schema(arrow.py_buffer(bytes.fromhex(described["arrow"])))[0].type)


def _index(pandas: Any, labels: list[Any], names: list[Any], described: Parts) -> Any:
    if len(names) > 1 or "levels" in described:
        return _multi_index(pandas, labels, names, described.get("levels"))
    if "range" in described and labels == list(described["range"]):
        return pandas.RangeIndex.from_range(described["range"], name=names[0])
    column = _column(pandas, labels, described.get("dtype"))
    index = pandas.Index(column, dtype=column.dtype, tupleize_cols=False)
    index.name = names[0]
    if "freq" in described:
        with contextlib.suppress(ValueError):  # a fork has changed the labels
            index.freq = described["freq"]
    return index


def _multi_index(pandas: Any, labels: list[Any], names: list[Any], levels: list[Any] | None) -> Any:
    by_level = [[label[place] for label in labels] for place in range(len(names))]
    if levels:
        columns = [_column(pandas, cells, "object") for cells in by_level]
        codes = [level.get_indexer(column) for level, column in zip(levels, columns, strict=True)]
        if all(column[found < 0].isna().all() for column, found in zip(columns, codes, strict=True)):
            return pandas.MultiIndex(levels, codes, names=names)
    return pandas.MultiIndex.from_arrays(by_level, names=names)
