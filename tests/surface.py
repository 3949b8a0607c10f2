"""Everything that programs may rely on, a line each. Running this file adds what is new to surface.txt."""

import asyncio
import dataclasses
import inspect
from pathlib import Path

import click

import blackbox
import blackbox_importers
from blackbox.config.settings import TABLES
from blackbox.store import Store
from blackbox_cli.main import cli
from blackbox_cli.mcp import server
from blackbox_cli.web import app

PINNED = Path(__file__).with_suffix(".txt")


def arguments(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        if one.kind is one.VAR_KEYWORD and (kind := str(one.annotation).partition("Unpack[")[2]):
            options = inspect.unwrap(function).__globals__[kind.rstrip("]")]
            yield from (f"{name}({key}=)" for key in options.__annotations__)
        else:
            needed = " required" * (one.default is one.empty and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL))
            yield (
                f"{name}({one.name}=){needed}"
                if one.kind is one.KEYWORD_ONLY
                else f"{name}({place}: {one.name}){needed}"
            )


def python():
    for module in (blackbox, blackbox_importers):
        for name in module.__all__:
            yield (path := f"{module.__name__}.{name}")
            if name == "Guardian":
                yield from (f"{path}({one.name}=)" for one in dataclasses.fields(blackbox.Guardian))
            elif not inspect.isclass(thing := getattr(module, name)) or name == "Change":
                yield from arguments(path, thing)


def flags(path, command):
    yield path
    positional = [one for one in command.params if isinstance(one, click.Argument)]
    yield from (f"{path} argument {n}{' required' * one.required}" for n, one in enumerate(positional, 1))
    for one in (one for one in command.params if one not in positional):
        yield from (f"{path} {flag}{' required' * one.required}" for flag in (*one.opts, *one.secondary_opts))
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(f"{path} {name}", command.get_command(context, name))


def fields(path, schema):
    yield from (
        f"{path} {key}{' required' * (key in schema.get('required', ()))}" for key in schema.get("properties", ())
    )


def routes():
    document = app.create(Store(), "token", local=True).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            yield from (f"{route} ?{one['name']}" for one in operation.get("parameters", ()) if one["in"] == "query")
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            yield from fields(route, document["components"]["schemas"].get(body.get("$ref", "").split("/")[-1], {}))


def tools():
    for tool in asyncio.run(server.create(may_run=True).list_tools()):
        yield f"mcp {tool.name}"
        yield from fields(f"mcp {tool.name}", tool.input_schema)


def results():
    """JSON keys, and the attributes of the same names."""
    from blackbox.demo import support

    support.plant_fault()
    trace = blackbox.run(support.support_agent, support.QUESTION, check=support.refunds_in_full)
    found = blackbox.diagnose(trace)
    things = {"run": trace, "step": trace.step(1), "diagnosis": found, "proof": found.proof}
    things |= {"cause": found.causes[0], "suspect": found.suspects[0], "savings": blackbox.savings(trace)}
    for name, thing in things.items():
        for key in thing.to_json() if hasattr(thing, "to_json") else dataclasses.asdict(thing):
            yield from [f"json {name}.{key}", f"attribute {name}.{key}"][: 1 + hasattr(thing, key)]


def current():
    return {*python(), *flags("blackbox", cli), *routes(), *tools(), *results(), *(f"table {name}" for name in TABLES)}


if __name__ == "__main__":
    import os
    import tempfile

    with tempfile.TemporaryDirectory() as os.environ["BLACKBOX_DIR"]:
        lines = current() | set(PINNED.read_text().splitlines())
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
