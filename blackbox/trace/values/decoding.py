"""From tagged JSON to a Python value."""

from __future__ import annotations

import collections
import contextlib
import enum
import types
from typing import Any, cast

from blackbox.trace.user_code import find_class
from blackbox.trace.values import foreign, scalars
from blackbox.trace.values.encoding import encode, is_record
from blackbox.trace.values.scalars import TAG
from blackbox.trace.values.views import plain

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Unrebuildable(Exception):
    """The value cannot be made again in this process."""


def rebuild(tree: Any) -> Any:
    """Return the value with its own types, for an agent that is being re-run. This may import their modules."""
    return _Decoder(exact=True).decode(tree)


def read(tree: Any) -> Any:
    """Return the value for inspection, importing nothing. A class that is not loaded or is more than data reads as
    JSON.
    """
    return _Decoder(exact=False).decode(tree)


def rebuild_loaded(tree: Any) -> Any:
    """Return the value with those of its types that are loaded, as for the caller of a confined re-run."""
    return _Decoder(exact=False, any_loaded_class=True).decode(tree)


def rebuild_untrusted(tree: Any) -> Any:
    """Rebuild a value that came from a file: as `read` does, plus exceptions whose class is loaded already."""
    if not (isinstance(tree, dict) and tree.get(TAG) == "exception"):
        return read(tree)
    names = tree.get("classes")
    if not isinstance(names, list):
        names = []
    for name in names:
        cls = find_class(str(name), load=False)
        if cls and issubclass(cls, Exception) and not hasattr(cls, "__del__"):
            with contextlib.suppress(Exception):
                base = OSError if issubclass(cls, OSError) else Exception
                error: Exception = base.__new__(cls)
                error.args = (str(tree.get("value")),)
                str(error)  # raises if the class needs more than a message
                return error
    return Exception(str(tree.get("value")))


def restore(target: Any, tree: Any) -> Any:
    """Edit `target` in place until it encodes as `tree`. Returns it, or a new value where that cannot be done."""
    current = encode(target)
    if current == tree:
        return target
    tag = tree.get(TAG) if isinstance(tree, dict) else None
    if type(target) is list and isinstance(tree, list):
        target[:] = [*map(restore, target, tree), *map(rebuild, tree[len(target) :])]
    elif type(target) is dict and isinstance(tree, dict) and tag is None:
        fresh = {key: restore(target[key], item) if key in target else rebuild(item) for key, item in tree.items()}
        target.clear()
        target.update(fresh)
    elif tag == "object" and isinstance(current, dict) and current.get("class") == tree["class"]:
        for name, item in tree["value"].items():
            object.__setattr__(target, name, restore(getattr(target, name, None), item))
    else:
        fresh = rebuild(tree)
        if type(fresh) is not type(target) or not hasattr(target, "clear"):
            return fresh
        target.clear()
        if hasattr(target, "update"):
            target.update(fresh)
        else:
            target.extend(fresh)
    return target


class _Decoder:
    """A decoder. An `exact` one imports what it needs and raises where it fails; another falls back to plain JSON."""

    def __init__(self, exact: bool, any_loaded_class: bool = False) -> None:
        self._exact = exact
        self._any_loaded_class = any_loaded_class

    def decode(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if TAG not in tree:
            return {key: self.decode(item) for key, item in tree.items()}
        try:
            return self._decode_tagged(tree[TAG], tree)
        except Exception as error:
            if not self._exact:
                return plain(tree)
            if isinstance(error, Unrebuildable):
                raise
            raise Unrebuildable(f"a {tree.get('class', tree[TAG])} cannot be rebuilt ({error})") from error

    def _decode_tagged(self, tag: str, tree: dict[str, Any]) -> Any:
        if tag in scalars.TAGS:
            return scalars.read(tree)
        is_refused = tag in ("exception", "foreign") and not self._any_loaded_class
        if tag == "opaque" or (is_refused and not self._exact):
            raise Unrebuildable(f"a {tree.get('class', tag).rpartition(':')[2]} cannot be recorded")
        if tag == "exception":
            return self._build_exception(tree)
        if tag == "foreign":
            return foreign.join(tree["form"], {k: self.decode(v) for k, v in tree.items() if k != TAG})
        value = self.decode(tree["value"])
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](value)
        if tag == "dict":
            return dict(value)
        if tag == "deque":
            return collections.deque(value, tree["maxlen"])
        class_name = tree["class"]
        if "generic" in tree and not find_class(class_name, load=self._exact):
            class_name = tree["generic"]
        cls: Any = self._require_class(class_name)
        if tag == "enum" and issubclass(cls, enum.Enum):
            return cls(value)
        if tag == "namedtuple":
            return tuple.__new__(cls, [value[name] for name in cls._fields])
        trusted = self._exact or (self._any_loaded_class and not hasattr(cls, "__del__"))
        if tag == "subclass" and (trusted or cls.__module__ == "collections"):
            return self._build_subclass(cls, value, tree)
        if tag == "object" and (trusted or (is_record(cls) and not hasattr(cls, "__del__"))):
            return self._build_object(cls, value, tree)
        raise Unrebuildable(f"the form `{tag}` is unknown to this release")

    def _require_class(self, name: str) -> type:
        cls = find_class(name, load=self._exact)
        if cls is None:
            raise Unrebuildable(f"the class {name} cannot be found")
        return cls

    def _build_subclass(self, cls: Any, value: Any, tree: dict[str, Any]) -> Any:
        base: Any = next(b for b in cls.__mro__ if b.__module__ == "builtins" or b is collections.OrderedDict)
        if scalars.calendar_class_of(cls):
            if "zone" in tree and issubclass(zone := self._require_class(tree["zone"]), type(value.tzinfo)):
                value = value.replace(tzinfo=type(value.tzinfo).__new__(zone, value.tzinfo.key))
            instance = scalars.calendar_copy(value, cls)
        elif isinstance(value, dict | list | set):
            instance = base.__new__(cls)
            base.__init__(instance, value)
        else:
            instance = base.__new__(cls, value)
        if "factory" in tree and (self._exact or self._any_loaded_class):
            instance.default_factory = self._require_class(tree["factory"])
        for name, item in self.decode(tree["fields"]).items():
            object.__setattr__(instance, name, item)
        return instance

    def _build_object(self, cls: Any, fields: dict[str, Any], tree: dict[str, Any]) -> Any:
        if cls is types.SimpleNamespace:
            return cls(**fields)
        instance = object.__new__(cls)
        if "set" in tree:  # a pydantic model
            extra = None
            if tree["extra"] is not None:
                extra = {name: fields.pop(name) for name in tree["extra"] if name in fields}
            fields = {
                "__dict__": fields,
                "__pydantic_fields_set__": set(tree["set"]),
                "__pydantic_extra__": extra,
                "__pydantic_private__": self.decode(tree["private"]),
            }
        for name, item in fields.items():
            object.__setattr__(instance, name, item)
        return instance

    def _decode_or_plain(self, tree: Any) -> Any:
        try:
            return self.decode(tree)
        except Unrebuildable:
            return plain(tree)

    def _build_exception(self, tree: dict[str, Any]) -> BaseException:
        """Build the recorded class, or else a stand-in of the same name that the same `except` clauses catch."""
        args = [self._decode_or_plain(arg) for arg in tree["args"]]
        message = tree["value"]
        module, _, name = tree["classes"][0].partition(":")
        namespace = {"__module__": module, "__qualname__": name, "__str__": lambda _: message}
        # The classes are listed from the exception's own to its most general base.
        for index, candidate in enumerate(tree["classes"]):
            cls = find_class(candidate, load=self._exact)
            if cls is None or not issubclass(cls, BaseException):
                continue
            if index == 0:
                with contextlib.suppress(Exception):
                    error = self._instantiate_exception(cls, args, tree)
                    if str(error) == message:
                        return error
            with contextlib.suppress(Exception):
                stand_in = type(name.rpartition(".")[2], (cls,), namespace)
                error = self._instantiate_exception(stand_in, args, tree)
                if str(error) == message:
                    return error
        raise Unrebuildable(f"the exception {tree['classes'][0]} cannot be rebuilt")

    def _instantiate_exception(self, cls: Any, args: list[Any], tree: dict[str, Any]) -> BaseException:
        builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        if "validation" in tree and hasattr(cls, "from_exception_data"):
            title, problems = self._decode_or_plain(tree["validation"])
            return cast(BaseException, cls.from_exception_data(title, problems))
        error: BaseException = builtin.__new__(cls, *args)
        with contextlib.suppress(TypeError):
            builtin.__init__(error, *args)
        error.args = tuple(args)
        for name, item in tree["fields"].items():
            with contextlib.suppress(AttributeError, TypeError):
                object.__setattr__(error, name, self._decode_or_plain(item))
        for link in ("cause", "context"):
            if isinstance(earlier := self._decode_or_plain(tree.get(link)), BaseException):
                setattr(error, f"__{link}__", earlier)
        return error
