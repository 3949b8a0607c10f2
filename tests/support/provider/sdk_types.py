"""Validation of a request against an SDK's own types.

OpenAI and Anthropic describe requests as TypedDicts whose lists are `Iterable`. Pydantic checks such a field only when
somebody iterates over it, and a union would take any list for its first member. So the schema is rewritten to have
lists. Each is built on first use, since a larger test process makes every forked re-run slower.
"""

import contextlib
import functools

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from support.provider.exchange import Refusal


@contextlib.contextmanager
def refusing_misfits():
    """Turn a validation error into a refusal."""
    try:
        yield
    except ValidationError as error:
        raise Refusal(_explain(error.errors())) from None


def _explain(problems):
    """Name the deepest problems. A union reports on all its members, so those of another type or role come last."""
    others = {problem["loc"][:-1] for problem in problems if problem["loc"][-1:] in (("type",), ("role",))}

    def rank(problem):
        place = problem["loc"]
        return any(place[:length] in others for length in range(len(place))), -len(place)

    lines = []
    for problem in sorted(problems, key=rank)[:3]:
        place = ".".join(str(step) for step in problem["loc"] if "[" not in str(step))
        lines.append(f"{place}: {problem['msg']}")
    return "; ".join(lines)


def check_typed_dict(kind, body, *, closed, adjust=None):
    """Refuse a body that does not fit the TypedDict `kind`, or that has an unknown field at its top.

    If `closed`, unknown fields are refused at any depth. `adjust(class name, field name, field)` may change the schema
    of a field where the API takes more than the SDK's type says.
    """
    if unknown := sorted(body.keys() - kind.__annotations__.keys()):
        raise Refusal(f"Unknown parameter: {unknown[0]}")
    with refusing_misfits():
        _validator(kind, closed, adjust).validate_python(body, strict=True)


@functools.cache
def _validator(kind, closed, adjust):
    def rewritten(node):
        if isinstance(node, list):
            return [rewritten(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: rewritten(value) for key, value in node.items()}
        if node.get("type") == "generator":
            node["type"] = "list"
        elif node.get("type") == "typed-dict":
            if closed and node.get("extra_behavior") != "allow":
                node["extra_behavior"] = "forbid"
            if adjust:
                for name, field in node["fields"].items():
                    adjust(node["cls"].__name__, name, field)
        return node

    return SchemaValidator(rewritten(TypeAdapter(kind).core_schema))
