"""numpy's arrays, scalars and dtypes as plain parts. `value` holds the items as a person would write them."""

from __future__ import annotations

import importlib
from typing import Any

Parts = dict[str, Any]
_PLAIN_KINDS = "biufcUSOT"


def split(value: Any) -> tuple[str, Parts] | None:
    numpy = importlib.import_module("numpy")  # it is loaded, since this is one of its values
    if isinstance(value, numpy.dtype):
        return "numpy.dtype", {"value": str(value), "dtype": _describe(value)}
    if type(value).__name__ == "MaskedConstant":
        return "numpy.masked", {"value": None}
    if isinstance(value, numpy.generic):
        return "numpy.scalar", {"value": _items(numpy, numpy.asarray(value)), "dtype": _describe(value.dtype)}
    name = type(value).__name__
    if name not in ("ndarray", "matrix", "recarray", "MaskedArray"):
        return None
    parts = {"value": _items(numpy, numpy.asarray(value)), "dtype": _describe(value.dtype), "shape": list(value.shape)}
    if name == "MaskedArray":
        parts |= {"mask": numpy.ma.getmask(value), "fill": value.fill_value}
    return f"numpy.{name}", parts


def _describe(dtype: Any) -> Any:
    if dtype.names:
        return [[name, _describe(dtype[name].base), list(dtype[name].shape)] for name in dtype.names]
    if dtype.kind == "T" and hasattr(dtype, "na_object"):
        raise ValueError("a text array with a missing value of its own")
    return "T" if dtype.kind == "T" else dtype.str


def _items(numpy: Any, array: Any) -> Any:
    kind = array.dtype.kind
    if array.dtype.names:
        return {name: _items(numpy, array[name]) for name in array.dtype.names}
    if kind == "M" or (kind in "fc" and array.dtype.char in "gG"):  # Python has no type that is fine enough for these
        return array.astype(str).tolist()
    if kind == "m":
        return numpy.where(numpy.isnat(array), None, array.astype("int64")).tolist()
    if kind not in _PLAIN_KINDS + "V":
        raise ValueError(f"an array of {array.dtype}")
    return array.tolist()


def join(name: str, parts: Parts) -> Any:
    numpy = importlib.import_module("numpy")
    if name == "masked":
        return numpy.ma.masked
    dtype = _dtype(numpy, parts["dtype"])
    if name == "dtype":
        return dtype
    array = _array(numpy, parts["value"], dtype, len(parts.get("shape", ())))
    if name == "scalar":
        return array[()]
    if array.size == 0:  # nested lists do not show the lengths below an empty one
        array = array.reshape(parts["shape"] if 0 in parts["shape"] else array.shape)
    if name == "MaskedArray":
        mask = parts["mask"] if parts["mask"].shape else numpy.ma.nomask
        return numpy.ma.MaskedArray(array, mask, fill_value=parts["fill"])
    if name in ("matrix", "recarray"):
        return array.view(getattr(numpy, name))
    return array


def _dtype(numpy: Any, described: Any) -> Any:
    if isinstance(described, str):
        return numpy.dtype(described)
    return numpy.dtype([(name, _dtype(numpy, inner), tuple(shape)) for name, inner, shape in described])


def _array(numpy: Any, items: Any, dtype: Any, dimensions: int) -> Any:
    if dtype.names:
        fields = {
            name: _array(numpy, items[name], dtype[name].base, dimensions + dtype[name].ndim) for name in dtype.names
        }
        array = numpy.empty(fields[dtype.names[0]].shape[:dimensions], dtype)
        for name, field in fields.items():
            array[name] = field
        return array
    if dtype.kind != "O":
        return numpy.array(items, dtype=dtype)
    # An item may be a list itself, which numpy would take for one more dimension.
    shape, flat = [], [items]
    for _ in range(dimensions):
        shape.append(len(flat[0]) if flat else 0)
        flat = [item for row in flat for item in row]
    return numpy.fromiter(flat, dtype, len(flat)).reshape(shape)
